//! Judges a recording: every answer against the rules and its deadline, and the run as a whole.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::io::{BufRead, BufReader, Write};

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::answer::{Answer, Question, TYPES};
use super::drive::{Recording, Schedule, Speed};
use super::generate::FULL_SECONDS;
use super::rules::Rules;
use super::trace::Trace;

const SHOWN_FAULTS: usize = 10;
/// Below this, a trace of three hours is lighter than the benchmark.
const FULL_ROWS_PER_EXPRESSWAY: u64 = 12_000_000;

/// Seconds from when an input was due until its answer came.
#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub p50: f32,
    pub p99: f32,
    pub p999: f32,
    pub max: f32,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub stream: &'static str,
    pub expected: u64,
    pub missing: u64,
    pub extra: u64,
    pub wrong: u64,
    pub late: u64,
    pub latency: Option<Latency>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rating {
    HeldInRealTime(u64),
    /// The expressways times the speed, at which the deadlines shrink in step.
    DerivedFromSpeed(u64),
    /// The rows a second that were reached, over those of one expressway in the trace's busiest minute.
    DerivedFromThroughput(u64),
}

#[derive(Serialize)]
pub struct Report {
    pub rows: u64,
    pub expressways: usize,
    pub trace_seconds: i64,
    /// Whether the trace is as long and as heavy as the benchmark's.
    pub full_size: bool,
    pub run_seconds: f64,
    pub tallies: [Tally; 5],
    /// The first few.
    pub faults: Vec<String>,
    /// None unless every answer was right and on time.
    pub rating: Option<Rating>,
}

/// Expected less received answers. The rules run only as far as the answers have come, so few are held at once.
struct Ledger {
    trace: Trace,
    rules: Rules,
    reached: i64,
    owed: FxHashMap<Answer, i64>,
    tallies: [Tally; 5],
}

impl Ledger {
    fn post(&mut self, answer: Answer, count: i64) {
        match self.owed.entry(answer) {
            Entry::Occupied(entry) if *entry.get() == -count => drop(entry.remove()),
            entry => *entry.or_default() += count,
        }
    }

    fn expect_through(&mut self, time: i64) -> Result<()> {
        let mut answers = Vec::new();
        while self.reached <= time
            && let Some(event) = self.trace.next_event()?
        {
            self.reached = event.time.into();
            self.rules.step(event, &mut answers).map_err(|cause| self.trace.error(&cause))?;
            for answer in answers.drain(..) {
                self.tallies[answer.question().kind].expected += 1;
                self.post(answer, 1);
            }
        }
        Ok(())
    }

    /// An answer that is owed and one that is not, to the same question, make one wrong answer.
    fn close(mut self, faults: &mut Faults) -> [Tally; 5] {
        let mut open = BTreeMap::<Question, [Vec<Answer>; 2]>::new();
        for (answer, count) in self.owed {
            let side = &mut open.entry(answer.question()).or_default()[usize::from(count < 0)];
            side.extend(std::iter::repeat_n(answer, count.unsigned_abs() as usize));
        }
        for (question, [owed, surplus]) in open {
            let (tally, wrong) = (&mut self.tallies[question.kind], owed.len().min(surplus.len()));
            tally.wrong += wrong as u64;
            tally.missing += (owed.len() - wrong) as u64;
            tally.extra += (surplus.len() - wrong) as u64;
            match (owed.first(), surplus.first()) {
                (Some(owed), Some(surplus)) => faults.add(format_args!("wrong: {surplus} should be {owed}")),
                (Some(owed), None) => faults.add(format_args!("missing: {owed}")),
                (None, surplus) => surplus.into_iter().for_each(|surplus| faults.add(format_args!("extra: {surplus}"))),
            }
        }
        self.tallies
    }
}

#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn add(&mut self, fault: fmt::Arguments) {
        if self.0.len() < SHOWN_FAULTS {
            self.0.push(fault.to_string());
        }
    }
}

/// Also writes each answer to `rows` in the benchmark's form, with its emit time in the trace's seconds.
pub fn check(
    recording: Recording,
    schedule: &Schedule,
    speed: Speed,
    trace: Trace,
    rules: Rules,
    rows: &mut impl Write,
) -> Result<Report> {
    let tallies = TYPES.map(|(stream, _)| Tally { stream, ..Tally::default() });
    let mut ledger = Ledger { trace, rules, reached: -1, owed: FxHashMap::default(), tallies };
    let (mut faults, mut first_late, mut latencies) = (Faults::default(), None, <[Vec<f32>; 5]>::default());
    if !recording.status.success() {
        faults.add(format_args!("the command ended with {}", recording.status));
    }
    if !recording.fed_whole {
        faults.add(format_args!("the command stopped reading before the trace's end"));
    }
    let time_scale = if let Speed::Times(factor) = speed { factor } else { 1.0 };
    let (mut output, mut line, mut offset, mut piece) = (BufReader::new(recording.output), Vec::new(), 0, 0);
    while output.read_until(b'\n', &mut line)? > 0 {
        offset += line.len() as u64;
        piece += recording.arrivals[piece..].iter().take_while(|(end, _)| *end < offset).count();
        match serde_json::from_slice::<Answer>(&line) {
            Ok(answer) => {
                let Question { time, kind, .. } = answer.question();
                ledger.expect_through(time)?;
                ledger.post(answer, -1);
                let second = schedule.seconds.binary_search_by_key(&time, |second| second.time).ok();
                let due = second.and_then(|second| recording.due.get(second));
                let latency = due.map(|due| recording.arrivals[piece].1.duration_since(*due).as_secs_f64());
                let delay = latency.unwrap_or(0.0) * time_scale;
                if delay > TYPES[kind].1 {
                    ledger.tallies[kind].late += 1;
                    first_late.get_or_insert((answer, delay));
                }
                latencies[kind].extend(latency.map(|latency| latency as f32));
                answer.write_benchmark_row(time.saturating_add(delay as i64), rows)?;
            }
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(error) => {
                faults.add(format_args!("not an answer ({error}): {:.200}", String::from_utf8_lossy(&line).trim()))
            }
        }
        line.clear();
    }
    if let Some((answer, delay)) = first_late {
        faults.add(format_args!("late: {answer} took {delay:.1} s of the trace's time"));
    }
    ledger.expect_through(i64::MAX)?;
    let mut tallies = ledger.close(&mut faults);
    for (tally, latencies) in tallies.iter_mut().zip(latencies) {
        tally.latency = percentiles(latencies);
    }

    let end = recording.arrivals.last().map(|(_, moment)| moment).max(recording.due.last());
    let run_seconds = end.zip(recording.due.first()).map_or(0.0, |(end, start)| (*end - *start).as_secs_f64());
    let (rows, expressways) = (schedule.seconds.iter().map(|second| second.rows).sum(), schedule.expressways);
    let trace_seconds = schedule.seconds[schedule.seconds.len() - 1].time - schedule.seconds[0].time + 1;
    let full_size = trace_seconds >= FULL_SECONDS.into() && rows >= FULL_ROWS_PER_EXPRESSWAY * expressways as u64;
    let times = |factor: f64| (expressways as f64 * factor) as u64;
    let rating = faults.0.is_empty().then(|| match speed {
        Speed::Times(1.0) => Rating::HeldInRealTime(times(1.0)),
        Speed::Times(factor) => Rating::DerivedFromSpeed(times(factor)),
        Speed::FlatOut => {
            Rating::DerivedFromThroughput(times(rows as f64 / run_seconds / peak_rate(schedule, trace_seconds)))
        }
    });
    Ok(Report { rows, expressways, trace_seconds, full_size, run_seconds, tallies, faults: faults.0, rating })
}

/// Rows a second in the busiest minute.
fn peak_rate(schedule: &Schedule, trace_seconds: i64) -> f64 {
    let minutes = schedule.seconds.chunk_by(|left, right| left.time / 60 == right.time / 60);
    let most = minutes.map(|minute| minute.iter().map(|second| second.rows).sum::<u64>()).max();
    most.unwrap_or(0) as f64 / trace_seconds.min(60) as f64
}

fn percentiles(mut latencies: Vec<f32>) -> Option<Latency> {
    latencies.sort_unstable_by(f32::total_cmp);
    let at =
        |thousandths: usize| latencies.get((latencies.len() * thousandths).div_ceil(1000).checked_sub(1)?).copied();
    Some(Latency { p50: at(500)?, p99: at(990)?, p999: at(999)?, max: at(1000)? })
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { rows, expressways, trace_seconds, run_seconds, .. } = self;
        writeln!(out, "{rows} rows, L = {expressways}, {trace_seconds} s of traffic, run in {run_seconds:.2} s\n")?;
        let titles = ["expected", "missing", "extra", "wrong", "late", "p50 ms", "p99 ms", "p99.9 ms", "max ms"];
        writeln!(out, "{:11}{}", "answer", titles.map(|title| format!("{title:>10}")).concat())?;
        for Tally { stream, expected, missing, extra, wrong, late, latency } in &self.tallies {
            write!(out, "{stream:11}{expected:10}{missing:10}{extra:10}{wrong:10}{late:10}")?;
            for seconds in latency.iter().flat_map(|latency| [latency.p50, latency.p99, latency.p999, latency.max]) {
                write!(out, "{:10.2}", seconds * 1000.0)?;
            }
            writeln!(out)?;
        }
        writeln!(out)?;
        self.faults.iter().try_for_each(|fault| writeln!(out, "{fault}"))?;
        let (rating, how) = match self.rating {
            None => return writeln!(out, "No L-rating: the run had faults."),
            Some(Rating::HeldInRealTime(rating)) => (rating, "held in real time"),
            Some(Rating::DerivedFromSpeed(rating)) => {
                (rating, "derived from a faster replay with deadlines cut in step")
            }
            Some(Rating::DerivedFromThroughput(rating)) => {
                (rating, "derived from a flat-out replay: its rate over an expressway's in the busiest minute")
            }
        };
        let caveat =
            if self.full_size { "" } else { " The trace is smaller than the benchmark's, so this is no true rating." };
        writeln!(out, "L-rating {rating}, {how}.{caveat}")
    }
}
