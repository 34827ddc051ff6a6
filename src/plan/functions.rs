//! Arithmetic, comparisons and scalar functions, on decimals and exact ratios.

use super::aggregates::{AGGREGATES, is_aggregate};
use super::expr::power_of_ten;
use super::resolve::{Resolver, Scope, Typed, mismatch};
use super::{Arithmetic, Expr, ExprKind, Fault, Int, Number, Type};
use crate::diagnostic::{Result, Span, suggest};
use crate::syntax::ast::{self, Comparison, Name, Operator};

const FUNCTIONS: [&str; 10] =
    ["abs", "least", "greatest", "coalesce", "floor", "ceil", "round", "ratio", "bounded", "prev"];
const MAX_SCALE: u8 = 38;
/// The start of the year 9999, in nanoseconds.
const LAST_TIME: i128 = 253_370_764_800_000_000_000;

/// The decimal places of a quotient, `avg` or `ewma` of numbers with up to `scale` places.
pub fn quotient_scale(scale: u8) -> u8 {
    (scale.max(2) + 4).min(scale.max(18))
}

pub fn times(a: Expr, b: Expr) -> Expr {
    match [&a, &b].map(|factor| factor.constant().is_some_and(|value| value.is_true())) {
        [_, true] => a.read_as(|number| Number { scale: 0, timestamp: false, ..number }),
        [true, _] => times(b, a),
        _ => Expr::arithmetic(Arithmetic::Multiply, a, b),
    }
}

fn with_scale(value: Expr, scale: u8) -> Expr {
    value.read_as(|number| Number { scale, ..number })
}

impl Typed {
    pub fn rounded(self) -> Expr {
        match self {
            Self::Plain(value) => value,
            Self::Ratio { scale, .. } => self.at_scale(scale, Arithmetic::DivideToEven),
        }
    }

    pub fn at_scale(self, scale: u8, rounding: Arithmetic) -> Expr {
        let (numerator, denominator, _) = match self {
            Self::Plain(value) if value.ty.number().scale <= scale => return value.scaled_to(scale),
            Self::Plain(value) => {
                let divisor = Expr::integer(power_of_ten(value.ty.number().scale - scale));
                return with_scale(Expr::arithmetic(rounding, value, divisor), scale);
            }
            ratio => ratio.parts(),
        };
        let scaled = Expr::unchecked(Arithmetic::Multiply, numerator.clone(), Expr::integer(power_of_ten(scale)));
        with_scale(Expr::arithmetic(rounding, if scale == 0 { numerator } else { scaled }, denominator), scale)
    }

    /// The numerator, the denominator and the scale to round to.
    pub fn parts(self) -> (Expr, Expr, u8) {
        match self {
            Self::Ratio { numerator, denominator, scale } => (numerator, denominator, scale),
            Self::Plain(value) => {
                let scale = value.ty.number().scale;
                (value, Expr::integer(power_of_ten(scale)), quotient_scale(scale))
            }
        }
    }

    pub fn require_number(self, span: Span) -> Result<Self> {
        match &self {
            Self::Plain(Expr { ty, .. }) if !matches!(ty, Type::Number(_)) => {
                Err(span.error(format!("this needs a number, not {}", ty.describe()), "declare the field as a number"))
            }
            _ => Ok(self),
        }
    }
}

/// The numerators of two numbers over their least known common denominator, and that denominator.
fn over_common_denominator(left: Typed, right: Typed) -> (Expr, Expr, Expr, u8) {
    if let (Typed::Plain(a), Typed::Plain(b)) = (&left, &right) {
        let scale = a.ty.number().scale.max(b.ty.number().scale);
        return (
            a.clone().scaled_to(scale),
            b.clone().scaled_to(scale),
            Expr::integer(power_of_ten(scale)),
            quotient_scale(scale),
        );
    }
    let ((a, b, left_scale), (c, d, right_scale)) = (left.parts(), right.parts());
    (times(a, d.clone()), times(c, b.clone()), times(b, d), left_scale.max(right_scale))
}

fn ratio(left: Typed, right: Typed) -> Typed {
    let (mut numerator, mut denominator, _, scale) = over_common_denominator(left, right);
    if denominator.ty.signed() {
        let negative = Expr::compare(Comparison::Less, denominator.clone(), Expr::integer(0));
        let sign = Expr::choose(negative, Expr::integer(-1), Expr::integer(1), Type::Number(Number::between(-1, 1)));
        (numerator, denominator) = (times(numerator, sign), denominator.abs());
    }
    let range = denominator.ty.number();
    let positive = Number::between(range.min.max(Int::ONE), range.max.max(Int::ONE));
    Typed::Ratio { numerator, denominator: denominator.fit(Type::Number(positive), Fault::DivisionByZero), scale }
}

impl Resolver<'_> {
    pub fn compare(&self, comparison: Comparison, left: Typed, right: Typed, span: Span) -> Result<Expr> {
        if let (Typed::Plain(a), Typed::Plain(b)) = (&left, &right) {
            let pair = vec![self.coerced(a.clone(), b.ty, span)?, self.coerced(b.clone(), a.ty, span)?];
            let (pair, _) = Expr::aligned(pair).ok_or_else(|| mismatch(span, a.ty, b.ty))?;
            return Ok(Expr::compare(comparison, pair[0].clone(), pair[1].clone()));
        }
        let (a, b, ..) = over_common_denominator(left.require_number(span)?, right.require_number(span)?);
        Ok(Expr::compare(comparison, a, b))
    }

    pub fn arithmetic(&self, operator: Operator, left: Typed, right: Typed, span: Span) -> Result<Typed> {
        let (left, right) = (left.require_number(span)?, right.require_number(span)?);
        let plain = match (&left, &right) {
            (Typed::Plain(a), Typed::Plain(b)) => Some((a.ty.number(), b.ty.number())),
            _ => None,
        };
        let operation = match operator {
            Operator::Add => Arithmetic::Add,
            Operator::Subtract => Arithmetic::Subtract,
            Operator::Mod => Arithmetic::Remainder,
            Operator::Div => Arithmetic::DivideDown,
            Operator::Divide if plain.is_none() => return Ok(ratio(left, right)),
            Operator::Divide => {
                let (numerator, denominator, _, scale) = over_common_denominator(left, right);
                return Ok(Typed::Plain(Typed::Ratio { numerator, denominator, scale }.rounded()));
            }
            Operator::Multiply => {
                let ((a, b, left_scale), (c, d, right_scale)) = (left.parts(), right.parts());
                return match plain.map(|(a, b)| a.scale + b.scale) {
                    Some(scale) if scale > MAX_SCALE => {
                        Err(span.error("this has more than 38 decimal places", "round a factor first"))
                    }
                    Some(scale) => Ok(Typed::Plain(with_scale(times(a, c), scale))),
                    None => Ok(Typed::Ratio {
                        numerator: times(a, c),
                        denominator: times(b, d),
                        scale: left_scale.max(right_scale),
                    }),
                };
            }
            Operator::Compare(comparison) => return self.compare(comparison, left, right, span).map(Typed::Plain),
        };
        let (a, b, denominator, scale) = over_common_denominator(left, right);
        let result = Expr::arithmetic(operation, a, b);
        Ok(match plain {
            _ if operator == Operator::Div => Typed::Plain(result),
            None => Typed::Ratio { numerator: result, denominator, scale },
            Some((a, b)) => {
                let result = with_scale(result, a.scale.max(b.scale));
                let moved = a.timestamp != b.timestamp
                    && (operator == Operator::Add || (operator == Operator::Subtract && a.timestamp));
                Typed::Plain(if moved { as_timestamp(result) } else { result })
            }
        })
    }

    pub fn call(&self, function: &Name, arguments: &[ast::Expr], span: Span) -> Result<Typed> {
        let name = function.text.to_lowercase();
        let number = |argument: &ast::Expr| self.typed(argument)?.require_number(argument.span);
        let negated = |value: Typed| self.arithmetic(Operator::Subtract, Typed::Plain(Expr::integer(0)), value, span);
        let all = || self.alike(&arguments.iter().collect::<Vec<_>>(), span);
        Ok(Typed::Plain(match (name.as_str(), arguments) {
            ("abs", [x]) => match number(x)? {
                Typed::Plain(x) => x.abs(),
                Typed::Ratio { numerator, denominator, scale } => {
                    return Ok(Typed::Ratio { numerator: numerator.abs(), denominator, scale });
                }
            },
            ("floor", [x]) => number(x)?.at_scale(0, Arithmetic::DivideDown),
            ("ceil", [x]) => return negated(Typed::Plain(negated(number(x)?)?.at_scale(0, Arithmetic::DivideDown))),
            ("round", [x]) => number(x)?.at_scale(0, Arithmetic::DivideToEven),
            ("round", [x, places]) => {
                let range = Type::Number(Number::between(0, MAX_SCALE));
                let scale = self
                    .constant_like(places, range)?
                    .ok_or_else(|| places.span.error("this is out of range", "give 0 to 38 places"))?;
                number(x)?.at_scale(scale.int().as_u8(), Arithmetic::DivideToEven)
            }
            ("ratio", [a, b]) => return Ok(ratio(number(a)?, number(b)?)),
            ("least" | "greatest", [first, _, ..]) if arguments.len() <= 64 => {
                let (values, ty) = all()?;
                Typed::Plain(values[0].clone()).require_number(first.span)?;
                let operation = if name == "least" { Arithmetic::Least } else { Arithmetic::Greatest };
                let result = values.into_iter().reduce(|a, b| Expr::arithmetic(operation, a, b)).expect("two or more");
                result.read_as(|range| Number { min: range.min, max: range.max, ..ty.number() })
            }
            ("coalesce", [_, _, ..]) if arguments.len() <= 64 => {
                let (values, ty) = all()?;
                let either = |later: Expr, earlier: Expr| {
                    let nullable = earlier.nullable && later.nullable;
                    Expr::new(ExprKind::Coalesce(earlier, later), ty, nullable)
                };
                values.into_iter().rev().reduce(either).expect("two or more")
            }
            ("bounded", [x, low, high]) => self.bounded(number(x)?.rounded(), [low, high], span)?,
            _ if name == "prev" || is_aggregate(function) => {
                let remedy = "use it in the list after `select` or in `having`; `prev` also in `where` and predicates over records";
                return Err(span.error(format!("`{name}` cannot stand here"), remedy));
            }
            _ if FUNCTIONS.contains(&name.as_str()) => {
                let remedy = "write abs(x), floor(x), ceil(x), round(x, places), ratio(a, b), bounded(x, low, high), \
                              or least, greatest or coalesce of 2 to 64 values";
                return Err(span.error(format!("`{name}` does not take {} values", arguments.len()), remedy));
            }
            _ if ["median", "percentile", "quantile", "mode"].iter().any(|kind| name.starts_with(kind)) => {
                return Err(span.error(
                    format!("`{name}` needs every row sorted, which a switch cannot do"),
                    "use `avg`, `min` or `max`",
                ));
            }
            _ => {
                let remedy = suggest(&name, FUNCTIONS.into_iter().chain(AGGREGATES), "functions");
                return Err(function.span.error(format!("there is no function `{name}`"), remedy));
            }
        }))
    }

    fn bounded(&self, value: Expr, bounds: [&ast::Expr; 2], span: Span) -> Result<Expr> {
        let number = value.ty.number();
        let any = Type::Number(Number { min: -super::expr::largest(), max: super::expr::largest(), ..number });
        let constants = Scope::default();
        let [low, high] = bounds.map(|bound| self.with_scope(&constants).constant_like(bound, any));
        match (low?.map(|low| low.int().max(number.min)), high?.map(|high| high.int().min(number.max))) {
            (Some(min), Some(max)) if min <= max => {
                Ok(value.fit(Type::Number(Number { min, max, declared: true, ..number }), Fault::OutOfBounds))
            }
            _ => Err(span.error(
                "no value of this type lies in the range",
                "write `bounded(x, low, high)` with the places of x",
            )),
        }
    }
}

fn as_timestamp(seconds: Expr) -> Expr {
    let nanos = Typed::Plain(seconds).at_scale(9, Arithmetic::DivideToEven);
    let range = nanos.ty.number();
    let clamp = |bound: Int| bound.clamp(Int::new(-LAST_TIME), Int::new(LAST_TIME));
    nanos.fit(
        Type::Number(Number { min: clamp(range.min), max: clamp(range.max), timestamp: true, ..range }),
        Fault::Overflow,
    )
}
