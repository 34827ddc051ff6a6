//! For tests that need a switch at an address, as users start one.

use super::process::Owner;
use super::{Process, STARTUP, die_with_thread, inherit, memory_file, path_of, sandbox};
use crate::{Address, Compiled, Error, Protocol, Result, toolchain};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

pub const CPU_PORT: u16 = 255;
const INSIDE: &str = "P4CEP_TEST_IN_OWN_NETWORK";

/// Begin a test with `if !in_own_network() { return; }`. The test is run again in a child process that is root of its
/// own network, where this gives true. Here it gives false once the child has passed.
///
/// # Panics
/// If the child fails, or when not called on the test's own thread.
pub fn in_own_network() -> bool {
    if env::var_os(INSIDE).is_some() {
        return true;
    }
    let current = thread::current();
    let test = current.name().expect("the harness names a thread after its test");
    let mut command = Command::new(env::current_exe().expect("the test program has a path"));
    command.args([test, "--exact", "--include-ignored", "--nocapture"]).env(INSIDE, "1");
    sandbox::isolate(&mut command);
    die_with_thread(&mut command);
    let output = command.output().expect("a network namespace needs root or unprivileged user namespaces");
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
    eprint!("{stderr}");
    false
}

/// How to start a switch. `Setup::new` gives an empty one that allows swapping.
#[derive(Clone)]
pub struct Setup<'a> {
    /// Thrift is simple_switch. P4Runtime is simple_switch_grpc, with `CPU_PORT`.
    pub protocol: Protocol,
    pub program: Option<&'a Compiled>,
    pub enable_swap: bool,
    /// Ports and the interfaces behind them.
    pub interfaces: Vec<(u16, String)>,
    pub tls: Option<ServerTls>,
}

/// PEM files.
#[derive(Clone)]
pub struct ServerTls {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// If given, clients need a certificate from this authority.
    pub client_ca: Option<PathBuf>,
}

impl Setup<'_> {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, program: None, enable_swap: true, interfaces: Vec::new(), tls: None }
    }

    /// The name of the switch's program, for [`toolchain::available`].
    pub fn executable(&self) -> &'static str {
        if self.protocol == Protocol::Thrift { "simple_switch" } else { "simple_switch_grpc" }
    }

    /// Returns when the switch listens. BMv2 listens on every interface, so this refuses to run outside
    /// [`in_own_network`] or [`rerun_in_own_network`].
    pub fn start(&self) -> Result<TestSwitch> {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(9090);
        if env::var_os(INSIDE).is_none() {
            return Err(Error::Invalid("a test switch must be started inside `in_own_network`".into()));
        }
        let port = NEXT_PORT.fetch_add(2, Ordering::Relaxed);
        let address = Address { protocol: self.protocol, host: Ipv4Addr::LOCALHOST.to_string(), port };
        let mut command = Command::new(toolchain::find(self.executable())?);
        command.args(["--notifications-addr", "inproc://notifications", "--log-console", "-L", "warn"]);
        for (port, interface) in &self.interfaces {
            command.arg("-i").arg(format!("{port}@{interface}"));
        }
        let json = self.program.map(|compiled| memory_file(compiled.json.as_bytes())).transpose()?;
        json.iter().for_each(|json| inherit(&mut command, json));
        command.arg(json.as_ref().map_or("--no-p4".into(), path_of));
        // simple_switch_grpc may have been built with Thrift too.
        let thrift_port = if self.protocol == Protocol::Thrift { port } else { port + 1 };
        command.args(["--thrift-port", &thrift_port.to_string(), "--"]);
        self.add_target_options(&mut command, &address);

        let process = Process::spawn(self.executable(), command)?;
        let start = Instant::now();
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            if let Some(death) = process.death_within(Duration::from_millis(5)) {
                return Err(death);
            }
            if start.elapsed() > STARTUP {
                return Err(process.trouble("did not open its port"));
            }
        }
        Ok(TestSwitch { address, process: Owner(process) })
    }

    fn add_target_options(&self, command: &mut Command, address: &Address) {
        if self.protocol == Protocol::Thrift {
            command.args(self.enable_swap.then_some("--enable-swap"));
            return;
        }
        command.args(["--grpc-server-addr", &address.authority(), "--cpu-port", &CPU_PORT.to_string()]);
        command.args((!self.enable_swap).then_some("--disable-swap"));
        let Some(ServerTls { cert, key, client_ca }) = &self.tls else { return };
        command.args(["--grpc-server-ssl", "--grpc-server-cert"]).arg(cert).arg("--grpc-server-key").arg(key);
        if let Some(ca) = client_ca {
            command.args(["--grpc-server-with-client-auth", "--grpc-server-cacert"]).arg(ca);
        }
    }
}

/// For a benchmark's `main`: returns only in a copy of this program that has a network of its own.
pub fn rerun_in_own_network() -> Result<()> {
    use crate::error::Doing;
    if env::var_os(INSIDE).is_some() {
        return Ok(());
    }
    let mut command = Command::new(env::current_exe().doing("find this program")?);
    command.args(env::args_os().skip(1)).env(INSIDE, "1");
    sandbox::isolate(&mut command);
    die_with_thread(&mut command);
    std::process::exit(command.status().doing("enter a network namespace")?.code().unwrap_or(1))
}

/// Killed when dropped.
pub struct TestSwitch {
    pub address: Address,
    process: Owner,
}

impl TestSwitch {
    pub fn pid(&self) -> u32 {
        self.process.0.pid()
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        super::process::cpu_time(self.pid())
    }

    /// Returns when the switch has gone.
    pub fn kill(&self) {
        self.process.0.kill();
    }

    /// Returns when the switch has stopped, with its connections left open.
    pub fn freeze(&self) {
        let pid = Pid::from_raw(self.pid() as i32);
        let _ = kill(pid, Signal::SIGSTOP);
        let _ = waitid(Id::Pid(pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
    }
}
