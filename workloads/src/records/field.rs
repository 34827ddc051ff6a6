//! Turns one cell into its wire form, or says why it does not fit.

use std::net::IpAddr;

use super::convention::{AMBIGUOUS_DATE, AMBIGUOUS_NUMBER, Conventions, Doubt, POINT, choose};
use super::layout::Kind;
use super::names::quoted;
use super::rows::Cell;
use super::{number, time};

pub const NOT_UTF8: &str = "is not UTF-8; save the file as UTF-8";
pub const HOLDS_NUL: &str = "holds a NUL character; remove it";
pub const EMPTY: &str = "is empty; fill it in or remove the row";
pub const TIME_OUT_OF_RANGE: &str =
    "is outside the years 1970 to 2262 that a timestamp holds; declare the field as text";

pub struct Misfit {
    /// Continues a sentence that starts with the value.
    pub reason: String,
    /// Later rows may yet settle what the value means.
    pub ambiguous: bool,
}

impl<T: Into<String>> From<T> for Misfit {
    fn from(reason: T) -> Self {
        Self { reason: reason.into(), ambiguous: false }
    }
}

pub fn complaint(line: u64, field: &str, cell: Cell, reason: &str) -> String {
    match cell {
        Cell::Text(value) | Cell::Literal(value) => format!("line {line}, field {field}: {} {reason}", quoted(value)),
        Cell::Unusable(_) => format!("line {line}, field {field}: the value {reason}"),
    }
}

/// Fills `out`, which is as wide as `kind`.
pub fn encode(kind: Kind, cell: Cell, conventions: &mut Conventions, out: &mut [u8]) -> Result<(), Misfit> {
    let whole = match cell {
        Cell::Text(value) | Cell::Literal(value) => str::from_utf8(value).map_err(|_| NOT_UTF8)?,
        Cell::Unusable(reason) => return Err(reason.into()),
    };
    let text = whole.trim();
    match kind {
        Kind::Text { .. } => encode_text(whole, out)?,
        _ if text.is_empty() => return Err(EMPTY.into()),
        Kind::Timestamp => out.copy_from_slice(&timestamp(text, conventions)?.to_be_bytes()),
        Kind::Number { scale, min, max } => {
            // JSON's own numbers have a point, whatever its strings have.
            let mark = if matches!(cell, Cell::Literal(_)) { &mut Some(POINT) } else { &mut conventions.decimal_mark };
            let value = choose(number::readings(text), mark).map_err(doubtful_number)?;
            out.copy_from_slice(&fit(value, scale, min, max)?.to_be_bytes()[16 - out.len()..]);
        }
        Kind::Bool => out[0] = boolean(text).ok_or("is not a truth value; write true or false")?.into(),
        Kind::Address => {
            let (family, bits) =
                match text.parse().map_err(|_| "is not an address; write it like 10.0.0.1 or fd00::1")? {
                    IpAddr::V4(address) => (4, address.to_bits().into()),
                    IpAddr::V6(address) => (6, address.to_bits()),
                };
            out[0] = family;
            out[1..].copy_from_slice(&bits.to_be_bytes());
        }
    }
    Ok(())
}

fn encode_text(text: &str, out: &mut [u8]) -> Result<(), Misfit> {
    if text.contains('\0') {
        return Err(HOLDS_NUL.into());
    }
    let (length, room) = (text.len(), out.len());
    if length > room {
        return Err(format!("takes {length} bytes and the field holds {room}; declare it as TEXT({length})").into());
    }
    out[..length].copy_from_slice(text.as_bytes());
    out[length..].fill(0);
    Ok(())
}

fn fit(value: number::Decimal, scale: u8, min: i128, max: i128) -> Result<i128, String> {
    let decimals = value.decimals();
    if decimals > scale.into() {
        return Err(format!("has {decimals} decimals and the field holds {scale}; declare a DECIMAL with more"));
    }
    value.scaled(scale).filter(|value| (min..=max).contains(value)).ok_or_else(|| {
        let (min, max) = (number::unscaled(min, scale), number::unscaled(max, scale));
        format!("is outside the field's range, {min} to {max}; declare a wider type")
    })
}

fn doubtful_number(doubt: Doubt) -> Misfit {
    match doubt {
        Doubt::Unreadable => "is not a number; write it like 1234.5, or declare the field as text".into(),
        Doubt::Ambiguous => Misfit { reason: AMBIGUOUS_NUMBER.into(), ambiguous: true },
        Doubt::Inconsistent => "has another decimal mark than the file's other numbers; write all like 1234.5".into(),
    }
}

fn timestamp(text: &str, conventions: &mut Conventions) -> Result<i64, Misfit> {
    let nanoseconds = choose(time::readings(text), &mut conventions.date_order).map_err(|doubt| match doubt {
        Doubt::Unreadable if number::parse(text, '.').is_some() => {
            "is a number whose unit of time is unclear; write it like 2024-01-31T09:30:00Z, or declare a number".into()
        }
        Doubt::Unreadable => "is not a valid time; write it like 2024-01-31T09:30:00.5+01:00".into(),
        Doubt::Ambiguous => Misfit { reason: AMBIGUOUS_DATE.into(), ambiguous: true },
        Doubt::Inconsistent => "orders day and month unlike the file's other dates; write all like 2024-01-31".into(),
    })?;
    Ok(i64::try_from(nanoseconds).ok().filter(|&nanoseconds| nanoseconds >= 0).ok_or(TIME_OUT_OF_RANGE)?)
}

fn boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else {
        among(["false", "f", "no", "n", "0"]).then_some(false)
    }
}
