//! What every part of lowering writes through: the builder, and what has been declared for the whole query.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use p4cep_ir::diagnostic::Span;
use p4cep_ir::ids::IndexVec;
use p4cep_ir::pipeline;
use p4cep_ir::pipeline::{Builder, Entries, Expr, RegisterId, ReportId, Statement};
use p4cep_ir::target::Target;
use p4cep_lang::plan;
use p4cep_lang::plan::{Column, Plan, StoreId, StreamId};

use crate::lower::analysis::Analysis;
use crate::lower::frames::{Frames, Input, Tally, constant_name};
use crate::lower::operators::Operator;
use crate::lower::store::Slots;
use crate::lower::{Layout, Meaning};

/// A register of one cell, held in a field for the length of a pass.
#[derive(Clone)]
pub(super) struct Global {
    pub value: Expr,
    pub register: RegisterId,
}

pub(super) struct Context<'a, B> {
    pub builder: Builder,
    pub plan: &'a Plan,
    pub target: &'a Target,
    pub analysis: &'a Analysis<'a>,
    /// These three become those of [`crate::lower::Lowered`].
    pub entries: Vec<Entries>,
    pub meanings: IndexVec<ReportId, Meaning>,
    pub layout: Layout,
    pub frames: Option<Frames>,
    pub clock: Option<Global>,
    pub stores: IndexVec<StoreId, Slots>,
    /// As the plan numbers them.
    pub operators: Rc<[Operator<'a>]>,
    /// Set by the expressions that are being worked out, if they fail.
    pub fault: Option<Expr>,
    pub backend: B,
}

impl<B> Deref for Context<'_, B> {
    type Target = Builder;
    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl<B> DerefMut for Context<'_, B> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl<'a, B> Context<'a, B> {
    pub(super) fn new(analysis: &'a Analysis<'a>, builder: Builder, backend: B) -> Self {
        let (entries, meanings, layout, frames, clock, stores, operators, fault) = Default::default();
        let Analysis { plan, target, .. } = *analysis;
        Self {
            builder,
            plan,
            target,
            analysis,
            entries,
            meanings,
            layout,
            frames,
            clock,
            stores,
            operators,
            fault,
            backend,
        }
    }

    /// Starts another pipeline from what has been declared, so that both number registers, tables and reports alike.
    pub(super) fn fork<C>(&self, backend: C) -> Context<'a, C> {
        Context {
            entries: self.entries.clone(),
            meanings: self.meanings.clone(),
            layout: self.layout.clone(),
            frames: self.frames.clone(),
            clock: self.clock.clone(),
            stores: self.stores.clone(),
            operators: self.operators.clone(),
            ..Context::new(self.analysis, self.builder.clone(), backend)
        }
    }

    pub(super) fn frames(&self) -> &Frames {
        self.frames.as_ref().expect("they are declared first")
    }

    pub(super) fn bank(&self) -> Expr {
        self.frames().bank.clone()
    }

    pub(super) fn tally(&mut self, what: Tally) {
        let counter = self.layout.tally;
        self.push(Statement::Count(counter, Expr::zero(32).named(constant_name("TALLY", what), what as u64)));
    }

    pub(super) fn declare_report(&mut self, meaning: Meaning, name: &str, widths: Vec<u32>) {
        let name = self.name(&format!("{name}_report"));
        self.pipeline.reports.push(pipeline::Report { name, widths });
        self.meanings.push(meaning);
    }

    pub(super) fn report_id(&self, meaning: Meaning) -> ReportId {
        self.meanings.position(|known| *known == meaning).expect("reports are declared first")
    }

    pub(super) fn report(&mut self, meaning: Meaning, values: Vec<Expr>) {
        let report = self.report_id(meaning);
        self.push(Statement::Report(report, values));
    }

    pub(super) fn declare_table(&mut self, table: pipeline::Table, entries: Vec<pipeline::Entry>) -> pipeline::TableId {
        self.entries.push(Entries::Listed(entries));
        self.table(table)
    }

    pub(super) fn block(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Statement> {
        let outer = self.open();
        write(self);
        self.close(outer)
    }

    pub(super) fn when(&mut self, test: impl Into<Expr>, yes: impl FnOnce(&mut Self)) {
        self.either(test, yes, |_| {});
    }

    pub(super) fn either(&mut self, test: impl Into<Expr>, yes: impl FnOnce(&mut Self), no: impl FnOnce(&mut Self)) {
        let test = test.into();
        let yes = if test.is_always_zero() { Vec::new() } else { self.block(yes) };
        let no = if (!&test).is_always_zero() { Vec::new() } else { self.block(no) };
        self.branch(test, yes, no);
    }

    /// Runs the first block whose test holds.
    pub(super) fn first_of(&mut self, cases: Vec<(Expr, Vec<Statement>)>) {
        let chain = cases
            .into_iter()
            .rev()
            .fold(Vec::new(), |later, (test, block)| self.block(|this| this.branch(test, block, later)));
        self.extend(chain);
    }

    /// Writes statements as a control block of their own.
    pub(super) fn section(&mut self, name: &str, comment: &str, write: impl FnOnce(&mut Self)) {
        let body = self.block(write);
        if !body.is_empty() {
            let routine = self.routine(name, comment, body);
            self.push(Statement::Call(routine));
        }
    }

    /// Names statements that the P4 text makes a control if they lie deep.
    pub(super) fn group(&mut self, name: &str, write: impl FnOnce(&mut Self)) {
        let body = self.block(write);
        self.push_section(name, body);
    }

    /// Points back to a clause of the query.
    pub(super) fn quote(&self, span: Span) -> String {
        span.quoted(self.analysis.source)
    }

    pub(super) fn columns(&self, stream: plan::StreamId) -> &'a [plan::Column] {
        &self.plan.streams[stream].columns
    }

    pub(super) fn can_spill(&self, store: StoreId) -> bool {
        self.stores[store].hashed.is_some() || self.analysis.movable.contains(&store)
    }

    pub(super) fn slot(&self, store: StoreId) -> Expr {
        self.stores[store].current.clone().expect("`Enter` comes first").0
    }

    pub(super) fn key(&self, store: StoreId) -> Vec<Expr> {
        self.stores[store].current.clone().expect("`Enter` comes first").1
    }

    pub(super) fn needed_columns(&self, stream: StreamId) -> impl Iterator<Item = (usize, &'a Column)> + use<'a, B> {
        let needed = &self.analysis.needed[stream];
        self.columns(stream).iter().enumerate().filter(move |&(index, _)| needed[index])
    }

    pub(super) fn with_current(&mut self, store: StoreId, slot: Expr, key: Vec<Expr>, proceed: impl FnOnce(&mut Self)) {
        let outer = self.stores[store].current.replace((slot, key));
        proceed(self);
        self.stores[store].current = outer;
    }

    /// The capture cut the segment in its headers, or in a payload whose rest could have matched.
    pub(super) fn report_undecided(&mut self) {
        self.report(Meaning::Refused, vec![Expr::constant(Input::Segment.code(), 32)]);
    }

    pub(super) fn clock(&self) -> Expr {
        self.clock.as_ref().map_or(Expr::zero(64), |clock| clock.value.clone())
    }
}
