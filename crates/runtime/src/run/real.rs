//! Runs a query on a real BMv2 that is started for it, fed without loss, and stopped.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use p4cep_compiler::Query;
use p4cep_controlplane::{FrameReceiver, FrameSender, LocalSwitch, Mininet, Switch, cpu_time, toolchain};
use p4cep_io::frames::Framer;
use p4cep_ir::wire::Kind;
use p4cep_ir::wire::reports::Header;

use super::feed::{Feed, Frames};
use super::tables::TableData;
use super::{Engine, Outcome};
use crate::decoder::Decoder;
use crate::host::{Host, Reply, Summary};
use crate::install::{self, Installation};
use crate::output::RowSink;

const INPUT_PORT: u16 = 0;
const REPORT_PORT: u16 = 1;
/// Frames in flight to a switch whose input blocks. BMv2 keeps every field of each one that waits, and is nearly
/// twice as fast when they all fit in the processor's cache.
const FRAMES_IN_PIPE: usize = 96;
/// A switch that has work to do, and has neither reported nor used the processor for so long, has lost it.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

type Takers<'a> = (&'a mut dyn RowSink, &'a mut dyn FnMut(&mut Host, bool) -> Result<()>);

/// Sends no more than the switch can hold: after each stretch of frames comes a `Sync`, which the switch answers.
struct Window {
    sender: FrameSender,
    syncs: Framer,
    answers: Receiver<()>,
    stretch: usize,
    since_sync: usize,
    unanswered: usize,
    /// Tells the other thread that an answer is owed.
    asked: Sender<()>,
}

impl Window {
    /// Stretches in flight, at most.
    const STRETCHES: usize = 3;
}

impl Frames for Window {
    fn frame(&mut self, frame: &[u8], _time: u64, _items: u64) -> Result<()> {
        self.sender.send(INPUT_PORT, frame)?;
        self.since_sync += 1;
        if self.since_sync + 1 < self.stretch {
            return Ok(());
        }
        self.since_sync = 0;
        self.asked.send(())?;
        self.sender.send(INPUT_PORT, self.syncs.command(Kind::Sync, 0))?;
        self.unanswered += 1;
        if self.unanswered == Self::STRETCHES {
            self.sender.flush()?;
            self.answers.recv()?;
            self.unanswered -= 1;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.sender.flush()?)
    }
}

/// `look` is called between reports, and once after the last.
pub fn run(
    query: &Query,
    engine: Engine,
    feed: Feed,
    tables: &TableData,
    sink: &mut dyn RowSink,
    ready: impl FnOnce(),
    mut look: impl FnMut(&mut Host, (&mut Switch, &tokio::runtime::Runtime), bool) -> Result<()>,
) -> Result<Outcome> {
    query.require_bmv2(
        "a switch that p4cep starts",
        "leave out --on, and the built-in switch runs the chip's pipeline",
    )?;
    toolchain::find(toolchain::P4C)?;
    toolchain::find("simple_switch")?;
    let installation = Installation::new(query, query.program()?, tables);
    let compiled = crate::p4c::compile(&installation.program)?;
    let runtime = install::runtime()?;
    macro_rules! on {
        ($kind:ident, $in_flight:expr) => {{
            let mut network = runtime.block_on($kind::start(&compiled))?;
            runtime.block_on(installation.fill_started(&mut network.switch, REPORT_PORT))?;
            let pid = network.pid();
            let cpu_times = || anyhow::Ok([cpu_time(pid)?, cpu_time(std::process::id())?]);
            let before = cpu_times()?;
            ready();
            let look = &mut |host: &mut Host, last| look(host, (&mut network.switch, &runtime), last);
            let (sender, receiver) = (network.sender, &mut network.receiver);
            let outcome = exchange(&installation, feed, sender, receiver, $in_flight, pid, (sink, look))?;
            let after = cpu_times()?;
            let cpu_times = Some([after[0] - before[0], after[1] - before[1]]);
            Ok(Outcome {
                cpu_times,
                summary: runtime.block_on(with_counters(query, &mut network.switch, outcome.summary))?,
                ..outcome
            })
        }};
    }
    if engine == Engine::Mininet { on!(Mininet, Mininet::FRAMES_IN_FLIGHT) } else { on!(LocalSwitch, FRAMES_IN_PIPE) }
}

pub async fn with_counters(query: &Query, switch: &mut Switch, mut summary: Summary) -> Result<Summary> {
    let mut counts = BTreeMap::new();
    for counter in Summary::counters(&query.lowered.layout) {
        counts.insert(counter, switch.counters(&query.lowered.switch.counters[counter].name).await?);
    }
    summary.add_counts(&query.lowered.layout, |counter| counts[&counter].clone());
    Ok(summary)
}

/// One thread feeds, one takes reports off the switch at once, and this one turns them into rows.
fn exchange(
    installation: &Installation,
    feed: Feed,
    sender: FrameSender,
    receiver: &mut FrameReceiver,
    in_flight: usize,
    pid: u32,
    takers: Takers,
) -> Result<Outcome> {
    let query = installation.query;
    let ((answered, answers), (asked, questions), (arrived, arrivals)) =
        (mpsc::channel(), mpsc::channel(), mpsc::channel());
    let mut window = Window {
        sender,
        syncs: Framer::new(0),
        answers,
        stretch: in_flight / Window::STRETCHES,
        since_sync: 0,
        unanswered: 0,
        asked,
    };
    // It may be blocked on standard input when a failure ends the run, so it is not waited for then.
    let plan = query.plan.clone();
    let feeder = std::thread::spawn(move || feed.send(&plan, &mut window));
    let done = AtomicBool::new(false);
    let summary = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                if let Some(frame) = receiver.recv(POLL).transpose() {
                    done.fetch_or(frame.is_err(), Ordering::Relaxed);
                    let _ = arrived.send(frame);
                }
            }
        });
        let summary = collect(installation, &arrivals, &answered, &questions, pid, takers);
        done.store(true, Ordering::Relaxed);
        summary
    });
    if summary.is_err() && !feeder.is_finished() {
        return Err(summary.expect_err("it failed"));
    }
    let (read, damage) = feeder.join().map_err(|_| anyhow!("a bug in p4cep: the feeder panicked"))??;
    Ok(Outcome { summary: summary?, read, damage, cpu_times: None })
}

fn collect(
    installation: &Installation,
    arrivals: &Receiver<p4cep_controlplane::Result<p4cep_controlplane::Frame>>,
    answered: &Sender<()>,
    questions: &Receiver<()>,
    pid: u32,
    (sink, look): Takers,
) -> Result<Summary> {
    let query = installation.query;
    let mut host = Host::new(&query.plan, &query.lowered, installation.entries.clone(), sink);
    let mut decoder = Decoder::new(&query.lowered, Some(0));
    let (mut owed, mut silence, mut used) = (0, Duration::ZERO, Duration::ZERO);
    let mut flushed = Instant::now();
    loop {
        if flushed.elapsed() > POLL {
            host.sink().flush()?;
            look(&mut host, false)?;
            flushed = Instant::now();
        }
        let frame = match arrivals.recv_timeout(POLL) {
            Ok(frame) => frame?,
            Err(_) => {
                owed += questions.try_iter().count() as i64;
                let fed = questions.try_recv().map(|()| owed += 1) == Err(mpsc::TryRecvError::Disconnected);
                let busy =
                    std::mem::replace(&mut used, cpu_time(pid).context("the switch has gone")?) + POLL / 4 < used;
                silence = if busy || (owed <= 0 && !fed) { Duration::ZERO } else { silence + POLL };
                if silence > PATIENCE {
                    bail!("the switch has not answered for {} s, so input or rows were lost", PATIENCE.as_secs());
                }
                continue;
            }
        };
        let Some(header) = Header::parse(&frame.bytes).filter(|_| frame.port == REPORT_PORT) else { continue };
        silence = Duration::ZERO;
        let decoded = decoder.take(header, &frame.bytes);
        host.summary().lost_words += u64::from(decoded.missing);
        host.take(&decoded.reports);
        host.check()?;
        for reply in std::mem::take(&mut host.replies) {
            if matches!(reply, Reply::Answer { kind, .. } if kind == Kind::End as u8) {
                host.sink().flush()?;
                look(&mut host, true)?;
                // The feeder may still wait for room that it will not use.
                (0..Window::STRETCHES).for_each(|_| answered.send(()).unwrap_or_default());
                return Ok(host.summary_with_matches());
            }
            if matches!(reply, Reply::Answer { kind, .. } if kind == Kind::Sync as u8) {
                owed -= 1;
                answered.send(()).unwrap_or_default();
            }
        }
    }
}
