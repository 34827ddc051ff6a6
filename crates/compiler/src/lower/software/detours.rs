//! A table can be applied only once a pass. So a row that needs one waits in fields until the records are done.

use p4cep_ir::pipeline::{Expr, Place};
use p4cep_lang::plan::{Column, Joined, OperatorId, OperatorKind, StreamId};

use crate::lower::context::Context;
use crate::lower::software::Software;
use crate::lower::values::{Bits, Row, parts, unflatten};

#[derive(Clone)]
pub(super) struct Detour {
    pub waiting: Expr,
    row: Row,
}

impl Detour {
    pub(super) fn hold(&self, cx: &mut Context<Software>, row: &Row) {
        for (field, bits) in self.row.iter().zip(row).filter(|(field, _)| field.value.value().is_none()) {
            cx.assign(&field.value, &bits.value);
            cx.assign(&field.null, &bits.null);
        }
        cx.set(&self.waiting, 1);
    }
}

/// Sets up a detour for each table join that a record reaches in one way, and that only leads to outputs.
pub(super) fn plan(cx: &mut Context<Software>, source: StreamId) -> Vec<(OperatorId, Detour)> {
    let (mut streams, mut detours) = (vec![source], Vec::new());
    while let Some(stream) = streams.pop() {
        for &id in &cx.plan.streams[stream].consumers {
            match cx.plan.operators[id].kind {
                OperatorKind::Join { right: Joined::Table(_), .. } if !cx.analysis.feeds_state[id] => {
                    let columns = cx.columns(stream).iter().zip(&cx.analysis.needed[stream]);
                    let waiting = cx.field("join_waiting", 1, Place::Metadata);
                    let mut field = |(column, &needed): (&Column, &bool)| match needed {
                        true => unflatten(
                            column,
                            &mut parts([column])
                                .into_iter()
                                .map(|(name, width)| cx.field(&name, width, Place::Metadata)),
                        ),
                        false => Bits::unused(column),
                    };
                    detours.push((id, Detour { waiting, row: columns.map(&mut field).collect() }));
                }
                OperatorKind::Filter(_) | OperatorKind::Project(_) => {
                    streams.extend(cx.plan.operators[id].output.filter(|&output| cx.analysis.paths[output] == 1));
                }
                _ => {}
            }
        }
    }
    cx.backend.detours.extend(detours.clone());
    detours
}

pub(super) fn finish(cx: &mut Context<Software>, detours: Vec<(OperatorId, Detour)>) {
    for (id, detour) in detours {
        cx.backend.detours.remove(&id);
        cx.when(detour.waiting, |cx| cx.operate(id, &detour.row));
    }
}
