//! Reads the time between the brackets. The date and zone are parsed only when their text changes.

use jiff::civil::Date;
use jiff::tz::Offset;

use super::line::Fault;
use crate::source::NANOS_PER_SECOND;

const DATE_FORMATS: [&str; 5] = ["%d/%b/%Y", "%Y-%m-%d", "%d-%b-%Y", "%d/%B/%Y", "%Y/%m/%d"];
const TIME_OF_DAY_BYTES: usize = "13:55:36".len();

#[derive(Default)]
pub struct Clock {
    /// The text before the time of day.
    date: Known,
    /// The text after the time of day, with the closing bracket.
    zone: Known,
    /// In nanoseconds since 1970, if that fits.
    midnight: Option<i64>,
}

impl Clock {
    /// Takes the text after `[`, and gives the time and the text after `]`.
    pub fn read<'a>(&mut self, text: &'a [u8]) -> Result<(u64, &'a [u8]), Fault> {
        if let Some(found) = self.read_on_known_day(text) {
            return Ok(found);
        }
        let (nanos, rest) = self.read_on_new_day(text).ok_or(Fault::Time)?;
        Ok((self.time(nanos).ok_or(Fault::TimeRange)?, rest))
    }

    /// Like [`Self::read`], if the date and zone are those of the last call to it.
    #[inline(always)]
    pub fn read_on_known_day<'a>(&self, text: &'a [u8]) -> Option<(u64, &'a [u8])> {
        let (nanos, rest) = time_of_day(self.date.strip_from(text)?)?;
        Some((self.time(nanos)?, self.zone.strip_from(rest)?))
    }

    #[inline(always)]
    fn time(&self, since_midnight: u64) -> Option<u64> {
        self.midnight?.checked_add(since_midnight as i64)?.try_into().ok()
    }

    #[cold]
    fn read_on_new_day<'a>(&mut self, text: &'a [u8]) -> Option<(u64, &'a [u8])> {
        let (inside, rest) = text.split_at(memchr::memchr(b']', text)? + 1);
        let date_end = inside.windows(2).position(|pair| pair[0].is_ascii_digit() && b":Tt ".contains(&pair[1]))? + 1;
        let (nanos, zone) = time_of_day(&inside[date_end + 1..])?;
        let date =
            DATE_FORMATS.iter().find_map(|format| Date::strptime(format, inside[..date_end].trim_ascii()).ok())?;
        let zone_seconds = zone_seconds(zone.strip_suffix(b"]")?.trim_ascii())?;
        let midnight = Offset::UTC.to_timestamp(date.into()).ok();
        let midnight = midnight.and_then(|utc| (utc.as_second() - zone_seconds).checked_mul(NANOS_PER_SECOND as i64));
        *self = Self { date: Known::new(&inside[..=date_end]), zone: Known::new(zone), midnight };
        Some((nanos, rest))
    }
}

/// Up to 16 bytes of text, compared in one step.
#[derive(Default)]
struct Known {
    bytes: u128,
    mask: u128,
    /// Zero for text that matches nothing.
    length: usize,
}

impl Known {
    fn new(text: &[u8]) -> Self {
        let mut bytes = [0; 16];
        let Some(start) = bytes.get_mut(..text.len()) else { return Self::default() };
        start.copy_from_slice(text);
        Self { bytes: u128::from_le_bytes(bytes), mask: u128::MAX >> (128 - 8 * text.len()), length: text.len() }
    }

    #[inline(always)]
    fn strip_from<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let matches = u128::from_le_bytes(*text.first_chunk()?) & self.mask == self.bytes;
        (matches && self.length > 0).then(|| &text[self.length..])
    }
}

/// Nanoseconds since midnight from `13:55:36` and any fraction.
#[inline(always)]
fn time_of_day(text: &[u8]) -> Option<(u64, &[u8])> {
    let (&clock, rest) = text.split_first_chunk::<TIME_OF_DAY_BYTES>()?;
    let digits = u64::from_le_bytes(clock) ^ u64::from_le_bytes(*b"00:00:00");
    // A byte's top bit is set if it is above its limit: 2, 9, the colon, 5, 9, the colon, 6, 9.
    let headroom = u64::from_le_bytes([2, 9, 0, 5, 9, 0, 6, 9].map(|limit| 0x7f - limit));
    if (digits.wrapping_add(headroom) | digits) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let [hours, _, _, minutes, _, _, seconds, _] = (digits * 10 + (digits >> 8)).to_le_bytes().map(u64::from);
    if hours > 23 || seconds > 60 {
        return None;
    }
    let whole = (hours * 3600 + minutes * 60 + seconds) * NANOS_PER_SECOND;
    let [b'.' | b',', fraction @ ..] = rest else { return Some((whole, rest)) };
    let length = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if !(1..=9).contains(&length) {
        return None;
    }
    Some((whole + number(&fraction[..length])? * 10u64.pow(9 - length as u32), &fraction[length..]))
}

/// How far a zone is ahead of UTC. No zone means UTC.
fn zone_seconds(zone: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match *zone.to_ascii_uppercase() {
        [] | [b'Z'] | [b'U', b'T', b'C'] | [b'G', b'M', b'T'] => return Some(0),
        [sign, h, hh] => (sign, [h, hh], *b"00"),
        [sign, h, hh, m, mm] | [sign, h, hh, b':', m, mm] => (sign, [h, hh], [m, mm]),
        _ => return None,
    };
    let seconds =
        number(&hours).filter(|&hours| hours < 24)? * 3600 + number(&minutes).filter(|&minutes| minutes < 60)? * 60;
    match sign {
        b'+' => Some(seconds as i64),
        b'-' => Some(-(seconds as i64)),
        _ => None,
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    digits.iter().try_fold(0, |sum, &digit| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0')))
}
