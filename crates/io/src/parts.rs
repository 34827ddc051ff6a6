//! Reads a large file on all threads, with the outcome of reading it from start to end on one.
//!
//! A fork of the reader guesses where an item starts in a later part, and reads from there. Its work counts only if
//! the reader arrives at that very byte in that very state, and the fork met no error. Otherwise the reader goes through
//! the part itself. So a wrong guess, such as a line end inside quotes, costs time and nothing else.

use std::collections::VecDeque;

use crate::source::{InputError, Next, Source};
use crate::thread_pool::{self, Job};

/// About half a millisecond of work, whose results stay in the cache.
pub const PART_BYTES: u64 = 1 << 20;
/// Enough that no thread runs out of work while another finishes a part.
const PARTS_PER_THREAD: usize = 3;

pub trait Divisible: Sized + Send + 'static {
    /// All that decides how the rest of the input reads, with the place in it.
    type State: PartialEq + Send + 'static;

    fn source(&self) -> &Source;

    fn state(&self) -> Self::State;

    /// Lines or packets so far, for messages.
    fn count(&self) -> u64;

    /// A reader like this one, of a later part of the file.
    fn fork(&self, part: Source) -> Self;

    /// Moves a fork to the end of what seems to be a whole item. None if there is none nearby.
    fn find_start(&mut self) -> Option<()>;

    /// Goes on from where a fork has ended, which counted `counted` on its way.
    fn adopt(&mut self, fork: Self, counted: u64);
}

pub type Work<R, Part> = Box<dyn FnOnce(&mut R, u64) -> Option<Part> + Send>;

/// Takes what a reader reads.
pub trait Consumer<R> {
    type Error;
    type Part: Send + 'static;

    /// Takes items until the reader has reached `end`. False if the input ends first.
    fn read_until(&mut self, reader: &mut R, end: u64) -> Result<bool, Self::Error>;

    /// The same as work for another thread, which gives None if anything goes wrong.
    fn delegate(&mut self) -> Work<R, Self::Part>;

    /// Takes a part that comes next. False refuses it, and leaves it to [`Self::read_until`].
    fn accept(&mut self, part: Self::Part) -> Result<bool, Self::Error>;
}

struct Forked<R: Divisible, Part> {
    start: u64,
    state: R::State,
    counted: u64,
    fork: R,
    part: Part,
}

/// Reads to the end of the input, and gives the number of parts that forks read.
pub fn read<R: Divisible, C: Consumer<R>>(reader: &mut R, consumer: &mut C, part_bytes: u64) -> Result<u64, C::Error> {
    let length = reader.source().divisible_length().unwrap_or(0);
    let (mut jobs, mut next, mut accepted) = (VecDeque::new(), part_bytes, 0);
    // Forks start from a reader that has seen the header, and the conventions of the first rows.
    let mut goes_on = length <= next || consumer.read_until(reader, part_bytes / 16 + 1)?;
    while goes_on {
        while next < length && jobs.len() < PARTS_PER_THREAD * thread_pool::threads() {
            let (fork, work, end) =
                (reader.fork(reader.source().part(next, part_bytes)), consumer.delegate(), next + part_bytes);
            jobs.push_back((next, Job::start(move || read_part(fork, end, work))));
            next = end;
        }
        let Some((offset, job)) = jobs.pop_front() else { break };
        goes_on = consumer.read_until(reader, offset)?;
        let Some(Forked { start, state, counted, fork, part }) = job.finish() else { continue };
        goes_on = goes_on && consumer.read_until(reader, start)?;
        if goes_on && reader.state() == state && consumer.accept(part)? {
            reader.adopt(fork, counted);
            accepted += 1;
        }
    }
    consumer.read_until(reader, u64::MAX).map(|_| accepted)
}

fn read_part<R: Divisible, Part>(mut fork: R, end: u64, work: Work<R, Part>) -> Option<Forked<R, Part>> {
    fork.find_start()?;
    let (start, state, before) = (fork.source().position(), fork.state(), fork.count());
    let part = work(&mut fork, end)?;
    Some(Forked { start, state, counted: fork.count() - before, fork, part })
}

/// Calls a reader of a file until it has more to say than that it waits. None unless that is an item.
pub(crate) fn pass_item(mut next: impl FnMut() -> Result<Next<()>, InputError>) -> Option<()> {
    loop {
        match next().ok()? {
            Next::Item(()) => return Some(()),
            Next::Waiting => {}
            Next::End => return None,
        }
    }
}
