//! Takes the fields of an undeclared stream from its input.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::convention::{COMMA, POINT};
use super::head::{self, MAX_FIELDS};
use super::layout::{Column, Kind};
use super::profile::Profile;
use super::rows::{Cell, GUESSES, Rows, Step};
use crate::crew;
use crate::parts::{self, Consumer, Divisible, Work};
use crate::source::{InputError, Source};

/// Bundles store it. Those of version 1 have only the name and the kind, as a pair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inferred {
    /// As in the file, with underscores for spaces.
    pub name: String,
    /// Or why the column cannot be used, with the line.
    pub kind: Result<Kind, String>,
    #[serde(default)]
    pub nullable: bool,
    #[serde(default)]
    pub case_sensitive: bool,
    /// For text that began as numbers or times, the value that ruled those out, with the line.
    #[serde(skip)]
    pub why_text: Option<String>,
}

impl Inferred {
    pub fn column(&self) -> Result<Column, String> {
        let Self { nullable, case_sensitive, .. } = *self;
        Ok(Column { name: self.name.clone(), kind: self.kind.clone()?, nullable, case_sensitive })
    }
}

/// Reads the whole input, so that every row fits. It stops at damage, which a reader reports in its turn.
pub fn infer(source: &mut Source) -> Result<Vec<Inferred>, InputError> {
    Ok(survey(source, Reach::Whole)?.conclude(false))
}

/// Reads the whole input, and leaves headroom for other rows like its own.
pub fn infer_sample(source: &mut Source) -> Result<Vec<Inferred>, InputError> {
    Ok(survey(source, Reach::Whole)?.conclude(true))
}

/// Waits for one row, looks at all that are buffered by then, and leaves headroom. It consumes nothing.
pub fn infer_start(source: &mut Source) -> Result<Vec<Inferred>, InputError> {
    Ok(survey(source, Reach::Buffered)?.conclude(true))
}

#[derive(PartialEq)]
enum Reach {
    Whole,
    Buffered,
}

fn survey(source: &mut Source, reach: Reach) -> Result<Survey, InputError> {
    let head = head::detect(source, &[])?;
    let mut survey = Survey::new(head.rows);
    let read = if reach == Reach::Whole {
        source.consume(head.length);
        let mut whole = Surveyor { source: std::mem::replace(source, Source::new("", std::io::empty())?), survey };
        let part_bytes = if crew::threads() > 1 { parts::PART_BYTES } else { u64::MAX };
        let read = parts::read(&mut whole, &mut Unchanged, part_bytes).map(drop);
        (*source, survey) = (whole.source, whole.survey);
        read
    } else {
        survey.read_buffered(source, head.length)
    };
    match read {
        Err(error) if survey.first_line.is_none() => Err(error),
        _ if survey.first_line.is_none() => {
            Err(source.error("there is no row to take fields from; declare the stream"))
        }
        _ => Ok(survey),
    }
}

fn names_totals(cell: Cell) -> bool {
    let Cell::Text(text) = cell else { return false };
    let words = ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt"];
    words.iter().any(|word| text.strip_suffix(b":").unwrap_or(text).eq_ignore_ascii_case(word.as_bytes()))
}

struct Surveyor {
    source: Source,
    survey: Survey,
}

impl Surveyor {
    /// False at the end of the input.
    fn next(&mut self) -> Result<bool, InputError> {
        loop {
            let window = self.source.available();
            match self.survey.rows.next(window, self.source.ended()).map_err(|message| self.source.error(message))? {
                Step::Row(length) => {
                    self.survey.add_row(window);
                    self.source.consume(length);
                    return Ok(true);
                }
                Step::Blank(length) => _ = self.source.consume(length),
                Step::More => _ = self.source.fill()?,
                Step::End => return Ok(false),
            }
        }
    }
}

impl Divisible for Surveyor {
    type State = (u64, bool, Vec<Profile>);

    fn source(&self) -> &Source {
        &self.source
    }

    fn state(&self) -> Self::State {
        (self.source.position(), self.survey.rows.context(), self.survey.profiles.clone())
    }

    fn count(&self) -> u64 {
        self.survey.rows.lines_passed()
    }

    fn fork(&self, source: Source) -> Self {
        Self { source, survey: self.survey.clone() }
    }

    fn find_start(&mut self) -> Option<()> {
        let known = self.survey.clone();
        (0..GUESSES).find_map(|_| {
            self.survey = Survey { rows: known.rows.guess_start(&mut self.source)?, revision: 0, ..known.clone() };
            (self.next().ok()? && self.survey.profiles == known.profiles).then_some(())
        })
    }

    fn adopt(&mut self, mut fork: Self, lines: u64) {
        fork.survey.rows.set_lines_passed(self.count() + lines);
        *self = fork;
    }
}

/// Takes the parts that hold nothing new, as nearly all do. What is new needs its line, which a fork does not know.
struct Unchanged;

impl Consumer<Surveyor> for Unchanged {
    type Error = InputError;
    type Part = ();

    fn read_until(&mut self, reader: &mut Surveyor, end: u64) -> Result<bool, InputError> {
        while reader.source.position() < end {
            if !reader.next()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn delegate(&mut self) -> Work<Surveyor, ()> {
        Box::new(|reader, end| {
            let known = reader.survey.profiles.clone();
            (Self.read_until(reader, end).is_ok() && reader.survey.profiles == known).then_some(())
        })
    }

    fn accept(&mut self, (): ()) -> Result<bool, InputError> {
        Ok(true)
    }
}

#[derive(Clone)]
struct Survey {
    rows: Rows,
    profiles: Vec<Profile>,
    by_name: HashMap<String, usize>,
    /// The profile of each cell, as of `revision` of the rows.
    places: Vec<Option<usize>>,
    revision: u64,
    first_line: Option<u64>,
}

impl Survey {
    fn new(rows: Rows) -> Self {
        Self { rows, profiles: Vec::new(), by_name: HashMap::new(), places: Vec::new(), revision: 0, first_line: None }
    }

    fn read_buffered(&mut self, source: &mut Source, mut at: usize) -> Result<(), InputError> {
        loop {
            let window = &source.available()[at..];
            match self.rows.next(window, source.ended()).map_err(|message| source.error(message))? {
                Step::Row(length) => {
                    self.add_row(window);
                    at += length;
                }
                Step::Blank(length) => at += length,
                Step::More if self.first_line.is_none() => drop(source.fill()?),
                Step::More | Step::End => return Ok(()),
            }
        }
    }

    fn add_row(&mut self, window: &[u8]) {
        let line = self.rows.line();
        if self.revision != self.rows.revision() {
            self.bind(line);
        }
        for (index, place) in self.places.iter().enumerate() {
            let (Some(place), cell) = (*place, self.rows.cell(window, index)) else { continue };
            if self.profiles[place].add(cell, line) && index == 0 && names_totals(cell) {
                let reason = format!("line {line}: this row holds totals, which would count twice; remove it");
                return self.profiles.iter_mut().for_each(|profile| profile.unusable = Some(reason.clone()));
            }
        }
    }

    fn bind(&mut self, line: u64) {
        let mut uses = vec![0; self.profiles.len()];
        self.places.clear();
        for name in self.rows.names() {
            if !self.by_name.contains_key(name) && self.profiles.len() < MAX_FIELDS {
                let mut profile = Profile::new(name);
                profile.has_nulls = self.first_line.is_some();
                self.by_name.insert(name.clone(), self.profiles.len());
                self.profiles.push(profile);
                uses.push(0);
            }
            self.places.push(self.by_name.get(name).copied().inspect(|&place| uses[place] += 1));
        }
        for (profile, uses) in self.profiles.iter_mut().zip(uses) {
            profile.has_nulls |= uses == 0;
            if uses > 1 {
                let reason = format!("line {line}, field {}: the name occurs twice; rename one", profile.name);
                profile.unusable.get_or_insert(reason);
            }
        }
        self.first_line.get_or_insert(line);
        self.revision = self.rows.revision();
    }

    fn conclude(self, headroom: bool) -> Vec<Inferred> {
        let usual_mark = self.rows.usual_decimal_mark();
        let preference = if usual_mark.is_some() { [POINT, COMMA] } else { [COMMA, POINT] };
        let mark = preference.into_iter().find(|&way| self.profiles.iter().any(|profile| profile.shows_mark(way)));
        let dates_settled = self.profiles.iter().any(Profile::shows_date_order);
        let conclude = |profile: Profile| {
            let kind = profile.kind(mark, usual_mark, dates_settled, headroom);
            let nullable = kind.as_ref().is_ok_and(|&kind| profile.is_nullable(kind));
            Inferred { name: profile.name, kind, nullable, case_sensitive: false, why_text: profile.why_text }
        };
        self.profiles.into_iter().map(conclude).collect()
    }
}
