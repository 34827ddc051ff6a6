//! The usual spellings of time, as nanoseconds since 1970 UTC.
//!
//! nom splits the text into its numbers, and jiff decides what they mean. [`quick_time_of_day`] is the one fast path.

use jiff::SignedDuration;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use nom::branch::alt;
use nom::bytes::complete::{tag_no_case, take_until, take_while_m_n};
use nom::character::complete::{char, digit1, one_of, space0, space1};
use nom::combinator::{all_consuming, opt, value};
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

use super::number::{self, all_digits};
use super::{DAY_FIRST, MONTH_FIRST, Readings};

pub const SECOND: i64 = 1_000_000_000;
/// From July 1979 on, a count of seconds, ms, us or ns cannot be taken for another, nor for a date without dashes.
pub const EARLIEST_EPOCH: i64 = 300_000_000 * SECOND;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

type Parsed<'a, T> = IResult<&'a str, T, ()>;

/// The time with the day first, and with the month first. It may lie outside the range of a timestamp.
pub fn readings(text: &str) -> Readings<i128> {
    if let Some(nanoseconds) = epoch(text) {
        return [Some(nanoseconds.into()); 2];
    }
    if let Some(spelled_out) = without_separators(text) {
        return readings(&spelled_out);
    }
    let (date, clock) = text.split_at(clock_start(text).unwrap_or(text.len()));
    let parsed = if clock.is_empty() { Some((SignedDuration::ZERO, None)) } else { time_of_day(clock) };
    let Some((since_midnight, late_year)) = parsed else { return [None; 2] };
    dates(date, late_year).unwrap_or_default().map(|date| Some((since_1970(date?) + since_midnight).as_nanos()))
}

fn since_1970(date: Date) -> SignedDuration {
    date.duration_since(Date::constant(1970, 1, 1))
}

/// Nanoseconds since midnight from `13:55:36` and up to nine places, with the text that follows. A test holds it to
/// the same results as [`readings`].
#[inline(always)]
pub fn quick_time_of_day(text: &[u8]) -> Option<(i64, &[u8])> {
    let (&clock, rest) = text.split_first_chunk()?;
    let whole = quick_seconds(clock)? * SECOND;
    let [b'.', fraction @ ..] = rest else { return Some((whole, rest)) };
    let places = fraction.iter().take(10).take_while(|byte| byte.is_ascii_digit()).count();
    let (digits, rest) = (1..=9).contains(&places).then(|| fraction.split_at(places))?;
    let fraction = digits.iter().fold(0, |high, digit| high * 10 + i64::from(digit - b'0'));
    Some((whole + fraction * 10i64.pow(9 - places as u32), rest))
}

/// Seconds since midnight from `13:55:36`, with all eight bytes checked at once.
#[inline(always)]
pub fn quick_seconds(clock: [u8; 8]) -> Option<i64> {
    let values = u64::from_le_bytes(clock) ^ u64::from_le_bytes(*b"00:00:00");
    // Adding these sets the top bit of any byte that is above its limit.
    let headroom = u64::from_le_bytes([2, 9, 0, 5, 9, 0, 5, 9].map(|limit| 0x7f - limit));
    if (values | values.wrapping_add(headroom)) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let [hour, _, _, minute, _, _, second, _] = (values * 10 + (values >> 8)).to_le_bytes().map(i64::from);
    (hour < 24).then_some(hour * 3600 + minute * 60 + second)
}

/// Reads a count since 1970 in the one unit that makes it a recent time.
fn epoch(text: &str) -> Option<i64> {
    let (count, unit) = (number::parse(text, '.')?, epoch_unit(text)?);
    count.rounded(9 - unit)?.try_into().ok()
}

/// That unit: 0 for seconds, 3 for ms, 6 for us and 9 for ns.
pub fn epoch_unit(text: &str) -> Option<u8> {
    let count = number::parse(text, '.')?;
    let is_recent = |unit: &u8| {
        count.rounded(9 - unit).is_some_and(|time| (EARLIEST_EPOCH.into()..=i64::MAX.into()).contains(&time))
    };
    [0, 3, 6, 9].into_iter().find(is_recent)
}

/// Puts the separators into `20240131`, `20240131093000` or `20240131T093000Z`.
fn without_separators(text: &str) -> Option<String> {
    let (date, rest) = text.split_at_checked(8).filter(|(date, _)| all_digits(date))?;
    let date = format!("{}-{}-{}", &date[..4], &date[4..6], &date[6..]);
    let clock = rest.strip_prefix(['T', ' ', '-']).unwrap_or(rest);
    Some(match clock.split_at_checked(6).filter(|(digits, _)| all_digits(digits)) {
        Some((digits, zone)) => format!("{date} {}:{}:{}{zone}", &digits[..2], &digits[2..4], &digits[4..]),
        None if rest.is_empty() || clock.len() < rest.len() => format!("{date} {clock}"),
        None => return None,
    })
}

/// Finds the hour: one or two digits before a colon. Web servers put a colon after the date too.
fn clock_start(text: &str) -> Option<usize> {
    text.match_indices(':').find_map(|(colon, _)| {
        let digits = text[..colon].bytes().rev().take_while(u8::is_ascii_digit).count();
        let ends_date = text[..colon - digits].ends_with(['-', '/'])
            && matches!(text.as_bytes()[colon + 1..], [_, _, b':', _, _, b':', ..]);
        ((1..=2).contains(&digits) && !ends_date).then_some(colon - digits)
    })
}

fn digits<'a>(fewest: usize, most: usize) -> impl Parser<&'a str, Output = i64, Error = ()> {
    take_while_m_n(fewest, most, |letter: char| letter.is_ascii_digit()).map_opt(|text: &str| text.parse().ok())
}

fn sixtieths(input: &str) -> Parsed<'_, i64> {
    digits(2, 2).map_opt(|count| (count < 60).then_some(count)).parse(input)
}

fn fraction(input: &str) -> Parsed<'_, i64> {
    let nanoseconds = |text: &str| {
        let text = text.trim_end_matches('0');
        let unit = 10i64.pow(9usize.checked_sub(text.len())? as u32);
        Some(text.parse().unwrap_or(0) * unit)
    };
    preceded(one_of(".,"), digit1).map_opt(nanoseconds).parse(input)
}

/// Names such as CST are refused, since they stand for several zones.
fn zone(input: &str) -> Parsed<'_, Offset> {
    let utc = || opt((space0, alt((tag_no_case("utc"), tag_no_case("gmt"), tag_no_case("z")))));
    let offset = (space0, one_of("+-"), digits(1, 2), opt(preceded(opt(char(':')), sixtieths)));
    let seconds = offset.map_opt(|(_, sign, hours, minutes)| {
        let east = SignedDuration::from_mins(hours * 60 + minutes.unwrap_or(0));
        Offset::try_from(if sign == '-' { -east } else { east }).ok().filter(|_| hours < 24)
    });
    let region = opt(delimited(char('['), take_until("]"), char(']')));
    let (rest, (_, offset)) = (utc(), opt((seconds, region, utc()))).parse(input)?;
    Ok((rest, offset.map_or(Offset::UTC, |(seconds, ..)| seconds)))
}

/// The time since midnight UTC, and the year if it comes last, as `date` prints it.
fn time_of_day(text: &str) -> Option<(SignedDuration, Option<&str>)> {
    let seconds = opt((preceded(char(':'), digits(2, 2)), opt(fraction)));
    let half_day = opt(preceded(
        (space0, opt(one_of("\u{a0}\u{202f}"))),
        alt((
            value(0, alt((tag_no_case("am"), tag_no_case("a.m.")))),
            value(12, alt((tag_no_case("pm"), tag_no_case("p.m.")))),
        )),
    ));
    let parts = (digits(1, 2), preceded(char(':'), sixtieths), seconds, half_day, zone, opt(preceded(space1, digit1)));
    let (_, (hour, minute, seconds, half_day, offset, year)) = all_consuming(parts).parse(text).ok()?;
    let hour = match half_day {
        Some(start) => (1..=12).contains(&hour).then_some(hour % 12 + start)?,
        None => hour,
    };
    let (second, fraction) = seconds.unwrap_or_default();
    // Unix time has no leap seconds, so one counts as the start of the next minute.
    let leap = i64::from(second == 60);
    let time = Time::new(hour as i8, minute as i8, (second - leap) as i8, fraction.unwrap_or(0) as i32).ok()?;
    Some((time.duration_since(Time::MIN) + SignedDuration::from_secs(leap) - offset.duration_since(Offset::UTC), year))
}

fn position_by_name(names: &[&str], word: &str) -> Option<usize> {
    let abbreviates = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(abbreviates).filter(|_| word.len() >= 3)
}

fn dates(date: &str, late_year: Option<&str>) -> Option<Readings<Date>> {
    let before_t = date.strip_suffix(['T', 't']).filter(|rest| rest.ends_with(|last: char| last.is_ascii_digit()));
    let words = before_t.unwrap_or(date).split([' ', '-', '/', '.', ',', ':', '_']).chain(late_year);
    let (mut numbers, mut count, mut month) = ([""; 3], 0, None);
    for word in words.filter(|word| !word.is_empty() && *word != "at") {
        let number = ["st", "nd", "rd", "th"].iter().find_map(|ending| word.strip_suffix(ending)).unwrap_or(word);
        if all_digits(number) {
            *numbers.get_mut(count)? = number;
            count += 1;
        } else if let (None, Some(index)) = (month, position_by_name(&MONTHS, word)) {
            month = Some(index as i8 + 1);
        } else {
            position_by_name(&WEEKDAYS, word)?;
        }
    }
    let on = |year: &str, month: i8, day: &str| {
        Date::new(year.parse().ok().filter(|_| year.len() == 4)?, month, day.parse().ok()?).ok()
    };
    Some(match (month, &numbers[..count]) {
        (Some(month), [first, second]) => [on(first, month, second).or_else(|| on(second, month, first)); 2],
        (None, [year, month, day]) if year.len() == 4 => [on(year, month.parse().ok()?, day); 2],
        (None, [first, second, year]) => {
            let mut readings = [None; 2];
            readings[DAY_FIRST] = on(year, second.parse().ok()?, first);
            readings[MONTH_FIRST] = on(year, first.parse().ok()?, second);
            readings
        }
        _ => return None,
    })
}

/// Seconds from 1970 to the start of that day, if it exists.
pub fn midnight(year: i16, month: i8, day: i8) -> Option<i64> {
    Some(since_1970(Date::new(year, month, day).ok()?).as_secs())
}

/// Reads one time, in any spelling that leaves no doubt, as nanoseconds since 1970 UTC.
pub fn parse_time(text: &str) -> Result<i128, String> {
    match readings(text.trim()) {
        [Some(a), Some(b)] if a != b => Err(format!("`{text}` may have the day or the month first")),
        [Some(time), _] | [_, Some(time)] => Ok(time),
        _ => Err(format!("`{text}` is not a time")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_path_agrees_with_the_general_one() {
        let (mut rng, mut taken) = (fastrand::Rng::with_seed(13), 0);
        for _ in 0..20_000 {
            let places = String::from_iter((0..rng.usize(..12)).map(|_| rng.digit(10)));
            let clock = format!("{:02}:{:02}:{:02}", rng.u8(..26), rng.u8(..63), rng.u8(..63));
            let clock = if rng.bool() { clock } else { format!("{clock}.{places}") };
            if let Some((nanoseconds, b"")) = quick_time_of_day(clock.as_bytes()) {
                assert_eq!(parse_time(&format!("1970-01-01 {clock}")), Ok(nanoseconds.into()), "{clock}");
                taken += 1;
            }
        }
        assert!(taken > 10_000);
    }

    #[test]
    fn a_colon_may_follow_the_day() {
        for text in ["2017-01-03:01:47:44 -0100", "2017/01/03:01:47:44 -01:00", "2017-01-03-01:47:44-01:00"] {
            assert_eq!(parse_time(text), parse_time("2017-01-03T02:47:44Z"), "{text}");
        }
    }

    #[test]
    fn a_leap_second_starts_the_next_minute() {
        assert_eq!(parse_time("2016-12-31T23:59:60Z"), Ok(1_483_228_800 * i128::from(SECOND)));
        assert!(parse_time("2016-12-31T23:59:61Z").is_err());
    }
}
