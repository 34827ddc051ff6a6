//! Time windows. A row is added to one pane of its key. When the clock passes the end of a window, further
//! passes go down the list of active keys, merge each one's panes and send the row on, before any later input.

use p4cep_ir::pipeline::Expr;
use p4cep_lang::plan::{Fault, Operator, OperatorId, Window};

use super::Lowering;
use super::accumulators::{Accumulators, ORDER_BITS, can_merge};
use super::cells::{Cells, Loaded};
use super::division::divide_by_constant;
use super::operators::State;
use super::passes::{END_OF_TIME, NEVER};
use super::values::{Bits, Row, parts, unflatten_all};

#[derive(Clone)]
pub struct Windows {
    accumulators: Accumulators,
    /// When the oldest open window closes, or 0 while no key is active.
    due: Cells,
    /// When the last window that was written closed. The end of input closes windows that the clock has not reached.
    written: Cells,
    /// The length of the list, and how far the closing of a window has come.
    progress: Cells,
    list: Cells,
    /// For each slot: its newest pane, or 0 if it is not listed, and its key.
    listing: Cells,
    /// For each slot, a ring of panes: each one's number and aggregates.
    panes: Cells,
    /// The panes merged so far, for the key whose window is closing.
    merged: Cells,
    row_number: Cells,
}

/// The time that one cell of the ring stands for. Aggregates that cannot merge have a cell for each whole window.
fn unit(window: &Window) -> u64 {
    if can_merge(&window.aggregates) { window.pane() } else { window.every }
}

fn panes_per_window(window: &Window) -> u64 {
    if can_merge(&window.aggregates) { window.size / window.pane() } else { 1 }
}

pub fn ring_cells(window: &Window) -> u64 {
    (window.size + window.lateness).div_ceil(unit(window)).next_power_of_two()
}

/// From a window's start until it closes.
fn life(window: &Window) -> u64 {
    window.size + window.lateness
}

/// Added to times, so that windows that start before 1970 have numbers above 0 too.
fn bias(window: &Window) -> u64 {
    (life(window) + 1).next_multiple_of(window.every)
}

fn named(parts: &[(&str, u32)]) -> Vec<(String, u32)> {
    parts.iter().map(|&(name, width)| (name.into(), width)).collect()
}

impl Lowering<'_> {
    pub fn declare_window(&mut self, operator: &Operator, window: &Window) -> Windows {
        let accumulators = self.accumulators(operator, &window.aggregates, panes_per_window(window) > 1);
        let times = self.columns(operator.input)[window.time].ty.number();
        let (widest, keys) = (self.target.max_width, parts(&self.plan.stores[window.store].keys));
        let mut cells = |name, comment, parts: Vec<(String, u32)>, per_slot| {
            self.slot_cells(window.store, widest, name, comment, &parts, per_slot)
        };
        let latest = u64::try_from(times.max).unwrap_or(u64::MAX).saturating_add(2 * bias(window) + window.every);
        let pane_bits = (latest / unit(window)).ilog2() + 1;
        let totals = |tag: &str, width| [named(&[(tag, width)]), accumulators.parts()].concat();
        let progress = named(&[("length", 32), ("next", 32), ("kept", 32), ("pane", 32)]);
        Windows {
            due: cells("due", "When the oldest open window closes, or 0.", named(&[("due", 64)]), 0),
            written: cells("written", "When the last window that was written closed.", named(&[("due", 64)]), 0),
            progress: cells("progress", "The length of the list, and how far closing has come.", progress, 0),
            list: cells("active", "The slots that have rows in open windows.", named(&[("slot", 32)]), 1),
            listing: cells(
                "listing",
                "Each active slot's newest pane, and its key.",
                [named(&[("newest", pane_bits)]), keys].concat(),
                1,
            ),
            panes: cells(
                "panes",
                "A ring of panes for each slot: their numbers and aggregates.",
                totals("number", pane_bits),
                ring_cells(window),
            ),
            merged: cells(
                "merged",
                "The panes merged so far.",
                if panes_per_window(window) > 1 { totals("any", 1) } else { Vec::new() },
                0,
            ),
            row_number: cells(
                "row_number",
                "Orders rows.",
                if accumulators.needs_order() { named(&[("row", ORDER_BITS)]) } else { Vec::new() },
                0,
            ),
            accumulators,
        }
    }

    pub fn add_to_windows(&mut self, id: OperatorId, window: &Window, state: &Windows, row: &Row) {
        let only = Expr::zero(32);
        let time_type = self.columns(self.plan.operators[id].input)[window.time].ty;
        let time = row[window.time].value.resized(64, time_type.signed());
        let due = self.load(&state.due, "due", &only).values.remove(0);
        self.when(due.is(0u8), |this| {
            let opened = if window.at_end { due.like(END_OF_TIME) } else { this.oldest_open(window, state) };
            this.assign(&due, opened);
            this.set_due(state, &due);
        });
        let late = (&time + (window.lateness + window.every)).below(&due) & Expr::truth(!window.at_end);
        let lose = |this: &mut Self| this.lose_row(id, Expr::constant(Fault::Late as u8, 8));
        if window.size == window.every {
            return self.either(!late, |this| this.add_to_open_panes(window, state, row, &time, None), lose);
        }
        self.when(late, lose);
        self.add_to_open_panes(window, state, row, &time, Some(&due));
    }

    /// When the oldest window closes that the clock has left open, and that has not been written.
    fn oldest_open(&mut self, window: &Window, state: &Windows) -> Expr {
        self.comment("No key is active, so find the oldest window that is open.");
        let (written, clock) = (self.load(&state.written, "written", &Expr::zero(32)).values.remove(0), self.clock());
        let now = self.keep("now", written.above(&clock).select(written, clock));
        let phase = self.keep("phase", &now + (window.every - life(window) % window.every));
        now + window.every - (&phase - divide_by_constant(&phase, window.every) * window.every)
    }

    fn set_due(&mut self, state: &Windows, due: &Expr) {
        self.store(&state.due, &Expr::zero(32), std::slice::from_ref(due));
        let next_due = self.passes.next_due.clone().expect("there are windows");
        self.when(due.below(&next_due.value), |this| this.update(&next_due, due.clone()));
    }

    fn windows(&self, id: OperatorId) -> Windows {
        let Some(State::Window(state)) = self.states.get(&id).cloned() else { unreachable!("it was declared") };
        *state
    }

    /// Lists the one slot of each window that must write a row although none has come. Only the switch does this,
    /// and the host finds it in the state that it is handed.
    pub fn open_empty_windows(&mut self) {
        let in_switch = !self.on_host;
        for (id, window) in self.plan.windows().filter(|(_, window)| window.writes_when_empty && in_switch) {
            let (state, only) = (self.windows(id), Expr::zero(32));
            let [due, written] =
                [&state.due, &state.written].map(|cells| self.load(cells, "due", &only).values.remove(0));
            self.when(due.is(0u8) & written.is(0u8), |this| {
                this.set_due(&state, &due.like(END_OF_TIME));
                this.store(&state.progress, &only, &[only.like(1u8), only.clone(), only.clone(), only.clone()]);
                let newest = this.buffers(&state.listing, "listing").values[0].like(bias(window));
                this.store(&state.listing, &only, &[newest]);
            });
        }
    }

    /// With `due`, some of the row's windows may have closed.
    fn add_to_open_panes(&mut self, window: &Window, state: &Windows, row: &Row, time: &Expr, due: Option<&Expr>) {
        let (only, biased) = (Expr::zero(32), time + bias(window));
        let newest = self.keep("pane", divide_by_constant(&biased, unit(window)));
        let order = self.load(&state.row_number, "row_number", &only).values.pop();
        self.store(&state.row_number, &only, &Vec::from_iter(order.iter().map(|order| order + 1)));
        let single = self.single(&state.accumulators, row, order.as_ref());
        let cell = self.buffers(&state.panes, "pane_cell");
        let overlap = if can_merge(&window.aggregates) { 1 } else { window.size.div_ceil(window.every) };
        for back in 0..overlap {
            let pane = &newest - back;
            let start = if overlap == 1 { biased.clone() } else { &pane * unit(window) };
            let holds_row = if (back + 1) * window.every <= window.size {
                Expr::truth(true)
            } else {
                (&start + window.size).above(&biased)
            };
            let is_open = due.map_or(Expr::truth(true), |due| !(start + life(window)).below(&(due + bias(window))));
            self.when(holds_row & is_open, |this| this.add_to_pane(window, state, &cell, &pane, &single));
        }
    }

    fn add_to_pane(&mut self, window: &Window, state: &Windows, cell: &Loaded, pane: &Expr, single: &[Expr]) {
        let (slot, only) = (self.slot(window.store), Expr::zero(32));
        let index = self.keep("pane_index", pane_index(window, &slot, pane));
        self.reload(&state.panes, cell, &index);
        let pane = &pane.to(cell.values[0].width);
        let write = |this: &mut Self, totals: &[Expr]| {
            this.store(&state.panes, &index, &[std::slice::from_ref(pane), totals].concat())
        };
        let add = |this: &mut Self| {
            let merged = this.merge(&state.accumulators, &cell.values[1..], single);
            write(this, &merged);
        };
        self.either(cell.values[0].equals(pane), add, |this| {
            write(this, single);
            let newest = this.load(&state.listing, "listing", &slot).values.remove(0);
            this.when(newest.is(0u8), |this| {
                let mut progress = this.load(&state.progress, "progress", &only).values;
                this.store(&state.list, &progress[0], std::slice::from_ref(&slot));
                progress[0] = &progress[0] + 1;
                this.store(&state.progress, &only, &progress);
            });
            let listing = [vec![pane.clone()], this.key(window.store)].concat();
            this.when(newest.below(pane), |this| this.store(&state.listing, &slot, &listing));
        });
    }

    /// One step for the window that is due first. Of those due together, one that feeds another goes first.
    pub fn close_windows(&mut self) {
        let (Some(next_due), clock) = (self.passes.next_due.clone(), self.passes.clock.clone()) else { return };
        self.section(
            "close_windows",
            "Closes the windows that the clock is about to pass: one pane of one key a pass.",
            |this| {
                let mut dues = Vec::new();
                this.open_empty_windows();
                this.set(&next_due.value, NEVER);
                for (id, window) in this.plan.windows() {
                    let state = this.windows(id);
                    let due = this.load(&state.due, "due", &Expr::zero(32)).values.remove(0);
                    let moved = if this.analysis.movable.contains(&window.store) {
                        this.handed_over()
                    } else {
                        Expr::truth(false)
                    };
                    this.when(moved, |this| this.set(&due, 0));
                    this.when(due.is_set() & due.below(&next_due.value), |this| this.assign(&next_due.value, &due));
                    dues.push((id, window, state, due));
                }
                this.update(&next_due, next_due.value.clone());
                let closing = this.passes.closing.clone();
                this.either(
                    next_due.value.above(&this.passes.closing_until),
                    |this| {
                        this.set(&closing, 0);
                        if let Some((clock, before)) = clock.as_ref().zip(this.passes.clock_before.clone()) {
                            this.when(this.passes.closing_until.is(END_OF_TIME), |this| {
                                this.assign(&clock.value, before)
                            });
                        }
                    },
                    |this| {
                        this.comment("Rows that closing writes are in time for windows that close at the same moment.");
                        let has_final = this.plan.windows().any(|(_, window)| window.at_end);
                        this.when(!(next_due.value.is(END_OF_TIME) & Expr::truth(has_final)), |this| {
                            clock.iter().for_each(|clock| this.assign(&clock.value, &next_due.value - 1))
                        });
                        let case = |(id, window, state, due): (_, _, Windows, Expr)| {
                            (due.equals(&next_due.value), this.block(|this| this.close_next(id, window, &state, &due)))
                        };
                        let cases = dues.into_iter().map(case).collect();
                        this.first_of(cases);
                    },
                );
            },
        );
    }

    fn close_next(&mut self, id: OperatorId, window: &Window, state: &Windows, due: &Expr) {
        let (only, operator) = (Expr::zero(32), &self.plan.operators[id]);
        let clause = self.quote(operator.span);
        self.comment(clause);
        let progress = self.load(&state.progress, "progress", &only).values;
        let [length, next, kept, pane] = &progress[..] else { unreachable!("it has four parts") };
        let finish = |this: &mut Self| {
            this.store(&state.progress, &only, &[kept.clone(), only.clone(), only.clone(), only.clone()]);
            this.store(&state.due, &only, &[kept.is_set().select(due + window.every, due.like(0u8))]);
            this.store(&state.written, &only, std::slice::from_ref(due));
        };
        // The one window of `emit final` starts at 0.
        let due = &if window.at_end { due.like(life(window)) } else { due.clone() };
        self.either(next.equals(length), finish, |this| {
            let slot = this.load(&state.list, "slot", next).values.remove(0);
            let first =
                this.keep("first_pane", divide_by_constant(&(due + (bias(window) - life(window))), unit(window)));
            let (any, totals) = this.merge_pane(window, state, &slot, &first, pane);
            let more =
                if panes_per_window(window) > 1 { !pane.is(panes_per_window(window) - 1) } else { Expr::truth(false) };
            let step = |this: &mut Self| {
                this.store(&state.progress, &only, &[length.clone(), next.clone(), kept.clone(), pane + 1])
            };
            this.either(more, step, |this| {
                let listing = this.load(&state.listing, "listing", &slot).values;
                let stays = this.keep("stays", !listing[0].to(64).below(&(&first + window.every / unit(window))));
                this.either(
                    &stays,
                    |this| this.store(&state.list, kept, std::slice::from_ref(&slot)),
                    |this| this.clear(&state.listing, &slot),
                );
                this.store(&state.progress, &only, &[length.clone(), next + 1, kept + stays.to(32), only.clone()]);
                this.when(any | Expr::truth(window.writes_when_empty), |this| {
                    let output = operator.output.expect("a window writes a stream");
                    let keys = unflatten_all(&this.plan.stores[window.store].keys, listing[1..].iter().cloned());
                    let start = (due - life(window)).resized(this.columns(output)[keys.len()].ty.bits(), true);
                    let start = Bits::of(this.keep("window_start", start));
                    let row =
                        keys.into_iter().chain([start]).chain(this.results(&state.accumulators, &totals)).collect();
                    this.send(output, &row);
                });
            });
        });
    }

    /// Whether the window has rows in its panes up to this one, and their aggregates.
    fn merge_pane(
        &mut self,
        window: &Window,
        state: &Windows,
        slot: &Expr,
        first: &Expr,
        offset: &Expr,
    ) -> (Expr, Vec<Expr>) {
        let several = panes_per_window(window) > 1;
        let pane = if several { first + offset.to(64) } else { first.clone() };
        let index = pane_index(window, slot, &pane);
        let cell = self.load(&state.panes, "pane_cell", &index).values;
        // The next input uses the pane of `emit final` again. In a long ring, the built-in switch frees the panes that are zero.
        if window.at_end || ring_cells(window) > super::store::SHORT_RING {
            let is_done =
                if several { offset.below(&offset.like(window.every / unit(window))) } else { Expr::truth(true) };
            self.when(is_done & cell[0].to(64).equals(&pane), |this| this.clear(&state.panes, &index));
        }
        let has_rows = cell[0].to(64).equals(&pane);
        if !several {
            return (has_rows, cell[1..].to_vec());
        }
        let merged = self.load(&state.merged, "merged", &Expr::zero(32));
        let any = self.variable("any_rows", &merged.values[0] & offset.is_set());
        let refill = |this: &mut Self, any: Expr, totals: &[Expr]| {
            this.refill(&state.merged, &merged, &[&[any], totals].concat())
        };
        let add = |this: &mut Self| {
            let totals = this.merge(&state.accumulators, &merged.values[1..], &cell[1..]);
            refill(this, Expr::truth(true), &totals);
        };
        self.either(any, |this| this.when(&has_rows, add), |this| refill(this, has_rows.clone(), &cell[1..]));
        self.store(&state.merged, &Expr::zero(32), &merged.values);
        (merged.values[0].clone(), merged.values[1..].to_vec())
    }
}

fn pane_index(window: &Window, slot: &Expr, pane: &Expr) -> Expr {
    slot * ring_cells(window) + (pane.to(32) & (ring_cells(window) - 1))
}
