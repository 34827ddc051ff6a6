//! A join of two windows' rows, which pairs the same windows whichever of them closes first.
//!
//! The right side's rows are remembered by key and window. The left side's wait in one more window if they come too early.

use p4cep_ir::diagnostic::Result;

use super::chain::Chain;
use super::expr::power_of_ten;
use super::origin::{Origin, Windows};
use super::planner::Planner;
use super::*;

/// So many windows are tried to see how a field follows from a window's start.
const SAMPLES: u64 = 64;

/// How long the right side's rows are remembered.
pub(super) enum Pairing {
    /// Until the next row of the key, as in any join with a stream.
    Latest,
    /// For so many nanoseconds, or for good.
    Windows(Option<u64>),
}

/// The bound's values, in nanoseconds, for the first windows. None where it has none.
fn samples(bound: &Expr, every: u64) -> Vec<Option<Int>> {
    let Type::Number(Number { scale, .. }) = bound.ty else { return Vec::new() };
    let value = |number: u64| match bound.evaluate(&[Value::Int(Int::from(number) * Int::from(every))]) {
        Ok(Value::Int(digits)) => Some(digits * power_of_ten(9) / power_of_ten(scale)),
        _ => None,
    };
    (0..SAMPLES).map(value).collect()
}

/// What the bound adds to the window's start, if that is all that it does.
fn offset(bound: &Expr, every: u64) -> Option<Int> {
    let samples = (0u64..).zip(samples(bound, every));
    let offsets =
        Vec::from_iter(samples.filter_map(|(number, value)| Some(value? - Int::from(number) * Int::from(every))));
    (offsets.len() > 1 && offsets.iter().all(|&offset| offset == offsets[0])).then(|| offsets[0])
}

/// How much later the right window starts than the left one that it is paired with.
fn shift([probe, stored]: [&Expr; 2], [left, right]: [&Window; 2]) -> Option<Int> {
    if let (Some(probe), Some(stored)) = (offset(probe, left.every), offset(stored, right.every)) {
        return Some(probe - stored);
    }
    let values = samples(probe, left.every);
    let known = Vec::from_iter(values.iter().flatten());
    let tells_windows_apart = known.len() > 1 && known.is_sorted_by(|a, b| a < b);
    (left.every == right.every && tells_windows_apart && values == samples(stored, right.every)).then_some(Int::ZERO)
}

fn window_of<'a>(planner: &'a Planner, rows: &Windows) -> &'a Window {
    match &planner.plan.operators[rows.operator].kind {
        OperatorKind::Window(window) => window,
        _ => unreachable!("such rows come from a window"),
    }
}

pub(super) fn comes_at_end(planner: &Planner, stream: StreamId) -> bool {
    matches!(planner.origin(stream), Origin::Windows(rows) if window_of(planner, &rows).at_end)
}

/// Whether one of the `keys`, each a column of `right` with its value on the left, pairs two time windows.
pub(super) fn equates_windows(planner: &Planner, left: StreamId, right: StreamId, keys: &[(usize, Expr)]) -> bool {
    let (Origin::Windows(left), Origin::Windows(right)) = (planner.origin(left), planner.origin(right)) else {
        return false;
    };
    keys.iter().any(|(column, probe)| left.bound(probe).is_some() && right.bounds[*column].is_some())
}

/// Holds the chain's rows back until the rows of `right` that they pair with have come.
pub(super) fn pair_windows(
    planner: &mut Planner,
    chain: &mut Chain,
    right: StreamId,
    keys: &[(usize, Expr)],
    on: Span,
) -> Result<Pairing> {
    let at_end = comes_at_end(planner, right);
    if at_end && !comes_at_end(planner, chain.stream) {
        let remedy =
            "a switch cannot keep these rows until then; write the other side to a file, and join that as a TABLE";
        return Err(on.error("the joined rows come at the end of input, after all of these", remedy));
    }
    let (Origin::Windows(left_rows), Origin::Windows(right_rows)) =
        (planner.origin(chain.stream), planner.origin(right))
    else {
        return Ok(Pairing::Latest);
    };
    if !at_end && !equates_windows(planner, chain.stream, right, keys) {
        return Ok(Pairing::Latest);
    }
    if !right_rows.keys.iter().all(|key| keys.iter().any(|&(column, _)| Some(column) == *key)) {
        let remedy = "select all its `group by` keys and equate them, exchange the two sides, or write `asof join`";
        return Err(on.error("the right side may have several rows for this key, and a switch finds one", remedy));
    }
    let (left, right) = (window_of(planner, &left_rows), window_of(planner, &right_rows));
    let (wait, timeout) = if at_end {
        (Int::ZERO, None)
    } else {
        let shifts = keys.iter().filter_map(|(column, probe)| {
            shift([&left_rows.bound(probe)?, right_rows.bounds[*column].as_ref()?], [left, right])
        });
        let lives = Int::from(right.size + right.lateness) - Int::from(left.size + left.lateness);
        let wait = shifts.map(|shift| shift + lives).next().filter(|wait| wait.abs() < 1 << 60).ok_or_else(|| {
            let remedy = "equate `window_start` or `window_end` of the two sides, plus a duration if need be";
            on.error("this does not tell which windows belong together", remedy)
        })?;
        (wait, Some((-wait).max(Int::ZERO).as_u64() + 1))
    };
    // Of the windows that close together, the one that was planned first goes first.
    if wait > 0 || (wait == 0 && left_rows.operator <= right_rows.operator) {
        hold_back(planner, chain, left_rows, wait.as_u64(), on)?;
    }
    Ok(Pairing::Windows(timeout))
}

fn hold_back(planner: &mut Planner, chain: &mut Chain, rows: Windows, wait: u64, on: Span) -> Result<()> {
    let (own, stream) = (window_of(planner, &rows), planner.rows(chain).clone());
    let lacks = |what: &str| {
        on.error(format!("the left rows must wait for the right ones, and they lack {what}"), "select that too")
    };
    let keys = rows.keys.iter().map(|key| key.map(|key| stream.column(key))).collect::<Option<Vec<_>>>();
    let keys = keys.ok_or_else(|| lacks("a key of their `group by`"))?;
    let (start, mut window) = if own.at_end {
        (Expr::integer(0), Window::at_end(on))
    } else {
        let known = |(column, bound): (usize, &Option<Expr>)| Some((column, offset(bound.as_ref()?, own.every)?));
        let (column, offset) = rows.bounds.iter().enumerate().find_map(known).ok_or_else(|| lacks("`window_start`"))?;
        let start = Expr::unchecked(Arithmetic::Subtract, stream.column(column).scaled_to(9), Expr::integer(offset));
        let lateness = own.size + own.lateness + wait - own.every;
        (start, Window::by_clock(own.every, own.every, lateness, on))
    };
    window.check_size()?;
    window.time = planner.extend(chain, &[start])[0];
    let mut fields = latest::last_rows_of(planner, chain, "waiting", &keys, stream.columns.len(), window)?;
    let operator = planner.plan.operators.last_idx();
    fields.pop();
    planner.project(chain, fields);
    planner.plan.streams[chain.stream].time = stream.time.map(|time| Time { delay: time.delay + wait, ..time });
    planner.origins.insert(chain.stream, Origin::Windows(Windows { operator, ..rows }));
    Ok(())
}
