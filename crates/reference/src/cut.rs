//! What one regex could still do with the part of a payload that the capture has cut off.

use std::collections::{HashMap, HashSet};

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::util::start;

#[derive(Clone, Copy)]
pub struct Rest {
    /// The next byte decides whether a match ends at the cut.
    pub decides_here: bool,
    pub can_match: bool,
}

/// The cache must be large enough never to be cleared, which would change the states' ids.
pub(crate) fn rest(
    dfa: &DFA,
    cache: &mut Cache,
    known: &mut HashMap<LazyStateID, Rest>,
    payload: &[u8],
) -> Option<Rest> {
    let start = dfa.start_state(cache, &start::Config::new()).ok()?;
    let at_cut = payload.iter().try_fold(start, |state, &byte| dfa.next_state(cache, state, byte)).ok()?;
    if let Some(&rest) = known.get(&at_cut) {
        return Some(rest);
    }
    // After the end of the payload, and after each byte. A match shows one step late.
    let mut steps = |state| {
        let at_end = dfa.next_eoi_state(cache, state).ok()?;
        let others = (0..=255).map(|byte| dfa.next_state(cache, state, byte).ok()).collect::<Option<Vec<_>>>()?;
        Some((others.iter().chain([&at_end]).filter(|next| next.is_match()).count(), others))
    };
    let decides_here = (1..=256).contains(&steps(at_cut)?.0);
    let (mut seen, mut pending, mut can_match) = (HashSet::from([at_cut]), vec![at_cut], false);
    while let Some(state) = pending.pop().filter(|_| !can_match) {
        let (matches, others) = steps(state)?;
        can_match = matches > 0;
        pending.extend(others.into_iter().filter(|&next| seen.insert(next)));
    }
    Some(*known.entry(at_cut).or_insert(Rest { decides_here, can_match }))
}
