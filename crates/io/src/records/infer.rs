//! Takes the fields of an undeclared stream from its input.

use std::collections::{HashMap, HashSet};

use p4cep_ir::record::{Inferred, field_name, folded};

use super::convention::{COMMA, POINT};
use super::head::{self, MAX_FIELDS};
use super::profile::Profile;
use super::rows::{Damage, GUESSES, Rows, Step};
use crate::parts::{self, Consumer, Divisible, Work};
use crate::source::{InputError, Source};
use crate::thread_pool;

/// Reads the whole input, so that every row fits. Bad rows are left for a reader to report.
pub fn infer(source: &mut Source) -> Result<Vec<Inferred>, InputError> {
    Ok(read_profiles(source, Reach::Whole)?.conclude(false))
}

/// Reads the whole input, and leaves headroom for other rows like its own.
pub fn infer_sample(source: &mut Source) -> Result<Vec<Inferred>, InputError> {
    Ok(read_profiles(source, Reach::Whole)?.conclude(true))
}

/// Waits for one row, looks at all that are buffered by then, and leaves headroom. It consumes nothing.
pub fn infer_start(source: &mut Source) -> Result<Vec<Inferred>, InputError> {
    let inference = read_profiles(source, Reach::Buffered)?;
    let may_go_on = inference.has_rows;
    Ok(inference.conclude(may_go_on))
}

#[derive(PartialEq)]
enum Reach {
    Whole,
    Buffered,
}

fn read_profiles(source: &mut Source, reach: Reach) -> Result<Inference, InputError> {
    let head = head::detect(source, &[])?;
    let mut inference = Inference::new(head.rows);
    let read = if reach == Reach::Whole {
        source.consume(head.length);
        let mut whole =
            InferenceReader { source: std::mem::replace(source, Source::new("", std::io::empty())?), inference };
        let part_bytes = if thread_pool::threads() > 1 { parts::PART_BYTES } else { u64::MAX };
        let read = parts::read(&mut whole, &mut Unchanged, part_bytes).map(drop);
        (*source, inference) = (whole.source, whole.inference);
        read
    } else {
        inference.read_buffered(source, head.length)
    };
    let first_damage = inference.first_damage.take().map(|message| source.error(message));
    match first_damage.or(read.err()) {
        Some(error) if !inference.has_rows => Err(error),
        _ => Ok(inference),
    }
}

struct InferenceReader {
    source: Source,
    inference: Inference,
}

impl InferenceReader {
    /// False at the end of the input.
    fn next(&mut self) -> Result<bool, InputError> {
        loop {
            let window = self.source.available();
            match self.inference.next(window, self.source.ended()).map_err(|message| self.source.error(message))? {
                Step::Row(length) => {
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

impl Divisible for InferenceReader {
    type State = (u64, u8, Vec<Profile>);

    fn source(&self) -> &Source {
        &self.source
    }

    fn state(&self) -> Self::State {
        (self.source.position(), self.inference.rows.context(), self.inference.profiles.clone())
    }

    fn count(&self) -> u64 {
        self.inference.rows.lines_passed()
    }

    fn fork(&self, source: Source) -> Self {
        Self { source, inference: self.inference.clone() }
    }

    fn find_start(&mut self) -> Option<()> {
        let known = self.inference.clone();
        (0..GUESSES).find_map(|_| {
            self.inference =
                Inference { rows: known.rows.guess_start(&mut self.source)?, revision: 0, ..known.clone() };
            (self.next().ok()? && self.inference.profiles == known.profiles).then_some(())
        })
    }

    fn adopt(&mut self, mut fork: Self, lines: u64) {
        fork.inference.rows.set_lines_passed(self.count() + lines);
        *self = fork;
    }
}

/// Takes the parts that hold nothing new, as nearly all do. What is new needs its line, which a fork does not know.
struct Unchanged;

impl Consumer<InferenceReader> for Unchanged {
    type Error = InputError;
    type Part = ();

    fn read_until(&mut self, reader: &mut InferenceReader, end: u64) -> Result<bool, InputError> {
        while reader.source.position() < end {
            if !reader.next()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn delegate(&mut self) -> Work<InferenceReader, ()> {
        Box::new(|reader, end| {
            let known = reader.inference.profiles.clone();
            (Self.read_until(reader, end).is_ok() && reader.inference.profiles == known).then_some(())
        })
    }

    fn accept(&mut self, (): ()) -> Result<bool, InputError> {
        Ok(true)
    }
}

#[derive(Clone)]
struct Inference {
    rows: Rows,
    profiles: Vec<Profile>,
    by_name: HashMap<String, usize>,
    /// The profile of each cell, as of `revision` of the rows.
    places: Vec<Option<usize>>,
    revision: u64,
    has_rows: bool,
    first_damage: Option<String>,
}

impl Inference {
    fn new(rows: Rows) -> Self {
        let (profiles, by_name, places, first_damage) = Default::default();
        let mut inference = Self { rows, profiles, by_name, places, revision: 0, has_rows: false, first_damage };
        inference.bind();
        inference
    }

    /// Takes a row in. A bad one counts as blank.
    #[inline]
    fn next(&mut self, window: &[u8], ended: bool) -> Result<Step, String> {
        match self.rows.next(window, ended) {
            Ok(step) => {
                if let Step::Row(_) = step {
                    self.add_row(window);
                }
                Ok(step)
            }
            Err(Damage { message, skipped: None }) => Err(message),
            Err(Damage { message, skipped: Some(length) }) => {
                self.first_damage.get_or_insert(message);
                Ok(Step::Blank(length))
            }
        }
    }

    fn read_buffered(&mut self, source: &mut Source, mut at: usize) -> Result<(), InputError> {
        loop {
            match self.next(&source.available()[at..], source.ended()).map_err(|message| source.error(message))? {
                Step::Row(length) | Step::Blank(length) => at += length,
                Step::More if !self.has_rows => drop(source.fill()?),
                Step::More | Step::End => return Ok(()),
            }
        }
    }

    fn add_row(&mut self, window: &[u8]) {
        if self.revision != self.rows.revision() {
            self.bind();
        }
        self.has_rows = true;
        let line = self.rows.line();
        for (index, place) in self.places.iter().enumerate() {
            if let Some(place) = *place {
                self.profiles[place].add(self.rows.cell(window, index), line);
            }
        }
    }

    fn bind(&mut self) {
        let mut names = Vec::from_iter(self.rows.names().iter().map(|name| field_name(name)));
        if let Rows::Csv(_) = self.rows {
            number_repeats(&mut names);
        }
        let mut present = vec![false; self.profiles.len()];
        self.places.clear();
        for name in names {
            if !self.by_name.contains_key(&name) && self.profiles.len() < MAX_FIELDS && !name.is_empty() {
                let mut profile = Profile::new(&name);
                profile.findings.has_nulls = self.has_rows;
                self.by_name.insert(name.clone(), self.profiles.len());
                self.profiles.push(profile);
                present.push(true);
            }
            self.places.push(self.by_name.get(&name).copied().inspect(|&place| present[place] = true));
        }
        self.profiles.iter_mut().zip(present).for_each(|(profile, present)| profile.findings.has_nulls |= !present);
        self.revision = self.rows.revision();
    }

    fn conclude(self, headroom: bool) -> Vec<Inferred> {
        let usual_mark = self.rows.usual_decimal_mark();
        let preference = if usual_mark.is_some() { [POINT, COMMA] } else { [COMMA, POINT] };
        let mark = preference.into_iter().find(|&way| self.profiles.iter().any(|profile| profile.shows_mark(way)));
        let dates_settled = self.profiles.iter().any(Profile::shows_date_order);
        let conclude = |profile: Profile| profile.conclude(mark, usual_mark, dates_settled, headroom);
        let mut fields = Vec::from_iter(self.profiles.into_iter().map(conclude));
        // A null in the place of an object is the null of each of its fields.
        let parents = HashSet::<String>::from_iter(
            fields.iter().flat_map(|field| field.name.match_indices('.').map(|(at, _)| field.name[..at].into())),
        );
        fields.retain(|field| field.findings.has_values || !parents.contains(&field.name));
        let spellings = counted(fields.iter().map(|field| folded(&field.name).collect()));
        for field in &mut fields {
            field.case_sensitive = spellings[&String::from_iter(folded(&field.name))] > 1;
        }
        fields
    }
}

fn counted(names: impl Iterator<Item = String>) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

/// Columns that share the name `a` become `a_1` and `a_2`, so that a query must say which it means.
fn number_repeats(names: &mut [String]) {
    let mut left = counted(names.iter().cloned());
    left.retain(|_, count| *count > 1);
    for name in names.iter_mut().rev() {
        if let Some(count) = left.get_mut(name) {
            *name = format!("{name}_{count}");
            *count -= 1;
        }
    }
}
