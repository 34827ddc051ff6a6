//! Rows of named cells, whatever the format. Nothing here reads or consumes input, so a copy can look ahead.

use super::convention::{POINT, Way};
use super::csv::Splitter;
use super::json::Objects;
use super::table::CsvTable;
use crate::source::Source;

/// Places that a fork tries, since a brace may open an inner object and a line end may lie in quotes.
pub(super) const GUESSES: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    /// A cell of a table, in quotes or not.
    Text(&'a [u8]),
    /// A JSON string.
    Quoted(&'a [u8]),
    /// A JSON number, truth value or array, as it was written.
    Literal(&'a [u8]),
    /// JSON's null, or a key that an object lacks.
    Null,
    /// Why there is no value, as the end of a sentence.
    Unusable(&'static str),
}

impl<'a> Cell<'a> {
    #[inline]
    pub(super) fn bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Text(value) | Self::Quoted(value) | Self::Literal(value) => Some(value),
            Self::Null | Self::Unusable(_) => None,
        }
    }

    /// Whether it is null even among text, where `NA` may be a country.
    #[inline]
    pub(super) fn is_null(self) -> bool {
        matches!(self, Self::Null | Self::Text(b"" | b"\\N"))
    }

    /// Whether it is null among numbers, times, truths or addresses.
    pub(super) fn is_no_value(self) -> bool {
        const WORDS: [&str; 13] =
            ["", "NA", "N/A", "#N/A", "<NA>", "NULL", "(null)", "\\N", "NaN", "-NaN", "NaT", "None", "nil"];
        let is_word =
            |value: &[u8]| value == b"-" || WORDS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(value));
        self.is_null() || self.bytes().is_some_and(|value| is_word(value.trim_ascii()))
    }
}

/// What the start of a window holds. Lengths are in bytes.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Row(usize),
    Blank(usize),
    /// Call again with a longer window that starts at the same place.
    More,
    End,
}

pub(super) struct Damage {
    pub message: String,
    /// The bytes to step over, if reading can go on.
    pub skipped: Option<usize>,
}

impl From<String> for Damage {
    fn from(message: String) -> Self {
        Self { message, skipped: None }
    }
}

impl Damage {
    pub(super) fn skipping(length: usize, message: String) -> Self {
        Self { message, skipped: Some(length) }
    }
}

#[derive(Clone)]
pub(super) enum Rows {
    Csv(CsvTable),
    Json(Objects),
}

impl Rows {
    #[inline(always)]
    pub(super) fn next(&mut self, window: &[u8], ended: bool) -> Result<Step, Damage> {
        match self {
            Self::Csv(table) => table.next(window, ended),
            Self::Json(objects) => objects.next(window, ended),
        }
    }

    /// The names of the last row's cells.
    pub(super) fn names(&self) -> &[String] {
        match self {
            Self::Csv(table) => &table.names,
            Self::Json(objects) => &objects.names,
        }
    }

    /// A count that grows whenever the names or the shape of the rows may have changed.
    pub(super) fn revision(&self) -> u64 {
        match self {
            Self::Csv(_) => 1,
            Self::Json(objects) => objects.revision,
        }
    }

    /// A cell of the last row, which must still be at the start of `window`.
    pub(super) fn cell<'a>(&'a self, window: &'a [u8], index: usize) -> Cell<'a> {
        match self {
            Self::Csv(table) => table.cell(index),
            Self::Json(objects) => objects.cell(window, index),
        }
    }

    /// The line on which the last row starts.
    pub(super) fn line(&self) -> u64 {
        match self {
            Self::Csv(table) => table.splitter.line,
            Self::Json(objects) => objects.line,
        }
    }

    /// Right after a row: the one thing besides the header that decides how the next is cut.
    pub(super) fn context(&self) -> u8 {
        match self {
            Self::Csv(table) => table.splitter.between_rows().into(),
            Self::Json(objects) => objects.context(),
        }
    }

    pub(super) fn lines_passed(&self) -> u64 {
        match self {
            Self::Csv(table) => table.splitter.next_line,
            Self::Json(objects) => objects.lines_passed,
        }
    }

    pub(super) fn set_lines_passed(&mut self, lines: u64) {
        let (line, passed) = match self {
            Self::Csv(table) => (&mut table.splitter.line, &mut table.splitter.next_line),
            Self::Json(objects) => (&mut objects.line, &mut objects.lines_passed),
        };
        (*line, *passed) = ((*line + lines).saturating_sub(*passed), lines);
    }

    /// Moves a part of a file to the next place where a row could start, and gives rows that start there.
    pub(super) fn guess_start(&self, part: &mut Source) -> Option<Self> {
        match self {
            Self::Csv(table) => {
                table.first_row?;
                part.skip_to(|bytes| Some(memchr::memchr2(b'\n', b'\r', bytes)? + 1))?;
                Some(Self::Csv(CsvTable { splitter: Splitter::new(table.splitter.separator, 1), ..table.clone() }))
            }
            Self::Json(objects) => {
                part.skip_to(|bytes| Some(memchr::memchr(b'{', bytes.get(1..)?)? + 1))?;
                Some(Self::Json(objects.before_object()))
            }
        }
    }

    /// The decimal mark to assume in `1.234` if nothing settles it. Semicolons often go with decimal commas.
    pub(super) fn usual_decimal_mark(&self) -> Option<Way> {
        match self {
            Self::Csv(table) if table.splitter.separator == b';' => None,
            _ => Some(POINT),
        }
    }
}
