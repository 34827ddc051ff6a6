//! `p4cep run`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};

use super::compile::{Compile, sized_for};
use super::rows::Rows;
use crate::host::counted;
use crate::plan::InputKind;
use crate::run::feed::Feed;
use crate::run::tables::TableData;
use crate::run::{Engine, inputs};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  p4cep run booking.cep capture.pcap\n  tail -f access.log | p4cep run booking.cep -\n  \
                        p4cep run alerts.cep trades.csv limits=limits.csv --on bmv2"
)]
pub struct Run {
    #[command(flatten)]
    compile: Compile,
    /// FILE, NAME=FILE for a named stream or table, or - for standard input
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// What runs the query
    #[arg(long, value_enum, default_value_t)]
    on: Engine,
    /// The most records in one packet
    #[arg(long, default_value_t = u8::MAX, value_parser = clap::value_parser!(u8).range(1..))]
    batch: u8,
    #[command(flatten)]
    rows: Rows,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let text = self.compile.read()?;
        let mut inputs = inputs::bind(&self.inputs, &text.inputs, |kind| kind != InputKind::Table)?;
        let missing = text.inputs.iter().find(|(name, _)| inputs.iter().all(|input| input.name != *name)).cloned();
        let query = text.compile(&mut inputs, false)?;
        if let Some((name, _)) = missing {
            bail!(
                "the query reads `{name}`, and no input was given for it; add {name}=FILE, or {name}=- for standard input"
            );
        }
        let tables = TableData::read(&query, &inputs)?;
        let query = if matches!(self.on, Engine::Bmv2 | Engine::Mininet) { sized_for(query, &tables)? } else { query };
        inputs.retain(|input| input.kind != InputKind::Table);

        let mut feed = Feed { batch: self.batch.into(), ..Feed::of(inputs) };
        if !self.rows.on_terminal() {
            feed.progress = super::progress("{spinner} {human_pos} read, {elapsed}");
        }
        let mut started = Instant::now();
        let ready = || {
            started = Instant::now();
            if std::env::var_os("P4CEP_ANNOUNCE_READY").is_some() {
                super::say("ready");
            }
        };
        let outcome = crate::run::run(&query, self.on, feed, &tables, &mut self.rows.printer(&query)?, ready)?;
        let (read, rows) = (counted(outcome.read, "input", "inputs"), counted(outcome.summary.rows, "row", "rows"));
        let switch = outcome
            .cpu_times
            .map(|times| times.map(|time| time.as_secs_f64()))
            .map(|[switch, own]| format!(", with {switch:.2} s of the switch's CPU and {own:.2} s of p4cep's"))
            .unwrap_or_default();
        let headline = format!("{read} gave {rows} in {:.3} s{switch}", started.elapsed().as_secs_f64());
        self.rows.conclude(&query, headline, &outcome.summary, outcome.damage)
    }
}
