//! Keeps a pattern from seeing a key's rows against the order of their times, as replays and live senders can bring them.

use super::Lowering;
use super::values::Row;
use crate::pipeline::Expr;
use crate::plan::{Fault, GoingBack, OperatorId, Order, StoreId};

impl Lowering<'_> {
    pub fn declare_order(&mut self, store: StoreId) {
        if self.analysis.orders[store].is_some_and(|order| order.going_back != GoingBack::IsAllowed) {
            let parts = [("time".into(), 64)];
            let cells =
                self.head_cells(store, self.target.max_width, "last", "The time of the key's last row.", &parts);
            self.stores[store].last_time = Some(cells);
        }
    }

    /// Proceeds with the row of the key in `slot`, unless it comes too late.
    pub fn in_order(
        &mut self,
        operator: OperatorId,
        store: StoreId,
        slot: &Expr,
        row: &Row,
        proceed: impl FnOnce(&mut Self),
    ) {
        let Some(Order { time, going_back, tolerance }) = self.analysis.orders[store] else { return proceed(self) };
        let signed = self.columns(self.plan.operators[operator].input)[time].ty.signed();
        let (time, cells) = (row[time].value.resized(64, signed), self.stores[store].last_time.clone());
        let last = cells.as_ref().map(|cells| self.load(cells, "last_time", slot).values.remove(0));
        let mut is_late = tolerance.map_or(Expr::truth(false), |tolerance| (&time + tolerance).below(&self.clock()));
        match (going_back, last, self.plan.stores[store].timeout) {
            (GoingBack::IsLate, Some(last), _) => is_late = is_late | time.below(&last),
            (GoingBack::StartsAfresh, Some(last), Some(timeout)) => {
                self.when(!(&time - last).below(&time.like(timeout)), |this| {
                    this.comment("By its own stamps the key was idle, or a new replay has gone back in time.");
                    this.stores[store].heads.clone().iter().for_each(|head| this.clear(head, slot));
                });
            }
            _ => {}
        }
        let in_time = |this: &mut Self| {
            cells.iter().for_each(|cells| this.store(cells, slot, std::slice::from_ref(&time)));
            proceed(this);
        };
        self.either(!is_late, in_time, |this| this.lose_row(operator, Expr::constant(Fault::OutOfOrder as u8, 8)));
    }
}
