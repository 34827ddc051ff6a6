//! Whether items come in the order of their times, and what to try if they do not.

use anyhow::Result;
use p4cep_io::access_log::Request;
use p4cep_io::capture::Packet;
use p4cep_lang::plan::NANOS_PER_SECOND;
use p4cep_switch::Scan;

use crate::run::parallel::Gather;
use crate::run::reading::{RecordSource, Take};
use crate::run::stored::{Deliver, Item};

/// A server logs a request when it ends, with the time when it began. A longer step back is no such thing.
const NEARBY: u64 = 3600 * NANOS_PER_SECOND;

/// How files are put in order, from the cheapest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Method {
    AsRead,
    /// Through a buffer in memory.
    Nearby,
    /// By an external merge sort.
    Sorted,
}

impl Method {
    pub(crate) fn after(self, disorder: Disorder) -> Self {
        if self == Self::AsRead && disorder.behind < NEARBY { Self::Nearby } else { Self::Sorted }
    }
}

/// An item is earlier than one that has gone on. Users see this only if an earlier pass found the same files in order.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("an input file changed while it was read")]
pub(crate) struct Disorder {
    pub behind: u64,
}

pub(crate) struct Order {
    /// All ones, or zero if any order will do.
    mask: u64,
    earliest: u64,
    latest: u64,
}

impl Order {
    pub(crate) fn new(matters: bool) -> Self {
        Self { mask: if matters { u64::MAX } else { 0 }, earliest: u64::MAX, latest: 0 }
    }

    /// The same for a later part.
    pub(crate) fn fork(&self) -> Self {
        Self::new(self.mask != 0)
    }

    #[inline(always)]
    pub(crate) fn note(&mut self, time: u64) -> Result<(), Disorder> {
        if time < self.latest {
            return Err(Disorder { behind: self.latest - time });
        }
        (self.earliest, self.latest) = (self.earliest.min(time), time & self.mask);
        Ok(())
    }

    /// False if the part starts too early to come next.
    pub(crate) fn join(&mut self, part: &Self) -> bool {
        let follows = part.earliest >= self.latest;
        self.latest = self.latest.max(if follows { part.latest } else { 0 });
        follows
    }
}

/// Takes items only to see their order.
pub(crate) struct Check {
    order: Order,
    record: Vec<u8>,
}

impl Default for Check {
    fn default() -> Self {
        Self { order: Order::new(true), record: Vec::new() }
    }
}

impl Take for Check {
    fn packet(&mut self, packet: &Packet, _place: u64) -> Result<()> {
        Ok(self.order.note(packet.time)?)
    }

    fn saved(&mut self, _frame: &mut [u8], time: u64, _items: u64) -> Result<()> {
        Ok(self.order.note(time)?)
    }

    #[inline(always)]
    fn request(&mut self, request: &Request, _scan: Option<Scan>, _place: u64) -> Result<()> {
        Ok(self.order.note(request.time)?)
    }

    #[inline(always)]
    fn next_record(&mut self, source: &RecordSource) -> &mut [u8] {
        self.record.resize(source.bytes, 0);
        &mut self.record
    }

    #[inline(always)]
    fn add_record(&mut self, source: &RecordSource, _: &[(u128, String)], _place: u64) -> Result<()> {
        Ok(self.order.note(source.stamp.read(&self.record))?)
    }
}

impl Deliver for Check {
    fn deliver(&mut self, item: Item) -> Result<()> {
        Ok(self.order.note(item.entry.time)?)
    }
}

impl Gather for Check {
    type Own = Self;
    type Part = Self;

    fn own(&mut self) -> &mut Self {
        self
    }

    fn part(&mut self, _spare: Option<Self>) -> Self {
        Self::default()
    }

    fn append(&mut self, part: &mut Self) -> Result<bool> {
        Ok(self.order.join(&part.order))
    }
}
