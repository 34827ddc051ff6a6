//! Generates Linear Road inputs, answers them by the plain rules, and holds a command to those answers.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use p4cep_io::source::{Next, Source};
use p4cep_workloads::linear_road::check::check;
use p4cep_workloads::linear_road::drive::{ANNOUNCE_READY, Schedule, Settings, Speed, drive};
use p4cep_workloads::linear_road::generate::Scenario;
use p4cep_workloads::linear_road::history::History;
use p4cep_workloads::linear_road::rules::Rules;
use p4cep_workloads::linear_road::trace::Trace;

/// The Linear Road benchmark
#[derive(Parser)]
enum Job {
    /// Writes trace.dat, toll-history.dat and segment-history.dat
    Generate(Generate),
    /// Prints the right answers as JSON Lines
    Answers(Inputs),
    /// Feeds a trace to a command, checks its answers and their deadlines, and rates it
    Run(Run),
}

#[derive(Args)]
struct Generate {
    /// The folder to write to
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    scenario: Scenario,
    /// Writes toll history only for the vehicles that ask for it
    #[arg(long)]
    askers_only: bool,
}

#[derive(Args)]
struct Inputs {
    /// The trace; `answers` also takes - for standard input
    trace: PathBuf,
    /// Rows of VID,Day,XWay,Toll; none if left out
    #[arg(long, value_name = "FILE")]
    toll_history: Option<PathBuf>,
    /// Rows of Day,Min,XWay,Dir,Seg,Lav,Cnt,Toll; none if left out
    #[arg(long, value_name = "FILE")]
    segment_history: Option<PathBuf>,
}

#[derive(Args)]
struct Run {
    #[command(flatten)]
    inputs: Inputs,
    /// A multiple of the recorded speed, which divides the deadlines, or max
    #[arg(long, default_value = "1")]
    speed: Speed,
    /// Writes the benchmark's answer rows
    ///
    /// They are 0,VID,Time,Emit,Lav,Toll; 1,Time,Emit,XWay,Seg,Dir,VID; 2,Time,Emit,ResultTime,QID,Balance;
    /// 3,Time,Emit,QID,Spent; and 4,Time,Emit,QID,Seconds,Toll. Emit is in whole seconds of the trace's time.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Prints the report as JSON
    #[arg(long)]
    json: bool,
    /// How long to wait for the word "ready" on the command's standard error; P4CEP_ANNOUNCE_READY=1 asks for it
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    ready_wait: u32,
    /// Stops a command that neither reads, prints nor ends for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    patience: u32,
    /// Reads the trace on standard input and prints JSON Lines
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn write_file<T>(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<T>) -> Result<T> {
    let attempt = || {
        let mut out = BufWriter::with_capacity(1 << 16, File::create(path)?);
        let result = write(&mut out)?;
        out.flush().map(|()| result)
    };
    attempt().with_context(|| path.display().to_string())
}

fn generate(Generate { output, scenario, askers_only }: Generate) -> Result<()> {
    fs::create_dir_all(&output).with_context(|| output.display().to_string())?;
    let written = write_file(&output.join("trace.dat"), |out| scenario.write_trace(out))?;
    let vehicles = (0..written.vehicles).filter(|vid| !askers_only || written.askers.contains(vid));
    write_file(&output.join("toll-history.dat"), |out| scenario.write_toll_history(vehicles, out))?;
    write_file(&output.join("segment-history.dat"), |out| scenario.write_segment_history(out))?;
    eprintln!("{} rows from {} vehicles in {}", written.rows, written.vehicles, output.display());
    Ok(())
}

impl Inputs {
    fn rules(&self) -> Result<Rules> {
        let mut history = History::default();
        if let Some(path) = &self.toll_history {
            history.load_tolls(Source::open(path)?)?;
        }
        if let Some(path) = &self.segment_history {
            history.load_segments(Source::open(path)?)?;
        }
        Ok(Rules::new(history))
    }

    fn trace(&self) -> Result<Trace> {
        Ok(Trace::new(Source::open(&self.trace)?)?)
    }
}

fn answers(inputs: Inputs) -> Result<()> {
    let mut rules = inputs.rules()?;
    if std::env::var_os(ANNOUNCE_READY).is_some_and(|value| value == "1") {
        eprintln!("ready");
    }
    let (mut trace, mut answers) = (inputs.trace()?, Vec::new());
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    loop {
        match trace.read()? {
            Next::Item(event) => {
                rules.step(event, &mut answers).map_err(|cause| trace.error(&cause))?;
                answers.drain(..).try_for_each(|answer| answer.write_json(&mut out))?;
            }
            Next::Waiting => out.flush()?,
            Next::End => return Ok(out.flush()?),
        }
    }
}

fn run(options: Run) -> Result<ExitCode> {
    let Run { inputs, speed, .. } = options;
    let name = inputs.trace.display();
    ensure!(inputs.trace.is_file(), "{name}: no such file; the trace is read more than once, so it cannot be a pipe");
    // All that can be refused is opened first, since a run may take three hours.
    let (rules, schedule) = (inputs.rules()?, Schedule::of(&inputs.trace)?);
    let mut rows: BufWriter<Box<dyn Write>> = BufWriter::new(match &options.output {
        Some(path) => Box::new(File::create(path).with_context(|| path.display().to_string())?),
        None => Box::new(io::sink()),
    });
    let [ready_wait, patience] = [options.ready_wait, options.patience].map(|count| Duration::from_secs(count.into()));
    let mut command = Command::new(&options.command[0]);
    let settings = Settings { speed, ready_wait, patience };
    let recording = drive(command.args(&options.command[1..]), &inputs.trace, &schedule, &settings)?;
    if !recording.announced_ready {
        eprintln!("The command did not say that it was ready, so its start-up may count as latency.");
    }
    let report = check(recording, &schedule, speed, inputs.trace()?, rules, &mut rows)?;
    rows.flush()?;
    let text = if options.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    io::stdout().write_all(text.as_bytes())?;
    Ok(if report.rating.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn main() -> ExitCode {
    let result = match Job::parse() {
        Job::Generate(options) => generate(options).map(|()| ExitCode::SUCCESS),
        Job::Answers(inputs) => answers(inputs).map(|()| ExitCode::SUCCESS),
        Job::Run(options) => run(options),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
