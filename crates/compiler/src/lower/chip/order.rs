//! Tells on a chip that a record comes too late for its key's pattern, in one pass.

use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{GoingBack, OperatorId, Order, StoreId};

use super::super::Lowering;
use super::super::values::Row;
use super::{case, limbs, otherwise};

impl Lowering<'_> {
    /// `fresh` tells that the key in `slot` has no earlier row.
    pub(super) fn is_late_on_chip(
        &mut self,
        operator: OperatorId,
        store: StoreId,
        slot: &Expr,
        fresh: &Expr,
        row: &Row,
    ) -> Expr {
        let Some(Order { time, going_back, tolerance }) = self.analysis.orders[store] else {
            return Expr::truth(false);
        };
        let time = self.stamp(operator, time, row);
        let lags = self.lags(&time, tolerance);
        if going_back != GoingBack::IsLate {
            return lags;
        }
        // A row that lags may still become the key's latest, since any earlier one lags too.
        let (name, slots) = (&self.plan.stores[store].name, self.layout.stores[store].slots);
        let (comment, new) = ("The time of the key's latest row.", limbs(&time, false));
        let later = |new: &Expr, cell: &Expr| new.above(cell).select(new.clone(), cell.clone());
        let high = self.touch(&format!("{name}_latest_high"), comment, (32, slots), slot, |cell| {
            vec![case(fresh, new[1].clone(), None), otherwise(later(&new[1], cell), cell.clone())]
        });
        let register = self.register(&format!("{name}_latest_low"), comment, 32, slots);
        let is_earlier = self.flag(&format!("{name}_is_earlier"));
        self.alu(register, slot, &is_earlier, |cell| {
            vec![
                case(fresh | new[1].above(&high), new[0].clone(), None),
                case(new[1].equals(&high), later(&new[0], cell), cell.above(&new[0]).to(8)),
                otherwise(None, Expr::constant(1u8, 8)),
            ]
        });
        lags | is_earlier.bit(0)
    }
}
