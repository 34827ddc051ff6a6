//! Moves state to the host, once, when the host starts to write rows that it depends on.
//!
//! The host cannot send those rows back in time, because the switch has gone on to later input by then.

use p4cep_ir::pipeline::{Expr, Place, RegisterId};

use crate::lower::Meaning;
use crate::lower::context::Context;
use crate::lower::software::{Software, passes, window};

const CELLS_PER_PASS: u64 = 4;

fn movable_registers(cx: &Context<Software>) -> Vec<RegisterId> {
    cx.analysis
        .movable
        .iter()
        .flat_map(|&store| &cx.layout.stores[store].registers)
        .map(|&(register, _)| register)
        .collect()
}

pub(super) fn declare(cx: &mut Context<Software>) {
    if cx.analysis.movable.is_empty() {
        return;
    }
    cx.backend.passes.handed_over =
        Some(passes::global(cx, "handed_over", "Whether the state that follows an overflow has moved to the host.", 1));
    cx.backend.passes.moving =
        Some((cx.field("moving_register", 16, Place::Carried), cx.field("moving_index", 32, Place::Carried)));
    cx.declare_report(Meaning::HandOver, "hand_over", vec![1]);
    for register in movable_registers(cx) {
        let p4cep_ir::pipeline::Register { name, width, .. } = cx.pipeline.registers[register].clone();
        cx.declare_report(Meaning::Cell(register), &name, vec![32, width]);
    }
}

pub(super) fn handed_over(cx: &Context<Software>) -> Expr {
    cx.backend
        .passes
        .handed_over
        .as_ref()
        .filter(|_| !cx.backend.on_host)
        .map_or(Expr::truth(false), |flag| flag.value.clone())
}

pub(super) fn is_moving(cx: &Context<Software>) -> Expr {
    cx.backend
        .passes
        .moving
        .as_ref()
        .filter(|_| !cx.backend.on_host)
        .map_or(Expr::truth(false), |(register, _)| register.is_set())
}

pub(super) fn start(cx: &mut Context<Software>) {
    let (Some(flag), Some((moving, _))) = (cx.backend.passes.handed_over.clone(), cx.backend.passes.moving.clone())
    else {
        return;
    };
    cx.when(!&flag.value, |cx| {
        window::open_empty_windows(cx);
        passes::update(cx, &flag, Expr::truth(true));
        cx.set(&moving, 1);
        cx.report(Meaning::HandOver, vec![Expr::truth(false)]);
    });
}

pub(super) fn move_cells(cx: &mut Context<Software>) {
    let Some((moving, index)) = cx.backend.passes.moving.clone().filter(|_| !cx.backend.on_host) else { return };
    cx.section("hand_over", "Sends the host the state that its rows feed, a few cells a pass.", |cx| {
        let mut cases = Vec::new();
        for (number, register) in (1u64..).zip(movable_registers(cx)) {
            let p4cep_ir::pipeline::Register { width, size, .. } = cx.pipeline.registers[register];
            let step = if size % CELLS_PER_PASS == 0 { CELLS_PER_PASS } else { 1 };
            let block = cx.block(|cx| {
                let cell = passes::shared(cx, "cell", width);
                for at in (0..step).map(|offset| &index + offset) {
                    cx.read_into(&cell, register, &at);
                    cx.when(cell.is_set(), |cx| cx.report(Meaning::Cell(register), vec![at, cell.clone()]));
                }
                cx.assign(&index, &index + step);
                cx.when(index.is(size), |cx| {
                    cx.set(&index, 0);
                    cx.set(&moving, number + 1);
                });
            });
            cases.push((moving.is(number), block));
        }
        let done = cx.block(|cx| {
            cx.set(&moving, 0);
            cx.report(Meaning::HandOver, vec![Expr::truth(true)]);
        });
        cases.push((Expr::truth(true), done));
        cx.first_of(cases);
    });
}
