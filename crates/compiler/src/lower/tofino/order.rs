//! Tells on a chip that a record comes too late for its key's pattern, in one pass.

use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{GoingBack, OperatorId, Order, StoreId};

use crate::lower::context::Context;
use crate::lower::order;
use crate::lower::tofino::alu::{case, limbs, otherwise};
use crate::lower::tofino::{Tofino, alu};
use crate::lower::values::Row;

/// `fresh` tells that the key in `slot` has no earlier row.
pub(super) fn is_late(
    cx: &mut Context<Tofino>,
    operator: OperatorId,
    store: StoreId,
    slot: &Expr,
    fresh: &Expr,
    row: &Row,
) -> Expr {
    let Some(Order { time, going_back, tolerance }) = cx.analysis.orders[store] else {
        return Expr::truth(false);
    };
    let time = order::stamp(cx, operator, time, row);
    let lags = order::lags(cx, &time, tolerance);
    if going_back != GoingBack::IsLate {
        return lags;
    }
    // A row that lags may still become the key's latest, since any earlier one lags too.
    let (name, slots) = (&cx.plan.stores[store].name, cx.layout.stores[store].slots);
    let (comment, new) = ("The time of the key's latest row.", limbs(&time, false));
    let later = |new: &Expr, cell: &Expr| new.above(cell).select(new.clone(), cell.clone());
    let high = alu::touch(cx, &format!("{name}_latest_high"), comment, (32, slots), slot, |cell| {
        vec![case(fresh, new[1].clone(), None), otherwise(later(&new[1], cell), cell.clone())]
    });
    let register = cx.register(&format!("{name}_latest_low"), comment, 32, slots);
    let is_earlier = alu::flag(cx, &format!("{name}_is_earlier"));
    alu::alu(cx, register, slot, &is_earlier, |cell| {
        vec![
            case(fresh | new[1].above(&high), new[0].clone(), None),
            case(new[1].equals(&high), later(&new[0], cell), cell.above(&new[0]).to(8)),
            otherwise(None, Expr::constant(1u8, 8)),
        ]
    });
    lags | is_earlier.bit(0)
}
