//! `repeat` on a chip: the packet carries the row round, and takes a step in each pass. Other packets overtake it,
//! which changes nothing as long as no state comes after it.

use p4cep_ir::pipeline::Comparison;
use p4cep_ir::pipeline::{self, Expr, Place};
use p4cep_lang::plan::{Column, ExprKind, Number, OperatorId, OperatorKind, Repeat, Type};

use super::super::Lowering;
use super::super::values::{Bits, Row, compare, flatten, parts, unflatten};
use super::frames::field_widths;

/// The fields that a packet carries a value round in, and a variable for what the next pass is to find there.
#[derive(Clone)]
struct Lasting {
    fields: Expr,
    next: Expr,
}

/// What a packet carries for one `repeat`.
#[derive(Clone)]
pub struct Steps {
    is_active: Expr,
    goes_on: Expr,
    step: Expr,
    carried: Vec<Lasting>,
    row: Vec<Lasting>,
}

impl Lowering<'_> {
    fn body_of(&self, repeat: OperatorId) -> (&Repeat, OperatorId, &[usize]) {
        let OperatorKind::Repeat(planned) = &self.plan.operators[repeat].kind else { unreachable!("it is a `repeat`") };
        let ends =
            self.plan.operators.iter().enumerate().skip(repeat).find_map(|(id, operator)| match &operator.kind {
                OperatorKind::Carry { next, .. } => Some((planned, id, &next[..])),
                _ => None,
            });
        ends.expect("`carry` ends a body")
    }

    /// The type that a column had before it was widened to be carried.
    fn own_type(&self, reader: OperatorId, column: usize) -> Type {
        let stream = self.plan.operators[reader].input;
        let writer = self.plan.operators.iter().find(|operator| operator.output == Some(stream));
        match writer.map(|writer| &writer.kind) {
            Some(OperatorKind::Project(values)) if let ExprKind::Fit(inner, _) = &*values[column].kind => inner.ty,
            _ => self.columns(stream)[column].ty,
        }
    }

    /// The bits that each carried value needs. A number whose type keeps it from being negative needs few of its 64.
    fn carried_widths(&self, repeat: OperatorId) -> Vec<u32> {
        let (planned, end, next) = self.body_of(repeat);
        let width = |((&first, &next), carried): ((&usize, &usize), &Column)| {
            let own = [self.own_type(repeat, first), self.own_type(end, next)];
            let is_plain = own.iter().all(|ty| matches!(ty, Type::Number(_)) && !ty.signed());
            carried.ty.bits().min(if is_plain { own[0].bits().max(own[1].bits()) } else { u32::MAX })
        };
        planned.first.iter().zip(next).zip(self.carried_columns(&self.plan.operators[repeat])).map(width).collect()
    }

    /// A value of `width` bits, of which only the low `bits` can be set.
    fn lasting(&mut self, name: &str, (width, bits): (u32, u32)) -> (Lasting, Expr) {
        let widths = field_widths(bits.div_ceil(8) + u32::from(bits.div_ceil(8) % 4 == 3));
        let fields =
            Expr::concat(Vec::from_iter(widths.into_iter().map(|width| self.field(name, width, Place::Carried))));
        let (low, highest) = fields.pieces().remove(0);
        self.zero_from.insert(pipeline::id(&highest), bits - low);
        (
            Lasting { next: self.local(name, bits), fields: fields.clone() },
            self.variable(name, fields.to(bits).to(width)),
        )
    }

    /// Takes the step of each `repeat` that an earlier pass began. Later ones go first, since earlier ones may feed them.
    pub(super) fn step_repeats(&mut self) {
        let is_repeat = |&id: &OperatorId| matches!(self.plan.operators[id].kind, OperatorKind::Repeat(_));
        for id in Vec::from_iter((0..self.plan.operators.len()).rev().filter(is_repeat)) {
            self.in_clause(self.plan.operators[id].span, |this| this.step_repeat_on_chip(id));
        }
    }

    fn step_repeat_on_chip(&mut self, id: OperatorId) {
        let (input, (&Repeat { times, body, .. }, ..)) = (self.plan.operators[id].input, self.body_of(id));
        let (columns, widths) = (self.columns(input), self.carried_widths(id));
        let (step_column, names) = self.columns(body)[columns.len()..].split_first().expect("a body has its step");
        let counted = Type::Number(Number::between(0, step_column.ty.number().max + 1));
        let needed = parts(self.needed_columns(input).map(|(_, column)| column));
        let (saved_row, stored): (_, Vec<_>) =
            needed.iter().map(|(name, width)| self.lasting(name, (*width, *width))).unzip();
        let (carried, values): (_, Row) = names
            .iter()
            .zip(widths)
            .map(|(column, bits)| self.lasting(&column.name, (column.ty.bits(), bits)))
            .map(|(lasting, value)| (lasting, Bits::of(value)))
            .unzip();
        let steps = Steps {
            is_active: self.field("is_repeating", 8, Place::Carried),
            goes_on: self.flag("repeats_on"),
            step: self.field("step", counted.bits().next_power_of_two().max(8), Place::Carried),
            carried,
            row: saved_row,
        };
        self.zero_from.insert(pipeline::id(&steps.step), counted.bits());
        self.on_chip().repeats.insert(id, steps.clone());
        let mut stored = stored.into_iter();
        let column = |(column, &needed)| if needed { unflatten(column, &mut stored) } else { Bits::unused(column) };
        let row = Row::from_iter(columns.iter().zip(&self.analysis.needed[input]).map(column));
        let has_more =
            compare(Comparison::Less, &steps.step.to(counted.bits()), counted, &row[times].value, columns[times].ty);
        let inside = [row.clone(), vec![Bits::of(steps.step.to(step_column.ty.bits()))], values.clone()].concat();
        self.when(steps.is_active.bit(0), |this| {
            this.either(has_more, |this| this.send(body, &inside), |this| this.pass_on(id, &row, values))
        });
    }

    pub(super) fn begin_repeat(&mut self, id: OperatorId, repeat: &Repeat, row: &Row) {
        let steps = self.on_chip().repeats[&id].clone();
        let values =
            flatten(self.needed_columns(self.plan.operators[id].input).map(|(index, column)| (column, &row[index])));
        steps.row.iter().zip(values).for_each(|(lasting, value)| self.assign(&lasting.next, value));
        let first = self.carried_values(id, id, &repeat.first, row);
        self.on_chip().first_carried.insert(id, first);
        self.set(&steps.goes_on, 1);
    }

    pub(super) fn carry_on_chip(&mut self, id: OperatorId, next: &[usize], row: &Row) {
        let repeat = self.repeat_of(id);
        let steps = self.on_chip().repeats[&repeat].clone();
        for (lasting, value) in steps.carried.iter().zip(self.carried_values(repeat, id, next, row)) {
            self.assign(&lasting.next, value.to(lasting.next.width));
        }
        self.set(&steps.goes_on, 1);
    }

    fn save(&mut self, fields: &Expr, value: Expr) {
        for (low, field) in fields.pieces() {
            self.assign(&field, value.to(fields.width).slice(low, field.width));
        }
    }

    /// Gives whether the packet must come round for another step. What it saves matters only if so, which spares these
    /// steps the conditions of the statements before.
    pub(super) fn save_repeats(&mut self) -> Expr {
        let repeats = self.on_chip().repeats.clone();
        for (id, steps) in &repeats {
            let (first, was_active) =
                (self.on_chip().first_carried.remove(id).unwrap_or_default(), steps.is_active.bit(0));
            self.in_clause(self.plan.operators[*id].span, |this| {
                for (Lasting { fields, next }, first) in steps.carried.iter().zip(first) {
                    this.save(fields, was_active.select(next.clone(), first.to(next.width)));
                }
                this.either(
                    was_active,
                    |this| this.assign(&steps.step, &steps.step + 1),
                    |this| steps.row.iter().for_each(|Lasting { fields, next }| this.save(fields, next.clone())),
                );
                this.assign(&steps.is_active, &steps.goes_on);
            });
        }
        Expr::any(repeats.values().map(|steps| steps.goes_on.bit(0)))
    }
}
