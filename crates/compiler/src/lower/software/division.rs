//! Products and exact quotients on a switch that can multiply and not divide.

use num_bigint::BigUint;
use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{Arithmetic, Int, Number, Type};

use crate::lower::context::Context;
use crate::lower::software::Software;
use crate::lower::values::{convert, integer, magnitude, sign};

/// Multiplies by a reciprocal that is precise enough for every value of that width (Granlund and Montgomery).
pub(super) fn divide_by_constant(value: &Expr, divisor: impl Into<BigUint>) -> Expr {
    let divisor = divisor.into().max(1u8.into());
    let twos = divisor.trailing_zeros().unwrap_or_default() as u32;
    let odd = divisor >> twos;
    if u64::from(twos) + odd.bits() > value.width.into() {
        return value.like(0u8);
    }
    let halved = value.slice(twos, value.width - twos);
    if odd == 1u8.into() {
        return halved.to(value.width);
    }
    let shift = halved.width + odd.bits() as u32;
    let product = halved.to(2 * halved.width + 1)
        * Expr::constant((BigUint::from(1u8) << shift) / odd + 1u8, 2 * halved.width + 1);
    product.slice(shift, product.width - shift).to(value.width)
}

pub(super) fn ewma(cx: &mut Context<Software>, old: &Expr, new: &Expr, range: Number, weight: Int, whole: Int) -> Expr {
    let sums = Number::between(range.min * whole, range.max * whole);
    let weighted = |value: &Expr, weight| value.resized(sums.bits(), range.signed()) * integer(weight, sums.bits());
    let sum = cx.keep("weighted", weighted(old, whole - weight) + weighted(new, weight));
    let divisors = Number::between(whole, whole);
    divide(cx, &sum, sums, &integer(whole, divisors.bits()), divisors, true, old.width)
}

/// The low `width` bits of the quotient, rounded down or half to even. A zero divisor gives nonsense.
pub(super) fn divide(
    cx: &mut Context<Software>,
    dividend: &Expr,
    dividends: Number,
    divisor: &Expr,
    divisors: Number,
    to_even: bool,
    width: u32,
) -> Expr {
    let negative = cx.keep("negative", sign(dividend, dividends) ^ sign(divisor, divisors));
    let n = cx.keep("dividend", magnitude(dividend, dividends));
    let d = cx.keep("divisor", magnitude(divisor, divisors));
    let quotient = match d.value() {
        Some(constant) => divide_by_constant(&n, constant.clone()),
        None => divide_by_variable(cx, &n, &d),
    };
    if !to_even && negative.is_always_zero() {
        return quotient.to(width);
    }
    let quotient = cx.keep("quotient", quotient);
    let remainder = n.to(d.width) - quotient.to(d.width) * &d;
    let away = if to_even {
        // Twice the remainder, plus one if the quotient is odd, passes the divisor exactly when it rounds up.
        Expr::concat([remainder, quotient.bit(0)]).above(&d.to(d.width + 1))
    } else {
        &negative & remainder.is_set()
    };
    let rounded = quotient.to(width) + away.to(width);
    if negative.is_always_zero() {
        return rounded;
    }
    let rounded = cx.keep("rounded", rounded);
    negative.select(rounded.like(0u8) - &rounded, rounded)
}

/// Newton's method finds 2^precision / d from below, to within 2, so the quotient is at most one short.
fn divide_by_variable(cx: &mut Context<Software>, n: &Expr, d: &Expr) -> Expr {
    let precision = n.width.max(d.width) + 2;
    cx.comment("Division: start from a power of two below the reciprocal, and refine it by Newton's method.");
    let top = cx.variable("divisor_top", d);
    let reciprocal = cx.variable("reciprocal", Expr::constant(BigUint::from(1u8) << (precision - 1), precision));
    for step in (0..d.width.next_power_of_two().ilog2()).rev().map(|power| 1 << power) {
        cx.when((&top >> step).is_set(), |cx| {
            cx.assign(&top, &top >> step);
            cx.assign(&reciprocal, &reciprocal >> step);
        });
    }
    for _ in 0..=precision.next_power_of_two().ilog2() {
        let error = reciprocal.like(0u8) - d.to(precision) * &reciprocal;
        let correction = (reciprocal.to(2 * precision) * error.to(2 * precision)).slice(precision, precision);
        cx.assign(&reciprocal, &reciprocal + correction);
    }
    let wide = n.width + precision;
    let estimate = (n.to(wide) * reciprocal.to(wide)).slice(precision, n.width);
    cx.pipeline.quotients.push((estimate.clone(), [n.clone(), d.clone()]));
    let quotient = cx.variable("quotient", estimate);
    let remainder = n.to(d.width + 1) - quotient.to(d.width + 1) * d.to(d.width + 1);
    cx.assign(&quotient, &quotient + (!remainder.below(&d.to(d.width + 1))).to(n.width));
    quotient
}

pub(super) fn multiply_or_divide(
    cx: &mut Context<Software>,
    operation: Arithmetic,
    [(a, a_type), (b, b_type)]: [(&Expr, Type); 2],
    result: Type,
) -> Expr {
    let (p, q) = (convert(a, a_type, result), convert(b, b_type, result));
    if operation == Arithmetic::Multiply {
        return p * q;
    }
    let to_even = operation == Arithmetic::DivideToEven;
    let quotient = divide(cx, a, a_type.number(), b, b_type.number(), to_even, result.bits());
    if operation == Arithmetic::Remainder { p - quotient * q } else { quotient }
}
