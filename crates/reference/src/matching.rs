//! Matches a pattern by keeping, for each run of events, what is left of the pattern.

use std::collections::{BTreeMap, BTreeSet};

use p4cep_lang::plan::{Alphabet, Class, Events, Int, Pattern};

use super::Row;

/// The parts still to match, the next one last: each as its path from the root, and how often it has repeated.
type Rest = Vec<(Vec<usize>, u32)>;

/// What is left for each run that is under way, with the latest time at which such a run began.
#[derive(Default)]
pub(crate) struct Runs(BTreeMap<Rest, Int>);

fn part<'a>(root: &'a Events, path: &[usize]) -> &'a Events {
    path.iter().fold(root, |events, &index| match events {
        Events::Sequence(parts) | Events::Choice(parts) => &parts[index],
        Events::Repeat { body, .. } => body,
        Events::Class(_) => events,
    })
}

/// Every way to unfold `rest` until it is empty or starts with a class.
fn unfold(root: &Events, rest: Rest) -> Vec<Rest> {
    let (mut pending, mut seen, mut unfolded) = (vec![rest], BTreeSet::new(), Vec::new());
    while let Some(rest) = pending.pop() {
        if !seen.insert(rest.clone()) {
            continue;
        }
        let Some(((path, done), after)) = rest.split_last() else {
            unfolded.push(rest);
            continue;
        };
        let child = |index: usize| ([path.as_slice(), &[index]].concat(), 0);
        match part(root, path) {
            Events::Class(_) => unfolded.push(rest.clone()),
            Events::Sequence(parts) => {
                pending.push(after.iter().cloned().chain((0..parts.len()).rev().map(child)).collect())
            }
            Events::Choice(parts) => pending.extend((0..parts.len()).map(|index| [after, &[child(index)]].concat())),
            Events::Repeat { min, max, .. } => {
                if done >= min {
                    pending.push(after.to_vec());
                }
                if max.is_none_or(|max| *done < max) {
                    pending.push([after, &[(path.clone(), (done + 1).min(max.unwrap_or(*min))), child(0)]].concat());
                }
            }
        }
    }
    unfolded
}

pub fn satisfies(class: &Class, alphabet: &Alphabet, row: &Row) -> bool {
    let holds = |predicate: &usize| match alphabet {
        Alphabet::Exclusive(column) => row[*column].int() == Int::from(*predicate as u64),
        Alphabet::Overlapping(columns) => row[columns[predicate]].is_true(),
    };
    class.predicates.iter().any(holds) != class.negated
}

impl Runs {
    /// Takes an event, and tells whether a match ends on it.
    pub(crate) fn step(&mut self, pattern: &Pattern, row: &Row, now: Int) -> bool {
        let fresh = unfold(&pattern.events, vec![(Vec::new(), 0)]).into_iter().map(|rest| (rest, now));
        for (mut rest, began) in std::mem::take(&mut self.0).into_iter().chain(fresh) {
            let next = rest.pop().map(|(path, _)| part(&pattern.events, &path));
            if matches!(next, Some(Events::Class(class)) if satisfies(class, &pattern.alphabet, row)) {
                for rest in unfold(&pattern.events, rest) {
                    self.0.entry(rest).and_modify(|latest| *latest = began.max(*latest)).or_insert(began);
                }
            }
        }
        let in_time = |began: Int| {
            pattern.within.is_none_or(|within| (Int::ZERO..Int::from(within.nanos)).contains(&(now - began)))
        };
        let matched = self.0.remove(&Rest::new()).is_some_and(in_time);
        if matched && pattern.skip_past_last_row {
            self.0.clear();
        }
        matched
    }
}
