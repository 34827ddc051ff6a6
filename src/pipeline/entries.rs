//! The contents of tables. `load` installs them, and the built-in switch looks up the same.

use std::sync::Arc;

use num_bigint::BigUint;

use super::{limbs, ones};

#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub value: BigUint,
    pub mask: BigUint,
}

impl Key {
    pub fn exact(value: impl Into<BigUint>, width: u32) -> Self {
        Self::prefix(value, width, width)
    }

    pub fn prefix(value: impl Into<BigUint>, length: u32, width: u32) -> Self {
        Self { value: value.into(), mask: ones(length) << (width - length) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub keys: Vec<Key>,
    /// The position among the table's actions.
    pub action: usize,
    pub arguments: Vec<BigUint>,
}

/// Exact entries for a table's first action, packed because data can run to millions of rows.
#[derive(Debug, Default)]
pub struct Rows {
    /// Of the keys, then of the arguments.
    pub widths: Vec<u32>,
    pub keys: usize,
    /// Each value from its lowest 64-bit word.
    pub words: Vec<u64>,
}

impl Rows {
    pub fn row_words(&self) -> usize {
        self.widths.iter().map(|&width| limbs(width)).sum()
    }

    fn entry(&self, mut row: &[u64]) -> Entry {
        let mut value = |&width: &u32| {
            let words = row.split_off(..limbs(width)).unwrap_or_default();
            words.iter().rev().fold(BigUint::ZERO, |high, &word| high << 64 | BigUint::from(word))
        };
        let mut values: Vec<BigUint> = self.widths.iter().map(&mut value).collect();
        let arguments = values.split_off(self.keys);
        let keys = values.into_iter().zip(&self.widths).map(|(value, &width)| Key::exact(value, width)).collect();
        Entry { keys, action: 0, arguments }
    }
}

/// Of the entries that match, the first wins. So longer prefixes stand before shorter ones.
#[derive(Clone, Debug)]
pub enum Entries {
    Listed(Vec<Entry>),
    Data(Arc<Rows>),
}

impl Entries {
    pub fn count(&self) -> usize {
        match self {
            Self::Listed(entries) => entries.len(),
            Self::Data(rows) => rows.words.len() / rows.row_words(),
        }
    }

    pub fn each(&self) -> Box<dyn Iterator<Item = Entry> + '_> {
        match self {
            Self::Listed(entries) => Box::new(entries.iter().cloned()),
            Self::Data(rows) => Box::new(rows.words.chunks(rows.row_words()).map(|row| rows.entry(row))),
        }
    }
}
