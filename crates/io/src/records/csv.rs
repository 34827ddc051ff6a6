//! Splits separated values into cells.
//!
//! The csv crates accept any input, so an open quote would swallow the rest of a file without a word. They also do
//! not tell which cells were quoted, and only the others may be trimmed.

use wide::u8x16;

use super::rows::{Damage, Step};
use crate::source::MAX_ITEM_BYTES;

#[derive(Clone, Copy, PartialEq)]
enum State {
    BeforeCell,
    Plain,
    Quoted,
    /// After a quote that either closes the cell or is the first of a pair.
    Quote,
    AfterQuoted,
}

#[derive(Clone)]
pub(super) struct Splitter {
    pub separator: u8,
    /// The line on which the last row starts.
    pub line: u64,
    pub next_line: u64,
    state: State,
    /// How much of the window an unfinished row has taken.
    scanned: usize,
    /// A row ends at a carriage return without waiting to see whether a line feed follows.
    after_return: bool,
    /// The cells, with one byte between each and the next.
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    pub(super) fn new(separator: u8, line: u64) -> Self {
        let (text, ends) = (Vec::new(), Vec::new());
        Self { separator, line, next_line: line, state: State::BeforeCell, scanned: 0, after_return: false, text, ends }
    }

    #[inline]
    pub(super) fn between_rows(&self) -> bool {
        self.scanned == 0 && !self.after_return
    }

    /// Counts a line that was parsed elsewhere.
    #[inline]
    pub(super) fn pass_line(&mut self) {
        self.line = self.next_line;
        self.next_line += 1;
    }

    pub(super) fn next(&mut self, window: &[u8], ended: bool) -> Result<Step, Damage> {
        if self.scanned == 0 {
            let Some(&first) = window.first() else { return Ok(if ended { Step::End } else { Step::More }) };
            if std::mem::take(&mut self.after_return) && first == b'\n' {
                return Ok(Step::Blank(1));
            }
            self.forget_row();
            self.pass_line();
            if let Some(length) = self.split_plain(window) {
                return Ok(if self.text.len() < self.ends.len() { Step::Blank(length) } else { Step::Row(length) });
            }
        }
        let mut next = self.scanned;
        while let Some(&byte) = window.get(next) {
            let at = next;
            next += 1;
            match (self.state, byte) {
                (State::Quoted, b'"') => self.state = State::Quote,
                (State::Quoted, _) | (State::Quote, b'"') => {
                    self.next_line += u64::from(byte == b'\r' || byte == b'\n' && window[at - 1] != b'\r');
                    self.text.push(byte);
                    self.state = State::Quoted;
                }
                (_, b'\r') if window.get(at + 1) == Some(&b'\n') => return Ok(self.end_row(at + 2)),
                (_, b'\r' | b'\n') => {
                    self.after_return = byte == b'\r';
                    return Ok(self.end_row(at + 1));
                }
                _ if byte == self.separator => self.end_cell(),
                (State::BeforeCell, b' ' | b'\t') => {}
                (State::BeforeCell, b'"') => self.state = State::Quoted,
                (State::BeforeCell | State::Plain, _) => {
                    let rest = &window[next..];
                    next += memchr::memchr3(self.separator, b'\n', b'\r', rest).unwrap_or(rest.len());
                    self.text.extend_from_slice(&window[at..next]);
                    self.state = State::Plain;
                }
                (_, b' ' | b'\t') => self.state = State::AfterQuoted,
                _ => {
                    self.scanned = at;
                    return self.give_up(
                        window,
                        ended,
                        "text follows the closing quote; write a quote inside quotes as \"\"",
                    );
                }
            }
        }
        self.scanned = window.len();
        match self.state {
            State::Quoted if ended || window.len() >= MAX_ITEM_BYTES => {
                self.give_up(window, ended, "the quote is never closed")
            }
            _ if !ended => Ok(Step::More),
            _ => Ok(self.end_row(window.len())),
        }
    }

    /// Takes a whole line at once, if it has no quotes and nothing to trim.
    #[inline]
    fn split_plain(&mut self, window: &[u8]) -> Option<usize> {
        let mut start = 0;
        for (block, bytes) in window.as_chunks().0.iter().enumerate() {
            let bytes = u8x16::from_array(*bytes);
            let marks = [self.separator, b'"', b'\r', b'\n'].map(|mark| bytes.simd_eq(u8x16::splat(mark)));
            let mut found = (marks[0] | marks[1] | marks[2] | marks[3]).to_bitmask();
            while found != 0 {
                let at = 16 * block + found.trailing_zeros() as usize;
                let length = match window[at..] {
                    _ if matches!(window[start..at], [b' ' | b'\t', ..] | [.., b' ' | b'\t']) => None,
                    [b'\n', ..] => Some(at + 1),
                    [b'\r', b'\n', ..] => Some(at + 2),
                    [b'"' | b'\r', ..] => None,
                    _ => {
                        self.ends.push(at);
                        (start, found) = (at + 1, found & (found - 1));
                        continue;
                    }
                };
                self.ends.push(at);
                self.text.extend_from_slice(&window[..at]);
                return length.or_else(|| self.forget_row());
            }
        }
        self.forget_row()
    }

    fn forget_row(&mut self) -> Option<usize> {
        self.text.clear();
        self.ends.clear();
        None
    }

    /// Skips the row's first line only, since a stray quote may have swallowed good rows below it.
    fn give_up(&mut self, window: &[u8], ended: bool, cause: &str) -> Result<Step, Damage> {
        let Some(length) = memchr::memchr2(b'\n', b'\r', window).map(|at| at + 1).or(ended.then_some(window.len()))
        else {
            return Ok(Step::More);
        };
        let message = format!("line {}, column {}: {cause}", self.line, self.ends.len() + 1);
        let (line, after_return) = (self.line, window[length - 1] == b'\r');
        *self = Self { line, after_return, ..Self::new(self.separator, line + 1) };
        Err(Damage::skipping(length, message))
    }

    fn end_cell(&mut self) {
        while self.state == State::Plain && matches!(self.text.last(), Some(b' ' | b'\t')) {
            self.text.pop();
        }
        self.ends.push(self.text.len());
        self.text.push(0);
        self.state = State::BeforeCell;
    }

    fn end_row(&mut self, length: usize) -> Step {
        // A lone "" is how a file of one column spells the empty text.
        let lone_quotes = self.ends.is_empty() && self.state != State::BeforeCell;
        self.end_cell();
        self.scanned = 0;
        if self.text.len() == self.ends.len() && !lone_quotes { Step::Blank(length) } else { Step::Row(length) }
    }

    pub(super) fn count(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub(super) fn cell(&self, index: usize) -> &[u8] {
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before] + 1)..self.ends[index]]
    }
}
