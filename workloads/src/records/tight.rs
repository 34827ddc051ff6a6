//! Parses rows of the common shape in place, straight into the record.
//!
//! Nothing here reports an error. Whatever is unusual, wrong or near the end of the window gives None, and the general
//! path reads the row again.

use super::convention::{COMMA, Conventions};
use super::field::encode;
use super::layout::Kind;
use super::rows::Cell;
use super::shape::{Shape, skip_value};
use super::time::{DAY_SECONDS, SECOND, day_number};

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

#[derive(Clone, Copy)]
enum Parser {
    Skip,
    Number { scale: usize, min: i64, max: i64 },
    Time,
    Text,
    General,
}

/// What becomes of one of a row's cells.
#[derive(Clone, Copy)]
pub struct Slot {
    parser: Parser,
    offset: usize,
    width: usize,
    kind: Kind,
    /// The last date, as text and as seconds.
    date: [u8; 10],
    midnight: i64,
}

impl Slot {
    pub const SKIP: Self =
        Self { parser: Parser::Skip, offset: 0, width: 0, kind: Kind::Bool, date: *b"1970-01-01", midnight: 0 };

    pub fn new(kind: Kind, offset: usize) -> Self {
        let narrow = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let parser = match kind {
            Kind::Number { scale: scale @ ..=18, min, max } => {
                Parser::Number { scale: scale.into(), min: narrow(min), max: narrow(max) }
            }
            Kind::Timestamp => Parser::Time,
            Kind::Text { .. } => Parser::Text,
            _ => Parser::General,
        };
        Self { parser, offset, width: kind.bytes(), kind, ..Self::SKIP }
    }

    pub fn is_skipped(&self) -> bool {
        matches!(self.parser, Parser::Skip)
    }

    pub fn is_rfc3339(&mut self, text: &[u8]) -> bool {
        let mut padded = [0; 48];
        padded.get_mut(..text.len()).map(|start| start.copy_from_slice(text)).is_some()
            && self.time(&padded).is_some_and(|(_, rest)| rest.len() + text.len() == padded.len())
    }

    /// Takes a value off the input. The caller checks that the cell ends there.
    #[inline(always)]
    fn parse<'a>(
        &mut self,
        input: &'a [u8],
        within: &Within,
        known: &mut Conventions,
        record: &mut [u8],
    ) -> Option<&'a [u8]> {
        let out = &mut record[self.offset..][..self.width];
        match self.parser {
            Parser::Number { scale, min, max } => {
                if let Some((value, rest)) = number(input, scale, within.decimal_mark)
                    && (min..=max).contains(&value)
                {
                    store(value, out);
                    return Some(rest);
                }
            }
            Parser::Time => {
                if let Some((value, rest)) = self.time(input) {
                    store(value, out);
                    return Some(rest);
                }
            }
            Parser::Text => return text(input, within, out),
            Parser::Skip => return Some(within.split(input)?.1),
            Parser::General => {}
        }
        self.general(input, within, known, out)
    }

    #[inline(never)]
    fn general<'a>(
        &self,
        input: &'a [u8],
        within: &Within,
        known: &mut Conventions,
        out: &mut [u8],
    ) -> Option<&'a [u8]> {
        let (value, rest) = within.split(input)?;
        encode(self.kind, Cell::Text(value), known, out).ok().map(|()| rest)
    }

    /// RFC 3339, with or without a zone.
    #[inline(always)]
    fn time<'a>(&mut self, input: &'a [u8]) -> Option<(i64, &'a [u8])> {
        let (date, rest) = input.split_first_chunk::<10>()?;
        let [b'T' | b' ', rest @ ..] = rest else { return None };
        if *date != self.date {
            self.midnight = midnight(date)?;
            self.date = *date;
        }
        let (clock, mut rest) = rest.split_first_chunk()?;
        let (mut seconds, mut fraction) = (self.midnight + clock_seconds(*clock)?, 0);
        if let [b'.', after @ ..] = rest {
            let (value, count) = digits(after).filter(|(_, count)| *count <= 9)?;
            (fraction, rest) = ((value * POWERS[9 - count]) as i64, &after[count..]);
        }
        match *rest {
            [b'Z', ref after @ ..] => rest = after,
            [sign @ (b'+' | b'-'), h1, h2, colon, m1, m2, ref after @ ..] => {
                let offset = clock_seconds([h1, h2, colon, m1, m2, b':', b'0', b'0'])?;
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
    Some(day_number((packed / 10_000) as i16, (packed / 100 % 100) as i8, (packed % 100) as i8)? * DAY_SECONDS)
}

#[inline(always)]
fn clock_seconds(clock: [u8; 8]) -> Option<i64> {
    let values = u64::from_le_bytes(clock) ^ u64::from_le_bytes(*b"00:00:00");
    // Adding these sets the top bit of any byte that is above its limit.
    let headroom = u64::from_le_bytes([2, 9, 0, 5, 9, 0, 5, 9].map(|limit| 0x7f - limit));
    if (values | values.wrapping_add(headroom)) & (ONES * 0x80) != 0 {
        return None;
    }
    let [hour, _, _, minute, _, _, second, _] = (values * 10 + (values >> 8)).to_le_bytes().map(i64::from);
    (hour < 24).then_some(hour * 3600 + minute * 60 + second)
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
fn number(input: &[u8], scale: usize, decimal_mark: Option<u8>) -> Option<(i64, &[u8])> {
    let (negative, input) = if let [b'-', rest @ ..] = input { (true, rest) } else { (false, input) };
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
    let value = i64::try_from(value).ok()?;
    Some((if negative { -value } else { value }, rest))
}

/// Stores of a fixed size, overlapping where need be, cost far less than a call to copy.
#[inline(always)]
fn store(value: i64, out: &mut [u8]) {
    let width = out.len();
    match width {
        4..=8 => {
            out[..4].copy_from_slice(&((value >> (8 * (width - 4))) as u32).to_be_bytes());
            out[width - 4..].copy_from_slice(&(value as u32).to_be_bytes());
        }
        1..=3 => {
            out[0] = (value >> (8 * (width - 1))) as u8;
            out[width / 2] = (value >> (8 * (width - 1 - width / 2))) as u8;
            out[width - 1] = value as u8;
        }
        _ => out.copy_from_slice(&i128::from(value).to_be_bytes()[16 - width..]),
    }
}

#[inline(always)]
fn text<'a>(input: &'a [u8], within: &Within, out: &mut [u8]) -> Option<&'a [u8]> {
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
struct Within {
    /// Besides control characters, these end a value or call for the general path.
    stops: [u8; 2],
    /// Spaces around the value are not part of it.
    trimmed: bool,
    decimal_mark: Option<u8>,
}

impl Within {
    #[inline(always)]
    fn split<'a>(&self, input: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES * 0x80);
        let [first, second] = self.stops.map(|stop| ONES * u64::from(stop));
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

#[inline(always)]
fn decimal_mark(known: &Conventions) -> Option<u8> {
    known.decimal_mark.map(|way| if way == COMMA { b',' } else { b'.' })
}

/// The length of the line that starts `window`, which has a cell for each slot.
#[inline]
pub fn csv_row(
    slots: &mut [Slot],
    separator: u8,
    window: &[u8],
    known: &mut Conventions,
    record: &mut [u8],
) -> Option<usize> {
    // A row that starts with an empty cell may be blank.
    if matches!(*window, [first, second, ..] if first == separator || first <= b' ' || [first, second] == *b"\"\"") {
        return None;
    }
    let mark = decimal_mark(known);
    let plain =
        Within { stops: [separator, b'"'], trimmed: true, decimal_mark: mark.filter(|&mark| mark != separator) };
    let mut input = window;
    let mut slots = slots.iter_mut();
    while let Some(slot) = slots.next() {
        input = match input {
            [b'"', inside @ ..] => quoted_cell(slot, inside, known, record)?,
            _ => slot.parse(input, &plain, known, record)?,
        };
        match (input, slots.len()) {
            ([byte, rest @ ..], 1..) if *byte == separator => input = rest,
            ([b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..], 0) => return Some(window.len() - rest.len()),
            _ => break,
        }
    }
    None
}

#[inline(never)]
fn quoted_cell<'a>(slot: &mut Slot, inside: &'a [u8], known: &mut Conventions, record: &mut [u8]) -> Option<&'a [u8]> {
    let within = Within { stops: [b'"'; 2], trimmed: false, decimal_mark: decimal_mark(known) };
    slot.parse(inside, &within, known, record)?.strip_prefix(b"\"")
}

/// The length of the object that starts `window`, which has a value for each slot.
#[inline]
pub fn json_object(
    slots: &mut [Slot],
    shape: &Shape,
    window: &[u8],
    known: &mut Conventions,
    record: &mut [u8],
) -> Option<usize> {
    let string = Within { stops: *b"\"\\", trimmed: false, decimal_mark: decimal_mark(known) };
    shape.walk(window, |index, input| {
        let slot = slots.get_mut(index)?;
        match (slot.parser, input) {
            (Parser::Skip, _) => skip_value(input),
            (_, [b'"', inside @ ..]) => slot.parse(inside, &string, known, record)?.strip_prefix(b"\""),
            (Parser::Number { scale, min, max }, _) => {
                let (value, rest) =
                    number(input, scale, Some(b'.')).filter(|(value, _)| (min..=max).contains(value))?;
                store(value, &mut record[slot.offset..][..slot.width]);
                Some(rest)
            }
            _ => json_literal(slot, input, record),
        }
    })
}

#[inline(never)]
fn json_literal<'a>(slot: &Slot, input: &'a [u8], record: &mut [u8]) -> Option<&'a [u8]> {
    let rest = skip_value(input).filter(|_| !matches!(input, [b'n' | b'[', ..]))?;
    let cell = Cell::Literal(&input[..input.len() - rest.len()]);
    encode(slot.kind, cell, &mut Conventions::default(), &mut record[slot.offset..][..slot.width]).ok().map(|()| rest)
}
