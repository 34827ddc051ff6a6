//! A chip's pipeline from the top: what each kind of frame sets going, and when it is recirculated.

use std::collections::HashMap;

use p4cep_ir::diagnostic::Result;
use p4cep_ir::pipeline::{Expr, Place, Statement, Step, id};
use p4cep_ir::record::Kind as FieldKind;
use p4cep_ir::wire::{Kind, RECEIPTS};
use p4cep_lang::plan::OperatorKind;

use crate::lower::context::Context;
use crate::lower::frames::{Input, constant_name};
use crate::lower::parser::States;
use crate::lower::software::Software;
use crate::lower::tofino::alu::{case, joined};
use crate::lower::tofino::parser::RecordLayout;
use crate::lower::tofino::{Fitted, Tofino, alu, merges, repeat, segments, store, tickets, time, window};
use crate::lower::values::{Bits, Row, widths};
use crate::lower::{Meaning, Tally, expressions, predicates};

/// Why a packet was recirculated. It is 0 on its first pass, and again once it is done.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Phase {
    /// For the rest of its scan, or for its turn.
    Waiting = 1,
    WritingBack,
    /// Through the slots of windows, one a pass.
    Sweeping,
    /// For the next step of a `repeat`, or for the end of input until no row is recirculating.
    Onward,
}

/// What the parser tells of every frame.
#[derive(Clone)]
pub(crate) struct Fields {
    /// Where a field lives that must last while its packet waits.
    pub lasting: Place,
    pub input: Expr,
    pub phase: Expr,
    /// Those that it has taken, in 16 bits.
    pub passes: Expr,
    pub sender: Expr,
    pub sequence: Expr,
    /// A segment's stamp or a command's argument, from its lower half.
    pub time: [Expr; 2],
}

impl Fields {
    pub(crate) fn code_of(&self, input: Input) -> Expr {
        self.input.named(constant_name("INPUT", input), input.code())
    }

    pub(crate) fn command(&self, kind: Kind) -> Expr {
        self.input.named(constant_name("COMMAND", kind), kind as u64)
    }

    pub(crate) fn is(&self, input: Input) -> Expr {
        self.input.equals(&self.code_of(input))
    }

    pub(crate) fn asks(&self, kind: Kind) -> Expr {
        self.input.equals(&self.command(kind))
    }

    /// A command that is answered.
    pub(crate) fn is_command(&self) -> Expr {
        self.input.below(&self.code_of(Input::Fragment)) & self.input.is_set() & !self.asks(Kind::Name)
    }

    /// A segment or a record.
    pub(crate) fn is_row(&self, of_packets: bool) -> Expr {
        if of_packets { self.is(Input::Segment) } else { !self.input.below(&self.code_of(Input::Records(0))) }
    }

    pub(crate) fn is_first_pass(&self) -> Expr {
        self.phase.to(3).is(0u8)
    }

    pub(crate) fn is_in(&self, phase: Phase) -> Expr {
        self.phase.to(3).is(phase as u8)
    }
}

/// Whether a tick has the time in the unit of such a field.
fn takes_ticks(time: FieldKind) -> bool {
    time == FieldKind::Timestamp || time.nanoseconds() == p4cep_lang::plan::NANOS_PER_SECOND
}

/// The widths of the fields that hold so many bytes, from the highest.
pub(super) fn field_widths(bytes: u32) -> Vec<u32> {
    [1, 2].into_iter().filter(|size| bytes & size != 0).chain((0..bytes / 4).map(|_| 4)).map(|size| 8 * size).collect()
}

pub(super) fn declare_reports(cx: &mut Context<Software>) {
    if !cx.plan.predicates.is_empty() {
        predicates::declare_event_counter(cx);
    }
    cx.declare_report(Meaning::Unread, "unread", vec![1]);
    for (id, window) in cx.plan.windows() {
        let mut columns = cx.columns(cx.plan.operators[id].output.expect("a window writes a stream")).to_vec();
        columns.remove(cx.plan.stores[window.store].keys.len());
        let name = format!("{}_closed", cx.plan.stores[window.store].name);
        cx.declare_report(Meaning::Unfinished(id), &name, [vec![64, 64], widths(&columns)].concat());
    }
    for id in super::limits::left_to_host(cx.plan, cx.analysis) {
        let columns = widths(cx.needed_columns(cx.plan.operators[id].input).map(|(_, column)| column));
        cx.declare_report(Meaning::Unfinished(id), "unfinished_row", [vec![64], columns].concat());
    }
}

pub(super) fn write_pipeline(cx: &mut Context<Tofino>) -> Result<()> {
    cx.release_names(|_| true);
    cx.backend.spilled = cx.variable("spilled", Expr::truth(false));
    let hosted = Vec::from_iter(cx.analysis.movable.iter().copied());
    let queues = tickets::queues(cx);
    let repeats = cx.plan.operators.iter().any(|operator| matches!(operator.kind, OperatorKind::Repeat(_)));
    cx.backend.fitted =
        Fitted { writes_back: cx.backend.attempt.writes_back, repeats, queues, hosted, ..Fitted::default() };
    store::declare_started(cx);
    window::declare_arrivals(cx);
    merges::declare_merges(cx);
    repeat::step_repeats(cx);

    let lasting = if queues > 0 { Place::Carried } else { Place::Metadata };
    let goes_round = queues > 0 || repeats || !cx.backend.arrivals.is_empty();
    let of_commands = if goes_round { Place::Carried } else { Place::Metadata };
    let fields = Fields {
        lasting,
        input: cx.field("input", 8, of_commands),
        phase: if goes_round { cx.field("phase", 8, Place::Carried) } else { Expr::zero(8) },
        passes: cx.field("passes", 16, Place::Carried),
        sender: cx.field("sender", 8, Place::Metadata),
        sequence: cx.field("sequence", 32, Place::Metadata),
        time: ["time_low", "time_high"].map(|name| cx.field(name, 32, of_commands)),
    };
    name_values(cx, &fields);
    match cx.plan.packets {
        Some(stream) => segments::segments(cx, &fields, stream),
        None => records(cx, &fields),
    }
    cx.backend.refusal.take().map_or(Ok(()), Err)
}

/// So that the P4 text tests `input` and `phase` against names.
fn name_values(cx: &mut Context<Tofino>, fields: &Fields) {
    use Kind::*;
    let commands = [End, Sync, Tick, Hello, Name, Probe, Offset, Heartbeat, Receipt];
    let inputs = [Input::Fragment, Input::Empty, Input::Segment, Input::Refused, Input::Unread, Input::UnknownLayout];
    let inputs = inputs.into_iter().chain((0..cx.plan.sources.len()).map(Input::Records));
    let commands = commands.map(|kind| (constant_name("COMMAND", kind), kind as u64));
    let inputs = inputs.map(|input| (constant_name("INPUT", input), input.code()));
    cx.pipeline.fields[id(&fields.input)].values = commands.into_iter().chain(inputs).collect();
    if let Some(phase) = fields.phase.as_field() {
        let later = [Phase::Waiting, Phase::WritingBack, Phase::Sweeping, Phase::Onward];
        let later = later.map(|phase| (constant_name("PHASE", phase), phase as u64));
        cx.pipeline.fields[phase].values = [("PHASE_FIRST_PASS".into(), 0)].into_iter().chain(later).collect();
    }
}

/// Writes the parser. `resumed` gives the state that follows the carried fields.
pub(super) fn write_parser<T>(
    cx: &mut Context<Tofino>,
    write: impl FnOnce(&mut States<Tofino>) -> (T, &'static str),
) -> T {
    let mut states = States::new(cx);
    let (parsed, resumed) = write(&mut states);
    states.go("recirculated", vec![Step::Restore], resumed);
    let start = states.id("ethernet").zip(states.id("recirculated"));
    cx.pipeline.start = start;
    parsed
}

/// No packet has two of the sources and a command's argument, so they all share fields.
///
/// A tick's time lands in the fields of the first source that has a time, and so takes no stage. If that counts
/// seconds, its fields are given last.
fn record_fields(cx: &mut Context<Tofino>, fields: &Fields) -> (Vec<RecordLayout>, Vec<Row>, Vec<Expr>) {
    let mut pool = HashMap::from([((32, 0), fields.time[1].clone()), ((32, 1), fields.time[0].clone())]);
    let (mut layouts, mut rows, mut seconds) = (Vec::new(), Vec::new(), Vec::new());
    let mut ticks = cx.clock.is_some();
    for source in &cx.plan.sources {
        let stream = &cx.plan.streams[source.stream];
        let (mut taken, mut layout, mut row) = (HashMap::<u32, usize>::new(), Vec::new(), Row::new());
        let ticked = stream.time.filter(|_| ticks).map(|time| time.column);
        ticks &= ticked.is_none();
        let ticked = ticked.filter(|&column| takes_ticks(source.layout[column].kind));
        let is_stamp = ticked.is_some_and(|column| source.layout[column].kind == FieldKind::Timestamp);
        taken.extend(is_stamp.then_some((32, 1)));
        for (index, (column, wire)) in stream.columns.iter().zip(&source.layout).enumerate() {
            let is_clock = cx.clock.is_some() && stream.time.is_some_and(|time| time.column == index);
            if !is_clock && !cx.analysis.needed[source.stream][index] {
                layout.push(("unused".into(), 8 * wire.bytes() as u32, None));
                row.push(Bits::unused(column));
                continue;
            }
            let flag = wire.nullable.then(|| {
                let name = format!("{}_null", column.name);
                let nth = *taken.entry(8).and_modify(|nth| *nth += 1).or_default();
                let field = pool.entry((8, nth)).or_insert_with(|| cx.field(&name, 8, fields.lasting)).clone();
                layout.push((name.clone(), 8, Some(field.clone())));
                cx.variable(&name, field.to(1))
            });
            let widths = field_widths(wire.kind.bytes() as u32).into_iter().enumerate();
            let pieces = Vec::from_iter(widths.map(|(position, width)| {
                let mut own = || cx.field(&column.name, width, fields.lasting);
                let field = if ticked != Some(index) {
                    let nth = *taken.entry(width).and_modify(|nth| *nth += 1).or_default();
                    pool.entry((width, nth)).or_insert_with(own).clone()
                } else if is_stamp {
                    fields.time[1 - position].clone()
                } else {
                    seconds.push_mut(own()).clone()
                };
                layout.push((column.name.clone(), width, Some(field.clone())));
                field
            }));
            let value = cx.variable(&column.name, Expr::concat(pieces).to(column.ty.bits()));
            row.push(Bits { value, null: flag.unwrap_or(Expr::truth(false)) });
        }
        layouts.push(layout);
        rows.push(row);
    }
    // A tick has 64 bits of seconds, and any higher ones stay zero.
    while seconds.iter().map(|field| field.width).sum::<u32>() > 64 {
        seconds.remove(0);
    }
    (layouts, rows, seconds)
}

fn records(cx: &mut Context<Tofino>, fields: &Fields) {
    let (layouts, rows, seconds) = record_fields(cx, fields);
    let has_record = write_parser(cx, |states| {
        states.chip_link_layer(fields, None, &seconds);
        states.chip_network_layer(fields, None);
        (states.chip_records(fields, &layouts), "accept")
    });
    cx.layout.records_per_pass = vec![1; rows.len()];
    arrive_once(cx, fields, Expr::truth(false), has_record);
    let (mut time, mut is_timed) = (Expr::zero(63), Expr::truth(false));
    for (source, row) in rows.iter().enumerate().filter(|_| cx.clock.is_some()).collect::<Vec<_>>() {
        let stream = cx.plan.sources[source].stream;
        let Some(own) = cx.plan.time_of(stream) else { continue };
        let (own, is_source) = (expressions::evaluate(cx, &own, row).value, fields.is(Input::Records(source)));
        time = if is_timed.is_always_zero() { own } else { is_source.select(own.to(63), time.to(63)) };
        is_timed = is_timed | is_source;
    }
    if !is_timed.is_always_zero() {
        let clocks = cx
            .plan
            .sources
            .iter()
            .filter_map(|source| Some(source.layout[cx.plan.streams[source.stream].time?.column].kind));
        if !clocks.take(1).all(takes_ticks) {
            time = fields.asks(Kind::Tick).select(joined(&fields.time).to(63), time.to(63));
        }
        is_timed = is_timed | fields.asks(Kind::Tick);
    }
    let turn = tickets::take_turn(cx, fields, &Expr::zero(1), Expr::truth(true), fields.is_row(false));
    if cx.clock.is_some() {
        let clock = ["clock_low", "clock_high"].map(|name| cx.local(name, 32));
        time::move_clock(cx, &time, &(&turn.is_served & &is_timed), &clock);
        time::use_clock(cx, joined(&clock));
    }
    for (source, row) in rows.iter().enumerate() {
        let stream = cx.plan.sources[source].stream;
        cx.when(&turn.is_served & fields.is(Input::Records(source)), |cx| cx.send(stream, row));
    }
    finish_pass(cx, fields, &turn, &time, is_timed);
}

/// What happens once for each frame. `is_empty` tells a segment with no payload.
pub(super) fn arrive_once(cx: &mut Context<Tofino>, fields: &Fields, is_empty: Expr, is_lost_if_short: Expr) {
    cx.comment("Checks the number of each frame that arrives, and counts those that give no row.");
    let parser_error = cx.field("parser_error", 1, Place::ParserError);
    let is_lost = is_lost_if_short & &parser_error;
    cx.when(fields.is_first_pass(), |cx| {
        let has_gap = cx.variable("has_gap", Expr::truth(false));
        cx.when(fields.sender.is_set(), |cx| {
            let expected = cx.frames().expected;
            let due = cx.read("due_sequence", expected, &fields.sender);
            let counts = !fields.is_command() & !fields.asks(Kind::Name);
            cx.write(expected, &fields.sender, counts.select(&fields.sequence + 1, fields.sequence.clone()));
            let missing = cx.variable("missing", &fields.sequence - due);
            cx.assign(&has_gap, missing.is_set() & fields.sequence.is_set());
            // The host only subtracts, and takes a step back for a run that lost its first frames.
            let lost = missing.bit(31).select(fields.sequence.clone(), missing.clone());
            cx.when(&has_gap, |cx| cx.report(Meaning::Gap, vec![Expr::zero(8), Expr::zero(32), lost]));
        });
        let code = |what: Tally| Expr::constant(what as u8, 8);
        let unknown = parser_error.select(code(Tally::Malformed), code(Tally::OtherProtocols));
        let kind = is_empty
            .select(code(Tally::WithoutPayload), fields.is(Input::Fragment).select(code(Tally::Fragments), unknown));
        cx.when(&is_empty | fields.is(Input::Fragment) | fields.input.is(0u8), |cx| {
            let tally = cx.layout.tally;
            cx.push(Statement::Count(tally, kind));
            cx.when(!has_gap & !&is_lost, |cx| cx.push(Statement::Drop));
        });
        cx.when(&is_lost & Expr::truth(cx.plan.packets.is_some()), Context::report_undecided);
        cx.when(fields.is(Input::Unread), |cx| cx.report(Meaning::Unread, vec![Expr::truth(true)]));
        if cx.plan.relays_names() {
            cx.when(fields.asks(Kind::Name), |cx| cx.report(Meaning::Name, Vec::new()));
        }
        if cx.plan.packets.is_none() {
            let is_refused = fields.is(Input::Refused) | fields.is(Input::UnknownLayout) | is_lost;
            cx.when(is_refused, |cx| cx.report(Meaning::Refused, vec![fields.input.to(32)]));
        }
    });
}

/// Counts the reports that are no loss if nobody hears them, on top of those that a watch has written out.
///
/// An answer counts when it leaves. A receipt may overtake a command that sweeps, and would undo an earlier count.
fn keep_receipts(cx: &mut Context<Tofino>, fields: &Fields, may_answer: &Expr, answers: &Expr) {
    cx.comment("Counts the reports that a watch has written out.");
    // A scanner takes all the power that the chip has, and would lose up to half its tables to one more register.
    if cx.backend.scanning.is_some() {
        return;
    }
    let (register, count) = (cx.frames().receipts, cx.local("accounted", 32));
    let is_unknown = fields.is(Input::UnknownLayout) & Expr::truth(cx.plan.packets.is_none());
    alu::alu(cx, register, &Expr::zero(1), &count, |cell| {
        vec![
            case(may_answer & fields.asks(Kind::Receipt), fields.time[0].clone(), None),
            case(answers | is_unknown, cell + 1, cell.clone()),
        ]
    });
    cx.when(may_answer & fields.asks(Kind::Hello), |cx| {
        cx.report(Meaning::Probe, vec![Expr::constant(RECEIPTS, 16), Expr::zero(32), count.to(64)])
    });
}

/// What follows the statements that read the input. `time` moves the clock if `is_timed` holds.
pub(super) fn finish_pass(
    cx: &mut Context<Tofino>,
    fields: &Fields,
    turn: &super::tickets::Turn,
    time: &Expr,
    is_timed: Expr,
) {
    merges::send_merged(cx);
    let repeats = repeat::save_repeats(cx);
    let (may_answer, goes_onward) = tickets::outlast_rows(cx, fields, turn, repeats);
    cx.comment("Counts the passes of the packet.");
    cx.assign(&fields.passes, &fields.passes + 1);
    let starts_sweep = &may_answer & Expr::any([Kind::End, Kind::Tick, Kind::Heartbeat].map(|kind| fields.asks(kind)));
    let (starts_sweep, goes_on, has_swept) = match window::run_windows(cx, fields, time, &turn.is_served & is_timed) {
        Some(is_last) => {
            (starts_sweep, fields.is_in(Phase::Sweeping) & !&is_last, fields.is_in(Phase::Sweeping) & is_last)
        }
        None => (Expr::truth(false), Expr::truth(false), Expr::truth(false)),
    };
    let answers = &may_answer & !&starts_sweep | has_swept;
    keep_receipts(cx, fields, &turn.may_answer, &answers);
    store::tell_of_overflow(cx, &turn.may_answer & fields.asks(Kind::Probe));
    cx.comment("Answers a command, and tells the next pass what is left to do.");
    cx.when(answers, |cx| {
        cx.report(Meaning::Answer, vec![fields.input.clone(), joined(&fields.time).to(63).to(64), cx.clock()]);
    });
    if fields.phase.value().is_none() {
        let code = |phase: Phase| fields.phase.like(phase as u8);
        let sweeps = (starts_sweep | goes_on)
            .select(code(Phase::Sweeping), goes_onward.select(code(Phase::Onward), fields.phase.like(0u8)));
        cx.assign(
            &fields.phase,
            turn.waits.select(code(Phase::Waiting), turn.holds.select(code(Phase::WritingBack), sweeps)),
        );
        cx.when(!fields.is_first_pass(), |cx| cx.push(Statement::Resubmit));
    }
}
