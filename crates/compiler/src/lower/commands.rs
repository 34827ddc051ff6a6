//! What the switch does for the frames that p4cep sends to ask something.

use p4cep_ir::pipeline::{self, Expr, Place};
use p4cep_ir::wire::{Kind, RECEIPTS};

use super::frames::Input;
use super::passes::END_OF_TIME;
use super::{Lowering, Meaning};

impl Lowering<'_> {
    /// A report of one word that is no loss if nobody hears it.
    pub fn report_in_passing(&mut self, meaning: Meaning, values: Vec<Expr>) {
        let (receipts, only, count) = (self.frames().receipts, Expr::zero(32), self.shared("accounted", 32));
        self.report(meaning, values);
        self.read_into(&count, receipts, &only);
        self.write(receipts, &only, count + 1);
    }

    pub fn obey(&mut self) {
        let (frames, finished, only) = (self.frames().clone(), self.passes.finished.clone(), Expr::zero(32));
        let is = |kind: Kind| frames.asks(kind);
        let answer = |this: &mut Self| {
            this.report_in_passing(Meaning::Answer, vec![frames.input.to(8), frames.time.clone(), this.clock()]);
            this.set(&finished, 1);
        };
        let mut cases =
            vec![(is(Kind::End), self.block(|this| this.at_time(&Expr::constant(END_OF_TIME, 64), answer)))];
        let hello = self.block(|this| {
            if let Some(utc_offset) = this.layout.utc_offset {
                let (known, uptime) =
                    (this.read("started", utc_offset, &only), this.field("uptime", 64, Place::Uptime));
                this.when(known.is(0u8), |this| this.write(utc_offset, &only, &frames.time - uptime * 1000));
            }
            let count = this.read("accounted", frames.receipts, &only);
            this.report_in_passing(Meaning::Probe, vec![Expr::constant(RECEIPTS, 16), only.clone(), count.to(64)]);
            answer(this);
        });
        cases.push((is(Kind::Hello), hello));
        let receipt = self.block(|this| {
            answer(this);
            this.write(frames.receipts, &only, frames.time.to(32));
        });
        cases.push((is(Kind::Receipt), receipt));
        cases.push((is(Kind::Tick), self.block(|this| this.at_time(&frames.time, answer))));
        let tell_of_records = |this: &mut Self| {
            if !this.plan.sources.is_empty() {
                let heard = this.read("has_heard", frames.heard, &only);
                this.assign(&frames.time, heard.to(64));
                [0u8, 1].into_iter().for_each(|cell| this.write(frames.heard, &only.like(cell), Expr::truth(false)));
            }
            answer(this);
        };
        let heartbeat = self.block(|this| {
            if this.plan.packets.is_none() {
                return tell_of_records(this);
            }
            // A replay would find the clock far ahead.
            let (is_live, now) = (this.read("is_live", frames.is_live, &only), this.switch_time());
            let now = is_live.select(now.to(63).to(64), this.clock());
            let now = this.variable("now", now);
            this.at_time(&now, tell_of_records);
        });
        cases.push((is(Kind::Heartbeat), heartbeat));
        cases.push((is(Kind::Probe), self.block(|this| this.probe(answer))));
        let refuse = self.block(|this| {
            this.report(Meaning::Refused, vec![frames.input.to(32)]);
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
                        this.report_in_passing(Meaning::Probe, vec![register.clone(), index.clone(), cell.to(64)])
                    });
                });
            }
            this.assign(&time, Expr::concat([register.clone(), &count - 1, &index + 1]));
        });
    }
}
