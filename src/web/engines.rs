//! Runs a query on its inputs as `run` does, and shows it to a monitor meanwhile.

use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use p4cep_compiler::Query;
use p4cep_controlplane::Switch;
use p4cep_runtime::host::{Host, Summary};
use p4cep_runtime::live::monitor::{Monitor, Reading};
use p4cep_runtime::live::occupancy::{Copied, Signs};
use p4cep_runtime::run::embedded::Embedded;
use p4cep_runtime::run::feed::{Feed, Frames};
use p4cep_runtime::run::tables::TableData;
use p4cep_runtime::run::{Engine, Outcome, on_real_switch, reference, with_counters};
use p4cep_switch::Fusion;

use super::{Dashboard, PUBLISHED_EVERY};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_IN_FLIGHT: usize = 4;

#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    /// The length, the time and the items of each.
    frames: Vec<(usize, u64, u64)>,
    then_flush: bool,
}

/// Input is read on a thread of its own, so that the page moves on while a pipe is silent.
struct Relay {
    chunk: Chunk,
    chunks: SyncSender<Chunk>,
}

impl Relay {
    fn send(&mut self, then_flush: bool) -> Result<()> {
        let fresh = Chunk { bytes: Vec::with_capacity(self.chunk.bytes.len()), ..Chunk::default() };
        let chunk = Chunk { then_flush, ..std::mem::replace(&mut self.chunk, fresh) };
        self.chunks.send(chunk).ok().context("the run has ended")
    }
}

impl Frames for Relay {
    fn frame(&mut self, frame: &[u8], time: u64, items: u64) -> Result<()> {
        self.chunk.bytes.extend_from_slice(frame);
        self.chunk.frames.push((frame.len(), time, items));
        if self.chunk.bytes.len() >= CHUNK_BYTES { self.send(false) } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.send(true)
    }
}

/// `look` takes the inputs so far, and whether they are all.
fn relay<F: Frames>(
    monitor: &Dashboard,
    feed: Feed,
    engine: &mut F,
    look: impl Fn(&mut F, u64, bool) -> Result<()>,
) -> Result<(u64, Option<anyhow::Error>)> {
    let ((chunks, arrivals), plan, mut read) = (mpsc::sync_channel(CHUNKS_IN_FLIGHT), monitor.query.plan.clone(), 0);
    // It may be blocked on standard input when a failure ends the run, so it is not waited for then.
    let feeder = std::thread::spawn(move || feed.send(&plan, &mut Relay { chunk: Chunk::default(), chunks }));
    loop {
        let Chunk { bytes, frames, then_flush } = match arrivals.recv_timeout(PUBLISHED_EVERY) {
            Err(RecvTimeoutError::Disconnected) => break,
            arrived => arrived.unwrap_or_default(),
        };
        let mut rest = &bytes[..];
        for (length, time, items) in frames {
            engine.frame(rest.split_off(..length).unwrap_or_default(), time, items)?;
            read += items;
        }
        let is_due = monitor.is_due();
        if then_flush || is_due {
            engine.flush()?;
        }
        if is_due {
            look(engine, read, false)?;
        }
    }
    look(engine, read, true)?;
    feeder.join().map_err(|_| anyhow!("a bug in p4cep: the feeder panicked"))?
}

/// The clock, and the cells that a count of occupancy needs.
async fn copy_cells(query: &Query, switch: &mut Switch) -> Result<(u64, Copied)> {
    let (lowered, thrift, mut copied) = (&query.lowered, switch.thrift().context("it speaks Thrift")?, Copied::new());
    let signs = query.plan.stores.indices().map(|store| Signs::of(lowered, store));
    for register in signs.flat_map(|signs| [signs.marks, signs.states]).flatten().chain(lowered.layout.clock) {
        let cells = thrift.register_read_all(&lowered.switch.registers[register].name).await?;
        copied.extend((0..).zip(cells).filter(|&(_, value)| value != 0).map(|(slot, value)| ((register, slot), value)));
    }
    Ok((lowered.layout.clock.and_then(|clock| copied.get(&(clock, 0)).copied()).unwrap_or(0), copied))
}

pub(crate) fn run(
    monitor: &Dashboard,
    engine: Engine,
    feed: Feed,
    tables: &TableData,
    ready: impl FnOnce(),
) -> Result<Outcome> {
    let (query, mut tap) = (monitor.query, monitor.tap());
    let ready = || {
        monitor.started.set(Instant::now());
        ready();
    };
    match engine {
        Engine::Embedded | Engine::Unfused => {
            let mut embedded =
                Embedded::new(&query.plan, &query.lowered, tables.entries(query), Fusion::Fused, &mut tap)?;
            ready();
            let look = |embedded: &mut Embedded, read, is_last| monitor.look_at(query, embedded, read, 0, is_last);
            let (read, damage) = relay(monitor, feed, &mut embedded, look)?;
            Ok(Outcome { summary: embedded.summary(), read, damage, cpu_times: None })
        }
        Engine::Reference => {
            let mut reference = reference(query, tables, &mut tap)?;
            monitor.lacks_occupancy("The reference evaluator has no slots, and runs no state machines.".into());
            ready();
            let (read, damage) = relay(monitor, feed, &mut reference, |reference, read, _| {
                monitor.publish(Reading {
                    inputs: Some(read),
                    summary: Summary::of_reference(&query.plan, &reference.counts),
                    ..Reading::default()
                });
                Ok(())
            })?;
            Ok(Outcome {
                summary: Summary::of_reference(&query.plan, &reference.counts),
                read,
                damage,
                cpu_times: None,
            })
        }
        Engine::Bmv2 | Engine::Mininet => {
            let sent = feed.progress.clone();
            let look = |host: &mut Host, (switch, runtime): (&mut Switch, &tokio::runtime::Runtime), is_last| {
                if is_last || monitor.is_due() {
                    monitor.count_occupancy(is_last, &mut |occupancy| {
                        let (clock, mut copied) = runtime.block_on(copy_cells(query, switch))?;
                        occupancy.add_real(&query.lowered, &mut copied, clock, host);
                        Ok(())
                    })?;
                    let summary = runtime.block_on(with_counters(query, switch, host.summary_with_matches()))?;
                    monitor.publish(Reading {
                        inputs: Some(sent.position()),
                        summary,
                        has_counters: true,
                        ..Reading::default()
                    });
                }
                Ok(())
            };
            on_real_switch(query, engine, feed, tables, &mut tap, ready, look)
        }
    }
}
