//! A pattern as a position automaton (Glushkov): one state, and so one bit, for each name written out.

use std::collections::BTreeSet;

use crate::plan::{Class, Events};

#[derive(Debug, Default)]
pub struct Nfa {
    /// The events that enter each position.
    pub classes: Vec<Class>,
    pub follow: Vec<BTreeSet<usize>>,
    pub first: Vec<usize>,
    pub last: Vec<usize>,
}

#[derive(Default)]
struct Fragment {
    first: Vec<usize>,
    last: Vec<usize>,
    /// False if the fragment matches the empty sequence.
    consumes: bool,
}

impl Nfa {
    pub fn new(events: &Events) -> Self {
        let mut nfa = Self::default();
        let whole = nfa.fragment(events);
        Self { first: whole.first, last: whole.last, ..nfa }
    }

    pub fn positions(&self) -> usize {
        self.classes.len()
    }

    fn fragment(&mut self, events: &Events) -> Fragment {
        match events {
            Events::Class(class) => {
                let position = self.positions();
                self.classes.push(class.clone());
                self.follow.push(BTreeSet::new());
                Fragment { first: vec![position], last: vec![position], consumes: true }
            }
            Events::Sequence(parts) => parts.iter().fold(Fragment::default(), |before, part| {
                let after = self.fragment(part);
                self.sequence(before, after)
            }),
            Events::Choice(choices) => {
                let mut any = Fragment { consumes: true, ..Fragment::default() };
                for choice in choices {
                    let one = self.fragment(choice);
                    any.first.extend(one.first);
                    any.last.extend(one.last);
                    any.consumes &= one.consumes;
                }
                any
            }
            Events::Repeat { body, min, max } => {
                let copies = max.unwrap_or((*min).max(1));
                let copies: Vec<Fragment> = (0..copies).map(|_| self.fragment(body)).collect();
                if let (None, Some(looping)) = (max, copies.last()) {
                    self.link(&looping.last, &looping.first);
                }
                // Optional copies nest, as in (A (A)?)?, which keeps the number of edges linear.
                copies.into_iter().enumerate().rev().fold(Fragment::default(), |after, (index, copy)| {
                    let rest = self.sequence(copy, after);
                    Fragment { consumes: rest.consumes && index < *min as usize, ..rest }
                })
            }
        }
    }

    fn sequence(&mut self, mut before: Fragment, mut after: Fragment) -> Fragment {
        self.link(&before.last, &after.first);
        if !before.consumes {
            before.first.append(&mut after.first);
        }
        if !after.consumes {
            after.last.append(&mut before.last);
        }
        Fragment { first: before.first, last: after.last, consumes: before.consumes || after.consumes }
    }

    fn link(&mut self, sources: &[usize], targets: &[usize]) {
        for &source in sources {
            self.follow[source].extend(targets);
        }
    }
}
