//! Rows of named cells, whatever the format. Nothing here reads or consumes input, so a copy can look ahead.

use super::convention::{POINT, Way};
use super::csv::Table;
use super::json::Objects;

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Text(&'a [u8]),
    /// A JSON number or truth value, outside quotes.
    Literal(&'a [u8]),
    /// Why there is no value, as the end of a sentence.
    Unusable(&'static str),
}

/// What the start of a window holds. Lengths are in bytes.
#[derive(Clone, Copy)]
pub enum Step {
    Row(usize),
    Blank(usize),
    /// Call again with a longer window that starts at the same place.
    More,
    End,
}

#[derive(Clone)]
pub enum Rows {
    Csv(Table),
    Json(Objects),
}

impl Rows {
    pub fn next(&mut self, window: &[u8], ended: bool) -> Result<Step, String> {
        match self {
            Self::Csv(table) => table.next(window, ended),
            Self::Json(objects) => objects.next(window, ended),
        }
    }

    /// The names of the last row's cells.
    pub fn names(&self) -> &[String] {
        match self {
            Self::Csv(table) => &table.names,
            Self::Json(objects) => &objects.names,
        }
    }

    /// A count that grows whenever the names or the shape of the rows may have changed.
    pub fn revision(&self) -> u64 {
        match self {
            Self::Csv(_) => 1,
            Self::Json(objects) => objects.revision,
        }
    }

    /// A cell of the last row, which must still be at the start of `window`.
    pub fn cell<'a>(&'a self, window: &'a [u8], index: usize) -> Cell<'a> {
        match self {
            Self::Csv(table) => Cell::Text(table.splitter.cell(index)),
            Self::Json(objects) => objects.cell(window, index),
        }
    }

    /// The line on which the last row starts.
    pub fn line(&self) -> u64 {
        match self {
            Self::Csv(table) => table.splitter.line,
            Self::Json(objects) => objects.line,
        }
    }

    /// The decimal mark to assume in `1.234` if nothing settles it. Semicolons often go with decimal commas.
    pub fn usual_decimal_mark(&self) -> Option<Way> {
        match self {
            Self::Csv(table) if table.splitter.separator == b';' => None,
            _ => Some(POINT),
        }
    }
}
