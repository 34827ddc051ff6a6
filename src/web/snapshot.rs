//! A running query's figures at one moment, under the query's names.

use std::collections::HashSet;
use std::time::Duration;

use p4cep_compiler::Query;
use p4cep_compiler::lower::Tally;
use p4cep_runtime::live::occupancy::{Occupancy, Signs};
use serde::Serialize;

use super::Reading;
use super::recent::{Recent, Row};
use crate::explain::printable;

pub(super) type Counts = Vec<(String, u64)>;

#[derive(Default, Serialize)]
pub(super) struct Snapshot {
    pub phase: &'static str,
    pub seconds: f64,
    pub inputs: Option<u64>,
    pub rows: u64,
    pub inputs_per_second: Option<f64>,
    pub rows_per_second: f64,
    pub streams: Counts,
    /// These four are empty where the switch's counters cannot be read.
    pub events: Counts,
    pub matches: Counts,
    pub packets: Counts,
    pub overflow: Counts,
    pub stores: Vec<Store>,
    /// By pattern: the keys that have not begun, and then those in each state.
    pub states: Vec<(String, Vec<u64>)>,
    /// Why there are no stores and no states.
    pub note: String,
    pub lost: Counts,
    pub losses: Vec<String>,
    pub latest: Vec<Row>,
}

#[derive(Serialize)]
pub(super) struct Store {
    pub name: String,
    pub slots: u64,
    /// None if each key has a slot for ever.
    pub used: Option<u64>,
    pub on_host: Option<u64>,
}

/// Several statements may write one stream, and Prometheus refuses two series with the same labels.
fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> impl Iterator<Item = String> {
    let mut taken = HashSet::new();
    names.enumerate().map(move |(index, name)| {
        let mut name = printable(name);
        while !taken.insert(name.clone()) {
            name += &format!(" #{}", index + 1);
        }
        name
    })
}

fn counts<'a>(names: impl Iterator<Item = &'a String>, counts: &[u64]) -> Counts {
    distinct(names).zip(counts.iter().copied()).collect()
}

impl Snapshot {
    pub(super) fn of(
        query: &Query,
        reading: &Reading,
        occupancy: &Result<Occupancy, String>,
        recent: &mut Recent,
    ) -> Self {
        let (plan, summary) = (&query.plan, &reading.summary);
        let (patterns, stores) = (|| plan.patterns().map(|one| &one.name), || plan.stores.iter().map(|one| &one.name));
        let lost = [
            ("rows", summary.faults.values().sum()),
            ("input frames", summary.lost_frames),
            ("result words", summary.lost_words),
            ("refused packets", summary.refused_packets),
            ("records from the future", summary.records_ahead),
            ("packets cut short", summary.undecided),
            ("unread frames", summary.unread_frames),
            ("replays behind the clock", summary.replays_behind),
            ("frames dropped by the kernel", reading.dropped),
        ];
        let losses = summary.losses(query).into_iter().chain(reading.troubles.iter().cloned());
        let mut snapshot = Self {
            inputs: reading.inputs,
            rows: summary.rows,
            streams: counts(plan.outputs.iter().map(|output| &output.name), &recent.counts),
            lost: lost.map(|(what, count)| (what.into(), count)).into(),
            losses: losses.map(|loss| Vec::from_iter(loss.lines().map(printable)).join("\n")).collect(),
            latest: recent.latest(),
            note: occupancy.as_ref().err().cloned().unwrap_or_default(),
            ..Self::default()
        };
        if reading.has_counters {
            snapshot.events = counts(plan.predicates.iter().map(|predicate| &predicate.name), &summary.events);
            snapshot.matches = counts(patterns(), &summary.matches);
            snapshot.packets = counts(Tally::ALL.map(|(_, name)| name.to_owned()).iter(), &summary.tally);
            snapshot.overflow = counts(stores(), &summary.overflow);
        }
        if let Ok(occupancy) = occupancy {
            snapshot.states = distinct(patterns()).zip(occupancy.states.iter().cloned()).collect();
            for (store, name) in query.plan.stores.indices().zip(distinct(stores())) {
                let known = |keys: &[u64]| (!Signs::of(&query.lowered, store).marks.is_empty()).then(|| keys[store]);
                let slots = query.lowered.layout.stores[store].slots * occupancy.switches;
                snapshot.stores.push(Store {
                    name,
                    slots,
                    used: known(&occupancy.in_switch),
                    on_host: known(&occupancy.on_host),
                });
            }
        }
        snapshot
    }

    /// From the counts as they were so long ago.
    pub(super) fn set_rates(&mut self, ago: Duration, inputs: u64, rows: u64) {
        let rate = |now: u64, then: u64| now.saturating_sub(then) as f64 / ago.as_secs_f64().max(1e-6);
        (self.inputs_per_second, self.rows_per_second) =
            (self.inputs.map(|now| rate(now, inputs)), rate(self.rows, rows));
    }
}
