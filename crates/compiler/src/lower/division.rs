//! Exact division on a switch that can only multiply.

use num_bigint::BigUint;
use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{Number, int_bits};

use super::Lowering;

fn sign(value: &Expr, range: Number) -> Expr {
    if range.signed() { value.bit(value.width - 1) } else { Expr::truth(false) }
}

pub fn magnitude(value: &Expr, range: Number) -> Expr {
    sign(value, range).select(value.like(0u8) - value, value.clone()).to(int_bits(range.magnitude()).max(1))
}

/// Multiplies by a reciprocal that is precise enough for every value of that width (Granlund and Montgomery).
pub fn divide_by_constant(value: &Expr, divisor: impl Into<BigUint>) -> Expr {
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

impl Lowering<'_> {
    /// The low `width` bits of the quotient, rounded down or half to even. A zero divisor gives nonsense.
    pub fn divide(
        &mut self,
        dividend: &Expr,
        dividends: Number,
        divisor: &Expr,
        divisors: Number,
        to_even: bool,
        width: u32,
    ) -> Expr {
        let negative = self.keep("negative", sign(dividend, dividends) ^ sign(divisor, divisors));
        let n = self.keep("dividend", magnitude(dividend, dividends));
        let d = self.keep("divisor", magnitude(divisor, divisors));
        let quotient = match d.value() {
            Some(constant) => divide_by_constant(&n, constant.clone()),
            None => self.divide_by_variable(&n, &d),
        };
        if !to_even && negative.is_always_zero() {
            return quotient.to(width);
        }
        let quotient = self.keep("quotient", quotient);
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
        let rounded = self.keep("rounded", rounded);
        negative.select(rounded.like(0u8) - &rounded, rounded)
    }

    /// Newton's method finds 2^precision / d from below, to within 2, so the quotient is at most one short.
    fn divide_by_variable(&mut self, n: &Expr, d: &Expr) -> Expr {
        let precision = n.width.max(d.width) + 2;
        self.comment("Division: start from a power of two below the reciprocal, and refine it by Newton's method.");
        let top = self.variable("divisor_top", d);
        let reciprocal = self.variable("reciprocal", Expr::constant(BigUint::from(1u8) << (precision - 1), precision));
        for step in (0..d.width.next_power_of_two().ilog2()).rev().map(|power| 1 << power) {
            self.when((&top >> step).is_set(), |this| {
                this.assign(&top, &top >> step);
                this.assign(&reciprocal, &reciprocal >> step);
            });
        }
        for _ in 0..=precision.next_power_of_two().ilog2() {
            let error = reciprocal.like(0u8) - d.to(precision) * &reciprocal;
            let correction = (reciprocal.to(2 * precision) * error.to(2 * precision)).slice(precision, precision);
            self.assign(&reciprocal, &reciprocal + correction);
        }
        let wide = n.width + precision;
        let estimate = (n.to(wide) * reciprocal.to(wide)).slice(precision, n.width);
        self.pipeline.quotients.push((estimate.clone(), [n.clone(), d.clone()]));
        let quotient = self.variable("quotient", estimate);
        let remainder = n.to(d.width + 1) - quotient.to(d.width + 1) * d.to(d.width + 1);
        self.assign(&quotient, &quotient + (!remainder.below(&d.to(d.width + 1))).to(n.width));
        quotient
    }
}
