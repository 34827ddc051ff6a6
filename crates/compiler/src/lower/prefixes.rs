//! Functions of a number as few longest-prefix entries.

use num_bigint::BigUint;
use p4cep_ir::pipeline::Key;

/// The fewest prefixes of a byte that give `values`, where a miss gives `on_miss` (Draves and others' ORTC).
/// Longer prefixes come first.
pub(super) fn of_bytes<T: Copy + PartialEq>(values: &[T; 256], on_miss: Option<T>) -> Vec<(Key, T)> {
    /// The values that would do best for a whole range, and its halves if they differ.
    struct Range<T>(Vec<T>, Option<Box<[Range<T>; 2]>>);

    fn summarise<T: Copy + PartialEq>(values: &[T]) -> Range<T> {
        if values.iter().all(|value| *value == values[0]) {
            return Range(vec![values[0]], None);
        }
        let (low, high) = values.split_at(values.len() / 2);
        let [low, high] = [summarise(low), summarise(high)];
        let common = Vec::from_iter(low.0.iter().copied().filter(|value| high.0.contains(value)));
        Range(if common.is_empty() { [&low.0[..], &high.0].concat() } else { common }, Some([low, high].into()))
    }

    fn choose<T: Copy + PartialEq>(
        range: &Range<T>,
        start: u32,
        length: u32,
        inherited: Option<T>,
        entries: &mut Vec<(Key, T)>,
    ) {
        let value = inherited.filter(|value| range.0.contains(value)).unwrap_or(range.0[0]);
        for (half, range) in (0..).zip(range.1.iter().flat_map(|halves| halves.iter())) {
            choose(range, start | half << (7 - length), length + 1, Some(value), entries);
        }
        if inherited != Some(value) {
            entries.push((Key::prefix(start, length, 8), value));
        }
    }

    let mut entries = Vec::new();
    choose(&summarise(values), 0, 0, on_miss, &mut entries);
    entries
}

/// Prefixes that do not overlap, and together hold `start..end`.
pub(super) fn of_range(mut start: BigUint, end: &BigUint, width: u32) -> Vec<Key> {
    let mut keys = Vec::new();
    while start < *end {
        let free = start.trailing_zeros().unwrap_or(width.into()).min((end - &start).bits() - 1) as u32;
        keys.push(Key::prefix(start.clone(), width - free, width));
        start += BigUint::from(1u8) << free;
    }
    keys
}
