//! The command line: one file a command.

mod check;
mod compile;
mod doctor;
mod explain;
mod generate;
mod init;
mod load;
mod log_format;
mod manual;
mod progress;
mod replay;
mod rows;
mod run;
mod status;
mod switches;
mod watch;
mod web;

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use p4cep_compiler::Query;
use p4cep_lang::plan::InputKind;
use p4cep_runtime::run::inputs::Input;
use p4cep_runtime::run::tables::TableData;

/// Compiles click patterns and stream queries to P4, and runs them in a switch.
#[derive(Parser)]
#[command(
    name = "p4cep",
    version,
    after_help = "Examples:\n  p4cep init demo && cd demo\n  p4cep run booking.cep booking.log\n  p4cep explain booking.cep\n\n\
                  Rows go to standard output, and all else to standard error. The exit status is 0 only if no row\n\
                  was lost and no input was refused."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write example queries with sample input
    Init(init::Init),
    /// Compile a query and run it on files or live traffic
    Run(run::Run),
    /// Write a query's bundle: the P4 program, its table entries, a manifest and a resource report
    Gen(generate::Generate),
    /// Check a query, and show the resources that it needs
    #[command(after_help = "Examples:\n  p4cep check booking.cep\n  p4cep check alerts.cep --sample trades.csv")]
    Check(check::Check),
    /// Draw a query's state machines, its operators and its pipeline
    Explain(explain::Explain),
    /// Install a bundle on a running switch, or change its entries in place
    Load(load::Load),
    /// Send captures, logs, record files or generated clicks to a switch
    Replay(replay::Replay),
    /// Print the rows of running switches as they happen
    Watch(watch::Watch),
    /// Show a running switch's counts, its slots in use, and one client's state
    Status(status::Status),
    /// Tell which outside programs were found, and where to get the rest
    Doctor(doctor::Doctor),
    /// Print completions for a shell
    Completions(manual::Completions),
    /// Print the man page
    Man(manual::Manual),
}

pub fn main() -> ExitCode {
    let done = match Arguments::parse().command {
        Command::Init(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Gen(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::Load(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Watch(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Doctor(command) => command.run(),
        Command::Completions(command) => command.run(),
        Command::Man(command) => command.run(),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the rows has all that it wanted.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            say(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Writes a line to standard error, which may be closed.
fn say(line: impl std::fmt::Display) {
    use std::io::Write;
    let _ = progress::aside(|| writeln!(std::io::stderr(), "{line}"));
}

fn warn(line: String) {
    say(format!("warning: {line}"));
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some() && identity(a) == identity(b)
}

fn read_tables(query: &Query, inputs: &mut [Input]) -> anyhow::Result<TableData> {
    let _reading =
        progress::reading("reading tables", inputs.iter_mut().filter(|input| input.kind == InputKind::Table), None);
    TableData::read(query, inputs)
}
