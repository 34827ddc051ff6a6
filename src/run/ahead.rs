//! Reads, frames and scans the parts of a file on all threads, while the switch takes their frames in order.
//!
//! The switch sees just what it would from one thread, so its clock, windows, overflow and order of rows are the same.

use anyhow::Result;
use p4cep_workloads::parts::{Consumer, Work};

use super::feed::Frames;
use super::recording::Recording;
use super::sender::{Filling, Sender, Sends};
use crate::wire::frames::Framer;

pub struct Ahead<'s, 'a, F> {
    pub sender: &'s mut Sender<'a, F>,
    pub fillings: &'s dyn Fn() -> Vec<Filling>,
    /// Recordings that have been played. Fresh memory would cost more than filling it.
    pub spare: Vec<Recording>,
}

impl<'s, 'a, F: Frames, R: Sends> Consumer<R> for Ahead<'s, 'a, F> {
    type Error = anyhow::Error;
    /// With the items read and skipped, and a time before which it has left out no line.
    type Part = (Recording, u64, u64, u64);

    fn read_until(&mut self, reader: &mut R, end: u64) -> Result<bool> {
        self.sender.send_until(reader, true, end)
    }

    fn delegate(&mut self) -> Work<R, Self::Part> {
        let mut recording =
            self.spare.pop().unwrap_or_default().reused(self.sender.out.foresight().unwrap_or_default());
        let (sources, open, losses) = ((self.fillings)(), self.sender.open, self.sender.losses.fork());
        Box::new(move |reader, end| {
            let known = recording.foresight().unwrap_or_default();
            let mut sender = Sender { open, losses, ..Sender::new(&mut recording, sources) };
            sender.send_until(reader, true, end).and_then(|_| sender.send_open_batch()).ok()?;
            let Sender { read, losses, earliest, .. } = sender;
            Some((recording, read, losses.skipped, known.earliest_ignored(earliest)))
        })
    }

    fn accept(&mut self, (mut recording, read, skipped, earliest): Self::Part) -> Result<bool> {
        let sender = &mut *self.sender;
        let holds = sender.out.foresight().is_some_and(|now| now.bears_out(earliest));
        if holds {
            sender.send_open_batch()?;
            recording.play(sender.out)?;
            // The part's host names may have pushed this framer's out of the printer's memory.
            (sender.framer, sender.read) = (Framer::new(0), sender.read + read);
            sender.losses.skipped += skipped;
            sender.foresight = sender.out.foresight().unwrap_or_default();
            sender.wait(true)?;
        }
        self.spare.push(recording);
        Ok(holds)
    }
}
