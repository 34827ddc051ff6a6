//! JSON documents with the rows inside: the replies of APIs, arrays of arrays, and the tables that pandas writes.

use p4cep_ir::record::Column;
use serde::de::Deserializer;
use serde_json::value::RawValue;

use super::json::Members;
use super::names::{Place, find, positional};
use super::table::is_value;

/// What APIs call their rows.
const ROWS: [&str; 11] =
    ["data", "results", "result", "records", "rows", "items", "value", "entries", "events", "hits", "features"];
/// An object with one of these is a row itself.
const OF_A_ROW: [&str; 4] = ["id", "time", "timestamp", "ts"];
const MAX_DEPTH: usize = 3;

pub(super) enum Document {
    /// Objects that are rows.
    Plain,
    /// The rows start at this byte, in an array that is inside so many objects.
    Wrapped { start: usize, depth: usize },
    /// The rows, as one object a line.
    Table(Vec<u8>),
}

/// None if it takes more input to tell. `is_full` says that the window cannot grow.
pub(super) fn examine(window: &[u8], ended: bool, is_full: bool, is_wanted: impl Fn(&str) -> bool) -> Option<Document> {
    let ends_in_number = window.last().is_some_and(|byte| b"+-.eE".contains(byte));
    let (whole, rest) = match take::<&RawValue>(window) {
        Ok(taken) => taken,
        Err(error) if ended || !(error.is_eof() || ends_in_number) => return Some(Document::Plain),
        Err(_) if !is_full => return None,
        Err(_) => return Some(wrapped(window, &is_wanted).map_or(Document::Plain, |(document, _)| document)),
    };
    let is_own = |name: &String| is_wanted(name) || OF_A_ROW.contains(&name.as_str());
    let outer = members(whole).filter(|_| rest.trim_ascii().is_empty());
    let Some(outer) = outer else { return Some(Document::Plain) };
    let document = table(&outer).map(Document::Table).or_else(|| {
        let (document, is_known) = wrapped(window, &is_wanted)?;
        ((is_known || outer.len() == 1) && !outer.iter().any(|(name, _)| is_own(name))).then_some(document)
    });
    // A second object would show that the first is a row.
    document.map_or(Some(Document::Plain), |document| (ended || is_full).then_some(document))
}

/// Whether the document may be a table, which must be read whole.
pub(super) fn starts_like_a_table(window: &[u8]) -> bool {
    let first_key = |object| take::<String>(after(b'{', object)?).ok();
    starts_with_arrays(window)
        || first_key(window).is_some_and(|(key, rest)| {
            key == "0" || key == "columns" || after(b':', rest).and_then(first_key).is_some_and(|(key, _)| key == "0")
        })
}

pub(super) fn starts_with_arrays(window: &[u8]) -> bool {
    after(b'[', window).and_then(|inside| after(b'[', inside)).is_some()
}

/// The rows of an array of arrays, as one object a line. Like CSV, it has a header or follows the order of `columns`.
pub(super) fn arrays(document: &[u8], columns: &[Column]) -> Option<Vec<u8>> {
    let rows: Vec<Vec<&RawValue>> = serde_json::from_slice(document).ok()?;
    let (first, declared) = (rows.first()?, Vec::from_iter(columns.iter().filter(|column| !column.inferred)));
    let word = |cell: &&RawValue| serde_json::from_str::<String>(cell.get()).ok().filter(|text| !is_value(text));
    let is_header = |names: &Vec<String>| {
        declared.is_empty() || declared.iter().any(|column| find(names, column) != Place::Missing)
    };
    match first.iter().map(word).collect::<Option<Vec<_>>>().filter(is_header) {
        Some(names) => named(&names, &rows[1..]),
        None if declared.is_empty() => named(&Vec::from_iter((0..first.len()).map(positional)), &rows),
        None => named(&Vec::from_iter(declared.iter().map(|column| column.name.clone())), &rows),
    }
}

fn write_row<'a>(lines: &mut Vec<u8>, cells: impl Iterator<Item = (&'a String, &'a RawValue)>) {
    let cells = Vec::from_iter(cells.map(|(name, value)| format!("{}:{value}", serde_json::Value::from(&**name))));
    lines.extend(format!("{{{}}}\n", cells.join(",")).bytes());
}

/// None if a row has another width.
fn named(names: &[String], rows: &[Vec<&RawValue>]) -> Option<Vec<u8>> {
    let mut lines = Vec::new();
    for row in rows {
        (row.len() == names.len()).then(|| write_row(&mut lines, names.iter().zip(row.iter().copied())))?;
    }
    Some(lines)
}

fn take<'a, T: serde::Deserialize<'a>>(input: &'a [u8]) -> serde_json::Result<(T, &'a [u8])> {
    let mut values = serde_json::Deserializer::from_slice(input).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    Ok((value, &input[values.byte_offset()..]))
}

fn after(sign: u8, input: &[u8]) -> Option<&[u8]> {
    input.trim_ascii_start().strip_prefix(&[sign])
}

fn members(object: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    serde_json::Deserializer::from_str(object.get()).deserialize_map(Members).ok()
}

/// Finds the array of rows, and tells whether it has a usual name. One that has is preferred.
fn wrapped(window: &[u8], is_wanted: &impl Fn(&str) -> bool) -> Option<(Document, bool)> {
    let (mut rest, mut depth, mut found) = (after(b'{', window)?, 1, None);
    while let Ok((key, value)) = take::<String>(rest)
        && let Some(value) = after(b':', value)
    {
        let is_known = ROWS.iter().any(|name| name.eq_ignore_ascii_case(&key));
        if is_wanted(&key) || OF_A_ROW.contains(&key.as_str()) {
            return None;
        }
        if let Some(items) = after(b'[', value)
            && (after(b'{', items).is_some() || is_known && after(b']', items).is_some())
        {
            found = Some((Document::Wrapped { start: window.len() - items.len(), depth }, is_known));
            if is_known {
                break;
            }
        }
        match after(b'{', value).filter(|_| is_known && depth < MAX_DEPTH) {
            Some(inner) => (rest, depth) = (inner, depth + 1),
            None => match take::<&RawValue>(value).ok().and_then(|(_, next)| after(b',', next)) {
                Some(next) => rest = next,
                None => break,
            },
        }
    }
    found
}

/// The rows of pandas' `to_json`, by columns (its default), by index, or split.
fn table(outer: &[(String, &RawValue)]) -> Option<Vec<u8>> {
    let member = |wanted: &str| Some(outer.iter().find(|(name, _)| name == wanted)?.1.get());
    if let Some((names, rows)) = member("columns").zip(member("data")) {
        return named(&serde_json::from_str::<Vec<_>>(names).ok()?, &serde_json::from_str::<Vec<_>>(rows).ok()?);
    }
    let mut lines = Vec::new();
    let inner = outer.iter().map(|(_, value)| members(value)).collect::<Option<Vec<_>>>()?;
    let is_index = |members: &[(String, &RawValue)]| {
        !members.is_empty() && members.iter().all(|(name, _)| name.parse::<u64>().is_ok())
    };
    let keys = |members: &'_ [(String, &RawValue)]| Vec::from_iter(members.iter().map(|(key, _)| key.clone()));
    if is_index(inner.first()?) && inner.iter().all(|column| keys(column) == keys(&inner[0])) {
        for row in 0..inner[0].len() {
            write_row(&mut lines, outer.iter().zip(&inner).map(|((name, _), column)| (name, column[row].1)));
        }
    } else {
        is_index(outer).then_some(())?;
        inner.iter().for_each(|row| write_row(&mut lines, row.iter().map(|(name, value)| (name, *value))));
    }
    Some(lines)
}
