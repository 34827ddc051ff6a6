//! The probe program, its entries and its packets.
#![allow(dead_code, reason = "each test program uses its own part")]

use p4cep_controlplane::testing::{Setup, in_own_network};
use p4cep_controlplane::{Compiled, Entry, Error, Failure, Match, Protocol, toolchain};
use std::time::{Duration, Instant};

pub const SOURCE: &str = include_str!("probe.p4");
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Probes of this bank leave on port 1.
pub const FORWARD: u8 = 0xfe;
/// Probes of this bank are also cloned, in session 7.
pub const CLONE: u8 = 0xff;

pub fn can_run(protocol: Protocol) -> bool {
    toolchain::available(&[toolchain::P4C, Setup::new(protocol).executable(), "ip"]) && in_own_network()
}

/// Programs that differ in the version that they stamp on probes.
pub fn program(version: u8) -> Compiled {
    toolchain::compile(&SOURCE.replace("VERSION = 1", &format!("VERSION = {version}"))).unwrap()
}

pub fn answer(key: Vec<Match>, result: u32, priority: Option<u32>) -> Entry {
    Entry { key, action: "In.answer".into(), args: vec![result.to_be_bytes().into(), vec![0, 0]], priority }
}

pub fn scan(state: u16, symbol: u8, prefix: u32, result: u32) -> Entry {
    let key = vec![Match::Exact(vec![0]), Match::Exact(state.to_be_bytes().into()), Match::Lpm(vec![symbol], prefix)];
    answer(key, result, None)
}

pub fn small(level: u16) -> Entry {
    answer(vec![Match::Exact(level.to_be_bytes().into())], level.into(), None)
}

pub fn probe(bank: u8, state: u16, symbol: u8, level: u16) -> Vec<u8> {
    let ethernet = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5];
    [&ethernet[..], &[bank], &state.to_be_bytes(), &[symbol], &level.to_be_bytes(), &[0; 6]].concat()
}

pub fn state_of(reply: &[u8]) -> u16 {
    u16::from_be_bytes([reply[15], reply[16]])
}

/// The result and the program's version.
pub fn outcome(reply: &[u8]) -> (u32, u8) {
    (u32::from_be_bytes(reply[20..24].try_into().unwrap()), reply[24])
}

pub fn sorted(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort();
    entries
}

#[track_caller]
pub fn failure<T: std::fmt::Debug>(result: Result<T, Error>) -> (String, usize, Failure) {
    match result {
        Err(Error::Entry { table, index, kind, .. }) => (table, index, kind),
        other => panic!("expected a failed entry, got {other:?}"),
    }
}

#[track_caller]
pub fn assert_says<T>(result: Result<T, Error>, words: &str) {
    let message = result.err().expect("expected an error").to_string();
    assert!(message.contains(words), "{message}");
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
