//! `p4cep load`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use p4cep_controlplane::{Protocol, Switch};
use p4cep_ir::wire::Key;
use p4cep_lang::plan::InputKind;
use p4cep_runtime::bundle::Bundle;
use p4cep_runtime::install::{self, Change, Installation};
use p4cep_runtime::live::key_file;
use p4cep_runtime::live::reports::greet;

use super::switches::{Switches, require_splittable, table_files};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  p4cep load booking --switch localhost:9090\n  p4cep load alerts limits=limits.csv --switch p4rt://localhost:9559"
)]
pub(super) struct Load {
    /// The bundle that `gen` wrote
    #[arg(value_name = "DIR")]
    bundle: PathBuf,
    /// New data for the query's tables, which the bundle then keeps
    #[arg(value_name = "NAME=FILE")]
    tables: Vec<PathBuf>,
    #[command(flatten)]
    switches: Switches,
    /// The port that results leave by [default: the CPU port for P4Runtime, and for Thrift the first from 1 that is not inline]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(..511))]
    report_port: Option<u16>,
    /// Replace a program that is not p4cep's
    #[arg(long)]
    replace: bool,
    /// Clear all state, even if the switch already runs this program
    #[arg(long)]
    fresh: bool,
}

impl Load {
    pub(super) fn run(self) -> Result<()> {
        ensure!(!self.switches.addresses.is_empty(), "say which switch to load, as in --switch localhost:9090");
        let mut bundle = Bundle::open(&self.bundle)?;
        bundle
            .query
            .require_bmv2("`load`", "run the bundle's set_up.py beside the chip, and give table data to `gen`")?;
        require_splittable(&bundle.query, &self.switches.addresses)?;
        let known = indexmap::IndexSet::<_>::from_iter(bundle.query.plan.tables.iter().map(|table| table.file.clone()));
        let known = Vec::from_iter(known.into_iter().map(|name| (name, InputKind::Table)));
        let given = super::read_tables(&bundle.query, &mut table_files(&self.tables, &known)?)?;
        bundle.use_tables(&given);
        let mut installation = Installation::new(&bundle.query, bundle.program()?, &bundle.tables);
        installation.afresh = self.fresh;
        installation.edits = install::edits(&bundle.query.program()?.text, &installation.program.text);
        if let Some(path) = bundle.outdated_p4(&installation.program) {
            super::say(format!(
                "{} is not what this release makes of the query, which is installed in its place; \
                 to keep edits to that file, run `gen` and make them again",
                path.display()
            ));
        }
        let key = key_file::for_loading(&self.bundle)?;
        let mut unsaved = Some(&given);
        let runtime = install::runtime()?;
        let inline = bundle.query.settings.inline;
        let spare_port =
            (1..).find(|&port| inline.is_none_or(|(a, b)| port != a && port != b)).expect("only two are taken");
        for address in &self.switches.addresses {
            let report_port = self.report_port.unwrap_or(if address.protocol == Protocol::Thrift {
                spare_port
            } else {
                self.switches.cpu_port
            });
            let started = Instant::now();
            installation.progress = super::progress::bar("loading {bar:24} {human_pos}/{human_len} entries, {elapsed}");
            let change = runtime.block_on(async {
                let mut switch = Switch::connect(address, &self.switches.options()).await?;
                let change = installation.load(&mut switch, report_port, key, self.replace).await?;
                if matches!(change, Change::Installed | Change::Swapped { .. }) {
                    self.tell_time(&mut switch, &bundle, report_port, key).await;
                }
                anyhow::Ok(change)
            });
            installation.progress.finish_and_clear();
            let what = match change.with_context(|| format!("{address} was not loaded"))? {
                Change::Installed => "installed the program",
                Change::Swapped { early: false } => "swapped in the new program; state starts afresh",
                Change::Swapped { early: true } => {
                    "swapped in the new program, after clearing a load that was left unfinished; state starts afresh"
                }
                Change::Entries => "changed the entries; keys keep their state",
                Change::Nothing => "up to date",
            };
            // At once, because a watcher may be waiting for the data.
            unsaved.take().map_or(Ok(()), |given| bundle.save_tables(given))?;
            super::say(format!(
                "{address}: {what} ({:.2} s). Results leave by port {report_port}.",
                started.elapsed().as_secs_f64()
            ));
        }
        for (table, _) in bundle.query.plan.tables.iter().zip(&bundle.tables.0).filter(|(_, rows)| rows.is_none()) {
            super::say(format!("the table `{}` is empty until it is loaded with {}=FILE", table.name, table.file));
        }
        Ok(())
    }

    /// P4Runtime cannot write registers, so the time goes in a frame. The program is in place whatever comes of it.
    async fn tell_time(&self, switch: &mut Switch, bundle: &Bundle, report_port: u16, key: Key) {
        let Some(client) = switch.p4runtime() else { return };
        let cpu_port = self.switches.cpu_port;
        let cause = match greet(client, &bundle.query.lowered, key, report_port == cpu_port).await {
            Ok(answered) if answered || report_port != cpu_port => return,
            Ok(_) => format!(
                "the switch does not answer by its CPU port, so results cannot leave by it; \
                 start it with `--cpu-port {cpu_port}`, or give --report-port"
            ),
            Err(error) => format!("{error:#}"),
        };
        super::warn(format!("{cause}. The switch learns the time of day when `watch` starts"));
    }
}
