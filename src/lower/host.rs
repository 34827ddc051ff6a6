//! The host's pipeline. Its input is a report from the switch: a row that overflowed, or news of the clock.

use super::values::{Bits, unflatten};
use super::{Lowering, Meaning};
use crate::pipeline::{Expr, Place, limbs};

impl Lowering<'_> {
    pub fn host_pipeline(&mut self) {
        self.size_for_host();
        self.passes.handed_over = None;
        let kind = self.field("inbox", 32, Place::Inbox(0));
        let finished = self.passes.finished.clone();
        self.pass(|this| {
            // Every report that the host is handed starts with the time.
            let time = this.field("time", 64, Place::Inbox(1));
            this.at_time(&time, |this| {
                this.set(&finished, 1);
                this.take_on_spills(&kind);
            });
        });
    }

    fn take_on_spills(&mut self, kind: &Expr) {
        for (report, meaning) in self.meanings.clone().into_iter().enumerate() {
            let Meaning::Spill(operator) = meaning else { continue };
            let mut word = 1;
            let mut values = Vec::new();
            for width in self.pipeline.reports[report].widths.clone() {
                values.push(self.field("spilled", width, Place::Inbox(word)));
                word += limbs(width);
            }
            let mut values = values.into_iter().skip(1);
            let input = self.plan.operators[operator].input;
            let column = |(column, &needed)| if needed { unflatten(column, &mut values) } else { Bits::unused(column) };
            let row = self.columns(input).iter().zip(&self.analysis.needed[input]).map(column).collect();
            self.when(kind.is(report), |this| {
                for (extra, value) in this.segment_extras(operator).iter().zip(values) {
                    this.assign(extra, value);
                }
                this.operate(operator, &row);
            });
        }
    }
}
