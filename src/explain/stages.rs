//! The pipeline as a chain of stages, each with what it uses.

use indexmap::IndexMap;
use indicatif::{HumanBytes, HumanCount};
use p4cep_compiler::Query;
use p4cep_ir::pipeline::{self, CounterId, Operation, Pipeline, RegisterId, RoutineId, Stage, Statement, TableId};
use p4cep_ir::target::Chip;
use p4cep_runtime::host::counted;

use super::graph::{EdgeKind, Graph, Meter, Node, Shape};
use super::{shortened, some_of};

const LONGEST_LINE: usize = 72;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resource {
    Table(TableId),
    Register(RegisterId),
    Counter(CounterId),
}

/// What the main block, or one routine, uses by itself.
#[derive(Default)]
struct Section {
    /// With the number of places that use it.
    resources: IndexMap<Resource, usize>,
    resubmits: bool,
}

/// In the order in which a pass reaches them.
fn sections(pipeline: &Pipeline, routine: Option<RoutineId>, found: &mut IndexMap<Option<RoutineId>, Section>) {
    if found.contains_key(&routine) {
        return;
    }
    found.insert(routine, Section::default());
    pipeline::visit(routine.map_or(&pipeline.body, |id| &pipeline.routines[id].body), &mut |statement| {
        let resource = match *statement {
            Statement::Apply(table, _) => Resource::Table(table),
            Statement::Access { register, .. } => Resource::Register(register),
            Statement::Count(counter, _) => Resource::Counter(counter),
            Statement::Resubmit => return found[&routine].resubmits = true,
            Statement::Call(inner) | Statement::Each(_, inner) => return sections(pipeline, Some(inner), found),
            _ => return,
        };
        *found[&routine].resources.entry(resource).or_default() += 1;
    });
}

fn describe(query: &Query, resource: Resource, places: usize) -> (String, String) {
    let pipeline = &query.lowered.switch;
    let (name, amount) = match resource {
        Resource::Table(id) => {
            let (table, entries) = (&pipeline.tables[id], query.lowered.entries[id].count() as u64);
            let copies = if places > 1 { format!("{places} copies, ") } else { String::new() };
            let amount = format!("{copies}{} of {} entries", HumanCount(entries), HumanCount(table.size));
            (format!("table {}", table.name), amount)
        }
        Resource::Register(id) => {
            let register = &pipeline.registers[id];
            (format!("register {}", register.name), format!("{} x {} bits", HumanCount(register.size), register.width))
        }
        Resource::Counter(id) => {
            let counter = &pipeline.counters[id];
            (format!("counter {}", counter.name), counted(counter.size as u64, "cell", "cells"))
        }
    };
    (shortened(&name, LONGEST_LINE), amount)
}

pub(super) fn graph(query: &Query) -> Graph {
    let pipeline = &query.lowered.switch;
    let bits: u64 = pipeline.registers.iter().map(|register| u64::from(register.width) * register.size).sum();
    let (chip, title) = (query.target().chip.as_ref(), format!("Pipeline for {}", query.target().name));
    let parts = match pipeline.staged.as_ref().zip(chip) {
        Some((staged, chip)) => format!("{} of {} stages, which ingress and egress share", staged.depth(), chip.stages),
        None => "The control blocks in the order of a pass".into(),
    };
    let caption = format!("{parts}. Registers hold {} in all.", HumanBytes(bits / 8));
    let mut graph = Graph { id: "pipeline".into(), title, caption, ..Graph::default() };
    let parser = graph.add(Shape::Block, "parser".into());
    let headers = some_of(pipeline.headers.iter().map(|header| &header.name), 6, ", ");
    let states = counted(pipeline.states.len() as u64, "state", "states");
    graph.nodes[parser].lines.push((shortened(&headers, LONGEST_LINE), states));
    match pipeline.staged.as_ref().zip(chip) {
        Some((staged, chip)) => staged.stages.iter().for_each(|stage| add_stage(query, stage, chip, &mut graph)),
        None => add_blocks(query, &mut graph),
    }
    (1..graph.nodes.len()).for_each(|node| graph.link(node - 1, node, EdgeKind::Forward));
    graph
}

/// Ingress and egress share what a stage has, and each is drawn with its own part.
fn add_stage(query: &Query, stage: &Stage, chip: &Chip, graph: &mut Graph) {
    let node =
        graph.add(Shape::Block, format!("{} stage {}", if stage.egress { "egress" } else { "ingress" }, stage.number));
    let (Node { lines, meters, .. }, mut others) = (&mut graph.nodes[node], Vec::new());
    for unit in &stage.steps {
        match (&unit.lookup, unit.operations().next()) {
            (Some(lookup), _) => lines.push(describe(query, Resource::Table(lookup.table), 1)),
            (_, Some(Operation::Stateful(it))) => lines.push(describe(query, Resource::Register(it.register), 1)),
            (_, Some(Operation::Count(counter, _))) => lines.push(describe(query, Resource::Counter(*counter), 1)),
            _ => others.push(&unit.name),
        }
    }
    if !others.is_empty() {
        lines.push((
            shortened(&some_of(others.iter(), 3, ", "), LONGEST_LINE),
            counted(others.len() as u64, "step", "steps"),
        ));
    }
    let amounts = stage.used.scarcest().into_iter().zip(chip.per_stage.scarcest());
    meters.extend(amounts.map(|((name, used), (_, capacity))| Meter {
        name: name.into(),
        used: used as u64,
        capacity: capacity as u64,
    }));
}

fn add_blocks(query: &Query, graph: &mut Graph) {
    let (pipeline, mut found) = (&query.lowered.switch, IndexMap::new());
    sections(pipeline, None, &mut found);
    for (routine, section) in found {
        let title = routine.map(|id| &pipeline.routines[id]).map_or("ingress: Every pass.".into(), |routine| {
            format!("{}: {}", routine.name, routine.comment.lines().next().unwrap_or_default())
        });
        let stage = graph.add(Shape::Block, shortened(title.trim_end_matches('.'), 96));
        let lines = &mut graph.nodes[stage].lines;
        lines.extend(section.resources.iter().map(|(&resource, &places)| describe(query, resource, places)));
        lines.extend(section.resubmits.then(|| ("may resubmit the packet for another pass".into(), String::new())));
    }
}
