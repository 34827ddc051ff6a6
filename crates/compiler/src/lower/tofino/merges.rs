//! Unions before state. A chip has each register in one place, so the rows of all branches meet in one set of fields.

use std::collections::BTreeSet;

use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{Joined, Operator, OperatorKind, Plan, StreamId};

use crate::lower::analysis::looks_up;
use crate::lower::context::Context;
use crate::lower::tofino::{Tofino, alu};
use crate::lower::values::{Bits, Row, parts, unflatten};

fn writers(plan: &Plan, stream: StreamId) -> Vec<&Operator> {
    plan.operators.iter().filter(|operator| operator.outputs().contains(&stream)).collect()
}

/// The stream and all that it comes from.
fn upstream(plan: &Plan, stream: StreamId) -> BTreeSet<StreamId> {
    let mut found = BTreeSet::from([stream]);
    loop {
        let feeding = plan
            .operators
            .iter()
            .rev()
            .filter(|operator| operator.outputs().iter().any(|output| found.contains(output)));
        let inputs = Vec::from_iter(feeding.map(|operator| operator.input).filter(|input| !found.contains(input)));
        if inputs.is_empty() {
            return found;
        }
        found.extend(inputs);
    }
}

pub(super) fn declare_merges(cx: &mut Context<Tofino>) {
    let plan = cx.plan;
    let keeps_state =
        plan.operators.iter().filter(|it| looks_up(it).is_some_and(|store| !cx.analysis.movable.contains(&store)));
    let before_state = BTreeSet::from_iter(
        keeps_state.filter(|it| cx.analysis.paths[it.input] > 1).flat_map(|it| upstream(plan, it.input)),
    );
    let joins_streams =
        plan.operators.iter().any(|it| matches!(it.kind, OperatorKind::Join { right: Joined::Latest(_), .. }));
    for stream in before_state {
        let branches =
            Vec::from_iter(writers(plan, stream).into_iter().map(|writer| (writer.span, upstream(plan, writer.input))));
        let [_, (span, _), ..] = branches[..] else { continue };
        let origins = branches.iter().flat_map(|(_, origins)| origins);
        if joins_streams || origins.clone().count() > BTreeSet::from_iter(origins).len() {
            cx.backend.clause = span;
            let cause = "a pass can touch each register once, and one input may reach the state after this union twice";
            alu::refuse(cx, cause, "merge only different inputs, and choose within one by `case` or `or`");
        }
        let has_row = cx.variable("has_row", Expr::truth(false));
        let mut field =
            |column| unflatten(column, &mut parts([column]).into_iter().map(|(name, width)| cx.local(&name, width)));
        let row = plan.streams[stream].columns.iter().map(&mut field).collect();
        cx.backend.merges.insert(stream, (has_row, row));
    }
}

/// False unless the stream's consumers wait for [`send_merged`].
pub(super) fn waits_to_merge(cx: &mut Context<Tofino>, stream: StreamId, row: &Row) -> bool {
    let Some((has_row, fields)) = cx.backend.merges.get(&stream).cloned() else {
        return false;
    };
    cx.set(&has_row, 1);
    for (field, Bits { value, null }) in fields.iter().zip(row) {
        cx.assign(&field.value, value);
        field.null.as_field().into_iter().for_each(|_| cx.assign(&field.null, null));
    }
    true
}

pub(super) fn send_merged(cx: &mut Context<Tofino>) {
    let plan = cx.plan;
    let mut streams = Vec::from_iter(cx.backend.merges.keys().copied());
    streams.sort_by_cached_key(|&stream| upstream(plan, stream).len());
    for stream in streams {
        let (has_row, row) = cx.backend.merges.remove(&stream).expect("it is listed");
        cx.when(has_row, |cx| cx.send(stream, &row));
    }
}
