//! A key's last rows: `prev`, `S[i]`, and aggregates over `window size N`.

use std::collections::BTreeMap;

use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{History, Operator, OperatorId, Plan};

use super::Lowering;
use super::accumulators::{Accumulators, ORDER_BITS, can_merge};
use super::cells::Cells;
use super::values::{Bits, Row, flatten, parts, unflatten, widths};

/// Up to this many bits, earlier rows shift through one cell. Past it they lie in a ring.
const SHIFTED_BITS: usize = 512;

#[derive(Clone)]
pub struct Rows {
    head: Cells,
    /// None if the rows shift through the head.
    ring: Option<Cells>,
    /// A tree of aggregates over the rows or, if they cannot merge, one accumulator for each window that is filling.
    totals: Option<(Accumulators, Cells)>,
}

/// Each column that is picked, with the age of its oldest pick.
fn depths(history: &History) -> BTreeMap<usize, usize> {
    let mut depths = BTreeMap::new();
    for &(column, age) in &history.picks {
        depths.entry(column).and_modify(|depth| *depth = age.max(*depth)).or_insert(age);
    }
    depths
}

fn shifts(plan: &Plan, operator: &Operator, history: &History) -> bool {
    let bits = |(&column, depth): (&usize, &usize)| {
        depth * widths([&plan.streams[operator.input].columns[column]]).iter().sum::<u32>() as usize
    };
    history.aggregates.is_empty() && history.rows + depths(history).iter().map(bits).sum::<usize>() <= SHIFTED_BITS
}

pub fn ring_cells(plan: &Plan, operator: &Operator, history: &History) -> u64 {
    if shifts(plan, operator, history) { 1 } else { 2 * history.rows as u64 }
}

impl Lowering<'_> {
    pub fn declare_history(&mut self, operator: &Operator, history: &History) -> Rows {
        let (columns, widest, store) = (self.columns(operator.input), self.target.max_width, history.store);
        if shifts(self.plan, operator, history) {
            let mut layout = vec![("filled".into(), history.rows as u32)];
            for (column, depth) in depths(history) {
                let aged = |age| {
                    parts([&columns[column]]).into_iter().map(move |(name, width)| (format!("{name}_{age}"), width))
                };
                layout.extend((1..=depth).flat_map(aged));
            }
            return Rows {
                head: self.head_cells(store, widest, "last_rows", "The key's last rows, the newest lowest.", &layout),
                ring: None,
                totals: None,
            };
        }
        let head = self.head_cells(
            store,
            widest,
            "rows_seen",
            "The key's rows so far.",
            &[("count".into(), ORDER_BITS), ("position".into(), 32)],
        );
        let layout = parts(depths(history).keys().map(|&column| &columns[column]));
        let ring = self.slot_cells(store, widest, "ring", "The key's last rows.", &layout, history.rows as u64);
        let totals = (!history.aggregates.is_empty()).then(|| {
            let accumulators = self.accumulators(operator, &history.aggregates, can_merge(&history.aggregates));
            let cells = self.slot_cells(
                store,
                widest,
                "totals",
                "Aggregates over parts of the ring.",
                &accumulators.parts(),
                2 * history.rows as u64,
            );
            (accumulators, cells)
        });
        Rows { head, ring: Some(ring), totals }
    }

    pub fn history(&mut self, id: OperatorId, history: &History, state: &Rows, row: &Row) {
        let (slot, columns) = (self.slot(history.store), self.columns(self.plan.operators[id].input));
        let head = self.load(&state.head, "earlier", &slot).values;
        let picked = |bits: Bits, seen: Expr| {
            if history.only_when_full { bits } else { Bits { null: bits.null | !seen, ..bits } }
        };
        let Some(ring) = &state.ring else {
            let filled = &head[0];
            let mut stored = head[1..].iter().cloned();
            let mut earlier = BTreeMap::new();
            let mut shifted = vec![(filled << 1) | 1];
            for (column, depth) in depths(history) {
                let rows = Vec::from_iter((0..depth).map(|_| unflatten(&columns[column], &mut stored)));
                shifted.extend(flatten(
                    [&row[column]].into_iter().chain(&rows[..depth - 1]).map(|bits| (&columns[column], bits)),
                ));
                earlier.insert(column, rows);
            }
            self.store(&state.head, &slot, &shifted);
            let seen = |age: usize| if age == 0 { Expr::truth(true) } else { filled.bit(age as u32 - 1) };
            let picks = history.picks.iter().map(|&(column, age)| picked(earlier[&column][age - 1].clone(), seen(age)));
            let appended = picks.collect();
            return self.when(seen(if history.only_when_full { history.rows - 1 } else { 0 }), |this| {
                this.pass_on(id, row, appended)
            });
        };

        let (count, position, rows) = (&head[0], &head[1], history.rows as u64);
        let back = |age: u64| position.below(&position.like(age)).select(position + (rows - age), position - age);
        let next = self.keep("next_position", position.is(rows - 1).select(position.like(0u8), position + 1));
        self.store(&state.head, &slot, &[count + 1, next.clone()]);
        let kept = Vec::from_iter(depths(history).into_keys());
        self.store(
            ring,
            &(&slot * rows + position),
            &flatten(kept.iter().map(|&column| (&columns[column], &row[column]))),
        );
        let totals = state.totals.as_ref().map(|(accumulators, cells)| {
            let single = self.single(accumulators, row, Some(count));
            let first = self.keep("first_total", &slot * (2 * rows));
            match can_merge(&history.aggregates) {
                true => self.update_tree(accumulators, cells, &first, position, rows, &single),
                false => self.update_each_window(accumulators, cells, &first, [position, &next], rows, &single),
            }
        });
        let seen = |age: u64| !count.below(&count.like(age));
        self.when(if history.only_when_full { seen(rows - 1) } else { Expr::truth(true) }, |this| {
            let mut earlier = BTreeMap::new();
            let mut appended = Row::new();
            for &(column, age) in &history.picks {
                let values = earlier.entry(age).or_insert_with(|| {
                    let mut stored = this.load(ring, "earlier", &(&slot * rows + back(age as u64))).values.into_iter();
                    BTreeMap::from_iter(kept.iter().map(|&column| (column, unflatten(&columns[column], &mut stored))))
                });
                appended.push(picked(values[&column].clone(), seen(age as u64)));
            }
            if let (Some((accumulators, _)), Some(totals)) = (&state.totals, totals) {
                appended.extend(this.results(accumulators, &totals));
            }
            this.pass_on(id, row, appended);
        });
    }

    /// The rows are the leaves of a binary tree, whose root holds the aggregates of them all.
    fn update_tree(
        &mut self,
        accumulators: &Accumulators,
        cells: &Cells,
        first: &Expr,
        position: &Expr,
        rows: u64,
        single: &[Expr],
    ) -> Vec<Expr> {
        let node = self.variable("node", position + rows);
        let (total, sibling) = (self.buffers(cells, "total"), self.buffers(cells, "sibling"));
        self.refill(cells, &total, single);
        for level in 0..(2 * rows - 1).ilog2() {
            // Leaves lie at two depths unless their number is a power of two.
            self.when(if level < rows.ilog2() { Expr::truth(true) } else { node.above(&node.like(1u8)) }, |this| {
                this.store(cells, &(first + &node), &total.values);
                this.reload(cells, &sibling, &(first + (&node ^ 1)));
                let merged = this.merge(accumulators, &sibling.values, &total.values);
                this.refill(cells, &total, &merged);
                this.assign(&node, &node >> 1);
            });
        }
        total.values
    }

    /// The window that starts with this row is at `position`, and the one that it fills at `next`.
    fn update_each_window(
        &mut self,
        accumulators: &Accumulators,
        cells: &Cells,
        first: &Expr,
        [position, next]: [&Expr; 2],
        rows: u64,
        single: &[Expr],
    ) -> Vec<Expr> {
        let total = self.buffers(cells, "total");
        for window in 0..rows {
            self.reload(cells, &total, &(first + window));
            let merged = self.merge(accumulators, &total.values, single);
            self.store(cells, &(first + window), &merged);
        }
        self.store(cells, &(first + position), single);
        self.reload(cells, &total, &(first + next));
        total.values
    }
}
