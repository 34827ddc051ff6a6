//! `repeat` on a chip: the packet carries the row round, and takes a step in each pass. Other packets overtake it,
//! which changes nothing as long as no state comes after it.

use p4cep_ir::pipeline;
use p4cep_ir::pipeline::{Comparison, Expr, Place};
use p4cep_lang::plan::{Column, ExprKind, Number, OperatorId, OperatorKind, Repeat, Type};

use crate::lower::carry;
use crate::lower::context::Context;
use crate::lower::tofino::frames::field_widths;
use crate::lower::tofino::{Tofino, alu};
use crate::lower::values::{Bits, Row, compare, flatten, parts, unflatten};

/// The fields that a packet carries a value round in, and a variable for what the next pass is to find there.
#[derive(Clone)]
struct Lasting {
    fields: Expr,
    next: Expr,
}

/// What a packet carries for one `repeat`.
#[derive(Clone)]
pub(super) struct Steps {
    is_active: Expr,
    goes_on: Expr,
    step: Expr,
    carried: Vec<Lasting>,
    row: Vec<Lasting>,
}

fn body_of<'a>(cx: &Context<'a, Tofino>, repeat: OperatorId) -> (&'a Repeat, OperatorId, &'a [usize]) {
    let OperatorKind::Repeat(planned) = &cx.plan.operators[repeat].kind else { unreachable!("it is a `repeat`") };
    let ends =
        cx.plan.operators.iter_enumerated().skip(repeat.index()).find_map(|(id, operator)| match &operator.kind {
            OperatorKind::Carry { next, .. } => Some((planned, id, &next[..])),
            _ => None,
        });
    ends.expect("`carry` ends a body")
}

/// The type that a column had before it was widened to be carried.
fn own_type(cx: &Context<Tofino>, reader: OperatorId, column: usize) -> Type {
    let stream = cx.plan.operators[reader].input;
    let writer = cx.plan.operators.iter().find(|operator| operator.output == Some(stream));
    match writer.map(|writer| &writer.kind) {
        Some(OperatorKind::Project(values)) if let ExprKind::Fit(inner, _) = &*values[column].kind => inner.ty,
        _ => cx.columns(stream)[column].ty,
    }
}

/// The bits that each carried value needs. A number whose type keeps it from being negative needs few of its 64.
fn carried_widths(cx: &Context<Tofino>, repeat: OperatorId) -> Vec<u32> {
    let (planned, end, next) = body_of(cx, repeat);
    let width = |((&first, &next), carried): ((&usize, &usize), &Column)| {
        let own = [own_type(cx, repeat, first), own_type(cx, end, next)];
        let is_plain = own.iter().all(|ty| matches!(ty, Type::Number(_)) && !ty.signed());
        carried.ty.bits().min(if is_plain { own[0].bits().max(own[1].bits()) } else { u32::MAX })
    };
    planned.first.iter().zip(next).zip(carry::carried_columns(cx, &cx.plan.operators[repeat])).map(width).collect()
}

/// A value of `width` bits, of which only the low `bits` can be set.
fn lasting(cx: &mut Context<Tofino>, name: &str, (width, bits): (u32, u32)) -> (Lasting, Expr) {
    let widths = field_widths(bits.div_ceil(8) + u32::from(bits.div_ceil(8) % 4 == 3));
    let fields = Expr::concat(Vec::from_iter(widths.into_iter().map(|width| cx.field(name, width, Place::Carried))));
    let (low, highest) = fields.pieces().remove(0);
    cx.zero_from.insert(pipeline::id(&highest), bits - low);
    (Lasting { next: cx.local(name, bits), fields: fields.clone() }, cx.variable(name, fields.to(bits).to(width)))
}

/// Takes the step of each `repeat` that an earlier pass began. Later ones go first, since earlier ones may feed them.
pub(super) fn step_repeats(cx: &mut Context<Tofino>) {
    let is_repeat = |&id: &OperatorId| matches!(cx.plan.operators[id].kind, OperatorKind::Repeat(_));
    for id in Vec::from_iter(cx.plan.operators.indices().rev().filter(is_repeat)) {
        cx.in_clause(cx.plan.operators[id].span, |cx| take_step(cx, id));
    }
}

fn take_step(cx: &mut Context<Tofino>, id: OperatorId) {
    let (input, (&Repeat { times, body, .. }, ..)) = (cx.plan.operators[id].input, body_of(cx, id));
    let (columns, widths) = (cx.columns(input), carried_widths(cx, id));
    let (step_column, names) = cx.columns(body)[columns.len()..].split_first().expect("a body has its step");
    let counted = Type::Number(Number::between(0, step_column.ty.number().max + 1));
    let needed = parts(cx.needed_columns(input).map(|(_, column)| column));
    let (saved_row, stored): (_, Vec<_>) =
        needed.iter().map(|(name, width)| lasting(cx, name, (*width, *width))).unzip();
    let (carried, values): (_, Row) = names
        .iter()
        .zip(widths)
        .map(|(column, bits)| lasting(cx, &column.name, (column.ty.bits(), bits)))
        .map(|(lasting, value)| (lasting, Bits::of(value)))
        .unzip();
    let steps = Steps {
        is_active: cx.field("is_repeating", 8, Place::Carried),
        goes_on: alu::flag(cx, "repeats_on"),
        step: cx.field("step", counted.bits().next_power_of_two().max(8), Place::Carried),
        carried,
        row: saved_row,
    };
    cx.zero_from.insert(pipeline::id(&steps.step), counted.bits());
    cx.backend.repeats.insert(id, steps.clone());
    let mut stored = stored.into_iter();
    let column = |(column, &needed)| if needed { unflatten(column, &mut stored) } else { Bits::unused(column) };
    let row = Row::from_iter(columns.iter().zip(&cx.analysis.needed[input]).map(column));
    let has_more =
        compare(Comparison::Less, &steps.step.to(counted.bits()), counted, &row[times].value, columns[times].ty);
    let inside = [row.clone(), vec![Bits::of(steps.step.to(step_column.ty.bits()))], values.clone()].concat();
    cx.when(steps.is_active.bit(0), |cx| {
        cx.either(has_more, |cx| cx.send(body, &inside), |cx| cx.pass_on(id, &row, values))
    });
}

pub(super) fn begin_repeat(cx: &mut Context<Tofino>, id: OperatorId, repeat: &Repeat, row: &Row) {
    let steps = cx.backend.repeats[&id].clone();
    let values = flatten(cx.needed_columns(cx.plan.operators[id].input).map(|(index, column)| (column, &row[index])));
    steps.row.iter().zip(values).for_each(|(lasting, value)| cx.assign(&lasting.next, value));
    let first = carry::carried_values(cx, id, id, &repeat.first, row);
    cx.backend.first_carried.insert(id, first);
    cx.set(&steps.goes_on, 1);
}

pub(super) fn carry_values(cx: &mut Context<Tofino>, id: OperatorId, next: &[usize], row: &Row) {
    let repeat = carry::repeat_of(cx, id);
    let steps = cx.backend.repeats[&repeat].clone();
    for (lasting, value) in steps.carried.iter().zip(carry::carried_values(cx, repeat, id, next, row)) {
        cx.assign(&lasting.next, value.to(lasting.next.width));
    }
    cx.set(&steps.goes_on, 1);
}

fn save(cx: &mut Context<Tofino>, fields: &Expr, value: Expr) {
    for (low, field) in fields.pieces() {
        cx.assign(&field, value.to(fields.width).slice(low, field.width));
    }
}

/// Gives whether the packet must recirculate for another step. What it saves matters only if so, which spares these
/// steps the conditions of the statements before.
pub(super) fn save_repeats(cx: &mut Context<Tofino>) -> Expr {
    let repeats = cx.backend.repeats.clone();
    for (id, steps) in &repeats {
        let (first, was_active) = (cx.backend.first_carried.remove(id).unwrap_or_default(), steps.is_active.bit(0));
        cx.in_clause(cx.plan.operators[*id].span, |cx| {
            for (Lasting { fields, next }, first) in steps.carried.iter().zip(first) {
                save(cx, fields, was_active.select(next.clone(), first.to(next.width)));
            }
            cx.either(
                was_active,
                |cx| cx.assign(&steps.step, &steps.step + 1),
                |cx| steps.row.iter().for_each(|Lasting { fields, next }| save(cx, fields, next.clone())),
            );
            cx.assign(&steps.is_active, &steps.goes_on);
        });
    }
    Expr::any(repeats.values().map(|steps| steps.goes_on.bit(0)))
}
