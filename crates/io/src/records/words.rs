//! Values in their commonest spellings, parsed eight bytes at a time. Any other spelling gives None.

use p4cep_ir::record::time::{self, SECOND};

const ONES: u64 = u64::MAX / 0xff;
const POWERS: [u64; 19] = {
    let mut powers = [1; 19];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Parses times, and remembers the last date as text and as seconds.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    date: [u8; 10],
    midnight: i64,
}

/// It only remembers, so all read alike.
impl PartialEq for Clock {
    fn eq(&self, _other: &Self) -> bool {
        true
    }
}

impl Clock {
    pub(super) const NEW: Self = Self { date: *b"1970-01-01", midnight: 0 };

    pub(super) fn is_rfc3339(&mut self, text: &[u8]) -> bool {
        // Only a fraction is read past its end.
        if text.get(19) != Some(&b'.') {
            return self.time(text).is_some_and(|(_, rest)| rest.is_empty());
        }
        let mut padded = [0; 48];
        padded.get_mut(..text.len()).map(|start| start.copy_from_slice(text)).is_some()
            && self.time(&padded).is_some_and(|(_, rest)| rest.len() + text.len() == padded.len())
    }

    /// Takes on a date of ten bytes in any spelling, from a time that has been read, so that its day reads fast.
    pub(super) fn learn(&mut self, text: &[u8], nanoseconds: i64) {
        if let Some((date @ [.., b'0'..=b'9'], [b' ', clock @ ..])) = text.split_first_chunk::<10>()
            && let Some(seconds) = clock.try_into().ok().and_then(time::quick_seconds)
            && !date.contains(&b':')
        {
            *self = Self { date: *date, midnight: nanoseconds / SECOND - seconds };
        }
    }

    /// RFC 3339, with or without a zone.
    #[inline(always)]
    pub(super) fn time<'a>(&mut self, input: &'a [u8]) -> Option<(i64, &'a [u8])> {
        let (date, rest) = input.split_first_chunk::<10>()?;
        let [b'T' | b' ', rest @ ..] = rest else { return None };
        if *date != self.date {
            self.midnight = midnight(date)?;
            self.date = *date;
        }
        let (clock, mut rest) = rest.split_first_chunk()?;
        let (mut seconds, mut fraction) = (self.midnight + time::quick_seconds(*clock)?, 0);
        if let [b'.', after @ ..] = rest {
            let (value, count) = digits(after).filter(|(_, count)| *count <= 9)?;
            (fraction, rest) = ((value * POWERS[9 - count]) as i64, &after[count..]);
        }
        match *rest {
            [b'Z', ref after @ ..] => rest = after,
            [sign @ (b'+' | b'-'), h1, h2, colon, m1, m2, ref after @ ..] => {
                let offset = time::quick_seconds([h1, h2, colon, m1, m2, b':', b'0', b'0'])?;
                (seconds, rest) = (if sign == b'+' { seconds - offset } else { seconds + offset }, after);
            }
            _ => {}
        }
        Some((seconds.checked_mul(SECOND)?.checked_add(fraction).filter(|&time| time >= 0)?, rest))
    }
}

fn midnight(date: &[u8; 10]) -> Option<i64> {
    let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = *date else { return None };
    let (packed, _) = eight_digits(&[y1, y2, y3, y4, m1, m2, d1, d2]).filter(|(_, count)| *count == 8)?;
    time::midnight((packed / 10_000) as i16, (packed / 100 % 100) as i8, (packed % 100) as i8)
}

/// Whole seconds or milliseconds since 1970, from 2001 on.
#[inline(always)]
pub(super) fn epoch(input: &[u8]) -> Option<(i64, &[u8])> {
    let (value, count) = digits(input).filter(|_| input[0] != b'0')?;
    let unit = match count {
        10 => SECOND,
        13 => SECOND / 1000,
        _ => return None,
    };
    Some(((value as i64).checked_mul(unit)?, &input[count..])).filter(|(_, rest)| !rest.starts_with(b"."))
}

/// The value and count of one to eight leading digits, found without a branch on their count.
#[inline(always)]
fn eight_digits(input: &[u8]) -> Option<(u64, usize)> {
    let values = u64::from_le_bytes(*input.first_chunk()?) ^ (ONES * 0x30);
    let others = (values | values.wrapping_add(ONES * 0x76)) & (ONES * 0x80);
    let count = others.trailing_zeros() / 8;
    let aligned = values.checked_shl(64 - count * 8)?;
    let pairs = (aligned.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32, count as usize))
}

/// The value and count of the leading digits, if there are some and they fit.
#[inline(always)]
fn digits(input: &[u8]) -> Option<(u64, usize)> {
    let (mut value, mut count) = eight_digits(input)?;
    if count == 8 {
        while let digit @ b'0'..=b'9' = *input.get(count)? {
            value = value.checked_mul(10)?.checked_add((digit - b'0').into())?;
            count += 1;
        }
    }
    Some((value, count))
}

#[inline(always)]
pub(super) fn number(input: &[u8], scale: usize, decimal_mark: Option<u8>) -> Option<(i64, &[u8])> {
    // A real branch, since computing where the digits start would delay every later cell.
    if let [b'-', rest @ ..] = input {
        std::hint::cold_path();
        return magnitude(rest, scale, decimal_mark).map(|(value, rest)| (-value, rest));
    }
    magnitude(input, scale, decimal_mark)
}

#[inline(always)]
fn magnitude(input: &[u8], scale: usize, decimal_mark: Option<u8>) -> Option<(i64, &[u8])> {
    let (mut value, mut rest) = match *input {
        [digit @ b'0'..=b'9', ..b'0' | b':'.., ..] => (u64::from(digit - b'0'), &input[1..]),
        // JSON forbids leading zeros.
        [b'0', ..] => return None,
        _ => digits(input).map(|(value, count)| (value, &input[count..]))?,
    };
    if scale > 0 {
        value = value.checked_mul(POWERS[scale])?;
        if rest.first().copied() == decimal_mark {
            let (fraction, count) = digits(rest.get(1..)?)?;
            value = value.checked_add(POWERS[scale.checked_sub(count)?] * fraction)?;
            rest = &rest[1 + count..];
        }
    }
    Some((value.try_into().ok()?, rest))
}

/// Stores of a fixed size, overlapping where need be, cost far less than a call to copy.
#[inline(always)]
pub(super) fn store(value: i64, out: &mut [u8]) {
    let width = out.len();
    match width {
        1 => out[0] = value as u8,
        4..=8 => {
            out[..4].copy_from_slice(&((value >> (8 * (width - 4))) as u32).to_be_bytes());
            out[width - 4..].copy_from_slice(&(value as u32).to_be_bytes());
        }
        2 | 3 => {
            out[0] = (value >> 16) as u8;
            out[width - 2..].copy_from_slice(&(value as u16).to_be_bytes());
        }
        _ => out.copy_from_slice(&i128::from(value).to_be_bytes()[16 - width..]),
    }
}

#[inline(always)]
pub(super) fn text<'a>(input: &'a [u8], within: &Within, out: &mut [u8]) -> Option<&'a [u8]> {
    let (value, rest) = within.split(input)?;
    if let (Some(word), Some((first, padding)), ..8) = (input.first_chunk(), out.split_first_chunk_mut(), value.len()) {
        let word = u64::from_le_bytes(*word) & ((1 << (8 * value.len())) - 1);
        if word & (ONES * 0x80) == 0 {
            *first = word.to_le_bytes();
            if !padding.is_empty() {
                padding.fill(0);
            }
            return Some(rest);
        }
    }
    let (start, padding) = out.split_at_mut_checked(value.len())?;
    start.copy_from_slice(value);
    padding.fill(0);
    (value.is_ascii() || str::from_utf8(value).is_ok()).then_some(rest)
}

/// The surroundings of a value.
pub(super) struct Within {
    /// Besides control characters, these end a value or call for the general path.
    pub stops: [u8; 2],
    /// Spaces around the value are not part of it.
    pub trimmed: bool,
    pub decimal_mark: Option<u8>,
    pub is_json: bool,
}

impl Within {
    #[inline(always)]
    pub(super) fn split<'a>(&self, input: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES * 0x80);
        // One load of both would wait for the two stores that wrote them.
        let (first, second) = (ONES * u64::from(self.stops[0]), ONES * u64::from(self.stops[1]));
        let mut at = 0;
        let length = loop {
            let word = u64::from_le_bytes(*input.get(at..)?.first_chunk()?);
            match below(word, 0x20) | below(word ^ first, 1) | below(word ^ second, 1) {
                0 => at += 8,
                found => break at + found.trailing_zeros() as usize / 8,
            }
        };
        let (value, rest) = input.split_at(length);
        (!(self.trimmed && matches!(value, [b' ', ..] | [.., b' ']))).then_some((value, rest))
    }
}
