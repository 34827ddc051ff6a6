//! `repeat`: the row waits in a register, and each further pass takes one step.

use p4cep_ir::pipeline::{Comparison, Expr, Place};
use p4cep_lang::plan::{Number, OperatorId, Repeat, Type};

use crate::lower::carry;
use crate::lower::cells::Cells;
use crate::lower::context::Context;
use crate::lower::operators::Operator;
use crate::lower::software::Software;
use crate::lower::values::{Bits, Row, compare, flatten, parts, unflatten};

const STEP_BITS: u32 = 24;

pub(crate) struct Queue<'a> {
    id: OperatorId,
    pub repeat: &'a Repeat,
    rows: Cells,
    /// For each row: the steps taken, and the carried values.
    progress: Cells,
    length: Expr,
    next: Expr,
}

impl<'a> Queue<'a> {
    pub(crate) fn declare(cx: &mut Context<Software>, id: OperatorId, repeat: &'a Repeat) -> Self {
        let operator = &cx.plan.operators[id];
        let size = cx.analysis.paths[operator.input];
        let carried = carry::carried_columns(cx, operator);
        let row = parts(cx.needed_columns(operator.input).map(|(_, column)| column));
        let progress = [vec![("step".into(), STEP_BITS)], parts(carried)].concat();
        Self {
            id,
            repeat,
            rows: Cells::new(cx, "repeat_row", "Rows that are taking further passes.", &row, size),
            progress: Cells::new(
                cx,
                "repeat_progress",
                "Their steps so far, and their carried values.",
                &progress,
                size,
            ),
            length: cx.field("repeats_queued", 16, Place::Carried),
            next: cx.field("repeats_done", 16, Place::Carried),
        }
    }

    pub(crate) fn enqueue(&self, cx: &mut Context<Software>, row: &Row) {
        let Self { id, repeat, .. } = *self;
        let values =
            flatten(cx.needed_columns(cx.plan.operators[id].input).map(|(index, column)| (column, &row[index])));
        self.rows.store(cx, &self.length, &values);
        let first = carry::carried_values(cx, id, id, &repeat.first, row);
        self.progress.store(cx, &self.length, &Vec::from_iter([Expr::zero(STEP_BITS)].into_iter().chain(first)));
        cx.assign(&self.length, &self.length + 1);
    }

    pub(crate) fn has_rows(&self) -> Expr {
        self.length.is_set()
    }

    pub(crate) fn step(&self, cx: &mut Context<Software>) {
        let Self { id, repeat: &Repeat { times, body, .. }, .. } = *self;
        let operator = &cx.plan.operators[id];
        cx.section("repeat_step", &format!("One step of {}", cx.quote(operator.span)), |cx| {
            let columns = cx.columns(operator.input);
            let mut stored = self.rows.load(cx, "waiting", &self.next).values.into_iter();
            let column = |(column, &needed)| if needed { unflatten(column, &mut stored) } else { Bits::unused(column) };
            let row: Row = columns.iter().zip(&cx.analysis.needed[operator.input]).map(column).collect();
            let progress = self.progress.load(cx, "progress", &self.next).values;
            let (step, carried) = (&progress[0], Vec::from_iter(progress[1..].iter().cloned().map(Bits::of)));
            let dequeue = |cx: &mut Context<Software>| {
                cx.assign(&self.next, &self.next + 1);
                cx.when(self.next.equals(&self.length), |cx| {
                    [&self.next, &self.length].into_iter().for_each(|field| cx.set(field, 0))
                });
            };
            let take_step = |cx: &mut Context<Software>| {
                self.progress.store(cx, &self.next, &[&[step + 1], &progress[1..]].concat());
                let abandoned = cx.variable("abandoned", Expr::truth(false));
                cx.backend.passes.abandoned = Some(abandoned.clone());
                let number = Bits::of(step.to(cx.columns(body)[columns.len()].ty.bits()));
                cx.send(body, &[row.clone(), vec![number], carried.clone()].concat());
                cx.backend.passes.abandoned = None;
                cx.when(abandoned, dequeue);
            };
            let steps = Type::Number(Number::of_bits(STEP_BITS, false));
            let more = compare(Comparison::Less, step, steps, &row[times].value, columns[times].ty);
            cx.either(more, take_step, |cx| {
                dequeue(cx);
                cx.pass_on(id, &row, carried.clone());
            });
        });
    }

    /// Takes the values that the operator `end` gives for the next step.
    pub(crate) fn carry(&self, cx: &mut Context<Software>, end: OperatorId, step: usize, next: &[usize], row: &Row) {
        let values =
            [row[step].value.to(STEP_BITS) + 1].into_iter().chain(carry::carried_values(cx, self.id, end, next, row));
        self.progress.store(cx, &self.next, &Vec::from_iter(values));
    }
}

/// From the last to the first. Their bodies do not nest, so `carry` belongs to the first of those before it.
pub(super) fn queues<'o, 'a>(operators: &'o [Operator<'a>]) -> impl Iterator<Item = &'o Queue<'a>> {
    operators
        .iter()
        .rev()
        .filter_map(|operator| if let Operator::Repeat(queue) = operator { Some(queue) } else { None })
}
