//! The one table entry that every packet reads first. Changing it switches all the banked tables at once.

use num_bigint::BigUint;
use p4cep_ir::pipeline;
use p4cep_ir::pipeline::Entry;
use p4cep_ir::wire::Key;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settings {
    pub bank: bool,
    pub guarded: bool,
    pub report_port: u16,
    /// Drawn when the program is installed, so that a watcher can tell that state has started afresh.
    pub epoch: u32,
    /// Identifies the entries of the bank.
    pub entries: u32,
    pub key: Key,
    /// Identifies the P4 text if it was edited, and is otherwise 0. Only `load` reads it.
    pub edits: u32,
}

impl Settings {
    /// Those of the first parameter, which a packet keeps from pass to pass, from its lowest bits.
    pub(super) const PARTS: [(&str, u32); 6] =
        [("bank", 1), ("guarded", 1), ("report_port", 9), ("epoch", 32), ("entries", 32), ("reporter", 48)];

    pub(super) fn parameters() -> [(&'static str, u32); 3] {
        [("packed", Self::PARTS.iter().map(|(_, width)| width).sum()), ("operator_key", 96), ("edits", 32)]
    }

    pub fn entry(&self) -> Entry {
        let values = [self.bank.into(), self.guarded.into(), self.report_port.into(), self.epoch, self.entries];
        let values = values.map(u128::from).into_iter().chain([number(&self.key.reporter)]);
        let parts = Vec::from_iter(values.zip(Self::PARTS));
        let packed = parts.iter().rev().fold(0, |high, (value, (_, width))| high << width | value);
        let arguments = [packed, number(&self.key.addresses), self.edits.into()].map(BigUint::from).into();
        Entry { keys: vec![pipeline::Key::exact(0u8, 1)], action: 0, arguments }
    }

    /// None for the arguments of another release's entry.
    pub fn from_arguments(arguments: &[Vec<u8>]) -> Option<Self> {
        let [packed, addresses, edits] = arguments else { return None };
        let mut packed = number(packed);
        let [bank, guarded, report_port, epoch, entries, reporter] = Self::PARTS.map(|(_, width)| {
            let value = packed & ((1 << width) - 1);
            packed >>= width;
            value
        });
        let key = Key {
            addresses: *number(addresses).to_be_bytes().last_chunk()?,
            reporter: *reporter.to_be_bytes().last_chunk()?,
        };
        let (report_port, epoch, entries, edits) =
            (report_port as u16, epoch as u32, entries as u32, number(edits) as u32);
        Some(Self { bank: bank == 1, guarded: guarded == 1, report_port, epoch, entries, key, edits })
    }
}

fn number(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |high, &byte| high << 8 | u128::from(byte))
}
