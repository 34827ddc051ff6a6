//! Keeps a copy of a running switch's slots and states, by short probes between the traffic.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use p4cep_compiler::lower::Lowered;
use p4cep_ir::pipeline::RegisterId;
use p4cep_ir::wire::Kind;

use super::occupancy::{Copied, Signs};
use super::reports::probe;
use crate::host::Reply;

/// Traffic waits while a probe runs, for a pass a cell.
pub const CELLS_PER_PROBE: u32 = 256;
/// The pause after a probe, in multiples of the time that it took. A busy switch is thus asked less often.
const REST: u32 = 9;
/// A probe that is not answered by then was dropped.
const PATIENCE: Duration = Duration::from_secs(2);

/// Goes through the slots of each store in stretches, and then starts again.
pub struct Poller {
    /// For each store that has something to read: its registers and its slots.
    stores: Vec<(Signs, u32)>,
    store: usize,
    first: u32,
    /// Those of this stretch that are still to be read.
    registers: VecDeque<RegisterId>,
    heard: Vec<(u32, u64)>,
    asked: Option<Instant>,
    rests_until: Instant,
    pub cells: Copied,
    pub clock: u64,
    /// Whether every slot has been read once.
    is_whole: bool,
}

impl Poller {
    pub fn new(lowered: &Lowered) -> Self {
        let stores = lowered.layout.stores.iter_enumerated().filter(|_| lowered.layout.chip.is_none());
        let stores = stores.map(|(store, layout)| (Signs::of(lowered, store), layout.slots as u32));
        let stores = Vec::from_iter(stores.filter(|(signs, _)| !signs.marks.is_empty() || !signs.states.is_empty()));
        Self {
            is_whole: stores.is_empty(),
            stores,
            store: 0,
            first: 0,
            registers: VecDeque::new(),
            heard: Vec::new(),
            asked: None,
            rests_until: Instant::now(),
            cells: Copied::new(),
            clock: 0,
        }
    }

    fn end(&self) -> u32 {
        self.stores[self.store].1.min(self.first + CELLS_PER_PROBE)
    }

    pub fn percent_read(&self) -> u64 {
        let slots = |stores: &[(Signs, u32)]| stores.iter().map(|&(_, slots)| u64::from(slots)).sum::<u64>();
        if self.is_whole {
            100
        } else {
            100 * (slots(&self.stores[..self.store]) + u64::from(self.first)) / slots(&self.stores)
        }
    }

    /// When there is something to do next.
    pub fn due(&self) -> Instant {
        self.asked.map_or(self.rests_until, |asked| asked + PATIENCE)
    }

    /// The argument of a `Probe`, if it is time to send one.
    pub fn next_probe(&mut self) -> Option<u64> {
        if self.stores.is_empty() {
            self.rests_until = Instant::now() + PATIENCE;
        }
        if Instant::now() < self.due() {
            return None;
        }
        if self.registers.is_empty() {
            let signs = &self.stores[self.store].0;
            self.registers.extend(signs.marks.iter().chain(&signs.states));
        }
        self.heard.clear();
        self.asked = Some(Instant::now());
        Some(probe(self.registers[0], self.first, (self.end() - self.first) as u16))
    }

    pub fn take(&mut self, reply: Reply) {
        let Some((asked, &asked_for)) = self.asked.zip(self.registers.front()) else { return };
        match reply {
            Reply::Cell { register, index, value } if register == asked_for => {
                self.heard.extend((self.first..self.end()).contains(&index).then_some((index, value)));
            }
            Reply::Answer { kind, argument, clock }
                if kind == Kind::Probe as u8 && argument == probe(asked_for, self.end(), 0) =>
            {
                (self.clock, self.asked, self.rests_until) = (clock, None, Instant::now() + asked.elapsed() * REST);
                self.keep(asked_for);
            }
            _ => {}
        }
    }

    fn keep(&mut self, register: RegisterId) {
        let (first, end) = (self.first, self.end());
        self.cells.extract_if((register, first)..(register, end), |_, _| true).for_each(drop);
        self.cells.extend(self.heard.drain(..).map(|(index, value)| ((register, index), value)));
        self.registers.pop_front();
        let (signs, slots) = &self.stores[self.store];
        let is_used = |&mark: &RegisterId| {
            self.cells.range((mark, first)..(mark, end)).any(|(_, &value)| value > signs.floor(self.clock))
        };
        if signs.marks.last() == Some(&register) && !signs.marks.iter().any(is_used) {
            self.registers.clear();
        }
        if self.registers.is_empty() {
            self.first = end;
            if end == *slots {
                (self.store, self.first) = ((self.store + 1) % self.stores.len(), 0);
                self.is_whole |= self.store == 0;
            }
        }
    }
}
