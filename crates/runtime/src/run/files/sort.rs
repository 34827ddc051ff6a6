//! Sorts items in bounded memory: through a buffer if each is near its place, and otherwise in runs on disk.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use anyhow::{Context, Result};
use p4cep_io::file;

use super::merge::{Chunks, Merge};
use super::order::Disorder;
use crate::run::parallel::Gather;
use crate::run::reading::Reading;
use crate::run::stored::{Deliver, Entry, Form, Item, Stored, Storing};

/// Gathers items until they take `most_bytes`, and then has `spill` take some out.
pub(super) struct Sorter<S> {
    pub storing: Storing,
    most_bytes: usize,
    spill: S,
}

pub(super) trait Spill {
    /// Takes at least half of the items, which are sorted.
    fn spill(&mut self, items: &mut Stored) -> Result<()>;
}

impl<S: Spill> Sorter<S> {
    pub(super) fn new(reading: &Reading, most_bytes: usize, spill: S) -> Self {
        Self { storing: Storing::new(0, reading.prefilter.clone()), most_bytes, spill }
    }
}

impl<S: Spill> Gather for Sorter<S> {
    type Own = Storing;
    type Part = Storing;

    fn own(&mut self) -> &mut Storing {
        &mut self.storing
    }

    fn part(&mut self, spare: Option<Storing>) -> Storing {
        let mut part = spare.unwrap_or_else(|| Storing::new(self.storing.input, self.storing.prefilter.clone()));
        part.stored.clear();
        part
    }

    /// That leaves this thread only to merge the parts.
    fn seal(part: &mut Storing) {
        part.stored.sort();
    }

    fn append(&mut self, part: &mut Storing) -> Result<bool> {
        self.storing.stored.append(&part.stored);
        Ok(true)
    }

    #[inline]
    fn pause(&mut self) -> Result<()> {
        let items = &mut self.storing.stored;
        if items.size() < self.most_bytes {
            return Ok(());
        }
        items.sort();
        self.spill.spill(items)
    }
}

impl<S: Spill> Deliver for Sorter<S> {
    fn deliver(&mut self, item: Item) -> Result<()> {
        self.storing.stored.push(item);
        self.pause()
    }
}

/// Delivers the earlier half of a full buffer. It fails if an item then comes that belonged there.
pub(super) struct Nearby<'a, D> {
    to: &'a mut D,
    latest: (u64, u32),
    spare: Stored,
}

impl<'a, D: Deliver> Nearby<'a, D> {
    pub(super) fn new(to: &'a mut D) -> Self {
        Self { to, latest: (0, 0), spare: Stored::default() }
    }

    fn deliver(&mut self, items: &Stored, count: usize) -> Result<()> {
        let Some((first, last)) = items.entries[..count].first().zip(items.entries[..count].last()) else {
            return Ok(());
        };
        if first.rank() < self.latest {
            return Err(Disorder { behind: self.latest.0 - first.time }.into());
        }
        self.latest = last.rank();
        items.items(0..count).try_for_each(|item| self.to.deliver(item))
    }
}

impl<D: Deliver> Spill for Nearby<'_, D> {
    fn spill(&mut self, items: &mut Stored) -> Result<()> {
        let (all, half) = (items.entries.len(), items.entries.len().div_ceil(2));
        self.deliver(items, half)?;
        self.spare.clear();
        items.items(half..all).for_each(|item| self.spare.push(item));
        std::mem::swap(items, &mut self.spare);
        Ok(())
    }
}

impl<D: Deliver> Sorter<Nearby<'_, D>> {
    pub(super) fn finish(mut self) -> Result<()> {
        let items = &mut self.storing.stored;
        items.sort();
        self.spill.deliver(items, items.entries.len())
    }
}

/// Sorted runs, one after another in a temporary file, each with where it ends.
#[derive(Default)]
pub(super) struct Runs {
    file: Option<File>,
    ends: Vec<u64>,
}

/// Before an item's bytes: its time in two words, its input, its form and its length.
type Head = [u32; 5];

fn cannot_sort() -> String {
    let directory = std::env::temp_dir();
    format!(
        "the input is not in time order, and cannot be sorted in {}; set TMPDIR to a place with room",
        directory.display()
    )
}

impl Runs {
    fn write(&mut self, items: &Stored) -> io::Result<()> {
        let file = self.file.take().map_or_else(file::temporary, Ok)?;
        let mut out = BufWriter::with_capacity(256 << 10, self.file.insert(file));
        for Item { entry: Entry { time, input, form, length, .. }, bytes } in items.all() {
            let form = match form {
                Form::Record(source) => u32::from(source),
                Form::Saved(items) => 1 << 16 | u32::from(items),
                Form::Packet => 2 << 16,
            };
            let head: Head = [time as u32, (time >> 32) as u32, input, form, length];
            out.write_all(bytemuck::bytes_of(&head))?;
            out.write_all(bytes)?;
        }
        self.ends.push(out.stream_position()?);
        Ok(())
    }
}

impl Spill for Runs {
    fn spill(&mut self, items: &mut Stored) -> Result<()> {
        self.write(items).with_context(cannot_sort)?;
        items.clear();
        Ok(())
    }
}

impl Sorter<Runs> {
    /// The last run stays in memory.
    pub(super) fn finish(mut self, reading: &mut Reading) -> Result<Merge> {
        let Runs { file, ends } = self.spill;
        let chunk_bytes = (self.most_bytes / 2 / ends.len().max(1)).clamp(1 << 10, 64 << 10);
        let (file, mut start, mut runs) = (file.map(Rc::new), 0, Vec::<Box<dyn Chunks>>::new());
        for (end, file) in ends.into_iter().zip(file.iter().cycle()) {
            let at = std::mem::replace(&mut start, end);
            let bytes = BufReader::with_capacity(chunk_bytes, Place { file: file.clone(), at });
            runs.push(Box::new(Run { bytes, left: end - at, chunk_bytes }));
        }
        self.storing.stored.sort();
        runs.push(Box::new(self.storing.stored));
        Merge::new(runs, reading)
    }
}

impl Chunks for Stored {
    fn refill(&mut self, chunk: &mut Stored, _: &mut Reading) -> Result<()> {
        *chunk = std::mem::take(self);
        Ok(())
    }
}

struct Place {
    file: Rc<File>,
    at: u64,
}

impl Read for Place {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|&count| self.at += count as u64)
    }
}

struct Run {
    bytes: BufReader<Place>,
    left: u64,
    chunk_bytes: usize,
}

impl Run {
    fn read(&mut self, chunk: &mut Stored) -> io::Result<()> {
        while self.left > 0 && chunk.size() < self.chunk_bytes {
            let mut head = Head::default();
            self.bytes.read_exact(bytemuck::bytes_of_mut(&mut head))?;
            let [low, high, input, form, length] = head;
            let form = match form >> 16 {
                0 => Form::Record(form as u16),
                1 => Form::Saved(form as u8),
                _ => Form::Packet,
            };
            self.bytes.read_exact(chunk.capacity(length as usize))?;
            chunk.add(Entry { time: u64::from(high) << 32 | u64::from(low), place: 0, input, form, at: 0, length });
            self.left -= size_of::<Head>() as u64 + u64::from(length);
        }
        Ok(())
    }
}

impl Chunks for Run {
    fn refill(&mut self, chunk: &mut Stored, _: &mut Reading) -> Result<()> {
        self.read(chunk).with_context(cannot_sort)
    }
}
