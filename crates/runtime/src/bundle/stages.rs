//! The part of a resource report that only a chip has: its stages, its passes, and the rate that follows from them.

use std::fmt::Write;

use p4cep_compiler::Query;
use p4cep_compiler::lower::Fitted;
use p4cep_ir::pipeline::{Staged, costs};
use p4cep_ir::target::{Chip, Power, Resources};
use p4cep_ir::wire::CHECKSUM_BYTES;
use p4cep_ir::wire::chip_reports::SPARE_BYTES;

/// The preamble and the gap between frames.
const BYTES_BETWEEN_FRAMES: usize = 20;
const LEAST_FRAME_BYTES: usize = 64;
/// The payloads that rates are derived for: one that its first pass decides, and a whole one that none does.
const REQUEST_BYTES: usize = 400;
const FULL_PAYLOAD_BYTES: usize = 1460;

/// Packets a second through the loop port, if each takes passes with so many bytes left.
fn through_loop(chip: &Chip, field_bytes: usize, left: impl Iterator<Item = usize>) -> f64 {
    let on_wire =
        |left: usize| (field_bytes + left + usize::from(CHECKSUM_BYTES)).max(LEAST_FRAME_BYTES) + BYTES_BETWEEN_FRAMES;
    chip.loop_bits_per_second as f64 / (8 * left.map(on_wire).sum::<usize>()) as f64
}

fn rates(chip: &Chip, staged: &Staged, fitted: &Fitted, field_bytes: usize) -> Vec<String> {
    let millions = |rate: f64| format!("{:.1} million", rate / 1e6);
    let mut lines = Vec::new();
    match fitted.scan.map(|(tables, stride)| tables * stride) {
        Some(window) => {
            let request = through_loop(chip, field_bytes, [REQUEST_BYTES - window].into_iter());
            lines.push(format!(
                "{} requests of {REQUEST_BYTES} bytes a second, if their first pass decides them",
                millions(request)
            ));
            let passes =
                (1..=FULL_PAYLOAD_BYTES.div_ceil(window)).map(|pass| FULL_PAYLOAD_BYTES.saturating_sub(pass * window));
            let full = through_loop(chip, field_bytes, passes.clone());
            lines.push(format!(
                "{} payloads of {FULL_PAYLOAD_BYTES} bytes a second, if they take all {} passes",
                millions(full),
                passes.count()
            ));
        }
        None if staged.ends_in_ingress => {
            let looped = millions(through_loop(chip, field_bytes, [0].into_iter()));
            lines.push(format!(
                "{} inputs a second, of which {looped} can give reports",
                millions(chip.packets_per_second as f64)
            ));
        }
        None => {
            let passes = 1 + usize::from(fitted.writes_back);
            lines.push(format!(
                "{} inputs a second",
                millions(through_loop(chip, field_bytes, vec![0; passes].into_iter()))
            ));
        }
    }
    if fitted.writes_back {
        let queues = if fitted.queues == 1 { "in all".into() } else { format!("for each of {} queues", fitted.queues) };
        lines.push(format!("at most one row {queues} in the time that a packet takes to recirculate"));
    }
    lines
}

/// None unless the target is a chip.
pub(super) fn report(query: &Query) -> Option<String> {
    let pipeline = &query.lowered.switch;
    let (chip, staged, fitted) =
        (query.target().chip.as_ref()?, pipeline.staged.as_ref()?, query.lowered.layout.chip.as_ref()?);
    let (total, each) = (staged.total(), chip.per_stage);
    let mut text = fitted.fewer_slots.map_or(String::new(), |slots| {
        format!("Slots: {slots} for a statement, since {} do not fit\n", query.settings.options.slots)
    });
    text += &format!("Stages: {} of {}\n", staged.depth(), chip.stages);
    for option in p4cep_compiler::emit::tna::compiler_options(staged, chip) {
        let _ = writeln!(text, "Needs of p4c-barefoot: {option}");
    }
    for ((name, used), (_, there)) in total.scarcest().into_iter().zip(each.scarcest()) {
        let _ = writeln!(text, "{name}: {used} of {}", there * chip.stages);
    }
    let _ = writeln!(text, "Power: {}% of the budget", costs::power(chip, &total).div_ceil(Power::BUDGET / 100));
    let scanning = if fitted.scan.is_some() { ", and more while the payload is undecided" } else { "" };
    let writing = if fitted.writes_back { ", and one more to write state back" } else { "" };
    let repeating = if fitted.repeats { ", and one more for each step of a `repeat`" } else { "" };
    let _ = writeln!(text, "Passes: 1{scanning}{writing}{repeating}");
    for &operator in &fitted.unfinished {
        let clause = query.plan.operators[operator].span.quoted(&query.source);
        let _ = writeln!(text, "Multiplied or divided by the host, as the row comes out: {clause}");
    }
    let _ = writeln!(text, "Derived rate, for one pipe, never measured:");
    for line in rates(chip, staged, fitted, pipeline.bytes_of(staged.frame.fields()) + SPARE_BYTES) {
        let _ = writeln!(text, "  {line}");
    }
    let _ =
        writeln!(text, "\n{:<6} {:>8} {:>8} {:>6} {:>6} {:>6}", "Stage", "Ingress", "Egress", "SRAM", "TCAM", "ALUs");
    for number in 0..staged.depth() {
        let [ingress, egress] = [false, true].map(|egress| {
            let stage = staged.stages.iter().find(|stage| (stage.number, stage.egress) == (number, egress));
            stage.map(|stage| stage.used).unwrap_or_default()
        });
        let Resources { sram, tcam, alus, .. } = ingress + egress;
        let _ = writeln!(text, "{number:<6} {:>8} {:>8} {sram:>6} {tcam:>6} {alus:>6}", ingress.tables, egress.tables);
    }
    Some(text)
}
