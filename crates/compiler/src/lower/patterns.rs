//! Steps the NFAs of patterns, one bit for each position.

use std::collections::BTreeMap;

use num_bigint::BigUint;
use p4cep_ir::pipeline::{Binary, Expr};
use p4cep_ir::state::Piece;
use p4cep_lang::automata::nfa::Nfa;
use p4cep_lang::plan::{Alphabet, Class, OperatorId, Pattern, StoreId};

use crate::lower::backend::Backend;
use crate::lower::cells::Cells;
use crate::lower::context::Context;
use crate::lower::store;
use crate::lower::values::Row;

/// Patterns whose positions share one word, so that one expression steps them all.
#[derive(Clone)]
pub(super) struct Group {
    members: Vec<Member>,
    positions: Cells,
    /// For `WITHIN`: at each position, the latest time at which a run that has reached it began.
    starts: Option<Cells>,
}

#[derive(Clone)]
struct Member {
    /// Among the operator's patterns, and among all.
    index: usize,
    counted_as: usize,
    nfa: std::sync::Arc<Nfa>,
    low: usize,
    /// What each of its bits stands for.
    legend: Vec<String>,
}

impl Member {
    fn mask(&self, positions: impl IntoIterator<Item = usize>) -> BigUint {
        positions.into_iter().fold(BigUint::ZERO, |mask, position| mask | BigUint::from(1u8) << (self.low + position))
    }
}

/// The patterns that go by one key.
pub(super) struct Patterns<'a> {
    pub store: StoreId,
    pub patterns: &'a [Pattern],
    pub groups: Vec<Group>,
}

impl<'a> Patterns<'a> {
    pub(super) fn declare<B: Backend>(
        cx: &mut Context<B>,
        id: OperatorId,
        store: StoreId,
        patterns: &'a [Pattern],
    ) -> Self {
        let widest = cx.target.readable_width;
        let is_plain =
            |pattern: &Pattern| pattern.visible.is_none() && pattern.within.is_none() && cx.target.packs_registers;
        let mut packed: Vec<Vec<Member>> = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            let nfa = Nfa::new(&pattern.events);
            let (legend, counted_as) = (legend(cx, id, pattern, &nfa), cx.layout.patterns.len() + index);
            let member = Member { index, counted_as, nfa: nfa.into(), low: 0, legend };
            let before = packed
                .last()
                .and_then(|group| group.last())
                .filter(|before| is_plain(pattern) && is_plain(&patterns[before.index]));
            match before
                .map(|before| before.low + before.nfa.positions())
                .filter(|low| low + member.nfa.positions() <= widest as usize)
            {
                Some(low) => packed.last_mut().expect("there is one before").push(Member { low, ..member }),
                None => packed.push(vec![member]),
            }
        }
        let group = |members: Vec<Member>| {
            let parts = Vec::from_iter(
                members.iter().map(|member| (patterns[member.index].name.clone(), member.nfa.positions() as u32)),
            );
            let positions = store::head_cells(
                cx,
                store,
                widest,
                "nfa",
                "A bit for each position of a pattern that the key has reached.",
                &parts,
            );
            cx.layout.patterns.extend(positions.parts.iter().map(|(_, pieces)| (store, Vec::<Piece>::clone(pieces))));
            let starts = patterns[members[0].index].within.map(|_| {
                let parts = Vec::from_iter((0..members[0].nfa.positions()).map(|position| (position.to_string(), 64)));
                store::slot_cells(
                    cx,
                    store,
                    cx.target.max_width,
                    "starts",
                    "When the run that reached each position began.",
                    &parts,
                    1,
                )
            });
            Group { members, positions, starts }
        };
        Self { store, patterns, groups: packed.into_iter().map(group).collect() }
    }
}

/// A line for each position of a pattern that is short enough to read so.
fn legend<B>(cx: &Context<B>, id: OperatorId, pattern: &Pattern, nfa: &Nfa) -> Vec<String> {
    const MOST_LINES: usize = 32;
    let name = |predicate: &usize| match &pattern.alphabet {
        Alphabet::Exclusive(_) => cx.plan.predicates[*predicate].name.as_str(),
        Alphabet::Overlapping(columns) => &cx.columns(cx.plan.operators[id].input)[columns[predicate]].name,
    };
    let line = |(position, class): (usize, &Class)| {
        let names = Vec::from_iter(class.predicates.iter().take(8).map(|it| name(it).escape_default().to_string()));
        let event = match (class.negated, names.join(" or ")) {
            (true, names) if names.is_empty() => "any event".into(),
            (true, names) => format!("any event but {names}"),
            (false, names) => names,
        };
        let starts = if nfa.first.contains(&position) { ", which may start a run" } else { "" };
        let ends = if nfa.last.contains(&position) { ", which completes a match" } else { "" };
        format!("after {event}{starts}{ends}.")
    };
    nfa.classes.iter().enumerate().filter(|_| nfa.positions() <= MOST_LINES).map(line).collect()
}

impl Group {
    pub(super) fn step<B: Backend>(&self, cx: &mut Context<B>, store: StoreId, patterns: &[Pattern], row: &Row) {
        let (slot, leader) = (cx.slot(store), &patterns[self.members[0].index]);
        for member in &self.members {
            let clause = cx.quote(patterns[member.index].span);
            cx.comment(clause);
            (member.low..).zip(&member.legend).for_each(|(bit, line)| cx.comment(format!("  bit {bit}: {line}")));
        }
        cx.when(leader.visible.map_or(Expr::truth(true), |column| row[column].value.clone()), |cx| {
            let reached = Expr::concat(self.positions.load(cx, "reached", &slot).values.into_iter().rev());
            let reached = cx.keep("reached", reached);
            let entered = Expr::concat(
                self.members.iter().rev().map(|member| entered_by(&patterns[member.index], &member.nfa, row)),
            );
            let next = cx.variable("now_reached", followers(&reached, &self.members) & entered);
            let mut in_time = None;
            if let (Some(cells), Some(within)) = (&self.starts, leader.within) {
                let now = row[within.time].value.to(64);
                in_time =
                    Some(track_starts(cx, cells, &self.members[0].nfa, &slot, [&reached, &next], &now, within.nanos));
            }
            let matched = |member: &Member| {
                in_time
                    .clone()
                    .unwrap_or_else(|| (&next & next.like(member.mask(member.nfa.last.iter().copied()))).is_set())
            };
            let kept = self.members.iter().map(|member| {
                let positions = next.slice(member.low as u32, member.nfa.positions() as u32);
                if patterns[member.index].skip_past_last_row {
                    matched(member).select(positions.like(0u8), positions)
                } else {
                    positions
                }
            });
            self.positions.store(cx, &slot, &Vec::from_iter(kept));
            let last: BigUint = self.members.iter().map(|member| member.mask(member.nfa.last.iter().copied())).sum();
            cx.when(
                if self.members.len() > 1 { (&next & next.like(last)).is_set() } else { Expr::truth(true) },
                |cx| {
                    for member in &self.members {
                        cx.when(matched(member), |cx| write_row(cx, &patterns[member.index], member, row));
                    }
                },
            );
        });
    }

    /// For a group of one pattern.
    pub(super) fn write_match<B: Backend>(&self, cx: &mut Context<B>, pattern: &Pattern, row: &Row) {
        write_row(cx, pattern, &self.members[0], row);
    }
}

fn write_row<B: Backend>(cx: &mut Context<B>, pattern: &Pattern, member: &Member, row: &Row) {
    let matches = cx.layout.matches;
    cx.count(matches, member.counted_as);
    cx.send(pattern.output, &row[..cx.columns(pattern.output).len()].to_vec());
}

/// Updates the start times, and tells whether a run that ends here began less than `within` ago.
fn track_starts<B: Backend>(
    cx: &mut Context<B>,
    cells: &Cells,
    nfa: &Nfa,
    slot: &Expr,
    [reached, next]: [&Expr; 2],
    now: &Expr,
    within: u64,
) -> Expr {
    let old = cells.load(cx, "began", slot).values;
    let mut latest_of = BTreeMap::new();
    let mut starts = Vec::new();
    for position in 0..nfa.positions() {
        let sources = Vec::from_iter((0..nfa.positions()).filter(|&source| nfa.follow[source].contains(&position)));
        let is_first = nfa.first.contains(&position);
        let start = latest_of.entry((is_first, sources.clone())).or_insert_with(|| match (is_first, &sources[..]) {
            (true, []) => now.clone(),
            (false, [only]) => old[*only].clone(),
            _ => {
                let (first, others) = sources.split_at(usize::from(!is_first));
                let latest = cx.variable("latest_start", first.first().map_or(now, |&source| &old[source]));
                let mut is_reached = Expr::all(first.iter().map(|&source| reached.bit(source as u32)));
                for &source in others {
                    let is_later = !&is_reached | old[source].above(&latest);
                    cx.when(reached.bit(source as u32) & is_later, |cx| cx.assign(&latest, &old[source]));
                    is_reached = cx.keep("is_reached", is_reached | reached.bit(source as u32));
                }
                latest
            }
        });
        starts.push(start.clone());
    }
    cells.store(cx, slot, &starts);
    // The difference wraps around for a match that would end before it begins.
    let is_recent = |start: &Expr| (now - start).below(&now.like(within));
    let in_time =
        Vec::from_iter(nfa.last.iter().map(|&position| next.bit(position as u32) & is_recent(&starts[position])));
    cx.keep("in_time", Expr::any(in_time))
}

/// The positions that this event can enter.
fn entered_by(pattern: &Pattern, nfa: &Nfa, row: &Row) -> Expr {
    match &pattern.alphabet {
        Alphabet::Exclusive(column) => row[*column].value.clone(),
        Alphabet::Overlapping(columns) => Expr::concat(nfa.classes.iter().rev().map(|class| {
            let any = Expr::any(class.predicates.iter().map(|predicate| row[columns[predicate]].value.clone()));
            if class.negated { !any } else { any }
        })),
    }
}

/// The positions that follow those reached, and those where a run may begin.
fn followers(reached: &Expr, members: &[Member]) -> Expr {
    let mut by_distance: BTreeMap<i64, BigUint> = BTreeMap::new();
    let mut by_targets: BTreeMap<BigUint, BigUint> = BTreeMap::new();
    let mut first = BigUint::ZERO;
    for member in members {
        first |= member.mask(member.nfa.first.iter().copied());
        for (source, targets) in member.nfa.follow.iter().enumerate() {
            let targets = Vec::from_iter(targets.iter().copied().filter(|target| !member.nfa.first.contains(target)));
            for &target in &targets {
                by_distance
                    .entry(target as i64 - source as i64)
                    .or_default()
                    .set_bit((member.low + source) as u64, true);
            }
            if !targets.is_empty() {
                by_targets.entry(member.mask(targets)).or_default().set_bit((member.low + source) as u64, true);
            }
        }
    }
    // Most edges are short and share a shift. Wide choices have many lengths, but few sets of targets.
    let among = |sources: BigUint| reached & reached.like(sources);
    let mut terms: Vec<Expr> = if by_distance.len() <= 2 * by_targets.len() {
        let shifted = |(distance, sources): (i64, _)| {
            if distance < 0 { &among(sources) >> -distance as u32 } else { &among(sources) << distance as u32 }
        };
        by_distance.into_iter().map(shifted).collect()
    } else {
        by_targets
            .into_iter()
            .map(|(targets, sources)| among(sources).is_set().select(reached.like(targets), reached.like(0u8)))
            .collect()
    };
    terms.push(reached.like(first));
    Expr::reduce(Binary::Or, terms).expect("there is a first position")
}
