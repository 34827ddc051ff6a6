//! A fitted pipeline to P4_16 for Tofino's own architecture, and its table entries by the names that BF-RT knows.

mod alu;
mod tables;
mod units;

use std::collections::{BTreeSet, HashMap};

use p4cep_ir::pipeline::{Entries, Fate, FieldId, Intrinsic, Kept, Pipeline, Place, Staged, State, Step, Unit};
use p4cep_ir::target::Chip;
use p4cep_ir::wire;
use p4cep_ir::wire::chip_reports::{FrameLayout, NAME_REPORT_BYTES, NAME_SESSION, ROW_SESSION, SPARE_BYTES};
use serde_json::{Value, json};

use super::expressions::{Names, literal};
use super::{Program, UNKNOWN, constants, identified, parser_state, render, templates};
use crate::lower::Lowered;
use units::Control;

/// The script that sets a chip up from a bundle.
pub const SET_UP: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/p4templates/set_up.py"));

/// How each field is written, and where its lowest bit lies there if it is part of one of the chip's.
pub struct Spelling<'a> {
    pipeline: &'a Pipeline,
    whole: Vec<String>,
    parts: HashMap<FieldId, (&'static str, u32)>,
}

impl<'a> Spelling<'a> {
    fn of(pipeline: &'a Pipeline, Staged { frame, .. }: &Staged) -> Self {
        let mut parts = HashMap::new();
        let mut spell = |(id, field): (FieldId, &p4cep_ir::pipeline::Field)| {
            let headers = [("results", &frame.results), ("bridged", &frame.bridged), ("carried", &frame.carried)];
            let mut part = |name: &'static str, low: u32| {
                parts.insert(id, (name, low));
                format!("{name}[{}:{low}]", low + field.width - 1)
            };
            match (headers.iter().find(|(_, fields)| fields.contains(&id)), field.place) {
                (Some((header, _)), _) => format!("hdr.{header}.{}", field.name),
                (_, Place::Header { header, .. }) => format!("hdr.{}.{}", pipeline.headers[header].name, field.name),
                (_, Place::Intrinsic(Intrinsic::Valid(header))) => {
                    format!("hdr.{}.isValid()", pipeline.headers[header].name)
                }
                (_, Place::Intrinsic(Intrinsic::Nanos(low))) => part("parsed.global_tstamp", low),
                (_, Place::Intrinsic(Intrinsic::FrameLength)) => "intrinsic.pkt_length".into(),
                // The bit for a frame that ends inside a header.
                (_, Place::ParserError) => part("parsed.parser_err", 1),
                (_, Place::Fate(Fate::DropInIngress | Fate::DropInEgress)) => "deparsing.drop_ctl".into(),
                _ => format!("meta.{}", field.name),
            }
        };
        Self { pipeline, whole: pipeline.fields.iter_enumerated().map(&mut spell).collect(), parts }
    }

    fn names(&self) -> Names<'_> {
        Names { pipeline: self.pipeline, spelled: Some(&self.whole), is_variable: &[], action: None, record: None }
    }

    /// A value of some bits of a field, by its name if it has one. The bits must be all that the names differ in.
    fn constant(&self, field: FieldId, (low, width): (u32, u32), value: u32) -> String {
        let names = &self.pipeline.fields[field].values;
        let tells_all = low == 0 && names.iter().all(|(_, named)| named >> width == 0);
        let name = names.iter().find(|(_, named)| tells_all && *named == u64::from(value));
        name.map_or_else(|| literal(&value.into()), |(name, _)| name.clone())
    }

    fn is_validity(&self, field: FieldId) -> bool {
        matches!(self.pipeline.fields[field].place, Place::Intrinsic(Intrinsic::Valid(_)))
    }

    fn slice(&self, field: FieldId, low: u32, width: u32) -> String {
        let (name, base) = self.parts.get(&field).copied().unwrap_or((&self.whole[field], 0));
        if width == self.pipeline.fields[field].width {
            self.whole[field].clone()
        } else {
            format!("{name}[{}:{}]", base + low + width - 1, base + low)
        }
    }
}

fn controls<'a>(spelling: &'a Spelling, staged: &Staged) -> [Control<'a>; 2] {
    [("Ingress", false), ("Egress", true)].map(|(name, egress)| {
        let mut control = Control::new(spelling, name);
        staged.stages.iter().filter(|stage| stage.egress == egress).for_each(|stage| control.stage(stage));
        control
    })
}

/// The parser has a row of TCAM for each case, and too few of them to spell out cases that one mask can take.
fn with_masked_cases(names: Names, state: &State) -> Value {
    let (mut printed, mut left) = (parser_state(names, state), state.cases.clone());
    // What follows a check must run only if that has found its bytes. Each state that stays apart costs a row.
    let (states, checks) = (&names.pipeline.states, |state: &State| matches!(state.steps.last(), Some(Step::Require)));
    let leads_here = |check: &State| check.otherwise.is_some_and(|next| states[next].name == state.name);
    let follows_check = states.iter().any(|other| checks(other) && leads_here(other));
    printed["apart"] = (state.select.is_none() && (state.steps.is_empty() || checks(state) || follows_check)).into();
    let Some(width) = state.select.as_ref().map(|select| select.width) else { return printed };
    let (listed, mut rows) = (printed["cases"].take(), Vec::new());
    while let Some(&(value, next)) = left.first() {
        let mut free = 0u64;
        for bit in (0..width).map(|bit| 1 << bit) {
            let agrees =
                |case: &&(u64, _)| (case.0 ^ value) & !(free | bit) == 0 && (case.1 == next || !left.contains(case));
            if state.cases.iter().filter(agrees).count() == 2 << free.count_ones() {
                free |= bit;
            }
        }
        let taken = left.extract_if(.., |case| (case.0 ^ value) & !free == 0).count();
        let mut row = listed[state.cases.iter().position(|case| case.0 == value).expect("it is listed")].clone();
        if taken > 1 {
            row[0] = format!("{:#x} &&& {:#x}", value & !free, !free & (u64::MAX >> (64 - width))).into();
        }
        rows.push(row);
    }
    printed["cases"] = rows.into();
    printed
}

/// Whether so many fields cross to the egress that the compiler's own search for their containers may never end.
fn is_crowded(staged: &Staged, chip: &Chip) -> bool {
    staged.frame.bridged.len() > chip.bridged_fields
}

/// What p4c-barefoot must be told beyond the target. It normally allocates the PHV before it places tables.
/// With many bridged fields, that takes more stages on Tofino 1, and can end in an internal error on Tofino 2.
pub fn compiler_options(staged: &Staged, chip: &Chip) -> &'static [&'static str] {
    if is_crowded(staged, chip) { &["--alt-phv-alloc"] } else { &[] }
}

pub fn program(lowered: &Lowered, staged: &Staged, chip: &Chip) -> Result<Program, tera::Error> {
    let (pipeline, frame) = (&lowered.switch, &staged.frame);
    let spelling = Spelling::of(pipeline, staged);
    let declared = |id: FieldId| json!({ "name": pipeline.fields[id].name, "width": pipeline.fields[id].width });
    let listed = |fields: &[FieldId]| Vec::from_iter(fields.iter().copied().map(declared));
    let steps = pipeline.states.iter().flat_map(|state| &state.steps);
    let parsed = BTreeSet::from_iter(
        steps.filter_map(|step| if let Step::Assign(field, _) = step { Some(*field) } else { None }),
    );
    let [ingress, egress] = [false, true].map(|egress| {
        let units = || staged.stages.iter().filter(move |stage| stage.egress == egress).flat_map(|stage| &stage.steps);
        let mut used = BTreeSet::from_iter(units().flat_map(Unit::writes).chain(units().flat_map(Unit::reads)));
        used.extend(parsed.iter().chain(&frame.bridged).chain(&frame.carried).filter(|_| !egress));
        let is_own = |field: &&FieldId| !egress || !(frame.bridged.contains(field) || frame.carried.contains(field));
        let placed = |place: Place| used.iter().filter(is_own).filter(move |&&field| pipeline.fields[field].place == place);
        let metadata = placed(Place::Metadata).chain(placed(Place::Local)).filter(|&&field| spelling.whole[field].starts_with("meta."));
        let spelled = |place: Place| Vec::from_iter(placed(place).map(|&field| &spelling.whole[field]));
        json!({ "metadata": Vec::from_iter(metadata.copied().map(declared)), "zeroed": spelled(Place::Metadata), "zeroed_at_first": spelled(Place::Carried) })
    });
    let (first_state, resumed_state) = pipeline.start.expect("a switch has a parser");
    let header = |header: &p4cep_ir::pipeline::Header| json!({ "name": header.name, "fields": listed(&header.fields) });
    let states =
        pipeline.states.iter().filter(|state| !frame.carried.is_empty() || !matches!(state.steps[..], [Step::Restore]));
    let copies = pipeline.states.iter().flat_map(|state| &state.steps).filter_map(|step| match step {
        Step::Assign(field, value) if value.as_slice().is_some() => {
            Some((&spelling.whole[*field], pipeline.fields[*field].width))
        }
        _ => None,
    });
    let kept = |kept: Kept| Vec::from_iter(pipeline.headers.iter().filter(|it| it.kept == kept).map(|it| &it.name));
    let values =
        indexmap::IndexMap::<_, _>::from_iter(pipeline.fields.iter().flat_map(|field| field.values.iter().cloned()));
    let bytes = frame
        .bridged
        .iter()
        .filter(|&&field| chip.pins_bridged_bytes && is_crowded(staged, chip) && pipeline.fields[field].width == 8);
    let crowded = Vec::from_iter(bytes.map(|&field| &spelling.whole[field]));
    let context = json!({
        "copies": BTreeSet::from_iter(copies),
        "kept_if_cut": kept(Kept::IfCut),
        "kept": kept(Kept::Always),
        "program": UNKNOWN,
        "chip": chip.title,
        "architecture": chip.architecture,
        "loop_port": chip.loop_port,
        "headers": Vec::from_iter(pipeline.headers.iter().map(header)),
        "results": listed(&frame.results),
        "bridged": listed(&frame.bridged),
        "carried": listed(&frame.carried),
        "skipped_bytes": pipeline.bytes_of(frame.results.iter().chain(&frame.bridged).copied()),
        "constants": Vec::from_iter(constants(pipeline).into_iter().filter(|(name, _)| !values.contains_key(name))),
        "values": Vec::from_iter(&values),
        "crowded": crowded,
        "options": compiler_options(staged, chip).join(" "),
        "ingress": ingress,
        "egress": egress,
        "controls": controls(&spelling, staged).map(|control| control.context()),
        "states": Vec::from_iter(states.map(|state| with_masked_cases(spelling.names(), state))),
        "compact": true,
        "first_state": pipeline.states[first_state].name,
        "resumed_state": pipeline.states[resumed_state].name,
        "report_ether_type": literal(&wire::REPORT_ETHER_TYPE.into()),
        "version": wire::VERSION,
    });
    let text =
        render(templates!("tna.p4.tera", "tna_types.p4.tera", "tna_parsers.p4.tera", "tna_controls.p4.tera"), context)?;
    Ok(identified(&text, lowered))
}

/// What the set-up script installs.
pub fn entries(lowered: &Lowered, staged: &Staged, chip: &Chip, entries: &[Entries], identity: u32) -> Value {
    let spelling = Spelling::of(&lowered.switch, staged);
    let mut groups = indexmap::IndexMap::<_, Vec<String>>::new();
    for (name, listing) in controls(&spelling, staged).into_iter().flat_map(|control| control.listings) {
        groups.entry(listing).or_default().push(name);
    }
    let tables = groups
        .iter()
        .map(|(listing, names)| json!({ "tables": names, "entries": listing.entries(&entries[listing.table]) }));
    let frame_bytes = FrameLayout::of(&lowered.switch, staged).frame_bytes;
    // The header is added after the copy has been cut.
    let copied = frame_bytes - wire::chip_reports::FIELDS_START;
    let with_name = (copied + SPARE_BYTES + NAME_REPORT_BYTES).next_multiple_of(chip.mirror_step);
    json!({
        "program": format!("{identity:08x}"),
        "entries_id": p4cep_ir::pipeline::entries_id(entries),
        "family": chip.family,
        "loop_port": chip.loop_port,
        "mirror_sessions": [{ "id": ROW_SESSION, "bytes": copied }, { "id": NAME_SESSION, "bytes": with_name }],
        "registers": controls(&spelling, staged).into_iter().flat_map(|control| control.registers).collect::<Vec<_>>(),
        "tables": Vec::from_iter(tables),
    })
}
