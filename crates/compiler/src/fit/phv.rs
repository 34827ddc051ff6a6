//! Checks that the fields fit the chip's packet header vector (PHV), once every step has its stage.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use p4cep_ir::pipeline::*;
use p4cep_ir::target::Chip;
use p4cep_ir::wire::reports::HEADER_BYTES;

use super::circuit::Circuit;
use super::graph::{Graph, home, place};
use super::schedule::Schedule;

/// A job, and what it lacks.
type Lack = (usize, String);

/// Values that the operations of the ingress or the egress join, with one of those jobs.
struct Group {
    half: Range<usize>,
    job: usize,
    values: BTreeSet<usize>,
    /// Other fields of 32 bits can be cut to fit narrower places.
    needs_whole_words: bool,
}

pub(super) struct Phv<'a> {
    pub circuit: &'a Circuit,
    pub graph: &'a Graph,
    pub frame: &'a Frame,
    pub schedule: &'a Schedule<'a>,
    pub chip: &'a Chip,
}

impl Phv<'_> {
    fn halves(&self) -> [Range<usize>; 2] {
        [0..self.chip.stages, self.chip.stages..2 * self.chip.stages]
    }

    /// A field of the frame keeps its place for the whole of each half that has a step on it, as does one set in place.
    fn is_pinned(&self, value: usize) -> bool {
        let (field, is_written) = (self.graph.fields[value], self.graph.values[value].writer.is_some());
        self.frame.fields().any(|sent| sent == field) || (is_written && place(self.circuit, field) != Place::Local)
    }

    /// A header that may leave with the frame keeps its place for the whole ingress.
    fn is_kept(&self, value: usize) -> bool {
        let headers = &self.circuit.builder.pipeline.headers;
        matches!(place(self.circuit, self.graph.fields[value]), Place::Header { header, .. } if headers[header].kept != Kept::Never)
    }

    /// The bytes of fields that the program holds at its fullest.
    pub(super) fn bytes(&self) -> Result<usize, Lack> {
        let (Self { graph, frame, chip, .. }, times) = (self, &self.schedule.times);
        let last = graph.jobs.len() - 1;
        let crossing = self.circuit.builder.pipeline.bytes_of(frame.bridged.iter().chain(&frame.carried).copied());
        let crossing = crossing + chip.mirror_step - 1;
        if crossing > chip.crossing_bytes {
            return Err((
                last,
                format!("{crossing} bytes cross from ingress to egress, and {} can", chip.crossing_bytes),
            ));
        }
        let mut bytes_at = vec![0; 2 * chip.stages];
        // The table of ports reads the operator's key.
        bytes_at[0] = p4cep_ir::wire::Key::PUBLIC.addresses.len();
        for (index, value) in graph.values.iter().enumerate() {
            let is_used =
                |half: &Range<usize>| value.readers.iter().chain(&value.writer).any(|&job| half.contains(&times[job]));
            let held = match self.is_pinned(index) {
                _ if self.is_kept(index) => vec![self.halves()[0].clone()],
                true => self.halves().into_iter().filter(is_used).collect(),
                false => vec![value.life(times, 0)],
            };
            held.into_iter().flatten().for_each(|time| bytes_at[time] += value.bytes);
        }
        let fullest = self.halves().map(|half| half.map(|time| (bytes_at[time], time)).max().unwrap_or_default());
        let bytes = fullest[0].0 + fullest[1].0 + HEADER_BYTES;
        if bytes > chip.field_bytes {
            let job = (0..last).rfind(|&job| times[job] == fullest[0].max(fullest[1]).1).unwrap_or(last);
            let cause =
                format!("it holds {bytes} bytes of fields at once, and the chip has room for {}", chip.field_bytes);
            return Err((job, cause));
        }
        Ok(bytes)
    }

    /// Where arithmetic ties more fields together than an ALU reaches, or takes more words than there are, values take
    /// turns in them, which the compiler seldom manages by itself. Gives the field that each of those values moves to.
    pub(super) fn shared_fields(&self) -> Result<HashMap<FieldId, FieldId>, Lack> {
        let Chip { alu_reach, computed_words, .. } = *self.chip;
        let mut groups = Vec::from_iter(self.halves().into_iter().flat_map(|half| self.alu_groups(half)));
        let least = |values: &BTreeSet<usize>| values.len() - self.take_turns(values, 0).len();
        if let Some(group) = groups.iter().find(|group| least(&group.values) > alu_reach) {
            let tied = least(&group.values);
            return Err((
                group.job,
                format!("its arithmetic ties {tied} fields together, and an ALU reaches {alu_reach}"),
            ));
        }
        let mut words = Vec::from_iter(groups.extract_if(.., |group| group.needs_whole_words));
        let is_roomy = words.iter().map(|group| group.values.len().min(alu_reach)).sum::<usize>() <= computed_words;
        while let needed = words.iter().map(|group| least(&group.values)).sum::<usize>()
            && needed > computed_words
        {
            let saving = |(a, b): (usize, usize)| {
                let (together, apart) =
                    (least(&(&words[a].values | &words[b].values)), least(&words[a].values) + least(&words[b].values));
                (words[a].half == words[b].half && together <= alu_reach && together < apart)
                    .then(|| (apart - together, a, b))
            };
            let Some((_, a, b)) = (0..words.len()).flat_map(|b| (0..b).map(move |a| (a, b))).filter_map(saving).max()
            else {
                let job = words.iter().max_by_key(|group| group.values.len()).expect("they are too many").job;
                return Err((
                    job,
                    format!("it computes in {needed} words, and the chip has room for {computed_words}"),
                ));
            };
            let merged = words.remove(b).values;
            words[a].values.extend(merged);
        }
        let others = groups.iter().flat_map(|group| self.take_turns(&group.values, alu_reach));
        let words = words.iter().flat_map(|group| self.take_turns(&group.values, if is_roomy { alu_reach } else { 0 }));
        Ok(others.chain(words).collect())
    }

    /// Moves values to the fields of others that have ended, until they take no more than `wanted`.
    fn take_turns(&self, values: &BTreeSet<usize>, wanted: usize) -> Vec<(FieldId, FieldId)> {
        let (Self { circuit, graph, .. }, times) = (self, &self.schedule.times);
        let is_local = |&&value: &&usize| !self.is_pinned(value) && place(circuit, graph.fields[value]) == Place::Local;
        let mut locals =
            Vec::from_iter(values.iter().filter(is_local).map(|&at| (graph.fields[at], &graph.values[at])));
        locals.sort_by_key(|(_, value)| value.life(times, 0).start);
        // Each field comes with the time from which it is free.
        let (mut moves, mut fields) = (Vec::new(), Vec::<(FieldId, usize)>::new());
        for (field, value) in locals {
            let (born, users) = (value.life(times, 0).start, value.readers.iter().chain(&value.writer));
            let ends = users.map(|&job| times[job] + graph.jobs[job].stages).max().unwrap_or(born);
            match fields.iter_mut().min_by_key(|(_, free_from)| *free_from) {
                Some((other, free_from)) if *free_from <= born && values.len() - moves.len() > wanted => {
                    moves.push((field, *other));
                    *free_from = ends;
                }
                _ => fields.push((field, ends)),
            }
        }
        moves
    }

    fn alu_groups(&self, half: Range<usize>) -> Vec<Group> {
        let mut groups: Vec<Group> = Vec::new();
        for job in (0..self.graph.jobs.len()).filter(|&job| half.contains(&self.schedule.times[job])) {
            let unit = &self.circuit.steps[self.graph.steps[job]].unit;
            for operation in unit.operations().filter(|_| unit.hashed().is_none()) {
                let Operation::Assign(field, value) = operation else { continue };
                let mut fields = vec![*field];
                value.visit(&mut |part| fields.extend(part.as_field()));
                let value_in = |field| self.graph.fields.binary_search(&home(self.circuit, field)).ok();
                let mut values = BTreeSet::from_iter(fields.into_iter().filter_map(value_in));
                let carries = matches!(
                    *value.node,
                    Node::Binary(Binary::Add | Binary::Subtract, ..) | Node::ShiftLeft(..) | Node::ShiftRight(..)
                );
                let met = Vec::from_iter(groups.extract_if(.., |group| !group.values.is_disjoint(&values)));
                let needs_whole_words =
                    (carries && value.width == 32) || met.iter().any(|group| group.needs_whole_words);
                values.extend(met.into_iter().flat_map(|group| group.values));
                groups.push(Group { half: half.clone(), job, values, needs_whole_words });
            }
        }
        groups
    }
}
