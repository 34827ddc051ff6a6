//! Turns one cell into its wire form, or says why it does not fit.

use std::borrow::Cow;
use std::net::IpAddr;

use p4cep_ir::record::{Column, Kind, number, time};

use super::convention::{AMBIGUOUS_DATE, AMBIGUOUS_NUMBER, Conventions, Doubt, POINT, choose};
use super::json::compact;
use super::names::quoted;
use super::rows::Cell;
use super::spellings::is_shortest;

const NOT_UTF8: &str = "is not UTF-8; save the file as UTF-8, or convert it with `iconv -f WINDOWS-1252 -t UTF-8`";
const HOLDS_NUL: &str = "holds a NUL character; remove it";
const EMPTY: &str = "is empty or null; fill it in, or declare the field with NULL after its type";
pub(super) const TIME_OUT_OF_RANGE: &str =
    "is outside the years 1970 to 2262 that a timestamp holds; declare the field as text";

pub(super) struct Misfit {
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

pub(super) fn complaint(line: u64, field: &str, cell: Cell, reason: &str) -> String {
    match cell.bytes() {
        Some(value) => format!("line {line}, field {field}: {} {reason}", quoted(value)),
        None => format!("line {line}, field {field}: the value {reason}"),
    }
}

pub(super) fn is_null(kind: Kind, cell: Cell) -> bool {
    if kind.is_text() { cell.is_null() } else { cell.is_no_value() }
}

/// Fills `out`, which is as wide as the column.
pub(super) fn encode_column(
    column: &Column,
    cell: Cell,
    conventions: &mut Conventions,
    out: &mut [u8],
) -> Result<(), Misfit> {
    let (flag, value) = out.split_at_mut(column.nullable.into());
    if column.nullable && is_null(column.kind, cell) {
        flag.fill(1);
        value.fill(0);
        return Ok(());
    }
    if column.verbatim && matches!(cell, Cell::Quoted(number) if !is_shortest(number)) {
        return Err(
            "would change if it were read as a number, as the strings before it were; declare it as TEXT".into()
        );
    }
    flag.fill(0);
    encode(column.kind, cell, conventions, value)
}

pub(super) fn text_of<'a>(cell: Cell<'a>) -> Result<&'a str, &'static str> {
    match cell {
        Cell::Unusable(reason) => Err(reason),
        _ => str::from_utf8(cell.bytes().ok_or(EMPTY)?).map_err(|_| NOT_UTF8),
    }
}

/// Fills `out`, which is as wide as `kind`.
pub(super) fn encode(kind: Kind, cell: Cell, conventions: &mut Conventions, out: &mut [u8]) -> Result<(), Misfit> {
    let text = text_of(cell)?.trim();
    match kind {
        Kind::Text { bytes: capacity } | Kind::LongText { prefix: capacity } => {
            encode_text(&as_text(cell)?, capacity.into(), out)?
        }
        _ if !text.starts_with(|first: char| first.is_ascii_digit()) && cell.is_no_value() => return Err(EMPTY.into()),
        Kind::Timestamp => out.copy_from_slice(&timestamp(text, conventions)?.to_be_bytes()),
        Kind::Elapsed { unit: Some(unit), .. } if time::epoch_unit(text).is_some_and(|own| own < unit) => {
            return Err(
                "counts in a coarser unit than the times before it; declare a TIMESTAMP, which takes each by its size"
                    .into(),
            );
        }
        Kind::Number { .. } | Kind::Double { .. } | Kind::Elapsed { .. } => {
            // JSON's own numbers have a point, whatever its strings have.
            let mark = if matches!(cell, Cell::Literal(_)) { &mut Some(POINT) } else { &mut conventions.decimal_mark };
            let value = choose(number::readings(text), mark).map_err(doubtful_number)?;
            out.copy_from_slice(&fit(value, kind)?.to_be_bytes()[16 - out.len()..]);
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

/// The cell as a field of text holds it.
pub(super) fn as_text<'a>(cell: Cell<'a>) -> Result<Cow<'a, str>, &'static str> {
    let text = Some(text_of(cell)?).filter(|text| !text.contains('\0')).ok_or(HOLDS_NUL)?;
    Ok(if matches!(cell, Cell::Literal([b'[' | b'{', ..])) { compact(text).into() } else { text.into() })
}

fn encode_text(text: &str, capacity: usize, out: &mut [u8]) -> Result<(), Misfit> {
    let length = text.len();
    if length > capacity {
        return Err(
            format!("takes {length} bytes and the field holds {capacity}; declare it as TEXT, with no length").into()
        );
    }
    out[..length].copy_from_slice(text.as_bytes());
    out[length..].fill(0);
    Ok(())
}

fn fit(value: number::Decimal, kind: Kind) -> Result<i128, String> {
    let Kind::Number { scale, min, max } = kind.exact() else { unreachable!("only numbers are fitted") };
    let decimals = value.decimals();
    if kind == kind.exact() && !value.is_exact() {
        return Err("has more than 38 digits; declare the field as DOUBLE, which rounds".into());
    } else if kind == kind.exact() && decimals > scale.into() {
        let remedy = if decimals + value.whole_digits() <= 38 { "a DECIMAL with more, or DOUBLE" } else { "DOUBLE" };
        return Err(format!("has {decimals} decimals and the field holds {scale}; declare {remedy}"));
    }
    value.rounded(scale).filter(|value| (min..=max).contains(value)).ok_or_else(|| {
        let (min, max) = (number::unscaled(min, scale), number::unscaled(max, scale));
        let remedy = match value.whole_digits() {
            39.. => "no number has more than 38 digits",
            10.. if scale == 0 && min == "0" => {
                "declare a wider type; for the time, declare a TIMESTAMP and write a date or a count since 1970"
            }
            _ => "declare a wider type",
        };
        format!("is outside the field's range, {min} to {max}; {remedy}")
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

pub(super) fn boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else {
        among(["false", "f", "no", "n", "0"]).then_some(false)
    }
}
