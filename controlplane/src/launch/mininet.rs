//! A private simple_switch in a Mininet network, with real interfaces.

use super::frames::{INTERFACE_LENGTHS, Inlet, MTU, Outlet};
use super::process::cpu_time;
use super::{
    FrameReceiver, FrameSender, PORTS, Process, STALL, STARTUP, connect_inside, inherit, memory_file, sandbox,
    switch_arguments,
};
use crate::error::Doing;
use crate::{Compiled, Error, Result, Switch, toolchain};
use nix::poll::PollFlags;
use nix::sys::socket::{Shutdown, shutdown};
use p4cep_link::PacketSocket;
use std::env;
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

/// The interpreter that Debian's package installs its module for.
const PYTHON: &str = "/usr/bin/python3";
/// Debian keeps ethtool and ifconfig off the PATH of ordinary users.
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// A simple_switch with a host on each port, all in namespaces of their own. Port `n` has host `hn`, with the interface
/// `hn-eth0` and the address 10.0.0.`n + 1`. All of it ends when this value is dropped or this process ends.
pub struct Mininet {
    pub switch: Switch,
    /// Sends from the hosts. It has no back-pressure: see [`Self::FRAMES_IN_FLIGHT`].
    pub sender: FrameSender,
    /// Receives at the hosts.
    pub receiver: FrameReceiver,
    driver: Driver,
    switch_pid: u32,
    host_pids: Vec<u32>,
}

struct Driver {
    process: Arc<Process>,
    channel: OwnedFd,
}

impl Mininet {
    /// How many frames, of any length, a port holds for the switch. libpcap divides its 2 MiB into slots of the MTU,
    /// and drops silently when they are full.
    pub const FRAMES_IN_FLIGHT: usize = 30;
    pub const LONGEST_FRAME: usize = *INTERFACE_LENGTHS.end();

    /// The program is running, with empty tables, when this returns.
    pub async fn start(compiled: &Compiled) -> Result<Self> {
        let simple_switch = toolchain::find("simple_switch")?;
        toolchain::find("mnexec")?;
        let (json, (channel, drivers_end)) = (memory_file(compiled.json.as_bytes())?, sandbox::channel()?);
        let mut path = env::var_os("PATH").unwrap_or_default();
        path.push(format!(":{SYSTEM_PATH}"));

        let mut command = Command::new(toolchain::find("unshare")?);
        command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).env("PATH", path);
        command.args([PYTHON, "-I", "-B", "-c", include_str!("mininet.py")]);
        command.args([drivers_end.as_raw_fd().to_string(), PORTS.to_string(), MTU.to_string()]);
        command.arg(simple_switch).args(switch_arguments(&json));
        sandbox::isolate(&mut command);
        inherit(&mut command, &json);
        inherit(&mut command, &drivers_end);
        let (process, sockets) = sandbox::spawn("Mininet", command)?;
        drop(drivers_end);

        let driver = Driver { process: process.clone(), channel };
        let (mut host_pids, mut inlets, mut outlets) = (Vec::new(), Vec::new(), Vec::new());
        let switch_pid = loop {
            let (pid, socket) = driver.next_report().await?;
            let Some(socket) = socket else { break pid };
            let socket = Arc::new(PacketSocket::adopt(socket, MTU).doing("set up a packet socket")?);
            host_pids.push(pid);
            inlets.push(Inlet::Interface(socket.clone()));
            outlets.push(Outlet::Interface(socket, Vec::new()));
        };
        Ok(Self {
            switch: connect_inside(&process, sockets).await?,
            sender: FrameSender { process: process.clone(), inlets },
            receiver: FrameReceiver::new(process, outlets),
            driver,
            switch_pid,
            host_pids,
        })
    }

    /// That of simple_switch.
    pub fn pid(&self) -> u32 {
        self.switch_pid
    }

    /// The user and system time that the switch has used so far.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.driver.process.require_alive()?;
        cpu_time(self.switch_pid)
    }

    /// A command that runs on the host at `port`, and ends with the network.
    pub fn host_command(&self, port: u16, program: impl AsRef<OsStr>) -> Result<Command> {
        self.driver.process.require_alive()?;
        let host = self.host_pids.get(usize::from(port));
        let host = host.ok_or_else(|| Error::Invalid(format!("the switch has no host on port {port}")))?;
        let mut command = Command::new(toolchain::find("nsenter")?);
        command.args(["--target", &host.to_string(), "--net", "--pid"]);
        let user_namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/user")).ok();
        if user_namespace("self") != user_namespace(&host.to_string()) {
            command.args(["--user", "--preserve-credentials"]);
        }
        command.arg("--").arg(program);
        Ok(command)
    }
}

impl Driver {
    /// A host's pid and socket for each port, then the switch's pid.
    async fn next_report(&self) -> Result<(u32, Option<OwnedFd>)> {
        let (process, channel) = (self.process.clone(), self.channel.try_clone().doing("copy a socket")?);
        let wait = move || {
            if !process.wait_for(&[channel.as_fd()], PollFlags::POLLIN, STARTUP)?.is_empty()
                && let report @ (1.., _) = sandbox::receive(&channel)?
            {
                return Ok(report);
            }
            Err(process.death_within(Duration::from_secs(1)).unwrap_or_else(|| process.trouble("did not start")))
        };
        tokio::task::spawn_blocking(wait).await.doing("wait for Mininet")?
    }
}

impl Drop for Driver {
    /// Asked to leave, the driver is reaped only after every process in its namespace. Killing would not wait for them.
    fn drop(&mut self) {
        let _ = shutdown(self.channel.as_raw_fd(), Shutdown::Both);
        self.process.death_within(STALL);
        self.process.kill();
    }
}
