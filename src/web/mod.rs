//! A page on loopback that shows a running query, and the same figures for Prometheus.
//!
//! The thread that runs the query publishes a snapshot a few times a second, and the server only reads those.

mod engines;
mod metrics;
mod recent;
mod server;
mod snapshot;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use p4cep_compiler::Query;
use p4cep_runtime::host::Summary;
use p4cep_runtime::live::monitor::{Monitor, Reading};
use p4cep_runtime::live::occupancy::Occupancy;
use p4cep_runtime::output::Printer;
use p4cep_runtime::run::Outcome;

pub(crate) use engines::run;
use recent::Recent;
pub(crate) use recent::Tap;
use server::Board;
use snapshot::Snapshot;

const PUBLISHED_EVERY: Duration = Duration::from_millis(250);
/// Rates are over this many of the latest snapshots.
const RATE_SAMPLES: usize = 5;
/// The pause after a count of occupancy, in multiples of the time that it took.
const REST: u32 = 19;

pub(crate) struct Dashboard<'a> {
    query: &'a Query,
    /// Of the page, with its token and without the scheme or the last slash.
    pub address: String,
    board: Arc<Board>,
    recent: RefCell<Recent>,
    started: Cell<Instant>,
    /// When each of the latest snapshots was taken, with its inputs and rows.
    samples: RefCell<VecDeque<(Instant, u64, u64)>>,
    reading: RefCell<Reading>,
    /// Or else why there is none.
    occupancy: RefCell<Result<Occupancy, String>>,
    count_due: Cell<Instant>,
}

impl<'a> Dashboard<'a> {
    /// Starts the server. With no port it takes the default one, or else any that is free.
    pub(crate) fn start(query: &'a Query, printer: Printer, port: Option<u16>) -> Result<Self> {
        let board = Arc::new(Board::new(query)?);
        let monitor = Self {
            query,
            address: format!("{}/{}", server::start(board.clone(), port)?, board.token),
            board,
            recent: Recent::new(&query.plan, printer).into(),
            started: Instant::now().into(),
            samples: RefCell::default(),
            reading: Reading { summary: Summary::new(&query.plan), ..Reading::default() }.into(),
            occupancy: Err("The switch has not been read yet.".into()).into(),
            count_due: Instant::now().into(),
        };
        monitor.board.publish(monitor.snapshot("starting"));
        Ok(monitor)
    }

    /// Takes the rows, and passes them on to the printer.
    pub(crate) fn tap(&self) -> Tap<'_> {
        Tap(&self.recent)
    }

    /// Shows what the run came to, with its rates over all of it.
    pub(crate) fn end(&self, outcome: &Outcome) {
        let troubles = Vec::from_iter(outcome.damage.iter().map(|damage| format!("{damage:#}")));
        let (inputs, summary) = (Some(outcome.read), outcome.summary.clone());
        self.reading.replace_with(|last| Reading { inputs, summary, troubles, ..std::mem::take(last) });
        let mut snapshot = self.snapshot("ended");
        snapshot.set_rates(self.started.get().elapsed(), 0, 0);
        self.board.publish(snapshot);
    }

    fn snapshot(&self, phase: &'static str) -> Snapshot {
        let (reading, occupancy) = (self.reading.borrow(), self.occupancy.borrow());
        let seconds = self.started.get().elapsed().as_secs_f64();
        Snapshot { phase, seconds, ..Snapshot::of(self.query, &reading, &occupancy, &mut self.recent.borrow_mut()) }
    }
}

impl Monitor for Dashboard<'_> {
    fn is_watched(&self) -> bool {
        self.board.is_watched()
    }

    fn is_due(&self) -> bool {
        self.samples.borrow().back().is_none_or(|(at, ..)| at.elapsed() >= PUBLISHED_EVERY)
    }

    /// Calls `count` only so often that it takes a twentieth of the time, and at the end.
    fn count_occupancy(&self, is_last: bool, count: &mut dyn FnMut(&mut Occupancy) -> Result<()>) -> Result<()> {
        let started = Instant::now();
        if self.query.target().chip.is_some() {
            self.lacks_occupancy("A Tofino program does not tell its slots and states.".into());
        } else if is_last || started >= self.count_due.get() {
            let mut occupancy = Occupancy::new(&self.query.lowered);
            count(&mut occupancy)?;
            *self.occupancy.borrow_mut() = Ok(occupancy);
            self.count_due.set(Instant::now() + started.elapsed() * REST);
        }
        Ok(())
    }

    fn lacks_occupancy(&self, why: String) {
        *self.occupancy.borrow_mut() = Err(why);
    }

    fn publish(&self, reading: Reading) {
        let mut samples = self.samples.borrow_mut();
        if samples.len() == RATE_SAMPLES {
            samples.pop_front();
        }
        samples.push_back((Instant::now(), reading.inputs.unwrap_or(0), reading.summary.rows));
        let (then, inputs, rows) = samples[0];
        *self.reading.borrow_mut() = reading;
        let mut snapshot = self.snapshot("running");
        snapshot.set_rates(then.elapsed(), inputs, rows);
        self.board.publish(snapshot);
    }
}
