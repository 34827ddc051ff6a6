//! Each test moves its thread to a network namespace of its own, and is skipped without the right to do so.
#![cfg(target_os = "linux")]

use std::process::Command;
use std::time::Duration;

use p4cep_io::link::{Fault, Outgoing, Receiver, Sender};

/// Only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(20);
const EXPERIMENTAL_ETHER_TYPE: [u8; 2] = [0x88, 0xb5];

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success(), "ip {arguments}");
}

/// Makes the veth pair `near` and `far`, on which the kernel itself sends nothing.
fn enter_namespace() -> bool {
    // SAFETY: the call takes no pointers.
    if Command::new("ip").arg("-V").output().is_err() || unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
        eprintln!("skipped: needs `ip` and the right to make a network namespace");
        return false;
    }
    _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    ["link add near type veth peer name far", "link set near up", "link set far up", "link set lo up"]
        .into_iter()
        .for_each(ip);
    true
}

fn frame(number: u32, length: usize) -> Vec<u8> {
    let start = [2; 12].into_iter().chain(EXPERIMENTAL_ETHER_TYPE);
    start.chain(number.to_be_bytes().into_iter().cycle()).take(length).collect()
}

fn send(interface: &str, frames: &[Vec<u8>]) {
    let mut sender = Sender::open(interface).unwrap();
    frames.iter().for_each(|frame| sender.send(frame).unwrap());
    sender.flush().unwrap();
}

fn expect(receiver: &mut Receiver, frames: &[Vec<u8>]) {
    for frame in frames {
        let received = receiver.recv(DEADLINE).unwrap().unwrap();
        assert!(received.bytes == frame && !received.cut);
    }
}

#[test]
fn frames_arrive_whole_in_order_and_stamped() {
    if !enter_namespace() {
        return;
    }
    ["link set near mtu 65535", "link set far mtu 65535"].into_iter().for_each(ip);
    let mut receiver = Receiver::open("far").unwrap();
    assert_eq!(receiver.recv(Duration::ZERO).unwrap(), None);
    let mut frames: Vec<_> = (0..1000).map(|number| frame(number, 14 + number as usize * 65 % 65535)).collect();
    frames.push(frame(0, 65535 + 14));
    frames.push([&[2; 12][..], &[0x88, 0xa8, 0x20, 7, 0x81, 0, 0, 9], &frame(1, 60)[12..]].concat());
    // More than the ring holds, so that it wraps.
    for _ in 0..3 {
        for some in frames.chunks(100) {
            send("near", some);
            expect(&mut receiver, some);
        }
    }
    let now = || jiff::Timestamp::now().as_nanosecond() as u64;
    let before = now();
    send("near", &frames[..1]);
    let time = receiver.recv(DEADLINE).unwrap().unwrap().time;
    assert!((before..=now()).contains(&time));
    assert_eq!(receiver.dropped(), 0);
}

#[test]
fn outgoing_frames_are_kept_or_skipped_and_loopback_shows_each_once() {
    if !enter_namespace() {
        return;
    }
    ["address add 192.0.2.1/24 dev near", "neighbour add 192.0.2.2 lladdr 02:00:00:00:00:09 dev near"]
        .into_iter()
        .for_each(ip);
    let mut keeping = Receiver::open("near").unwrap();
    let mut skipping = Receiver::open_with("near", Outgoing::Skip).unwrap();
    let mut loopback = Receiver::open("lo").unwrap();
    let socket = std::net::UdpSocket::bind("0.0.0.0:9").unwrap();
    socket.send_to(b"outgoing", "192.0.2.2:9").unwrap();
    socket.send_to(b"looped", "127.0.0.1:9").unwrap();
    let last = [frame(1, 60)];
    send("far", &last);
    send("lo", &last);
    assert!(keeping.recv(DEADLINE).unwrap().unwrap().bytes.ends_with(b"outgoing"));
    assert!(loopback.recv(DEADLINE).unwrap().unwrap().bytes.ends_with(b"looped"));
    [keeping, loopback].iter_mut().chain([&mut skipping]).for_each(|receiver| expect(receiver, &last));
}

#[test]
fn every_frame_is_received_or_counted_as_dropped() {
    if !enter_namespace() {
        return;
    }
    let mut receiver = Receiver::open("lo").unwrap();
    let frames = vec![frame(1, 60_000); 1500];
    send("lo", &frames);
    let dropped = receiver.dropped();
    assert!(dropped > 0);
    expect(&mut receiver, &frames[dropped as usize..]);
    assert_eq!((receiver.dropped(), receiver.recv(Duration::from_millis(20)).unwrap()), (dropped, None));
}

#[test]
fn a_frame_over_the_mtu_names_the_mtu_to_set_and_earlier_frames_leave() {
    if !enter_namespace() {
        return;
    }
    let (mut sender, mut receiver) = (Sender::open("near").unwrap(), Receiver::open("far").unwrap());
    let fitting = [frame(1, 1514), [&[2; 12][..], &[0x81, 0, 0, 9], &frame(2, 1514)[12..]].concat()];
    fitting.iter().for_each(|frame| sender.send(frame).unwrap());
    let error = sender.send(&frame(3, 9014)).unwrap_err().to_string();
    assert!(error.starts_with("interface near:") && error.contains("set the MTU to 9000"), "{error}");
    expect(&mut receiver, &fitting);
    assert!(matches!(sender.send(&[0; 13]).unwrap_err().fault, Fault::TooShort(13)));
}

#[test]
fn a_link_that_takes_nothing_is_an_error() {
    if !enter_namespace() {
        return;
    }
    let mut sender = Sender::open("near").unwrap();
    ip("link set far down");
    sender.send(&frame(1, 60)).unwrap();
    assert!(matches!(sender.flush().unwrap_err().fault, Fault::Refused(60)));
    assert!(matches!(Sender::open("far").err().unwrap().fault, Fault::Down));
    assert!(matches!(Receiver::open("far").err().unwrap().fault, Fault::Down));
}

#[test]
fn a_removed_interface_is_an_error_after_its_last_frames() {
    if !enter_namespace() {
        return;
    }
    let (mut sender, mut receiver) = (Sender::open("near").unwrap(), Receiver::open("far").unwrap());
    let frames = [frame(1, 60), frame(2, 60)];
    send("near", &frames);
    ip("link delete near");
    expect(&mut receiver, &frames);
    assert!(matches!(receiver.recv(DEADLINE).unwrap_err().fault, Fault::Down));
    sender.send(&frames[0]).unwrap();
    assert!(matches!(sender.flush().unwrap_err().fault, Fault::Down));
    assert!(matches!(Sender::open("near").err().unwrap().fault, Fault::Missing));
}

#[test]
fn a_missing_capability_is_named() {
    if !enter_namespace() {
        return;
    }
    // SAFETY: the call takes no pointers. Unlike libc's wrapper, it changes this thread alone.
    assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, 65534, 65534, 65534) }, 0);
    assert!(Receiver::open("lo").err().unwrap().to_string().contains("CAP_NET_RAW"));
    assert!(Sender::open("lo").err().unwrap().to_string().contains("CAP_NET_RAW"));
}

#[test]
fn frames_of_every_flow_leave_by_one_queue() {
    if Command::new("ethtool").arg("--version").output().is_err() || !enter_namespace() {
        return;
    }
    ip("link add wide numtxqueues 4 numrxqueues 4 type veth peer name other numtxqueues 4 numrxqueues 4");
    ["link set wide up", "link set other up"].into_iter().for_each(ip);
    let ethtool = |arguments: &str| Command::new("ethtool").args(arguments.split(' ')).output().unwrap().stdout;
    // With these settings a veth keeps its queues apart, and counts each.
    ["-K wide tso off", "-K other gro on"].into_iter().for_each(|arguments| drop(ethtool(arguments)));
    let udp = |port: u8| {
        let ip = [8, 0, 0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
        [&[2; 12][..], &ip, &[1, port, 1, port, 0, 26], &[0; 20]].concat()
    };
    let (frames, mut receiver) =
        (Vec::from_iter((0..100).flat_map(|at| [udp(at), frame(at.into(), 60)])), Receiver::open("other").unwrap());
    send("wide", &frames);
    expect(&mut receiver, &frames);
    let counts = String::from_utf8(ethtool("-S other")).unwrap();
    let used = counts.lines().filter(|line| line.contains("_xdp_packets:") && !line.ends_with(" 0"));
    assert_eq!(Vec::from_iter(used.filter_map(|line| line.split(' ').next_back())), ["200"], "{counts}");
}
