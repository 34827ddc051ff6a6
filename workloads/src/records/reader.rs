//! Streams a file of records, in any of the formats, as wire records.

use super::convention::{Conventions, POINT, choose};
use super::field::{Misfit, complaint, encode_column};
use super::head;
use super::layout::{Column, Kind, record_bytes};
use super::names::{Place, find, listed};
use super::rows::{Cell, GUESSES, Rows, Step};
use super::tight::{self, Slot};
use super::{number, time};
use crate::parts::{Divisible, pass_item};
use crate::source::{InputError, MAX_ITEM_BYTES, Next, Source};

/// How far past an ambiguous value to look for one that settles it.
const LOOK_AHEAD_BYTES: usize = MAX_ITEM_BYTES / 2;

pub struct Reader {
    source: Source,
    columns: Vec<Column>,
    record_bytes: usize,
    rows: Rows,
    conventions: Conventions,
    /// The cell of each column, and the slot of each cell, as of `revision` of the rows.
    places: Vec<Option<usize>>,
    slots: Vec<Slot>,
    /// What `tight` does not write: each null flag with its value, and the fields that the rows lack.
    flags: Vec<(usize, u8)>,
    absent: Vec<std::ops::Range<usize>>,
    only_integers: bool,
    only_text: bool,
    revision: u64,
    look_ahead: Option<LookAhead>,
    announced_wait: bool,
}

/// A row that is held back while later ones are searched for what it means.
struct LookAhead {
    held_length: usize,
    rows: Rows,
    at: usize,
}

impl Reader {
    /// Reads as far as the header or the first row, so it may block.
    pub fn new(mut source: Source, columns: &[Column]) -> Result<Self, InputError> {
        let head = head::detect(&mut source, columns)?;
        source.consume(head.length);
        let mut reader = Self::unbound(source, columns, head.rows, Conventions::default());
        reader.bind().map_err(|message| reader.source.error(message))?;
        Ok(reader)
    }

    fn unbound(source: Source, columns: &[Column], rows: Rows, conventions: Conventions) -> Self {
        Self {
            source,
            columns: columns.into(),
            record_bytes: record_bytes(columns),
            rows,
            conventions,
            places: Vec::new(),
            slots: Vec::new(),
            flags: Vec::new(),
            absent: Vec::new(),
            only_integers: false,
            only_text: columns.iter().all(|column| matches!(column.kind, Kind::Text { .. })),
            revision: 0,
            look_ahead: None,
            announced_wait: false,
        }
    }

    pub fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    /// The line on which the last record starts.
    pub fn line(&self) -> u64 {
        self.rows.line()
    }

    pub fn name(&self) -> &str {
        self.source.name()
    }

    /// Writes the next record to the first `record_bytes` of `record`. Unless the result is an item, they may hold
    /// part of one.
    pub fn next(&mut self, record: &mut [u8]) -> Result<Next<()>, InputError> {
        match self.next_tight(record) {
            Some(length) => {
                self.source.consume(length);
                Ok(Next::Item(()))
            }
            None => self.next_general(record),
        }
    }

    #[inline(always)]
    fn next_tight(&mut self, record: &mut [u8]) -> Option<usize> {
        if !self.flags.is_empty() {
            self.flags.iter().for_each(|&(at, flag)| record[at] = flag);
            self.absent.iter().for_each(|value| record[value.clone()].fill(0));
        }
        let (slots, known, window) = (&mut self.slots, &mut self.conventions, self.source.available());
        match &mut self.rows {
            _ if self.look_ahead.is_some() => None,
            // A field of any other kind refuses its own name.
            Rows::Csv(table) if self.only_text && table.may_be_header(window) => None,
            Rows::Csv(table) if table.splitter.between_rows() => {
                let separator = table.splitter.separator;
                let length = match self.only_integers.then(|| tight::integer_row(slots, separator, window, record)) {
                    Some(Some(length)) => length,
                    _ => tight::csv_row(slots, separator, window, known, record)?,
                };
                table.splitter.pass_line();
                Some(length)
            }
            Rows::Csv(_) => None,
            Rows::Json(objects) => {
                let length = tight::json_object(slots, objects.shape()?, window, known, record)?;
                objects.pass_object();
                Some(length)
            }
        }
    }

    #[inline(never)]
    fn next_general(&mut self, record: &mut [u8]) -> Result<Next<()>, InputError> {
        loop {
            match self.step(record).map_err(|message| self.source.error(message))? {
                Step::Row(length) => {
                    self.source.consume(length);
                    return Ok(Next::Item(()));
                }
                Step::Blank(length) => drop(self.source.consume(length)),
                Step::End => return Ok(Next::End),
                Step::More => {
                    self.announced_wait = !self.announced_wait;
                    if self.announced_wait {
                        return Ok(Next::Waiting);
                    }
                    self.source.fill().map_err(|mut error| {
                        error.message = format!("near line {}, {}", self.line(), error.message);
                        error
                    })?;
                }
            }
        }
    }

    fn step(&mut self, record: &mut [u8]) -> Result<Step, String> {
        let length = match &self.look_ahead {
            Some(ahead) => ahead.held_length,
            None => match self.rows.next(self.source.available(), self.source.ended())? {
                Step::Row(length) => length,
                other => return Ok(other),
            },
        };
        self.bind()?;
        let mut rest = record;
        for index in 0..self.columns.len() {
            let out;
            (out, rest) = rest.split_at_mut(self.columns[index].bytes());
            let mut result = self.encode(index, out);
            if result.as_ref().is_err_and(|misfit| misfit.ambiguous) {
                if !self.settle(index, length) {
                    return Ok(Step::More);
                }
                result = self.encode(index, out);
            }
            let cell = || cell_at(&self.rows, self.source.available(), self.places[index]);
            result.map_err(|misfit| complaint(self.line(), &self.columns[index].name, cell(), &misfit.reason))?;
        }
        self.look_ahead = None;
        Ok(Step::Row(length))
    }

    fn encode(&mut self, index: usize, out: &mut [u8]) -> Result<(), Misfit> {
        let cell = cell_at(&self.rows, self.source.available(), self.places[index]);
        encode_column(&self.columns[index], cell, &mut self.conventions, out)
    }

    /// Finds each column among the cells of the last row.
    fn bind(&mut self) -> Result<(), String> {
        if self.revision == self.rows.revision() {
            return Ok(());
        }
        let (names, line) = (self.rows.names(), self.rows.line());
        self.places.clear();
        self.flags.clear();
        self.absent.clear();
        self.slots.clear();
        self.slots.resize(names.len(), Slot::SKIP);
        let (mut offset, mut shared) = (0, false);
        for column in &self.columns {
            let name = &column.name;
            let place = match find(names, column) {
                Place::At(place) => Some(place),
                Place::Missing if column.nullable => None,
                Place::Repeated => return Err(format!("line {line}, field {name}: the name occurs twice; rename one")),
                Place::Missing => {
                    let present = if names.is_empty() { "no fields".into() } else { listed(names) };
                    let remedy = "add the field, or declare it with NULL after its type";
                    return Err(format!("line {line}, field {name}: missing from a row with {present}; {remedy}"));
                }
            };
            self.flags.extend(column.nullable.then_some((offset, place.is_none().into())));
            match place {
                Some(place) => {
                    shared |= !std::mem::replace(&mut self.slots[place], Slot::new(column, offset)).is_skipped()
                }
                None => self.absent.push(offset + 1..offset + column.bytes()),
            }
            self.places.push(place);
            offset += column.bytes();
        }
        // A slot fills one column, so a cell that feeds two leaves all rows to the general path.
        if shared {
            self.slots.clear();
        }
        self.only_integers = !self.slots.is_empty() && self.slots.iter().all(Slot::is_integer);
        self.revision = self.rows.revision();
        Ok(())
    }

    /// Searches the held row and later ones for what an ambiguous column means. False if that takes more input.
    fn settle(&mut self, index: usize, held_length: usize) -> bool {
        let (window, ended) = (self.source.available(), self.source.ended());
        let is_time = self.columns[index].kind == Kind::Timestamp;
        let has_point =
            cell_at(&self.rows, window, self.places[index]).bytes().is_some_and(|text| text.contains(&b'.'));
        let assumed = self.rows.usual_decimal_mark().filter(|&mark| !is_time && mark == POINT && has_point);
        let known = &mut self.conventions;
        let ahead = self.look_ahead.get_or_insert_with(|| {
            observe(&self.rows, window, &self.columns, known);
            LookAhead { held_length, rows: self.rows.clone(), at: held_length }
        });
        while if is_time { known.date_order } else { known.decimal_mark }.is_none() {
            match ahead.rows.next(&window[ahead.at..], ended) {
                Ok(Step::Row(length)) => {
                    observe(&ahead.rows, &window[ahead.at..], &self.columns, known);
                    ahead.at += length;
                }
                Ok(Step::Blank(length)) => ahead.at += length,
                Ok(Step::More) if assumed.is_none() && window.len() < LOOK_AHEAD_BYTES => return false,
                _ => {
                    known.decimal_mark = known.decimal_mark.or(assumed);
                    break;
                }
            }
        }
        true
    }
}

#[derive(PartialEq)]
pub struct State(u64, bool, Conventions);

impl Divisible for Reader {
    type State = State;

    fn source(&self) -> &Source {
        &self.source
    }

    fn state(&self) -> State {
        State(self.source.position(), self.rows.context(), self.conventions)
    }

    fn count(&self) -> u64 {
        self.rows.lines_passed()
    }

    fn fork(&self, part: Source) -> Self {
        Self::unbound(part, &self.columns, self.rows.clone(), self.conventions)
    }

    fn find_start(&mut self) -> Option<()> {
        let (mut record, known) = (vec![0; self.record_bytes], self.conventions);
        (0..GUESSES).find_map(|_| {
            (self.rows, self.conventions, self.look_ahead) = (self.rows.guess_start(&mut self.source)?, known, None);
            pass_item(|| self.next(&mut record))
        })
    }

    fn adopt(&mut self, mut fork: Self, lines: u64) {
        fork.rows.set_lines_passed(self.count() + lines);
        *self = fork;
    }
}

fn cell_at<'a>(rows: &'a Rows, window: &'a [u8], place: Option<usize>) -> Cell<'a> {
    place.map_or(Cell::Null, |place| rows.cell(window, place))
}

/// Notes the conventions that a row shows.
fn observe(rows: &Rows, window: &[u8], columns: &[Column], known: &mut Conventions) {
    for column in columns {
        let Place::At(place) = find(rows.names(), column) else { continue };
        let (Cell::Text(text) | Cell::Quoted(text)) = rows.cell(window, place) else { continue };
        let text = str::from_utf8(text).unwrap_or_default().trim();
        match column.kind.exact() {
            Kind::Timestamp => drop(choose(time::readings(text), &mut known.date_order)),
            Kind::Number { .. } => drop(choose(number::readings(text), &mut known.decimal_mark)),
            _ => {}
        }
    }
}
