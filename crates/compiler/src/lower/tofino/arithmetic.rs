//! Multiplying and dividing on a chip that can do neither. By a constant, both are sums of what tables give for each
//! dozen bits of the number.

use num_bigint::{BigInt, BigUint, Sign};
use num_integer::Integer;
use p4cep_ir::pipeline::{Binary, Entry, Expr, Key, MatchKind, Node, ones};
use p4cep_lang::plan;
use p4cep_lang::plan::{Arithmetic, ExprKind, Int, Number};

use crate::lower::context::Context;
use crate::lower::lookup::Lookup;
use crate::lower::prefixes;
use crate::lower::tofino::{Tofino, alu};

const TABLE_BITS: u32 = 12;
/// A larger table is worth it where it saves adding up several.
const SINGLE_TABLE_BITS: u32 = 14;
/// A factor that is not a constant takes an addition for each of its bits.
const MAX_FACTOR_BITS: u32 = 8;

/// A value, and whether it is in two's complement.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a>(pub &'a Expr, pub bool);

/// Whether some part is beyond what [`Lowering::arithmetic_on_chip`] can do.
pub(super) fn needs_multiplier(value: &plan::Expr) -> bool {
    use Arithmetic::*;
    let is_beyond = match &*value.kind {
        ExprKind::Arithmetic(operation @ (Multiply | DivideDown | DivideToEven | Remainder), a, b) => {
            let [left, right] = [a, b].map(|side| if side.constant().is_some() { 0 } else { side.ty.bits() });
            let has_short_factor = *operation == Multiply && left.min(right) <= MAX_FACTOR_BITS;
            right > 0 && !has_short_factor && left + if a == b { 0 } else { right } > TABLE_BITS
        }
        _ => false,
    };
    is_beyond || value.operands().into_iter().any(needs_multiplier)
}

/// The low bits of a sum need only those of its terms, so no step has to widen them first.
pub(super) fn low_bits(value: &Expr, signed: bool, width: u32) -> Expr {
    let low = |term: &Expr| low_bits(term, false, width);
    match &*value.node {
        _ if width > value.width => value.resized(width, signed),
        Node::Binary(operation @ (Binary::Add | Binary::Subtract), a, b) => Expr::binary(*operation, low(a), low(b)),
        Node::Extend { value, signed } => low_bits(value, *signed, width),
        Node::Slice(whole, 0) => low(whole),
        _ => value.to(width),
    }
}

fn big(value: Int) -> BigInt {
    BigInt::from_signed_bytes_le(&value.to_le_bytes())
}

fn number(bits: &BigUint, width: u32, signed: bool) -> BigInt {
    BigInt::from(bits.clone()) - (BigInt::from(signed && bits.bit(u64::from(width - 1))) << width)
}

fn wrapped(value: &BigInt, width: u32) -> BigUint {
    (value & BigInt::from(ones(width))).into_parts().1
}

fn sum(terms: &[Expr]) -> Expr {
    match terms.split_at(terms.len() / 2) {
        ([], [only]) => only.clone(),
        (first, second) => sum(first) + sum(second),
    }
}

impl Operand<'_> {
    fn constant(self) -> Option<BigInt> {
        Some(number(self.0.value()?, self.0.width, self.1))
    }

    fn to(self, width: u32) -> Expr {
        self.0.resized(width, self.1)
    }
}

/// A table of a function of few bits. `what` tells the functions apart, so that each is declared once.
fn tabulate(
    cx: &mut Context<Tofino>,
    name: &str,
    what: String,
    key: &Expr,
    widths: &[u32],
    values: impl Fn(u64) -> Vec<BigUint>,
) -> Vec<Expr> {
    let entry = |value: u64| Entry { keys: vec![Key::exact(value, key.width)], action: 0, arguments: values(value) };
    function(cx, name, what, (key, MatchKind::Exact), widths, || (0..1 << key.width).map(entry).collect())
}

fn function(
    cx: &mut Context<Tofino>,
    name: &str,
    what: String,
    (key, kind): (&Expr, MatchKind),
    widths: &[u32],
    entries: impl FnOnce() -> Vec<Entry>,
) -> Vec<Expr> {
    let what = format!("{what}, for {} bits", key.width);
    let known = format!("{what} {widths:?}");
    let lookup = cx
        .backend
        .functions
        .get(&known)
        .cloned()
        .unwrap_or_else(|| Lookup::declare(cx, name, &what, (key.width, kind), widths, entries()));
    cx.backend.functions.insert(known, lookup.clone());
    lookup.apply(cx, key.clone()).into_iter().map(|value| cx.variable(name, value)).collect()
}

/// `value * times / by` rounded down, in `width` bits, and the remainder. `by` is above 0.
fn scale(cx: &mut Context<Tofino>, value: Operand, times: &BigInt, by: &BigInt, width: u32) -> (Expr, Expr) {
    let (Operand(bits, signed), one) = (value, BigInt::from(1));
    let rest_bits = (by - 1u8).bits().max(1) as u32;
    let twos = by.trailing_zeros().unwrap_or(0) as u32;
    if let Some(value) = value.constant() {
        let (quotient, rest) = (value * times).div_mod_floor(by);
        return (
            Expr::constant(wrapped(&quotient, width), width),
            Expr::constant(wrapped(&rest, rest_bits), rest_bits),
        );
    } else if *by == one
        && (times.magnitude().count_ones() <= 1 || (times.magnitude().count_ones() == 2 && width <= 32))
    {
        let shifts = (0..times.bits()).filter(|&bit| times.magnitude().bit(bit));
        let product = Expr::reduce(Binary::Add, shifts.map(|bit| &value.to(width) << bit as u32).collect())
            .unwrap_or(Expr::zero(width));
        return (if times.sign() == Sign::Minus { product.like(0u8) - product } else { product }, Expr::zero(1));
    } else if *times == one && twos > 0 {
        let whole = value.to(bits.width.max(twos + 1));
        let (quotient, rest) =
            scale(cx, Operand(&whole.slice(twos, whole.width - twos), signed), times, &(by >> twos), width);
        return (quotient, Expr::concat([rest, whole.to(twos)]).to(rest_bits));
    }
    // Bits that come to less than the divisor are their own remainder.
    let is_single = bits.width <= SINGLE_TABLE_BITS;
    let plain =
        if *times == one && rest_bits > TABLE_BITS / 2 && !is_single { (rest_bits - 1).min(bits.width - 1) } else { 0 };
    let (mut quotients, mut rests) = (Vec::new(), Vec::from_iter((plain > 0).then(|| bits.to(plain))));
    let step = (bits.width - plain).div_ceil(if is_single { 1 } else { (bits.width - plain).div_ceil(TABLE_BITS) });
    for low in (plain..bits.width).step_by(step as usize) {
        let part = bits.slice(low, step.min(bits.width - low));
        let is_signed = signed && low + part.width == bits.width;
        let term = |key: u64| ((number(&key.into(), part.width, is_signed) << low) * times).div_mod_floor(by);
        let most = if is_signed || times.sign() == Sign::Minus {
            width
        } else {
            (term((1 << part.width) - 1).0.bits() as u32).clamp(1, width)
        };
        let zeros =
            if *by == one { (low + times.trailing_zeros().unwrap_or(0) as u32).min(most - 1) / 32 * 32 } else { 0 };
        let what =
            format!("The {} bits from {low} up, times {times}, over {by}", if is_signed { "signed" } else { "plain" });
        let name = if *by == one { "partial_product" } else { "partial_quotient" };
        let found = tabulate(cx, name, what, &part, &[most - zeros, rest_bits], |key| {
            let (quotient, rest) = term(key);
            vec![wrapped(&quotient, most) >> zeros, wrapped(&rest, rest_bits)]
        });
        quotients.push(&found[0].to(width) << zeros);
        rests.push(found[1].clone());
    }
    let quotient = cx.variable("quotient", sum(&quotients));
    if *by == one || rests.len() == 1 {
        return (quotient, if *by == one { Expr::zero(1) } else { rests.remove(0) });
    }
    let total_bits = (by * rests.len()).bits() as u32;
    let total = cx.variable("remainders", sum(&Vec::from_iter(rests.iter().map(|rest| rest.to(total_bits)))));
    let wholes = || {
        let entries = (1..rests.len()).flat_map(|count| {
            let [from, to] = [count, count + 1].map(|count| (by * count).into_parts().1);
            let arguments = vec![wrapped(&count.into(), width.min(32)), from.clone()];
            prefixes::of_range(from, &to, total_bits).into_iter().map(move |key| Entry {
                keys: vec![key],
                action: 0,
                arguments: arguments.clone(),
            })
        });
        entries.collect()
    };
    let what = format!("How often {by} goes into a sum of {} remainders", rests.len());
    let found = function(cx, "wholes", what, (&total, MatchKind::Ternary), &[width.min(32), total_bits], wholes);
    (
        cx.variable("quotient", quotient + found[0].to(width)),
        cx.variable("remainder", (total - &found[1]).to(rest_bits)),
    )
}

fn rounded_to_even(cx: &mut Context<Tofino>, quotient: Expr, rest: &Expr, by: &BigInt) -> Expr {
    let quotient = cx.keep("quotient", quotient);
    let doubled = Expr::concat([rest.clone(), quotient.bit(0)]);
    doubled.above(&doubled.like(by.magnitude().clone())).select(&quotient + 1, quotient)
}

/// `(time + later_by) div by`, in so many bits.
pub(super) fn quotient_of_time(cx: &mut Context<Tofino>, time: &Expr, later_by: u64, by: u64, bits: u32) -> Expr {
    let mut multiples = cx.backend.multiples.clone().into_iter();
    let in_units = multiples
        .find(|(product, _, unit)| product == time && by.is_multiple_of(*unit) && later_by.is_multiple_of(*unit));
    let (time, unit) = in_units.map_or((time.to(time.width.min(63)), 1), |(_, count, unit)| (count, unit));
    let width = time.width.max((later_by / unit).max(1).ilog2() + 1) + u32::from(later_by > 0);
    let later = cx.keep("time", time.to(width) + later_by / unit);
    scale(cx, Operand(&later, false), &1.into(), &(by / unit).into(), bits).0
}

/// Any operation but adding, subtracting and choosing. A zero divisor gives nonsense.
pub(super) fn multiply_or_divide(
    cx: &mut Context<Tofino>,
    operation: Arithmetic,
    a: Operand,
    b: Operand,
    width: u32,
) -> Expr {
    let one = BigInt::from(1);
    let result = match (operation, a.constant(), b.constant()) {
        (Arithmetic::Multiply, Some(_), None) => return multiply_or_divide(cx, operation, b, a, width),
        (Arithmetic::Multiply, _, Some(times)) => {
            let product = scale(cx, a, &times, &one, width).0;
            let product = cx.keep("product", product);
            cx.backend.multiples.extend(
                u64::try_from(times)
                    .ok()
                    .filter(|&unit| unit > 0 && !a.1)
                    .map(|unit| (product.clone(), a.0.clone(), unit)),
            );
            product
        }
        (_, _, Some(by)) if by == BigInt::ZERO => Expr::zero(width),
        (_, _, Some(by)) => {
            let (sign, by) = (by.clone().clamp(-one.clone(), one), BigInt::from(by.into_parts().1));
            let (quotient, rest) = scale(cx, a, &sign, &by, width);
            match operation {
                Arithmetic::DivideToEven => rounded_to_even(cx, quotient, &rest, &by),
                Arithmetic::Remainder if sign.sign() == Sign::Minus => Expr::zero(width) - rest.to(width),
                Arithmetic::Remainder => rest.to(width),
                _ => quotient,
            }
        }
        _ => of_two_fields(cx, operation, a, b, width),
    };
    cx.keep("result", result)
}

fn of_two_fields(cx: &mut Context<Tofino>, operation: Arithmetic, a: Operand, b: Operand, width: u32) -> Expr {
    let varying = Vec::from_iter([a.0, b.0].into_iter().filter(|value| value.value().is_none()).cloned());
    let key = if a.0 == b.0 { a.0.clone() } else { Expr::concat(varying) };
    if key.width <= TABLE_BITS {
        let what = format!("{operation:?} of {:?} and {:?}", (a.constant(), a.0.width, a.1), (b.0.width, b.1));
        let shift = if a.0 == b.0 { 0 } else { b.0.width };
        let read = |operand: Operand, bits: u64| {
            let value = operand
                .constant()
                .unwrap_or_else(|| number(&(BigUint::from(bits) & ones(operand.0.width)), operand.0.width, operand.1));
            Int::from_le_bytes(std::array::from_fn(|byte| wrapped(&(&value >> (8 * byte)), 8).try_into().unwrap_or(0)))
        };
        let result = |key: u64| operation.apply(read(a, key >> shift), read(b, key)).unwrap_or_default();
        return tabulate(cx, "result", what, &key, &[width], |key| vec![wrapped(&big(result(key)), width)]).remove(0);
    }
    let (wide, narrow) = if a.0.width < b.0.width { (b, a) } else { (a, b) };
    if operation != Arithmetic::Multiply || narrow.0.width > MAX_FACTOR_BITS {
        let (verb, most) = if operation == Arithmetic::Multiply {
            ("multiplies", format!("a factor of {MAX_FACTOR_BITS}"))
        } else {
            ("divides", format!("{TABLE_BITS} in all"))
        };
        let cause = format!(
            "it {verb} values of {} and {} bits, and the chip has no multiplier, only tables for {most}",
            a.0.width, b.0.width
        );
        alu::refuse(
            cx,
            &cause,
            "do it after all aggregates, where the host can finish it; or narrow both with `bounded`, and write `div`, \
             since `/` adds bits for decimals",
        );
        return Expr::zero(width);
    }
    let term = |bit: u32| {
        let shifted = &wide.to(width) << bit;
        let shifted = if narrow.1 && bit == narrow.0.width - 1 { shifted.like(0u8) - shifted } else { shifted };
        narrow.0.bit(bit).select(shifted, Expr::zero(width))
    };
    sum(&Vec::from_iter((0..narrow.0.width).map(term)))
}

/// Moves `old` by `weight / whole` of the way to `new`, and rounds half to even.
pub(super) fn moved_average(
    cx: &mut Context<Tofino>,
    old: &Expr,
    new: &Expr,
    range: Number,
    weight: Int,
    whole: Int,
) -> Expr {
    let common = big(weight).gcd(&big(whole));
    let [wide_old, wide_new] = [old, new].map(|value| value.resized(old.width + 1, range.signed()));
    let (distance, by) = (cx.variable("distance", wide_new - wide_old), big(whole) / &common);
    let (step, rest) = scale(cx, Operand(&distance, true), &(big(weight) / common), &by, old.width);
    rounded_to_even(cx, old + step, &rest, &by)
}
