//! Aggregate calls: the accumulators that they need, and their values in terms of those.

use super::chain::Chain;
use super::expr::power_of_ten;
use super::functions::{quotient_scale, times};
use super::planner::Planner;
use super::resolve::{Scope, Typed, may_be_null};
use super::*;
use crate::diagnostic::Result;
use crate::syntax::ast::{self, Name};

pub const AGGREGATES: [&str; 10] =
    ["count", "sum", "min", "max", "avg", "mean", "first", "last", "ewma", "approx_count_distinct"];

pub fn is_aggregate(function: &Name) -> bool {
    AGGREGATES.iter().any(|name| function.is(name))
}

pub fn is_aggregate_call(written: &ast::Expr) -> bool {
    matches!(&written.kind, ast::ExprKind::Call { function, .. } if is_aggregate(function))
}

/// The outermost parts of the expressions that pass the test.
pub fn find_all<'a>(within: &[&'a ast::Expr], test: &impl Fn(&ast::Expr) -> bool) -> Vec<&'a ast::Expr> {
    within.iter().flat_map(|&expr| if test(expr) { vec![expr] } else { find_all(&expr.children(), test) }).collect()
}

/// The aggregates of one operator.
pub struct Aggregates {
    pub list: Vec<Aggregate>,
    /// What the operator appends.
    pub columns: Vec<Column>,
    most_rows: u64,
    /// Each call's place, function, and accumulators as positions in `columns`.
    calls: Vec<(Span, String, Vec<usize>)>,
}

impl Aggregates {
    pub fn over(most_rows: u64) -> Self {
        Self { list: Vec::new(), columns: Vec::new(), most_rows, calls: Vec::new() }
    }

    /// The position in `columns` of the aggregate's first column.
    pub fn add(&mut self, aggregate: Aggregate, rows: &Stream) -> usize {
        let width = |aggregate: &Aggregate| 1 + usize::from(matches!(aggregate, Aggregate::SumOfRatios { .. }));
        if let Some(known) = self.list.iter().position(|known| *known == aggregate) {
            return self.list[..known].iter().map(width).sum();
        }
        let first = self.columns.len();
        let most = Int::from(self.most_rows);
        let summed = |column: usize, factor: Int| {
            let each = rows.columns[column].ty.number();
            let (min, max) = (each.min.min(each.min * factor), each.max.max(each.max * factor));
            Type::Number(Number { scale: each.scale, ..Number::between(min, max) })
        };
        let named =
            |prefix: &str, column: usize, ty: Type| Column::new(format!("{prefix}_{}", rows.columns[column].name), ty);
        let like = |prefix: &str, column: usize| named(prefix, column, rows.columns[column].ty);
        self.columns.extend(match aggregate {
            Aggregate::Count => vec![Column::new("count", Type::Number(Number::between(1, most)))],
            Aggregate::Sum(column) => vec![named("sum", column, summed(column, most))],
            Aggregate::Min(column) => vec![like("min", column)],
            Aggregate::Max(column) => vec![like("max", column)],
            Aggregate::First(column) => vec![like("first", column)],
            Aggregate::Last(column) => vec![like("last", column)],
            Aggregate::Ewma { column, .. } => vec![like("ewma", column)],
            Aggregate::Distinct(column) => {
                vec![named("distinct", column, Type::Number(Number::between(0, sketch::MAX_ESTIMATE)))]
            }
            Aggregate::SumOfRatios { numerator, denominator } => vec![
                named("numerator", numerator, summed(numerator, most * MAX_DENOMINATOR)),
                named("denominator", denominator, Type::Number(Number::between(0, MAX_DENOMINATOR))),
            ],
        });
        self.list.push(aggregate);
        first
    }

    /// Gives each call its value in `scope`, for rows whose aggregates start at the column `first`.
    pub fn bind(&self, rows: &Stream, first: usize, scope: &mut Scope) {
        for (span, function, parts) in &self.calls {
            let part = |index: usize| rows.column(first + parts[index]);
            let number = |index: usize| part(index).within_digits();
            let positive = |value: Expr| value.fit(Type::Number(Number::between(1, MAX_DENOMINATOR)), Fault::Overflow);
            let value = match (function.as_str(), parts.len()) {
                ("sum", 1) => Typed::Plain(number(0)),
                ("sum", _) => {
                    Typed::Ratio { numerator: number(0), denominator: positive(part(1)), scale: quotient_scale(0) }
                }
                ("avg" | "mean", 2) => {
                    let (numerator, unit, scale) = Typed::Plain(number(0)).parts();
                    Typed::Ratio { numerator, denominator: times(part(1), unit), scale }
                }
                ("avg" | "mean", _) => Typed::Ratio {
                    numerator: number(0),
                    denominator: times(positive(part(1)), part(2)),
                    scale: quotient_scale(0),
                },
                _ => Typed::Plain(part(0)),
            };
            scope
                .computed
                .insert((span.start, span.end), if function == "avg" { Typed::Plain(value.rounded()) } else { value });
        }
    }
}

impl Planner<'_> {
    /// Works out the arguments of the calls, and lists their accumulators.
    pub fn aggregates(
        &mut self,
        chain: &mut Chain,
        scope: &Scope,
        calls: &[&ast::Expr],
        most_rows: u64,
    ) -> Result<Aggregates> {
        let mut aggregates = Aggregates::over(most_rows);
        for call in calls {
            let ast::ExprKind::Call { function, arguments } = &call.kind else { unreachable!("only calls are listed") };
            let name = function.text.to_lowercase();
            let needed = self.accumulators(chain, scope, &name, arguments, call.span)?;
            let mut parts = Vec::new();
            for aggregate in needed {
                let pair = matches!(aggregate, Aggregate::SumOfRatios { .. });
                let first = aggregates.add(aggregate, self.rows(chain));
                parts.extend(first..=first + usize::from(pair));
            }
            aggregates.calls.push((call.span, name, parts));
        }
        Ok(aggregates)
    }

    fn accumulators(
        &mut self,
        chain: &mut Chain,
        scope: &Scope,
        name: &str,
        arguments: &[ast::Expr],
        span: Span,
    ) -> Result<Vec<Aggregate>> {
        let wanted = if name == "ewma" { 2 } else { 1 };
        if name == "count" && arguments.is_empty() {
            return Ok(vec![Aggregate::Count]);
        } else if arguments.len() != wanted {
            let shape = if name == "ewma" { "ewma(x, 0.25)".into() } else { format!("{name}(x)") };
            return Err(
                span.error(format!("`{name}` does not take {} values", arguments.len()), format!("write `{shape}`"))
            );
        }
        let mut typed = self.resolver(scope).typed(&arguments[0])?;
        let value = typed.clone().rounded();
        if name == "count" && value.nullable {
            let absent = Expr::test(ExprKind::IsNull(value));
            let one = Expr::choose(absent, Expr::integer(0), Expr::integer(1), Type::Number(Number::between(0, 1)));
            return Ok(vec![Aggregate::Sum(self.extend(chain, &[one])[0])]);
        } else if value.nullable {
            return Err(may_be_null(arguments[0].span));
        }
        if ["sum", "avg", "mean", "ewma"].contains(&name) {
            typed = typed.require_number(arguments[0].span)?;
        }
        let single: fn(usize) -> Aggregate = match (name, typed) {
            ("count", _) => return Ok(vec![Aggregate::Count]),
            ("ewma", _) => return self.ewma(chain, value, &arguments[1]).map(|ewma| vec![ewma]),
            ("sum" | "avg" | "mean", Typed::Ratio { numerator, denominator, .. }) => {
                let narrowed = |value: Expr| {
                    let range = value.ty.number();
                    let clamp = |bound: Int| bound.clamp(i64::MIN.into(), i64::MAX.into());
                    value.fit(Type::Number(Number::between(clamp(range.min), clamp(range.max))), Fault::Overflow)
                };
                let columns = self.extend(chain, &[narrowed(numerator), narrowed(denominator)]);
                let sum = Aggregate::SumOfRatios { numerator: columns[0], denominator: columns[1] };
                return Ok(if name == "sum" { vec![sum] } else { vec![sum, Aggregate::Count] });
            }
            ("avg" | "mean", _) => return Ok(vec![Aggregate::Sum(self.extend(chain, &[value])[0]), Aggregate::Count]),
            ("sum", _) => Aggregate::Sum,
            ("min", _) => Aggregate::Min,
            ("max", _) => Aggregate::Max,
            ("first", _) => Aggregate::First,
            ("last", _) => Aggregate::Last,
            _ => Aggregate::Distinct,
        };
        Ok(vec![single(self.extend(chain, &[value])[0])])
    }

    fn ewma(&mut self, chain: &mut Chain, value: Expr, written: &ast::Expr) -> Result<Aggregate> {
        let alpha = self.resolver(&Scope::default()).constant(written)?;
        let (weight, whole) = match (alpha.constant(), alpha.ty) {
            (Some(Value::Int(weight)), Type::Number(number)) if number.scale <= 18 => {
                (*weight, power_of_ten(number.scale))
            }
            _ => (Int::ZERO, Int::ONE),
        };
        if weight <= 0 || weight > whole {
            return Err(written.span.error("this is no weight", "give the newest value's share: above 0 and up to 1"));
        }
        let scale = quotient_scale(value.ty.number().scale);
        Ok(Aggregate::Ewma { column: self.extend(chain, &[value.scaled_to(scale)])[0], weight, whole })
    }
}
