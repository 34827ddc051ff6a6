//! The scanner as ternary entries that take several bytes at once.
//!
//! Written out in full, those are far too many. So a state lists only where it differs from a similar one, its parent,
//! and states get codes such that one ternary value matches a state and all its descendants (Meiners and others, 2010).

use std::collections::HashMap;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};

use super::scanner::{Rule, Scanner};
use super::undecided::rules_left;

/// Codes from here up end the scan: this one with no event, and the next with the first predicate.
pub const STOPPED: u16 = 0x8000;
/// For an ending: the payload was cut, and its rest could have matched.
pub const UNDECIDED: u16 = u16::MAX;
/// The states that are tried as parents, and how many of the most alike are then weighed.
const FIRST_CANDIDATES: usize = 256;
const WEIGHED_CANDIDATES: usize = 3;
/// Each generation may double the codes that a family takes.
const MAX_GENERATIONS: usize = 5;
/// Bounds the time to give up.
const MAX_PAIRS: usize = 120_000;

/// The bits that matter, and their values.
pub type Ternary<T> = (T, T);

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub state: Ternary<u16>,
    pub bytes: Vec<Ternary<u8>>,
    /// Predicates whose field tests must have come out so.
    pub tests: Vec<(usize, bool)>,
    pub next: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Node {
    State(u32),
    Stop(u16),
    /// The predicate has won if its field tests hold. Otherwise the scan is at the node with this number.
    Unless(usize, usize),
    /// No entry has matched.
    Unknown,
}

/// Entries that make one node behave right, given that those of another follow.
enum Plan {
    Leaf(usize),
    /// For each part, the values of the first byte.
    Bytes(Vec<(Cover, Rc<Sized>)>),
    Test(usize, [Rc<Sized>; 2]),
}

struct Sized {
    entries: u64,
    plan: Plan,
}

type ByteSet = [u128; 2];
/// Ternary values that together match a set of bytes.
type Cover = Rc<[Ternary<u8>]>;

pub struct Strides<'a> {
    scanner: &'a Scanner,
    nodes: IndexSet<Node>,
    classes: Vec<ByteSet>,
    /// By state and class of byte.
    moves: Vec<Vec<usize>>,
    covers: HashMap<ByteSet, Cover>,
    plans: HashMap<(usize, usize, usize), Rc<Sized>>,
    /// Parents come before their children.
    order: Vec<usize>,
    parents: Vec<Option<usize>>,
    /// By state: its code, and the mask that matches its descendants too.
    codes: Vec<(u16, u16)>,
}

fn has(set: &ByteSet, byte: u8) -> bool {
    set[usize::from(byte >> 7)] >> (byte & 127) & 1 == 1
}

fn cover(set: &ByteSet) -> Cover {
    let mut cubes: Vec<Ternary<u8>> = Vec::new();
    for byte in (0..=255).filter(|&byte| has(set, byte)) {
        if cubes.iter().all(|&(mask, value)| byte & mask != value) {
            let is_inside = |mask: u8| (0..=255).all(|other| other & mask != byte & mask || has(set, other));
            let mask = (0..8)
                .fold(u8::MAX, |mask, bit| Some(mask & !(1 << bit)).filter(|&wider| is_inside(wider)).unwrap_or(mask));
            cubes.push((mask, byte & mask));
        }
    }
    cubes.into()
}

impl<'a> Strides<'a> {
    /// Chooses the parents that suit steps of `stride` bytes. None if that takes too long.
    pub fn new(scanner: &'a Scanner, rules: &[Rule], stride: usize) -> Option<Self> {
        let states = scanner.states.len();
        let mut nodes = IndexSet::from_iter((0..states as u32).map(Node::State).chain([Node::Unknown]));
        let mut classes = IndexMap::<Vec<_>, (u8, ByteSet)>::new();
        for byte in 0..=255u8 {
            let steps = (0..states).map(|state| scanner.step(state, byte)).collect();
            classes.entry(steps).or_insert((byte, [0; 2])).1[usize::from(byte >> 7)] |= 1 << (byte & 127);
        }
        let mut target = |state: usize, byte: u8| {
            let step = scanner.step(state, byte);
            let otherwise = nodes.insert_full(step.next.map_or(Node::Stop(0), Node::State)).0;
            scanner.verdicts[step.verdict as usize].iter().rev().fold(otherwise, |otherwise, &rule| {
                nodes
                    .insert_full(if rules[rule].guarded {
                        Node::Unless(rule, otherwise)
                    } else {
                        Node::Stop(rule as u16 + 1)
                    })
                    .0
            })
        };
        let moves = (0..states).map(|state| classes.values().map(|&(byte, _)| target(state, byte)).collect()).collect();
        let classes = classes.into_values().map(|(_, set)| set).collect();
        let (covers, plans, order, codes) = Default::default();
        let mut strides =
            Self { scanner, nodes, classes, moves, covers, plans, order, parents: vec![None; states], codes };
        strides.choose_parents(stride)?;
        strides.assign_codes()?;
        Some(strides)
    }

    fn unknown(&self) -> usize {
        self.moves.len()
    }

    fn choose_parents(&mut self, stride: usize) -> Option<()> {
        let size = |set: &ByteSet| set[0].count_ones() + set[1].count_ones();
        let stays = |state: usize| {
            self.classes
                .iter()
                .zip(&self.moves[state])
                .filter(|(_, next)| **next == state)
                .map(|(set, _)| size(set))
                .sum::<u32>()
        };
        let mut order = Vec::from_iter(0..self.moves.len());
        // Most states fall back to one that waits for some byte.
        order.sort_by_key(|&state| state != 0 && stays(state) < 128);
        let mut generations = vec![0; order.len()];
        for (position, &state) in order.iter().enumerate() {
            let unlike =
                |other: &usize| self.moves[state].iter().zip(&self.moves[*other]).filter(|(a, b)| a != b).count();
            let earlier = order[..position.min(FIRST_CANDIDATES)].iter().copied();
            let mut candidates = Vec::from_iter(earlier.filter(|&other| generations[other] < MAX_GENERATIONS));
            candidates.sort_by_cached_key(unlike);
            let candidates = [None].into_iter().chain(candidates.into_iter().take(WEIGHED_CANDIDATES).map(Some));
            let weighed = candidates
                .map(|parent| Some((self.plan(state, parent.unwrap_or(self.unknown()), stride)?.entries, parent)));
            let parent = weighed.collect::<Option<Vec<_>>>()?.into_iter().min()?.1;
            (self.parents[state], generations[state]) = (parent, parent.map_or(0, |parent| generations[parent] + 1));
        }
        self.order = order;
        Some(())
    }

    /// A family takes an aligned run of codes, with its head's last. The start state then gets 0.
    fn assign_codes(&mut self) -> Option<()> {
        let top = self.unknown();
        let (mut sizes, mut children) = (vec![1usize; top + 1], vec![Vec::new(); top + 1]);
        for &state in self.order.iter().rev() {
            sizes[state] = sizes[state].next_power_of_two();
            let parent = self.parents[state].unwrap_or(top);
            sizes[parent] += sizes[state];
            children[parent].push(state);
        }
        (sizes[top] <= usize::from(STOPPED)).then_some(())?;
        let mut firsts = vec![0; top + 1];
        for &parent in [top].iter().chain(&self.order) {
            children[parent].sort_by_key(|&child| std::cmp::Reverse(sizes[child]));
            let mut next = firsts[parent];
            for &child in &children[parent] {
                (firsts[child], next) = (next, next + sizes[child]);
            }
        }
        let own = |state: usize| (firsts[state] + sizes[state] - 1) as u16;
        self.codes = (0..top).map(|state| (own(state) ^ own(0), !(sizes[state] as u16 - 1))).collect();
        Some(())
    }

    /// The fewest entries that make `node` behave right for so many bytes, where those of `fallback` follow.
    fn plan(&mut self, node: usize, fallback: usize, bytes: usize) -> Option<Rc<Sized>> {
        if let Some(known) = self.plans.get(&(node, fallback, bytes)) {
            return Some(known.clone());
        }
        (self.plans.len() < MAX_PAIRS).then_some(())?;
        let tested = [node, fallback]
            .into_iter()
            .find_map(|at| if let Node::Unless(rule, _) = self.nodes[at] { Some(rule) } else { None });
        let sized = match (tested, self.nodes[node]) {
            _ if node == fallback => Sized { entries: 0, plan: Plan::Bytes(Vec::new()) },
            (Some(rule), _) => {
                let mut given = |holds: bool| {
                    let [node, fallback] = [node, fallback].map(|at| match self.nodes[at] {
                        Node::Unless(tested, _) if tested == rule && holds => {
                            self.nodes.insert_full(Node::Stop(rule as u16 + 1)).0
                        }
                        Node::Unless(tested, otherwise) if tested == rule => otherwise,
                        _ => at,
                    });
                    self.plan(node, fallback, bytes)
                };
                let parts = [given(false)?, given(true)?];
                Sized { entries: parts[0].entries.saturating_add(parts[1].entries), plan: Plan::Test(rule, parts) }
            }
            (_, Node::State(_)) if bytes > 0 => self.plan_byte(node, fallback, bytes)?,
            _ => Sized { entries: 1, plan: Plan::Leaf(node) },
        };
        Some(self.plans.entry((node, fallback, bytes)).or_insert(sized.into()).clone())
    }

    fn after(&self, node: usize, class: usize) -> usize {
        self.moves.get(node).map_or(node, |moves| moves[class])
    }

    /// Either lists the bytes where the two differ, or all that lead elsewhere than most do, and then a wildcard.
    fn plan_byte(&mut self, node: usize, fallback: usize, bytes: usize) -> Option<Sized> {
        let grouped = |instead: &dyn Fn(usize) -> usize| {
            let mut groups = IndexMap::<(usize, usize), ByteSet>::new();
            for (class, set) in self.classes.iter().enumerate() {
                let group = groups.entry((self.after(node, class), instead(class))).or_default();
                *group = [group[0] | set[0], group[1] | set[1]];
            }
            groups
        };
        let commonest =
            grouped(&|_| 0).into_iter().max_by_key(|(_, set)| set[0].count_ones() + set[1].count_ones())?.0.0;
        let mut with_wildcard = grouped(&|_| commonest);
        with_wildcard.insert((commonest, self.unknown()), [u128::MAX; 2]);
        let mut best: Option<Sized> = None;
        for groups in [with_wildcard, grouped(&|class| self.after(fallback, class))] {
            let (mut entries, mut parts) = (0u64, Vec::new());
            for ((next, instead), set) in groups.into_iter().filter(|((next, instead), _)| next != instead) {
                let (cubes, rest) = (
                    self.covers.entry(set).or_insert_with(|| cover(&set)).clone(),
                    self.plan(next, instead, bytes - 1)?,
                );
                entries = entries.saturating_add(rest.entries.saturating_mul(cubes.len() as u64));
                parts.push((cubes, rest));
            }
            best = best.filter(|best| best.entries < entries).or(Some(Sized { entries, plan: Plan::Bytes(parts) }));
        }
        best
    }

    /// The entries for a step of so many bytes, unless there are more than `most`. Earlier ones win.
    pub fn entries(&mut self, bytes: usize, most: usize) -> Option<Vec<Entry>> {
        let plans = self
            .order
            .clone()
            .into_iter()
            .rev()
            .map(|state| Some((state, self.plan(state, self.parents[state].unwrap_or(self.unknown()), bytes)?)));
        let plans = plans.collect::<Option<Vec<_>>>()?;
        (plans.iter().fold(0u64, |total, (_, plan)| total.saturating_add(plan.entries)) <= most as u64).then_some(())?;
        let mut entries = Vec::new();
        for (state, plan) in plans {
            let (code, mask) = self.codes[state];
            self.write(&plan, &Entry { state: (mask, code & mask), ..Entry::default() }, &mut entries);
        }
        entries.iter_mut().for_each(|entry| entry.bytes.resize(bytes, (0, 0)));
        Some(entries)
    }

    fn write(&self, sized: &Sized, so_far: &Entry, entries: &mut Vec<Entry>) {
        match &sized.plan {
            _ if sized.entries == 0 => {}
            Plan::Leaf(node) => entries.push(Entry { next: self.code(*node), ..so_far.clone() }),
            Plan::Bytes(parts) => {
                for (&cube, rest) in parts.iter().flat_map(|(cubes, rest)| cubes.iter().zip(std::iter::repeat(rest))) {
                    self.write(
                        rest,
                        &Entry { bytes: [&so_far.bytes[..], &[cube]].concat(), ..so_far.clone() },
                        entries,
                    );
                }
            }
            Plan::Test(rule, parts) => {
                for (holds, rest) in
                    [false, true].into_iter().zip(parts).filter(|(holds, _)| !so_far.tests.contains(&(*rule, !holds)))
                {
                    self.write(
                        rest,
                        &Entry { tests: [&so_far.tests[..], &[(*rule, holds)]].concat(), ..so_far.clone() },
                        entries,
                    );
                }
            }
        }
    }

    fn code(&self, node: usize) -> u16 {
        match self.nodes[node] {
            Node::State(state) => self.codes[state as usize].0,
            Node::Stop(event) => STOPPED + event,
            Node::Unless(..) | Node::Unknown => unreachable!("no entry leads to these"),
        }
    }

    /// The entries for the end of a payload, whose one byte is 1 if the capture cut it there.
    pub fn endings(&self, rules: &[Rule]) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (state, &(code, _)) in self.scanner.states.iter().zip(&self.codes) {
            let ways = if state.at_end == state.at_cut {
                vec![((0, 0), state.at_end)]
            } else {
                vec![((1, 0), state.at_end), ((1, 1), state.at_cut)]
            };
            for (cut, verdict) in ways {
                entries.extend(self.scanner.verdicts[verdict as usize].iter().map(|&rule| Entry {
                    state: (u16::MAX, code),
                    bytes: vec![cut],
                    tests: Vec::from_iter(rules[rule].guarded.then_some((rule, true))),
                    next: STOPPED + rule as u16 + 1,
                }));
            }
        }
        let at_cut = |state, tests, next| Entry { state, bytes: vec![(1, 1)], tests, next };
        for (rules, &(code, _)) in rules_left(self.scanner, rules).into_iter().zip(&self.codes) {
            let Some(rules) = rules else { continue };
            entries.extend(rules.into_iter().map(|rule| at_cut((u16::MAX, code), vec![(rule, true)], UNDECIDED)));
            entries.push(at_cut((u16::MAX, code), Vec::new(), STOPPED));
        }
        entries.push(at_cut((STOPPED, 0), Vec::new(), UNDECIDED));
        entries
    }
}
