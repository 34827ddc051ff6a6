//! Cases that every engine must agree on: a corpus of files, and seeded random queries with their input.

mod chips;
pub mod corpus;
pub mod random_for_chips;
pub mod random_packets;
pub mod random_records;
pub mod random_sql;
pub mod traffic;

use std::cell::RefCell;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use p4cep::{Query, Settings};
use p4cep_ir::target::TargetName;
use p4cep_lang::plan::InputKind;
use p4cep_runtime::host::Summary;
use p4cep_runtime::output::{Destination, Format, Printer, RowSink};
use p4cep_runtime::run::feed::Feed;
use p4cep_runtime::run::tables::TableData;
use p4cep_runtime::run::{Engine, inputs};

pub use chips::Kept;

/// A query with this comment gets its files unsorted, so that engines are compared on the disorder of a live link too.
pub const UNSORTED: &str = "-- The input is not sorted.";

/// A query and its input files, each under the name of its stream or table.
#[derive(Clone, Debug)]
pub struct Case {
    pub query: String,
    pub inputs: Vec<(String, Vec<u8>)>,
}

/// The rows as sorted JSON Lines, and the messages for what was lost.
#[derive(Debug, PartialEq)]
pub struct Answer {
    pub rows: Vec<String>,
    pub losses: Vec<String>,
}

#[derive(Clone, Default)]
struct Captured(Rc<RefCell<Cursor<Vec<u8>>>>);

impl Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Case {
    /// A chip stamps live packets itself, and `replay` sorts the others. So it takes them to be in time order.
    pub fn for_a_chip(mut self) -> Self {
        if self.inputs.iter().any(|(stream, _)| stream == "packets") {
            self.query = self.query.replace(UNSORTED, "");
        }
        self
    }

    /// Most random cases are left unsorted.
    pub fn unsorted_by(self, seed: u64) -> Self {
        if seed.is_multiple_of(5) { self } else { Self { query: format!("{}\n{UNSORTED}", self.query), ..self } }
    }

    /// Gives the answer, and the number of rows that overflowed to the host.
    pub fn run(&self, engine: Engine, slots: u64) -> Result<(Answer, u64)> {
        self.run_for(TargetName::Bmv2, engine, slots)
    }

    /// Writes the input files into the directory.
    fn compile(
        &self,
        target: TargetName,
        slots: u64,
        directory: &Path,
    ) -> Result<(Query, TableData, Vec<inputs::Input>)> {
        let mut arguments = Vec::new();
        for (number, (name, bytes)) in self.inputs.iter().enumerate() {
            let path = directory.join(number.to_string());
            std::fs::write(&path, bytes)?;
            arguments.push(PathBuf::from(format!("{name}={}", path.display())));
        }
        let known = p4cep_lang::plan::inputs(&p4cep_lang::syntax::parse(&self.query)?);
        let mut inputs = inputs::bind(&arguments, &known, |_| false)?;
        let mut settings = Settings::default();
        settings.options.target = target;
        (settings.options.slots, settings.bindings.samples) = (slots, inputs::samples(&mut inputs, false)?);
        let query = Query::compile("query.cep", &self.query, settings)?;
        let tables = TableData::read(&query, &inputs)?;
        Ok((query, tables, inputs))
    }

    pub fn write_bundle(&self, target: TargetName, directory: &Path) -> Result<Query> {
        p4cep::with_deep_stack(|| {
            let (query, tables, _) =
                self.compile(target, p4cep_compiler::lower::DEFAULT_SLOTS, tempfile::tempdir()?.path())?;
            p4cep_runtime::bundle::write(directory, &query, &tables).map(|_| query)
        })
    }

    pub fn run_for(&self, target: TargetName, engine: Engine, slots: u64) -> Result<(Answer, u64)> {
        self.run_with(target, slots, |query, tables, feed, sink| {
            let outcome = p4cep_runtime::run::run(query, engine, feed, tables, sink, || {})?;
            outcome.damage.map_or(Ok(outcome.summary), Err)
        })
    }

    fn run_with(
        &self,
        target: TargetName,
        slots: u64,
        run: impl FnOnce(&Query, &TableData, Feed, &mut dyn RowSink) -> Result<Summary> + Send,
    ) -> Result<(Answer, u64)> {
        p4cep::with_deep_stack(|| {
            let directory = tempfile::tempdir()?;
            let (query, tables, mut inputs) = self.compile(target, slots, directory.path())?;
            inputs.retain(|input| input.kind != InputKind::Table);
            let captured = Captured::default();
            let mut printer =
                Printer::new(&query.plan, Format::Jsonl, Destination::Stream(Box::new(captured.clone())))?;
            let feed = Feed { sorts: !self.query.contains(UNSORTED), ..Feed::of(inputs) };
            let summary = run(&query, &tables, feed, &mut printer)?;
            let mut rows =
                Vec::from_iter(std::str::from_utf8(captured.0.borrow().get_ref())?.lines().map(String::from));
            rows.sort_unstable();
            Ok((Answer { rows, losses: summary.losses(&query) }, summary.overflow.iter().sum()))
        })
    }

    /// Panics with the query and the first difference unless the engine gives this answer. Gives the overflow.
    #[track_caller]
    pub fn expect(&self, label: &str, engine: Engine, slots: u64, expected: &Answer) -> u64 {
        let context = format!("{label} on {engine:?} with {slots} slots:\n{}\n", self.query);
        expected.expect(&context, self.run(engine, slots))
    }

    /// As [`Self::expect`], with a chip's pipeline on the built-in switch. None if the query does not fit.
    #[track_caller]
    pub fn expect_on_chip(&self, label: &str, target: TargetName, slots: u64, expected: &Answer) -> Option<u64> {
        let context = format!("{label} for {target:?} with {slots} slots:\n{}\n", self.query);
        match self.run_for(target, Engine::Embedded, slots) {
            Err(error) if is_misfit(&error) => None,
            ran => Some(expected.expect(&context, ran)),
        }
    }
}

impl Answer {
    #[track_caller]
    pub fn expect(&self, context: &str, ran: Result<(Answer, u64)>) -> u64 {
        let (expected, (answer, overflow)) = (self, ran.unwrap_or_else(|error| panic!("{context}{error:#}")));
        let first_difference = (0..=answer.rows.len().max(expected.rows.len()))
            .find(|&row| answer.rows.get(row) != expected.rows.get(row));
        if let Some(row) = first_difference {
            let (got, wanted) = (answer.rows.get(row), expected.rows.get(row));
            panic!("{context}{} rows for {}; got {got:?}, expected {wanted:?}", answer.rows.len(), expected.rows.len());
        }
        assert_eq!(answer.losses, expected.losses, "{context}");
        overflow
    }
}

pub fn is_misfit(error: &anyhow::Error) -> bool {
    error.to_string().starts_with("this does not fit Tofino")
}

/// More seeds, for a longer search than CI makes.
pub fn lengthened(seeds: &std::ops::Range<u64>) -> std::ops::Range<u64> {
    let more: u64 = std::env::var("P4CEP_MORE_SEEDS").map_or(0, |more| more.parse().expect("a number of seeds"));
    seeds.start..seeds.end + more
}

/// Holds engines against the reference on the cases of these seeds, and checks that the cases were not trivial.
pub fn compare_with_reference(seeds: std::ops::Range<u64>, generate: fn(u64) -> Case, runs: &[(Engine, u64)]) {
    let (mut with_rows, mut with_overflow) = (0, 0);
    for seed in lengthened(&seeds) {
        let case = generate(seed);
        let (expected, _) =
            case.run(Engine::Reference, 1).unwrap_or_else(|error| panic!("seed {seed}:\n{}\n{error:#}", case.query));
        let overflow: u64 =
            runs.iter().map(|&(engine, slots)| case.expect(&format!("seed {seed}"), engine, slots, &expected)).sum();
        with_rows += usize::from(!expected.rows.is_empty());
        with_overflow += usize::from(overflow > 0);
    }
    assert!(
        3 * with_rows > seeds.clone().count() && 4 * with_overflow > seeds.count(),
        "{with_rows} had rows, {with_overflow} overflow"
    );
}
