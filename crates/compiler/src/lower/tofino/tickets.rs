//! Keeps packets in order although later ones overtake those that recirculate: each takes a ticket, and circles until it
//! is served. One whose state takes a second pass holds its turn until then.
//!
//! A full queue drops packets, and their turns with them. The loop keeps its order, so each packet that is still there
//! passes once between two passes of another, and the oldest has made the most passes. That one takes over the lost turns.

use p4cep_ir::pipeline::{Expr, Place, Statement};
use p4cep_ir::wire::Kind;

use crate::lower::Meaning;
use crate::lower::context::Context;
use crate::lower::tofino::alu::{case, otherwise};
use crate::lower::tofino::frames::{Fields, Phase};
use crate::lower::tofino::{Tofino, alu, store};

/// If all state goes by the client, only those that may share a slot need wait for each other.
const QUEUES_OF_CLIENTS: u64 = 1024;
/// No packet waits on once this bit of its passes is set. The longest scan takes half as many.
const PATIENCE_BIT: u32 = 15;

/// Tests that tell what becomes of the packet in this pass.
pub(super) struct Turn {
    /// Its row is handled now.
    pub is_served: Expr,
    /// It is a command, and all that came before it is done.
    pub may_answer: Expr,
    pub waits: Expr,
    pub holds: Expr,
}

pub(super) fn queues(cx: &mut Context<Tofino>) -> u64 {
    let (is_by_client, chip) = (queues_by_client(cx), &cx.backend);
    match (chip.scanning.is_some(), chip.attempt.writes_back) {
        _ if is_by_client => QUEUES_OF_CLIENTS.min(store::pools(cx).1),
        (false, false) => 0,
        _ => 1,
    }
}

/// `slot` picks the queue. `is_ready` tells that the scan is over, and `may_write` that the row may reach state.
pub(super) fn take_turn(
    cx: &mut Context<Tofino>,
    fields: &Fields,
    slot: &Expr,
    is_ready: Expr,
    may_write: Expr,
) -> Turn {
    cx.comment("Keeps packets in order while some recirculate.");
    let (queues, is_row, never) = (queues(cx), fields.is_row(cx.plan.packets.is_some()), Expr::truth(false));
    let (is_first, is_waiting) = (fields.is_first_pass(), fields.is_in(Phase::Waiting));
    if queues == 0 {
        return Turn {
            may_answer: &is_first & fields.is_command(),
            is_served: is_first,
            waits: never.clone(),
            holds: never,
        };
    }
    let is_by_client = queues_by_client(cx);
    let (index, queues_up) = match is_by_client {
        true => (slot.to(queues.ilog2().max(1)) & (queues - 1), is_row),
        false => (Expr::zero(1), is_row | fields.is_command()),
    };
    let may_write = may_write & Expr::truth(cx.backend.attempt.writes_back);
    let (ticket, passes) = (cx.field("ticket", 16, Place::Carried), &fields.passes);
    let next = cx.register("next_ticket", "For each queue, the ticket that the next packet takes.", 16, queues);
    cx.when(&is_first & &queues_up, |cx| {
        alu::alu(cx, next, &index, &ticket, |cell| vec![otherwise(cell + 1, cell.clone())])
    });
    // Only a packet that has a ticket ever waits.
    let wants_turn = &is_first & &queues_up | &is_waiting;
    let is_oldest = cx.field("is_oldest", 8, Place::Carried);
    let takes_over = cx.variable("takes_over", is_oldest.bit(0));
    let gives_up = cx.variable("gives_up_turn", &is_waiting & passes.bit(PATIENCE_BIT));
    let is_writing = fields.is_in(Phase::WritingBack) & Expr::truth(cx.backend.attempt.writes_back);
    cx.when(&is_writing, |cx| cx.push(Statement::WriteBack));
    let (serving, served) = (
        cx.register("now_serving", "For each queue, the ticket whose turn it is.", 16, queues),
        alu::flag(cx, "served"),
    );
    alu::alu(cx, serving, &index, &served, |cell| {
        let is_mine = cell.equals(&ticket);
        vec![
            case(&is_writing, cell + 1, None),
            case(&takes_over, ticket.clone(), None),
            case(&wants_turn & &is_ready & &may_write, None, is_mine.to(8)),
            case(&wants_turn & &is_ready, is_mine.select(cell + 1, cell.clone()), is_mine.to(8)),
        ]
    });
    let is_served = served.bit(0);
    let comment = "For each queue, the passes that its oldest packet has made.";
    let most_passes = cx.register("most_passes", comment, 16, queues);
    alu::alu(cx, most_passes, &index, &is_oldest, |cell| {
        let (leads, no) = (cell.below(passes), Expr::zero(8));
        let most = leads.select(passes.clone(), cell.clone());
        vec![
            case(&is_served, passes.clone(), no.clone()),
            case(&is_waiting & &is_ready & !&takes_over, most.clone(), leads.to(8)),
            case(&is_waiting | is_writing, most, no),
        ]
    });
    report_dropped(cx, &(takes_over | &gives_up & !&is_served));
    let may_answer = if is_by_client { &is_first } else { &is_served } & fields.is_command();
    Turn { holds: &is_served & may_write, waits: &wants_turn & !&is_served & !gives_up, is_served, may_answer }
}

fn queues_by_client(cx: &mut Context<Tofino>) -> bool {
    cx.backend.scanning.is_some() && cx.plan.stores.len() == 1
}

fn report_dropped(cx: &mut Context<Tofino>, test: &Expr) {
    cx.when(test, |cx| cx.report(Meaning::Gap, vec![Expr::zero(8), Expr::zero(32), Expr::constant(1u8, 32)]));
}

/// The end of input waits for the rows that its ticket does not cover. `repeats` tells that this one has another
/// step to take. Gives whether a command may be answered, and whether the packet recirculates for either reason.
pub(super) fn outlast_rows(cx: &mut Context<Tofino>, fields: &Fields, turn: &Turn, repeats: Expr) -> (Expr, Expr) {
    cx.comment("Holds the end of input back until no row recirculates.");
    if !queues_by_client(cx) && cx.backend.repeats.is_empty() {
        return (turn.may_answer.clone(), repeats);
    }
    let (is_row, recirculates) = (fields.is_row(cx.plan.packets.is_some()), &turn.waits | &turn.holds | &repeats);
    let ends = fields.asks(Kind::End) & (&turn.may_answer | fields.is_in(Phase::Onward));
    let is_late = fields.is_in(Phase::Onward) & fields.passes.bit(PATIENCE_BIT);
    let gives_up = cx.variable("gives_up", fields.asks(Kind::End) & is_late);
    report_dropped(cx, &gives_up);
    let (register, is_quiet) =
        (cx.register("circling", "The rows that are recirculating.", 16, 1), alu::flag(cx, "is_quiet"));
    alu::alu(cx, register, &Expr::zero(1), &is_quiet, |cell| {
        vec![
            case(&is_row & fields.is_first_pass() & &recirculates, cell + 1, None),
            case(&is_row & !fields.is_first_pass() & !&recirculates, cell - 1, None),
            case(gives_up, cell.like(0u8), Expr::constant(1u8, 8)),
            case(&ends, None, cell.is(0u8).to(8)),
        ]
    });
    (&turn.may_answer & !fields.asks(Kind::End) | is_quiet.bit(0), repeats | ends & !is_quiet.bit(0))
}
