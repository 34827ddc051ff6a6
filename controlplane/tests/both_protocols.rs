//! One suite, run on simple_switch over Thrift and on simple_switch_grpc over P4Runtime.

mod common;

use p4cep_controlplane::testing::{Setup, TestSwitch};
use p4cep_controlplane::{Compiled, Entry, Error, Failure, Match, Options, Protocol, Staged, Switch};

use common::*;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, bind, recv, send, socket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::time::Duration;

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn thrift() {
                if super::can_run(super::Protocol::Thrift) {
                    super::$test(super::Protocol::Thrift).await;
                }
            }

            #[tokio::test]
            async fn p4runtime() {
                if super::can_run(super::Protocol::P4Runtime) {
                    super::$test(super::Protocol::P4Runtime).await;
                }
            }
        }
    )*};
}

on_both!(
    an_empty_switch_is_filled,
    entries_read_back_as_written,
    the_highest_priority_wins,
    failures_name_their_entry,
    a_failed_load_leaves_the_old_program,
    an_abandoned_load_is_recovered,
    an_unparsable_program_is_not_swapped_in,
    a_switch_that_cannot_swap_says_so,
    counters_count_packets,
    clones_come_once_after_swaps,
    a_killed_switch_is_an_error,
    a_frozen_switch_is_an_error,
    the_wrong_protocol_is_an_error,
);

/// A switch, and the far end of a cable to its port 0.
struct Bench {
    process: TestSwitch,
    cable: OwnedFd,
}

impl Bench {
    fn new(protocol: Protocol) -> Self {
        Self::with(Setup::new(protocol))
    }

    fn with(setup: Setup) -> Self {
        let _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        for step in ["link add name near type veth peer name far", "link set near up", "link set far up"] {
            assert!(Command::new("ip").args(step.split(' ')).status().unwrap().success());
        }
        let cable = socket(AddressFamily::Packet, SockType::Raw, SockFlag::empty(), SockProtocol::EthAll).unwrap();
        let mut far = nix::ifaddrs::getifaddrs().unwrap().filter(|interface| interface.interface_name == "far");
        bind(cable.as_raw_fd(), &far.find_map(|far| far.address?.as_link_addr().copied()).unwrap()).unwrap();
        let patience = nix::sys::time::TimeVal::new(PATIENCE.as_secs() as _, 0);
        nix::sys::socket::setsockopt(&cable, nix::sys::socket::sockopt::ReceiveTimeout, &patience).unwrap();
        Self { process: Setup { interfaces: vec![(0, "near".into())], ..setup }.start().unwrap(), cable }
    }

    async fn connect(&self) -> Switch {
        Switch::connect(&self.process.address, &Options::default()).await.unwrap()
    }

    /// Running version 1, which answers 11 in state 1.
    async fn loaded(&self) -> Switch {
        let mut switch = self.connect().await;
        let staged = switch.load(&program(1), &[("In.scan", &[scan(1, 0, 0, 11)])], drop).await.unwrap();
        assert_eq!(staged, Staged::Fresh);
        switch
    }

    fn send(&self, frame: &[u8]) {
        send(self.cable.as_raw_fd(), frame, MsgFlags::empty()).unwrap();
    }

    fn receive(&self) -> Vec<u8> {
        let mut frame = [0; 100];
        let length = recv(self.cable.as_raw_fd(), &mut frame, MsgFlags::empty()).unwrap();
        frame[..length].to_vec()
    }

    fn ask(&self, state: u16, symbol: u8, level: u16) -> (u32, u8) {
        self.send(&probe(0, state, symbol, level));
        outcome(&self.receive())
    }
}

fn ranked(state: (u16, u16), level: (u16, u16), symbol: (u8, u32), priority: u32) -> Entry {
    let bytes = |value: u16| value.to_be_bytes().to_vec();
    let state = Match::Ternary(bytes(state.0), bytes(state.1));
    let key = vec![state, Match::Range(bytes(level.0), bytes(level.1)), Match::Lpm(vec![symbol.0], symbol.1)];
    answer(key, priority, Some(priority))
}

async fn an_empty_switch_is_filled(protocol: Protocol) {
    let bench = Bench::new(protocol);
    let mut switch = bench.connect().await;
    assert_eq!(switch.running().await.unwrap(), None);
    assert!(matches!(switch.entries("In.scan").await, Err(Error::Empty)));
    assert_says(switch.commit().await, "no program is staged");
    drop(bench.loaded().await);
    assert_eq!(bench.ask(1, 0, 0), (11, 1));

    let running = switch.running().await.unwrap().unwrap();
    assert_eq!(running.tables, ["In.ranked", "In.scan", "In.small"]);
    assert_eq!(running.actions, ["In.answer", "In.ignore", "NoAction"]);
    assert_eq!((running.counters, running.unfinished), (vec!["In.seen".into()], false));
    switch.insert("In.scan", &[scan(2, 0, 0, 22)], drop).await.unwrap();
    assert_eq!(bench.ask(2, 0, 0), (22, 1));
    assert_says(switch.entries("In.absent").await, "no table named In.absent");
}

async fn entries_read_back_as_written(protocol: Protocol) {
    let bench = Bench::new(protocol);
    let mut switch = bench.connect().await;
    let mut entries: Vec<_> = (0..5000_u32)
        .map(|number| {
            let (noise, prefix) = (number.wrapping_mul(0x9e37_79b9), number % 9);
            scan(
                (number / 9) as u16,
                (noise >> 24) as u8 & (0xff00_u32 >> prefix) as u8,
                prefix,
                noise >> (number % 32),
            )
        })
        .collect();
    entries[7] = Entry { action: "In.ignore".into(), args: Vec::new(), ..entries[7].clone() };
    let mut progress = Vec::new();
    switch.load(&program(1), &[("In.scan", &entries)], |done| progress.push(done)).await.unwrap();
    assert!(progress.len() > 1 && progress.is_sorted() && progress.ends_with(&[5000]));
    assert_eq!(sorted(switch.entries("In.scan").await.unwrap()), sorted(entries.clone()));

    switch.delete("In.scan", &entries.split_off(2500)).await.unwrap();
    entries.iter_mut().skip(8).for_each(|entry| entry.args[1] = vec![1, 0xff]);
    switch.modify("In.scan", &entries).await.unwrap();
    let mut other = bench.connect().await;
    assert_eq!(sorted(other.entries("In.scan").await.unwrap()), sorted(entries));
    assert_eq!(other.entry_count("In.scan").await.unwrap(), 2500);
}

async fn the_highest_priority_wins(protocol: Protocol) {
    let bench = Bench::new(protocol);
    let mut switch = bench.loaded().await;
    let greatest = i32::MAX as u32;
    let entries = [
        ranked((0x0100, 0xff00), (0, 0xfff), (0, 0), 20),
        ranked((0, 0), (0, 0xfff), (0, 0), 1),
        ranked((0x0102, 0xffff), (5, 0x300), (0x80, 1), greatest),
        ranked((0, 0), (0, 9), (0, 0), 10),
        ranked((0, 0), (0, 9), (0, 0), 9),
    ];
    switch.insert("In.ranked", &entries, drop).await.unwrap();
    assert_eq!(sorted(switch.entries("In.ranked").await.unwrap()), sorted(entries.to_vec()));
    let probes = [(0x0102, 0x81, 5), (0x0102, 0x7f, 5), (0x0102, 0x81, 0x301), (0x0200, 0, 9), (0x0200, 0, 0xfff)];
    assert_eq!(probes.map(|(state, symbol, level)| bench.ask(state, symbol, level).0), [greatest, 20, 20, 10, 1]);
    switch.delete("In.ranked", &entries[3..4]).await.unwrap();
    assert_eq!(bench.ask(0x0200, 0, 9).0, 9);
}

async fn failures_name_their_entry(protocol: Protocol) {
    let bench = Bench::new(protocol);
    let mut switch = bench.loaded().await;
    let at = |index, kind| ("In.small".to_owned(), index, kind);
    let entries: Vec<_> = (0..4000).map(small).collect();
    assert_eq!(failure(switch.insert("In.small", &entries, drop).await), at(2500, Failure::TableFull));
    assert_eq!(failure(switch.modify("In.small", &entries[2498..]).await), at(2, Failure::NotFound));
    assert_eq!(failure(switch.delete("In.small", &entries[2490..]).await), at(10, Failure::NotFound));
    assert_eq!(failure(switch.insert("In.small", &[small(3000), small(1)], drop).await), at(1, Failure::Duplicate));

    let count = switch.entry_count("In.small").await.unwrap();
    for misfit in [
        small(0x1000),
        scan(0, 0, 0, 0),
        Entry { priority: Some(1), ..small(3002) },
        Entry { action: "In.ignore".into(), ..small(3002) },
        Entry { args: vec![vec![1], vec![0, 0]], ..small(3002) },
    ] {
        assert_eq!(failure(switch.insert("In.small", &[small(3001), misfit], drop).await), at(1, Failure::Invalid));
    }
    assert_eq!(switch.entry_count("In.small").await.unwrap(), count);
    for (misfit, cause) in [
        (ranked((0, 0), (0, 1), (0, 0), 0), "priority"),
        (ranked((1, 2), (0, 1), (0, 0), 1), "outside its mask"),
        (ranked((0, 0), (2, 1), (0, 0), 1), "empty range"),
        (ranked((0, 0), (0, 1), (1, 7), 1), "beyond its prefix"),
        (ranked((0, 0), (0, 1), (0, 9), 1), "too long"),
    ] {
        assert_says(switch.insert("In.ranked", &[misfit], drop).await, cause);
    }
}

async fn a_failed_load_leaves_the_old_program(protocol: Protocol) {
    let bench = Bench::new(protocol);
    let mut switch = bench.loaded().await;
    let too_many: Vec<_> = (0..2501).map(small).collect();
    assert_eq!(failure(switch.load(&program(2), &[("In.small", &too_many)], drop).await).2, Failure::TableFull);
    assert_eq!(failure(switch.load(&program(2), &[("In.small", &[small(1), small(1)])], drop).await).1, 1);
    assert_says(switch.stage(&Compiled { json: "{".into(), ..program(2) }).await, "not JSON for BMv2");
    assert_eq!(switch.entries("In.scan").await.unwrap(), [scan(1, 0, 0, 11)]);

    assert_eq!(switch.stage(&program(2)).await.unwrap(), Staged::Fresh);
    assert_eq!(failure(switch.insert("In.small", &too_many, drop).await).2, Failure::TableFull);
    assert_eq!(bench.ask(1, 0, 5), (11, 1));

    assert_eq!(switch.stage(&program(2)).await.unwrap(), Staged::Resumed);
    switch.insert("In.scan", &[scan(1, 0, 0, 12)], drop).await.unwrap();
    assert_eq!(bench.ask(1, 0, 5), (11, 1));
    switch.commit().await.unwrap();
    assert_eq!(bench.ask(1, 0, 5), (12, 2));
}

async fn an_abandoned_load_is_recovered(protocol: Protocol) {
    let bench = Bench::new(protocol);
    drop(bench.loaded().await);
    for (old, abandoned, wanted, how) in [(1, 2, 2, Staged::Resumed), (2, 3, 1, Staged::Displaced)] {
        let mut dying = bench.connect().await;
        dying.stage(&program(abandoned)).await.unwrap();
        dying.insert("In.small", &[small(5)], drop).await.unwrap();
        assert_says(bench.connect().await.stage(&program(wanted)).await, "another p4cep is loading");
        drop(dying);
        assert_eq!(bench.ask(1, 0, 5), (11, old));

        let mut switch = bench.connect().await;
        assert!(switch.running().await.unwrap().unwrap().unfinished);
        assert!(matches!(switch.entries("In.small").await, Err(Error::Unfinished)));
        assert_eq!(switch.load(&program(wanted), &[("In.scan", &[scan(1, 0, 0, 11)])], drop).await.unwrap(), how);
        assert_eq!(bench.ask(1, 0, 5), (11, wanted));
        assert!(!switch.running().await.unwrap().unwrap().unfinished);
    }
}

async fn an_unparsable_program_is_not_swapped_in(protocol: Protocol) {
    let bench = Bench::new(protocol);
    let mut switch = bench.loaded().await;
    let too_new = Compiled { json: program(2).json.replace("register_write", "from_the_future"), ..program(2) };
    assert!(switch.load(&too_new, &[], drop).await.is_err());
    assert_says(switch.load(&program(3), &[], drop).await, "restarted");
    assert_eq!(bench.ask(1, 0, 0), (11, 1));
}

async fn a_switch_that_cannot_swap_says_so(protocol: Protocol) {
    let bench = Bench::with(Setup { program: Some(&program(1)), enable_swap: false, ..Setup::new(protocol) });
    let mut switch = bench.connect().await;
    assert_says(switch.stage(&program(2)).await, "--enable-swap");
    assert!(switch.running().await.unwrap().is_none_or(|running| !running.unfinished));
    assert_eq!(bench.ask(1, 0, 0), (0, 1));
}

async fn counters_count_packets(protocol: Protocol) {
    let bench = Bench::new(protocol);
    let mut switch = bench.loaded().await;
    let mut expected = vec![0; 1500];
    for symbol in [0, 200, 3, 200] {
        bench.ask(0, symbol, 0);
        expected[usize::from(symbol)] += 1;
    }
    assert_eq!(switch.counters("In.seen").await.unwrap(), expected);
    assert_says(switch.counters("In.absent").await, "no counter array named");
}

async fn clones_come_once_after_swaps(protocol: Protocol) {
    let bench = Bench::new(protocol);
    let mut switch = bench.connect().await;
    for version in 1..=3 {
        switch.stage(&program(version)).await.unwrap();
        switch.set_clone_session(7, 0).await.unwrap();
        switch.commit().await.unwrap();
        if version == 2 {
            switch.set_clone_session(7, 0).await.unwrap();
        }
        bench.send(&probe(CLONE, 1, 0, 0));
        bench.send(&probe(0, 2, 0, 0));
        assert_eq!([(); 3].map(|()| state_of(&bench.receive())), [1, 1, 2]);
    }
}

async fn a_killed_switch_is_an_error(protocol: Protocol) {
    let bench = Bench::new(protocol);
    let mut switch = bench.loaded().await;
    let entries: Vec<_> = (2..8000).map(|state| scan(state, 0, 0, 0)).collect();
    let mut written = 0;
    let kill = |done| {
        written = done;
        bench.process.kill();
    };
    let result = switch.insert("In.scan", &entries, kill).await;
    assert_eq!(failure(result), ("In.scan".into(), written, Failure::ConnectionLost));
    assert!(matches!(switch.ping().await, Err(Error::Connection(_))));
    assert_says(Switch::connect(&bench.process.address, &Options::default()).await, "cannot connect");
}

async fn a_frozen_switch_is_an_error(protocol: Protocol) {
    let bench = Bench::new(protocol);
    drop(bench.loaded().await);
    let options = Options { timeout: Duration::from_secs(2), ..Options::default() };
    let mut switch = Switch::connect(&bench.process.address, &options).await.unwrap();
    let entries: Vec<_> = (2..8000).map(|state| scan(state, 0, 0, 0)).collect();
    assert_says(switch.insert("In.scan", &entries, |_| bench.process.freeze()).await, "did not answer");
    assert_says(Switch::connect(&bench.process.address, &options).await, "did not answer");
}

async fn the_wrong_protocol_is_an_error(protocol: Protocol) {
    let bench = Bench::new(protocol);
    let mut address = bench.process.address.clone();
    address.protocol = if protocol == Protocol::Thrift { Protocol::P4Runtime } else { Protocol::Thrift };
    assert_says(Switch::connect(&address, &Options::default()).await, "P4Runtime");
}
