//! The rows below a table's header, and the lines among them that are no rows.

use std::net::IpAddr;

use p4cep_ir::record::{number, time};

use super::csv::Splitter;
use super::rows::{Cell, Damage, Step};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const TOTALS: [&str; 7] = ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt"];

#[derive(Clone)]
pub(super) struct CsvTable {
    pub splitter: Splitter,
    pub names: Vec<String>,
    /// A row may lack the cells after these, which are then null.
    pub least_cells: usize,
    pub first_row: Option<FirstRow>,
    /// The bytes with which a header or a row of totals may start. All, until the first row has been seen.
    pub suspects: [bool; 256],
}

/// Where the first row has a number, time or address. A header or a row of totals has a word there.
#[derive(Clone, Copy)]
pub(super) struct FirstRow {
    starts_with_value: bool,
    has_values: bool,
}

pub(super) fn is_value(cell: &str) -> bool {
    number::readings(cell) != [None; 2] || time::readings(cell) != [None; 2] || cell.parse::<IpAddr>().is_ok()
}

/// A year, or a date or time that is not written as a number.
pub(super) fn is_period(cell: &str) -> bool {
    matches!(cell.parse(), Ok(1800..2200)) || number::readings(cell) == [None; 2] && time::readings(cell) != [None; 2]
}

/// A line that psql, sqlcmd or Markdown draws around a table.
pub(super) fn is_decoration(line: &[u8]) -> bool {
    let count =
        line.strip_prefix(b"(").map(|rest| &rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..]);
    line.starts_with(b"```")
        || line.len() >= 3 && line.iter().all(|byte| b"-+".contains(byte))
        || matches!(count, Some(b" row)" | b" rows)" | b" rows affected)"))
}

impl CsvTable {
    pub(super) fn new(splitter: Splitter, names: Vec<String>) -> Self {
        Self { splitter, least_cells: names.len(), names, first_row: None, suspects: [true; 256] }
    }

    #[inline]
    pub(super) fn cell(&self, index: usize) -> Cell<'_> {
        if index < self.splitter.count() { Cell::Text(self.splitter.cell(index)) } else { Cell::Null }
    }

    /// Files that were joined have their header more than once.
    #[inline]
    fn repeats_header(&self, same: fn(&[u8], &[u8]) -> bool) -> bool {
        let is_name = |(index, name): (usize, &String)| {
            let cell = self.splitter.cell(index);
            let cell = cell.strip_prefix(BYTE_ORDER_MARK).unwrap_or(cell);
            same(cell, name.as_bytes()) || cell.is_empty() && super::names::is_positional(name)
        };
        (2..=self.splitter.count()).contains(&self.names.len())
            && self.names.iter().enumerate().all(is_name)
            && (0..self.names.len()).any(|index| !self.splitter.cell(index).is_empty())
    }

    /// Whether [`Self::next`] might not take the line that starts `window` for a row, for its first cell.
    #[inline(always)]
    pub(super) fn may_be_no_row(&self, window: &[u8]) -> bool {
        matches!(window, [first, ..] if self.suspects[usize::from(*first)]) && self.starts_like_no_row(window)
    }

    fn starts_like_no_row(&self, window: &[u8]) -> bool {
        let Some(first_row) = self.first_row else { return true };
        let start = window.strip_prefix(BYTE_ORDER_MARK).unwrap_or(window).trim_ascii_start();
        let start = start.strip_prefix(b"\"").unwrap_or(start);
        let starts_with =
            |word: &str| start.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.names.first().is_none_or(|name| starts_with(name))
            || first_row.starts_with_value && !matches!(start, [b'0'..=b'9', ..])
    }

    /// A row of another width is skipped even if the wanted cells are there, since they may be cut or shifted.
    pub(super) fn next(&mut self, window: &[u8], ended: bool) -> Result<Step, Damage> {
        let step = self.splitter.next(window, ended)?;
        let Step::Row(length) = step else { return Ok(step) };
        let (line, count, expected) = (self.splitter.line, self.splitter.count(), self.names.len());
        let (first, skip) = (self.splitter.cell(0), |message| Err(Damage::skipping(length, message)));
        let is_totals = || {
            TOTALS.iter().any(|word| first.strip_suffix(b":").unwrap_or(first).eq_ignore_ascii_case(word.as_bytes()))
        };
        let is_rule = |index| self.splitter.cell(index).iter().all(|byte| b"-:".contains(byte));
        let is_cut = || !matches!(window[length - 1], b'\n' | b'\r');
        match self.first_row {
            None | Some(FirstRow { has_values: true, .. }) if self.repeats_header(<[u8]>::eq_ignore_ascii_case) => {
                Ok(Step::Blank(length))
            }
            Some(FirstRow { has_values: false, .. }) if self.repeats_header(<[u8]>::eq) => skip(format!(
                "line {line}: this repeats the header, and could be a row too; remove it, or give each file by itself"
            )),
            Some(FirstRow { starts_with_value: true, .. }) if !matches!(first, [b'0'..=b'9', ..]) && is_totals() => {
                skip(format!("line {line}: this row holds totals, which would count twice; remove it"))
            }
            _ if count == 1 && expected > 1 && is_decoration(first) => Ok(Step::Blank(length)),
            None if count > 1 && (0..count).all(is_rule) && window[..length].windows(2).any(|pair| pair == b"--") => {
                Ok(Step::Blank(length))
            }
            _ if count < self.least_cells || count < expected && is_cut() => skip(format!(
                "line {line}, field {}: the row ends after {count} of {expected} fields; complete it, or declare the \
                 last fields with NULL",
                self.names[count].escape_debug()
            )),
            _ if (expected..count).any(|extra| !self.splitter.cell(extra).is_empty()) => skip(format!(
                "line {line}: the row has {count} fields and not {expected}; name every column, and put quotes around \
                 values that hold {:?}",
                char::from(self.splitter.separator)
            )),
            Some(_) => Ok(step),
            None => {
                let is_value = |index| str::from_utf8(self.splitter.cell(index)).is_ok_and(is_value);
                self.first_row =
                    Some(FirstRow { starts_with_value: is_value(0), has_values: (0..count).any(is_value) });
                let initials =
                    self.names.iter().take(1).map(String::as_str).chain(TOTALS).flat_map(|word| word.bytes().next());
                self.suspects = [false; 256];
                for byte in initials.chain([b'"', BYTE_ORDER_MARK[0]]) {
                    self.suspects[usize::from(byte.to_ascii_lowercase())] = true;
                    self.suspects[usize::from(byte.to_ascii_uppercase())] = true;
                }
                Ok(step)
            }
        }
    }
}
