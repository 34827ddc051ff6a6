//! One key's way through one pattern, in words. Whether a match ends is the reference evaluator's verdict.

use std::collections::{BTreeMap, BTreeSet};

use p4cep_lang::plan::{Int, Pattern};
use p4cep_reference::{Row, satisfies};
use p4cep_runtime::host::counted;

use crate::explain::{Machine, duration, some_of};

pub(super) struct Runs<'a> {
    pub pattern: &'a Pattern,
    pub machine: Machine,
    /// By position: the latest time at which a run that has reached it began.
    reached: BTreeMap<usize, Int>,
    events: u64,
    matches: u64,
    /// Why the latest run came to nothing.
    last_failure: Option<String>,
}

impl<'a> Runs<'a> {
    pub(super) fn new(pattern: &'a Pattern, machine: Machine) -> Self {
        Self { pattern, machine, reached: BTreeMap::new(), events: 0, matches: 0, last_failure: None }
    }

    fn labels(&self, positions: impl Iterator<Item = usize>) -> String {
        some_of(indexmap::IndexSet::<_>::from_iter(positions.map(|at| &self.machine.labels[at])).into_iter(), 6, " or ")
    }

    fn first(&self) -> String {
        self.labels(self.machine.nfa.first.iter().copied())
    }

    /// Where the unfinished runs stand and what they wait for, if there are any.
    fn waiting(&self) -> Option<String> {
        let follow = &self.machine.nfa.follow;
        let open = Vec::from_iter(self.reached.keys().copied().filter(|&at| !follow[at].is_empty()));
        let next = BTreeSet::from_iter(open.iter().flat_map(|&at| follow[at].iter().copied()));
        let states = some_of(open.iter().map(|&at| self.machine.state(at)), 6, ", ");
        (!open.is_empty()).then(|| format!("in {states}, waiting for {}", self.labels(next.into_iter())))
    }

    /// Starts afresh, and tells what that ends.
    pub(super) fn forget(&mut self, after: u64) -> Option<String> {
        let failure =
            self.waiting().map(|was| format!("forgotten after {} of silence; it was {was}", duration(after.into())));
        self.reached.clear();
        self.last_failure = failure.clone().or(self.last_failure.take());
        failure
    }

    pub(super) fn step(&mut self, row: &Row, now: Int, matched: bool) -> String {
        let (nfa, was, mut reached) = (&self.machine.nfa, self.waiting(), BTreeMap::new());
        let enters = Vec::from_iter(nfa.classes.iter().map(|class| satisfies(class, &self.pattern.alphabet, row)));
        for (&from, &began) in &self.reached {
            for &to in nfa.follow[from].iter().filter(|&&to| enters[to]) {
                reached.entry(to).and_modify(|latest| *latest = began.max(*latest)).or_insert(began);
            }
        }
        let mut failure = was.filter(|_| reached.is_empty() && !matched).map(|was| format!("broken off; it was {was}"));
        for &first in nfa.first.iter().filter(|&&first| enters[first]) {
            reached.entry(first).and_modify(|latest| *latest = now.max(*latest)).or_insert(now);
        }
        let complete = nfa.last.iter().filter_map(|last| reached.get(last)).max();
        if let Some((&began, within)) = complete.zip(self.pattern.within).filter(|_| !matched) {
            let (took, allowed) = (duration((now - began).as_u128()), duration(within.nanos.into()));
            failure = Some(format!("too slow: it took {took}, and WITHIN allows less than {allowed}"));
        }
        let skips = matched && self.pattern.skip_past_last_row;
        self.reached = if skips { BTreeMap::new() } else { reached };
        self.events += 1;
        self.matches += u64::from(matched);
        let outcome = if matched { Some("MATCH".to_owned()) } else { failure.clone() };
        self.last_failure = failure.or(self.last_failure.take());
        match (outcome, self.waiting()) {
            (Some(outcome), Some(waiting)) => format!("{outcome}; now {waiting}"),
            (Some(outcome), None) if skips => outcome + "; starts afresh",
            (Some(only), None) | (None, Some(only)) => only,
            (None, None) => format!("not begun; it starts with {}", self.first()),
        }
    }

    pub(super) fn verdict(&self) -> String {
        match (self.matches, self.waiting(), &self.last_failure) {
            (1.., ..) => counted(self.matches, "match", "matches"),
            _ if self.events == 0 => "no match: it saw no event".into(),
            (_, Some(waiting), None) => format!("no match: still {waiting}"),
            (_, Some(waiting), Some(failure)) => format!("no match: {failure}; a later run is still {waiting}"),
            (_, None, Some(failure)) => format!("no match: {failure}"),
            (_, None, None) => format!("no match: never begun; it starts with {}", self.first()),
        }
    }
}
