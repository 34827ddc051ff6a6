//! The definition of `approx_count_distinct`, which every engine follows to the bit.
//!
//! A value sets one bit in one of 512 rows, at a level whose chance falls by 4 each time (Flajolet and Martin's
//! bitmaps). Sketches merge by OR, and the number of set bits tells the count, with a standard error near 4%.

pub const ROW_BITS: u32 = 9;
pub const LEVELS: u32 = 16;
pub const BITS: u32 = LEVELS << ROW_BITS;
pub const MULTIPLIERS: [u64; 2] = [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb];
pub const SEED: u64 = 0x9e37_79b9_7f4a_7c15;
pub const MAX_ESTIMATE: u64 = (1 << 40) - 1;

/// Hashes a value in its type's width, given as 64-bit words from the lowest.
pub fn hash(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(SEED, |hash, word| {
        let mixed = MULTIPLIERS.iter().fold(hash ^ word, |x, &multiplier| (x ^ x >> 32).wrapping_mul(multiplier));
        mixed ^ mixed >> 32
    })
}

pub fn bit_of(hash: u64) -> u32 {
    let level = ((hash >> 32) as u32).leading_zeros() / 2;
    level.min(LEVELS - 1) << ROW_BITS | hash as u32 & ((1 << ROW_BITS) - 1)
}

/// For each number of set bits, the count that is expected to set as many.
pub fn estimates() -> Vec<u64> {
    let rows = f64::from(1 << ROW_BITS);
    let chance = |level: u32| 0.25f64.powi(level as i32) * if level + 1 < LEVELS { 0.75 } else { 1.0 } / rows;
    // The chance that each level's bits are still clear after 2^k values. Products alone round alike everywhere.
    let mut clear = vec![(0..LEVELS).map(|level| 1.0 - chance(level)).collect::<Vec<f64>>()];
    for doubling in 0..MAX_ESTIMATE.ilog2() as usize {
        clear.push(clear[doubling].iter().map(|chance| chance * chance).collect());
    }
    let estimate = |bits: u32| {
        let (mut count, mut now) = (0, [1.0; LEVELS as usize]);
        for (doubling, factors) in clear.iter().enumerate().rev() {
            let next: [f64; LEVELS as usize] = std::array::from_fn(|level| now[level] * factors[level]);
            if rows * next.iter().map(|clear| 1.0 - clear).sum::<f64>() <= f64::from(bits) + 0.01 {
                (count, now) = (count + (1 << doubling), next);
            }
        }
        count
    };
    (0..=BITS).map(estimate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_error_is_near_four_percent() {
        let estimates = estimates();
        assert_eq!(estimates[..4], [0, 1, 2, 3]);
        for count in [50u64, 1_000, 30_000] {
            let square_error = |trial: u64| {
                let mut bits = vec![false; BITS as usize];
                (0..count).for_each(|value| bits[bit_of(hash([(trial << 32) + value])) as usize] = true);
                (estimates[bits.iter().filter(|&&set| set).count()] as f64 / count as f64 - 1.0).powi(2)
            };
            let error = ((0..200).map(square_error).sum::<f64>() / 200.0).sqrt();
            assert!(error < 0.045, "{error} at {count}");
        }
    }
}
