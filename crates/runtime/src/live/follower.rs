//! One switch of a watch: its reports, the keys that overflow from it, and its losses.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use p4cep_compiler::Query;
use p4cep_compiler::lower::Meaning;
use p4cep_io::frames::Framer;
use p4cep_ir::pipeline::{self, Statement, entries_id};
use p4cep_ir::wire::Kind;
use p4cep_ir::wire::reports::Header;

use super::line::{Line, News};
use super::poller::Poller;
use super::receipts::Receipts;
use super::silence::Silence;
use super::watch::{POLL, Watch};
use super::{PATIENCE, drops, nonce, reports, unknown_layouts, utc_nanos};
use crate::bundle::Bundle;
use crate::decoder::{Decoded, Decoder};
use crate::host::{Host, Reply, Summary, counted};
use crate::output::RowSink;

/// `load` saves table data in the bundle just after the switch has taken it.
const SAVING_TABLES: Duration = Duration::from_secs(10);
/// Twenty years, in nanoseconds. Any later time is a time of day.
const LONGEST_UPTIME: u64 = 20 * 365 * 86_400 * p4cep_lang::plan::NANOS_PER_SECOND;

pub(super) struct Follower<'a> {
    watch: &'a Watch<'a>,
    pub query: &'a Query,
    pub line: Line,
    pub host: Host<'a>,
    decoder: Decoder,
    /// The header of the first report.
    first: Option<Header>,
    /// The entries that the host was last given, or found to be missing. None if it reads no table.
    entries: Option<u32>,
    has_overflowed: bool,
    /// Until the opening probe is answered: the time until which an earlier watcher had keys.
    pub opening: Option<u64>,
    /// The argument of our own end of input, once it has been sent.
    farewell: Option<u64>,
    receipts: Receipts,
    /// Whether the last receipt is to be sent once the rows have been written.
    owes_receipt: bool,
    /// When the oldest frame was sent that no report has followed.
    asked: Option<Instant>,
    silence: Silence,
    pub dropped: u64,
    pub total: Summary,
    pub troubles: Vec<String>,
    pub poller: Poller,
}

impl<'a> Follower<'a> {
    pub(super) fn new(watch: &'a Watch<'a>, line: Line, sink: &'a mut dyn RowSink) -> Self {
        let query = &watch.bundle.query;
        let entries = watch.bundle.tables.entries(query);
        Self {
            watch,
            query,
            line,
            entries: host_reads_tables(query).then(|| entries_id(&entries)),
            host: Host::new(&query.plan, &query.lowered, entries, sink),
            decoder: Decoder::new(&query.lowered, None),
            first: None,
            has_overflowed: false,
            opening: Some(0),
            farewell: None,
            receipts: Receipts::default(),
            owes_receipt: false,
            asked: None,
            silence: Silence::default(),
            dropped: 0,
            total: Summary::new(&query.plan),
            troubles: Vec::new(),
            poller: Poller::new(&query.lowered),
        }
    }

    pub(super) fn ask(&mut self, kind: Kind, argument: u64) -> Result<()> {
        self.asked.get_or_insert_with(Instant::now);
        self.line.send(Framer::new(0).command(kind, argument))
    }

    fn stores(&self) -> u16 {
        self.query.plan.stores.len() as u16
    }

    /// The answer leads to a probe, and that one's answer ends the opening.
    pub(super) fn open(&mut self) -> Result<()> {
        self.ask(Kind::Hello, utc_nanos())
    }

    fn ask_for_overflow(&mut self) -> Result<()> {
        self.ask(Kind::Probe, reports::probe(self.query.lowered.layout.on_host_until, 0, self.stores()))
    }

    /// Closes the open windows, in the switch and here. Another program on the switch is not ours to end, so this waits
    /// for the opening.
    pub(super) fn end_input(&mut self) -> Result<()> {
        if self.farewell.is_some() || self.opening.is_some() || self.receipts.has_input_ended() {
            return Ok(());
        }
        let farewell = *self.farewell.insert(nonce());
        self.ask(Kind::End, farewell)
    }

    /// The rows so far must have been written.
    pub(super) fn settle(&mut self) -> Result<()> {
        if std::mem::take(&mut self.owes_receipt) && !self.has_ended() {
            self.send_receipt()?;
        }
        Ok(())
    }

    fn send_receipt(&mut self) -> Result<()> {
        let argument = self.receipts.issue();
        self.ask(Kind::Receipt, argument)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.receipts.is_settled
    }

    /// A busy switch may drop any frame, so whatever is still unanswered is asked again.
    /// The rows so far must have been written.
    pub(super) fn heartbeat(&mut self) -> Result<()> {
        self.tell_losses();
        self.owes_receipt |= self.receipts.has_input_ended();
        match self.farewell {
            _ if self.receipts.has_input_ended() => self.settle(),
            Some(farewell) => self.ask(Kind::End, farewell),
            None if self.opening.is_some() => self.open(),
            None => self.send_receipt().and_then(|()| self.ask(Kind::Heartbeat, 0)),
        }
    }

    pub(super) fn require_answer(&self, now: Instant) -> Result<()> {
        if self.asked.is_some_and(|asked| now.saturating_duration_since(asked) > PATIENCE) {
            let seconds = PATIENCE.as_secs();
            ensure!(self.first.is_some(), "no switch has answered in {seconds} s; {}", self.line.remedy());
            bail!("the switch has not answered for {seconds} s, so later rows are missing");
        }
        Ok(())
    }

    pub(super) fn take(&mut self, news: News) -> Result<()> {
        match news {
            News::Report(header, frame) => return self.take_report(header, &frame),
            News::Failed(error) => return Err(error),
            News::Dropped(0) => {}
            News::Dropped(frames) => {
                self.dropped += frames;
                (self.watch.warn)(self.about(drops(frames)));
            }
        }
        Ok(())
    }

    fn take_report(&mut self, header: Header, frame: &[u8]) -> Result<()> {
        let (ours, theirs) = (self.watch.identity, header.program);
        ensure!(
            theirs == ours,
            "the switch runs the program {theirs:08x}, and this watch decodes {ours:08x}; watch the bundle that is loaded"
        );
        ensure!(
            header.epoch == self.first.get_or_insert(header).epoch,
            "the program was installed anew, so its state has started afresh and rows may be missing; watch it again"
        );
        self.asked = None;
        let Decoded { reports: whole, missing, next_word } = self.decoder.take(header, frame);
        let numbers = (header.first_word, next_word);
        if let Some(words) = self.receipts.take(&self.query.lowered, self.decoder.kinds.each(&whole), numbers) {
            let words = counted(words.into(), "word", "words");
            self.note_trouble(if self.query.target().chip.is_some() && !self.query.plan.predicates.is_empty() {
                format!(
                    "the chip sent {words} of results before this watch, so rows are missing unless another took them"
                )
            } else {
                format!("the switch sent {words} of results while nothing watched, so rows are missing")
            });
        }
        if self.receipts.has_input_ended() {
            self.owes_receipt = true;
            return Ok(());
        }
        if missing > 0 {
            self.host.summary().lost_words += u64::from(missing);
            self.host.give_up_overflow();
        }
        let meanings = || self.decoder.kinds.each(&whole).map(|(meaning, _)| meaning);
        self.has_overflowed |= meanings().any(|meaning| matches!(meaning, Meaning::Spill(_) | Meaning::HandOver));
        let runs_on_host = self.has_overflowed || meanings().any(|meaning| matches!(meaning, Meaning::Unfinished(_)));
        if runs_on_host && self.entries.is_some_and(|held| held != header.entries) {
            self.fetch_entries(header.entries)?;
        }
        self.host.take(&whole);
        self.host.check()?;
        std::mem::take(&mut self.host.replies).into_iter().try_for_each(|reply| self.take_reply(reply))
    }

    fn take_reply(&mut self, reply: Reply) -> Result<()> {
        let is_chip = self.query.target().chip.is_some();
        self.poller.take(reply);
        let register = self.query.lowered.layout.on_host_until;
        match reply {
            Reply::Cell { register: probed, value, .. } if probed == register => {
                self.opening = self.opening.map(|until| until.max(value));
            }
            Reply::Cell { .. } => {}
            // A chip answers with its own time, which counts from its start until it has been told the difference.
            Reply::Answer { kind, argument, .. } if kind == Kind::Hello as u8 && self.opening.is_some() => {
                if is_chip && argument < LONGEST_UPTIME {
                    self.ask(Kind::Offset, utc_nanos().saturating_sub(argument))?;
                }
                self.ask_for_overflow()?;
            }
            // BMv2 answers a probe with the argument that it has counted down to.
            Reply::Answer { kind, argument, clock } if kind == Kind::Probe as u8 => {
                let is_ours = is_chip || argument == reports::probe(register, self.stores().into(), 0);
                let heard_all = self.first.is_some_and(|first| first.first_word == 0);
                if self.opening.take_if(|_| is_ours).is_some_and(|until| until > clock) && !heard_all {
                    self.host.give_up_overflow();
                    self.trouble("keys overflowed before this watch began, and their state is gone, so keys that overflow give no rows");
                }
            }
            Reply::Answer { kind, argument, clock } if kind == Kind::Heartbeat as u8 => {
                let tick = self.silence.tick(clock, argument == 1, utc_nanos());
                if let Some(time) = tick.filter(|_| !self.query.plan.sources.is_empty() && self.farewell.is_none()) {
                    self.ask(Kind::Tick, time)?;
                }
            }
            Reply::Answer { kind, argument, .. } => {
                if kind == Kind::End as u8 && (self.watch.until_end || self.farewell == Some(argument)) {
                    self.receipts.end_input();
                    self.owes_receipt = true;
                }
            }
        }
        Ok(())
    }

    fn fetch_entries(&mut self, wanted: u32) -> Result<()> {
        self.entries = Some(wanted);
        let started = Instant::now();
        while started.elapsed() < SAVING_TABLES {
            let entries = Bundle::open(self.watch.directory).map(|bundle| bundle.tables.entries(&bundle.query));
            if let Some(entries) = entries.ok().filter(|entries| entries_id(entries) == wanted) {
                return self.host.set_entries(entries);
            }
            std::thread::sleep(POLL);
        }
        bail!(
            "keys have overflowed, and need the switch's table data, which {} does not hold; \
             watch the bundle that the switch was set up from",
            self.watch.directory.display()
        )
    }

    pub(super) fn about(&self, what: impl std::fmt::Display) -> String {
        format!("{}: {what}", self.line.name)
    }

    fn trouble(&mut self, what: &str) {
        let command = if self.query.target().chip.is_some() { "set_up.py" } else { "`p4cep load --fresh`" };
        self.note_trouble(format!("{what}; start afresh with {command}"));
    }

    fn note_trouble(&mut self, what: String) {
        let trouble = self.about(what);
        if !self.troubles.contains(&trouble) {
            (self.watch.warn)(trouble.clone());
            self.troubles.push(trouble);
        }
    }

    /// Tells the losses since the last call, so that a flood of them takes a line a second.
    fn tell_losses(&mut self) {
        let recent = std::mem::replace(self.host.summary(), Summary::new(&self.query.plan));
        recent.losses(self.query).into_iter().for_each(|loss| (self.watch.warn)(self.about(loss)));
        if recent.has_unknown_layouts && !self.total.has_unknown_layouts {
            (self.watch.warn)(self.about(unknown_layouts()));
        }
        add(&mut self.total, &recent);
        if self.total.lost_words > 0 && self.has_overflowed {
            self.trouble("keys that overflow may have missed events, so they give no more rows");
        }
    }
}

/// Adds what reports tell. The other counts are in the switch, for `status` to read.
pub(super) fn add(total: &mut Summary, part: &Summary) {
    total.rows += part.rows;
    total.lost_frames += part.lost_frames;
    total.lost_words += part.lost_words;
    total.refused_packets += part.refused_packets;
    total.has_unknown_layouts |= part.has_unknown_layouts;
    total.undecided += part.undecided;
    total.records_ahead += part.records_ahead;
    total.unread_frames += part.unread_frames;
    total.replays_behind += part.replays_behind;
    part.faults.iter().for_each(|(&fault, rows)| *total.faults.entry(fault).or_default() += rows);
}

fn host_reads_tables(query: &Query) -> bool {
    let (host, mut reads) = (&query.lowered.host, false);
    for body in host.routines.iter().map(|routine| &routine.body).chain([&host.body]) {
        pipeline::visit(body, &mut |statement| {
            reads |=
                matches!(statement, Statement::Apply(table, _) if query.lowered.layout.data_tables.contains(table));
        });
    }
    reads
}
