//! Turns the reports of running switches into rows, carries on the keys that overflow, and notices every loss.

use std::cell::RefCell;
use std::path::Path;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use p4cep_compiler::Query;
use p4cep_ir::wire::Kind;

use super::drops;
use super::follower::{Follower, add};
use super::interrupt::Interrupt;
use super::line::{Arrival, Line};
use super::monitor::{Monitor, Reading};
use super::poller::Poller;
use crate::bundle::Bundle;
use crate::host::Summary;
use crate::output::RowSink;

/// The longest that a row waits to be written.
pub(super) const POLL: Duration = Duration::from_millis(50);
/// Each heartbeat's answer is numbered, which shows whether the last rows before it were lost.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Watch<'a> {
    pub bundle: &'a Bundle,
    pub directory: &'a Path,
    pub identity: u32,
    /// Whether to end once every switch has come to the end of a replay.
    pub until_end: bool,
    /// Takes each loss when it is found.
    pub warn: &'a dyn Fn(String),
    pub monitor: Option<&'a dyn Monitor>,
}

pub struct Watched {
    pub summary: Summary,
    /// The losses that the summary does not count, and what ended the watch early.
    pub troubles: Vec<String>,
}

/// One of several writers to the same sink.
struct Shared<'a, 's>(&'a RefCell<&'s mut dyn RowSink>);

impl RowSink for Shared<'_, '_> {
    fn row(&mut self, output: usize, words: &[u64]) {
        self.0.borrow_mut().row(output, words);
    }

    fn host_name(&mut self, hash: u128, name: &[u8]) {
        self.0.borrow_mut().host_name(hash, name);
    }
}

impl Watch<'_> {
    /// `ready` is called once every switch has answered.
    pub fn run(
        &self,
        lines: Vec<Line>,
        arrivals: &Receiver<Arrival>,
        sink: &mut dyn RowSink,
        ready: impl FnOnce(),
    ) -> Result<Watched> {
        let (query, sink) = (&self.bundle.query, RefCell::new(sink));
        let mut writers = Vec::from_iter(lines.iter().map(|_| Shared(&sink)));
        let mut followers =
            Vec::from_iter(lines.into_iter().zip(&mut writers).map(|(line, sink)| Follower::new(self, line, sink)));
        let flush = || sink.borrow_mut().flush();
        let failure = follow(&mut followers, self.monitor, arrivals, &flush, ready).err();
        flush()?;
        let mut watched = so_far(query, &mut followers);
        match failure {
            Some(failure) if failure.is::<std::io::Error>() => return Err(failure),
            failure => watched.troubles.extend(failure.map(|failure| format!("{failure:#}"))),
        }
        Ok(watched)
    }
}

fn so_far(query: &Query, followers: &mut [Follower]) -> Watched {
    let mut watched = Watched { summary: Summary::new(&query.plan), troubles: Vec::new() };
    for follower in followers {
        add(&mut watched.summary, &follower.total);
        add(&mut watched.summary, follower.host.summary());
        watched.troubles.extend(follower.troubles.iter().cloned());
        watched.troubles.extend((follower.dropped > 0).then(|| follower.about(drops(follower.dropped))));
    }
    watched
}

fn show(monitor: &dyn Monitor, followers: &mut [Follower]) -> Result<()> {
    let query = followers[0].query;
    if !monitor.is_watched() {
        // The next visitor must not take old counts for new ones.
        followers.iter_mut().for_each(|follower| follower.poller = Poller::new(&query.lowered));
    }
    match followers.iter().map(|follower| follower.poller.percent_read()).min() {
        Some(percent @ ..100) => monitor.lacks_occupancy(format!("Reading the switch's slots: {percent}%")),
        _ => monitor.count_occupancy(false, &mut |occupancy| {
            for Follower { poller, host, .. } in followers.iter_mut() {
                occupancy.add_real(&query.lowered, &mut poller.cells, poller.clock, host);
            }
            Ok(())
        })?,
    }
    let Watched { summary, troubles } = so_far(query, followers);
    let dropped = followers.iter().map(|follower| follower.dropped).sum();
    monitor.publish(Reading { summary, troubles, dropped, ..Reading::default() });
    Ok(())
}

fn follow(
    followers: &mut [Follower],
    monitor: Option<&dyn Monitor>,
    arrivals: &Receiver<Arrival>,
    flush: &dyn Fn() -> std::io::Result<()>,
    ready: impl FnOnce(),
) -> Result<()> {
    let each = |followers: &mut [Follower], step: &dyn Fn(&mut Follower) -> Result<()>| {
        followers.iter_mut().try_for_each(|follower| step(follower).with_context(|| follower.line.name.clone()))
    };
    let (interrupt, mut ready) = (Interrupt::catch()?, Some(ready));
    let (mut flushed, mut beat) = (Instant::now(), Instant::now());
    each(followers, &|follower| follower.open())?;
    while !followers.iter().all(|follower| follower.has_ended()) {
        let mut wait = POLL;
        // Probes cost the switch time, so they stop when nobody looks.
        if ready.is_none() && !interrupt.came() && monitor.is_some_and(Monitor::is_watched) {
            each(followers, &|follower| {
                follower.poller.next_probe().map_or(Ok(()), |it| follower.ask(Kind::Probe, it))
            })?;
            let dues = followers.iter().map(|follower| follower.poller.due().saturating_duration_since(Instant::now()));
            wait = dues.fold(POLL, Duration::min);
        }
        // Silence counts up to the news in hand, so that a slow reader of rows is not taken for a dead switch.
        let mut heard_until = Instant::now();
        if let Ok(Arrival { line, at, news }) = arrivals.recv_timeout(wait) {
            heard_until = at;
            followers[line].take(news).with_context(|| followers[line].line.name.clone())?;
        }
        if let Some(ready) = ready.take_if(|_| followers.iter().all(|follower| follower.opening.is_none())) {
            ready();
        }
        if flushed.elapsed() < POLL {
            continue;
        }
        flush()?;
        flushed = Instant::now();
        each(followers, &|follower| follower.require_answer(heard_until))?;
        monitor.filter(|monitor| monitor.is_due()).map_or(Ok(()), |monitor| show(monitor, followers))?;
        each(followers, &|follower| follower.settle())?;
        if interrupt.came() {
            each(followers, &|follower| follower.end_input())?;
        }
        if beat.elapsed() >= HEARTBEAT {
            beat = Instant::now();
            each(followers, &|follower| follower.heartbeat())?;
        }
    }
    Ok(())
}
