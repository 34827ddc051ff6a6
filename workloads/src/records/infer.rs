//! Takes the fields of an undeclared stream from its input.

use std::collections::HashMap;

use super::convention::{COMMA, POINT};
use super::head::{self, MAX_FIELDS};
use super::layout::Kind;
use super::profile::Profile;
use super::rows::{Rows, Step};
use crate::source::{InputError, Source};

#[derive(Clone, Debug, PartialEq)]
pub struct Inferred {
    /// As in the file, with underscores for spaces.
    pub name: String,
    /// Or why the column cannot be used, with the line.
    pub kind: Result<Kind, String>,
    /// For text that began as numbers or times, the value that ruled those out, with the line.
    pub why_text: Option<String>,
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
    match survey.read(source, head.length, reach) {
        Err(error) if survey.first_line.is_none() => Err(error),
        _ if survey.first_line.is_none() => {
            Err(source.error("there is no row to take fields from; declare the stream"))
        }
        _ => Ok(survey),
    }
}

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

    fn read(&mut self, source: &mut Source, mut at: usize, reach: Reach) -> Result<(), InputError> {
        loop {
            let window = &source.available()[at..];
            match self.rows.next(window, source.ended()).map_err(|message| source.error(message))? {
                Step::Row(length) => {
                    self.add_row(window);
                    at += length;
                }
                Step::Blank(length) => at += length,
                Step::More if reach == Reach::Whole => {
                    source.consume(std::mem::take(&mut at));
                    source.fill()?;
                }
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
            if let Some(place) = place {
                self.profiles[*place].add(self.rows.cell(window, index), line);
            }
        }
    }

    fn bind(&mut self, line: u64) {
        let missing = |line, name: &str| format!("line {line}, field {name}: missing; add it or remove the row");
        let mut uses = vec![0; self.profiles.len()];
        self.places.clear();
        for name in self.rows.names() {
            if !self.by_name.contains_key(name) && self.profiles.len() < MAX_FIELDS {
                let mut profile = Profile::new(name);
                profile.unusable = self.first_line.map(|first_line| missing(first_line, &profile.name));
                self.by_name.insert(name.clone(), self.profiles.len());
                self.profiles.push(profile);
                uses.push(0);
            }
            self.places.push(self.by_name.get(name).copied().inspect(|&place| uses[place] += 1));
        }
        for (profile, uses) in self.profiles.iter_mut().zip(uses).filter(|(_, uses)| *uses != 1) {
            profile.unusable.get_or_insert_with(|| match uses {
                0 => missing(line, &profile.name),
                _ => format!("line {line}, field {}: the name occurs twice; rename one", profile.name),
            });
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
            Inferred { name: profile.name, kind, why_text: profile.why_text }
        };
        self.profiles.into_iter().map(conclude).collect()
    }
}
