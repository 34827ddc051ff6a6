//! Turns the evaluator's notes on one key into lines: one for each segment or row, and below it one for each pattern.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Write;

use anyhow::{Result, bail};
use p4cep_compiler::Query;
use p4cep_lang::plan::{Alphabet, OperatorId, OperatorKind, Pattern, StoreId, StreamId, packets};
use p4cep_reference::{Note, Observer, Row, encode};
use p4cep_runtime::output::describe_row;

use super::key::{self, Way};
use super::runs::Runs;
use crate::explain::{Definitions, Lines, Machine, printable, shortened, some_of};

const LONGEST_PAYLOAD: usize = 80;

/// Its fields, the start of its payload, and the predicates that it satisfies.
type Segment = (Row, Vec<u8>, Vec<(usize, usize)>);

pub(super) struct Story<'a> {
    query: &'a Query,
    key: String,
    definitions: Definitions,
    lines: Lines<'a>,
    ways: Vec<Way>,
    /// Each with its way, and the stream that its events come in.
    patterns: Vec<(usize, StreamId, Runs<'a>)>,
    /// By the pattern's own stream.
    places: HashMap<StreamId, usize>,
    /// The latest segment, until a pattern turns out to see it.
    untold: Option<Segment>,
    /// Stores that have forgotten the key, which is told below the row that shows it.
    forgotten: Vec<StoreId>,
    widest: usize,
    is_seen: bool,
    /// What has not been written out yet.
    pub text: String,
}

impl<'a> Story<'a> {
    pub(super) fn of(query: &'a Query, key: &str) -> Result<Self> {
        let (plan, definitions) = (&query.plan, Definitions::of(query));
        let mut writers = vec![Vec::new(); plan.streams.len()];
        for (id, operator) in plan.operators.iter_enumerated() {
            operator.outputs().into_iter().for_each(|stream| writers[stream].push(id));
        }
        let mut machines = Machine::all(query, &definitions).into_iter();
        let (mut ways, mut traced, mut forms) = (Vec::new(), Vec::new(), indexmap::IndexSet::new());
        for (id, operator) in plan.operators.iter_enumerated() {
            let OperatorKind::Match { store, patterns } = &operator.kind else { continue };
            let all = Vec::from_iter(patterns.iter().zip(&mut machines).map(|(one, machine)| Runs::new(one, machine)));
            forms.insert(key::form(&plan.stores[*store].keys));
            if let Some(key) = key::parse(key, &plan.stores[*store].keys) {
                traced.extend(all.into_iter().map(|runs| (ways.len(), operator.input, runs)));
                ways.push(Way::to(plan, &writers, id, *store, key));
            }
        }
        let key = printable(key);
        if forms.is_empty() {
            bail!("--trace follows a key through patterns, and the query has none");
        } else if ways.is_empty() {
            bail!("`{key}` is no key of a pattern; they are kept by {}", some_of(forms.iter(), 8, ", or by "));
        }
        Ok(Self {
            query,
            key,
            definitions,
            lines: Lines::of(&query.source),
            ways,
            places: traced.iter().enumerate().map(|(at, (.., runs))| (runs.pattern.output, at)).collect(),
            widest: traced.iter().map(|(.., runs)| runs.machine.name.chars().count()).max().unwrap_or(0).min(24),
            patterns: traced,
            untold: None,
            forgotten: Vec::new(),
            is_seen: false,
            text: String::new(),
        })
    }

    fn heading(&mut self, line: std::fmt::Arguments) {
        self.is_seen = true;
        let _ = writeln!(self.text, "{line}");
    }

    fn below(&mut self, pattern: usize, what: &str) {
        let _ = writeln!(self.text, "    {:1$}  {what}", self.patterns[pattern].2.machine.name, self.widest);
    }

    fn tell_segment(&mut self) {
        let Some((row, payload, satisfied)) = self.untold.take() else { return };
        let time = jiff::Timestamp::from_nanosecond(row[packets::TIME].int().as_i128()).unwrap_or_default();
        let name = |&(_, predicate): &(usize, usize)| printable(&self.query.plan.predicates[predicate].name);
        let event = satisfied.first().map_or("no event".into(), name);
        let rivals = match &satisfied[..] {
            [] | [_] => String::new(),
            [winner, others @ ..] => {
                let why = if winner.0 < others[0].0 { "its match ends first" } else { "it is declared first" };
                format!("  (wins over {}: {why})", some_of(others.iter().map(name), 6, ", "))
            }
        };
        let first_line = payload.split(|&byte| byte == b'\r' || byte == b'\n').next().unwrap_or_default();
        let shown = shortened(&String::from_utf8_lossy(first_line), LONGEST_PAYLOAD);
        self.heading(format_args!("{time}  {event:8}  {shown}{rivals}"));
    }

    /// The fields of a row that the pattern reads.
    fn fields(&self, pattern: &Pattern, stream: StreamId, row: &Row) -> String {
        let streams = &self.query.plan.streams;
        let columns = &streams[stream].columns[..streams[pattern.output].columns.len().min(row.len())];
        shortened(&describe_row(columns, &encode(columns, row)), 400)
    }

    /// Tells the segment or row, and gives the pattern's place, if it is traced and the row has the key.
    fn introduce(&mut self, pattern: &Pattern, row: &Row) -> Option<usize> {
        let place = *self.places.get(&pattern.output)?;
        let (way, stream, _) = self.patterns[place];
        self.ways[way].has_key(stream, row).then_some(())?;
        match &pattern.alphabet {
            Alphabet::Exclusive(_) => self.tell_segment(),
            Alphabet::Overlapping(columns) => {
                let holding = columns.iter().filter(|(_, column)| row[**column].is_true());
                let names = Vec::from_iter(holding.map(|(&one, _)| self.definitions.name(self.query, pattern, one)));
                let names = if names.is_empty() { "no predicate".into() } else { some_of(names.iter(), 8, " and ") };
                let fields = self.fields(pattern, stream, row);
                self.heading(format_args!("{fields}: {names}"));
            }
        }
        self.tell_forgotten();
        Some(place)
    }

    fn tell_forgotten(&mut self) {
        for store in std::mem::take(&mut self.forgotten) {
            for place in 0..self.patterns.len() {
                let (way, _, runs) = &mut self.patterns[place];
                let planned = &self.query.plan.stores[store];
                let timeout = planned.timeout.or(planned.useless_after).filter(|_| self.ways[*way].store == store);
                timeout
                    .and_then(|timeout| runs.forget(timeout))
                    .into_iter()
                    .for_each(|ended| self.below(place, &ended));
            }
        }
    }

    fn dropped(&mut self, id: OperatorId, row: &Row) {
        let operator = &self.query.plan.operators[id];
        let is_on = |way: &Way| way.operators.contains(&id) && way.has_key(operator.input, row);
        let Some(way) = self.ways.iter().position(is_on) else { return };
        for place in Vec::from_iter((0..self.patterns.len()).filter(|&place| self.patterns[place].0 == way)) {
            let pattern = self.patterns[place].2.pattern;
            // The only filter on the way of a pattern over packets is that of repeats.
            if let Alphabet::Exclusive(_) = pattern.alphabet {
                self.tell_segment();
                self.tell_forgotten();
                self.below(place, "passed over: a retransmission");
            } else {
                let fields = self.fields(pattern, operator.input, row);
                self.heading(format_args!("{fields}"));
                self.below(place, &format!("hidden by the WHERE of line {}", self.lines.number(operator.span)));
            }
        }
    }

    fn take(&mut self, note: Note) {
        match note {
            Note::Classified { row, payload, satisfied } => {
                self.untold =
                    Some((row.clone(), payload[..payload.len().min(8 * LONGEST_PAYLOAD)].into(), satisfied.into()));
                let stream = self.query.plan.packets.unwrap_or_default();
                if self.ways.iter().any(|way| way.has_key(stream, row)) {
                    self.tell_segment();
                }
            }
            Note::Dropped { operator, row } => self.dropped(operator, row),
            Note::Forgotten { store, key } => {
                self.forgotten
                    .extend(self.ways.iter().any(|way| way.store == store && way.key == *key).then_some(store));
            }
            Note::Hidden { pattern, row } => {
                self.introduce(pattern, row).into_iter().for_each(|place| self.below(place, "hidden by its WHERE"));
            }
            Note::Stepped { pattern, row, now, matched } => {
                if let Some(place) = self.introduce(pattern, row) {
                    let what = self.patterns[place].2.step(row, now, matched);
                    self.below(place, &what);
                }
            }
        }
    }

    pub(super) fn verdict(&self) -> String {
        if !self.is_seen {
            return format!("no input had the key `{}`", self.key);
        }
        let line =
            |(.., runs): &(_, _, Runs)| format!("\n    {:1$}  {2}", runs.machine.name, self.widest, runs.verdict());
        format!("In the end, for `{}`:{}", self.key, String::from_iter(self.patterns.iter().map(line)))
    }
}

/// Lets the reference add to a story while it runs.
pub(super) struct Recorder<'a, 's>(pub &'a RefCell<Story<'s>>);

impl Observer for Recorder<'_, '_> {
    fn wants(&self, stream: StreamId, row: &Row) -> bool {
        self.0.borrow().ways.iter().any(|way| way.own_input.is_none_or(|own| own == stream && way.has_key(stream, row)))
    }

    fn note(&self, note: Note) {
        self.0.borrow_mut().take(note);
    }
}
