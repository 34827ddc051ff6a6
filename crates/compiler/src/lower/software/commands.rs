//! What the switch does for the frames that p4cep sends to ask something.

use p4cep_ir::pipeline;
use p4cep_ir::pipeline::{Expr, Place};
use p4cep_ir::wire::{Kind, RECEIPTS};

use crate::lower::Meaning;
use crate::lower::context::Context;
use crate::lower::frames::Input;
use crate::lower::software::passes::END_OF_TIME;
use crate::lower::software::{Software, arrival, passes};

/// A report of one word that is no loss if nobody hears it.
pub(super) fn report_in_passing(cx: &mut Context<Software>, meaning: Meaning, values: Vec<Expr>) {
    let (receipts, only, count) = (cx.frames().receipts, Expr::zero(32), passes::shared(cx, "accounted", 32));
    cx.report(meaning, values);
    cx.read_into(&count, receipts, &only);
    cx.write(receipts, &only, count + 1);
}

pub(super) fn handle_command(cx: &mut Context<Software>) {
    let (frames, finished, only) = (cx.frames().clone(), cx.backend.passes.finished.clone(), Expr::zero(32));
    let is = |kind: Kind| frames.asks(kind);
    let answer = |cx: &mut Context<Software>| {
        report_in_passing(cx, Meaning::Answer, vec![frames.input.to(8), frames.time.clone(), cx.clock()]);
        cx.set(&finished, 1);
    };
    let mut cases = vec![(is(Kind::End), cx.block(|cx| passes::at_time(cx, &Expr::constant(END_OF_TIME, 64), answer)))];
    let hello = cx.block(|cx| {
        if let Some(utc_offset) = cx.layout.utc_offset {
            let (known, uptime) = (cx.read("started", utc_offset, &only), cx.field("uptime", 64, Place::Uptime));
            cx.when(known.is(0u8), |cx| cx.write(utc_offset, &only, &frames.time - uptime * 1000));
        }
        let count = cx.read("accounted", frames.receipts, &only);
        report_in_passing(cx, Meaning::Probe, vec![Expr::constant(RECEIPTS, 16), only.clone(), count.to(64)]);
        answer(cx);
    });
    cases.push((is(Kind::Hello), hello));
    let receipt = cx.block(|cx| {
        answer(cx);
        cx.write(frames.receipts, &only, frames.time.to(32));
    });
    cases.push((is(Kind::Receipt), receipt));
    cases.push((is(Kind::Tick), cx.block(|cx| passes::at_time(cx, &frames.time, answer))));
    let tell_of_records = |cx: &mut Context<Software>| {
        if !cx.plan.sources.is_empty() {
            let heard = cx.read("has_heard", frames.heard, &only);
            cx.assign(&frames.time, heard.to(64));
            [0u8, 1].into_iter().for_each(|cell| cx.write(frames.heard, &only.like(cell), Expr::truth(false)));
        }
        answer(cx);
    };
    let heartbeat = cx.block(|cx| {
        if cx.plan.packets.is_none() {
            return tell_of_records(cx);
        }
        // A replay would find the clock far ahead.
        let (is_live, now) = (cx.read("is_live", frames.is_live, &only), arrival::switch_time(cx));
        let now = is_live.select(now.to(63).to(64), cx.clock());
        let now = cx.variable("now", now);
        passes::at_time(cx, &now, tell_of_records);
    });
    cases.push((is(Kind::Heartbeat), heartbeat));
    cases.push((is(Kind::Probe), cx.block(|cx| probe(cx, answer))));
    let refuse = cx.block(|cx| {
        cx.report(Meaning::Refused, vec![frames.input.to(32)]);
        cx.set(&frames.left, 0);
        cx.set(&finished, 1);
    });
    cases.extend(cx.plan.sources.first().map(|_| (frames.is(Input::Refused), refuse)));
    cases.push((Expr::truth(true), cx.block(answer)));
    cx.first_of(cases);
}

/// P4Runtime cannot read registers, so a probe names one and a run of its cells, and each pass reports one of them.
fn probe(cx: &mut Context<Software>, answer: impl FnOnce(&mut Context<Software>)) {
    let time = cx.frames().time.clone();
    let (register, count, index) = (time.slice(48, 16), time.slice(32, 16), time.slice(0, 32));
    let stores =
        cx.layout.stores.iter().flat_map(|store| store.key.iter().map(|piece| piece.register).chain(store.expiry));
    let patterns = cx.layout.patterns.iter().flat_map(|(_, pieces)| pieces).map(|piece| piece.register);
    let readable = std::collections::BTreeSet::from_iter(stores.chain(patterns).chain([cx.layout.on_host_until]));
    cx.either(count.is(0u8), answer, |cx| {
        for readable in readable {
            let pipeline::Register { width, size, .. } = cx.pipeline.registers[readable];
            cx.when(register.is(readable.index()) & index.below(&index.like(size)), |cx| {
                let cell = passes::shared(cx, "cell", width);
                cx.read_into(&cell, readable, &index);
                cx.when(cell.is_set(), |cx| {
                    report_in_passing(cx, Meaning::Probe, vec![register.clone(), index.clone(), cell.to(64)])
                });
            });
        }
        cx.assign(&time, Expr::concat([register.clone(), &count - 1, &index + 1]));
    });
}
