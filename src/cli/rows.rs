//! The arguments of every command that prints rows, and how such a command ends.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, bail};
use p4cep_compiler::Query;
use p4cep_runtime::host::Summary;
use p4cep_runtime::output::{Destination, Format, Printer};

#[derive(clap::Args)]
pub(super) struct Rows {
    /// How rows are written [default: table on a terminal, otherwise jsonl]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write each stream, and each value of a decoupled one, to a file of its own in this new directory
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Leave out the closing summary
    #[arg(short, long)]
    quiet: bool,
}

impl Rows {
    fn on_terminal(&self) -> bool {
        self.output_dir.is_none() && std::io::stdout().is_terminal()
    }

    pub(super) fn printer(&self, query: &Query) -> Result<Printer> {
        let format = self.format.unwrap_or(if self.on_terminal() { Format::Table } else { Format::Jsonl });
        let destination = match &self.output_dir {
            Some(directory) => Destination::Directory(directory.clone()),
            None if self.on_terminal() => Destination::Stream(Box::new(super::progress::Aside(std::io::stdout()))),
            None => Destination::Stream(Box::new(std::io::stdout())),
        };
        Ok(Printer::new(&query.plan, format, destination)?)
    }

    /// Prints the summary. It fails if any row was lost, or if `damage` ended the input.
    pub(super) fn conclude(
        &self,
        query: &Query,
        headline: String,
        summary: &Summary,
        damage: Option<anyhow::Error>,
    ) -> Result<()> {
        if !self.quiet {
            super::say(headline);
            summary.counts(&query.plan).into_iter().for_each(|line| super::say(format!("  {line}")));
        }
        let mut losses = summary.losses(query);
        losses.extend(damage.map(|damage| format!("{damage:#}")));
        if !losses.is_empty() {
            bail!(losses.join("\nerror: "));
        }
        Ok(())
    }
}
