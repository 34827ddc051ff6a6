//! The arguments of every command that talks to running switches.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use p4cep_compiler::Query;
use p4cep_controlplane::{Address, Options, Tls};
use p4cep_lang::plan::InputKind;
use p4cep_runtime::live::split::Split;
use p4cep_runtime::run::inputs::{self, Input};

#[derive(clap::Args)]
pub(super) struct Switches {
    /// thrift://HOST:PORT or p4rt://HOST:PORT. A bare HOST:PORT is Thrift
    #[arg(long = "switch", value_name = "ADDR")]
    pub addresses: Vec<Address>,
    /// P4Runtime: the device
    #[arg(long, default_value_t = 0)]
    device_id: u64,
    /// P4Runtime: the port that simple_switch_grpc was given as --cpu-port
    #[arg(long, default_value_t = 255)]
    pub cpu_port: u16,
    /// P4Runtime: become the primary controller even if another one is
    #[arg(long)]
    take_over: bool,
    /// P4Runtime: use TLS, and trust this certificate authority
    #[arg(long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,
    /// P4Runtime: this client's certificate
    #[arg(long, value_name = "PEM", requires_all = ["tls_ca", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// P4Runtime: the key of that certificate
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Switches {
    pub(super) fn options(&self) -> Options {
        let tls = self.tls_ca.clone().map(|ca| Tls { ca, cert: self.tls_cert.clone(), key: self.tls_key.clone() });
        Options { device_id: self.device_id, tls, take_over: self.take_over, ..Options::default() }
    }
}

/// How the query's keys are spread, if several switches are named. None may be named twice.
pub(super) fn require_splittable(
    query: &Query,
    switches: &[impl PartialEq + std::fmt::Display],
) -> Result<Option<Split>> {
    for (at, switch) in switches.iter().enumerate() {
        ensure!(!switches[..at].contains(switch), "{switch} is named twice");
    }
    (switches.len() > 1).then(|| Split::of(&query.plan)).transpose()
}

/// Reads `NAME=FILE` arguments that may name only tables.
pub(super) fn table_files(arguments: &[PathBuf], known: &[(String, InputKind)]) -> Result<Vec<Input>> {
    let files = inputs::bind(arguments, known, |kind| kind == InputKind::Table)?;
    for file in &files {
        ensure!(file.kind == InputKind::Table, "`{}` is a stream, and only tables take data here", file.name);
    }
    Ok(files)
}
