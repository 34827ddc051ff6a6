//! Parses rows of the common shape in place, straight into the record.
//!
//! Nothing here reports an error. Whatever is unusual, wrong or near the end of the window gives None, and the general
//! path reads the row again.

use p4cep_ir::record::time::{EARLIEST_EPOCH, SECOND};
use p4cep_ir::record::{Column, Kind};

use super::convention::{COMMA, Conventions};
use super::field::{encode, is_null};
use super::rows::Cell;
use super::shape::{Shape, skip_value};
use super::spellings::is_shortest;
use super::words::{Clock, Within, epoch, number, store, text};

#[derive(Clone, Copy)]
enum Parser {
    Skip,
    Number {
        scale: usize,
        min: i64,
        max: i64,
    },
    Time,
    Text,
    /// Text that may be null, or too long to stand for itself.
    CheckedText {
        capacity: usize,
    },
    General,
}

/// What becomes of one of a row's cells.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    parser: Parser,
    offset: usize,
    width: usize,
    kind: Kind,
    /// The byte before the value is then its flag, which the reader has cleared.
    nullable: bool,
    verbatim: bool,
    clock: Clock,
}

impl Slot {
    pub(super) const SKIP: Self = Self {
        parser: Parser::Skip,
        offset: 0,
        width: 0,
        kind: Kind::Bool,
        nullable: false,
        verbatim: false,
        clock: Clock::NEW,
    };

    pub(super) fn new(&Column { kind, nullable, verbatim, .. }: &Column, offset: usize) -> Self {
        let narrow = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let parser = match kind.exact() {
            Kind::Number { scale: scale @ ..=18, min, max } => {
                let min = match kind {
                    // A smaller count may be in another unit, which the general path tells.
                    Kind::Elapsed { unit: Some(unit @ 1..), .. } => {
                        i128::from(EARLIEST_EPOCH / SECOND) * 10i128.pow((unit + scale).into())
                    }
                    _ => min,
                };
                Parser::Number { scale: scale.into(), min: narrow(min), max: narrow(max) }
            }
            Kind::Timestamp => Parser::Time,
            Kind::Text { .. } if let Kind::LongText { prefix } = kind => {
                Parser::CheckedText { capacity: prefix.into() }
            }
            Kind::Text { bytes } if nullable => Parser::CheckedText { capacity: bytes.into() },
            Kind::Text { .. } => Parser::Text,
            _ => Parser::General,
        };
        Self {
            parser,
            offset: offset + usize::from(nullable),
            width: kind.bytes(),
            kind,
            nullable,
            verbatim,
            ..Self::SKIP
        }
    }

    pub(super) fn is_skipped(&self) -> bool {
        matches!(self.parser, Parser::Skip)
    }

    pub(super) fn is_integer(&self) -> bool {
        matches!(self.parser, Parser::Number { scale: 0, .. })
    }

    /// Takes a value off the input. The caller checks that the cell ends there.
    #[inline(always)]
    fn parse<'a>(
        &mut self,
        input: &'a [u8],
        within: &Within,
        known: &mut Conventions,
        record: &mut [u8],
    ) -> Option<&'a [u8]> {
        let out = &mut record[self.offset..][..self.width];
        match self.parser {
            Parser::Number { scale, min, max } => {
                if let Some((value, rest)) = number(input, scale, within.decimal_mark)
                    && (min..=max).contains(&value)
                {
                    store(value, out);
                    return Some(rest);
                }
            }
            Parser::Time => {
                // `or_else` may stay a call, whose result then stalls on its way through memory.
                if let Some((value, rest)) = self.clock.time(input) {
                    store(value, out);
                    return Some(rest);
                } else if let Some((value, rest)) = epoch(input) {
                    store(value, out);
                    return Some(rest);
                }
            }
            Parser::Text => return text(input, within, out),
            Parser::CheckedText { capacity } => {
                if let Some(rest) = text(input, within, out)
                    && (1..=capacity).contains(&(input.len() - rest.len()))
                    && input[0] != b'\\'
                {
                    return Some(rest);
                }
            }
            Parser::Skip => return Some(within.split(input)?.1),
            Parser::General => {}
        }
        self.general(input, within, known, record)
    }

    fn encode(&self, cell: Cell, known: &mut Conventions, record: &mut [u8]) -> Option<()> {
        let out = &mut record[self.offset..][..self.width];
        if !(self.nullable && is_null(self.kind, cell)) {
            return encode(self.kind, cell, known, out).ok();
        }
        out.fill(0);
        record[self.offset - 1] = 1;
        Some(())
    }

    #[inline(never)]
    fn general<'a>(
        &mut self,
        input: &'a [u8],
        within: &Within,
        known: &mut Conventions,
        record: &mut [u8],
    ) -> Option<&'a [u8]> {
        let (value, rest) = within.split(input)?;
        self.encode(if within.is_json { Cell::Quoted(value) } else { Cell::Text(value) }, known, record)?;
        if let (Parser::Time, Some(&nanoseconds)) = (self.parser, record[self.offset..].first_chunk()) {
            self.clock.learn(value, i64::from_be_bytes(nanoseconds));
        }
        Some(rest)
    }
}

#[inline(always)]
fn decimal_mark(known: &Conventions) -> Option<u8> {
    known.decimal_mark.map(|way| if way == COMMA { b',' } else { b'.' })
}

/// The length of the line that starts `window`, which has a cell for each slot.
#[inline]
pub(super) fn csv_row(
    slots: &mut [Slot],
    separator: u8,
    window: &[u8],
    known: &mut Conventions,
    record: &mut [u8],
) -> Option<usize> {
    // A row that starts with an empty cell may be blank.
    if matches!(*window, [first, second, ..] if first == separator || first <= b' ' || [first, second] == *b"\"\"") {
        return None;
    }
    let mark = decimal_mark(known);
    let plain = Within {
        stops: [separator, b'"'],
        trimmed: true,
        decimal_mark: mark.filter(|&mark| mark != separator),
        is_json: false,
    };
    let mut input = window;
    let mut slots = slots.iter_mut();
    while let Some(slot) = slots.next() {
        input = match input {
            [b'"', inside @ ..] => quoted_cell(slot, inside, known, record)?,
            _ => slot.parse(input, &plain, known, record)?,
        };
        match (input, slots.len()) {
            ([byte, rest @ ..], 1..) if *byte == separator => input = rest,
            ([b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..], 0) => return Some(window.len() - rest.len()),
            _ => break,
        }
    }
    None
}

/// As `csv_row`, for slots that all take integers. Such rows have many short cells, so each check saved counts.
#[inline(never)]
pub(super) fn integer_row(slots: &[Slot], separator: u8, window: &[u8], record: &mut [u8]) -> Option<usize> {
    // With one byte as the index, no read needs a bounds check. A longer row is caught at its end.
    let line: &[u8; 256] = window.first_chunk()?;
    let digit = |at: usize| line[at % 256].wrapping_sub(b'0');
    let (mut at, mut last) = (0, separator);
    for slot in slots {
        let Parser::Number { min, max, .. } = slot.parser else { return None };
        let negative = line[at % 256] == b'-';
        if negative {
            std::hint::cold_path();
            at += 1;
        }
        let (start, mut size) = (at, i64::from(digit(at)));
        if last != separator || size > 9 {
            return None;
        }
        at += 1;
        while digit(at) <= 9 {
            if at - start == 18 {
                return None;
            }
            size = size * 10 + i64::from(digit(at));
            at += 1;
        }
        let value = if negative { -size } else { size };
        if value < min || value > max {
            return None;
        }
        store(value, record.get_mut(slot.offset..slot.offset + slot.width)?);
        last = line[at % 256];
        at += 1;
    }
    match (last, line.get(at)?) {
        (b'\n', _) => Some(at),
        (b'\r', b'\n') => Some(at + 1),
        _ => None,
    }
}

#[inline(never)]
fn quoted_cell<'a>(slot: &mut Slot, inside: &'a [u8], known: &mut Conventions, record: &mut [u8]) -> Option<&'a [u8]> {
    let within = Within { stops: [b'"'; 2], trimmed: false, decimal_mark: decimal_mark(known), is_json: false };
    slot.parse(inside, &within, known, record)?.strip_prefix(b"\"")
}

/// The length of the object that starts `window`, which has a value for each slot.
#[inline]
pub(super) fn json_object(
    slots: &mut [Slot],
    shape: &Shape,
    window: &[u8],
    known: &mut Conventions,
    record: &mut [u8],
) -> Option<usize> {
    let string = Within { stops: *b"\"\\", trimmed: false, decimal_mark: decimal_mark(known), is_json: true };
    shape.walk(window, |index, input| {
        let slot = slots.get_mut(index)?;
        match (slot.parser, input) {
            (Parser::Skip, _) => skip_value(input),
            (_, [b'"', inside @ ..]) if slot.verbatim && !is_shortest(string.split(inside)?.0) => None,
            (_, [b'"', inside @ ..]) => slot.parse(inside, &string, known, record)?.strip_prefix(b"\""),
            (Parser::Number { scale, min, max }, _)
                if let Some((value, rest)) = number(input, scale, Some(b'.'))
                    && (min..=max).contains(&value) =>
            {
                store(value, &mut record[slot.offset..][..slot.width]);
                Some(rest)
            }
            (Parser::Time, _) if let Some((value, rest)) = epoch(input) => {
                store(value, &mut record[slot.offset..][..slot.width]);
                Some(rest)
            }
            _ => json_literal(slot, input, record),
        }
    })
}

#[inline(never)]
fn json_literal<'a>(slot: &Slot, input: &'a [u8], record: &mut [u8]) -> Option<&'a [u8]> {
    let rest = skip_value(input)?;
    let cell = if input[0] == b'n' { Cell::Null } else { Cell::Literal(&input[..input.len() - rest.len()]) };
    slot.encode(cell, &mut Conventions::default(), record).map(|()| rest)
}
