//! Reads captures, logs and record files, and hands them on as numbered frames, merged by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use indicatif::ProgressBar;
use p4cep_workloads::access_log::{self, Host};
use p4cep_workloads::records::{self, Kind as FieldKind};
use p4cep_workloads::source::{InputError, Next};
use p4cep_workloads::{capture, capture::Packet};

use super::inputs::Input;
use crate::plan::{NANOS_PER_SECOND, Plan};
use crate::wire::frames::{
    Batch, Framer, MAX_FRAME_BYTES, SAVED_START_BYTES, batch_of, is_framed, is_saved_replay, layout_id, restore,
};
use crate::wire::{ETHERNET_BYTES, Kind, NAME_BYTES, TAG_BYTES};

/// Where frames go.
pub trait Frames {
    /// `time` is that of the frame's first item, and `items` the packets, lines or records in it.
    fn frame(&mut self, frame: &[u8], time: u64, items: u64) -> Result<()>;

    /// Whether a segment with this time, whose payload starts so, would change nothing and need not be sent.
    fn ignores(&self, _time: u64, _start: &[u8]) -> bool {
        false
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
    /// Counts the items read.
    pub progress: ProgressBar,
}

#[expect(clippy::large_enum_variant, reason = "there is one for each file, and none is moved while it is read")]
enum Reader {
    Capture(capture::Reader),
    Log(access_log::Reader, String),
    Records(records::Reader, usize),
}

/// A source's packet that is being filled, and where its records keep their time: the bytes, and their unit.
struct Filling {
    batch: Batch,
    time: Option<(std::ops::Range<usize>, u64)>,
    first_time: u64,
}

impl Filling {
    fn time_of(&self, record: &[u8]) -> u64 {
        self.time.clone().map_or(0, |(bytes, unit)| {
            record[bytes].iter().fold(0u64, |high, &byte| high << 8 | u64::from(byte)).saturating_mul(unit)
        })
    }
}

struct Sender<'a, F> {
    out: &'a mut F,
    framer: Framer,
    sources: Vec<Filling>,
    /// The source whose packet holds records that have not been sent.
    open: usize,
    paced: bool,
    read: u64,
    progress: ProgressBar,
}

impl Feed {
    pub fn of(inputs: Vec<Input>) -> Self {
        Self { inputs, batch: u8::MAX.into(), paced: false, sender: 1, progress: ProgressBar::hidden() }
    }

    /// Sends everything and then the end marker. Gives the items read, and the damage that ended the input early.
    pub fn send(mut self, plan: &Plan, out: &mut impl Frames) -> Result<(u64, Option<anyhow::Error>)> {
        let filling = |source: &crate::plan::Source| {
            let stream = &plan.streams[source.stream];
            let time = stream.time.map(|time| {
                let (start, kind) =
                    (records::record_bytes(&source.layout[..time.column]), source.layout[time.column].kind);
                (start..start + kind.bytes(), if kind == FieldKind::Timestamp { 1 } else { NANOS_PER_SECOND })
            });
            Filling {
                batch: Batch::new(layout_id(&stream.name, &source.layout), &source.layout, self.batch),
                time,
                first_time: 0,
            }
        };
        let sources = plan.sources.iter().map(filling).collect();
        let mut sender = Sender {
            out,
            framer: Framer::new(self.sender),
            sources,
            open: 0,
            paced: self.paced,
            read: 0,
            progress: self.progress,
        };
        let readers =
            self.inputs.iter_mut().map(|input| Ok((open(plan, input)?, input.is_file()))).collect::<Result<Vec<_>>>();
        let sent = readers.and_then(|mut readers| match &mut readers[..] {
            [(reader, is_file)] if !self.paced => sender.send_one(reader, *is_file),
            several => sender.merge(several),
        });
        let damage = match sent {
            Err(error) if !error.is::<InputError>() => return Err(error),
            sent => sent.err(),
        };
        sender.send_open_batch()?;
        sender.out.frame(sender.framer.command(Kind::End, 0), 0, 0)?;
        sender.out.flush()?;
        Ok((sender.read, damage))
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
    let name = source.name().to_owned();
    Ok(Reader::Log(access_log::Reader::new(source), name))
}

/// No IP packet is this long, so what is dropped is a card's unsplit segment, which then counts as cut.
fn clipped(packet: Packet) -> Packet {
    let room = MAX_FRAME_BYTES - ETHERNET_BYTES - TAG_BYTES;
    if packet.body.len() <= room { packet } else { Packet { body: &packet.body[..room], cut: true, ..packet } }
}

#[inline(always)]
fn fits(request: &access_log::Request) -> bool {
    let headers = request.referer.map_or(0, <[u8]>::len) + request.agent.map_or(0, <[u8]>::len);
    request.line.len() + headers < MAX_FRAME_BYTES - 256
        && !matches!(request.host, Host::Name(name) if name.len() > NAME_BYTES || name.contains(&0))
}

fn too_long(file: &str, line: u64) -> anyhow::Error {
    let message = format!(
        "line {line}: the host is no name of up to {NAME_BYTES} bytes, or the request is longer than {} KiB",
        MAX_FRAME_BYTES >> 10
    );
    InputError { file: file.into(), message }.into()
}

impl<F: Frames> Sender<'_, F> {
    fn send_open_batch(&mut self) -> Result<()> {
        let Some(source) = self.sources.get_mut(self.open).filter(|source| source.batch.records > 0) else {
            return Ok(());
        };
        let items = source.batch.records as u64;
        self.out.frame(self.framer.batch(&mut source.batch), source.first_time, items)
    }

    fn wait(&mut self, is_file: bool) -> Result<()> {
        self.progress.set_position(self.read);
        if is_file { Ok(()) } else { self.send_open_batch().and_then(|()| self.out.flush()) }
    }

    /// The common case, with no copy between the reader and the frame.
    fn send_one(&mut self, reader: &mut Reader, is_file: bool) -> Result<()> {
        macro_rules! for_each {
            ($next:expr, |$item:pat_param| $send:expr) => {
                loop {
                    match $next? {
                        Next::Item($item) => $send?,
                        Next::End => return Ok(()),
                        Next::Waiting => {
                            self.wait(is_file)?;
                            continue;
                        }
                    }
                    self.read += 1;
                }
            };
        }
        match reader {
            Reader::Capture(reader) => {
                let mut saved = Vec::new();
                for_each!(reader.next(), |packet| {
                    if is_framed(&packet) {
                        if let Some(items) = restore(&packet, &mut saved) {
                            self.send_made(&mut saved, packet.time, items)?;
                        }
                        continue;
                    }
                    self.out.frame(self.framer.packet(&clipped(packet)), packet.time, 1)
                })
            }
            Reader::Log(reader, file) => for_each!(reader.next(), |request| {
                if !fits(&request) {
                    return Err(too_long(file, reader.line_number()));
                }
                if self.out.ignores(request.time, request.line) {
                    Ok(())
                } else {
                    self.announce(&request)?;
                    self.out.frame(self.framer.request(&request), request.time, 1)
                }
            }),
            Reader::Records(reader, source) => {
                self.open = *source;
                for_each!(reader.next(self.sources[*source].batch.next_record()), |()| {
                    let batch = &mut self.sources[*source].batch;
                    batch.records += 1;
                    if batch.is_full() { self.send_open_batch() } else { Ok(()) }
                })
            }
        }
    }

    /// Sends a frame that was made earlier, here or by `replay --write`.
    fn send_made(&mut self, frame: &mut [u8], time: u64, items: u64) -> Result<()> {
        self.send_open_batch()?;
        self.framer.renumber(frame);
        self.read += items;
        self.out.frame(frame, time, items)
    }

    #[inline(always)]
    fn announce(&mut self, request: &access_log::Request) -> Result<()> {
        let Host::Name(name) = request.host else { return Ok(()) };
        self.framer.announcement(name).map_or(Ok(()), |frame| self.out.frame(frame, request.time, 0))
    }

    /// Always sends the earliest of the inputs' next items. Inputs without a time go first, one after another.
    fn merge(&mut self, readers: &mut [(Reader, bool)]) -> Result<()> {
        let mut heads = vec![Vec::new(); readers.len()];
        let mut unnumbered = Framer::new(0);
        let mut order = BinaryHeap::new();
        for (index, (reader, head)) in readers.iter_mut().zip(&mut heads).enumerate() {
            order.extend(self.read_ahead(reader, &mut unnumbered, head)?.map(|time| Reverse((time, index))));
        }
        while let Some(Reverse((time, index))) = order.pop() {
            match readers[index].0 {
                Reader::Records(_, source) => self.add_record(source, &heads[index], time)?,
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

    fn add_record(&mut self, source: usize, record: &[u8], time: u64) -> Result<()> {
        if source != self.open || (self.paced && time != self.sources[source].first_time) {
            self.send_open_batch()?;
        }
        self.open = source;
        self.read += 1;
        let filling = &mut self.sources[source];
        filling.batch.next_record().copy_from_slice(record);
        filling.batch.records += 1;
        filling.first_time = time;
        if filling.batch.is_full() { self.send_open_batch() } else { Ok(()) }
    }

    /// Puts the next frame or record in `head`, and gives its time.
    fn read_ahead(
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
                Reader::Log(reader, file) => match reader.next()? {
                    Next::Item(request) if fits(&request) => {
                        self.announce(&request)?;
                        unnumbered.request(&request).clone_into(head);
                        return Ok(Some(request.time));
                    }
                    Next::Item(_) => return Err(too_long(file, reader.line_number())),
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
