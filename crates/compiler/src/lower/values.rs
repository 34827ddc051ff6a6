//! The plan's typed expressions as bit strings: numbers in two's complement, text from the left, and a flag for null.

use num_bigint::BigUint;
use p4cep_ir::pipeline::Comparison;
use p4cep_ir::pipeline::{Expr, Statement};
use p4cep_lang::plan::{self, Arithmetic, Column, ExprKind, Fault, Int, Number, OperatorId, Type, Value};

use super::chip::Operand;
use super::{Lowering, Meaning};

#[derive(Clone, Debug, PartialEq)]
pub struct Bits {
    pub value: Expr,
    /// When this is set, `value` means nothing.
    pub null: Expr,
}

/// A column that nothing reads is zero.
pub type Row = Vec<Bits>;

impl Bits {
    pub fn of(value: Expr) -> Self {
        Self { value, null: Expr::truth(false) }
    }

    pub fn unused(column: &Column) -> Self {
        Self::of(Expr::zero(column.ty.bits()))
    }
}

/// The names and widths of columns as they are stored and reported: each after a null flag if it may be null.
pub fn parts<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<(String, u32)> {
    let parts = |column: &Column| {
        let flag = column.nullable.then(|| (format!("{}_null", column.name), 1));
        flag.into_iter().chain([(column.name.clone(), column.ty.bits())])
    };
    columns.into_iter().flat_map(parts).collect()
}

pub fn widths<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<u32> {
    parts(columns).into_iter().map(|(_, width)| width).collect()
}

pub fn flatten<'a>(row: impl IntoIterator<Item = (&'a Column, &'a Bits)>) -> Vec<Expr> {
    row.into_iter()
        .flat_map(|(column, bits)| column.nullable.then(|| bits.null.clone()).into_iter().chain([bits.value.clone()]))
        .collect()
}

/// Takes one column from values in the order of [`parts`].
pub fn unflatten(column: &Column, values: &mut impl Iterator<Item = Expr>) -> Bits {
    let mut next = || values.next().expect("there is a value for each part");
    Bits { null: if column.nullable { next() } else { Expr::truth(false) }, value: next() }
}

pub fn unflatten_all(columns: &[Column], values: impl IntoIterator<Item = Expr>) -> Row {
    let mut values = values.into_iter();
    columns.iter().map(|column| unflatten(column, &mut values)).collect()
}

pub fn integer(value: Int, width: u32) -> Expr {
    Expr::constant(BigUint::from_bytes_le(&value.to_le_bytes()), 256).resized(width, true)
}

pub fn constant(value: &Value, ty: Type) -> Expr {
    match value {
        Value::Null => Expr::zero(ty.bits()),
        Value::Int(number) => integer(*number, ty.bits()),
        Value::Text(text) => {
            Expr::constant(BigUint::from_bytes_be(text) << (ty.bits() as usize - 8 * text.len()), ty.bits())
        }
    }
}

/// The value in another type's width, where it must fit.
pub fn convert(value: &Expr, from: Type, to: Type) -> Expr {
    match (from, to.bits().checked_sub(from.bits())) {
        (_, Some(0)) => value.clone(),
        (Type::Text(_), Some(padding)) => Expr::concat([value.clone(), Expr::zero(padding)]),
        (Type::Text(_), None) => value.slice(from.bits() - to.bits(), to.bits()),
        _ => value.resized(to.bits(), from.signed()),
    }
}

/// Whether the value has no place in another type.
pub fn misfits(value: &Expr, from: Type, to: Type) -> Expr {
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

pub fn compare(comparison: Comparison, a: &Expr, a_type: Type, b: &Expr, b_type: Type) -> Expr {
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

impl Lowering<'_> {
    /// Works out values with `evaluate`. If that fails the row is reported, and otherwise it goes on to `proceed`.
    pub fn guarded<T>(
        &mut self,
        operator: OperatorId,
        can_fault: bool,
        evaluate: impl FnOnce(&mut Self) -> T,
        proceed: impl FnOnce(&mut Self, T),
    ) {
        if !can_fault {
            let values = evaluate(self);
            return proceed(self, values);
        }
        // On a chip, a field of its own costs no step until it is reported.
        let fault = if self.chip.is_some() { self.variable("fault", Expr::zero(8)) } else { self.passes.fault.clone() };
        self.fault = Some(fault.clone());
        let values = evaluate(self);
        self.fault = None;
        let failed = |this: &mut Self| {
            this.lose_row(operator, fault.clone());
            this.set(&fault, 0);
        };
        self.either(fault.is(0u8), |this| proceed(this, values), failed);
    }

    pub fn lose_row(&mut self, operator: OperatorId, fault: Expr) {
        self.report(Meaning::Fault, vec![Expr::constant(operator, 16), fault]);
        if let Some(abandoned) = self.passes.abandoned.clone() {
            self.set(&abandoned, 1);
        }
    }

    /// The first fault is the one reported, since later ones may only follow from it.
    fn fail_if(&mut self, test: Expr, cause: Fault) {
        if !test.is_always_zero() {
            let fault = self.fault.clone().expect("expressions that can fail are guarded");
            self.when(test, |this| this.when(fault.is(0u8), |this| this.set(&fault, cause as u64)));
        }
    }

    pub fn kept(&mut self, name: &str, bits: Bits) -> Bits {
        let kept = Bits {
            value: self.keep(name, bits.value.clone()),
            null: self.keep(&format!("{name}_null"), bits.null.clone()),
        };
        self.note_copy(&bits, &kept);
        kept
    }

    fn operand(&mut self, expr: &plan::Expr, row: &Row) -> Bits {
        let bits = self.evaluate(expr, row);
        self.kept("operand", bits)
    }

    pub fn evaluate(&mut self, expr: &plan::Expr, row: &Row) -> Bits {
        let converted = |bits: Bits, from: &plan::Expr| Bits { value: convert(&bits.value, from.ty, expr.ty), ..bits };
        match &*expr.kind {
            ExprKind::Column(column) => row[*column].clone(),
            ExprKind::Constant(value) => {
                Bits { value: constant(value, expr.ty), null: Expr::truth(*value == Value::Null) }
            }
            ExprKind::Arithmetic(operation, a, b) => self.arithmetic(*operation, a, b, expr.ty, row),
            ExprKind::Abs(a) => {
                let bits = self.operand(a, row);
                Bits { value: super::division::magnitude(&bits.value, a.ty.number()).to(expr.ty.bits()), ..bits }
            }
            ExprKind::Compare(comparison, a, b) => {
                let (x, y) = (self.evaluate(a, row), self.evaluate(b, row));
                Bits { value: compare(*comparison, &x.value, a.ty, &y.value, b.ty), null: x.null | y.null }
            }
            ExprKind::In(a, ranges) => {
                let bits = self.operand(a, row);
                let against = |comparison, bound| compare(comparison, &bits.value, a.ty, &constant(bound, a.ty), a.ty);
                let inside = ranges.iter().map(|(low, high)| match low == high {
                    true => against(Comparison::Equal, low),
                    false => against(Comparison::GreaterOrEqual, low) & against(Comparison::LessOrEqual, high),
                });
                Bits { value: Expr::any(inside), null: bits.null }
            }
            ExprKind::All(parts) => self.until_decided(parts, false, row),
            ExprKind::Any(parts) => self.until_decided(parts, true, row),
            ExprKind::Not(a) => {
                let bits = self.evaluate(a, row);
                Bits { value: !bits.value, ..bits }
            }
            ExprKind::IsNull(a) => Bits::of(self.evaluate(a, row).null),
            ExprKind::If(test, yes, no) => {
                let test = self.turns_out(test, true, row);
                self.choose(
                    test,
                    |this| converted(this.evaluate(yes, row), yes),
                    |this| converted(this.evaluate(no, row), no),
                )
            }
            ExprKind::Coalesce(a, b)
                if b.constant() == Some(&Value::of(false))
                    && a.as_column().is_some_and(|column| self.is_zero_if_null(&row[column])) =>
            {
                converted(Bits::of(self.evaluate(a, row).value), a)
            }
            ExprKind::Coalesce(a, b) if a.ty == Type::Bool && b.constant() == Some(&Value::of(false)) => {
                Bits::of(self.turns_out(a, true, row))
            }
            ExprKind::Coalesce(a, b) => {
                let first = converted(self.evaluate(a, row), a);
                self.choose(first.null, |this| converted(this.evaluate(b, row), b), |_| Bits::of(first.value))
            }
            ExprKind::Fit(a, cause) => {
                let checked = !misfits(&Expr::new(p4cep_ir::pipeline::Node::Parameter(0), a.ty.bits()), a.ty, expr.ty)
                    .is_always_zero();
                let bits = if checked { self.operand(a, row) } else { self.evaluate(a, row) };
                self.fail_if(!&bits.null & misfits(&bits.value, a.ty, expr.ty), *cause);
                converted(bits, a)
            }
        }
    }

    /// Whether a test comes out as `wanted`. Null is neither true nor false, so this needs no flag for it.
    pub fn turns_out(&mut self, test: &plan::Expr, wanted: bool, row: &Row) -> Expr {
        match &*test.kind {
            ExprKind::Not(inner) => self.turns_out(inner, !wanted, row),
            ExprKind::All(parts) | ExprKind::Any(parts) if !test.can_fault() => {
                let outcomes = Vec::from_iter(parts.iter().map(|part| self.turns_out(part, wanted, row)));
                if matches!(*test.kind, ExprKind::All(_)) == wanted { Expr::all(outcomes) } else { Expr::any(outcomes) }
            }
            _ => {
                let bits = self.evaluate(test, row);
                !bits.null & if wanted { bits.value } else { !bits.value }
            }
        }
    }

    /// Works out only the branch that is taken, where that matters.
    fn choose(&mut self, test: Expr, yes: impl FnOnce(&mut Self) -> Bits, no: impl FnOnce(&mut Self) -> Bits) -> Bits {
        let (mut first, a) = self.apart(yes);
        let (mut second, b) = self.apart(no);
        if first.is_empty() && second.is_empty() {
            // The value of a null does not matter.
            match [&a, &b].map(|bits| (!&bits.null).is_always_zero()) {
                [true, _] => return Bits { null: test | b.null, ..b },
                [_, true] => return Bits { null: !test | a.null, ..a },
                _ => {}
            }
            let test = if a.null == b.null { test } else { self.keep("test", test) };
            return Bits { value: test.select(a.value, b.value), null: test.select(a.null, b.null) };
        }
        let value = self.local("chosen", a.value.width);
        let null =
            if a.null == b.null && a.null.value().is_some() { a.null.clone() } else { self.local("chosen_null", 1) };
        for (block, bits) in [(&mut first, a), (&mut second, b)] {
            block.extend(self.block(|this| {
                this.assign(&value, bits.value);
                this.assign(&null, bits.null);
            }));
        }
        self.branch(test, first, second);
        Bits { value, null }
    }

    fn apart(&mut self, evaluate: impl FnOnce(&mut Self) -> Bits) -> (Vec<Statement>, Bits) {
        let outer = self.open();
        let bits = evaluate(self);
        (self.close(outer), bits)
    }

    /// `and` is decided by a false part, and `or` by a true one.
    fn until_decided(&mut self, parts: &[plan::Expr], decisive: bool, row: &Row) -> Bits {
        let (mut decided, mut unknown) = (Vec::new(), Vec::new());
        for part in parts {
            let (statements, bits) = self.apart(|this| this.evaluate(part, row));
            if part.can_fault() {
                decided = vec![self.keep("decided", Expr::any(decided))];
                self.branch(!&decided[0], statements, Vec::new());
            } else {
                self.extend(statements);
            }
            decided.push(!&bits.null & if decisive { bits.value } else { !bits.value });
            unknown.push(bits.null);
        }
        let value = if decisive { Expr::any(decided) } else { Expr::all(decided.into_iter().map(|part| !part)) };
        let unknown = Expr::any(unknown);
        if unknown.is_always_zero() {
            return Bits::of(value);
        }
        let value = self.keep("outcome", value);
        Bits { null: unknown & if decisive { !&value } else { value.clone() }, value }
    }

    fn arithmetic(&mut self, operation: Arithmetic, a: &plan::Expr, b: &plan::Expr, ty: Type, row: &Row) -> Bits {
        let modulus = b.constant().map(Value::int).filter(|by| *by > 1 && by.count_ones() == 1);
        if let Some(modulus) = modulus.filter(|_| self.chip.is_some() && operation == Arithmetic::Remainder) {
            let Bits { value, null } = self.evaluate(a, row);
            return Bits {
                value: super::chip::low_bits(&value, a.ty.signed(), modulus.trailing_zeros()).to(ty.bits()),
                null,
            };
        }
        let once = matches!(operation, Arithmetic::Add | Arithmetic::Subtract | Arithmetic::Multiply);
        let x = if once && a != b { self.evaluate(a, row) } else { self.operand(a, row) };
        let y = match () {
            () if a == b => x.clone(),
            () if once => self.evaluate(b, row),
            () => self.operand(b, row),
        };
        let null = &x.null | &y.null;
        // The result's range fits its width, so arithmetic that wraps around at that width is exact.
        let (p, q) = (convert(&x.value, a.ty, ty), convert(&y.value, b.ty, ty));
        let divisor = b.ty.number();
        let divides = matches!(operation, Arithmetic::DivideDown | Arithmetic::DivideToEven | Arithmetic::Remainder);
        if divides && (divisor.min..=divisor.max).contains(&Int::ZERO) {
            self.fail_if(!&null & y.value.is(0u8), Fault::DivisionByZero);
        }
        let value = match operation {
            _ if self.chip.is_some() && (divides || operation == Arithmetic::Multiply) => {
                let [a, b] = [(&x, a), (&y, b)].map(|(bits, side)| Operand(&bits.value, side.ty.signed()));
                self.arithmetic_on_chip(operation, a, b, ty.bits())
            }
            Arithmetic::Add => p + q,
            Arithmetic::Subtract => p - q,
            Arithmetic::Multiply => p * q,
            Arithmetic::Least => compare(Comparison::Less, &x.value, a.ty, &y.value, b.ty).select(p, q),
            Arithmetic::Greatest => compare(Comparison::Greater, &x.value, a.ty, &y.value, b.ty).select(p, q),
            _ => {
                let to_even = operation == Arithmetic::DivideToEven;
                let quotient = self.divide(&x.value, a.ty.number(), &y.value, divisor, to_even, ty.bits());
                if operation == Arithmetic::Remainder { p - quotient * q } else { quotient }
            }
        };
        Bits { value, null }
    }
}
