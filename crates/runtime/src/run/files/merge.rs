//! Merges sequences of items, which are files or sorted runs, by always taking the earliest of their next items.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use anyhow::Result;
use p4cep_io::interrupt;

use crate::run::reading::{Reader, Reading};
use crate::run::stored::{Deliver, Stored, Storing};

/// A sequence of items that comes a chunk at a time.
pub(crate) trait Chunks {
    /// Puts the next items in an empty chunk, which stays empty at the end.
    fn refill(&mut self, chunk: &mut Stored, reading: &mut Reading) -> Result<()>;
}

/// The reader is gone once its input has ended.
pub(crate) struct Read(pub Option<Reader>, pub Storing);

impl Chunks for Read {
    fn refill(&mut self, chunk: &mut Stored, reading: &mut Reading) -> Result<()> {
        let Self(reader, storing) = self;
        std::mem::swap(chunk, &mut storing.stored);
        while let Some(open) = reader.as_mut().filter(|_| storing.stored.entries.is_empty() && !interrupt::came()) {
            if !reading.some(open, storing)? {
                *reader = None;
            }
        }
        std::mem::swap(chunk, &mut storing.stored);
        reading.losses.is_cut_short |= reader.is_some() && chunk.entries.is_empty();
        Ok(())
    }
}

struct Sequence {
    chunks: Box<dyn Chunks>,
    chunk: Stored,
    next: usize,
}

pub(crate) struct Merge {
    sequences: Vec<Sequence>,
    /// The rank of each sequence's next item. In a tie the earlier sequence goes first.
    heads: BinaryHeap<Reverse<((u64, u32), usize)>>,
    /// Whether an interrupt has ended the input already, so that the rest is to be delivered.
    pub finishes: bool,
}

impl Merge {
    pub(crate) fn new(all: Vec<Box<dyn Chunks>>, reading: &mut Reading) -> Result<Self> {
        let mut merge = Self { sequences: Vec::new(), heads: BinaryHeap::new(), finishes: false };
        for (index, mut chunks) in all.into_iter().enumerate() {
            let mut chunk = Stored::default();
            chunks.refill(&mut chunk, reading)?;
            merge.heads.extend(chunk.entries.first().map(|entry| Reverse((entry.rank(), index))));
            merge.sequences.push(Sequence { chunks, chunk, next: 0 });
        }
        Ok(merge)
    }

    /// The rank of the next item.
    pub(crate) fn head(&self) -> Option<(u64, u32)> {
        self.heads.peek().map(|head| head.0.0)
    }

    #[inline]
    pub(crate) fn deliver_next(&mut self, reading: &mut Reading, to: &mut impl Deliver) -> Result<()> {
        if interrupt::came() && !self.finishes {
            reading.losses.is_cut_short = true;
            self.heads.clear();
        }
        let Some(mut head) = self.heads.peek_mut() else { return Ok(()) };
        let Sequence { chunks, chunk, next } = &mut self.sequences[head.0.1];
        to.deliver(chunk.item(*next))?;
        *next += 1;
        if *next == chunk.entries.len() {
            chunk.clear();
            *next = 0;
            chunks.refill(chunk, reading)?;
        }
        match chunk.entries.get(*next) {
            Some(entry) => head.0.0 = entry.rank(),
            None => drop(PeekMut::pop(head)),
        }
        Ok(())
    }

    pub(crate) fn deliver_all(mut self, reading: &mut Reading, to: &mut impl Deliver) -> Result<()> {
        while self.head().is_some() {
            self.deliver_next(reading, to)?;
        }
        Ok(())
    }
}
