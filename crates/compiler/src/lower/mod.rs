//! A plan to two pipelines: one for the switch, and one with growing state for the keys that overflow to the host.
//!
//! Each operator writes its own statements and then those of its consumers, so a row runs down as nested blocks.

mod accumulators;
mod analysis;
mod cells;
mod chip;
mod commands;
mod division;
mod frames;
mod guards;
mod hand_over;
mod history;
mod host;
mod joins;
mod multibyte;
mod operators;
mod order;
mod parser;
mod passes;
mod patterns;
mod prefixes;
mod repeat;
mod routes;
mod scanner;
mod settings;
mod sketches;
mod store;
mod values;
mod window;

use std::collections::{BTreeMap, HashMap};
use std::ops::{Deref, DerefMut};

use p4cep_ir::diagnostic::Result;
use p4cep_ir::pipeline::{self, Builder, CounterId, Entries, Expr, Pipeline, RegisterId, ReportId, Statement};
use p4cep_ir::target::{Target, TargetName};
use p4cep_lang::plan::{self, OperatorId, Plan, StoreId};

use analysis::Analysis;
pub use cells::Piece;
pub use chip::Fitted;
pub use frames::{Input, Tally};
pub use passes::END_OF_TIME;
pub use routes::FIRST_PORT_SESSION;
pub use settings::Settings;

pub const DEFAULT_SLOTS: u64 = 65_536;
pub const MAX_SLOTS: u64 = 1 << 26;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Options {
    /// For the keys of each statement that keeps state.
    pub slots: u64,
    /// The rows that each table's data has, where it is at hand, so that the table is made large enough.
    pub table_rows: BTreeMap<String, u64>,
    #[serde(default)]
    pub target: TargetName,
}

impl Default for Options {
    fn default() -> Self {
        Self { slots: DEFAULT_SLOTS, table_rows: BTreeMap::new(), target: TargetName::default() }
    }
}

/// What a report tells the host. Its values are listed in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    /// Each column, after a null flag if it may be null.
    Output(usize),
    /// A row for the host to take on from this `Enter` or `Join`: the clock, then the columns that are still needed.
    Spill(OperatorId),
    /// The operator, and the `Fault`.
    Fault,
    /// The sender, the sequence number that was due, and the one that came.
    Gap,
    /// The frame's `Kind`, its argument, and the clock.
    Answer,
    /// The hash, and the text.
    Name,
    /// A packet that was not taken: the `Input` that says why, or `Segment` for one that a cut left undecided.
    Refused,
    /// The register, the index, and the value.
    Probe,
    /// 0 when state starts to move to the host, and 1 when all of it has.
    HandOver,
    /// The index, and the value.
    Cell(RegisterId),
    /// From a chip, work for the host that needs no state there. For a time window: 0, its number, the key, and the
    /// aggregates. For arithmetic that the chip lacks: 0, and the columns that are still needed.
    Unfinished(OperatorId),
    /// A frame with more headers than a chip's parser follows.
    Unread,
}

#[derive(Debug)]
pub struct Lowered {
    pub switch: Pipeline,
    pub host: Pipeline,
    /// By table. The tables of the query are empty until their data is loaded, and `settings` until the program is.
    pub entries: Vec<Entries>,
    /// By report.
    pub meanings: Vec<Meaning>,
    pub layout: Layout,
}

/// Where the control plane and the host find things in the pipelines.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub settings: pipeline::TableId,
    /// The parts of the settings that reports need, by name.
    pub settings_parts: Vec<(&'static str, Expr)>,
    /// The names and types of the outputs.
    pub signature: String,
    /// For each table of the plan.
    pub data_tables: Vec<pipeline::TableId>,
    /// Whether any packet predicate tests fields.
    pub guarded: bool,
    /// Indexed by `Tally`.
    pub tally: CounterId,
    /// Indexed by predicate, from 1. Segments that satisfy none count at 0.
    pub events: Option<CounterId>,
    /// Indexed as `Plan::patterns`.
    pub matches: CounterId,
    /// Indexed by store.
    pub overflow: CounterId,
    /// Indexed by store: the time until which the host has state of its keys.
    pub on_host_until: RegisterId,
    pub clock: Option<RegisterId>,
    pub next_due: Option<RegisterId>,
    /// Nanoseconds from 1970 to the start of the switch.
    pub utc_offset: Option<RegisterId>,
    pub stores: Vec<StoreLayout>,
    /// For each pattern, its store and the bits that hold its positions, from the lowest.
    pub patterns: Vec<(StoreId, Vec<Piece>)>,
    /// For each source, the number that its packets carry.
    pub record_layouts: Vec<u32>,
    pub records_per_pass: Vec<usize>,
    pub chip: Option<Fitted>,
}

#[derive(Clone, Debug, Default)]
pub struct StoreLayout {
    pub slots: u64,
    /// Whether keys are hashed to buckets of slots, so that they can overflow.
    pub hashed: bool,
    pub ways: u64,
    /// A copy of each slot's key in cells that the control plane can read, from the lowest bits.
    pub key: Vec<Piece>,
    /// The time from which each slot is free.
    pub expiry: Option<RegisterId>,
}

/// `source` is the query text, which the comments quote.
pub fn lower(plan: &Plan, source: &str, options: &Options) -> Result<Lowered> {
    let target = options.target.target();
    if let Some(chip) = &target.chip {
        return chip::lower(plan, source, target, chip, options);
    }
    let analysis = Analysis::of(plan, target, options, Default::default())?;
    let mut switch = Lowering::new(plan, source, target, &analysis);
    switch.declare(options)?;
    let mut host = Lowering { on_host: true, ..switch.clone() };
    switch.switch_pipeline();
    host.host_pipeline();
    let Lowering { builder, entries, meanings, layout, .. } = switch;
    Ok(Lowered { switch: builder.finish(), host: host.builder.finish(), entries, meanings, layout })
}

/// Tables, registers and reports are declared once, before this is cloned for the host, so both number them alike.
#[derive(Clone)]
struct Lowering<'a> {
    builder: Builder,
    plan: &'a Plan,
    source: &'a str,
    target: &'a Target,
    analysis: &'a Analysis,
    on_host: bool,
    entries: Vec<Entries>,
    meanings: Vec<Meaning>,
    layout: Layout,
    passes: passes::Passes,
    frames: Option<frames::Frames>,
    scanner: Option<scanner::Scan>,
    stores: Vec<store::Slots>,
    states: HashMap<OperatorId, operators::State>,
    tables: Vec<joins::DataTable>,
    sketch: sketches::SketchTables,
    routes: Option<routes::Routes>,
    /// Set by the expressions that are being worked out, if they fail.
    fault: Option<Expr>,
    /// For a chip's own pipeline, and not its host's.
    chip: Option<chip::OnChip<'a>>,
}

impl Deref for Lowering<'_> {
    type Target = Builder;
    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Lowering<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl<'a> Lowering<'a> {
    fn new(plan: &'a Plan, source: &'a str, target: &'a Target, analysis: &'a Analysis) -> Self {
        let mut builder = Builder::default();
        Self {
            passes: passes::Passes::new(&mut builder),
            builder,
            plan,
            source,
            target,
            analysis,
            on_host: false,
            entries: Vec::new(),
            meanings: Vec::new(),
            layout: Layout::default(),
            frames: None,
            scanner: None,
            stores: Vec::new(),
            states: HashMap::new(),
            tables: Vec::new(),
            sketch: Default::default(),
            routes: None,
            fault: None,
            chip: None,
        }
    }

    fn declare(&mut self, options: &Options) -> Result<()> {
        for (index, output) in self.plan.outputs.iter().enumerate() {
            self.declare_report(Meaning::Output(index), &output.name, values::widths(&output.columns));
            for column in &output.columns {
                let scale = if let plan::Type::Number(number) = column.ty { number.scale } else { 0 };
                self.layout.signature +=
                    &format!("{}.{}: {} {scale}\n", output.name, column.name, column.ty.describe());
            }
        }
        self.declare_frames();
        self.declare_globals();
        if self.target.chip.is_none() {
            self.declare_scanner()?;
        }
        self.declare_tables(options);
        self.declare_stores();
        self.declare_operators();
        if self.target.chip.is_some() {
            self.declare_for_chip();
            return Ok(());
        }
        self.declare_hand_over();
        self.declare_routes()
    }

    fn declare_report(&mut self, meaning: Meaning, name: &str, widths: Vec<u32>) {
        let name = self.name(&format!("{name}_report"));
        self.pipeline.reports.push(pipeline::Report { name, widths });
        self.meanings.push(meaning);
    }

    fn report_id(&self, meaning: Meaning) -> ReportId {
        self.meanings.iter().position(|known| *known == meaning).expect("reports are declared first")
    }

    fn report(&mut self, meaning: Meaning, values: Vec<Expr>) {
        let report = self.report_id(meaning);
        self.push(Statement::Report(report, values));
    }

    fn declare_table(&mut self, table: pipeline::Table, entries: Vec<pipeline::Entry>) -> pipeline::TableId {
        self.entries.push(Entries::Listed(entries));
        self.table(table)
    }

    fn block(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Statement> {
        let outer = self.open();
        write(self);
        self.close(outer)
    }

    fn when(&mut self, test: impl Into<Expr>, yes: impl FnOnce(&mut Self)) {
        self.either(test, yes, |_| {});
    }

    fn either(&mut self, test: impl Into<Expr>, yes: impl FnOnce(&mut Self), no: impl FnOnce(&mut Self)) {
        let test = test.into();
        let yes = if test.is_always_zero() { Vec::new() } else { self.block(yes) };
        let no = if (!&test).is_always_zero() { Vec::new() } else { self.block(no) };
        self.branch(test, yes, no);
    }

    /// Runs the first block whose test holds.
    fn first_of(&mut self, cases: Vec<(Expr, Vec<Statement>)>) {
        let chain = cases
            .into_iter()
            .rev()
            .fold(Vec::new(), |later, (test, block)| self.block(|this| this.branch(test, block, later)));
        self.extend(chain);
    }

    /// Writes statements as a control block of their own.
    fn section(&mut self, name: &str, comment: &str, write: impl FnOnce(&mut Self)) {
        let body = self.block(write);
        if !body.is_empty() {
            let routine = self.routine(name, comment, body);
            self.push(Statement::Call(routine));
        }
    }

    /// Points back to a clause of the query.
    fn quote(&self, span: p4cep_ir::diagnostic::Span) -> String {
        span.quoted(self.source)
    }

    fn columns(&self, stream: plan::StreamId) -> &'a [plan::Column] {
        &self.plan.streams[stream].columns
    }
}
