//! The values that a `repeat` carries from one step to the next.

use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{Column, Operator, OperatorId, OperatorKind};

use crate::lower::backend::Backend;
use crate::lower::context::Context;
use crate::lower::values::{Row, convert};

pub(super) fn carried_columns<'a, B>(cx: &Context<'a, B>, repeat: &Operator) -> &'a [Column] {
    &cx.columns(repeat.output.expect("`repeat` writes a stream"))[cx.columns(repeat.input).len()..]
}

/// Some columns of the row that `reader` takes, in the types that `repeat` carries. A constant has a narrower one.
pub(super) fn carried_values<B: Backend>(
    cx: &Context<B>,
    repeat: OperatorId,
    reader: OperatorId,
    columns: &[usize],
    row: &Row,
) -> Vec<Expr> {
    let own = cx.columns(cx.plan.operators[reader].input);
    let carried = columns.iter().zip(carried_columns(cx, &cx.plan.operators[repeat]));
    carried.map(|(&column, carried)| convert(&row[column].value, own[column].ty, carried.ty)).collect()
}

/// A statement's operators are numbered together, so the nearest `repeat` before is this one's.
pub(super) fn repeat_of<B: Backend>(cx: &Context<B>, carry: OperatorId) -> OperatorId {
    let is_repeat = |id: &OperatorId| matches!(cx.plan.operators[*id].kind, OperatorKind::Repeat(_));
    (0..carry.index()).map(OperatorId::new).rfind(is_repeat).expect("`carry` ends a body")
}
