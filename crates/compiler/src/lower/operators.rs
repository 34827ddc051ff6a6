//! Sends a row to the consumers of its stream, and lowers the operators that need little or no state.

use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{self, OperatorId, OperatorKind, StoreId, StreamId};

use super::accumulators::Accumulators;
use super::cells::Cells;
use super::values::{Bits, Row, flatten};
use super::{Lowering, Meaning, history, joins, patterns, repeat, window};

/// The registers and fields of one operator.
#[derive(Clone)]
pub enum State {
    Segments(Cells),
    Match(Vec<patterns::Group>),
    History(history::Rows),
    Accumulate(Accumulators, Cells),
    Window(Box<window::Windows>),
    Remember(Cells),
    Detour(joins::Detour),
    Repeat(repeat::Queue),
}

/// Where an error about the operator points.
fn clause_of(operator: &plan::Operator) -> p4cep_ir::diagnostic::Span {
    if matches!(operator.kind, OperatorKind::Filter(_)) { operator.span_of(0) } else { operator.span }
}

impl Lowering<'_> {
    pub fn declare_operators(&mut self) {
        let patterns = self.plan.patterns().count();
        self.layout.matches = self.counter("matches", "Rows written by each pattern.", patterns.max(1));
        for (id, operator) in self.plan.operators.iter().enumerate() {
            let state = match &operator.kind {
                OperatorKind::MarkRepeats { store } => State::Segments(self.declare_segments(*store)),
                OperatorKind::Match { store, patterns } => State::Match(self.declare_patterns(*store, patterns)),
                OperatorKind::History(history) => State::History(self.declare_history(operator, history)),
                OperatorKind::Accumulate { store, aggregates, .. } => {
                    let accumulators = self.accumulators(operator, aggregates, false);
                    let parts = [accumulators.parts(), vec![("started".into(), 1)]].concat();
                    State::Accumulate(
                        accumulators,
                        self.head_cells(*store, self.target.max_width, "totals", "Aggregates so far.", &parts),
                    )
                }
                OperatorKind::Window(window) => State::Window(self.declare_window(operator, window).into()),
                OperatorKind::Remember { store, keys } => State::Remember(self.declare_latest(operator, *store, keys)),
                OperatorKind::Repeat(_) => State::Repeat(self.declare_queue(operator)),
                _ => continue,
            };
            self.states.insert(id, state);
        }
    }

    pub fn send(&mut self, stream: StreamId, row: &Row) {
        if self.waits_to_merge(stream, row) {
            return;
        }
        for &consumer in &self.plan.streams[stream].consumers {
            let operator = &self.plan.operators[consumer];
            let is_rows_last_stop = matches!(operator.kind, OperatorKind::Output(_) | OperatorKind::Classify(_));
            if !self.plan.streams[stream].name.is_empty() && !is_rows_last_stop {
                let clause = self.quote(operator.span);
                self.comment(clause);
            }
            match self.chip {
                Some(_) => self.in_clause(clause_of(operator), |this| this.operate_on_chip(consumer, row)),
                None => self.operate(consumer, row),
            }
        }
    }

    /// Sends the row on from an operator, with the columns that it appends.
    pub fn pass_on(&mut self, operator: OperatorId, row: &Row, appended: Row) {
        let output = self.plan.operators[operator].output.expect("this operator writes a stream");
        self.send(output, &[row.clone(), appended].concat());
    }

    pub fn operate(&mut self, id: OperatorId, row: &Row) {
        let operator = &self.plan.operators[id];
        match (&operator.kind, self.states.get(&id).cloned()) {
            (OperatorKind::Filter(test), _) => self.guarded(
                id,
                test.can_fault(),
                |this| this.turns_out(test, true, row),
                |this, test| this.when(test, |this| this.pass_on(id, row, Vec::new())),
            ),
            (OperatorKind::Project(values), _) => self.project(id, values, row),
            (OperatorKind::Output(output), _) => {
                self.route(*output, row);
                self.report(Meaning::Output(*output), flatten(self.plan.outputs[*output].columns.iter().zip(row)));
            }
            (OperatorKind::Classify(_), _) => self.classify(id, row),
            (OperatorKind::Enter { store, keys }, _) => {
                let key = self.key_of(*store, keys, row);
                self.enter(id, *store, key, row, |this| this.pass_on(id, row, Vec::new()));
            }
            (OperatorKind::MarkRepeats { store }, Some(State::Segments(cells))) => {
                self.mark_repeats(id, *store, &cells, row)
            }
            (OperatorKind::Match { store, patterns }, Some(State::Match(groups))) => {
                groups.iter().for_each(|group| self.step_patterns(*store, patterns, group, row));
            }
            (OperatorKind::History(history), Some(State::History(rows))) => self.history(id, history, &rows, row),
            (OperatorKind::Accumulate { store, close, .. }, Some(State::Accumulate(accumulators, cells))) => {
                self.accumulate(id, *store, close.as_ref(), &accumulators, &cells, row);
            }
            (OperatorKind::Window(window), Some(State::Window(windows))) => {
                self.add_to_windows(id, window, &windows, row)
            }
            (OperatorKind::Remember { store, keys }, Some(State::Remember(cells))) => {
                self.remember(id, *store, keys, &cells, row)
            }
            (OperatorKind::Join { right, keys, outer }, _) => self.join(id, *right, keys, *outer, row),
            (OperatorKind::Repeat(repeat), Some(State::Repeat(queue))) => self.enqueue(id, repeat, &queue, row),
            (OperatorKind::Carry { step, next }, _) => self.carry(id, *step, next, row),
            _ => unreachable!("operators that keep state have declared it"),
        }
    }

    fn project(&mut self, id: OperatorId, values: &[plan::Expr], row: &Row) {
        let output = self.plan.operators[id].output.expect("a projection writes a stream");
        let columns = self.columns(output).iter().zip(&self.analysis.needed[output]);
        let evaluate = |this: &mut Self| {
            let column = |(part, (column, &needed)): (usize, (&plan::Column, &bool))| {
                let (value, mut result) = (&values[part], Bits::unused(column));
                let mut work_out = |this: &mut Self| {
                    if let Some(bits) =
                        (needed || value.can_fault()).then(|| this.evaluate(value, row)).filter(|_| needed)
                    {
                        result = this.kept(&column.name, bits);
                    }
                };
                match this.chip.is_some() && value.as_column().is_none() {
                    true => this.in_clause(this.plan.operators[id].span_of(part), work_out),
                    false => work_out(this),
                }
                result
            };
            columns.enumerate().map(column).collect()
        };
        self.guarded(id, values.iter().any(plan::Expr::can_fault), evaluate, |this, row| this.send(output, &row));
    }

    fn accumulate(
        &mut self,
        id: OperatorId,
        store: StoreId,
        close: Option<&plan::Expr>,
        accumulators: &Accumulators,
        cells: &Cells,
        row: &Row,
    ) {
        let slot = self.slot(store);
        let totals = self.load(cells, "totals", &slot);
        let (started, so_far) = totals.values.split_last().expect("there is a flag");
        let single = self.next_single(accumulators, row, &slot, so_far);
        let refill = |this: &mut Self, values: Vec<Expr>| {
            this.refill(cells, &totals, &[values, vec![Expr::truth(true)]].concat())
        };
        let merge = |this: &mut Self| {
            let merged = this.merge(accumulators, so_far, &single);
            refill(this, merged);
        };
        self.either(started, merge, |this| refill(this, single.clone()));
        self.store(cells, &slot, &totals.values);
        let results = self.results(accumulators, so_far);
        self.pass_on_at_close(id, close, row, results, |this| this.clear(cells, &slot));
    }

    /// Sends the row on with its aggregates, if it closes their window or there is none.
    pub fn pass_on_at_close(
        &mut self,
        id: OperatorId,
        close: Option<&plan::Expr>,
        row: &Row,
        results: Row,
        start_afresh: impl FnOnce(&mut Self),
    ) {
        let Some(close) = close else { return self.pass_on(id, row, results) };
        let whole = [row.clone(), results.clone()].concat();
        self.guarded(
            id,
            close.can_fault(),
            |this| this.turns_out(close, true, &whole),
            |this, closes| {
                this.when(closes, |this| {
                    start_afresh(this);
                    this.pass_on(id, row, results);
                });
            },
        );
    }
}
