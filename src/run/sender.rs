//! Turns what the readers read into frames.

use anyhow::Result;
use indicatif::ProgressBar;
use p4cep_workloads::access_log::{self, Host};
use p4cep_workloads::capture::{self, Packet};
use p4cep_workloads::parts::Divisible;
use p4cep_workloads::records::{self, Kind as FieldKind};
use p4cep_workloads::source::Next;

use super::feed::Frames;
use super::foresight::{Foresight, Line};
use super::losses::Losses;
use crate::plan::{NANOS_PER_SECOND, Plan, Source};
use crate::wire::frames::{Batch, Framer, MAX_FRAME_BYTES, is_framed, layout_id, restore};
use crate::wire::{ETHERNET_BYTES, NAME_BYTES, TAG_BYTES};

/// A source's packet that is being filled, and where its records keep their time: the bytes, and their unit.
pub struct Filling {
    pub batch: Batch,
    time: Option<(std::ops::Range<usize>, u64)>,
    pub first_time: u64,
}

impl Filling {
    /// One for each source of the plan, with room for at most `records`.
    pub fn all(plan: &Plan, records: usize) -> Vec<Self> {
        let filling = |source: &Source| {
            let stream = &plan.streams[source.stream];
            let time = stream.time.map(|time| {
                let (end, kind) =
                    (records::record_bytes(&source.layout[..=time.column]), source.layout[time.column].kind);
                (end - kind.bytes()..end, if kind == FieldKind::Timestamp { 1 } else { NANOS_PER_SECOND })
            });
            let batch = Batch::new(layout_id(&stream.name, &source.layout), &source.layout, records);
            Self { batch, time, first_time: 0 }
        };
        plan.sources.iter().map(filling).collect()
    }

    pub fn time_of(&self, record: &[u8]) -> u64 {
        self.time.clone().map_or(0, |(bytes, unit)| {
            record[bytes].iter().fold(0u64, |high, &byte| high << 8 | u64::from(byte)).saturating_mul(unit)
        })
    }
}

pub struct Sender<'a, F> {
    pub out: &'a mut F,
    pub framer: Framer,
    pub sources: Vec<Filling>,
    /// The source whose packet holds records that have not been sent.
    pub open: usize,
    pub read: u64,
    pub losses: Losses,
    pub progress: ProgressBar,
    pub foresight: Foresight,
    /// Of the log lines so far.
    pub earliest: u64,
}

/// A reader whose items become frames with no copy in between.
pub trait Sends: Divisible {
    /// Sends the next item, if there is one now, or several that start before `end`.
    fn send_next(&mut self, sender: &mut Sender<impl Frames>, end: u64) -> Result<Next<()>>;
}

impl<'a, F: Frames> Sender<'a, F> {
    /// Its frames have no numbers.
    pub fn new(out: &'a mut F, sources: Vec<Filling>) -> Self {
        let (framer, foresight) = (Framer::new(0), out.foresight().unwrap_or_default());
        let (losses, progress) = (Losses::default(), ProgressBar::hidden());
        Self { out, framer, sources, open: 0, read: 0, losses, progress, foresight, earliest: u64::MAX }
    }

    /// Sends items until the reader has reached `end`. False if the input ends first.
    pub fn send_until(&mut self, reader: &mut impl Sends, is_file: bool, end: u64) -> Result<bool> {
        while reader.source().position() < end {
            match reader.send_next(self, end) {
                Ok(Next::Item(())) => {}
                Ok(Next::Waiting) => self.wait(is_file)?,
                Ok(Next::End) => return Ok(false),
                Err(error) => self.losses.skip(error)?,
            }
        }
        Ok(true)
    }

    pub fn send_open_batch(&mut self) -> Result<()> {
        let Some(source) = self.sources.get_mut(self.open).filter(|source| source.batch.records > 0) else {
            return Ok(());
        };
        let items = source.batch.records as u64;
        self.out.frame(self.framer.batch(&mut source.batch), source.first_time, items)
    }

    /// Counts the record that has been written into the open packet.
    #[inline(always)]
    pub fn add_record(&mut self) -> Result<()> {
        let batch = &mut self.sources[self.open].batch;
        batch.records += 1;
        self.read += 1;
        if batch.is_full() { self.send_open_batch() } else { Ok(()) }
    }

    pub fn wait(&mut self, is_file: bool) -> Result<()> {
        self.progress.set_position(self.read);
        if is_file { Ok(()) } else { self.send_open_batch().and_then(|()| self.out.flush()) }
    }

    /// Sends a frame that was made earlier, here or by `replay --write`.
    pub fn send_made(&mut self, frame: &mut [u8], time: u64, items: u64) -> Result<()> {
        self.send_open_batch()?;
        self.framer.renumber(frame);
        self.read += items;
        self.out.frame(frame, time, items)
    }

    #[inline(always)]
    fn send_line(&mut self, request: &access_log::Request) -> Result<()> {
        let line = self.foresight.judge(request.time, request.line);
        if let Line::Ignored = line {
            return Ok(());
        }
        self.announce(request)?;
        let frame = self.framer.request(request);
        match line {
            Line::Scanned(scan) => {
                let payload = &frame[frame.len() - request.payload_bytes()..];
                self.out.scanned_frame(frame, request.time, (payload, scan))
            }
            _ => self.out.frame(frame, request.time, 1),
        }
    }

    #[inline(always)]
    pub fn announce(&mut self, request: &access_log::Request) -> Result<()> {
        let Host::Name(name) = request.host else { return Ok(()) };
        self.framer.announcement(name).map_or(Ok(()), |frame| self.out.frame(frame, request.time, 0))
    }
}

impl Sends for capture::Reader {
    #[inline(always)]
    fn send_next(&mut self, sender: &mut Sender<impl Frames>, _end: u64) -> Result<Next<()>> {
        match self.next()? {
            Next::Item(packet) if is_framed(&packet) => {
                let mut saved = Vec::new();
                restore(&packet, &mut saved)
                    .map_or(Ok(()), |items| sender.send_made(&mut saved, packet.time, items))?;
            }
            Next::Item(packet) => {
                sender.out.frame(sender.framer.packet(&clipped(packet)), packet.time, 1)?;
                sender.read += 1;
            }
            other => return Ok(other.map(drop)),
        }
        Ok(Next::Item(()))
    }
}

impl Sends for access_log::Reader {
    #[inline(always)]
    fn send_next(&mut self, sender: &mut Sender<impl Frames>, end: u64) -> Result<Next<()>> {
        let (before, mut sieve, earliest) = (self.line_number(), sender.foresight.sieve(), &mut sender.earliest);
        let sifted = self.sift(end, move |time, line| {
            *earliest = time.min(*earliest);
            sieve(time, line)
        });
        for request in sifted {
            sender.send_line(&request)?;
        }
        sender.read += self.line_number() - before;
        if self.line_number() > before {
            return Ok(Next::Item(()));
        }
        match self.next()? {
            Next::Item(request) if fits(&request) => {
                (sender.read, sender.earliest) = (sender.read + 1, request.time.min(sender.earliest));
                sender.send_line(&request).map(Next::Item)
            }
            Next::Item(_) => Err(too_long(self)),
            other => Ok(other.map(drop)),
        }
    }
}

impl Sends for records::Reader {
    #[inline(always)]
    fn send_next(&mut self, sender: &mut Sender<impl Frames>, _end: u64) -> Result<Next<()>> {
        match self.next(sender.sources[sender.open].batch.next_record())? {
            Next::Item(()) => sender.add_record().map(Next::Item),
            other => Ok(other),
        }
    }
}

/// No IP packet is this long, so what is dropped is a card's unsplit segment, which then counts as cut.
#[inline(always)]
pub fn clipped(packet: Packet) -> Packet {
    let room = MAX_FRAME_BYTES - ETHERNET_BYTES - TAG_BYTES;
    if packet.body.len() <= room { packet } else { Packet { body: &packet.body[..room], cut: true, ..packet } }
}

#[inline(always)]
pub fn fits(request: &access_log::Request) -> bool {
    let headers = request.referer.map_or(0, <[u8]>::len) + request.agent.map_or(0, <[u8]>::len);
    request.line.len() + headers < MAX_FRAME_BYTES - 256
        && !matches!(request.host, Host::Name(name) if name.len() > NAME_BYTES || name.contains(&0))
}

#[cold]
pub fn too_long(log: &access_log::Reader) -> anyhow::Error {
    let message = format!(
        "line {}: the host is no name of up to {NAME_BYTES} bytes, or the request is longer than {} KiB",
        log.line_number(),
        MAX_FRAME_BYTES >> 10
    );
    log.source().error(message).skipped().into()
}
