//! The parts of a bundle that are for people and other programs: entries, wire formats and resources.

use std::fmt::Write;

use p4cep_compiler::lower::{Fitted, Meaning};
use p4cep_compiler::{Query, emit};
use p4cep_controlplane::Match;
use p4cep_ir::wire;
use p4cep_ir::wire::chip_reports::FrameLayout;
use p4cep_lang::plan::{Column, Type};
use serde_json::{Map, Value, json};

use crate::install::Installation;

/// The entries for bank 0, one to a line. Table data is in `tables/`, and `load` writes the settings.
pub(super) fn entries(installation: &Installation) -> String {
    let Installation { query, entries, program, .. } = installation;
    if let Some((staged, chip)) = query.lowered.switch.staged.as_ref().zip(query.target().chip.as_ref()) {
        let listed = emit::tna::entries(&query.lowered, staged, chip, entries, program.identity).to_string();
        return listed.replace(r#"{"action""#, "\n{\"action\"") + "\n";
    }
    let hex = |bytes: &[u8]| bytes.iter().fold(String::from("0x"), |text, byte| text + &format!("{byte:02x}"));
    let layout = &installation.query.lowered.layout;
    let listed = installation
        .program
        .tables
        .iter_enumerated()
        .filter(|(id, _)| *id != layout.settings && !layout.data_tables.contains(id));
    let tables = listed.filter_map(|(id, copies)| {
        let entries = installation.table_entries(id, copies.first()?, false).into_iter().map(|entry| {
            let key = entry.key.iter().map(|key| match key {
                Match::Exact(value) => hex(value),
                Match::Lpm(value, length) => format!("{}/{length}", hex(value)),
                Match::Ternary(value, mask) => format!("{}&&&{}", hex(value), hex(mask)),
                Match::Range(low, high) => format!("{}->{}", hex(low), hex(high)),
            });
            let priority = entry.priority.map(|priority| format!(", \"priority\": {priority}")).unwrap_or_default();
            let (key, arguments) =
                (Vec::from_iter(key), Vec::from_iter(entry.args.iter().map(|argument| hex(argument))));
            format!(
                "\n    {{\"key\": {key:?}, \"action\": \"{}\", \"arguments\": {arguments:?}{priority}}}",
                entry.action
            )
        });
        let names = Vec::from_iter(copies.iter().map(|placed| &placed.table));
        Some(format!("\n  {{\"tables\": {names:?}, \"entries\": [{}\n  ]}}", Vec::from_iter(entries).join(",")))
    });
    format!("[{}\n]\n", Vec::from_iter(tables).join(","))
}

fn output_field(column: &Column) -> Value {
    let kind = match column.ty {
        Type::Number(number) => {
            json!({ "type": if number.timestamp { "timestamp" } else { "number" }, "signed": number.signed(), "scale": number.scale })
        }
        Type::Text(_) => json!({ "type": "text" }),
        other => json!({ "type": other.kind().describe() }),
    };
    let mut field = json!({ "name": column.name, "bits": column.ty.bits(), "null_flag": column.nullable });
    field.as_object_mut().expect("it is an object").extend(kind.as_object().cloned().unwrap_or_default());
    field
}

/// What a program needs to send records to the switch, or to decode its reports.
pub(super) fn wire_formats(query: &Query) -> Map<String, Value> {
    let streams = query.plan.sources.iter().zip(&query.lowered.layout.record_layouts).map(|(source, layout)| {
        let mut offset = 0;
        let fields = Vec::from_iter(source.layout.iter().map(|column| {
            offset += column.bytes();
            json!({ "name": column.name, "offset": offset - column.kind.bytes(), "bytes": column.kind.bytes(), "encoding": column.kind.describe(), "null_flag": column.nullable })
        }));
        json!({ "name": query.plan.streams[source.stream].name, "layout": layout, "record_bytes": offset, "fields": fields })
    });
    let kinds =
        query.lowered.switch.reports.iter().zip(&query.lowered.meanings).map(|(report, meaning)| match meaning {
            Meaning::Output(output) => {
                let output = &query.plan.outputs[*output];
                json!({ "stream": output.name, "fields": Vec::from_iter(output.columns.iter().map(output_field)) })
            }
            _ => json!({ "name": report.name, "bits": report.widths.iter().sum::<u32>() }),
        });
    let records = json!({
        "udp_port": wire::RECORD_PORT,
        "byte_order": "big-endian",
        "header": "layout (4 bytes), sequence (4), sender (1; 0 if packets are not numbered), count (1), then the records",
        "most_records": query.records_per_packet(),
        "streams": Vec::from_iter(streams),
    });
    let mut reports = json!({ "ether_type": wire::REPORT_ETHER_TYPE, "kinds": Vec::from_iter(kinds) });
    match &query.lowered.switch.staged {
        Some(staged) => reports["frame"] = json!(FrameLayout::of(&query.lowered.switch, staged)),
        None => reports["word_bytes"] = emit::words(&query.lowered).bytes.into(),
    }
    Map::from_iter([("records".into(), records), ("reports".into(), reports)])
}

pub fn resources(query: &Query) -> String {
    let (plan, lowered) = (&query.plan, &query.lowered);
    let pipeline = &lowered.switch;
    let mut text = format!("Target: {}\n", query.target().name);
    if !plan.predicates.is_empty() {
        let bytes = lowered.layout.chip.as_ref().and_then(|chip| chip.scan);
        let bytes = bytes.map_or(query.target().scan_bytes, |(tables, stride)| tables * stride);
        let predicates = crate::host::counted(plan.predicates.len() as u64, "predicate", "predicates");
        let _ = writeln!(text, "Scanner: {predicates}, {bytes} payload bytes a pass");
    }
    for (source, per_pass) in plan.sources.iter().zip(&lowered.layout.records_per_pass) {
        let bytes = p4cep_ir::record::record_bytes(&source.layout);
        let _ = writeln!(
            text,
            "Stream {}: {bytes} bytes a record, {per_pass} a pass",
            plan.streams[source.stream].name.escape_debug()
        );
    }
    for ((id, store), layout) in plan.stores.iter_enumerated().zip(&lowered.layout.stores) {
        let how = match &lowered.layout.chip {
            Some(chip) if chip.too_large.contains(&id) => {
                "on the host, since a pattern is too large for the chip".into()
            }
            Some(chip) if chip.hosted.contains(&id) => {
                "on the host, since its rows come from keys that can overflow".into()
            }
            Some(Fitted { pools: Some((ipv4, ipv6)), .. }) if id == 0 => {
                format!("{ipv4} slots for IPv4, and {ipv6} each for IPv6 and host names, with overflow to the host")
            }
            _ if layout.hashed => format!("{} slots in buckets, with overflow to the host", layout.slots),
            _ => format!("{} slots, one for each key", layout.slots),
        };
        let _ = writeln!(text, "State of {}: {how}", store.name.escape_debug());
    }
    text += &super::stages::report(query).unwrap_or_default();
    let _ = writeln!(text, "\n{:<32} {:>6} {:>10} {:>10}", "Table", "Copies", "Entries", "Size");
    for ((table, copies), entries) in
        pipeline.tables.iter().zip(pipeline.table_copies()).zip(&lowered.entries).filter(|((_, copies), _)| *copies > 0)
    {
        let _ = writeln!(text, "{:<32} {copies:>6} {:>10} {:>10}", table.name, entries.count(), table.size);
    }
    let _ = writeln!(text, "\n{:<32} {:>6} {:>10}", "Register", "Bits", "Cells");
    for register in &pipeline.registers {
        let _ = writeln!(text, "{:<32} {:>6} {:>10}", register.name, register.width, register.size);
    }
    let bits: u64 = pipeline.registers.iter().map(|register| u64::from(register.width) * register.size).sum();
    text + &format!("\nRegisters hold {} in all.\n", indicatif::HumanBytes(bits / 8))
}
