//! Aggregates as fixed-width state: that of one row, that of two runs of rows together, and the result.

use std::collections::BTreeMap;

use p4cep_ir::pipeline::Comparison;
use p4cep_ir::pipeline::{Entry, Expr, MatchKind, Statement, Table, TableId, id};
use p4cep_lang::plan::{Aggregate, Column, Int, MAX_DENOMINATOR, Number, Operator};

use super::cells::Cells;
use super::values::{Bits, Row, compare, convert, integer, unflatten_all};
use super::{Lowering, sketches};

/// The width of a row's number, which tells the first and last of rows that are merged out of order.
pub const ORDER_BITS: u32 = 56;

#[derive(Clone)]
pub struct Accumulators {
    /// Each aggregate with the columns of its result.
    list: Vec<(Aggregate, Vec<Column>)>,
    inputs: Vec<Column>,
    /// Whether runs of rows may be merged in any order.
    numbered: bool,
    /// For a running total, by position in the list: the levels of each sketch, which lie apart from the other state.
    levels: BTreeMap<usize, Cells>,
}

/// A table with one key, whose action sets some fields.
#[derive(Clone)]
pub struct Lookup {
    table: TableId,
    key: Expr,
    values: Vec<Expr>,
}

/// `ewma` cannot be put together from parts, so overlapping windows each need their own.
pub fn can_merge(aggregates: &[Aggregate]) -> bool {
    !aggregates.iter().any(|aggregate| matches!(aggregate, Aggregate::Ewma { .. }))
}

impl Accumulators {
    pub fn needs_order(&self) -> bool {
        self.numbered
            && self.list.iter().any(|(aggregate, _)| matches!(aggregate, Aggregate::First(_) | Aggregate::Last(_)))
    }

    fn parts_of(&self, (aggregate, columns): &(Aggregate, Vec<Column>)) -> Vec<(String, u32)> {
        let mut parts = super::values::parts(columns);
        match aggregate {
            Aggregate::First(_) | Aggregate::Last(_) if self.numbered => {
                parts.push((format!("{}_row", columns[0].name), ORDER_BITS))
            }
            Aggregate::Distinct(_) => parts = sketches::parts(&columns[0].name, !self.levels.is_empty()),
            _ => {}
        }
        parts
    }

    pub fn parts(&self) -> Vec<(String, u32)> {
        self.list.iter().flat_map(|one| self.parts_of(one)).collect()
    }

    /// Each aggregate by itself.
    pub fn each(&self) -> Vec<Self> {
        self.list.iter().map(|one| Self { list: vec![one.clone()], ..self.clone() }).collect()
    }

    /// The first aggregate, and its result.
    pub fn only(&self) -> (&Aggregate, &Column) {
        (&self.list[0].0, &self.list[0].1[0])
    }

    /// Cuts the state of all aggregates into that of each.
    fn split<'a>(&self, mut state: &'a [Expr]) -> Vec<&'a [Expr]> {
        self.list.iter().map(|one| state.split_off(..self.parts_of(one).len()).expect("the state is whole")).collect()
    }
}

impl Lowering<'_> {
    /// For an operator whose output ends with the results.
    pub fn accumulators(&mut self, operator: &Operator, aggregates: &[Aggregate], numbered: bool) -> Accumulators {
        let mut columns = self.columns(operator.output.expect("aggregates are written to a stream")).to_vec();
        let mut with_columns =
            |aggregate: &Aggregate| (aggregate.clone(), columns.split_off(columns.len() - aggregate.width()));
        let mut list: Vec<_> = aggregates.iter().rev().map(&mut with_columns).collect();
        list.reverse();
        let sketches = (0..aggregates.len()).filter(|&at| matches!(aggregates[at], Aggregate::Distinct(_)));
        let levels = sketches.filter_map(|at| Some((at, self.declare_sketch(operator)?))).collect();
        Accumulators { list, inputs: self.columns(operator.input).to_vec(), numbered, levels }
    }

    /// The state of one row, whose number is `order`.
    pub fn single(&mut self, accumulators: &Accumulators, row: &Row, order: Option<&Expr>) -> Vec<Expr> {
        let mut state = Vec::new();
        for (aggregate, results) in &accumulators.list {
            let mut arguments = aggregate
                .columns()
                .into_iter()
                .zip(results)
                .map(|(column, result)| convert(&row[column].value, accumulators.inputs[column].ty, result.ty));
            match aggregate {
                Aggregate::Count => state.push(Expr::constant(1u8, results[0].ty.bits())),
                Aggregate::Distinct(column) => state.extend(self.sketch_of(&row[*column])),
                Aggregate::Ewma { column, .. } => {
                    state.extend(results[0].nullable.then(|| row[*column].null.clone()).into_iter().chain(arguments))
                }
                Aggregate::First(_) | Aggregate::Last(_) => {
                    state.extend(arguments.chain(order.filter(|_| accumulators.numbered).cloned()))
                }
                _ => state.extend(&mut arguments),
            }
        }
        state
    }

    /// As [`Self::single`], for the row that comes next in the running totals of a slot.
    pub fn next_single(&mut self, accumulators: &Accumulators, row: &Row, slot: &Expr, so_far: &[Expr]) -> Vec<Expr> {
        let each = accumulators.each().into_iter().zip(accumulators.split(so_far)).enumerate();
        let single = |(at, (one, so_far)): (usize, (Accumulators, _))| match accumulators.levels.get(&at) {
            Some(levels) => self.add_to_levels(levels, slot, so_far, &row[one.only().0.columns()[0]]),
            None => self.single(&one, row, None),
        };
        each.flat_map(single).collect()
    }

    /// Unless rows are numbered, `later` follows `earlier`. For `ewma` it is one row.
    pub fn merge(&mut self, accumulators: &Accumulators, earlier: &[Expr], later: &[Expr]) -> Vec<Expr> {
        let mut state = Vec::new();
        let pairs = accumulators.split(earlier).into_iter().zip(accumulators.split(later));
        for ((aggregate, results), (a, b)) in accumulators.list.iter().zip(pairs) {
            let ty = results[0].ty;
            let take_later_if =
                |test: Expr| Vec::from_iter(a.iter().zip(b).map(|(a, b)| test.select(b.clone(), a.clone())));
            let is_later = || if accumulators.numbered { b[1].above(&a[1]) } else { Expr::truth(true) };
            state.extend(match aggregate {
                Aggregate::Count | Aggregate::Sum(_) => vec![&a[0] + &b[0]],
                Aggregate::Min(_) => take_later_if(compare(Comparison::Less, &b[0], ty, &a[0], ty)),
                Aggregate::Max(_) => take_later_if(compare(Comparison::Greater, &b[0], ty, &a[0], ty)),
                Aggregate::First(_) => take_later_if(!is_later()),
                Aggregate::Last(_) => take_later_if(is_later()),
                Aggregate::Distinct(_) => sketches::merged(a, b),
                Aggregate::Ewma { weight, whole, .. } => {
                    let moved = self.ewma(&a[a.len() - 1], &b[b.len() - 1], ty.number(), *weight, *whole);
                    match (a, b) {
                        ([had_none, old], [is_null, new]) => {
                            vec![had_none & is_null, is_null.select(old.clone(), had_none.select(new.clone(), moved))]
                        }
                        _ => vec![moved],
                    }
                }
                Aggregate::SumOfRatios { .. } => {
                    let wide = 2 * a[1].width;
                    let product = self.keep("denominator", a[1].to(wide) * b[1].to(wide));
                    let denominator = product
                        .above(&integer(MAX_DENOMINATOR.into(), wide))
                        .select(a[1].like(0u8), product.to(a[1].width));
                    vec![&a[0] * b[1].to(a[0].width) + &b[0] * a[1].to(a[0].width), denominator]
                }
            });
        }
        state
    }

    fn ewma(&mut self, old: &Expr, new: &Expr, range: Number, weight: Int, whole: Int) -> Expr {
        if self.chip.is_some() {
            return self.ewma_on_chip(old, new, range, weight, whole);
        }
        let sums = Number::between(range.min * whole, range.max * whole);
        let weighted = |value: &Expr, weight| value.resized(sums.bits(), range.signed()) * integer(weight, sums.bits());
        let sum = self.keep("weighted", weighted(old, whole - weight) + weighted(new, weight));
        let divisors = Number::between(whole, whole);
        self.divide(&sum, sums, &integer(whole, divisors.bits()), divisors, true, old.width)
    }

    pub fn results(&mut self, accumulators: &Accumulators, state: &[Expr]) -> Row {
        let mut row = Row::new();
        for ((aggregate, results), parts) in accumulators.list.iter().zip(accumulators.split(state)) {
            match aggregate {
                Aggregate::Distinct(_) => row.push(Bits::of(self.estimate(parts))),
                _ => row.extend(unflatten_all(results, parts.iter().cloned())),
            }
        }
        row
    }

    pub fn lookup(
        &mut self,
        name: &str,
        comment: &str,
        (key_bits, kind): (u32, MatchKind),
        widths: &[u32],
        entries: Vec<Entry>,
    ) -> Lookup {
        let key = self.local(&format!("{name}_key"), key_bits);
        let values = Vec::from_iter(widths.iter().map(|&width| self.local(&format!("{name}_value"), width)));
        let parameters = Vec::from_iter(widths.iter().map(|&width| ("bits", width)));
        let action = self.action(&format!("set_{name}"), &parameters, |builder, arguments| {
            values.iter().zip(arguments).for_each(|(value, argument)| builder.assign(value, argument));
        });
        let (comment, keys, size) = (comment.into(), vec![(id(&key), kind)], entries.len() as u64);
        let table = self.declare_table(
            Table { name: name.into(), comment, bank: None, keys, actions: vec![action], on_miss: 0, size },
            entries,
        );
        Lookup { table, key, values }
    }

    pub fn look_up(&mut self, lookup: &Lookup, key: Expr) -> Vec<Expr> {
        self.assign(&lookup.key, key);
        self.push(Statement::Apply(lookup.table, 0));
        lookup.values.clone()
    }
}
