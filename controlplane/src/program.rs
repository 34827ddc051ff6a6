//! What the control plane can see of a program, and the checks that entries pass before they are sent.

use crate::entry::{Change, fits};
use crate::{Entry, Error, Failure, Match, Result};
use std::collections::{BTreeMap, HashSet};

/// Read from BMv2's JSON under Thrift and from P4Info under P4Runtime. The ids serve P4Runtime alone.
#[derive(Default)]
pub(crate) struct Program {
    pub tables: BTreeMap<String, TableInfo>,
    pub counters: BTreeMap<String, Counter>,
}

pub(crate) struct TableInfo {
    pub name: String,
    pub id: u32,
    pub key: Vec<(Kind, Field)>,
    pub actions: Vec<Action>,
    pub size: usize,
    /// Its entries are part of the program.
    pub constant: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Exact,
    Lpm,
    Ternary,
    Range,
    Unsupported,
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub id: u32,
    pub bits: u32,
}

#[derive(Clone)]
pub(crate) struct Action {
    pub name: String,
    pub id: u32,
    pub params: Vec<Field>,
}

pub(crate) struct Counter {
    pub name: String,
    pub id: u32,
    pub size: usize,
}

impl Program {
    pub(crate) fn table(&self, name: &str) -> Result<&TableInfo> {
        self.tables.get(name).ok_or_else(|| Error::unknown("table", name))
    }

    pub(crate) fn writable_tables(&self) -> impl Iterator<Item = &TableInfo> {
        self.tables.values().filter(|table| !table.constant && !table.key.is_empty())
    }
}

impl TableInfo {
    pub(crate) fn has_priorities(&self) -> bool {
        self.key.iter().any(|(kind, _)| matches!(kind, Kind::Ternary | Kind::Range))
    }

    pub(crate) fn action(&self, name: &str) -> Option<&Action> {
        self.actions.iter().find(|action| action.name == name)
    }

    pub(crate) fn check(&self, change: Change, entries: &[Entry]) -> Result<()> {
        entries.iter().enumerate().try_for_each(|(index, entry)| {
            self.check_key(entry)
                .and_then(|()| if change == Change::Delete { Ok(()) } else { self.check_action(entry) })
                .map_err(|detail| Error::entry(&self.name, index, Failure::Invalid, detail))
        })
    }

    /// Finds what the switch would refuse if `entries` were all that the table held.
    pub(crate) fn check_contents(&self, entries: &[Entry]) -> Result<()> {
        self.check(Change::Insert, entries)?;
        if entries.len() > self.size {
            return Err(self.full(self.size));
        }
        let mut seen = HashSet::with_capacity(entries.len());
        match entries.iter().position(|entry| !seen.insert(entry.identity())) {
            Some(index) => Err(Error::entry(&self.name, index, Failure::Duplicate, "")),
            None => Ok(()),
        }
    }

    pub(crate) fn full(&self, index: usize) -> Error {
        Error::entry(&self.name, index, Failure::TableFull, format!("it holds {} entries", self.size))
    }

    fn check_key(&self, entry: &Entry) -> Result<(), String> {
        if self.constant || self.key.is_empty() {
            return Err("the table is constant or has no key".into());
        }
        if entry.key.len() != self.key.len() {
            return Err(format!("the key has {} fields and needs {}", entry.key.len(), self.key.len()));
        }
        for (position, (value, (kind, field))) in entry.key.iter().zip(&self.key).enumerate() {
            check_match(value, *kind, field.bits)
                .map_err(|cause| format!("key field {position} ({kind:?}, {} bits) {cause}", field.bits))?;
        }
        match (self.has_priorities(), entry.priority) {
            (true, Some(1..=0x7fff_ffff)) | (false, None) => Ok(()),
            (true, _) => Err(format!("it needs a priority from 1 to {}", i32::MAX)),
            (false, _) => Err("only tables with a ternary or range field take a priority".into()),
        }
    }

    fn check_action(&self, Entry { action, args, .. }: &Entry) -> Result<(), String> {
        let params = &self.action(action).ok_or_else(|| format!("the table has no action {action}"))?.params;
        if args.len() != params.len() {
            return Err(format!("{action} takes {} arguments and was given {}", params.len(), args.len()));
        }
        match args.iter().zip(params).position(|(arg, param)| !fits(arg, param.bits)) {
            Some(at) => Err(format!("argument {at} of {action} is not a value of {} bits", params[at].bits)),
            None => Ok(()),
        }
    }
}

fn check_match(value: &Match, kind: Kind, bits: u32) -> Result<(), &'static str> {
    let require = |holds: bool, cause| if holds { Ok(()) } else { Err(cause) };
    let sized = |value: &[u8]| require(fits(value, bits), "has a value of another width");
    match (kind, value) {
        (Kind::Exact, Match::Exact(value)) => sized(value),
        (Kind::Lpm, Match::Lpm(value, length)) => {
            sized(value)?;
            // BMv2 counts a prefix from the first padding bit, and would silently match too much.
            require(bits.is_multiple_of(8), "must be whole bytes for BMv2 to match prefixes")?;
            require(*length <= bits, "has a prefix that is too long")?;
            let loose = |(&byte, at): (&u8, u32)| u32::from(byte) & (0xff >> length.saturating_sub(8 * at).min(8)) != 0;
            require(!value.iter().zip(0..).any(loose), "has bits set beyond its prefix")
        }
        (Kind::Ternary, Match::Ternary(value, mask)) => {
            sized(value).and(sized(mask))?;
            require(value.iter().zip(mask).all(|(value, mask)| value & !mask == 0), "has bits set outside its mask")
        }
        (Kind::Range, Match::Range(low, high)) => {
            sized(low).and(sized(high))?;
            require(low <= high, "has an empty range")
        }
        _ => Err("was given another kind of match"),
    }
}
