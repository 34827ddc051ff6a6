//! Keyed state on a chip. A key has one slot, by its hash. It takes that slot if no key at all has come to it for a
//! timeout, so that a key which went to the host stays there, and no history is split.

use p4cep_ir::pipeline::{Expr, Node};
use p4cep_lang::plan::{Column, Operator, OperatorId, OperatorKind, StoreId, StreamId, Type, packets};

use super::super::analysis::{Addressing, distinct_values, key_parts};
use super::super::values::{Row, integer};
use super::super::{Lowering, Meaning};
use super::{case, limbs, otherwise};

/// A slot for an IPv6 client costs four times the key, and there are fewer such clients.
const IPV4_SLOTS_FOR_ONE_IPV6: u64 = 16;

/// More would take most of a stage's memory, and leave no room beside them.
const MAX_PAIRS: u64 = 1 << 15;

/// A look-up that another statement with the same rows and key can use too.
#[derive(Clone)]
pub struct Claim {
    of: (StreamId, Vec<usize>, u64),
    slot: Expr,
    is_owner: Expr,
}

/// The most cells that one slot takes in a register of this operator.
pub fn cells_per_slot(operator: &Operator) -> u64 {
    match &operator.kind {
        OperatorKind::Window(window) => super::window::ring(window),
        OperatorKind::History(history) => super::history::longest_ring(history),
        _ => 1,
    }
}

/// The slots of all clients, given those for IPv4.
pub fn with_other_clients(ipv4: u64) -> u64 {
    ipv4.max(2) + 2 * (ipv4 / IPV4_SLOTS_FOR_ONE_IPV6).max(1)
}

impl Lowering<'_> {
    /// The slots for IPv4 clients, and those for IPv6 clients and for host names each.
    pub(super) fn pools(&self) -> (u64, u64) {
        let slots = self.layout.stores[0].slots;
        let ipv4 = 1 << (slots - 2).ilog2();
        (ipv4, (slots - ipv4) / 2)
    }

    /// IPv4 clients come first, and then IPv6 clients and host names.
    pub(super) fn client_slot(&mut self, client: &Expr) -> Expr {
        let (ipv4, ipv6) = self.pools();
        self.layout.chip.as_mut().expect("the target is a chip").pools = Some((ipv4, ipv6));
        let hash = self.variable("client_hash", client.to(128).crc(32));
        let [in_first, in_others] = [ipv4, ipv6].map(|slots| &hash & (slots - 1));
        let other = client.bit(135).select(&in_others | (ipv4 + ipv6), &in_others | ipv4);
        self.variable("client_slot", client.bit(129).select(other, in_first))
    }

    /// Each key takes whole bits of the index, since a chip cannot multiply.
    pub fn packed_index(&mut self, key: &[Expr], columns: &[Column]) -> Expr {
        let part = |(value, column): (&Expr, &Column)| {
            let bits = distinct_values(column).expect("only such keys are direct").next_power_of_two().ilog2();
            (bits > 0).then(|| match column.ty {
                Type::Number(number) => value.resized(bits, number.signed()) - integer(number.min, bits),
                _ => value.to(bits),
            })
        };
        Expr::concat([Expr::zero(1)].into_iter().chain(key.iter().zip(columns).filter_map(part))).to(32)
    }

    pub(super) fn slot_of(&mut self, store: StoreId, key: &[Expr]) -> Expr {
        let index = match self.analysis.addressing[store] {
            (Addressing::Direct, _) => self.packed_index(key, &key_parts(&self.plan.stores[store].keys)),
            (_, 1) => Expr::zero(32),
            (_, slots) => Expr::concat(key.to_vec()).crc(slots.ilog2()).to(32),
        };
        let name = format!("{}_slot", self.plan.stores[store].name);
        self.variable(&name, index)
    }

    pub(super) fn enter_on_chip(&mut self, id: OperatorId, store: StoreId, keys: &[usize], row: &Row) {
        if self.analysis.movable.contains(&store) {
            return self.spill(id, store, row);
        }
        let key = self.key_of(store, keys, row);
        if self.arrives_at_window(id, store, &key, row) {
            return;
        }
        let (planned, slots) = (&self.plan.stores[store], self.layout.stores[store].slots);
        let (of, timeout) = ((self.plan.operators[id].input, keys.to_vec(), slots), self.analysis.timeouts[store]);
        let known = self.on_chip().claims.iter().find(|claim| claim.of == of).cloned().filter(|_| timeout.is_none());
        let Claim { slot, is_owner, .. } = known.unwrap_or_else(|| {
            let is_client = self.on_chip().scanning.is_some() && store == 0;
            let slot =
                if is_client { self.client_slot(&row[packets::CLIENT].value) } else { self.slot_of(store, &key) };
            let is_owner = if self.layout.stores[store].hashed {
                self.claim(store, &slot, &key, is_client)
            } else {
                Expr::truth(true)
            };
            let claim = Claim { of, slot, is_owner };
            self.on_chip().claims.extend(timeout.is_none().then(|| claim.clone()));
            claim
        });
        let proceed = |this: &mut Self| {
            let fresh = timeout.map_or(Expr::truth(false), |timeout| {
                this.renew(
                    &format!("{}_expiry", planned.name),
                    "The time from which the slot's key is forgotten.",
                    slots,
                    &slot,
                    timeout,
                )
            });
            let fresh = this.keep("starts_afresh", fresh);
            this.when(&fresh, |this| this.stores[store].heads.clone().iter().for_each(|head| this.clear(head, &slot)));
            let is_late = this.is_late_on_chip(id, store, &slot, &fresh, row);
            this.on_chip().fresh.insert(store, fresh);
            this.unless_late(id, is_late, |this| {
                this.with_current(store, slot.clone(), key, |this| this.pass_on(id, row, Vec::new()))
            });
        };
        self.either(is_owner, proceed, |this| this.spill(id, store, row));
    }

    /// Whether the slot holds this key, or was free and does now.
    fn claim(&mut self, store: StoreId, slot: &Expr, key: &[Expr], is_client: bool) -> Expr {
        let (planned, slots) = (&self.plan.stores[store], self.layout.stores[store].slots);
        let name = &planned.name;
        let is_free = match self.analysis.timeouts[store] {
            Some(timeout) => self.renew(
                &format!("{name}_busy_until"),
                "A timeout after any key last came to the slot.",
                slots,
                slot,
                timeout,
            ),
            None => !self
                .touch(&format!("{name}_taken"), "Whether the slot has a key.", (8, slots), slot, |cell| {
                    vec![otherwise(cell.like(1u8), cell.clone())]
                })
                .bit(0),
        };
        let is_free = self.variable("is_free", is_free);
        if !is_client {
            let words = Vec::from_iter(key.iter().flat_map(|value| limbs(value, false)));
            return self.holds_key(&format!("{name}_owner"), slots, slot, words, &is_free);
        }
        let ((ipv4, ipv6), client) = (self.pools(), &key[0]);
        let (mut owns_ipv4, mut owns_ipv6) = (Expr::truth(false), Expr::truth(false));
        self.either(
            client.bit(129),
            |this| {
                owns_ipv6 = this.holds_key(
                    "ipv6_owner",
                    2 * ipv6,
                    &slot.to(ipv6.ilog2() + 1),
                    limbs(&client.to(128), false),
                    &is_free,
                )
            },
            |this| {
                owns_ipv4 = this.holds_key("ipv4_owner", ipv4, &slot.to(ipv4.ilog2()), vec![client.to(32)], &is_free)
            },
        );
        owns_ipv4 | owns_ipv6
    }

    /// An ALU compares a pair of words at once.
    fn holds_key(&mut self, name: &str, size: u64, slot: &Expr, mut words: Vec<Expr>, is_free: &Expr) -> Expr {
        words.sort_by_key(|word| std::cmp::Reverse(word.width));
        let whole = words.iter().filter(|word| word.width == 32 && size <= MAX_PAIRS).count();
        let (paired, single) = words.split_at(whole - whole % 2);
        let mut matches = Vec::new();
        for words in paired.chunks(2).chain(single.chunks(1)) {
            let register = self.register(
                name,
                "Part of the whole key of each slot.",
                words.iter().map(|word| word.width).sum(),
                size,
            );
            let is_same = self.flag(&format!("is_{name}"));
            self.alu(register, slot, &is_same, |cell| {
                let written = if let [low, high] = words {
                    Expr::new(Node::Concat(vec![high.clone(), low.clone()]), 64)
                } else {
                    words[0].clone()
                };
                let halves = (0..).zip(words).map(|(half, word)| cell.slice(32 * half, word.width).equals(word));
                vec![case(is_free, written, Expr::constant(1u8, 8)), otherwise(None, Expr::all(halves).to(8))]
            });
            matches.push(is_same.bit(0));
        }
        Expr::all(matches)
    }

    /// Those that no statement reads take no room.
    pub(super) fn declare_started(&mut self) {
        for (id, operator) in self.plan.operators.iter().enumerate() {
            let (store, count) = match &operator.kind {
                OperatorKind::Match { store, patterns } => (*store, patterns.len()),
                OperatorKind::Accumulate { store, .. } => (*store, 1),
                OperatorKind::History(history) => (history.store, 1),
                _ => continue,
            };
            for index in 0..count {
                let cells = self.head_cells(
                    store,
                    8,
                    "started",
                    "Whether the statement has had a row of the key.",
                    &[("started".into(), 1)],
                );
                self.on_chip().started.insert((id, index), cells);
            }
        }
    }

    /// Whether this is the first row to reach the operator since its key went idle.
    pub(super) fn restarts(&mut self, id: OperatorId, index: usize, store: StoreId) -> Expr {
        if self.analysis.timeouts[store].is_none() { Expr::truth(false) } else { self.is_first_row(id, index, store) }
    }

    pub(super) fn is_first_row(&mut self, id: OperatorId, index: usize, store: StoreId) -> Expr {
        let (cells, slot) = (self.on_chip().started[&(id, index)].clone(), self.slot(store));
        let started = self.load(&cells, "started", &slot).values.remove(0);
        self.store(&cells, &slot, &[Expr::truth(true)]);
        !started
    }

    /// Keeps until when the host has keys, and tells a watcher that asks.
    pub(super) fn tell_of_overflow(&mut self, asks: Expr) {
        let spilling = Vec::from_iter((0..self.plan.stores.len()).filter(|&store| self.can_spill(store)));
        let timeouts =
            spilling.iter().map(|&store| self.analysis.timeouts[store].filter(|_| self.analysis.triggers.is_empty()));
        let Some(timeout) = timeouts.max_by_key(|timeout| timeout.unwrap_or(u64::MAX)) else { return };
        let until = timeout.map_or(Expr::constant(1u8, 8), |timeout| (self.clock() + timeout).slice(32, 32));
        let spilled = self.on_chip().spilled.clone();
        let comment = "Until when the host holds keys, which a watcher that starts late has missed.";
        let old = self.touch("on_host_until", comment, (until.width, 1), &Expr::zero(1), |cell| {
            vec![case(spilled, until.clone(), None), case(&asks, None, cell.clone())]
        });
        // The lower half of the time is not kept, so the watcher takes it as all ones.
        let until = if timeout.is_some() {
            Expr::concat([old, Expr::constant(u32::MAX, 32)])
        } else {
            old.bit(0).resized(64, true)
        };
        let register = Expr::constant(self.layout.on_host_until, 16);
        self.when(asks, |this| this.report(Meaning::Probe, vec![register, Expr::zero(32), until]));
    }
}
