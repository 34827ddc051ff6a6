//! Keeps a pattern from seeing a key's rows against the order of their times, as replays and live senders can bring them.

use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{Fault, GoingBack, OperatorId, StoreId};

use crate::lower::backend::Backend;
use crate::lower::context::Context;
use crate::lower::values::Row;
use crate::lower::{expressions, store};

pub(super) fn declare<B: Backend>(cx: &mut Context<B>, store: StoreId) {
    if cx.analysis.orders[store].is_some_and(|order| order.going_back != GoingBack::IsAllowed) {
        let parts = [("time".into(), 64)];
        let cells =
            store::head_cells(cx, store, cx.target.max_width, "last", "The time of the key's last row.", &parts);
        cx.stores[store].last_time = Some(cells);
    }
}

pub(super) fn stamp<B: Backend>(cx: &Context<B>, operator: OperatorId, column: usize, row: &Row) -> Expr {
    row[column].value.resized(64, cx.columns(cx.plan.operators[operator].input)[column].ty.signed())
}

/// Whether `time` is so far behind the clock that its key's state may have been freed.
pub(super) fn lags<B: Backend>(cx: &Context<B>, time: &Expr, tolerance: Option<u64>) -> Expr {
    tolerance.map_or(Expr::truth(false), |tolerance| (time + tolerance).below(&cx.clock()))
}

pub(super) fn unless_late<B: Backend>(
    cx: &mut Context<B>,
    operator: OperatorId,
    is_late: Expr,
    proceed: impl FnOnce(&mut Context<B>),
) {
    cx.either(!is_late, proceed, |cx| expressions::lose_row(cx, operator, Expr::constant(Fault::OutOfOrder as u8, 8)));
}
