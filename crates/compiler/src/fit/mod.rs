//! Fits a pipeline to a chip: its statements become a graph of narrow steps, and each step gets a stage.

mod assemble;
mod circuit;
mod graph;
mod numbers;
mod phv;
mod registers;
mod schedule;
mod statements;
mod words;

use p4cep_ir::diagnostic::{Diagnostic, Span};
use p4cep_ir::pipeline::*;
use p4cep_ir::target::{Chip, Power, Resources};
use p4cep_ir::wire::chip_reports::{NAME_SESSION, ROW_SESSION};

use circuit::{Bit, Bits, Circuit};
use graph::Graph;
use phv::Phv;
use schedule::{Failure, Schedule};

/// The table of ports, and the one that heads a report.
const FIXED_TABLES: usize = 2;
/// The port, whether there is a tag, and the addresses that hold the operator's key.
const PORTS_KEY_BYTES: usize = 15;

pub(crate) enum Misfit {
    /// Some state takes a further pass to write, and the pipeline has no `WriteBack`.
    NeedsWriteBack,
    /// Fewer slots or shorter chains may help.
    TooLarge(Diagnostic),
    Impossible(Diagnostic),
}

/// The steps that decide what becomes of a packet.
struct Ending {
    /// Drops what lowering says needs no egress, or else everything that gives no report and no further pass.
    drops: [usize; 2],
    numbering: usize,
    sending: usize,
    number: FieldId,
}

/// `source` is the query text, which the comments quote. The flags are for [`Chip::least_spare_stages`] and
/// [`Circuit::short_guards`].
pub(crate) fn fit(
    mut builder: Builder,
    chip: &Chip,
    source: &str,
    is_steady: bool,
    short_guards: bool,
) -> Result<Pipeline, Misfit> {
    let body = builder.open();
    builder.release_names(|place| place == Place::Local);
    let mut circuit = Circuit::new(builder, short_guards);
    circuit.read_last = registers::read_last(&body);
    statements::statements(&mut circuit, &body);
    registers::finish_registers(&mut circuit);
    let ending = end(&mut circuit);
    if let Some((span, cause, remedy)) = circuit.refusal.take() {
        return Err(Misfit::Impossible(chip.refusal(span, &cause, &remedy)));
    }
    let [roomy, full] = [chip.spare_stages, chip.least_spare_stages[usize::from(is_steady)]]
        .map(|spare| Chip { stages: chip.stages - spare, ..*chip });
    // A short ingress leaves more to the egress, which has fields of its own.
    let short = Chip { stages: 3 * roomy.stages / 4, ..*chip };
    place(&mut circuit, &ending, &roomy, source, true)
        .or_else(|_| place(&mut circuit, &ending, &roomy, source, false))
        .or_else(|_| place(&mut circuit, &ending, &short, source, false))
        .or_else(|_| place(&mut circuit, &ending, &full, source, false))
}

fn place(
    circuit: &mut Circuit,
    ending: &Ending,
    chip: &Chip,
    source: &str,
    ends_in_ingress: bool,
) -> Result<Pipeline, Misfit> {
    let graph = Graph::of(circuit, ending, chip, ends_in_ingress).map_err(|step| {
        let cause = "a pass can touch each register once, and what this reads of one decides how it is read again";
        Misfit::Impossible(chip.refusal(circuit.steps[step].clause, cause, "join each stream in one operation only"))
    })?;
    let step = |job: usize| &circuit.steps[graph.steps[job]];
    // The steps that every program has belong to no clause.
    let clause = |job: usize| {
        let mut jobs = (0..=job).rev().chain(0..graph.steps.len());
        jobs.find(|&job| step(job).clause != Span::default()).map(|job| step(job).clause).unwrap_or_default()
    };
    let refusal = |job: usize, cause: String, remedy: &str| chip.refusal(clause(job), &cause, remedy);
    for job in (0..graph.steps.len()).filter(|&job| step(job).writes_back.is_some()) {
        if circuit.writing_back.never() {
            return Err(Misfit::NeedsWriteBack);
        } else if step(job).writes_back == Some(false) {
            let cause = "its state takes a second pass to write, which cannot find a key that comes from earlier state";
            return Err(Misfit::Impossible(refusal(job, cause.into(), "group by fields of the input")));
        }
    }
    let (tcam, ternary_bytes) = (costs::tcam_width(PORTS_KEY_BYTES, true), PORTS_KEY_BYTES);
    let ports = Resources { ternary_tables: 1, tcam, ternary_bytes, ..Resources::default() };
    let fixed = Resources { tables: FIXED_TABLES, sram: 4, sram_reads: 3, actions: 3, ..ports };
    let mut schedule = Schedule::find(chip, &graph.jobs, fixed).map_err(|failure| {
        Misfit::TooLarge(match failure {
            Failure::TooDeep(job, needed) => refusal(
                job,
                format!(
                    "it takes {needed} steps one after another, and a pass has {0} stages of ingress and {0} of egress",
                    chip.stages
                ),
                "declare narrower numbers, multiply and divide by powers of two, or split the query",
            ),
            Failure::NoRoom(job, cause) => refusal(
                job,
                cause,
                "keep fewer or narrower values, lower a window's or table's size or a key's range, or split the query",
            ),
        })
    })?;
    schedule.shorten_lives(&graph.values);
    let power =
        costs::power(chip, &(0..2 * chip.stages).fold(Resources::default(), |all, time| all + schedule.used_at(time)));
    if power > Power::BUDGET {
        let hungriest = (0..graph.jobs.len()).max_by_key(|&job| costs::power(chip, &graph.jobs[job].cost)).unwrap_or(0);
        let cause =
            format!("its tables and registers draw {}% of the power that the chip has for them", power.div_ceil(100));
        return Err(Misfit::TooLarge(refusal(
            hungriest,
            cause,
            "use fewer predicates or aggregates, or split the query",
        )));
    }
    let frame = graph.frame(circuit, ending, &schedule, chip);
    let phv = Phv { circuit, graph: &graph, frame: &frame, schedule: &schedule, chip };
    let too_many = |(job, cause)| {
        Misfit::TooLarge(refusal(job, cause, "select fewer fields, declare narrower ones, or split the query"))
    };
    let (field_bytes, shared) = (phv.bytes().map_err(too_many)?, phv.shared_fields().map_err(too_many)?);
    let staged = Staged {
        stages: Vec::new(),
        frame: frame.clone(),
        field_bytes,
        ends_in_ingress,
        parses_past_end: chip.parses_past_end,
    };
    Ok(assemble::pipeline(&phv, &shared, staged, source))
}

/// The same bits in fields that still hold them when the frame is made.
fn lasting(circuit: &mut Circuit, bits: &[Bit]) -> Bits {
    let mut last = |&bit: &Bit| match circuit.in_field(bit) {
        Bit::Of(field, position) if !graph::lasts(circuit, field) && circuit.field(field).width < 8 => {
            let held = Test::of(Cube::bit(field, position, true)).map(|&set| Expr::constant(u8::from(set), 8));
            Bit::Of(id(&circuit.materialize(&held)), 0)
        }
        Bit::Of(field, position) if !graph::lasts(circuit, field) => {
            statements::name_after(circuit, field);
            Bit::Of(circuit.held(&Rules::always(circuit.field(field))), position)
        }
        bit => bit,
    };
    bits.iter().map(&mut last).collect()
}

/// A field of the frame takes its room for the whole pass anyway, so it may start as zero and be set by an `if`.
fn flagged(circuit: &mut Circuit, bit: Bit) -> Bit {
    let test = circuit.test_of(bit);
    if matches!(bit, Bit::Of(..)) || !test.fits_gateway() {
        return lasting(circuit, &[bit])[0];
    }
    let flag = id(&circuit.builder.field(&circuit.hint, 8, Place::Metadata));
    statements::store(circuit, flag, &words::padded(&[Bit::Fixed(true)], 8), &test);
    Bit::Of(circuit.newest.get(&flag).copied().unwrap_or(flag), 0)
}

fn end(circuit: &mut Circuit) -> Ending {
    let (mut reports, mut has_text) = (Test::always(false), Test::always(false));
    circuit.clause = Span::default();
    circuit.purpose = "Decides whether the packet is reported, recirculated or dropped.".into();
    for site in 0..circuit.sites.len() {
        let (report, present, values) = circuit.sites[site].clone();
        circuit.hint = format!("has_{}", circuit.builder.pipeline.reports[report].name);
        let present = flagged(circuit, present);
        reports = circuit.or(reports, circuit.test_of(present));
        if values.is_empty() {
            has_text = circuit.test_of(present);
        }
        circuit.sites[site] = (report, present, values.iter().map(|bits| lasting(circuit, bits)).collect());
    }
    let comment = "Numbers the reports, so that a gap shows a loss.";
    let register = circuit.builder.register("reports_sent", comment, 32, 1);
    let (cell, number) = (circuit.placeholder("cell", 32), id(&circuit.placeholder("report_number", 32)));
    let cases = vec![Case { test: Expr::truth(true), write: Some(&cell + 1), output: Some(cell.clone()) }];
    circuit.guards.push(reports.clone());
    registers::stateful(
        circuit,
        &Stateful { register, index: Expr::zero(1), cell: id(&cell), result: Some(number), cases },
    );
    let Bit::Of(number, _) = circuit.values[&number][0] else { unreachable!("a step gives it") };
    let numbering = circuit.wires[&number].step;

    let [dropped, done, mirror] =
        [("dropped", Fate::DropInIngress), ("done", Fate::DropInEgress), ("session", Fate::Mirror)]
            .map(|(name, fate)| id(&circuit.builder.field(name, 8, Place::Fate(fate))));
    let set = |field: FieldId, value: u8| Operation::Assign(field, Expr::constant(value, 8));
    circuit.hint = "recirculates".into();
    let again =
        if circuit.again.key_bytes() > 6 { circuit.stored_test(&circuit.again.clone()) } else { circuit.again.clone() };
    let stays = circuit.or(reports.clone(), again.clone());
    circuit.hint = "in_ingress".into();
    let drops = [circuit.dropped.clone(), stays.not()]
        .map(|test| circuit.add_cases("end", &test.map(|&drops| drops.then_some(())), |()| vec![set(dropped, 1)]));
    let ways = circuit.combine([again, has_text, reports], |[again, has_text, reports]| {
        let session =
            has_text.choose(&Rules::always(NAME_SESSION), &reports.map(|&any| if any { ROW_SESSION } else { 0 }));
        session.then(|&session| again.map(|&again| Some((again, session))))
    });
    circuit.hint = "frame".into();
    let sending = circuit.add_cases("send", &ways, |(again, session)| {
        [set(done, (!again).into())].into_iter().chain((session != 0).then(|| set(mirror, session))).collect()
    });
    Ending { drops, numbering, sending, number }
}
