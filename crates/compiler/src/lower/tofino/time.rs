//! Times of 64 bits on ALUs of 32: the clock, the time of day, and whether a slot has been idle.

use p4cep_ir::pipeline::{Expr, Intrinsic, Place};
use p4cep_ir::wire::Kind;

use crate::lower::context::{Context, Global};
use crate::lower::tofino::alu::{case, joined, limbs, otherwise};
use crate::lower::tofino::frames::Fields;
use crate::lower::tofino::{Tofino, alu};

/// Moves the clock on to `time` if `moves` holds. The halves of `clock` take its value, from the lower.
/// Gives how far the upper half of `time` was ahead.
pub(super) fn move_clock(cx: &mut Context<Tofino>, time: &Expr, moves: &Expr, clock: &[Expr; 2]) -> Expr {
    cx.comment("Moves the clock on.");
    let (comment, only, new) = ("The latest time so far, in nanoseconds.", Expr::zero(1), limbs(&time.to(64), false));
    let later = |new: &Expr, cell: &Expr| new.above(cell).select(new.clone(), cell.clone());
    let old = alu::touch(cx, "clock_high", comment, (32, 1), &only, |cell| {
        vec![case(moves, later(&new[1], cell), cell.clone()), otherwise(None, cell.clone())]
    });
    let (register, is_later) = (cx.register("clock_low", comment, 32, 1), moves & new[1].above(&old));
    alu::alu(cx, register, &only, &clock[0], |cell| {
        let level = case(moves & new[1].equals(&old), later(&new[0], cell), later(&new[0], cell));
        vec![case(&is_later, new[0].clone(), new[0].clone()), level, otherwise(None, cell.clone())]
    });
    cx.assign(&clock[1], is_later.select(new[1].clone(), old.clone()));
    &new[1] - old
}

pub(super) fn use_clock(cx: &mut Context<Tofino>, value: Expr) {
    cx.clock = cx.clock.take().map(|clock| Global { value, ..clock });
}

/// Nanoseconds since 1970, or since the chip started until `watch` has told it the difference.
pub(super) fn time_of_day(cx: &mut Context<Tofino>, fields: &Fields) -> Expr {
    cx.comment("Stamps live traffic with the time of day.");
    let [low, high] =
        [(0, 32), (32, 16)].map(|(low, width)| cx.field("arrival", width, Place::Intrinsic(Intrinsic::Nanos(low))));
    // Each half of the timer's range prepares the other half's count well before it is needed, so stragglers do no harm.
    let register =
        cx.register("timer_wraps", "How often the chip's timer has wrapped around, for each half of its range.", 64, 1);
    let wraps = cx.local("timer_wraps", 32);
    alu::alu(cx, register, &Expr::zero(1), &wraps, |cell| {
        let ([first, second], quarter) = ([cell.to(32), cell.slice(32, 32)], high.slice(14, 2));
        let pair =
            |second: &Expr, first: Expr| Expr::new(p4cep_ir::pipeline::Node::Concat(vec![second.clone(), first]), 64);
        vec![
            case(quarter.is(0u8), None, first.clone()),
            case(quarter.is(1u8), pair(&first, first.clone()), first.clone()),
            case(quarter.is(2u8), None, second.clone()),
            otherwise(pair(&second, &second + 1), second.clone()),
        ]
    });
    let (register, only) = (cx.layout.utc_offset.expect("packets have times"), Expr::zero(32));
    let offset = cx.read("utc_offset", register, &only);
    cx.when(fields.asks(Kind::Offset), |cx| cx.write(register, &only, joined(&fields.time)));
    cx.variable("time_of_day", Expr::concat([wraps.to(16), high, low]) + offset)
}

/// Notes that the slot is in use for another `timeout`, and tells whether it had been idle until now.
pub(super) fn renew(cx: &mut Context<Tofino>, name: &str, comment: &str, size: u64, slot: &Expr, timeout: u64) -> Expr {
    let clock = cx.clock();
    let (now, until) = (limbs(&clock, false), limbs(&cx.variable("expiry", clock + timeout), false));
    let [low, high] = ["low", "high"].map(|half| {
        (cx.register(&format!("{name}_{half}"), comment, 32, size), cx.local(&format!("{name}_{half}_passed"), 8))
    });
    alu::alu(cx, low.0, slot, &low.1, |cell| vec![otherwise(until[0].clone(), (!cell.above(&now[0])).to(8))]);
    alu::alu(cx, high.0, slot, &high.1, |cell| {
        let same = cell.equals(&now[1]).select(Expr::constant(2u8, 8), Expr::zero(8));
        vec![otherwise(until[1].clone(), cell.below(&now[1]).select(Expr::constant(1u8, 8), same))]
    });
    high.1.bit(0) | high.1.bit(1) & low.1.bit(0)
}
