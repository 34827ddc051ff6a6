//! What the switch does for the frames that p4cep sends to ask something.

use super::frames::Input;
use super::passes::END_OF_TIME;
use super::{Lowering, Meaning};
use crate::pipeline::{self, Expr, Place};
use crate::wire::Kind;

impl Lowering<'_> {
    pub fn obey(&mut self) {
        let (frames, finished, only) = (self.frames().clone(), self.passes.finished.clone(), Expr::zero(32));
        let is = |kind: Kind| frames.asks(kind);
        let answer = |this: &mut Self| {
            this.report(Meaning::Answer, vec![frames.input.to(8), frames.time.clone(), this.clock()]);
            this.set(&finished, 1);
        };
        let mut cases =
            vec![(is(Kind::End), self.block(|this| this.at_time(&Expr::constant(END_OF_TIME, 64), answer)))];
        if let Some(utc_offset) = self.layout.utc_offset {
            let hello = self.block(|this| {
                let (known, uptime) =
                    (this.read("started", utc_offset, &only), this.field("uptime", 64, Place::Uptime));
                this.when(known.is(0u8), |this| this.write(utc_offset, &only, &frames.time - uptime * 1000));
                answer(this);
            });
            cases.push((is(Kind::Hello), hello));
        }
        if self.plan.packets.is_some() && self.plan.sources.is_empty() {
            let tick = self.block(|this| {
                // Only once live traffic has set the clock going, or a replay would find it far ahead.
                let live = !this.read("is_replayed", frames.replayed, &only) & this.clock().is_set();
                let now = this.switch_time();
                let now = live.select(now.to(63).to(64), this.clock());
                let now = this.variable("now", now);
                this.at_time(&now, answer);
            });
            cases.push((is(Kind::Tick), tick));
        }
        cases.push((is(Kind::Probe), self.block(|this| this.probe(answer))));
        let refuse = self.block(|this| {
            this.report(Meaning::Refused, vec![frames.left.clone()]);
            this.set(&frames.left, 0);
            this.set(&finished, 1);
        });
        cases.extend(self.plan.sources.first().map(|_| (frames.is(Input::Refused), refuse)));
        cases.push((Expr::truth(true), self.block(answer)));
        self.first_of(cases);
    }

    /// P4Runtime cannot read registers, so a probe names one and a run of its cells, and each pass reports one of them.
    fn probe(&mut self, answer: impl FnOnce(&mut Self)) {
        let time = self.frames().time.clone();
        let (register, count, index) = (time.slice(48, 16), time.slice(32, 16), time.slice(0, 32));
        let stores = self
            .layout
            .stores
            .iter()
            .flat_map(|store| store.key.iter().map(|piece| piece.register).chain(store.expiry));
        let patterns = self.layout.patterns.iter().flat_map(|(_, pieces)| pieces).map(|piece| piece.register);
        let readable = std::collections::BTreeSet::from_iter(stores.chain(patterns).chain([self.layout.on_host_until]));
        self.either(count.is(0u8), answer, |this| {
            for readable in readable {
                let pipeline::Register { width, size, .. } = this.pipeline.registers[readable];
                this.when(register.is(readable) & index.below(&index.like(size)), |this| {
                    let cell = this.shared("cell", width);
                    this.read_into(&cell, readable, &index);
                    this.when(cell.is_set(), |this| {
                        this.report(Meaning::Probe, vec![register.clone(), index.clone(), cell.to(64)])
                    });
                });
            }
            this.assign(&time, Expr::concat([register.clone(), &count - 1, &index + 1]));
        });
    }
}
