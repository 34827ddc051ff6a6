//! `p4cep doctor`

use std::fmt::Write as _;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use p4cep_controlplane::toolchain::{self, NAMESPACES, P4C};

use crate::explain::{printable, shortened};

/// Each with the option that prints its version, if it has one.
const PROGRAMS: [(&str, Option<&str>); 11] = [
    (P4C, Some("--version")),
    ("simple_switch", Some("--version")),
    ("simple_switch_grpc", Some("--version")),
    ("mn", Some("--version")),
    ("mnexec", Some("-v")),
    ("unshare", Some("--version")),
    ("nsenter", Some("--version")),
    ("ip", Some("-V")),
    ("ethtool", Some("--version")),
    ("p4c-barefoot", Some("--version")),
    ("bfas", None),
];

const USES: [(&str, &[&str]); 6] = [
    ("run, gen, check, explain, replay, watch and status", &[]),
    ("run --on bmv2", &[P4C, "simple_switch", NAMESPACES]),
    ("run --on mininet", &[P4C, "simple_switch", "mn", "mnexec", "unshare", "nsenter", "ip", "ethtool", NAMESPACES]),
    ("load", &[P4C]),
    ("starting a switch that speaks P4Runtime", &["simple_switch_grpc"]),
    ("compiling and assembling the P4 for Tofino", &["p4c-barefoot", "bfas"]),
];

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  p4cep doctor")]
pub(super) struct Doctor {}

/// Mininet also looks among the administrator's programs.
fn find(name: &str) -> Option<PathBuf> {
    let elsewhere = ["/usr/sbin/", "/sbin/"].into_iter().filter(|_| ["ip", "ethtool"].contains(&name));
    [""].into_iter().chain(elsewhere).find_map(|directory| toolchain::find(&format!("{directory}{name}")).ok())
}

/// The first line that has a number, or else why the program cannot be used.
async fn version(path: &Path, option: &str) -> Result<String, String> {
    let mut command = tokio::process::Command::new(path);
    let running = command.arg(option).stdin(Stdio::null()).kill_on_drop(true).output();
    let answer = tokio::time::timeout(PATIENCE, running).await.map_err(|_| "it does not answer")?;
    let output = answer.map_err(|error| error.to_string())?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if !output.status.success() {
        return Err(shortened(said.lines().last().unwrap_or(&output.status.to_string()), 200));
    }
    let has_number = |line: &&str| line.split(' ').any(|word| word.contains('.') && word.contains(char::is_numeric));
    Ok(shortened(said.lines().find(has_number).unwrap_or_default().trim(), 60))
}

impl Doctor {
    pub(super) fn run(self) -> Result<()> {
        let (runtime, mut usable) = (p4cep_runtime::install::runtime()?, Vec::new());
        let (mut text, mut remedies) = (String::from("Programs\n"), indexmap::IndexMap::<_, Vec<_>>::new());
        for (name, option) in PROGRAMS {
            let found = find(name).map(|path| {
                let version = option.map_or(Ok(String::new()), |option| runtime.block_on(version(&path, option)));
                (printable(&path.to_string_lossy()), version)
            });
            let line = match &found {
                Some((path, Ok(version))) => format!("  found    {name:18}  {path}  {version}"),
                Some((path, Err(cause))) => format!("  broken   {name:18}  {path}  {cause}"),
                None => format!("  missing  {name}"),
            };
            writeln!(text, "{}", line.trim_end())?;
            match found {
                Some((_, Ok(_))) => usable.push(name),
                _ => remedies.entry(toolchain::remedy(name)).or_default().push(name),
            }
        }
        match p4cep_controlplane::try_isolating() {
            Ok(()) => usable.push(NAMESPACES),
            Err(cause) => {
                writeln!(text, "  refused  {NAMESPACES}  {cause}")?;
                remedies.insert(toolchain::remedy(NAMESPACES), vec![NAMESPACES]);
            }
        }
        text += "\nUses\n";
        for (what, needs) in USES {
            match &Vec::from_iter(needs.iter().copied().filter(|name| !usable.contains(name)))[..] {
                [] => writeln!(text, "  ready    {what}")?,
                lacking => writeln!(text, "  no       {what}: needs {}", lacking.join(", "))?,
            }
        }
        text += if remedies.is_empty() { "" } else { "\nWhere to get the rest\n" };
        for (remedy, names) in remedies {
            writeln!(text, "  {}\n    {remedy}", names.join(", "))?;
        }
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}
