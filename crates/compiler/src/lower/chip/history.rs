//! A key's last rows on a chip. A register hands on the value that it is given a row later, or, as a ring, several.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{Aggregate, History, OperatorId};

use super::super::Lowering;
use super::super::accumulators::Accumulators;
use super::super::values::{Bits, Row, flatten, unflatten};
use super::totals::Cell;
use super::{case, otherwise};

/// The others follow from the rows that enter and leave.
pub fn needs_every_row(aggregate: &Aggregate) -> bool {
    matches!(aggregate, Aggregate::Min(_) | Aggregate::Max(_) | Aggregate::Ewma { .. })
}

/// For each column, how many rows ago its values are needed.
fn ages(history: &History) -> BTreeMap<usize, BTreeSet<usize>> {
    let of = |aggregate: &Aggregate| match aggregate {
        Aggregate::Sum(_) => history.rows..history.rows + 1,
        Aggregate::First(_) => history.rows - 1..history.rows,
        _ => 0..if needs_every_row(aggregate) { history.rows } else { 0 },
    };
    let aggregated = history.aggregates.iter().flat_map(|it| {
        it.columns().into_iter().flat_map(|column| of(it).map(move |age| (column, age))).collect::<Vec<_>>()
    });
    let mut ages = BTreeMap::<_, BTreeSet<_>>::new();
    for (column, age) in history.picks.iter().copied().chain(aggregated).filter(|&(_, age)| age > 0) {
        ages.entry(column).or_default().insert(age);
    }
    ages
}

/// The cells of a key in the longest of its rings.
pub fn longest_ring(history: &History) -> u64 {
    let longest_delay =
        |ages: BTreeSet<usize>| [&0].into_iter().chain(&ages).zip(&ages).map(|(newer, age)| age - newer).max();
    ages(history).into_values().filter_map(longest_delay).max().unwrap_or(1).next_power_of_two() as u64
}

fn counter_width(most: usize) -> u32 {
    (most.max(1).ilog2() + 1).next_power_of_two().max(8)
}

impl Lowering<'_> {
    pub(super) fn history_on_chip(&mut self, id: OperatorId, history: &History, row: &Row) {
        let (operator, store, rows) = (&self.plan.operators[id], history.store, history.rows);
        let (name, slot, size) = (&self.plan.stores[store].name, self.slot(store), self.layout.stores[store].slots);
        let restarts = self.restarts(id, 0, store);
        let filled = self.touch(
            &format!("{name}_filled"),
            "The key's earlier rows, up to a whole window.",
            (counter_width(rows), size),
            &slot,
            |cell| {
                vec![
                    case(&restarts, cell.like(1u8), cell.like(0u8)),
                    otherwise(cell.below(&cell.like(rows)).select(cell + 1, cell.clone()), cell.clone()),
                ]
            },
        );
        let seen = |age: usize| if age == 0 { Expr::truth(true) } else { !filled.below(&filled.like(age)) };
        let earlier = self.earlier_values(id, history, row);
        let at = |column: usize, age: usize| earlier.get(&(column, age)).unwrap_or(&row[column]).clone();
        let pick = |&(column, age): &(usize, usize)| match at(column, age) {
            bits if history.only_when_full => bits,
            bits if bits.null.is_always_zero() => self.starts_as_zero(store, Bits { null: !seen(age), ..bits }),
            bits => Bits { null: bits.null | !seen(age), ..bits },
        };
        let mut appended = Row::from_iter(history.picks.iter().map(pick));
        for one in self.accumulators(operator, &history.aggregates, false).each() {
            let (aggregate, column) = one.only();
            let mut single = |age: usize| {
                self.single(&one, &Row::from_iter((0..row.len()).map(|column| at(column, age))), None).remove(0)
            };
            let result = match aggregate {
                Aggregate::Count => Expr::constant(rows, column.ty.bits()),
                Aggregate::First(_) => single(rows - 1),
                Aggregate::Last(_) => single(0),
                Aggregate::Sum(_) => {
                    let (entering, leaving) = (single(0), single(rows));
                    let change = self.variable("change", &entering - seen(rows).select(leaving, entering.like(0u8)));
                    let (name, comment) = (format!("{name}_{}", column.name), "The sum over each key's last rows.");
                    let old = self.add_up(
                        &Cell { name: &name, comment, size, index: &slot, restarts: &restarts, only_at_restart: false },
                        &change,
                        change.width,
                    );
                    restarts.select(entering, old + change)
                }
                _ => {
                    let singles = Vec::from_iter((0..rows).rev().map(single));
                    self.merge_all(&one, &singles)
                }
            };
            appended.push(Bits::of(self.keep(&column.name, result)));
        }
        self.when(seen(if history.only_when_full { rows - 1 } else { 0 }), |this| this.pass_on(id, row, appended));
    }

    /// Merges rows from the oldest, by halves where the order does not matter.
    fn merge_all(&mut self, one: &Accumulators, singles: &[Expr]) -> Expr {
        let [_, _, ..] = singles else { return singles[0].clone() };
        let is_ewma = matches!(one.only().0, Aggregate::Ewma { .. });
        let (earlier, later) = singles.split_at(if is_ewma { singles.len() - 1 } else { singles.len() / 2 });
        let (earlier, later) = (self.merge_all(one, earlier), self.merge_all(one, later));
        let merged = self.merge(one, &[earlier], &[later]).remove(0);
        self.keep(&one.only().1.name, merged)
    }

    /// By column and age. A value from before the key's first row means nothing.
    fn earlier_values(&mut self, id: OperatorId, history: &History, row: &Row) -> HashMap<(usize, usize), Bits> {
        let (store, columns) = (history.store, self.columns(self.plan.operators[id].input));
        let (name, slot, size) = (&self.plan.stores[store].name, self.slot(store), self.layout.stores[store].slots);
        let (mut earlier, mut places) = (HashMap::new(), HashMap::from([(1, slot.clone())]));
        for (column, ages) in ages(history) {
            let (mut newer, mut newer_age) = (row[column].clone(), 0);
            for age in ages {
                let (delay, ring) = (age - newer_age, (age - newer_age).next_power_of_two());
                let index = places.entry(delay).or_insert_with(|| {
                    let place = self.touch(
                        &format!("{name}_place"),
                        "Where each key's ring takes its next value.",
                        (counter_width(delay), size),
                        &slot,
                        |cell| vec![otherwise(cell.is(delay - 1).select(cell.like(0u8), cell + 1), cell.clone())],
                    );
                    Expr::concat([slot.clone(), place.to(ring.ilog2())]).to(32)
                });
                let name = format!("{name}_{}_{age}_ago", columns[column].name);
                let mut older = Vec::new();
                for part in flatten([(&columns[column], &newer)]) {
                    let register =
                        self.register(&name, "Holds a value back for some rows.", part.width, size * ring as u64);
                    older.push(self.read(&name, register, index));
                    self.write(register, index, part);
                }
                (newer, newer_age) = (unflatten(&columns[column], &mut older.into_iter()), age);
                earlier.insert((column, age), newer.clone());
            }
        }
        earlier
    }
}
