//! Reads captures, logs and record files, and hands them on as numbered frames, merged by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use indicatif::ProgressBar;
use p4cep_workloads::source::{InputError, Next};
use p4cep_workloads::{access_log, capture, crew, parts, records};

use super::ahead::Ahead;
use super::foresight::Foresight;
use super::inputs::Input;
use super::losses::{Losses, OnBadItem};
use super::sender::{Filling, Sender, Sends, clipped, fits, too_long};
use crate::plan::Plan;
use crate::switch::Scan;
use crate::wire::Kind;
use crate::wire::frames::{Framer, SAVED_START_BYTES, batch_of, is_framed, is_saved_replay, restore};

/// Where frames go.
pub trait Frames {
    /// `time` is that of the frame's first item, and `items` the packets, lines or records in it.
    fn frame(&mut self, frame: &[u8], time: u64, items: u64) -> Result<()>;

    /// Some if other threads may make the frames, which then have no numbers.
    fn foresight(&self) -> Option<Foresight> {
        None
    }

    /// A frame from another thread, with the bytes in it that the thread has scanned.
    fn scanned_frame(&mut self, frame: &[u8], time: u64, _payload: (&[u8], Scan)) -> Result<()> {
        self.frame(frame, time, 0)
    }

    /// No more frames may come for a while.
    fn flush(&mut self) -> Result<()>;
}

pub struct Feed {
    pub inputs: Vec<Input>,
    /// Records in one packet, at most.
    pub batch: usize,
    /// Whether only records of the same time may share a packet, so that they can be paced.
    pub paced: bool,
    /// Tells this sender's frame numbers from those of others. 0 numbers nothing.
    pub sender: u8,
    /// The bytes of a file that a thread takes at a time. None reads on this thread alone.
    pub part_bytes: Option<u64>,
    /// Counts the items read.
    pub progress: ProgressBar,
    pub on_bad_item: OnBadItem,
}

#[expect(clippy::large_enum_variant, reason = "there is one for each file, and none is moved while it is read")]
enum Reader {
    Capture(capture::Reader),
    Log(access_log::Reader),
    Records(records::Reader, usize),
}

impl Feed {
    pub fn of(inputs: Vec<Input>) -> Self {
        let part_bytes = (crew::threads() > 1).then_some(parts::PART_BYTES);
        let (progress, on_bad_item) = (ProgressBar::hidden(), OnBadItem::Skip(drop));
        Self { inputs, batch: u8::MAX.into(), paced: false, sender: 1, part_bytes, progress, on_bad_item }
    }

    /// Sends everything and then the end marker. Gives the items read, and what was wrong with the input.
    pub fn send(mut self, plan: &Plan, out: &mut impl Frames) -> Result<(u64, Option<anyhow::Error>)> {
        let (framer, progress, losses) =
            (Framer::new(self.sender), self.progress.clone(), Losses::new(self.on_bad_item));
        let mut sender = Sender { framer, progress, losses, ..Sender::new(out, Filling::all(plan, self.batch)) };
        let readers =
            self.inputs.iter_mut().map(|input| Ok((open(plan, input)?, input.is_file()))).collect::<Result<Vec<_>>>();
        let sent = readers.and_then(|mut readers| match &mut readers[..] {
            [(Reader::Capture(reader), is_file)] if !self.paced => self.send_one(plan, &mut sender, reader, *is_file),
            [(Reader::Log(reader), is_file)] if !self.paced => self.send_one(plan, &mut sender, reader, *is_file),
            [(Reader::Records(reader, source), is_file)] if !self.paced => {
                sender.open = *source;
                self.send_one(plan, &mut sender, reader, *is_file)
            }
            several => sender.merge(several, self.paced),
        });
        let damage = match sent {
            Err(error) if !error.is::<InputError>() => return Err(error),
            sent => sent.err(),
        };
        sender.send_open_batch()?;
        sender.out.frame(sender.framer.command(Kind::End, 0), 0, 0)?;
        sender.out.flush()?;
        Ok((sender.read, sender.losses.into_error(damage)))
    }

    fn send_one(
        &self,
        plan: &Plan,
        sender: &mut Sender<impl Frames>,
        reader: &mut impl Sends,
        is_file: bool,
    ) -> Result<()> {
        match self.part_bytes.filter(|_| is_file && sender.out.foresight().is_some()) {
            Some(part_bytes) => {
                let fillings = &|| Filling::all(plan, self.batch);
                parts::read(reader, &mut Ahead { sender, fillings, spare: Vec::new() }, part_bytes).map(drop)
            }
            None => sender.send_until(reader, is_file, u64::MAX).map(drop),
        }
    }
}

fn open(plan: &Plan, input: &mut Input) -> Result<Reader> {
    let mut source = input.open()?;
    while source.available().len() < capture::MAGIC_BYTES && source.fill()? {}
    let stream =
        plan.sources.iter().position(|known| plan.streams[known.stream].name.eq_ignore_ascii_case(&input.name));
    if capture::recognise(source.available()) {
        while source.available().len() < SAVED_START_BYTES && source.fill()? {}
        if stream.is_none() || is_saved_replay(source.available()) {
            return Ok(Reader::Capture(capture::Reader::new(source)));
        }
    }
    if let Some(index) = stream {
        return Ok(Reader::Records(records::Reader::new(source, &plan.sources[index].layout)?, index));
    }
    Ok(Reader::Log(access_log::Reader::new(source)))
}

impl<F: Frames> Sender<'_, F> {
    /// Always sends the earliest of the inputs' next items. Inputs without a time go first, one after another.
    fn merge(&mut self, readers: &mut [(Reader, bool)], paced: bool) -> Result<()> {
        let mut heads = vec![Vec::new(); readers.len()];
        let mut unnumbered = Framer::new(0);
        let mut order = BinaryHeap::new();
        for (index, (reader, head)) in readers.iter_mut().zip(&mut heads).enumerate() {
            order.extend(self.read_ahead(reader, &mut unnumbered, head)?.map(|time| Reverse((time, index))));
        }
        while let Some(Reverse((time, index))) = order.pop() {
            match readers[index].0 {
                Reader::Records(_, source) => self.copy_record(source, &heads[index], time, paced)?,
                _ => {
                    let items = batch_of(&heads[index]).map_or(1, |(_, records, _)| records.into());
                    self.send_made(&mut heads[index], time, items)?;
                }
            }
            order.extend(
                self.read_ahead(&mut readers[index], &mut unnumbered, &mut heads[index])?
                    .map(|time| Reverse((time, index))),
            );
        }
        Ok(())
    }

    fn copy_record(&mut self, source: usize, record: &[u8], time: u64, paced: bool) -> Result<()> {
        if source != self.open || (paced && time != self.sources[source].first_time) {
            self.send_open_batch()?;
        }
        self.open = source;
        let filling = &mut self.sources[source];
        filling.batch.next_record().copy_from_slice(record);
        filling.first_time = time;
        self.add_record()
    }

    /// Puts the next frame or record in `head`, and gives its time.
    fn read_ahead(
        &mut self,
        reader: &mut (Reader, bool),
        framer: &mut Framer,
        head: &mut Vec<u8>,
    ) -> Result<Option<u64>> {
        loop {
            match self.read_item(reader, framer, head) {
                Err(error) => self.losses.skip(error)?,
                time => return time,
            }
        }
    }

    fn read_item(
        &mut self,
        (reader, is_file): &mut (Reader, bool),
        unnumbered: &mut Framer,
        head: &mut Vec<u8>,
    ) -> Result<Option<u64>> {
        loop {
            let waiting = match reader {
                Reader::Capture(reader) => match reader.next()? {
                    Next::Item(packet) if is_framed(&packet) => {
                        match restore(&packet, head) {
                            Some(0) => self.send_made(head, packet.time, 0)?,
                            Some(_) => return Ok(Some(packet.time)),
                            None => {}
                        }
                        continue;
                    }
                    Next::Item(packet) => {
                        unnumbered.packet(&clipped(packet)).clone_into(head);
                        return Ok(Some(packet.time));
                    }
                    other => matches!(other, Next::Waiting),
                },
                Reader::Log(reader) => match reader.next()? {
                    Next::Item(request) if fits(&request) => {
                        self.announce(&request)?;
                        unnumbered.request(&request).clone_into(head);
                        return Ok(Some(request.time));
                    }
                    Next::Item(_) => return Err(too_long(reader)),
                    other => matches!(other, Next::Waiting),
                },
                Reader::Records(reader, source) => {
                    head.resize(reader.record_bytes(), 0);
                    match reader.next(head)? {
                        Next::Item(()) => return Ok(Some(self.sources[*source].time_of(head))),
                        other => other == Next::Waiting,
                    }
                }
            };
            if !waiting {
                return Ok(None);
            }
            self.wait(*is_file)?;
        }
    }
}
