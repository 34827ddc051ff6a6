//! The plan's typed expressions as bit strings: numbers in two's complement, text from the left, and a flag for null.

use num_bigint::BigUint;
use p4cep_ir::pipeline::{Comparison, Expr};
use p4cep_lang::plan::{Column, Int, Number, Type, Value, int_bits};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Bits {
    pub value: Expr,
    /// When this is set, `value` means nothing.
    pub null: Expr,
}

/// A column that nothing reads is zero.
pub(super) type Row = Vec<Bits>;

impl Bits {
    pub(super) fn of(value: Expr) -> Self {
        Self { value, null: Expr::truth(false) }
    }

    pub(super) fn unused(column: &Column) -> Self {
        Self::of(Expr::zero(column.ty.bits()))
    }
}

/// The names and widths of columns as they are stored and reported: each after a null flag if it may be null.
pub(super) fn parts<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<(String, u32)> {
    let parts = |column: &Column| {
        let flag = column.nullable.then(|| (format!("{}_null", column.name), 1));
        flag.into_iter().chain([(column.name.clone(), column.ty.bits())])
    };
    columns.into_iter().flat_map(parts).collect()
}

pub(super) fn widths<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<u32> {
    parts(columns).into_iter().map(|(_, width)| width).collect()
}

pub(super) fn flatten<'a>(row: impl IntoIterator<Item = (&'a Column, &'a Bits)>) -> Vec<Expr> {
    row.into_iter()
        .flat_map(|(column, bits)| column.nullable.then(|| bits.null.clone()).into_iter().chain([bits.value.clone()]))
        .collect()
}

/// Takes one column from values in the order of [`parts`].
pub(super) fn unflatten(column: &Column, values: &mut impl Iterator<Item = Expr>) -> Bits {
    let mut next = || values.next().expect("there is a value for each part");
    Bits { null: if column.nullable { next() } else { Expr::truth(false) }, value: next() }
}

pub(super) fn unflatten_all(columns: &[Column], values: impl IntoIterator<Item = Expr>) -> Row {
    let mut values = values.into_iter();
    columns.iter().map(|column| unflatten(column, &mut values)).collect()
}

pub(super) fn integer(value: Int, width: u32) -> Expr {
    Expr::constant(BigUint::from_bytes_le(&value.to_le_bytes()), 256).resized(width, true)
}

pub(super) fn constant(value: &Value, ty: Type) -> Expr {
    match value {
        Value::Null => Expr::zero(ty.bits()),
        Value::Int(number) => integer(*number, ty.bits()),
        Value::Text(text) => {
            Expr::constant(BigUint::from_bytes_be(text) << (ty.bits() as usize - 8 * text.len()), ty.bits())
        }
    }
}

/// The value in another type's width, where it must fit.
pub(super) fn convert(value: &Expr, from: Type, to: Type) -> Expr {
    match (from, to.bits().checked_sub(from.bits())) {
        (_, Some(0)) => value.clone(),
        (Type::Text(_), Some(padding)) => Expr::concat([value.clone(), Expr::zero(padding)]),
        (Type::Text(_), None) => value.slice(from.bits() - to.bits(), to.bits()),
        _ => value.resized(to.bits(), from.signed()),
    }
}

/// Whether the value has no place in another type.
pub(super) fn misfits(value: &Expr, from: Type, to: Type) -> Expr {
    match (from, to) {
        (Type::Number(from), Type::Number(to)) => outside(value, from, to.min, to.max),
        (Type::Text(_), _) if from.bits() > to.bits() => value.slice(0, from.bits() - to.bits()).is_set(),
        _ => Expr::truth(false),
    }
}

fn outside(value: &Expr, range: Number, low: Int, high: Int) -> Expr {
    if high < range.min || low > range.max {
        return Expr::truth(true);
    }
    // As an unsigned number, a negative one is above every bound that the type can hold.
    if low == 0 && range.signed() {
        return value.above(&integer(high.min(range.max), value.width));
    }
    let beyond = |comparison, bound| value.compare(comparison, range.signed(), &integer(bound, value.width));
    Expr::any(
        [
            (low > range.min).then(|| beyond(Comparison::Less, low)),
            (high < range.max).then(|| beyond(Comparison::Greater, high)),
        ]
        .into_iter()
        .flatten(),
    )
}

pub(super) fn compare(comparison: Comparison, a: &Expr, a_type: Type, b: &Expr, b_type: Type) -> Expr {
    let (a_range, b_range) = match (a_type, b_type) {
        (Type::Number(a), Type::Number(b)) => {
            (Type::Number(Number { scale: 0, ..a }), Type::Number(Number { scale: 0, ..b }))
        }
        other => other,
    };
    let both = a_range.cover(b_range).expect("the planner compares only like types");
    let ordered = !matches!(comparison, Comparison::Equal | Comparison::NotEqual);
    convert(a, a_type, both).compare(comparison, ordered && both.signed(), &convert(b, b_type, both))
}

pub(super) fn sign(value: &Expr, range: Number) -> Expr {
    if range.signed() { value.bit(value.width - 1) } else { Expr::truth(false) }
}

pub(super) fn magnitude(value: &Expr, range: Number) -> Expr {
    sign(value, range).select(value.like(0u8) - value, value.clone()).to(int_bits(range.magnitude()).max(1))
}
