//! A directory, a network, switches in it, and p4cep's commands.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use p4cep_controlplane::testing::{Setup, TestSwitch, in_own_network};
use p4cep_controlplane::{Protocol, toolchain};
use p4cep_io::link::Sender;
use p4cep_ir::wire::Key;
use p4cep_runtime::live::key_file;

pub const P4CEP: &str = env!("CARGO_BIN_EXE_p4cep-under-test");
pub const BOOKING: &str = include_str!("../../../workloads/clicks/booking.cep");
/// Only keeps a broken test from hanging.
pub const DEADLINE: Duration = Duration::from_secs(120);

pub struct Lab {
    directory: tempfile::TempDir,
    next: Cell<u32>,
}

/// A switch with three ports. Over Thrift, results leave by port 1 unless that is inline.
pub struct Bench {
    pub process: TestSwitch,
    pub ports: [String; 3],
    /// The far end of each port's link.
    pub links: [String; 3],
    /// The options that name it: to `load` and `status`, to `replay`, and to `watch`.
    pub control: String,
    pub input: String,
    pub reports: String,
}

pub struct Job {
    child: Child,
    outputs: [PathBuf; 2],
}

pub struct Done {
    pub succeeded: bool,
    pub out: String,
    pub err: String,
}

/// Keeps the threads that serve a test going until it ends, even by a panic.
#[derive(Default)]
pub struct Running(AtomicBool);

pub struct StopOnDrop<'a>(&'a Running);

impl Running {
    pub fn goes_on(&self) -> bool {
        !self.0.load(Ordering::Relaxed)
    }

    pub fn until_dropped(&self) -> StopOnDrop<'_> {
        StopOnDrop(self)
    }
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < DEADLINE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn system(line: &str) {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
}

pub fn send(interface: &str, frames: &[Vec<u8>]) {
    let mut sender = Sender::open(interface).unwrap();
    frames.iter().try_for_each(|frame| sender.send(frame)).and_then(|()| sender.flush()).unwrap();
}

impl Lab {
    /// For a test that needs no interface.
    pub fn offline() -> Self {
        let lab = Self { directory: tempfile::tempdir().unwrap(), next: Cell::new(0) };
        lab.write("booking.cep", BOOKING);
        lab
    }

    pub fn with(switches: &[&str], test: impl FnOnce(&Self)) {
        let compiler = switches.first().map(|_| toolchain::P4C);
        if toolchain::available(&[switches, compiler.as_slice(), &["ip", "ethtool"]].concat()) && in_own_network() {
            test(&Self::offline());
        }
    }

    fn number(&self) -> u32 {
        self.next.replace(self.next.get() + 1)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Of a bundle that has been loaded.
    pub fn key(&self, bundle: &str) -> Key {
        read(&self.path(bundle).join(key_file::FILE_NAME)).parse().unwrap()
    }

    /// A veth pair that carries nothing of the kernel's own.
    pub fn link(&self, mtu: u32) -> [String; 2] {
        let ends = ["near", "far"].map(|end| format!("{end}{}", self.number()));
        system(&format!("ip link add {} type veth peer name {}", ends[0], ends[1]));
        for end in &ends {
            // It fails only where the kernel has no IPv6, which is as quiet.
            let _ = fs::write(format!("/proc/sys/net/ipv6/conf/{end}/disable_ipv6"), "1");
            // With these on, libpcap has room for 30 frames.
            system(&format!("ethtool -K {end} tso off gso off gro off"));
            system(&format!("ip link set {end} mtu {mtu} up"));
        }
        ends
    }

    pub fn switch(&self, protocol: Protocol) -> Bench {
        self.switch_with_mtu(protocol, 1500)
    }

    pub fn switch_with_mtu(&self, protocol: Protocol, mtu: u32) -> Bench {
        let links = [(); 3].map(|()| self.link(mtu));
        let ports = links.clone().map(|[near, _]| near);
        let interfaces = (0..).zip(ports.clone()).collect();
        let process = Setup { interfaces, ..Setup::new(protocol) }.start().unwrap();
        let (links, control) = (links.map(|[_, far]| far), format!("--switch {}", process.address));
        let reports = if protocol == Protocol::Thrift { format!("--iface {}", links[1]) } else { control.clone() };
        Bench { process, input: format!("--iface {}", links[0]), ports, links, control, reports }
    }

    pub fn start(&self, arguments: &str) -> Job {
        self.start_with(&[], arguments)
    }

    /// The lab's directory is the home, unless these variables say otherwise.
    pub fn start_with(&self, variables: &[(&str, &str)], arguments: &str) -> Job {
        let outputs = ["out", "err"].map(|stream| self.path(&format!("{}.{stream}", self.number())));
        let mut command = Command::new(P4CEP);
        command.env("HOME", self.directory.path()).env_remove("SUDO_UID").env_remove(key_file::VARIABLE);
        command.env("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")).envs(variables.to_vec());
        command.args(arguments.split(' ')).current_dir(self.directory.path());
        command.stdout(File::create(&outputs[0]).unwrap()).stderr(File::create(&outputs[1]).unwrap());
        Job { child: command.spawn().unwrap(), outputs }
    }

    pub fn run(&self, arguments: &str) -> Done {
        self.start(arguments).finish().success()
    }

    pub fn fails(&self, arguments: &str, cause: &str) {
        self.start(arguments).finish().failure(cause);
    }

    /// Returns when the watch has heard from every switch.
    pub fn watch(&self, arguments: &str) -> Job {
        self.start(&format!("watch {arguments}")).having_said("watching")
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

impl Job {
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn having_said(mut self, text: &str) -> Self {
        wait_until(text, || !self.is_running() || read(&self.outputs[1]).contains(text));
        assert!(read(&self.outputs[1]).contains(text), "{}", read(&self.outputs[1]));
        self
    }

    pub fn having_written(mut self, rows: usize) -> Self {
        wait_until("rows", || !self.is_running() || read(&self.outputs[0]).lines().count() >= rows);
        self
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id())).status().unwrap().success()
        );
    }

    pub fn interrupt(self) -> Done {
        self.signal("INT");
        self.finish()
    }

    pub fn finish(mut self) -> Done {
        wait_until("a command to end", || !self.is_running());
        Done {
            succeeded: self.child.wait().unwrap().success(),
            out: read(&self.outputs[0]),
            err: read(&self.outputs[1]),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Done {
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.succeeded, "{}", self.err);
        self
    }

    #[track_caller]
    pub fn failure(self, cause: &str) {
        assert!(!self.succeeded && self.err.contains(cause) && !self.err.contains("panicked"), "{}", self.err);
    }

    #[track_caller]
    pub fn said(self, text: &str) {
        assert!(self.err.contains(text), "{}", self.err);
    }

    /// Sorted, and at least one.
    #[track_caller]
    pub fn rows(&self) -> Vec<&str> {
        let mut rows = Vec::from_iter(self.out.lines());
        assert!(!rows.is_empty(), "no rows: {}", self.err);
        rows.sort_unstable();
        rows
    }
}

/// An access log in which one client asks for these pages.
pub fn visits(client: &str, pages: &[&str]) -> String {
    let line = |page| format!("{client} - - [14/Mar/2026:09:00:00 +0000] \"GET /{page}.html HTTP/1.1\" 200 1\n");
    pages.iter().map(line).collect()
}
