//! `p4cep watch`

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use p4cep_runtime::bundle::Bundle;
use p4cep_runtime::host::counted;
use p4cep_runtime::live::line::{Inbox, Line};
use p4cep_runtime::live::{key_file, watch};

use super::rows::Rows;
use super::switches::{Switches, require_splittable};
use super::web::Web;

/// Report packets that wait to be decoded, of at most half a kilobyte each.
const BACKLOG: usize = 1 << 16;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  p4cep watch booking --iface veth3\n  p4cep watch booking --switch p4rt://localhost:9559 --web"
)]
pub(super) struct Watch {
    /// The bundle that was loaded
    #[arg(value_name = "DIR")]
    bundle: PathBuf,
    /// An interface that is linked to a switch's report port. The rows of several are merged
    #[arg(long = "iface", value_name = "IF")]
    interfaces: Vec<String>,
    #[command(flatten)]
    switches: Switches,
    /// End when a replay has ended, and not only at Ctrl-C
    #[arg(long)]
    until_end: bool,
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    web: Web,
}

impl Watch {
    pub(super) fn run(self) -> Result<()> {
        let names = self.interfaces.iter().cloned().chain(self.switches.addresses.iter().map(ToString::to_string));
        let names = Vec::from_iter(names);
        ensure!(!names.is_empty(), "say where results arrive, with --iface IF or --switch p4rt://HOST:PORT");
        let bundle = Bundle::open(&self.bundle)?;
        if !self.switches.addresses.is_empty() {
            bundle
                .query
                .require_bmv2("--switch", "name the interface that is linked to the report port with --iface")?;
        }
        require_splittable(&bundle.query, &names)?;
        let (identity, printer) = (bundle.query.program()?.identity, self.rows.printer(&bundle.query)?);
        let mut outlet = self.web.outlet(&bundle.query, printer)?;
        let ((posted, arrivals), mut lines) = (mpsc::sync_channel(BACKLOG), Vec::new());
        let inbox = |line| Inbox { line, arrivals: posted.clone() };
        for interface in &self.interfaces {
            lines.push(Line::interface(interface, key_file::of_bundle(&self.bundle)?, inbox(lines.len()))?);
        }
        for address in &self.switches.addresses {
            let (options, cpu_port) = (self.switches.options(), self.switches.cpu_port);
            let line = Line::p4runtime(address, &options, identity, cpu_port, inbox(lines.len()));
            lines.push(line.with_context(|| format!("cannot watch {address}"))?);
        }
        let (directory, until_end, started) = (&self.bundle, self.until_end, Instant::now());
        let ready = || super::say(format!("watching {}", names.join(", ")));
        let watched = outlet.with(|sink, monitor| {
            let monitor = monitor.map(|it| it as _);
            let watch = watch::Watch { bundle: &bundle, directory, identity, until_end, warn: &super::warn, monitor };
            watch.run(lines, &arrivals, sink, ready)
        })?;
        let rows = counted(watched.summary.rows, "row", "rows");
        let headline = format!("{rows} in {:.1} s", started.elapsed().as_secs_f64());
        let damage = (!watched.troubles.is_empty()).then(|| anyhow!(watched.troubles.join("\nerror: ")));
        self.rows.conclude(&bundle.query, headline, &watched.summary, damage)
    }
}
