//! The usual spellings of time, as nanoseconds since 1970 UTC.

use jiff::civil::Date;
use nom::branch::alt;
use nom::bytes::complete::{tag_no_case, take_until, take_while_m_n};
use nom::character::complete::{char, digit1, one_of, space0, space1};
use nom::combinator::{all_consuming, opt, value};
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

use super::number::{self, all_digits};
use super::{DAY_FIRST, MONTH_FIRST, Readings};

pub const SECOND: i64 = 1_000_000_000;
pub const DAY_SECONDS: i64 = 86_400;
/// From July 1979 on, a count of seconds, ms, us or ns cannot be taken for another, nor for a date without dashes.
const EARLIEST_EPOCH: i64 = 300_000_000 * SECOND;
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
    let parsed = if clock.is_empty() { Some((0, None)) } else { time_of_day(clock) };
    let Some((nanoseconds, late_year)) = parsed else { return [None; 2] };
    let days = days(date, late_year).unwrap_or_default();
    days.map(|day| Some(i128::from(day? * DAY_SECONDS) * i128::from(SECOND) + i128::from(nanoseconds)))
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

/// Finds the hour: one or two digits before a colon. Web servers put a colon after the year too.
fn clock_start(text: &str) -> Option<usize> {
    text.match_indices(':').find_map(|(colon, _)| {
        let digits = text[..colon].bytes().rev().take_while(u8::is_ascii_digit).count();
        (1..=2).contains(&digits).then_some(colon - digits)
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

/// Seconds east of Greenwich. Names such as CST are refused, since they stand for several zones.
fn zone(input: &str) -> Parsed<'_, i64> {
    let utc = || opt((space0, alt((tag_no_case("utc"), tag_no_case("gmt"), tag_no_case("z")))));
    let offset = (space0, one_of("+-"), digits(1, 2), opt(preceded(opt(char(':')), sixtieths)));
    let seconds = offset.map_opt(|(_, sign, hours, minutes)| {
        (hours < 24).then_some((hours * 3600 + minutes.unwrap_or(0) * 60) * if sign == '-' { -1 } else { 1 })
    });
    let region = opt(delimited(char('['), take_until("]"), char(']')));
    let (rest, (_, offset)) = (utc(), opt((seconds, region, utc()))).parse(input)?;
    Ok((rest, offset.map_or(0, |(seconds, ..)| seconds)))
}

/// Nanoseconds since midnight UTC, and the year if it comes last, as `date` prints it.
fn time_of_day(text: &str) -> Option<(i64, Option<&str>)> {
    let seconds = opt((preceded(char(':'), sixtieths), opt(fraction)));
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
        None => (hour < 24).then_some(hour)?,
    };
    let (second, fraction) = seconds.unwrap_or_default();
    Some(((hour * 3600 + minute * 60 + second - offset) * SECOND + fraction.unwrap_or(0), year))
}

fn position_by_name(names: &[&str], word: &str) -> Option<usize> {
    let abbreviates = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(abbreviates).filter(|_| word.len() >= 3)
}

fn days(date: &str, late_year: Option<&str>) -> Option<Readings<i64>> {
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
        day_number(year.parse().ok().filter(|_| year.len() == 4)?, month, day.parse().ok()?)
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

/// Days since 1970, if the date exists.
pub fn day_number(year: i16, month: i8, day: i8) -> Option<i64> {
    Some(Date::new(year, month, day).ok()?.duration_since(Date::constant(1970, 1, 1)).as_secs() / DAY_SECONDS)
}

/// Reads one time, in any spelling that leaves no doubt, as nanoseconds since 1970 UTC.
pub fn parse_time(text: &str) -> Result<i128, String> {
    match readings(text.trim()) {
        [Some(a), Some(b)] if a != b => Err(format!("`{text}` may have the day or the month first")),
        [Some(time), _] | [_, Some(time)] => Ok(time),
        _ => Err(format!("`{text}` is not a time")),
    }
}
