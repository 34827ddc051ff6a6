//! Keyed state: finding a key's slot, and what happens to a key that finds none.

use p4cep_ir::pipeline::{Binary, Expr, Map, RegisterId, Statement, id};
use p4cep_lang::plan::{Column, OperatorId, StoreId, Type};

use super::analysis::{Addressing, distinct_values, key_parts, looks_up};
use super::cells::Cells;
use super::values::{Bits, Row, constant, convert, flatten, integer, misfits, widths};
use super::{Lowering, Meaning, StoreLayout};

/// The golden ratio in 64 bits, which spreads runs of keys evenly.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// The built-in switch gives a key's cells their memory all at once if there are no more than these.
pub const SHORT_RING: u64 = 16;

fn no_slot() -> Expr {
    Expr::zero(32).named("NO_SLOT", u32::MAX.into())
}

#[derive(Clone, Default)]
pub struct Slots {
    hashed: Option<Buckets>,
    expiry: Option<RegisterId>,
    /// The time of each key's last row, where their order is checked.
    pub last_time: Option<Cells>,
    /// Cleared when a key starts afresh.
    pub heads: Vec<Cells>,
    /// Every register of the store, with the cells that each slot takes in it, or 0.
    pub registers: Vec<(RegisterId, u64)>,
    /// The slot and key of the row that is being lowered.
    current: Option<(Expr, Vec<Expr>)>,
}

#[derive(Clone)]
struct Buckets {
    owners: RegisterId,
    readable_owners: Cells,
    /// Until when each bucket admits no key, because one of its keys may be on the host.
    closed: RegisterId,
    map: usize,
}

impl Lowering<'_> {
    pub fn declare_stores(&mut self) {
        let comment = "Rows that went to the host, by the statement whose keys found no slot.";
        self.layout.overflow = self.builder.counter("overflow", comment, self.plan.stores.len().max(1));
        let comment = "By statement: until when the host holds keys, which a watcher that starts late has missed.";
        self.layout.on_host_until =
            self.builder.register("on_host_until", comment, 64, self.plan.stores.len().max(1) as u64);
        for (store, &(addressing, slots)) in self.plan.stores.iter().zip(&self.analysis.addressing) {
            let name = &store.name;
            // A window's cells tell their own age, so it needs an expiry only to give slots back.
            let expires = addressing == Addressing::Hashed
                || self.plan.windows().all(|(_, window)| window.store != self.stores.len());
            let expiry = self.analysis.timeouts[self.stores.len()]
                .filter(|_| expires)
                .map(|_| self.register(&format!("{name}_expiry"), "The time from which the slot is free.", 64, slots));
            let mut state =
                Slots { expiry, registers: Vec::from_iter(expiry.map(|expiry| (expiry, 1))), ..Slots::default() };
            let mut layout = StoreLayout { slots, expiry, ways: 1, ..StoreLayout::default() };
            if addressing == Addressing::Hashed {
                let (key_bits, ways) = (widths(&store.keys).iter().sum::<u32>(), self.target.ways.min(slots));
                let comment = format!("The whole key of each slot, in buckets of {ways}.");
                let owners =
                    self.register(&format!("{name}_owner"), &comment, key_bits + u32::from(expiry.is_none()), slots);
                let comment = "The same keys, in cells that are narrow enough for `p4cep status` to read.";
                let key = [("key".into(), key_bits)];
                let readable_owners =
                    self.cells_up_to(self.target.readable_width, &format!("{name}_key"), comment, &key, slots);
                let comment = "A bucket that has overflowed admits no key until those on the host have gone idle.";
                let closed = self.register(&format!("{name}_closed_until"), comment, 64, slots / ways);
                layout = StoreLayout { hashed: true, ways, key: readable_owners.parts[0].1.clone(), ..layout };
                state.registers.push((owners, 1));
                state.hashed = Some(Buckets { owners, readable_owners, closed, map: self.pipeline.maps.len() });
                self.pipeline.maps.push(Map { owners, expiry, registers: Vec::new() });
            }
            self.stores.push(state);
            self.layout.stores.push(layout);
            self.declare_order(self.stores.len() - 1);
        }
        for (id, operator) in self.plan.operators.iter().enumerate() {
            if let Some(store) = looks_up(operator).filter(|&store| self.can_spill(store)) {
                let carried = self.segment_extras(id).into_iter().map(|extra| extra.width);
                let columns = widths(self.needed_columns(operator.input).map(|(_, column)| column));
                let widths = [64].into_iter().chain(columns).chain(carried).collect();
                self.declare_report(Meaning::Spill(id), &format!("{}_overflow", self.plan.stores[store].name), widths);
            }
        }
    }

    pub fn can_spill(&self, store: StoreId) -> bool {
        self.stores[store].hashed.is_some() || self.analysis.movable.contains(&store)
    }

    /// Makes the host's registers grow with its maps. Those of a store that never moves there start empty.
    pub fn size_for_host(&mut self) {
        for (store, slots) in self.stores.clone().into_iter().enumerate() {
            let Some(buckets) = slots.hashed else { continue };
            let per_slot = Vec::from_iter(slots.registers.into_iter().filter(|&(_, cells)| cells > 0));
            if !self.analysis.movable.contains(&store) {
                per_slot.iter().for_each(|&(register, cells)| self.pipeline.registers[register].size = cells);
            }
            self.pipeline.maps[buckets.map].registers = per_slot;
        }
    }

    /// Registers with `per_slot` cells for each slot, or one cell in all if that is 0.
    pub fn slot_cells(
        &mut self,
        store: StoreId,
        widest: u32,
        name: &str,
        comment: &str,
        parts: &[(String, u32)],
        per_slot: u64,
    ) -> Cells {
        let (name, size) =
            (format!("{}_{name}", self.plan.stores[store].name), (self.layout.stores[store].slots * per_slot).max(1));
        let cells = self.cells_up_to(widest, &name, comment, parts, size);
        cells
            .registers
            .iter()
            .for_each(|&register| self.pipeline.registers[register].has_long_rings = per_slot > SHORT_RING);
        self.stores[store].registers.extend(cells.registers.iter().map(|&register| (register, per_slot)));
        cells
    }

    /// One cell for each slot, which is zero for a new key.
    pub fn head_cells(
        &mut self,
        store: StoreId,
        widest: u32,
        name: &str,
        comment: &str,
        parts: &[(String, u32)],
    ) -> Cells {
        let cells = self.slot_cells(store, widest, name, comment, parts, 1);
        self.stores[store].heads.push(cells.clone());
        cells
    }

    pub fn slot(&self, store: StoreId) -> Expr {
        self.stores[store].current.clone().expect("`Enter` comes first").0
    }

    pub fn key(&self, store: StoreId) -> Vec<Expr> {
        self.stores[store].current.clone().expect("`Enter` comes first").1
    }

    pub fn needed_columns(&self, stream: usize) -> impl Iterator<Item = (usize, &Column)> {
        self.columns(stream).iter().enumerate().filter(move |&(index, _)| self.analysis.needed[stream][index])
    }

    /// The key of a row, as the values of its [`key_parts`]. All nulls are the same key.
    pub fn key_of(&mut self, store: StoreId, columns: &[usize], row: &Row) -> Vec<Expr> {
        let mut key = Vec::new();
        for (&column, planned) in columns.iter().zip(&self.plan.stores[store].keys) {
            let Bits { value, null } = row[column].clone();
            if planned.nullable {
                key.extend([
                    null.clone(),
                    self.keep(&planned.name, null.select(constant(&planned.ty.filler(), planned.ty), value)),
                ]);
            } else {
                key.push(value);
            }
        }
        key
    }

    /// Finds or takes the key's slot, and goes on with its state.
    pub fn enter(
        &mut self,
        operator: OperatorId,
        store: StoreId,
        key: Vec<Expr>,
        row: &Row,
        proceed: impl FnOnce(&mut Self),
    ) {
        self.with_slot(operator, store, &key.clone(), true, row, |this, slot| {
            if let (Some(expiry), Some(timeout)) = (this.stores[store].expiry, this.analysis.timeouts[store]) {
                let (now, heads) = (this.clock(), this.stores[store].heads.clone());
                let idle = if heads.is_empty() {
                    Expr::truth(false)
                } else {
                    !this.read("expires", expiry, &slot).above(&now)
                };
                this.write(expiry, &slot, &now + timeout);
                this.when(idle, |this| {
                    this.comment("A new or idle key starts afresh.");
                    heads.iter().for_each(|head| this.clear(head, &slot));
                });
            }
            this.in_order(operator, store, &slot.clone(), row, |this| this.with_current(store, slot, key, proceed));
        });
    }

    pub fn with_current(&mut self, store: StoreId, slot: Expr, key: Vec<Expr>, proceed: impl FnOnce(&mut Self)) {
        let outer = self.stores[store].current.replace((slot, key));
        proceed(self);
        self.stores[store].current = outer;
    }

    /// Runs `read` with the key's slot, or None if it has none, and then `proceed`.
    pub fn peek(
        &mut self,
        operator: OperatorId,
        store: StoreId,
        probe: &[(Bits, Type)],
        row: &Row,
        read: impl Fn(&mut Self, Option<Expr>),
        proceed: impl FnOnce(&mut Self),
    ) {
        let (key, possible) = as_key(probe, &self.plan.stores[store].keys);
        self.with_slot(operator, store, &key, false, row, |this, slot| {
            let found =
                if this.stores[store].hashed.is_some() { possible & !slot.equals(&no_slot()) } else { possible };
            let absent = |this: &mut Self| read(this, None);
            let present = |this: &mut Self| {
                let live = this.stores[store]
                    .expiry
                    .map_or(Expr::truth(true), |expiry| this.read("expires", expiry, &slot).above(&this.clock()));
                this.either(live, |this| read(this, Some(slot)), absent);
            };
            this.either(found, present, absent);
            proceed(this);
        });
    }

    /// Goes on with the key's slot, or hands the row to the host. Without `admit` the slot may be `NO_SLOT`.
    fn with_slot(
        &mut self,
        operator: OperatorId,
        store: StoreId,
        key: &[Expr],
        admit: bool,
        row: &Row,
        proceed: impl FnOnce(&mut Self, Expr),
    ) {
        if self.chip.is_some() && self.analysis.movable.contains(&store) {
            return self.spill(operator, store, row);
        }
        let name = format!("{}_slot", self.plan.stores[store].name);
        let may_have_moved = self.analysis.movable.contains(&store) && !self.passes.known_not_moved;
        let moved = if may_have_moved { self.handed_over() } else { Expr::truth(false) };
        let Some(buckets) = self.stores[store].hashed.clone() else {
            let columns = &key_parts(&self.plan.stores[store].keys);
            let index = if self.chip.is_some() { self.packed_index(key, columns) } else { direct_index(key, columns) };
            let stays = |this: &mut Self| {
                let slot = this.keep(&name, index);
                this.passes.known_not_moved |= may_have_moved;
                proceed(this, slot);
                this.passes.known_not_moved &= !may_have_moved;
            };
            return self.either(!moved, stays, |this| this.spill(operator, store, row));
        };
        let used = self.stores[store].expiry.is_none().then(|| Expr::truth(true));
        let owner = self.keep("key", Expr::concat(used.into_iter().chain(key.iter().cloned())));
        let slot = self.local(&name, 32);
        if self.on_host {
            let now = self.passes.settled_clock.clone().unwrap_or_else(|| self.clock());
            self.push(Statement::Claim { map: buckets.map, key: owner, now, admit, slot: id(&slot) });
            return proceed(self, slot);
        }
        let for_host = self.variable("for_host", &moved);
        self.when(!moved, |this| {
            let bucket = this.find_bucket(store, &owner);
            this.search(store, &buckets, &owner, &bucket, &slot, 0, &mut |this| {
                this.miss(store, &buckets, &owner, &bucket, admit, &slot, &for_host)
            });
        });
        self.either(!for_host, |this| proceed(this, slot), |this| this.spill(operator, store, row));
    }

    /// The first slot of the key's bucket.
    fn find_bucket(&mut self, store: StoreId, key: &Expr) -> Expr {
        let StoreLayout { slots, ways, .. } = self.layout.stores[store];
        let word = |low: u32| key.slice(low, 64.min(key.width - low)).to(64);
        let mut factor = 1u64;
        let terms = (0..key.width).step_by(64).map(|low| {
            factor = factor.wrapping_mul(SPREAD);
            word(low) * factor
        });
        let sum = self.keep("key_sum", Expr::reduce(Binary::Add, terms.collect()).expect("a key has bits"));
        // Text fills a word from the left, and a product's high bits alone would not tell it apart.
        let hash = ((&sum ^ (&sum >> 32)) * SPREAD).slice(32, 32);
        self.keep("bucket", (hash.to(64) * (slots / ways)).slice(32, 32))
    }

    #[expect(clippy::too_many_arguments, reason = "the steps of one look-up share them")]
    fn search(
        &mut self,
        store: StoreId,
        buckets: &Buckets,
        key: &Expr,
        bucket: &Expr,
        slot: &Expr,
        way: u64,
        miss: &mut dyn FnMut(&mut Self),
    ) {
        let ways = self.layout.stores[store].ways;
        if way == ways {
            return miss(self);
        }
        self.assign(slot, if way == 0 { bucket * ways } else { slot + 1 });
        let owner = self.shared("owner", key.width);
        self.read_into(&owner, buckets.owners, slot);
        self.when(!owner.equals(key), |this| this.search(store, buckets, key, bucket, slot, way + 1, miss));
    }

    #[expect(clippy::too_many_arguments, reason = "the steps of one look-up share them")]
    fn miss(
        &mut self,
        store: StoreId,
        buckets: &Buckets,
        key: &Expr,
        bucket: &Expr,
        admit: bool,
        slot: &Expr,
        for_host: &Expr,
    ) {
        let (ways, expiry) = (self.layout.stores[store].ways, self.stores[store].expiry);
        let now = if expiry.is_some() { self.clock() } else { Expr::zero(64) };
        let closed_until = self.shared("closed_until", 64);
        self.read_into(&closed_until, buckets.closed, bucket);
        self.assign(slot, no_slot());
        if !admit {
            return self.assign(for_host, closed_until.above(&now));
        }
        self.when(!closed_until.above(&now), |this| {
            this.comment("Take the first free slot.");
            for way in (0..ways).rev() {
                let (index, register) = (bucket * ways + way, expiry.unwrap_or(buckets.owners));
                let width = this.pipeline.registers[register].width;
                let held = this.shared(if expiry.is_some() { "held_until" } else { "owner" }, width);
                this.read_into(&held, register, &index);
                this.when(!held.above(&now.to(held.width)), |this| this.assign(slot, index));
            }
        });
        let until = self.analysis.timeouts[store].map_or(now.like(1u8), |timeout| &now + timeout);
        let overflow = |this: &mut Self| {
            this.write(buckets.closed, bucket, until);
            this.set(for_host, 1);
        };
        self.either(slot.equals(&no_slot()), overflow, |this| {
            this.write(buckets.owners, slot, key);
            this.store(&buckets.readable_owners, slot, &[key.to(key.width - u32::from(expiry.is_none()))]);
        });
    }

    pub fn spill(&mut self, operator: OperatorId, store: StoreId, row: &Row) {
        self.comment("The host runs the same step for this key.");
        if self.analysis.triggers.contains(&store) && self.stores[store].hashed.is_some() {
            self.passes.known_not_moved = false;
            self.start_hand_over();
        }
        let columns =
            self.needed_columns(self.plan.operators[operator].input).map(|(index, column)| (column, &row[index]));
        let values = [vec![self.clock()], flatten(columns), self.segment_extras(operator)].concat();
        self.report(Meaning::Spill(operator), values);
        if let Some(spilled) = self.chip.as_ref().map(|chip| chip.spilled.clone()) {
            return self.set(&spilled, 1);
        }
        let overflow = self.layout.overflow;
        self.count(overflow, store);
        let timeout = self.analysis.timeouts[store].filter(|_| !self.analysis.triggers.contains(&store));
        let until = timeout.map_or(Expr::constant(u64::MAX, 64), |timeout| self.clock() + timeout);
        let register = self.layout.on_host_until;
        self.write(register, &Expr::constant(store, 32), until);
    }
}

/// The probe in the types of the key, and whether any stored key can equal it.
pub fn as_key(probe: &[(Bits, Type)], keys: &[Column]) -> (Vec<Expr>, Expr) {
    let pairs = || probe.iter().zip(keys);
    let possible = pairs().map(|((bits, ty), key)| !&bits.null & !misfits(&bits.value, *ty, key.ty));
    (pairs().map(|((bits, ty), key)| convert(&bits.value, *ty, key.ty)).collect(), Expr::all(possible))
}

fn direct_index(key: &[Expr], columns: &[Column]) -> Expr {
    key.iter().zip(columns).fold(Expr::zero(32), |index, (value, column)| {
        let offset = match column.ty {
            Type::Number(number) => value.resized(32, number.signed()) - integer(number.min, 32),
            _ => value.to(32),
        };
        index * distinct_values(column).expect("only such keys are direct") + offset
    })
}
