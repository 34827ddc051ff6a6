//! The clauses of a `select` that keep state: `prev`, `group by`, windows and aggregates.

use super::aggregates::{Aggregates, find_all, is_aggregate_call};
use super::chain::Chain;
use super::planner::Planner;
use super::resolve::{Binding, Scope, Typed};
use super::select::{results, uses};
use super::*;
use crate::diagnostic::Result;
use crate::syntax::ast::{self, Comparison, Select};

const MAX_WINDOW_ROWS: u64 = 1 << 20;
/// The most slices of time that a window, with its lateness, is kept in.
const MAX_PANES: u64 = 1 << 17;
/// `ewma` depends on the order of rows, so overlapping windows each work it out anew.
const MAX_EWMA_OVERLAP: u64 = 64;

pub fn is_prev(written: &ast::Expr) -> bool {
    matches!(&written.kind, ast::ExprKind::Call { function, .. } if function.is("prev"))
}

pub fn is_window_row(written: &ast::Expr) -> bool {
    matches!(written.kind, ast::ExprKind::WindowRow { .. })
}

impl Window {
    /// The longest slice of time that no window's edge cuts.
    pub fn pane(&self) -> u64 {
        num_integer::gcd(self.size, self.every)
    }
}

/// Values of earlier rows that expressions ask for: where, what, and how many rows ago.
type Picks = Vec<(Span, Expr, usize)>;

impl Planner<'_> {
    /// `filters` are the tests of `where` that need earlier rows.
    pub fn keep_state(
        &mut self,
        chain: &mut Chain,
        scope: &mut Scope,
        select: &Select,
        mut filters: Vec<&ast::Expr>,
    ) -> Result<()> {
        let mut written = [results(select), filters.clone()].concat();
        if let Some((ast::Window::Until(close), _)) = &select.window {
            written.push(close);
        }
        let (previous, calls) = (find_all(&written, &is_prev), find_all(&written, &is_aggregate_call));
        if previous.is_empty() && calls.is_empty() && select.window.is_none() {
            return match select.group.first() {
                Some(key) => {
                    Err(key.span.error("nothing here uses the groups", "add an aggregate, `prev` or a window"))
                }
                None => Ok(()),
            };
        }
        let keys = select.group.iter().map(|key| self.resolver(scope).present(key)).collect::<Result<Vec<_>>>()?;
        let name = select.to.as_ref().map_or("result", |to| &to.text);
        let timed = matches!(select.window, Some((ast::Window::Time { .. }, _)));
        let mut store = None;
        if !previous.is_empty() || !timed {
            let entered = *store.insert(self.enter(chain, name, &keys, self.idle_timeout)?);
            self.previous_rows(chain, scope, entered, &previous)?;
        }
        if !filters.iter().any(|filter| uses(scope, filter, &is_window_row)) {
            self.filter_by(chain, scope, &std::mem::take(&mut filters))?;
        }
        match (&select.window, store) {
            (Some((ast::Window::Time { size, every, lateness }, span)), _) => {
                let window = self.time_window(size, every.as_ref(), lateness.as_ref(), *span)?;
                self.aggregate_over_time(chain, scope, name, &keys, &calls, window, *span)?;
            }
            (Some((ast::Window::LastRows(rows), span)), Some(store)) => {
                self.last_rows(chain, scope, store, rows, &written, *span)?
            }
            (window, Some(store)) if window.is_some() || !calls.is_empty() => {
                self.accumulate(chain, scope, store, window.as_ref().map(|(window, _)| window), &calls)?;
            }
            _ => {}
        }
        self.filter_by(chain, scope, &filters)
    }

    /// Works out `prev(x)` and `prev(x, n)`.
    pub fn previous_rows(
        &mut self,
        chain: &mut Chain,
        scope: &mut Scope,
        store: StoreId,
        calls: &[&ast::Expr],
    ) -> Result<()> {
        let mut picks = Picks::new();
        for call in calls {
            let (value, age) = match call.children().as_slice() {
                [value] => (*value, 1),
                [value, age] => (*value, self.whole_number(age, 1..=MAX_WINDOW_ROWS - 1)?),
                _ => {
                    return Err(call.span.error(
                        "`prev` takes one or two values",
                        "write `prev(x)`, or `prev(x, 2)` for the row before",
                    ));
                }
            };
            picks.push((call.span, self.resolver(scope).value(value)?, age as usize));
        }
        if let Some(oldest) = picks.iter().map(|&(.., age)| age).max() {
            self.history(chain, scope, store, oldest + 1, picks, None);
        }
        Ok(())
    }

    fn last_rows(
        &mut self,
        chain: &mut Chain,
        scope: &mut Scope,
        store: StoreId,
        rows: &ast::Expr,
        written: &[&ast::Expr],
        span: Span,
    ) -> Result<()> {
        let rows = self.whole_number(rows, 1..=MAX_WINDOW_ROWS)?;
        let aggregates = self.aggregates(chain, scope, &find_all(written, &is_aggregate_call), rows)?;
        limit_overlap(&aggregates, rows, span)?;
        let mut picks = Picks::new();
        for pick in find_all(written, &is_window_row) {
            let ast::ExprKind::WindowRow { stream, index, field } = &pick.kind else {
                unreachable!("only these were found")
            };
            let path = ast::ExprKind::Path([std::slice::from_ref(stream), field].concat());
            let value = self.resolver(scope).value(&ast::Expr { kind: path, span: pick.span })?;
            picks.push((pick.span, value, (rows - self.whole_number(index, 1..=rows)?) as usize));
        }
        self.history(chain, scope, store, rows as usize, picks, Some(aggregates));
        self.plan.operators.last_mut().expect("it was just added").span = span;
        Ok(())
    }

    /// With `aggregates`, this is a window that must be full.
    fn history(
        &mut self,
        chain: &mut Chain,
        scope: &mut Scope,
        store: StoreId,
        rows: usize,
        wanted: Picks,
        aggregates: Option<Aggregates>,
    ) {
        let only_when_full = aggregates.is_some();
        let aggregates = aggregates.unwrap_or(Aggregates::over(0));
        let values = self.extend(chain, &Vec::from_iter(wanted.iter().map(|(_, value, _)| value.clone())));
        let wanted = Vec::from_iter(wanted.iter().zip(values).map(|(&(span, _, age), column)| (span, (column, age))));
        let picks: indexmap::IndexSet<(usize, usize)> =
            wanted.iter().map(|&(_, pick)| pick).filter(|&(_, age)| age > 0).collect();
        let earlier = |&(column, age): &(usize, usize)| {
            let Column { name, ty, nullable } = self.rows(chain).columns[column].clone();
            Column { name: format!("{name}_{age}_ago"), ty, nullable: nullable || !only_when_full }
        };
        let appended = picks.iter().map(earlier).chain(aggregates.columns.clone()).collect();
        let history = History {
            store,
            rows,
            picks: picks.iter().copied().collect(),
            aggregates: aggregates.list.clone(),
            only_when_full,
        };
        let first = self.append(chain, OperatorKind::History(history), appended);
        for (span, pick) in wanted {
            let column = picks.get_index_of(&pick).map_or(pick.0, |index| first + index);
            scope.computed.insert((span.start, span.end), Typed::Plain(self.rows(chain).column(column)));
        }
        aggregates.bind(self.rows(chain), first + picks.len(), scope);
    }

    fn accumulate(
        &mut self,
        chain: &mut Chain,
        scope: &mut Scope,
        store: StoreId,
        window: Option<&ast::Window>,
        calls: &[&ast::Expr],
    ) -> Result<()> {
        let most_rows = match window {
            Some(ast::Window::EveryRows(rows)) => self.whole_number(rows, 1..=MAX_COUNT)?,
            _ => MAX_COUNT,
        };
        let mut aggregates = self.aggregates(chain, scope, calls, most_rows)?;
        let count = matches!(window, Some(ast::Window::EveryRows(_)))
            .then(|| aggregates.add(Aggregate::Count, self.rows(chain)));
        let mut after = self.rows(chain).clone();
        let first = after.columns.len();
        after.columns.extend(aggregates.columns.clone());
        aggregates.bind(&after, first, scope);
        let close = match window {
            Some(ast::Window::Until(close)) => Some(self.resolver(scope).condition(close)?),
            _ => count
                .map(|count| Expr::compare(Comparison::Equal, after.column(first + count), Expr::integer(most_rows))),
        };
        self.append(chain, OperatorKind::Accumulate { store, aggregates: aggregates.list, close }, aggregates.columns);
        Ok(())
    }

    /// In nanoseconds, and 0 if none is stated.
    pub fn lateness(&mut self, written: Option<&ast::Expr>) -> Result<u64> {
        let lateness = written.map(|written| self.duration(written, 0)).transpose()?;
        self.plan.lateness = self.plan.lateness.max(lateness);
        Ok(lateness.unwrap_or(0))
    }

    fn time_window(
        &mut self,
        size: &ast::Expr,
        every: Option<&ast::Expr>,
        lateness: Option<&ast::Expr>,
        span: Span,
    ) -> Result<Window> {
        let size = self.duration(size, 1)?;
        let every = every.map_or(Ok(size), |every| self.duration(every, 1))?;
        if every > size {
            return Err(span.error("these windows leave gaps", "make `every` no longer than the window"));
        }
        let lateness = self.lateness(lateness)?;
        Ok(Window { store: 0, time: 0, size, every, lateness, aggregates: Vec::new(), clause: span })
    }

    #[expect(clippy::too_many_arguments, reason = "each is a clause of the statement")]
    fn aggregate_over_time(
        &mut self,
        chain: &mut Chain,
        scope: &mut Scope,
        name: &str,
        keys: &[Expr],
        calls: &[&ast::Expr],
        mut window: Window,
        span: Span,
    ) -> Result<()> {
        let mut clause = Chain { span, ..*chain };
        window.time = self.nanos(&mut clause, "a time window")?;
        chain.stream = clause.stream;
        let time = self.rows(chain).time.expect("its nanoseconds were found");
        let unit = self.rows(chain).columns[time.column].ty.number();
        if !unit.timestamp && !window.pane().is_multiple_of(NANOS_PER_SECOND) {
            return Err(span
                .error("this stream counts time in whole seconds", "make the window's length and step whole seconds"));
        }
        // Rows of an earlier window carry its start, and come only when it has closed.
        if time.grain > 0 {
            window.lateness += time.delay.saturating_sub(num_integer::gcd(time.grain, window.pane()));
        }
        if (window.size + window.lateness) / window.pane() > MAX_PANES || window.size + window.lateness > 1 << 61 {
            let cause = format!("this window and its lateness span more than {MAX_PANES} steps");
            return Err(span.error(cause, "use a longer step that divides the window, or less lateness"));
        }
        let aggregates = self.aggregates(chain, scope, calls, MAX_COUNT)?;
        limit_overlap(&aggregates, window.size.div_ceil(window.every), span)?;
        let (size, time) =
            (window.size, Time { column: keys.len(), delay: window.size + window.lateness, grain: window.every });
        let latest = self.rows(chain).columns[window.time].ty.number().max;
        let earliest = -Int::from(window.size - 1) / Int::from(window.every) * Int::from(window.every);
        let start = Number { scale: 9, timestamp: unit.timestamp, ..Number::between(earliest, latest) };
        self.close_windows(chain, name, keys, window, &aggregates, start)?;

        let mut fields = Vec::from_iter(
            self.rows(chain).columns.iter().map(|column| column.name.clone()).zip(self.rows(chain).all_columns()),
        );
        let start = &mut fields[keys.len()].1;
        let in_unit = |nanos: Expr| Typed::Plain(nanos).at_scale(unit.scale, Arithmetic::DivideDown);
        *start = in_unit(start.clone());
        self.project(chain, fields);
        let end =
            Expr::arithmetic(Arithmetic::Add, self.rows(chain).column(keys.len()), in_unit(Expr::decimal(size, 9)));
        let end = end.read_as(|range| Number { scale: unit.scale, timestamp: unit.timestamp, ..range });
        self.plan.streams[chain.stream].time = Some(time);
        *scope = self.scope_after_window(chain, scope, keys, &aggregates);
        for (name, value) in [("window_start", self.rows(chain).column(keys.len())), ("window_end", end)] {
            scope.fields.push(Binding { qualifiers: Vec::new(), name: name.into(), value });
        }
        Ok(())
    }

    /// Adds the window operator, with a store of its own that frees a key when its last window closes.
    pub fn close_windows(
        &mut self,
        chain: &mut Chain,
        name: &str,
        keys: &[Expr],
        window: Window,
        aggregates: &Aggregates,
        start: Number,
    ) -> Result<()> {
        let store = self.enter(chain, name, keys, Some(window.size + window.lateness))?;
        let start = Column::new("window_start", Type::Number(start));
        let columns = [self.plan.stores[store].keys.clone(), vec![start], aggregates.columns.clone()].concat();
        self.then(
            chain,
            OperatorKind::Window(Window { store, aggregates: aggregates.list.clone(), ..window }),
            columns,
            None,
        );
        Ok(())
    }

    pub fn scope_after_window<'s>(
        &self,
        chain: &Chain,
        before: &Scope<'s>,
        keys: &[Expr],
        aggregates: &Aggregates,
    ) -> Scope<'s> {
        let keyed = keys.iter().cloned().zip(self.rows(chain).all_columns()).collect();
        let mut after = Scope {
            aliases: before.aliases.clone(),
            grouped: Some((before.clone().into(), keyed)),
            ..Scope::default()
        };
        aggregates.bind(self.rows(chain), keys.len() + 1, &mut after);
        after
    }
}

fn limit_overlap(aggregates: &Aggregates, overlap: u64, span: Span) -> Result<()> {
    if overlap > MAX_EWMA_OVERLAP && aggregates.list.iter().any(|aggregate| matches!(aggregate, Aggregate::Ewma { .. }))
    {
        let cause = format!("`ewma` cannot follow more than {MAX_EWMA_OVERLAP} overlapping windows");
        return Err(
            span.error(cause, "use `ewma` with no window, where old rows fade by themselves, or a tumbling one")
        );
    }
    Ok(())
}
