//! Reads, frames and scans the parts of a file on all threads, and takes them in order.
//!
//! The switch sees just what it would from one thread, so its clock, windows, overflow and order of rows are the same.

use anyhow::Result;
use p4cep_io::interrupt;
use p4cep_io::parts::{self, Consumer, Work};
use p4cep_io::source::Next;

use super::reading::{Reader, Reading, Reads, Take, with_reader};

/// Takes a file's items, some of them in parts that other threads have taken.
pub(super) trait Gather {
    type Own: Take;
    type Part: Take + Send + 'static;

    /// What takes the items that this thread reads.
    fn own(&mut self) -> &mut Self::Own;

    /// `spare` has been appended. Fresh memory would cost more than filling it.
    fn part(&mut self, spare: Option<Self::Part>) -> Self::Part;

    /// The other thread's last work on its part.
    fn seal(_part: &mut Self::Part) {}

    /// False refuses the part, which this thread then reads itself.
    fn append(&mut self, part: &mut Self::Part) -> Result<bool>;

    /// Called between reads, and after each part.
    fn pause(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Gathering<'a, G: Gather, C> {
    reading: &'a mut Reading,
    gather: &'a mut G,
    context: &'a C,
    spare: Vec<G::Part>,
}

/// Reads a file to its end, its damage or an interrupt. Without `part_bytes`, that is done on this thread alone.
pub(super) fn read(
    reader: &mut Reader,
    reading: &mut Reading,
    gather: &mut impl Gather,
    part_bytes: Option<u64>,
) -> Result<()> {
    let done = with_reader!(reader, |reader, context| {
        let mut gathering = Gathering { reading: &mut *reading, gather: &mut *gather, context, spare: Vec::new() };
        parts::read(&mut **reader, &mut gathering, part_bytes.unwrap_or(u64::MAX)).map(drop)
    });
    done.or_else(|error| reading.losses.end_input(error))
}

impl<G: Gather, R: Reads> Consumer<R> for Gathering<'_, G, R::Context> {
    type Error = anyhow::Error;
    type Part = (G::Part, Reading);

    fn read_until(&mut self, reader: &mut R, end: u64) -> Result<bool> {
        while !interrupt::came() {
            match self.reading.until((reader, self.context), self.gather.own(), end)? {
                Next::Waiting => self.gather.pause()?,
                next => return Ok(next != Next::End),
            }
        }
        self.reading.losses.is_cut_short = true;
        Ok(false)
    }

    fn delegate(&mut self) -> Work<R, Self::Part> {
        let (mut part, mut reading) = (self.gather.part(self.spare.pop()), self.reading.fork());
        let (context, seal) = (self.context.clone(), G::seal as fn(&mut G::Part));
        Box::new(move |reader, end| {
            while reading.until((reader, &context), &mut part, end).ok()? == Next::Waiting {}
            seal(&mut part);
            Some((part, reading))
        })
    }

    fn accept(&mut self, (mut part, reading): Self::Part) -> Result<bool> {
        let is_taken = self.gather.append(&mut part)?;
        if is_taken {
            self.reading.read += reading.read;
            self.reading.losses.join(&reading.losses);
            self.reading.progress.set_position(self.reading.read);
            self.gather.pause()?;
        }
        self.spare.push(part);
        Ok(is_taken)
    }
}
