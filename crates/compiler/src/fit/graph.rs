//! The steps that are needed, in order, with what each waits for and how long each field lives.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use p4cep_ir::pipeline::*;
use p4cep_ir::target::Chip;

use super::Ending;
use super::circuit::{Bit, Circuit, number_in};
use super::schedule::{Job, Schedule, Value};
use super::statements;

pub(super) struct Graph {
    /// For each job, its step.
    pub steps: Vec<usize>,
    pub jobs: Vec<Job>,
    pub values: Vec<Value>,
    /// For each value, the field that holds it.
    pub fields: Vec<FieldId>,
}

/// The field that holds this value once those that are assigned in place are one.
pub(super) fn home(circuit: &Circuit, field: FieldId) -> FieldId {
    circuit.wires.get(&field).and_then(|wire| wire.replaces).map_or(field, |(_, home)| home)
}

pub(super) fn place(circuit: &Circuit, field: FieldId) -> Place {
    circuit.builder.pipeline.fields[home(circuit, field)].place
}

fn is_of_ingress(place: Place) -> bool {
    matches!(
        place,
        Place::Header { .. } | Place::ParserError | Place::Intrinsic(Intrinsic::Valid(_) | Intrinsic::Nanos(_))
    )
}

/// Whether the value can still be read when the frame is made.
pub(super) fn lasts(circuit: &Circuit, field: FieldId) -> bool {
    !is_of_ingress(place(circuit, field))
        && circuit.newest.get(&home(circuit, field)).is_none_or(|&newest| newest == field)
}

fn reported(circuit: &Circuit) -> impl Iterator<Item = FieldId> {
    let bits = circuit.sites.iter().flat_map(|(_, present, values)| values.iter().flatten().chain([present]));
    bits.filter_map(|bit| if let Bit::Of(field, _) = *bit { Some(field) } else { None })
}

/// The steps that have an effect or lead to one, and the fields that they read.
fn needed(circuit: &Circuit, roots: Vec<usize>) -> (BTreeSet<usize>, BTreeSet<FieldId>) {
    let (mut steps, mut fields) = (BTreeSet::from_iter(roots), BTreeSet::new());
    let mut pending =
        Vec::from_iter(steps.iter().flat_map(|&step| circuit.steps[step].unit.reads()).chain(reported(circuit)));
    for select in circuit.builder.pipeline.states.iter().filter_map(|state| state.select.as_ref()) {
        select.visit(&mut |part| {
            pending.extend(part.as_field().filter(|&field| place(circuit, field) == Place::Carried))
        });
    }
    while let Some(field) = pending.pop() {
        match circuit.wires.get(&field) {
            _ if !fields.insert(field) => {}
            Some(wire) => {
                pending.extend(wire.replaces.map(|(before, _)| before));
                if steps.insert(wire.step) {
                    pending.extend(circuit.steps[wire.step].unit.reads());
                }
            }
            // What a pass starts with is what the one before ended with.
            None if place(circuit, field) == Place::Carried => pending.extend(circuit.newest.get(&field)),
            None => {}
        }
    }
    (steps, fields)
}

/// A table holds no data that nothing reads.
fn without_unread_data(unit: &Unit, read: &BTreeSet<FieldId>) -> Unit {
    let is_unread = |operation: &Operation| matches!(operation, Operation::Assign(field, _) if !read.contains(field));
    let mut unit = unit.clone();
    unit.actions.iter_mut().filter(|_| unit.lookup.is_some()).for_each(|action| action.retain(|it| !is_unread(it)));
    unit
}

/// Each step that is left waits for another, so following them leads round.
fn register_in_cycle(
    circuit: &Circuit,
    after: &BTreeMap<usize, Vec<(usize, bool)>>,
    is_left: impl Fn(usize) -> bool,
) -> usize {
    let first = after.keys().copied().find(|&step| is_left(step));
    let earlier = |step: &usize| after[step].iter().map(|&(earlier, _)| earlier).find(|&earlier| is_left(earlier));
    let cycle = Vec::from_iter(std::iter::successors(first, earlier).skip(after.len()).take(after.len()));
    cycle.iter().copied().find(|&step| circuit.steps[step].unit.stateful().is_some()).unwrap_or(cycle[0])
}

impl Graph {
    /// Fails with a step that has to come before itself.
    pub(super) fn of(circuit: &Circuit, ending: &Ending, chip: &Chip, ends_in_ingress: bool) -> Result<Self, usize> {
        let (drop, last) = (ending.drops[usize::from(ends_in_ingress)], [ending.numbering, ending.sending]);
        let effects = (0..circuit.steps.len()).filter(|&step| circuit.steps[step].is_effect);
        let (mut live, read) = needed(circuit, effects.chain([drop]).chain(last).collect());
        live.retain(|&step| !circuit.steps[step].unit.actions.is_empty());
        let reads = BTreeMap::from_iter(live.iter().map(|&step| (step, circuit.steps[step].unit.reads())));
        let writer =
            |field: &FieldId| circuit.wires.get(field).map(|wire| wire.step).filter(|step| live.contains(step));
        let replaced = |step: usize| {
            let writes = circuit.steps[step].unit.writes().into_iter();
            Vec::from_iter(writes.filter_map(|field| Some(circuit.wires[&field].replaces?.0)))
        };
        let after = BTreeMap::from_iter(reads.iter().map(|(&step, own)| {
            let replaced = replaced(step);
            let ended = own.iter().chain(&replaced).filter_map(writer).map(|earlier| (earlier, true));
            let readers =
                reads.iter().filter(|(other, read)| **other != step && replaced.iter().any(|old| read.contains(old)));
            (step, Vec::from_iter(ended.chain(readers.map(|(&reader, _)| (reader, false)))))
        }));
        let (mut steps, mut numbers) = (Vec::new(), HashMap::new());
        while steps.len() < live.len() {
            let is_ready = |step: &&usize| {
                !numbers.contains_key(*step) && after[*step].iter().all(|(earlier, _)| numbers.contains_key(earlier))
            };
            let Some(&next) = live.iter().find(is_ready) else {
                return Err(register_in_cycle(circuit, &after, |step| !numbers.contains_key(&step)));
            };
            numbers.insert(next, steps.len());
            steps.push(next);
        }
        let (mut groups, mut indexes) = (Vec::new(), Vec::new());
        let job = |&step: &usize| {
            let unit = &circuit.steps[step].unit;
            let uses = |test: &dyn Fn(Place) -> bool| reads[&step].iter().any(|&field| test(place(circuit, field)));
            let in_egress = last.contains(&step) || uses(&|place| place == Place::Intrinsic(Intrinsic::FrameLength));
            let in_ingress = step == drop || uses(&is_of_ingress) || (ends_in_ingress && !last.contains(&step));
            let only_assigns = unit.operations().all(|operation| matches!(operation, Operation::Assign(..)));
            let shares =
                only_assigns && unit.lookup.is_none() && unit.hashed().is_none() && !unit.only_sets_constants();
            let group = (shares && step != drop && !last.contains(&step) && replaced(step).is_empty())
                .then(|| number_in(&mut groups, &unit.rules));
            let index = costs::of_index(&circuit.builder.pipeline, unit)
                .map(|(index, cost)| (number_in(&mut indexes, index), cost));
            let (stages, cost) = costs::of(&circuit.builder.pipeline, &without_unread_data(unit, &read));
            let times = if in_egress { chip.stages } else { 0 }..chip.stages * if in_ingress { 1 } else { 2 };
            let after = after[&step].iter().map(|&(earlier, ended)| (numbers[&earlier], ended)).collect();
            Job { cost, stages, group, index, times, after }
        };
        let jobs = steps.iter().map(job).collect();

        let sent = BTreeSet::from_iter(reported(circuit).chain([ending.number]).map(|field| home(circuit, field)));
        let mut values = BTreeMap::<FieldId, Value>::new();
        for &field in read.iter().chain([&ending.number]) {
            let (home, is_stored) = (home(circuit, field), place(circuit, field) != Place::Local);
            let value = values.entry(home).or_insert_with(|| Value {
                bytes: circuit.field(home).width as usize / 8,
                writer: None,
                readers: Vec::new(),
                is_sent: sent.contains(&home) || place(circuit, field) == Place::Carried,
            });
            if !is_stored || statements::starts_as_zero(circuit, home) {
                value.writer = value.writer.or(writer(&field).map(|step| numbers[&step]));
            }
            let users = steps
                .iter()
                .filter(|step| reads[*step].contains(&field) || (is_stored && writer(&field) == Some(**step)));
            value.readers.extend(users.map(|step| numbers[step]));
        }
        values.retain(|&field, _| place(circuit, field) != Place::Intrinsic(Intrinsic::FrameLength));
        let (fields, values) = values.into_iter().unzip();
        Ok(Self { steps, jobs, values, fields })
    }

    pub(super) fn is_needed(&self, field: FieldId) -> bool {
        self.fields.binary_search(&field).is_ok()
    }

    pub(super) fn frame(&self, circuit: &Circuit, ending: &Ending, schedule: &Schedule, chip: &Chip) -> Frame {
        let mut frame = Frame::default();
        for (&field, value) in self.fields.iter().zip(&self.values) {
            let life = value.life(&schedule.times, chip.stages);
            match place(circuit, field) {
                Place::Carried => frame.carried.push(field),
                _ if life.start < chip.stages && life.end > chip.stages => frame.bridged.push(field),
                _ if value.is_sent => frame.results.push(field),
                _ => {}
            }
        }
        for fields in [&mut frame.results, &mut frame.bridged, &mut frame.carried] {
            fields.sort_by_key(|&field| (field != ending.number, std::cmp::Reverse(circuit.field(field).width)));
        }
        let at_home = |bits: &[Bit]| {
            circuit.joined(bits).replaced(&mut |part| Some(circuit.field(home(circuit, part.as_field()?))))
        };
        frame.reports = Vec::from_iter(circuit.sites.iter().map(|(report, present, values)| Site {
            report: *report,
            present: at_home(&[*present]),
            values: values.iter().map(|bits| at_home(bits)).collect(),
        }));
        frame
    }
}
