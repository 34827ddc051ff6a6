//! `repeat`: the row waits in a register, and each further pass takes one step.

use p4cep_ir::pipeline::{Expr, Place};
use p4cep_lang::plan::{Column, Operator, OperatorId, OperatorKind, Repeat};

use super::Lowering;
use super::cells::Cells;
use super::operators::State;
use super::values::{Bits, Row, convert, flatten, parts, unflatten};

const STEP_BITS: u32 = 24;

#[derive(Clone)]
pub struct Queue {
    rows: Cells,
    /// For each row: the steps taken, and the carried values.
    progress: Cells,
    length: Expr,
    next: Expr,
}

impl<'a> Lowering<'a> {
    pub fn carried_columns(&self, repeat: &Operator) -> &'a [Column] {
        &self.columns(repeat.output.expect("`repeat` writes a stream"))[self.columns(repeat.input).len()..]
    }

    /// Some columns of the row that `reader` takes, in the types that `repeat` carries. A constant has a narrower one.
    pub fn carried_values(&self, repeat: OperatorId, reader: OperatorId, columns: &[usize], row: &Row) -> Vec<Expr> {
        let own = self.columns(self.plan.operators[reader].input);
        let carried = columns.iter().zip(self.carried_columns(&self.plan.operators[repeat]));
        carried.map(|(&column, carried)| convert(&row[column].value, own[column].ty, carried.ty)).collect()
    }

    /// A statement's operators are numbered together, so the nearest `repeat` before is this one's.
    pub fn repeat_of(&self, carry: OperatorId) -> OperatorId {
        let is_repeat = |id: &OperatorId| matches!(self.plan.operators[*id].kind, OperatorKind::Repeat(_));
        (0..carry).rfind(is_repeat).expect("`carry` ends a body")
    }

    pub fn declare_queue(&mut self, operator: &Operator) -> Queue {
        let size = self.analysis.paths[operator.input];
        let carried = self.carried_columns(operator);
        let row = parts(self.needed_columns(operator.input).map(|(_, column)| column));
        let progress = [vec![("step".into(), STEP_BITS)], parts(carried)].concat();
        Queue {
            rows: self.cells("repeat_row", "Rows that are taking further passes.", &row, size),
            progress: self.cells("repeat_progress", "Their steps so far, and their carried values.", &progress, size),
            length: self.field("repeats_queued", 16, Place::Carried),
            next: self.field("repeats_done", 16, Place::Carried),
        }
    }

    fn queue(&self, id: OperatorId) -> (&Repeat, Queue) {
        match (&self.plan.operators[id].kind, &self.states[&id]) {
            (OperatorKind::Repeat(repeat), State::Repeat(queue)) => (repeat, queue.clone()),
            _ => unreachable!("only `repeat` has a queue"),
        }
    }

    pub fn has_queued(&self, id: OperatorId) -> Expr {
        self.queue(id).1.length.is_set()
    }

    pub fn enqueue(&mut self, id: OperatorId, repeat: &Repeat, queue: &Queue, row: &Row) {
        let values =
            flatten(self.needed_columns(self.plan.operators[id].input).map(|(index, column)| (column, &row[index])));
        self.store(&queue.rows, &queue.length, &values);
        let first = self.carried_values(id, id, &repeat.first, row);
        self.store(&queue.progress, &queue.length, &Vec::from_iter([Expr::zero(STEP_BITS)].into_iter().chain(first)));
        self.assign(&queue.length, &queue.length + 1);
    }

    pub fn step_repeat(&mut self, id: OperatorId) {
        let operator = &self.plan.operators[id];
        let (&Repeat { times, body, .. }, queue) = self.queue(id);
        self.section("repeat_step", &format!("One step of {}", self.quote(operator.span)), |this| {
            let columns = this.columns(operator.input);
            let mut stored = this.load(&queue.rows, "waiting", &queue.next).values.into_iter();
            let column = |(column, &needed)| if needed { unflatten(column, &mut stored) } else { Bits::unused(column) };
            let row: Row = columns.iter().zip(&this.analysis.needed[operator.input]).map(column).collect();
            let progress = this.load(&queue.progress, "progress", &queue.next).values;
            let (step, carried) = (&progress[0], Vec::from_iter(progress[1..].iter().cloned().map(Bits::of)));
            let dequeue = |this: &mut Self| {
                this.assign(&queue.next, &queue.next + 1);
                this.when(queue.next.equals(&queue.length), |this| {
                    [&queue.next, &queue.length].into_iter().for_each(|field| this.set(field, 0))
                });
            };
            let take_step = |this: &mut Self| {
                this.store(&queue.progress, &queue.next, &[&[step + 1], &progress[1..]].concat());
                let abandoned = this.variable("abandoned", Expr::truth(false));
                this.passes.abandoned = Some(abandoned.clone());
                let number = Bits::of(step.to(this.columns(body)[columns.len()].ty.bits()));
                this.send(body, &[row.clone(), vec![number], carried.clone()].concat());
                this.passes.abandoned = None;
                this.when(abandoned, dequeue);
            };
            let steps = p4cep_lang::plan::Type::Number(p4cep_lang::plan::Number::of_bits(STEP_BITS, false));
            let more = super::values::compare(
                p4cep_ir::pipeline::Comparison::Less,
                step,
                steps,
                &row[times].value,
                columns[times].ty,
            );
            this.either(more, take_step, |this| {
                dequeue(this);
                this.pass_on(id, &row, carried.clone());
            });
        });
    }

    pub fn carry(&mut self, id: OperatorId, step: usize, next: &[usize], row: &Row) {
        let repeat = self.repeat_of(id);
        let (step, queue) = (&row[step].value, self.queue(repeat).1);
        let values = [step.to(STEP_BITS) + 1].into_iter().chain(self.carried_values(repeat, id, next, row));
        self.store(&queue.progress, &queue.next, &Vec::from_iter(values));
    }
}
