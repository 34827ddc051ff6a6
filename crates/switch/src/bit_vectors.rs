//! A ternary table with many masks. Each byte of a key allows a set of entries, and the first in all the sets wins.

pub(crate) struct BitVectorTable {
    /// By byte of the key, its value, and entry: a bit that is set if the entry allows that value.
    allowed: Vec<u64>,
    bytes: usize,
    /// Words in a set of entries.
    words: usize,
    results: Vec<u64>,
}

fn byte(words: &[u64], index: usize) -> u8 {
    (words[index / 8] >> (8 * (index % 8))) as u8
}

impl BitVectorTable {
    /// A look-up takes time in proportion to the entries.
    pub(crate) const MAX_ENTRIES: usize = 1 << 14;

    /// `keys` are the values and masks of the entries.
    pub(crate) fn new(key_bits: u32, keys: impl Iterator<Item = (Vec<u64>, Vec<u64>)>, results: Vec<u64>) -> Self {
        let (bytes, words) = (key_bits.div_ceil(8) as usize, results.len().div_ceil(64));
        let mut allowed = vec![0; bytes * 256 * words];
        for (entry, (value, mask)) in keys.enumerate() {
            for index in 0..bytes {
                for given in (0..=255).filter(|given| given & byte(&mask, index) == byte(&value, index)) {
                    allowed[(index * 256 + usize::from(given)) * words + entry / 64] |= 1 << (entry % 64);
                }
            }
        }
        Self { allowed, bytes, words, results }
    }

    /// 0 for a miss.
    pub(crate) fn find(&self, key: &[u64]) -> u64 {
        let first_in = |word: usize| {
            // The highest bytes go first, since a state there rules out the most.
            let left = (0..self.bytes).rev().try_fold(u64::MAX, |left, index| {
                let allowed = self.allowed[(index * 256 + usize::from(byte(key, index))) * self.words + word];
                Some(left & allowed).filter(|&left| left != 0)
            })?;
            Some(self.results[word * 64 + left.trailing_zeros() as usize])
        };
        (0..self.words).find_map(first_in).unwrap_or(0)
    }
}
