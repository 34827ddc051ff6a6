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
    /// For each row, its keys joined into one number, and then each argument. Numbers start with their lowest word.
    pub words: Vec<u64>,
}

impl Rows {
    pub fn key_words(&self) -> usize {
        limbs(self.widths[..self.keys].iter().sum())
    }

    pub fn row_words(&self) -> usize {
        self.key_words() + self.widths[self.keys..].iter().map(|&width| limbs(width)).sum::<usize>()
    }

    /// Adds a row in which each key has words of its own, as in a report.
    pub fn push(&mut self, row: &[u64]) {
        let (start, mut low) = (self.words.len(), self.widths[..self.keys].iter().sum::<u32>());
        self.words.resize(start + limbs(low), 0);
        let mut rest = row;
        for &width in &self.widths[..self.keys] {
            low -= width;
            for (at, &word) in (start + low as usize / 64..).zip(rest.split_off(..limbs(width)).unwrap_or_default()) {
                let shifted = u128::from(word) << (low % 64);
                self.words[at] |= shifted as u64;
                self.words.get_mut(at + 1).into_iter().for_each(|next| *next |= (shifted >> 64) as u64);
            }
        }
        self.words.extend_from_slice(rest);
    }

    /// The row that starts at this word, as [`Self::push`] took it.
    pub fn unpacked(&self, start: usize) -> Vec<u64> {
        let (key, arguments) = self.words[start..start + self.row_words()].split_at(self.key_words());
        let (mut row, mut low) = (Vec::new(), self.widths[..self.keys].iter().sum::<u32>());
        for &width in &self.widths[..self.keys] {
            low -= width;
            row.extend((0..width).step_by(64).map(|done| {
                let at = (low + done) as usize / 64;
                let pair = u128::from(key[at]) | u128::from(key.get(at + 1).copied().unwrap_or(0)) << 64;
                (pair >> (low % 64)) as u64 & u64::MAX >> (done + 64).saturating_sub(width)
            }));
        }
        [&row, arguments].concat()
    }

    pub fn each(&self) -> impl Iterator<Item = Vec<u64>> {
        (0..self.words.len()).step_by(self.row_words()).map(|start| self.unpacked(start))
    }

    /// Puts short rows in the order of their words, so that a table too large for an index can be searched.
    pub fn sort(&mut self) {
        match self.row_words() {
            1 => self.words.sort_unstable(),
            2 => self.words.as_chunks_mut::<2>().0.sort_unstable(),
            3 => self.words.as_chunks_mut::<3>().0.sort_unstable(),
            _ => {}
        }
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
            Self::Data(rows) => Box::new(rows.each().map(|row| rows.entry(&row))),
        }
    }
}

/// Tells sets of entries apart.
pub fn entries_id(entries: &[Entries]) -> u32 {
    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    for table in entries {
        hash.update(&table.count().to_le_bytes());
        match table {
            Entries::Data(rows) => hash.update(bytemuck::cast_slice(&rows.words)),
            Entries::Listed(entries) => hash.update(format!("{entries:?}").as_bytes()),
        }
    }
    hash.digest() as u32
}
