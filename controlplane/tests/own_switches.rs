//! p4c, and the switches that the crate starts itself.

mod common;

use p4cep_controlplane::toolchain::{self, P4C, available};
use p4cep_controlplane::{Compiled, FrameReceiver, FrameSender, LocalSwitch, Mininet};

use common::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

const LOCAL: &[&str] = &[P4C, "simple_switch"];
const MININET: &[&str] = &[P4C, "simple_switch", "mnexec"];

fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

fn numbered(number: u16, length: usize) -> Vec<u8> {
    let mut frame = probe(FORWARD, number, 0, 0);
    frame.extend((frame.len()..length).map(|at| at as u8));
    frame
}

#[track_caller]
fn expect_forwarded(receiver: &mut FrameReceiver, mut sent: Vec<u8>) {
    let frame = receiver.recv(PATIENCE).unwrap().expect("a frame is missing");
    sent[24] = 1;
    assert!(frame.port == 1 && frame.bytes == sent, "frame {} is missing or altered", state_of(&sent));
}

fn round_trip(sender: &mut FrameSender, receiver: &mut FrameReceiver, frame: &[u8]) -> (u32, u8) {
    sender.send(0, frame).unwrap();
    sender.flush().unwrap();
    outcome(&receiver.recv(PATIENCE).unwrap().unwrap().bytes)
}

fn namespace(pid: impl std::fmt::Display, kind: &str) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/{kind}")).ok()
}

/// Holds the namespace open, so that its number cannot pass to that of another test.
struct Namespace(&'static str, Option<PathBuf>, #[expect(dead_code)] fs::File);

impl Namespace {
    fn of(pid: u32, kind: &'static str) -> Self {
        assert_ne!(namespace(pid, kind), namespace("self", kind));
        Self(kind, namespace(pid, kind), fs::File::open(format!("/proc/{pid}/ns/{kind}")).unwrap())
    }

    /// Processes that have ended have no network.
    fn is_deserted(&self) -> bool {
        let mut processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        !processes.any(|pid| namespace(pid.display(), self.0) == self.1 && namespace(pid.display(), "net").is_some())
    }
}

#[test]
fn a_missing_program_is_named() {
    assert_says(toolchain::find("no-such-p4-program"), "no-such-p4-program was not found on PATH");
}

#[test]
fn p4c_errors_give_the_line() {
    if available(&[P4C]) {
        assert_says(toolchain::compile(&SOURCE.replace("VERSION = 1", "VERSION = absent")), "program.p4(5)");
        assert_says(toolchain::compile(""), "main");
    }
}

#[tokio::test]
async fn a_local_switch_loses_no_frame() {
    if !available(LOCAL) {
        return;
    }
    let mut local = LocalSwitch::start(&program(1)).await.unwrap();
    let frame = |number| numbered(number, if number % 500 == 0 { 65_600 } else { usize::from(number % 300) });
    assert_eq!(local.receiver.recv(Duration::ZERO).unwrap(), None);
    assert_says(local.sender.send(1, &frame(1)), "port 1");
    assert_says(local.sender.send(0, &[]), "0 bytes");
    // Far more than the pipes and the default queues hold, before any is read.
    (0..20_000).for_each(|number| local.sender.send(0, &frame(number)).unwrap());
    local.sender.flush().unwrap();
    (0..20_000).for_each(|number| expect_forwarded(&mut local.receiver, frame(number)));
    assert_eq!(local.switch.counters("In.seen").await.unwrap()[0], 20_000);
    assert!(local.cpu_time().unwrap() > Duration::ZERO);
}

#[tokio::test]
async fn registers_are_exact_or_an_error() {
    if !available(LOCAL) {
        return;
    }
    let mut local = LocalSwitch::start(&program(1)).await.unwrap();
    let thrift = local.switch.thrift().unwrap();
    let started = thrift.uptime().await.unwrap();
    thrift.register_write("In.wide", 3, (1 << 63) - 2).await.unwrap();
    assert_eq!(thrift.register_read_all("In.wide").await.unwrap(), [0, 0, 0, (1 << 63) - 2]);
    for value in [1 << 63, 0xfedc_ba98_7654_3210, u64::MAX] {
        thrift.register_write("In.wide", 0, value).await.unwrap();
        round_trip(&mut local.sender, &mut local.receiver, &probe(0, 0, 0, 0xabc));
        assert_eq!(thrift.register_read("In.wide", 1).await.unwrap(), value >> 32);
        assert_says(thrift.register_read("In.wide", 0).await, "In.wide[0] is 2^63");
        assert_says(thrift.register_read_all("In.wide").await, "In.wide[0] is 2^63");
    }
    assert_eq!(thrift.register_read("In.narrow", 0).await.unwrap(), 0xabc);
    assert_says(thrift.register_write("In.narrow", 0, 0x1000).await, "12 bits");
    assert_says(thrift.register_read("In.narrow", 4).await, "4 cells");
    assert_says(thrift.register_read("In.absent", 0).await, "no register named");
    assert!(thrift.uptime().await.unwrap() > started);
}

#[test]
fn local_switches_run_side_by_side_and_outlast_their_threads() {
    if !available(LOCAL) {
        return;
    }
    let start = |version| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(LocalSwitch::start(&program(version))).unwrap()
    };
    let threads = [1, 2, 3].map(|version| thread::spawn(move || (version, start(version))));
    for (version, mut local) in threads.map(|thread| thread.join().unwrap()) {
        assert_eq!(round_trip(&mut local.sender, &mut local.receiver, &probe(0, 0, 0, 0)), (0, version));
        let network = Namespace::of(local.pid(), "net");
        drop(local);
        assert!(network.is_deserted());
    }
}

#[tokio::test]
async fn a_dead_local_switch_says_so() {
    if !available(LOCAL) {
        return;
    }
    let too_new = Compiled { json: program(1).json.replace("register_write", "from_the_future"), ..program(1) };
    assert_says(LocalSwitch::start(&too_new).await, "from_the_future");

    let mut local = LocalSwitch::start(&program(1)).await.unwrap();
    signal(local.pid(), Signal::SIGKILL);
    assert_says(local.receiver.recv(PATIENCE), "simple_switch died of SIGKILL. Its log ends:\n");
    assert_says(local.sender.flush(), "died of SIGKILL");
    assert_says(local.switch.entries("In.scan").await, "died of SIGKILL");
}

#[tokio::test]
async fn mininet_carries_frames_as_they_are() {
    if !available(MININET) {
        return;
    }
    let mut net = Mininet::start(&program(1)).await.unwrap();
    for length in [0, 1514, 9018, Mininet::LONGEST_FRAME] {
        // Frozen, the switch takes none, so all must fit its buffer.
        signal(net.pid(), Signal::SIGSTOP);
        let frames: Vec<_> = (0..Mininet::FRAMES_IN_FLIGHT).map(|number| numbered(number as u16, length)).collect();
        frames.iter().for_each(|frame| net.sender.send(0, frame).unwrap());
        signal(net.pid(), Signal::SIGCONT);
        frames.into_iter().for_each(|frame| expect_forwarded(&mut net.receiver, frame));
    }
    for tag in [[0x81, 0x00], [0x88, 0xa8]] {
        let mut tagged = numbered(1, 64);
        tagged[12..14].copy_from_slice(&tag);
        net.sender.send(0, &tagged).unwrap();
        expect_forwarded(&mut net.receiver, tagged);
    }
    let seen: u64 = net.switch.counters("In.seen").await.unwrap().iter().sum();
    assert_eq!(seen as usize, 4 * Mininet::FRAMES_IN_FLIGHT + 2, "the hosts sent frames of their own");
    assert!(net.cpu_time().unwrap() > Duration::ZERO);

    let addresses = net.host_command(1, "ip").unwrap().args(["-brief", "address"]).output().unwrap();
    assert!(String::from_utf8_lossy(&addresses.stdout).contains("10.0.0.2/8"), "{addresses:?}");
    let processes = Namespace::of(net.pid(), "pid");
    drop(net);
    assert!(processes.is_deserted());
}

#[tokio::test]
async fn a_dead_mininet_switch_says_so() {
    if available(MININET) {
        let mut net = Mininet::start(&program(1)).await.unwrap();
        signal(net.pid(), Signal::SIGKILL);
        assert_says(net.receiver.recv(PATIENCE), "simple_switch ended");
        assert_says(net.switch.ping().await, "simple_switch ended");
    }
}

/// Runs again as a child that starts the switches and is then signalled.
#[tokio::test]
async fn nothing_outlives_its_parent() {
    const CHILD: &str = "P4CEP_TEST_CHILD";
    if !available(LOCAL) {
        return;
    }
    if env::var_os(CHILD).is_some() {
        let local = LocalSwitch::start(&program(1)).await.unwrap();
        let net = if available(MININET) { Some(Mininet::start(&program(1)).await.unwrap()) } else { None };
        println!("\npids {} {}", local.pid(), net.as_ref().map_or(String::new(), |net| net.pid().to_string()));
        return thread::sleep(PATIENCE);
    }
    for end in [Signal::SIGTERM, Signal::SIGKILL] {
        let temporary = tempfile::tempdir().unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["nothing_outlives_its_parent", "--nocapture"]).env(CHILD, "1").env("TMPDIR", temporary.path());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let pids = lines.find(|line| line.starts_with("pids ")).unwrap();
        let pids = pids.split_whitespace().skip(1).map(|pid| pid.parse().unwrap());
        let namespaces: Vec<_> = pids.zip(["net", "pid"]).map(|(pid, kind)| Namespace::of(pid, kind)).collect();
        assert!(!namespaces.iter().any(Namespace::is_deserted));
        signal(child.id(), end);
        child.wait().unwrap();
        eventually("the switches end", || namespaces.iter().all(Namespace::is_deserted));
        assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    }
}
