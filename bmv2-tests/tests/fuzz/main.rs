//! Seeded mutation of everything that comes from outside. `P4CEP_MORE_SEEDS=N` adds N rounds to each search.

mod frames;
mod mutate;
mod order;
mod queries;
mod readers;
mod reports;
mod scanner;
mod threads;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use anyhow::Result;
use fastrand::Rng;
use p4cep::{Query, Settings};
use p4cep_bmv2_tests::{Case, UNSORTED, random_packets, random_records};
use p4cep_ir::target::TargetName;
use p4cep_lang::plan::InputKind;
use p4cep_runtime::host::Summary;
use p4cep_runtime::output::RowSink;
use p4cep_runtime::run::feed::Feed;
use p4cep_runtime::run::tables::TableData;
use p4cep_runtime::run::{Engine, inputs};

/// Runs the rounds, each of which tells whether its case reached what is being tested. A quarter of them must.
fn search(rounds: u64, round: impl Fn(u64, &mut Rng) -> bool + Sync) {
    let rounds = rounds + std::env::var("P4CEP_MORE_SEEDS").map_or(0, |more| more.parse().expect("a number of seeds"));
    let outcome = |seed| catch_unwind(AssertUnwindSafe(|| round(seed, &mut Rng::with_seed(!seed)))).ok();
    let outcomes = p4cep::with_deep_stack(|| Vec::from_iter((0..rounds).map(outcome)));
    let failed = Vec::from_iter((0..).zip(&outcomes).filter(|(_, outcome)| outcome.is_none()).map(|(seed, _)| seed));
    assert_eq!(failed, [0u64; 0], "these seeds failed");
    let reached = outcomes.iter().filter(|&&outcome| outcome == Some(true)).count();
    assert!(4 * reached > outcomes.len(), "only {reached} of {rounds} rounds tested anything");
}

fn random_case(seed: u64) -> Case {
    if seed.is_multiple_of(2) { random_packets::case(seed) } else { random_records::case(seed) }
}

/// Rows in the order in which they came, each after its output.
#[derive(Debug, Default, PartialEq)]
struct Rows(Vec<(usize, Vec<u64>)>);

impl RowSink for Rows {
    fn row(&mut self, output: usize, words: &[u64]) {
        self.0.push((output, words.into()));
    }
}

#[derive(Debug, PartialEq)]
struct Outcome {
    rows: Rows,
    summary: Summary,
    read: u64,
    damage: Option<String>,
}

impl Outcome {
    /// What engines must agree on.
    fn essence(mut self) -> (impl PartialEq + std::fmt::Debug + use<>, Rows) {
        self.rows.0.sort_unstable();
        ((self.damage, self.read, self.summary.events, self.summary.faults), self.rows)
    }
}

struct Compiled {
    query: Query,
    tables: TableData,
    streams: Vec<(String, InputKind, PathBuf)>,
    _folder: tempfile::TempDir,
}

impl Compiled {
    fn new(case: &Case, slots: u64) -> Result<Self> {
        Self::for_target(case, slots, TargetName::Bmv2)
    }

    fn for_target(case: &Case, slots: u64, target: TargetName) -> Result<Self> {
        let (folder, mut arguments) = (tempfile::tempdir()?, Vec::new());
        for (number, (name, bytes)) in case.inputs.iter().enumerate() {
            let path = folder.path().join(number.to_string());
            std::fs::write(&path, bytes)?;
            arguments.push(PathBuf::from(format!("{name}={}", path.display())));
        }
        let known = p4cep_lang::plan::inputs(&p4cep_lang::syntax::parse(&case.query)?);
        let (mut inputs, mut settings) = (inputs::bind(&arguments, &known, |_| false)?, Settings::default());
        (settings.options.slots, settings.bindings.samples) = (slots, inputs::samples(&mut inputs, false)?);
        settings.options.target = target;
        let query = Query::compile("query.cep", &case.query, settings)?;
        let tables = TableData::read(&query, &inputs)?;
        inputs.retain(|input| input.kind != InputKind::Table);
        let streams = inputs.into_iter().map(|input| (input.name, input.kind, input.path)).collect();
        Ok(Self { query, tables, streams, _folder: folder })
    }

    fn feed(&self, part_bytes: Option<u64>) -> Feed {
        let inputs = self.streams.iter().map(|(name, kind, path)| inputs::Input::new(name, *kind, path));
        Feed { part_bytes, ..Feed::of(inputs.collect()) }
    }

    fn run(&self, engine: Engine, part_bytes: Option<u64>) -> Outcome {
        self.run_feed(engine, Feed { sorts: !self.query.source.contains(UNSORTED), ..self.feed(part_bytes) })
    }

    fn run_feed(&self, engine: Engine, feed: Feed) -> Outcome {
        let mut rows = Rows::default();
        let run = p4cep_runtime::run::run(&self.query, engine, feed, &self.tables, &mut rows, || {});
        let run = run.unwrap_or_else(|error| panic!("{}\n{error:#}", self.query.source));
        Outcome { rows, summary: run.summary, read: run.read, damage: run.damage.map(|damage| damage.to_string()) }
    }

    /// Holds the built-in switch against the reference, and tells whether there were rows.
    fn agrees(&self) -> bool {
        let [expected, got] = [Engine::Reference, Engine::Embedded].map(|engine| self.run(engine, None));
        // A chip says so if it cannot follow a frame.
        if got.summary.unread_frames > 0 {
            return false;
        }
        let has_rows = !expected.rows.0.is_empty();
        let [got, expected] = [got, expected].map(Outcome::essence);
        assert_eq!(got.0, expected.0, "{}", self.query.source);
        assert!(got.1 == expected.1, "the rows differ on:\n{}", self.query.source);
        has_rows
    }
}
