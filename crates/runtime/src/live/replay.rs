//! Sends frames to interfaces or a capture file, at a pace.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use p4cep_compiler::Query;
use p4cep_io::capture::Writer;
use p4cep_io::frames::{Batch, Framer};
use p4cep_io::interrupt;
use p4cep_io::link::{self, Fault, LinkError};
use p4cep_io::pace::Pacer;
use p4cep_ir::record::record_bytes;
use p4cep_ir::wire::{ETHERNET_BYTES, Key, Kind, TAG_BYTES, batch_of};
use p4cep_lang::plan::NANOS_PER_SECOND;

use super::names::Names;
use super::split::{Split, switch_for_packet};
use crate::run::feed::Frames;

/// The number that a replay's frames carry as their sender.
pub const SENDER: u8 = 1;
/// A switch that is overrun may drop the end marker, which is what shows that the last frames were dropped too.
const END_AGAIN_AFTER: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(60)];
const FRAMES_PER_PROGRESS: u64 = 4096;

/// A replay's way into one switch.
pub struct Interface {
    sender: link::Sender,
    key: Key,
    signed: Vec<u8>,
    names: Names,
    /// The end marker, once it has been sent.
    end: Option<Vec<u8>>,
    /// A chip has no stage to spare for finding a replay that goes back in time. So its first stamp goes ahead in a
    /// `Sync`, and `watch` holds that against the clock in the answer.
    tells_start: bool,
}

fn kind_of(frame: &[u8]) -> Option<u8> {
    batch_of(frame).is_none().then(|| frame[ETHERNET_BYTES + 1])
}

impl Interface {
    pub fn open(name: &str, key: Key, is_for_chip: bool) -> Result<Self> {
        Ok(Self {
            sender: link::Sender::open(name)?,
            key,
            signed: Vec::new(),
            names: Names::default(),
            end: None,
            tells_start: is_for_chip,
        })
    }
}

fn explain(error: LinkError) -> anyhow::Error {
    match error.fault {
        Fault::OverMtu { .. } => anyhow!("{error} (a replayed packet grows by a tag of {TAG_BYTES} bytes)"),
        _ => error.into(),
    }
}

impl Frames for Interface {
    #[inline]
    fn frame(&mut self, frame: &[u8], time: u64, items: u64) -> Result<()> {
        if items > 0 && time > 0 && std::mem::take(&mut self.tells_start) {
            self.sender.send(&self.key.sign(Framer::new(0).command(Kind::Sync, time))).map_err(explain)?;
        }
        self.key.sign_into(frame, &mut self.signed);
        if let Some(announcement) = self.names.due_before(&self.signed, Instant::now) {
            self.sender.send(announcement).map_err(explain)?;
        }
        if items == 0 && kind_of(frame) == Some(Kind::End as u8) {
            self.end = Some(self.signed.clone());
        }
        self.sender.send(&self.signed).map_err(explain)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.sender.flush()?)
    }
}

pub fn repeat_end(interfaces: &mut [Interface]) -> Result<()> {
    for pause in END_AGAIN_AFTER {
        std::thread::sleep(pause);
        for Interface { sender, end, .. } in interfaces.iter_mut() {
            end.iter().try_for_each(|end| sender.send(end).and_then(|()| sender.flush()))?;
        }
    }
    Ok(())
}

pub struct Capture {
    path: PathBuf,
    writer: Writer<File>,
    latest: u64,
}

impl Capture {
    pub fn create(path: &Path) -> Result<Self> {
        let writer = File::create(path).and_then(Writer::for_replay).with_context(|| cannot_write(path))?;
        Ok(Self { path: path.into(), writer, latest: 0 })
    }

    pub fn finish(self) -> Result<()> {
        self.writer.finish().map(drop).with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl Frames for Capture {
    fn frame(&mut self, frame: &[u8], time: u64, _items: u64) -> Result<()> {
        // The true time is inside the frame, so one that a capture cannot hold loses nothing.
        self.latest = time.clamp(self.latest, u64::from(u32::MAX) * NANOS_PER_SECOND);
        self.writer.write(self.latest, frame).with_context(|| cannot_write(&self.path))
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Sends each key to its own switch, and numbers each switch's frames apart.
pub struct Spread<'a, F> {
    split: Split,
    outlets: &'a mut [F],
    framers: Vec<Framer>,
    /// By source: its layout, the length of a record, and a packet for each switch.
    sources: Vec<(u32, usize, Vec<Batch>)>,
    copy: Vec<u8>,
}

impl<'a, F: Frames> Spread<'a, F> {
    pub fn new(query: &Query, split: Split, outlets: &'a mut [F]) -> Self {
        let sources = query.plan.sources.iter().zip(&query.lowered.layout.record_layouts).map(|(source, &layout)| {
            let batches = outlets.iter().map(|_| Batch::new(layout, &source.layout, usize::MAX));
            (layout, record_bytes(&source.layout), batches.collect())
        });
        let (sources, framers) = (sources.collect(), outlets.iter().map(|_| Framer::new(SENDER)).collect());
        Self { split, outlets, framers, sources, copy: Vec::new() }
    }

    fn renumbered(&mut self, switch: usize, frame: &[u8], time: u64, items: u64) -> Result<()> {
        frame.clone_into(&mut self.copy);
        self.framers[switch].renumber(&mut self.copy);
        self.outlets[switch].frame(&self.copy, time, items)
    }

    fn records(&mut self, source: usize, records: &[u8], time: u64) -> Result<()> {
        let (_, length, batches) = &mut self.sources[source];
        let mut send = |switch: usize, batch: &mut Batch| match batch.records as u64 {
            0 => Ok(()),
            items => self.outlets[switch].frame(self.framers[switch].batch(batch), time, items),
        };
        for record in records.chunks_exact(*length) {
            let switch = self.split.switch_for_record(source, record, batches.len());
            batches[switch].next_record().copy_from_slice(record);
            batches[switch].records += 1;
            if batches[switch].is_full() {
                send(switch, &mut batches[switch])?;
            }
        }
        batches.iter_mut().enumerate().try_for_each(|(switch, batch)| send(switch, batch))
    }
}

impl<F: Frames> Frames for Spread<'_, F> {
    fn frame(&mut self, frame: &[u8], time: u64, items: u64) -> Result<()> {
        let switches = self.outlets.len();
        match batch_of(frame) {
            Some((layout, _, records)) => match self.sources.iter().position(|source| source.0 == layout) {
                Some(source) => self.records(source, records, time),
                // The switch refuses it, and says so.
                None => self.renumbered(0, frame, time, items),
            },
            None if kind_of(frame) == Some(Kind::Stamped as u8) => {
                self.renumbered(switch_for_packet(frame, switches), frame, time, items)
            }
            None => (0..switches).try_for_each(|switch| self.renumbered(switch, frame, time, items)),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.outlets.iter_mut().try_for_each(F::flush)
    }
}

/// Holds each frame back until it is due, and counts what has gone.
pub struct Paced<'a> {
    pub out: &'a mut dyn Frames,
    pub pacer: Pacer,
    pub progress: ProgressBar,
    pub frames: u64,
    pub items: u64,
    pub bytes: u64,
}

impl Frames for Paced<'_> {
    #[inline]
    fn frame(&mut self, frame: &[u8], time: u64, items: u64) -> Result<()> {
        let delay = if items > 0 { self.pacer.delay(time, items) } else { Duration::ZERO };
        if !delay.is_zero() {
            self.flush()?;
            interrupt::sleep(delay);
        }
        self.frames += 1;
        self.items += items;
        self.bytes += frame.len() as u64;
        if self.frames.is_multiple_of(FRAMES_PER_PROGRESS) {
            self.progress.set_position(self.items);
        }
        self.out.frame(frame, time, items)
    }

    fn is_paced(&self) -> bool {
        self.pacer.waits()
    }

    fn flush(&mut self) -> Result<()> {
        self.progress.set_position(self.items);
        self.out.flush()
    }
}
