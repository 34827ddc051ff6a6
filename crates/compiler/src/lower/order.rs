//! Keeps a pattern from seeing a key's rows against the order of their times, as replays and live senders can bring them.

use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{Fault, GoingBack, OperatorId, Order, StoreId};

use super::Lowering;
use super::values::Row;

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
        let (time, cells) = (self.stamp(operator, time, row), self.stores[store].last_time.clone());
        let last = cells.as_ref().map(|cells| self.load(cells, "last_time", slot).values.remove(0));
        let mut is_late = self.lags(&time, tolerance);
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
        self.unless_late(operator, is_late, |this| {
            cells.iter().for_each(|cells| this.store(cells, slot, std::slice::from_ref(&time)));
            proceed(this);
        });
    }

    pub fn stamp(&self, operator: OperatorId, column: usize, row: &Row) -> Expr {
        row[column].value.resized(64, self.columns(self.plan.operators[operator].input)[column].ty.signed())
    }

    /// Whether `time` is so far behind the clock that its key's state may have been freed.
    pub fn lags(&self, time: &Expr, tolerance: Option<u64>) -> Expr {
        tolerance.map_or(Expr::truth(false), |tolerance| (time + tolerance).below(&self.clock()))
    }

    pub fn unless_late(&mut self, operator: OperatorId, is_late: Expr, proceed: impl FnOnce(&mut Self)) {
        self.either(!is_late, proceed, |this| this.lose_row(operator, Expr::constant(Fault::OutOfOrder as u8, 8)));
    }
}
