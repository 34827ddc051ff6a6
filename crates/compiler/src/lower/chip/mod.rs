//! Lowering for a chip with stages. Filters, projections and joins are as for any switch. What differs is here: state
//! that an ALU changes in one touch, tables in place of multiplying, and further passes that later packets overtake.

mod arithmetic;
mod attempts;
mod frames;
mod history;
mod limits;
mod merges;
mod order;
mod parser;
mod patterns;
mod repeat;
mod scanner;
mod segments;
mod store;
mod tickets;
mod time;
mod totals;
mod window;

use std::collections::{BTreeMap, HashMap};

use p4cep_ir::diagnostic::{Diagnostic, Span};
use p4cep_ir::pipeline::{Case, Expr, Place, RegisterId, Stateful, Statement, id};
use p4cep_lang::plan::{OperatorId, OperatorKind, StoreId, StreamId};

use super::cells::Cells;
use super::values::{Bits, Row, flatten};
use super::{Lowering, Meaning};
pub use arithmetic::{Operand, low_bits};
pub use attempts::lower;
use scanner::Scanning;
pub use store::{cells_per_slot, with_other_clients};
pub use window::bias;

/// What a fitted program can do, for its resource report.
#[derive(Clone, Debug, Default)]
pub struct Fitted {
    /// The tables that scan, and the bytes that each takes.
    pub scan: Option<(usize, usize)>,
    /// Whether some state takes a second pass to write.
    pub writes_back: bool,
    /// The queues in which packets wait their turn. 0 if none ever waits.
    pub queues: u64,
    /// The stores that the host keeps whole: it writes some of the rows that feed them, or they are too large.
    pub hosted: Vec<StoreId>,
    /// Those of them that hold a pattern too large for the chip.
    pub too_large: Vec<StoreId>,
    /// The slots of a statement, if those that were asked for do not fit.
    pub fewer_slots: Option<u64>,
    /// The operators whose arithmetic the host does, as the rows come out.
    pub unfinished: Vec<OperatorId>,
    /// Whether some rows take a pass for each step of a `repeat`.
    pub repeats: bool,
    /// For `packets`: the slots for IPv4 clients, and for IPv6 clients and for host names each.
    pub pools: Option<(u64, u64)>,
}

/// One way to build the program. Later ones give up something in order to fit.
#[derive(Clone, Copy)]
struct Attempt {
    scan_tables: usize,
    writes_back: bool,
}

#[derive(Clone)]
pub struct OnChip<'a> {
    attempt: Attempt,
    scanning: Option<&'a Scanning>,
    /// The first thing that the chip cannot do.
    refusal: Option<Diagnostic>,
    clause: Span,
    /// Set when a row goes to the host.
    pub spilled: Expr,
    /// By store: whether the key of the current row starts afresh.
    fresh: HashMap<StoreId, Expr>,
    /// By operator and pattern: a bit for each slot, which is cleared when its key starts afresh.
    started: HashMap<(OperatorId, usize), Cells>,
    claims: Vec<store::Claim>,
    arrivals: BTreeMap<OperatorId, window::Arrival>,
    merges: BTreeMap<StreamId, (Expr, Row)>,
    functions: HashMap<String, super::accumulators::Lookup>,
    /// Products, each with its two factors.
    multiples: Vec<(Expr, Expr, u64)>,
    event: Option<patterns::Event>,
    repeats: BTreeMap<OperatorId, repeat::Steps>,
    /// For each `repeat`, what it carries into its first step.
    first_carried: HashMap<OperatorId, Vec<Expr>>,
    /// `coalesce` with 0 need not test these, which saves the registers that tell whether they are null.
    zero_if_null: Vec<Bits>,
}

/// The pieces of a value that the chip's fields hold, from the lowest. The last is widened to a field's size.
fn limbs(value: &Expr, signed: bool) -> Vec<Expr> {
    let limb = |low: u32| {
        let width = (value.width - low).min(32);
        value.slice(low, width).resized(width.next_power_of_two().max(8), signed)
    };
    (0..value.width).step_by(32).map(limb).collect()
}

fn joined(limbs: &[Expr]) -> Expr {
    Expr::concat(limbs.iter().rev().cloned())
}

fn case(test: impl Into<Expr>, write: impl Into<Option<Expr>>, output: impl Into<Option<Expr>>) -> Case {
    Case { test: test.into(), write: write.into(), output: output.into() }
}

fn otherwise(write: impl Into<Option<Expr>>, output: impl Into<Option<Expr>>) -> Case {
    case(Expr::truth(true), write, output)
}

impl<'a> Lowering<'a> {
    fn on_chip(&mut self) -> &mut OnChip<'a> {
        self.chip.as_mut().expect("the target is a chip")
    }

    fn refuse(&mut self, cause: &str, remedy: &str) {
        let (chip, state) = (self.target.chip.as_ref().expect("the target is a chip"), self.on_chip());
        state.refusal.get_or_insert(chip.refusal(state.clause, cause, remedy));
    }

    /// Notes a value of the store that is null only while nothing has been written, which leaves it zero.
    pub fn starts_as_zero(&mut self, store: StoreId, bits: Bits) -> Bits {
        if let Some(chip) = self.chip.as_mut().filter(|_| self.analysis.timeouts[store].is_none()) {
            chip.zero_if_null.push(bits.clone());
        }
        bits
    }

    pub fn note_copy(&mut self, original: &Bits, copy: &Bits) {
        if self.is_zero_if_null(original) {
            self.on_chip().zero_if_null.push(copy.clone());
        }
    }

    pub fn is_zero_if_null(&self, bits: &Bits) -> bool {
        self.chip.as_ref().is_some_and(|chip| chip.zero_if_null.contains(bits))
    }

    /// Marks statements as serving a clause, which is where an error about them points.
    pub fn in_clause(&mut self, span: Span, write: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.on_chip().clause, span);
        let body = self.block(write);
        self.push(Statement::Clause(span, body));
        self.on_chip().clause = outer;
    }

    /// One touch of a register by its ALU. The cases give `result` its value.
    fn alu(&mut self, register: RegisterId, index: &Expr, result: &Expr, cases: impl FnOnce(&Expr) -> Vec<Case>) {
        let width = self.pipeline.registers[register].width;
        let cell = self.local("cell", width);
        let stateful =
            Stateful { register, index: index.clone(), cell: id(&cell), result: Some(id(result)), cases: cases(&cell) };
        self.push(Statement::Stateful(stateful));
    }

    /// Declares a register, touches it, and gives the result.
    fn touch(
        &mut self,
        name: &str,
        comment: &str,
        (width, size): (u32, u64),
        index: &Expr,
        cases: impl FnOnce(&Expr) -> Vec<Case>,
    ) -> Expr {
        let register = self.register(name, comment, width, size);
        let result = self.local(&format!("old_{name}"), width);
        self.alu(register, index, &result, cases);
        result
    }

    /// A byte that is 0 unless a step sets it. So a test of it needs none of that step's conditions.
    fn flag(&mut self, name: &str) -> Expr {
        self.field(name, 8, Place::Metadata)
    }

    pub fn operate_on_chip(&mut self, id: OperatorId, row: &Row) {
        match &self.plan.operators[id].kind {
            OperatorKind::Project(_) | OperatorKind::Filter(_) if self.meanings.contains(&Meaning::Unfinished(id)) => {
                let columns =
                    self.needed_columns(self.plan.operators[id].input).map(|(index, column)| (column, &row[index]));
                self.report(Meaning::Unfinished(id), [vec![Expr::zero(64)], flatten(columns)].concat());
                self.layout.chip.as_mut().expect("the target is a chip").unfinished.push(id);
            }
            OperatorKind::Repeat(repeat) => self.begin_repeat(id, repeat, row),
            OperatorKind::Carry { next, .. } => self.carry_on_chip(id, next, row),
            OperatorKind::Classify(_) => self.classify_on_chip(id, row),
            OperatorKind::Enter { store, keys } => self.enter_on_chip(id, *store, keys, row),
            OperatorKind::MarkRepeats { store } => self.mark_repeats_on_chip(id, *store, row),
            OperatorKind::Match { store, patterns } => self.match_on_chip(id, *store, patterns, row),
            OperatorKind::History(history) => self.history_on_chip(id, history, row),
            OperatorKind::Accumulate { store, aggregates, close } => {
                self.accumulate_on_chip(id, *store, aggregates, close.as_ref(), row)
            }
            _ => self.operate(id, row),
        }
    }
}
