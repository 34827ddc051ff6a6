//! The host's pipeline. Its input is a report from the switch: a row that overflowed, or news of the clock.

use p4cep_ir::pipeline::{Expr, Place, limbs};
use p4cep_lang::plan::OperatorKind;

use super::analysis::looks_up;
use super::values::{Bits, unflatten, unflatten_all};
use super::{END_OF_TIME, Lowering, Meaning};

impl Lowering<'_> {
    pub fn host_pipeline(&mut self) {
        self.size_for_host();
        self.passes.handed_over = None;
        let kind = self.field("inbox", 32, Place::Inbox(0));
        let finished = self.passes.finished.clone();
        self.pass(|this| {
            // Every report that the host is handed starts with the time.
            let time = this.field("time", 64, Place::Inbox(1));
            if this.layout.chip.as_ref().is_some_and(|chip| chip.queues > 1) {
                this.take_clock_as_given(&time);
            }
            this.at_time(&time, |this| {
                this.set(&finished, 1);
                this.take_on_spills(&kind);
            });
        });
    }

    /// Clients in different queues of a chip overtake each other, and each row brings the clock of its arrival.
    fn take_clock_as_given(&mut self, time: &Expr) {
        let (clock, only) = (self.clock(), Expr::zero(32));
        self.assign(&clock, time.is(END_OF_TIME).select(clock.clone(), time.clone()));
        let [taken, recent] = [("rows_taken", 16, 1), ("recent_clocks", 64, 1 << 16)]
            .map(|(name, width, size)| self.register(name, "No row is overtaken by this many.", width, size));
        let place = self.read("place", taken, &only);
        self.write(taken, &only, &place + 1);
        self.passes.settled_clock = Some(self.read("settled_clock", recent, &place));
        self.write(recent, &place, clock);
    }

    fn take_on_spills(&mut self, kind: &Expr) {
        for (report, meaning) in self.meanings.clone().into_iter().enumerate() {
            let (Meaning::Spill(operator) | Meaning::Unfinished(operator)) = meaning else { continue };
            let mut word = 1;
            let mut values = Vec::new();
            for width in self.pipeline.reports[report].widths.clone() {
                values.push(self.field("spilled", width, Place::Inbox(word)));
                word += limbs(width);
            }
            let mut values = values.into_iter().skip(1);
            if let (Meaning::Unfinished(_), OperatorKind::Window(window)) =
                (meaning, &self.plan.operators[operator].kind)
            {
                let (output, keys) =
                    (self.plan.operators[operator].outputs()[0], self.plan.stores[window.store].keys.len());
                let start = values.next().expect("the number comes first") * window.size - super::chip::bias(window);
                let mut columns = self.columns(output).to_vec();
                columns.remove(keys);
                let mut row = unflatten_all(&columns, values);
                row.insert(keys, Bits::of(start.resized(self.columns(output)[keys].ty.bits(), true)));
                self.when(kind.is(report), |this| this.send(output, &row));
                continue;
            }
            let input = self.plan.operators[operator].input;
            let column = |(column, &needed)| if needed { unflatten(column, &mut values) } else { Bits::unused(column) };
            let mut row = self.columns(input).iter().zip(&self.analysis.needed[input]).map(column).collect();
            self.when(kind.is(report), |this| {
                // A chip has few counters, so it leaves this one to the host.
                if let Some(store) = looks_up(&this.plan.operators[operator]).filter(|_| this.target.chip.is_some()) {
                    let overflow = this.layout.overflow;
                    this.count(overflow, store);
                }
                for (extra, value) in this.segment_extras(operator).iter().zip(values) {
                    this.assign(extra, value);
                }
                this.restore_positions(input, &mut row);
                this.operate(operator, &row);
            });
        }
    }
}
