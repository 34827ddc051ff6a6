//! `p4cep status`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use p4cep_controlplane::Switch;
use p4cep_runtime::bundle::Bundle;

use super::switches::Switches;
use crate::status;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  p4cep status booking --switch localhost:9090 --client 10.0.0.7")]
pub(super) struct Status {
    /// The bundle that was loaded
    #[arg(value_name = "DIR")]
    bundle: PathBuf,
    #[command(flatten)]
    switches: Switches,
    /// Show how far this address, or host name of a log, has come in each pattern
    #[arg(long, value_name = "ADDR")]
    client: Option<String>,
}

impl Status {
    pub(super) fn run(self) -> Result<()> {
        ensure!(!self.switches.addresses.is_empty(), "say which switch to ask, as in --switch localhost:9090");
        let query = Bundle::open(&self.bundle)?.query;
        query.require_bmv2("`status`", "read the chip's counters and registers over BF-RT")?;
        let (identity, runtime, mut out) =
            (query.program()?.identity, p4cep_runtime::install::runtime()?, std::io::stdout());
        for address in &self.switches.addresses {
            let sections = runtime.block_on(async {
                let mut switch = Switch::connect(address, &self.switches.options()).await?;
                status::read(&query, identity, &mut switch, self.switches.cpu_port, self.client.as_deref()).await
            });
            let sections = sections.with_context(|| format!("cannot read {address}"))?;
            writeln!(out, "{address}: program {identity:08x}")?;
            for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
                let width = lines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
                writeln!(out, "  {title}")?;
                lines.iter().try_for_each(|(name, value)| writeln!(out, "    {name:width$}  {value}"))?;
            }
        }
        Ok(())
    }
}
