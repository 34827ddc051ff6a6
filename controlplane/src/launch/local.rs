//! A private simple_switch that reads and writes pipes.

use super::frames::{Inlet, Outlet};
use super::pcap_pipe::{PcapReader, PcapWriter, file_header};
use super::process::{Owner, cpu_time};
use super::sandbox::{self, SCRATCH};
use super::{FrameReceiver, FrameSender, PORTS, connect_inside, inherit, memory_file, path_of, switch_arguments};
use crate::{Compiled, Result, Switch, toolchain};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

/// A simple_switch that nothing else can reach, with frames in and out that are never lost. It ends when this value is
/// dropped or this process ends, however that happens.
///
/// Frames go in on port 0 only: BMv2 reads none until each of its inputs has a frame or has ended.
pub struct LocalSwitch {
    pub switch: Switch,
    pub sender: FrameSender,
    pub receiver: FrameReceiver,
    process: Owner,
}

impl LocalSwitch {
    /// The program is running, with empty tables, when this returns.
    pub async fn start(compiled: &Compiled) -> Result<Self> {
        let mut command = Command::new(toolchain::find("simple_switch")?);
        sandbox::isolate(&mut command);
        let (json, no_frames) = (memory_file(compiled.json.as_bytes())?, memory_file(&file_header())?);
        let input = PcapWriter::new()?;
        let outputs = (0..PORTS).map(|_| PcapReader::new()).collect::<Result<Vec<_>>>()?;
        command.args(["--use-files", "0"]);
        for (port, output) in outputs.iter().enumerate() {
            command.arg("-i").arg(format!("{port}@{SCRATCH}/{port}"));
            let frames = if port == 0 { input.switch_end.as_raw_fd() } else { no_frames.as_raw_fd() };
            provide(&mut command, &frames, format!("{SCRATCH}/{port}_in.pcap"));
            provide(&mut command, &output.switch_end, format!("{SCRATCH}/{port}_out.pcap"));
        }
        inherit(&mut command, &json);
        command.args(switch_arguments(&json));

        let (process, sockets) = sandbox::spawn("simple_switch", command)?;
        Ok(Self {
            switch: connect_inside(&process, sockets).await?,
            sender: FrameSender { process: process.clone(), inlets: vec![Inlet::Pipe(input)] },
            receiver: FrameReceiver::new(process.clone(), outputs.into_iter().map(Outlet::Pipe).collect()),
            process: Owner(process),
        })
    }

    pub fn pid(&self) -> u32 {
        self.process.0.pid()
    }

    /// The user and system time that the switch has used so far.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.process.0.require_alive()?;
        cpu_time(self.pid())
    }
}

/// Makes `file` appear at `path` for the child.
fn provide(command: &mut Command, file: &impl AsRawFd, path: String) {
    inherit(command, file);
    let target = path_of(file);
    // SAFETY: one system call, and nix keeps short paths on the stack.
    unsafe { command.pre_exec(move || Ok(nix::unistd::symlinkat(&*target, nix::fcntl::AT_FDCWD, &*path)?)) };
}
