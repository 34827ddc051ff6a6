//! What a scan leaves open when the capture has cut its payload.

use std::collections::BTreeSet;

use num_bigint::BigUint;

use super::scanner::{Rule, Scanner};

/// For each state: the rules that the rest of the payload could still match, which all test fields, or else None if
/// one of them tests none. A scan that is cut there is decided only for a segment that fails all those tests.
pub fn rules_left(scanner: &Scanner, rules: &[Rule]) -> Vec<Option<Vec<usize>>> {
    // A bit for each rule. None stands for any rule without tests, and absorbs the others.
    let join = |set: BigUint, other: &Option<BigUint>| Some(set | other.as_ref()?);
    let bit = |&rule: &usize| rules[rule].guarded.then(|| BigUint::from(1u8) << rule);
    let of_verdict = |all: &Vec<usize>| all.iter().try_fold(BigUint::ZERO, |set, rule| join(set, &bit(rule)));
    let verdicts = Vec::from_iter(scanner.verdicts.iter().map(of_verdict));
    let (mut sets, mut successors) = (Vec::new(), Vec::new());
    for state in &scanner.states {
        let mut ending =
            state.steps.iter().map(|step| step.verdict).chain([state.at_end]).filter(|&verdict| verdict != 0);
        sets.push(ending.try_fold(BigUint::ZERO, |set, verdict| join(set, &verdicts[verdict as usize])));
        successors.push(BTreeSet::from_iter(state.steps.iter().filter_map(|step| step.next)));
    }
    // States are numbered outwards from the start, so a few sweeps from the last reach them all.
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for state in (0..sets.len()).rev() {
            let set = successors[state]
                .iter()
                .chain([&(state as u32)])
                .try_fold(BigUint::ZERO, |set, &next| join(set, &sets[next as usize]));
            has_grown |= set != sets[state];
            sets[state] = set;
        }
    }
    let listed = |set: BigUint| Vec::from_iter((0..set.bits()).filter(|&rule| set.bit(rule)).map(|rule| rule as usize));
    sets.into_iter().map(|set| set.map(listed)).collect()
}
