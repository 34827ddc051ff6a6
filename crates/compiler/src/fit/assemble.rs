//! Writes the steps into their stages, with only the registers and parser assignments that they need.

use std::collections::HashMap;

use indexmap::IndexSet;
use p4cep_ir::diagnostic::Span;
use p4cep_ir::pipeline::*;

use super::circuit;
use super::graph::home;
use super::phv::Phv;

/// The egress parser is made for no frame shorter than Ethernet's shortest.
const LEAST_FRAME_BYTES: usize = 60;

/// The unit on the fields that hold its values, without results that nothing reads.
fn settled(
    &Phv { circuit, graph, .. }: &Phv,
    shared: &HashMap<FieldId, FieldId>,
    unit: &Unit,
    registers: &mut IndexSet<RegisterId>,
) -> Unit {
    let at_home = |field: FieldId| shared.get(&field).copied().unwrap_or(home(circuit, field));
    let moved = |value: &Expr| value.replaced(&mut |part| Some(circuit.field(at_home(part.as_field()?))));
    let mut settle = |operation: &Operation| match operation {
        Operation::Assign(field, value) => {
            let is_needed = unit.lookup.is_none() || graph.is_needed(home(circuit, *field));
            is_needed.then(|| Operation::Assign(at_home(*field), moved(value)))
        }
        Operation::Count(counter, index) => Some(Operation::Count(*counter, moved(index))),
        Operation::Stateful(Stateful { register, index, cell, result, cases }) => {
            let case = |case: &Case| Case {
                write: case.write.as_ref().map(moved),
                output: case.output.as_ref().map(moved),
                ..case.clone()
            };
            let (register, cases) =
                (RegisterId::new(registers.insert_full(*register).0), cases.iter().map(case).collect());
            Some(Operation::Stateful(Stateful {
                register,
                index: moved(index),
                cell: *cell,
                result: result.map(at_home),
                cases,
            }))
        }
    };
    Unit {
        rules: unit.rules.renamed(at_home),
        actions: unit.actions.iter().map(|action| action.iter().filter_map(&mut settle).collect()).collect(),
        lookup: unit
            .lookup
            .as_ref()
            .map(|lookup| Lookup { table: lookup.table, keys: lookup.keys.iter().map(moved).collect() }),
        ..unit.clone()
    }
}

pub(super) fn pipeline(phv: &Phv, shared: &HashMap<FieldId, FieldId>, mut staged: Staged, source: &str) -> Pipeline {
    let &Phv { circuit, graph, schedule, chip, .. } = phv;
    let (mut builder, mut registers) = (circuit.builder.clone(), IndexSet::new());
    for time in 0..2 * chip.stages {
        let mut jobs = Vec::from_iter((0..graph.jobs.len()).filter(|&job| schedule.times[job] == time));
        // Those that share tables assign nothing in place, so they can read first.
        jobs.sort_by_key(|&job| (graph.jobs[job].group.is_none(), graph.jobs[job].group));
        let shares =
            |a: &usize, b: &usize| graph.jobs[*a].group.is_some() && graph.jobs[*a].group == graph.jobs[*b].group;
        let unit = |jobs: &[usize]| {
            let steps = || jobs.iter().map(|&job| &circuit.steps[graph.steps[job]]);
            let mut units = steps().map(|step| settled(phv, shared, &step.unit, &mut registers));
            let mut unit = units.next().expect("a chunk is not empty");
            for other in units {
                unit.actions.iter_mut().zip(other.actions).for_each(|(action, more)| action.extend(more));
            }
            let serves = |step: &circuit::Step| match step.clause == Span::default() {
                true => step.unit.comment.clone(),
                false => step.clause.quoted(source),
            };
            let comment = Vec::from_iter(IndexSet::<_>::from_iter(steps().map(serves))).join("\n");
            let more = if jobs.len() > 1 { "_and_others" } else { "" };
            let name = unit.name.trim_end_matches(|letter: char| letter == '_' || letter.is_numeric());
            Unit { name: builder.name(&format!("{name}{more}")), comment, ..unit }
        };
        let (steps, used) = (Vec::from_iter(jobs.chunk_by(shares).map(unit)), schedule.used_at(time));
        if used.tables > 0 {
            staged.stages.push(Stage { egress: time >= chip.stages, number: time % chip.stages, steps, used });
        }
    }
    while builder.pipeline.bytes_of(staged.frame.bridged.iter().chain(&staged.frame.carried).copied())
        < LEAST_FRAME_BYTES
    {
        staged.frame.bridged.push(id(&builder.field("padding", 32, Place::Metadata)));
    }
    // A report then ends with its fields, and shows nothing of the payload.
    while !builder.pipeline.bytes_of(staged.frame.fields()).is_multiple_of(chip.mirror_step) {
        staged.frame.bridged.push(id(&builder.field("padding", 8, Place::Metadata)));
    }
    let unparsed = builder.field("unparsed", 64, Place::Intrinsic(Intrinsic::Unparsed));
    let mut pipeline = builder.pipeline;
    pipeline.registers = registers.into_iter().map(|register| pipeline.registers[register].clone()).collect();
    for state in &mut pipeline.states {
        state.steps.retain(|step| !matches!(step, Step::Assign(field, _) if !graph.is_needed(*field)));
    }
    let fates = [Fate::DropInIngress, Fate::DropInEgress, Fate::Mirror].map(|fate| pipeline.field(pipeline.fate(fate)));
    let fields = staged.frame.fields().map(|field| pipeline.field(field));
    let values = Vec::from_iter(fates.into_iter().chain([unparsed]).chain(fields));
    pipeline.reports.push(Report { name: "frame".into(), widths: values.iter().map(|value| value.width).collect() });
    pipeline.body = vec![Statement::Report(pipeline.reports.last_idx(), values)];
    Pipeline { staged: Some(staged), maps: Vec::new(), routines: Default::default(), ..pipeline }
}
