//! Whether a rule wins any payload that is a match of it with nothing to spare on either side.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use regex_syntax::hir::{Hir, Look};

use super::scanner::{MAX_STATES, Rule, Scanner};

/// For each state, the fewest bytes that a payload needs from there on to end with a match.
fn distances(alone: &Scanner) -> Vec<Option<usize>> {
    let mut sources = vec![Vec::new(); alone.states.len()];
    for state in 0..alone.states.len() {
        alone.successors(state).for_each(|next| sources[next as usize].push(state));
    }
    let mut distances = Vec::from_iter(alone.states.iter().map(|state| (state.at_end != 0).then_some(0)));
    let mut queue = VecDeque::from_iter((0..sources.len()).filter(|&state| distances[state].is_some()));
    while let Some(state) = queue.pop_front() {
        for &source in &sources[state] {
            if distances[source].is_none() {
                distances[source] = distances[state].map(|distance| distance + 1);
                queue.push_back(source);
            }
        }
    }
    distances
}

/// A rule that takes some of those payloads, if this one, whose number is `own`, wins none of them.
/// `all` scans for every rule, and `competes` tells the others that count.
pub fn rival_of(all: &Scanner, own: usize, rule: Rule, competes: impl Fn(usize) -> bool) -> Option<usize> {
    let anchored = Hir::concat(vec![Hir::look(Look::Start), rule.regex.clone()]);
    let alone = Scanner::new(&[Rule { regex: &anchored, guarded: false }]).ok()?;
    let distances = distances(&alone);
    let winner = |verdict: u32| all.verdicts[verdict as usize].iter().copied().find(|&one| one == own || competes(one));
    // The payloads that are nearest to a match go first, since most rules win the first that is tried.
    let (mut pending, mut seen, mut rival) = (BinaryHeap::from([Reverse((0, 0, 0))]), BTreeSet::new(), None);
    while let Some(Reverse((_, here, there))) = pending.pop() {
        let ending = (alone.states[here].at_end != 0).then(|| winner(all.states[there].at_end));
        let mut winners = Vec::from_iter(ending.flatten());
        for byte in 0..=u8::MAX {
            let Some(next) = alone.step(here, byte).next.map(|next| next as usize) else { continue };
            let step = all.step(there, byte);
            match (winner(step.verdict), step.next.zip(distances[next])) {
                (None, Some((other, left))) if seen.insert((next, other)) => {
                    pending.push(Reverse((left, next, other as usize)))
                }
                (won, _) => winners.extend(won),
            }
        }
        if winners.contains(&own) || seen.len() > MAX_STATES {
            return None;
        }
        rival = rival.or(winners.first().copied());
    }
    rival
}
