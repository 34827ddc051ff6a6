//! The stages of a `Walk` as one loop over the payload, made from the same table entries.

use crate::pipeline::{Entries, Pipeline, Walk};

/// An entry whose action does more than set the state. Generated code applies it.
const OPAQUE: u32 = u32::MAX;
/// Bytes between attempts to skip ahead: few while they pay, and more after one that did not.
const SHORT_STRETCH: usize = 4;
const LONG_STRETCH: usize = 24;

pub struct Walker {
    /// At `state * 256 + byte`, the next state times 256.
    next: Vec<u32>,
    /// For each state that only three bytes or fewer leave, those bytes.
    exits: Vec<Option<[u8; 3]>>,
    stop: u32,
    /// The bytes that every match starts with, up to eight: as a number, its mask, its length, and the state after.
    lead: (u64, u64, usize, u32),
    /// Whether some payloads are known to be no event before they end.
    can_rule_out: bool,
}

impl Walker {
    pub fn new(pipeline: &Pipeline, walk: &Walk, entries: &Entries) -> Self {
        let number = |value: &num_bigint::BigUint| u32::try_from(value).unwrap_or(0);
        let actions = &pipeline.tables[walk.table].actions;
        let mut next = vec![0; 256];
        for entry in Vec::from_iter(entries.each()).into_iter().rev() {
            let (state, byte, mask) =
                (number(&entry.keys[0].value), number(&entry.keys[1].value), number(&entry.keys[1].mask));
            let targets = entry.arguments.iter().map(number).filter(|&target| u64::from(target) < walk.stop);
            next.resize(next.len().max(256 * (targets.fold(state, u32::max) as usize + 1)), 0);
            let target = if actions[entry.action] != walk.opaque { number(&entry.arguments[0]) << 8 } else { OPAQUE };
            next[(state << 8 | byte) as usize..][..256 - mask as usize].fill(target);
        }
        let exits = (0u32..).zip(next.chunks(256)).map(|(state, targets)| {
            let leaving = Vec::from_iter((0..=255u8).filter(|&byte| targets[usize::from(byte)] != state << 8));
            (leaving.len() <= 3)
                .then(|| std::array::from_fn(|index| leaving.get(index).or(leaving.first()).copied().unwrap_or(0)))
        });
        let stop = (walk.stop as u32) << 8;
        let (mut text, mut length, mut state) = (0, 0, 0);
        while let (0..8, [(byte, target)]) = (
            length,
            &Vec::from_iter((0u64..).zip(&next[state as usize..][..256]).filter(|(_, target)| **target != stop))[..],
        ) && **target < stop
        {
            (text, length, state) = (text | byte << (8 * length), length + 1, **target);
        }
        let lead = (text, ((1u128 << (8 * length)) - 1) as u64, length, state);
        Self { exits: exits.collect(), can_rule_out: next.contains(&stop), next, stop, lead }
    }

    /// Whether a payload that starts so is certain to satisfy no predicate.
    #[inline(always)]
    pub fn rules_out(&self, start: &[u8]) -> bool {
        self.can_rule_out && self.walk(0, start).0 << 8 == self.stop
    }

    /// Gives the state reached and the bytes taken. It ends early at a stop, or before an opaque entry.
    #[inline(always)]
    fn walk(&self, state: u32, bytes: &[u8]) -> (u32, usize) {
        let (text, mask, length, after) = self.lead;
        let leads = state == 0 && bytes.first_chunk().is_some_and(|&first| u64::from_le_bytes(first) & mask == text);
        let (mut state, mut taken) = if leads { (after, length) } else { (state << 8, 0) };
        let mut stretch = 2 * SHORT_STRETCH;
        loop {
            for &byte in &bytes[taken..bytes.len().min(taken + stretch)] {
                let next = self.next[state as usize + usize::from(byte)];
                if next >= self.stop {
                    return if next == OPAQUE { (state >> 8, taken) } else { (next >> 8, taken + 1) };
                }
                (state, taken) = (next, taken + 1);
            }
            if taken == bytes.len() {
                return (state >> 8, taken);
            }
            if let Some([a, b, c]) = self.exits[state as usize >> 8] {
                let skipped = memchr::memchr3(a, b, c, &bytes[taken..]).unwrap_or(bytes.len() - taken);
                taken += skipped;
                stretch = if skipped < SHORT_STRETCH { LONG_STRETCH } else { SHORT_STRETCH };
            }
        }
    }
}

/// Called by generated code. The result has the bytes taken above the state's 32 bits.
pub unsafe extern "C" fn walk(walker: *const Walker, state: u64, bytes: *const u8, length: u64) -> u64 {
    // SAFETY: the code's walker lives as long as it does, and it has checked that the bytes lie in the frame.
    let (state, taken) = unsafe { (*walker).walk(state as u32, std::slice::from_raw_parts(bytes, length as usize)) };
    (taken as u64) << 32 | u64::from(state)
}
