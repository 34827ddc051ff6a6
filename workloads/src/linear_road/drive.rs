//! Feeds a trace to a command and records what it prints, and when.
//!
//! The output is only spooled to a file here, and judged afterwards, so that judging takes no time from the command.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use p4cep_io::source::Source;

use super::trace::{Message, Trace};

/// Asks a command to print a line with the word "ready" on standard error once it can take input.
pub const ANNOUNCE_READY: &str = "P4CEP_ANNOUNCE_READY";
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Speed {
    /// A multiple of the recorded speed.
    Times(f64),
    FlatOut,
}

impl FromStr for Speed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim_end_matches('x').parse() {
            _ if text == "max" => Ok(Self::FlatOut),
            Ok(factor @ 1.0..=1e6) => Ok(Self::Times(factor)),
            _ => Err("give a multiple of the recorded speed from 1 to 1000000, or max"),
        }
    }
}

/// The rows of a trace that share a time.
#[derive(Clone, Copy)]
pub struct Second {
    pub time: i64,
    pub rows: u64,
    last_line: u64,
}

pub struct Schedule {
    pub seconds: Vec<Second>,
    pub expressways: usize,
}

impl Schedule {
    pub fn of(trace_path: &Path) -> Result<Self> {
        let mut trace = Trace::new(Source::open(trace_path)?)?;
        let (mut seconds, mut expressways) = (Vec::<Second>::new(), HashSet::<_, rustc_hash::FxBuildHasher>::default());
        while let Some(event) = trace.next_event()? {
            let (time, last_line) = (event.time.into(), trace.line());
            match seconds.last_mut() {
                Some(second) if second.time == time => *second = Second { time, rows: second.rows + 1, last_line },
                _ => seconds.push(Second { time, rows: 1, last_line }),
            }
            if let Message::Position(position) = event.message {
                expressways.insert(position.place.xway);
            }
        }
        ensure!(!seconds.is_empty(), "{}: the trace has no rows", trace_path.display());
        Ok(Self { seconds, expressways: expressways.len() })
    }
}

pub struct Settings {
    pub speed: Speed,
    /// How long to wait for the command to say that it is ready.
    pub ready_wait: Duration,
    /// How long the command may neither read, print nor end.
    pub patience: Duration,
}

pub struct Recording {
    pub output: File,
    /// For each piece of the output, where it ends and when it came.
    pub arrivals: Vec<(u64, Instant)>,
    /// When each second of the schedule was due, as far as the command read. Latency counts from here, so a command
    /// that holds up the feed gains nothing.
    pub due: Vec<Instant>,
    pub fed_whole: bool,
    pub announced_ready: bool,
    pub status: ExitStatus,
}

/// Ends the command if the harness gives up on it.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // These fail only if the command has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn drive(command: &mut Command, trace_path: &Path, schedule: &Schedule, settings: &Settings) -> Result<Recording> {
    let source = Source::open(trace_path)?;
    let spool = tempfile::tempfile().context("cannot make a temporary file for the answers")?;
    command.env(ANNOUNCE_READY, "1").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut running = Running(command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?);
    let child = &mut running.0;
    let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        bail!("the command has no pipes");
    };
    let active = Arc::new(AtomicBool::new(true));
    let (ready_sender, ready) = mpsc::channel();
    let relay = thread::spawn(move || relay_messages(stderr, ready_sender));
    let recorder = thread::spawn({
        let active = active.clone();
        move || record(stdout, spool, &active)
    });
    let announced_ready = ready.recv_timeout(settings.ready_wait).is_ok();
    let feeder = thread::spawn({
        let (seconds, speed, active) = (schedule.seconds.clone(), settings.speed, active.clone());
        move || feed(source, stdin, &seconds, speed, &active)
    });

    let mut last_active = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) if feeder.is_finished() && recorder.is_finished() && relay.is_finished() => break status,
            _ if active.swap(false, Ordering::Relaxed) => last_active = Instant::now(),
            _ if last_active.elapsed() > settings.patience => {
                bail!("the command neither read, printed nor ended for {:?}, so it was stopped", settings.patience)
            }
            _ => {}
        }
        thread::sleep(POLL);
    };
    let (due, fed_whole) = feeder.join().map_err(|_| anyhow!("the feeder failed"))??;
    let (output, arrivals) =
        recorder.join().map_err(|_| anyhow!("the recorder failed"))?.context("spooling answers")?;
    Ok(Recording { output, arrivals, due, fed_whole, announced_ready, status })
}

fn relay_messages(stderr: ChildStderr, ready: mpsc::Sender<()>) {
    for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        eprintln!("{line}");
        if line.split(|letter: char| !letter.is_alphabetic()).any(|word| word.eq_ignore_ascii_case("ready")) {
            // The harness may have stopped waiting.
            let _ = ready.send(());
        }
    }
}

fn record(mut stdout: impl Read, mut spool: File, active: &AtomicBool) -> io::Result<(File, Vec<(u64, Instant)>)> {
    let (mut buffer, mut arrivals, mut length) = (vec![0; 1 << 16], Vec::new(), 0);
    loop {
        let count = stdout.read(&mut buffer)?;
        if count == 0 {
            spool.rewind()?;
            return Ok((spool, arrivals));
        }
        length += count as u64;
        arrivals.push((length, Instant::now()));
        spool.write_all(&buffer[..count])?;
        active.store(true, Ordering::Relaxed);
    }
}

/// Gives when each second was due, and whether the command took them all.
fn feed(
    mut source: Source,
    mut stdin: impl Write,
    seconds: &[Second],
    speed: Speed,
    active: &AtomicBool,
) -> Result<(Vec<Instant>, bool)> {
    let (start, mut due, mut lines_sent) = (Instant::now(), Vec::new(), 0);
    for second in seconds {
        let moment = match speed {
            Speed::Times(factor) => start + Duration::from_secs_f64((second.time - seconds[0].time) as f64 / factor),
            Speed::FlatOut => Instant::now(),
        };
        while let Some(wait) = moment.checked_duration_since(Instant::now()) {
            thread::sleep(wait.min(POLL));
            active.store(true, Ordering::Relaxed);
        }
        due.push(moment);
        while lines_sent < second.last_line && (!source.available().is_empty() || source.fill()?) {
            let mut length = source.available().len();
            for line_end in memchr::memchr_iter(b'\n', source.available()) {
                lines_sent += 1;
                if lines_sent == second.last_line {
                    length = line_end + 1;
                    break;
                }
            }
            match stdin.write_all(source.consume(length)) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok((due, false)),
                result => result?,
            }
            active.store(true, Ordering::Relaxed);
        }
    }
    Ok((due, true))
}
