//! Live traffic and running switches: sending input, and hearing what comes of it.

mod follower;
pub mod interrupt;
pub mod key_file;
pub mod line;
pub mod listen;
pub mod monitor;
mod names;
pub mod occupancy;
pub mod poller;
mod receipts;
pub mod replay;
pub mod reports;
mod silence;
pub mod split;
pub mod watch;

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use p4cep_compiler::emit::MARK;
use p4cep_compiler::lower::Settings;
use p4cep_controlplane::Switch;
use p4cep_ir::wire::RECORD_PORT;

use crate::host::counted;
use crate::install::settings_in;

/// How long a switch may leave a frame unanswered.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn drops(frames: u64) -> String {
    format!("the kernel dropped {} that p4cep did not read in time", counted(frames, "frame", "frames"))
}

fn unknown_layouts() -> String {
    format!(
        "packets to UDP port {RECORD_PORT} with no layout of this query's are passed over; \
         if they are records, their sender needs the current manifest"
    )
}

fn utc_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// An argument that tells the answer to our frame from answers to other processes. The switch keeps 63 bits.
fn nonce() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), utc_nanos()) >> 1
}

/// The switch's settings. It is an error if it does not run the program with this identity.
pub async fn require_program(switch: &mut Switch, identity: u32) -> Result<Settings> {
    let table = format!("{MARK}{identity:08x}");
    let tables = switch.running().await?.map(|running| running.tables).unwrap_or_default();
    if !tables.contains(&table) {
        let found = match tables.iter().find_map(|table| table.strip_prefix(MARK)) {
            Some(other) => format!("the program {other}, and the bundle holds {identity:08x}"),
            None if tables.is_empty() => "no program".into(),
            None => "a program that is not p4cep's".into(),
        };
        bail!("it runs {found}; install the bundle with `p4cep load`");
    }
    match settings_in(switch, &table).await? {
        Some(settings) => Ok(settings),
        None => bail!("its tables have not been filled; run `p4cep load`"),
    }
}
