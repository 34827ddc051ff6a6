//! A snapshot in Prometheus's text format. Labels hold only the query's own names, so traffic adds no series.

use std::fmt::Write;

use super::snapshot::{Counts, Snapshot, Store};

type Series = Vec<(String, u64)>;

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn by(name: &str, counts: &Counts) -> Series {
    counts.iter().map(|(value, count)| (label(name, value), *count)).collect()
}

pub(super) fn text(snapshot: &Snapshot) -> String {
    let only = |count: Option<u64>| Series::from_iter(count.map(|count| (String::new(), count)));
    let by_store = |pick: fn(&Store) -> Option<u64>| {
        Series::from_iter(snapshot.stores.iter().filter_map(|store| Some((label("store", &store.name), pick(store)?))))
    };
    let states = snapshot.states.iter().flat_map(|(pattern, counts)| {
        let pattern = label("pattern", pattern);
        counts.iter().enumerate().map(move |(state, &keys)| (format!("{pattern},state=\"{state}\""), keys))
    });
    let families = [
        ("running", "1 while input is taken.", only(Some((snapshot.phase == "running").into()))),
        ("inputs_total", "Packets, log lines and records that were read.", only(snapshot.inputs)),
        ("rows_total", "Rows that were written.", by("stream", &snapshot.streams)),
        ("events_total", "Segments that satisfied a predicate.", by("predicate", &snapshot.events)),
        ("matches_total", "Matches of a pattern.", by("pattern", &snapshot.matches)),
        ("noted_packets_total", "Packets that were passed over, or were odd.", by("kind", &snapshot.packets)),
        ("overflow_rows_total", "Rows that found no slot, and ran on the host.", by("store", &snapshot.overflow)),
        ("slots", "Slots for keys in the switch.", by_store(|store| Some(store.slots))),
        ("slots_used", "Slots that hold a live key.", by_store(|store| store.used)),
        ("host_keys", "Live keys on the host.", by_store(|store| store.on_host)),
        ("state_keys", "Keys in a state of a pattern. State 0 has those that have not begun.", states.collect()),
        ("lost_total", "What was lost or refused.", by("what", &snapshot.lost)),
        ("losses", "Kinds of loss or damage that have been reported.", only(Some(snapshot.losses.len() as u64))),
    ];
    let mut text = String::new();
    for (name, help, series) in families.into_iter().filter(|(.., series)| !series.is_empty()) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP p4cep_{name} {help}\n# TYPE p4cep_{name} {kind}");
        for (labels, value) in series {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            let _ = writeln!(text, "p4cep_{name}{labels} {value}");
        }
    }
    text
}
