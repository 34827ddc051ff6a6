//! Table entries arranged for look-up: an array where few key bits matter, and otherwise a hash table for each mask.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use num_bigint::BigUint;
use p4cep_ir::pipeline::{Entries, Entry, Key, Pipeline, Rows, TableId, limbs};

use super::bit_vectors::BitVectorTable;
use super::maps::{hash_words, same_words};

const MAX_DENSE_BITS: u32 = 24;
/// Past this, an index would take seconds to build and as much memory as the rows.
const MAX_INDEXED_ROWS: usize = 1 << 22;
/// Past this, one look-up for each mask is slower than a bit_vectors.
const MAX_MASKS: usize = 160;
pub(crate) const ACTION_BITS: u32 = 4;

/// A look-up gives 0 for a miss. Otherwise its low bits are the action from 1, and the rest where its arguments lie.
pub(crate) struct CompiledTable {
    /// Each entry's key and then its arguments.
    rows: Arc<Rows>,
    key_words: usize,
    pub index: Index,
}

pub(crate) enum Index {
    /// Indexed by the bits that matter of each key, as (lowest, how many), with the last key lowest.
    Dense {
        bits: Vec<(u32, u32)>,
        results: Vec<u32>,
    },
    Hashed {
        groups: Vec<Group>,
        seed: RandomState,
    },
    /// The rows are in order, and are searched by halves.
    Sorted,
    BitVectorTable(BitVectorTable),
}

/// The entries that have one mask.
pub(crate) struct Group {
    mask: Option<Vec<u64>>,
    results: HashTable<u64>,
}

pub(crate) fn words(value: &BigUint, width: u32) -> impl Iterator<Item = u64> {
    value.iter_u64_digits().chain(std::iter::repeat(0)).take(limbs(width))
}

fn result(arguments_at: usize, action: usize) -> u64 {
    (arguments_at << ACTION_BITS | (action + 1)) as u64
}

impl CompiledTable {
    pub(crate) fn new(pipeline: &Pipeline, table: TableId, entries: &Entries) -> Self {
        let widths = pipeline.key_widths(table);
        let key_bits = widths.iter().sum();
        let key_words = limbs(key_bits);
        let joined = |entry: &Entry, part: fn(&Key) -> &BigUint| {
            let key =
                entry.keys.iter().zip(&widths).fold(BigUint::ZERO, |high, (key, width)| high << width | part(key));
            Vec::from_iter(words(&key, key_bits))
        };
        match entries {
            Entries::Data(rows)
                if entries.count() > MAX_INDEXED_ROWS && rows.words.chunks(rows.row_words()).is_sorted() =>
            {
                Self { rows: rows.clone(), key_words, index: Index::Sorted }
            }
            Entries::Data(rows) => {
                let results = (0..entries.count()).map(|row| result(row * rows.row_words() + key_words, 0));
                Self::hashed(rows.clone(), key_words, vec![(None, results)])
            }
            Entries::Listed(entries) => {
                let (mut rows, mut results) = (Rows::default(), Vec::new());
                for entry in entries {
                    rows.words.extend(joined(entry, |key| &key.value));
                    results.push(result(rows.words.len(), entry.action));
                    let parameters = &pipeline.actions[pipeline.tables[table].actions[entry.action]].parameters;
                    rows.words.extend(
                        entry.arguments.iter().zip(parameters).flat_map(|(value, &(_, width))| words(value, width)),
                    );
                }
                if let Some(index) = dense(entries, &results, widths.len()) {
                    return Self { rows: rows.into(), key_words, index };
                }
                let mut groups = indexmap::IndexMap::<Vec<u64>, Vec<u64>>::new();
                for (entry, &result) in entries.iter().zip(&results) {
                    groups.entry(joined(entry, |key| &key.mask)).or_default().push(result);
                }
                if groups.len() > MAX_MASKS && entries.len() <= BitVectorTable::MAX_ENTRIES {
                    let keys =
                        entries.iter().map(|entry| (joined(entry, |key| &key.value), joined(entry, |key| &key.mask)));
                    let index = Index::BitVectorTable(BitVectorTable::new(key_bits, keys, results));
                    return Self { rows: rows.into(), key_words, index };
                }
                Self::hashed(
                    rows.into(),
                    key_words,
                    groups.into_iter().map(|(mask, results)| (Some(mask), results.into_iter())).collect(),
                )
            }
        }
    }

    fn hashed(
        rows: Arc<Rows>,
        key_words: usize,
        groups: Vec<(Option<Vec<u64>>, impl ExactSizeIterator<Item = u64>)>,
    ) -> Self {
        let seed = RandomState::default();
        let key = |result: u64| &rows.words[(result >> ACTION_BITS) as usize - key_words..][..key_words];
        let hash = |&result: &u64| hash_words(&seed, key(result));
        let mut indexed = Vec::new();
        for (mask, all) in groups {
            let mut results = HashTable::with_capacity(all.len());
            for result in all {
                results.entry(hash(&result), |&known| same_words(key(known), key(result)), hash).or_insert(result);
            }
            indexed.push(Group { mask, results });
        }
        Self { rows, key_words, index: Index::Hashed { groups: indexed, seed } }
    }

    fn search(&self, key: &[u64]) -> u64 {
        let length = self.rows.row_words();
        let mut range = 0..self.rows.words.len() / length;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            match self.rows.words[middle * length..][..key.len()].cmp(key) {
                Ordering::Less => range.start = middle + 1,
                Ordering::Greater => range.end = middle,
                Ordering::Equal => return result(middle * length + key.len(), 0),
            }
        }
        0
    }

    pub(crate) fn arguments(&self) -> *const u64 {
        self.rows.words.as_ptr()
    }
}

fn dense(entries: &[Entry], results: &[u64], keys: usize) -> Option<Index> {
    let span = |key: usize| {
        let used = entries.iter().fold(BigUint::ZERO, |used, entry| used | &entry.keys[key].mask);
        let low = used.trailing_zeros().unwrap_or(0);
        (low as u32, (used.bits() - low) as u32)
    };
    let bits = Vec::from_iter((0..keys).map(span));
    let total: u32 = bits.iter().map(|(_, count)| count).sum();
    if total > MAX_DENSE_BITS || results.last().is_some_and(|&last| last > u32::MAX.into()) {
        return None;
    }
    let mut table = vec![0; 1 << total];
    for (entry, &result) in entries.iter().zip(results).rev() {
        let packed =
            |part: fn(&Key) -> &BigUint| {
                entry.keys.iter().zip(&bits).fold(0, |high, (key, &(low, count))| {
                    high << count | usize::try_from(part(key) >> low).unwrap_or(0)
                })
            };
        let (value, free) = (packed(|key| &key.value), !packed(|key| &key.mask) & (table.len() - 1));
        let subsets = std::iter::successors(Some(free), |&subset| (subset != 0).then(|| (subset - 1) & free));
        subsets.for_each(|subset| table[value | subset] = result as u32);
    }
    Some(Index::Dense { bits, results: table })
}

/// Called by generated code, with the key followed by as many words of scratch space.
pub(crate) unsafe extern "C" fn look_up(table: *const CompiledTable, key: *mut u64) -> u64 {
    // SAFETY: the code's tables live as long as it does, and it made room for twice the key.
    let (table, key) = unsafe { (&*table, std::slice::from_raw_parts_mut(key, 2 * (*table).key_words)) };
    let (key, masked) = key.split_at_mut(table.key_words);
    let (groups, seed) = match &table.index {
        Index::Hashed { groups, seed } => (groups, seed),
        Index::BitVectorTable(bit_vectors) => return bit_vectors.find(key),
        _ => return table.search(key),
    };
    let found = groups.iter().filter_map(|group| {
        let key = group.mask.as_ref().map_or(&*key, |mask| {
            masked.iter_mut().zip(key.iter().zip(mask)).for_each(|(masked, (word, mask))| *masked = word & mask);
            masked
        });
        let matches =
            |&result: &u64| same_words(&table.rows.words[(result >> ACTION_BITS) as usize - key.len()..], key);
        group.results.find(hash_words(seed, key), matches).copied()
    });
    // Earlier entries lie earlier.
    found.min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sorted_table_finds_each_of_its_keys_and_no_other() {
        let mut rows = Rows { widths: vec![40, 60, 8], keys: 2, words: Vec::new() };
        (0..500).for_each(|number| rows.push(&[number * 7919 % 500, number << 40, number % 256]));
        rows.sort();
        let table = CompiledTable { rows: rows.into(), key_words: 2, index: Index::Sorted };
        for (start, row) in (0..).step_by(3).zip(table.rows.words.chunks(3)) {
            assert_eq!(table.search(&row[..2]), result(start + 2, 0));
            assert_eq!(table.search(&[row[0] ^ 1, row[1]]), 0);
            let unpacked = table.rows.unpacked(start);
            assert_eq!(unpacked[0], (unpacked[1] >> 40) * 7919 % 500);
        }
    }
}
