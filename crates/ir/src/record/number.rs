//! Exact decimal numbers in every usual spelling.

use super::Readings;

/// `digits` times 10^`exponent`, with no trailing zero in `digits`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decimal {
    /// None past the range of 128 bits.
    digits: Option<i128>,
    exponent: i64,
    shortened: bool,
}

/// Digits past these are too small to matter, but for breaking a tie.
const ROUNDED_DIGITS: usize = 37;

impl Decimal {
    pub fn decimals(self) -> u64 {
        self.exponent.min(0).unsigned_abs()
    }

    /// False if digits were dropped, so that it can only be rounded.
    pub fn is_exact(self) -> bool {
        !self.shortened
    }

    /// The count of digits before the decimal mark.
    pub fn whole_digits(self) -> u64 {
        self.magnitude().unwrap_or(0).max(0) as u64
    }

    /// From the first digit that is not zero to the last.
    pub fn significant_digits(self) -> u32 {
        self.digits.map_or(u32::MAX, |digits| digits.unsigned_abs().checked_ilog10().map_or(0, |n| n + 1))
    }

    /// The n for which the size lies from 10^(n-1) up to 10^n. None for zero.
    pub fn magnitude(self) -> Option<i64> {
        (self.digits != Some(0)).then(|| i64::from(self.significant_digits()) + self.exponent)
    }

    /// The value times 10^scale, rounded half to even.
    pub fn rounded(self, scale: u8) -> Option<i128> {
        let Some(dropped) = self.decimals().checked_sub(scale.into()).filter(|&dropped| dropped > 0) else {
            return self.scaled(scale);
        };
        let digits = self.digits?;
        let Some(unit) = u32::try_from(dropped).ok().and_then(|dropped| 10u128.checked_pow(dropped)) else {
            return Some(0);
        };
        let (kept, rest) = (digits.unsigned_abs() / unit, digits.unsigned_abs() % unit);
        let up = rest > unit / 2 || rest == unit / 2 && kept % 2 == 1;
        Some((kept + u128::from(up)) as i128 * digits.signum())
    }

    /// The value times 10^scale, if that is a whole number of 128 bits.
    pub fn scaled(self, scale: u8) -> Option<i128> {
        match self.digits? {
            0 => Some(0),
            digits => digits.checked_mul(10i128.checked_pow((self.exponent + i64::from(scale)).try_into().ok()?)?),
        }
    }
}

/// The value with a decimal point, and with a decimal comma.
pub fn readings(text: &str) -> Readings<Decimal> {
    if text.bytes().any(|byte| matches!(byte, b'.' | b',')) {
        [parse(text, '.'), parse(text, ',')]
    } else {
        [parse(text, '.'); 2]
    }
}

pub fn parse(text: &str, decimal_mark: char) -> Option<Decimal> {
    parse_short(text.as_bytes(), decimal_mark as u8).or_else(|| parse_any(text, decimal_mark))
}

/// Only digits and a decimal mark, few enough that nothing can overflow.
fn parse_short(text: &[u8], decimal_mark: u8) -> Option<Decimal> {
    if text.len() > 18 || !text.first()?.is_ascii_digit() {
        return None;
    }
    let (mut digits, mut decimals) = (0u64, None);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + u64::from(byte - b'0'),
            _ if byte == decimal_mark && decimals.is_none() => decimals = Some(text.len() - at - 1),
            _ => return None,
        }
    }
    let mut exponent = if digits == 0 { 0 } else { -(decimals.unwrap_or(0) as i64) };
    while digits != 0 && digits % 10 == 0 {
        (digits, exponent) = (digits / 10, exponent + 1);
    }
    Some(Decimal { digits: Some(digits.into()), exponent, shortened: false })
}

fn parse_any(text: &str, decimal_mark: char) -> Option<Decimal> {
    let (negative, text) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    let (text, power) = match text.bytes().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => (&text[..at], Some(text[at + 1..].parse::<i32>().ok()?)),
        None => (text, None),
    };
    let (whole, fraction) = match text.bytes().position(|byte| byte == decimal_mark as u8) {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => (text, ""),
    };
    let readable = all_digits(fraction) && (all_digits(whole) || power.is_none() && is_grouped(whole));
    if !readable || whole.len() + fraction.len() == 0 {
        return None;
    }
    let written =
        || whole.bytes().chain(fraction.bytes()).filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0');
    // A fraction too long for 128 bits ends in a 1 that stands for the rest.
    let is_endless = !fraction.is_empty() && written().skip(ROUNDED_DIGITS + 1).any(|digit| digit != b'0');
    let shortened = |(at, digit): (usize, u8)| match at {
        ROUNDED_DIGITS if is_endless => 1,
        ROUNDED_DIGITS.. if is_endless => 0,
        _ => i128::from(digit - b'0'),
    };
    let (mut digits, mut zeros) = (Some(0i128), 0);
    for digit in written().enumerate().map(shortened) {
        if digit == 0 {
            zeros += 1;
            continue;
        }
        let shifted = (0..=zeros).try_fold(digits, |digits, _| digits?.checked_mul(10).map(Some)).flatten();
        digits = shifted.and_then(|digits| digits.checked_add(if negative { -digit } else { digit }));
        zeros = 0;
    }
    let exponent = if digits == Some(0) { 0 } else { i64::from(power.unwrap_or(0)) + zeros - fraction.len() as i64 };
    Some(Decimal { digits, exponent, shortened: is_endless })
}

pub fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the digits stand in threes with one kind of separator between them.
fn is_grouped(whole: &str) -> bool {
    const SEPARATORS: [char; 8] = [',', '.', ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}', '\u{2009}'];
    let Some(separator) = whole.chars().find(|letter| SEPARATORS.contains(letter)) else { return false };
    let mut groups = whole.split(separator);
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && all_digits(first) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && all_digits(group))
}

/// Spells a value that was multiplied by 10^scale.
pub fn unscaled(value: i128, scale: u8) -> String {
    let digits = format!("{:01$}", value.unsigned_abs(), usize::from(scale) + 1);
    let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
    format!("{}{whole}{}{fraction}", if value < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}
