//! One minimal automaton that reads a payload and stops at the first predicate to match.

use std::collections::HashMap;

use indexmap::IndexSet;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use regex_syntax::hir::Hir;

pub const MAX_STATES: usize = 32_000;
/// Bounds the time to refuse: a step costs in proportion to the size of the states that it makes.
const MAX_WORK: usize = 20_000_000;
const MAX_NFA_BYTES: usize = 8 << 20;

/// A predicate's regex. A guarded one also tests fields, so its match may not end the scan.
#[derive(Clone, Copy)]
pub struct Rule<'a> {
    pub regex: &'a Hir,
    pub guarded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// The index in [`Scanner::verdicts`] of the rules whose match has just ended. 0 is none.
    pub verdict: u32,
    /// None when no later byte can matter.
    pub next: Option<u32>,
}

#[derive(Debug)]
pub struct State {
    /// By class of byte.
    steps: Vec<Step>,
    /// The verdict if the payload ends here.
    pub at_end: u32,
    /// The verdict if the capture was cut here.
    pub at_cut: u32,
}

/// State 0 is the start. A verdict comes one byte after the match, when `$` and `\b` can be told.
#[derive(Debug)]
pub struct Scanner {
    pub states: Vec<State>,
    /// Rules in order of precedence.
    pub verdicts: Vec<Vec<usize>>,
    class_of: Vec<u8>,
}

/// The automaton is too large.
#[derive(Debug)]
pub struct Explosion {
    pub rule: usize,
    /// Whether the rule explodes alone, or only along with those before it.
    pub alone: bool,
}

impl Scanner {
    pub fn new(rules: &[Rule]) -> Result<Self, Explosion> {
        // Each rule is tried alone first, which is quick and tells which one to blame.
        let (mut weights, mut states) = (Vec::new(), 0);
        for rule in (0..rules.len()).filter(|_| rules.len() > 1) {
            let alone = explore(&rules[rule..=rule]).ok_or(Explosion { rule, alone: true })?;
            weights.push(alone.weight());
            states += alone.states.len();
            if states > 4 * MAX_STATES {
                break;
            }
        }
        let rule = (0..weights.len()).max_by_key(|&rule| weights[rule]).unwrap_or_default();
        let scanner = explore(rules).ok_or(Explosion { rule, alone: rules.len() == 1 })?;
        Ok(scanner.without_dead_ends().minimised())
    }

    /// The states that outlast most bytes, which multiply with those of other rules, and all states.
    fn weight(&self) -> (usize, usize) {
        let lasting = |id: &usize| (0..=255).filter(|&byte| self.step(*id, byte).next > Some(0)).count() > 128;
        ((0..self.states.len()).filter(lasting).count(), self.states.len())
    }

    pub fn step(&self, state: usize, byte: u8) -> Step {
        self.states[state].steps[usize::from(self.class_of[usize::from(byte)])]
    }

    fn without_dead_ends(mut self) -> Self {
        let mut sources = vec![Vec::new(); self.states.len()];
        let mut pending = Vec::new();
        for (id, state) in self.states.iter().enumerate() {
            for next in state.steps.iter().filter_map(|step| step.next) {
                sources[next as usize].push(id);
            }
            if state.at_end != 0 || state.steps.iter().any(|step| step.verdict != 0) {
                pending.push(id);
            }
        }
        let mut alive = vec![false; self.states.len()];
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut alive[id], true) {
                pending.append(&mut sources[id]);
            }
        }
        for step in self.states.iter_mut().flat_map(|state| &mut state.steps) {
            step.next = step.next.filter(|&next| alive[next as usize]);
        }
        self
    }

    /// Moore's algorithm. It is quadratic on long chains, so it gives up on those: they have little to merge.
    fn minimised(self) -> Self {
        let cells = self.states.len() * self.states[0].steps.len();
        let mut block = vec![0u32; self.states.len()];
        let mut blocks = 0;
        for _ in 0..(4 * MAX_WORK / cells).max(1) {
            let signature = |state: &State| -> Vec<u64> {
                let target = |step: &Step| step.next.map_or(0, |next| block[next as usize] + 1);
                let pairs = state.steps.iter().map(|step| (step.verdict, target(step)));
                pairs.chain([(state.at_end, state.at_cut)]).map(|(a, b)| u64::from(a) << 32 | u64::from(b)).collect()
            };
            let mut signatures = IndexSet::<_, foldhash::fast::RandomState>::default();
            block = self.states.iter().map(|state| signatures.insert_full(signature(state)).0 as u32).collect();
            if std::mem::replace(&mut blocks, signatures.len()) == signatures.len() {
                return self.merged(&block);
            }
        }
        self
    }

    fn merged(self, block: &[u32]) -> Self {
        let mut states = Vec::new();
        for (mut state, &id) in self.states.into_iter().zip(block) {
            if id as usize == states.len() {
                for step in &mut state.steps {
                    step.next = step.next.map(|next| block[next as usize]);
                }
                states.push(state);
            }
        }
        Self { states, ..self }
    }
}

/// Walks the lazy DFA no further than a scan would go, which leaves out the states after a match.
fn explore(rules: &[Rule]) -> Option<Scanner> {
    let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
    let regexes: Vec<&Hir> = rules.iter().map(|rule| rule.regex).collect();
    let nfa = thompson::Compiler::new()
        .configure(config.nfa_size_limit(Some(MAX_NFA_BYTES)))
        .build_many_from_hir(&regexes)
        .ok()?;
    // The cache never fills before the work runs out, so state ids stay valid.
    let config = DFA::config().match_kind(MatchKind::All).cache_capacity(1 << 30).minimum_cache_clear_count(Some(0));
    let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok()?;
    let mut cache = dfa.create_cache();
    let class_of: Vec<u8> = (0..=255).map(|byte| dfa.byte_classes().get(byte)).collect();
    let samples: Vec<u8> =
        (0..=255).filter(|&byte| byte == 0 || class_of[byte] != class_of[byte - 1]).map(|b| b as u8).collect();
    let start = dfa.start_state(&mut cache, &start::Config::new().anchored(Anchored::No)).ok()?;
    let mut found = IndexSet::<LazyStateID, foldhash::fast::RandomState>::from_iter([start]);
    let mut verdicts = Verdicts { rules, lists: IndexSet::from([Vec::new()]), by_state: HashMap::new() };
    let mut states = Vec::new();
    // Literal sets make many wide states cheaply, so larger sets of rules get more work.
    let mut work = MAX_WORK * (1 + rules.len() / 16);
    while let Some(&id) = found.get_index(states.len()) {
        let last = dfa.next_eoi_state(&mut cache, id).ok()?;
        let mut certain = matches(&dfa, &cache, last);
        let at_end = verdicts.of(certain.clone());
        let mut steps = Vec::new();
        for &byte in &samples {
            let next = dfa.next_state(&mut cache, id, byte).ok()?;
            if !certain.is_empty() {
                let matched = matches(&dfa, &cache, next);
                certain.retain(|rule| matched.contains(rule));
            }
            let verdict = verdicts.at(&dfa, &cache, next);
            let settled =
                next.is_dead() || verdicts.lists[verdict as usize].last().is_some_and(|&rule| !rules[rule].guarded);
            steps.push(Step { verdict, next: (!settled).then(|| found.insert_full(next).0 as u32) });
        }
        states.push(State { steps, at_end, at_cut: verdicts.of(certain) });
        let bytes_per_state =
            (cache.memory_usage() / found.len()).saturating_sub(4 * samples.len().next_power_of_two());
        work = work.checked_sub(samples.len() * bytes_per_state.min(dfa.get_nfa().states().len()))?;
        if found.len() > MAX_STATES {
            return None;
        }
    }
    Some(Scanner { states, verdicts: verdicts.lists.into_iter().collect(), class_of })
}

fn matches(dfa: &DFA, cache: &Cache, state: LazyStateID) -> Vec<usize> {
    let count = if state.is_match() { dfa.match_len(cache, state) } else { 0 };
    (0..count).map(|index| dfa.match_pattern(cache, state, index).as_usize()).collect()
}

struct Verdicts<'a> {
    rules: &'a [Rule<'a>],
    lists: IndexSet<Vec<usize>>,
    by_state: HashMap<LazyStateID, u32>,
}

impl Verdicts<'_> {
    fn of(&mut self, mut matched: Vec<usize>) -> u32 {
        matched.sort_unstable();
        matched.dedup();
        if let Some(sure) = matched.iter().position(|&rule| !self.rules[rule].guarded) {
            matched.truncate(sure + 1);
        }
        self.lists.insert_full(matched).0 as u32
    }

    fn at(&mut self, dfa: &DFA, cache: &Cache, state: LazyStateID) -> u32 {
        if !state.is_match() {
            return 0;
        }
        if !self.by_state.contains_key(&state) {
            let verdict = self.of(matches(dfa, cache, state));
            self.by_state.insert(state, verdict);
        }
        self.by_state[&state]
    }
}
