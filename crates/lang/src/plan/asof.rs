//! An `asof join` that compares the two sides' times, as SQL's does.

use p4cep_ir::diagnostic::Result;

use super::planner::Planner;
use super::resolve::Scope;
use super::*;
use crate::syntax::ast::{self, Comparison};

/// The inputs that a stream's rows come from.
fn inputs_of(planner: &Planner, stream: StreamId) -> Vec<StreamId> {
    let mut is_upstream = vec![false; planner.plan.streams.len()];
    is_upstream[stream] = true;
    for operator in planner.plan.operators.iter().rev() {
        is_upstream[operator.input] |= operator.outputs().iter().any(|&output| is_upstream[output]);
    }
    planner.plan.sources.iter().map(|source| source.stream).filter(|&input| is_upstream[input]).collect()
}

/// `tests` are those of the join with `right`, whose columns start at `first` in the rows of `scope`.
pub(super) fn order_ties(
    planner: &mut Planner,
    scope: &Scope,
    [left, right]: [StreamId; 2],
    first: usize,
    tests: &[&ast::Expr],
) -> Result<()> {
    let [Some(own), Some(other)] = [left, right].map(|stream| planner.plan.streams[stream].time) else {
        return Ok(());
    };
    let times = [own.column, first + other.column].map(Some);
    for test in tests {
        let ast::ExprKind::Binary(ast::Operator::Compare(comparison), a, b) = &test.kind else { continue };
        let comparison = match [a, b].map(|side| planner.resolver(scope).value(side).ok()?.as_column()) {
            sides if sides == times => *comparison,
            [a, b] if [b, a] == times => comparison.mirrored(),
            _ => continue,
        };
        let sides = match comparison {
            Comparison::Equal | Comparison::NotEqual => continue,
            _ if planner.upgrade.wrap(test.span, "(", ") = true") => continue,
            Comparison::GreaterOrEqual => [right, left],
            Comparison::Greater => [left, right],
            _ => {
                let cause = "this asks for a later row, and a switch has only those that have come";
                return Err(test.span.error(cause, "exchange the two sides, so that a row meets an earlier one"));
            }
        };
        let [earlier, later] = sides.map(|stream| inputs_of(planner, stream));
        planner.plan.ties.extend(earlier.iter().flat_map(|&a| later.iter().map(move |&b| [a, b])));
    }
    Ok(())
}

impl Plan {
    /// Inputs of a lower rank go first where times are the same.
    pub fn rank_in_ties(&self, input: &str) -> isize {
        let is_named = |stream: StreamId| isize::from(self.streams[stream].name.eq_ignore_ascii_case(input));
        self.ties.iter().map(|&[first, second]| is_named(second) - is_named(first)).sum()
    }
}
