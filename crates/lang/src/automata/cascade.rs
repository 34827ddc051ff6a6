//! A pattern as layers of one-bit registers, which a chip can step in one pass.
//!
//! A chip cannot look a state up and write its successor. But it can set, clear or keep a bit, by the event, the event
//! before it, and the old bits of earlier layers. One bit can stand for several positions, where those tell them apart.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::nfa::Nfa;

/// The lowest bits of a key are the event's symbol, the next the symbol before it, and then come the registers.
pub const SYMBOL_BITS: u32 = 8;
const MAX_SITUATIONS: usize = 40_000;
const MAX_LAYERS: usize = 4;
const BITS_PER_LAYER: usize = 2;
const MAX_CUBES: usize = 48;

/// Holds for the keys that match any of these masks and values.
pub type Cover = Vec<(u64, u64)>;

pub struct Cascade {
    /// For each register: when it is set, and otherwise when it is kept. In all other cases it is cleared.
    pub bits: Vec<(Cover, Cover)>,
    pub matches: Cover,
}

/// An event that can come, with the positions reached before and after it.
struct Situation {
    key: u64,
    before: u64,
    after: u64,
    matches: bool,
}

fn mask(positions: impl IntoIterator<Item = usize>) -> u64 {
    positions.into_iter().map(|position| 1 << position).fold(0, |all, bit| all | bit)
}

/// Every situation that some run of events leads to.
fn situations(nfa: &Nfa, symbols: &[(u8, u64)], starts_afresh: bool) -> Option<Vec<Situation>> {
    let follow = Vec::from_iter(nfa.follow.iter().map(|follow| mask(follow.iter().copied())));
    let (first, last) = (mask(nfa.first.iter().copied()), mask(nfa.last.iter().copied()));
    let (mut states, mut situations, mut done) = (IndexSet::from([(0u8, 0u64)]), Vec::new(), 0);
    while let Some(&(previous, before)) = states.get_index(done) {
        let open =
            (0..follow.len()).filter(|position| before >> position & 1 == 1).fold(first, |open, at| open | follow[at]);
        for &(symbol, enters) in symbols {
            let matches = open & enters & last != 0;
            let after = if matches && starts_afresh { 0 } else { open & enters };
            situations.push(Situation {
                key: u64::from(previous) << SYMBOL_BITS | u64::from(symbol),
                before,
                after,
                matches,
            });
            states.insert((symbol, after));
        }
        done += 1;
        (situations.len() <= MAX_SITUATIONS).then_some(())?;
    }
    Some(situations)
}

fn is_function<T: PartialEq + Copy>(mut pairs: impl Iterator<Item = (u64, T)>) -> bool {
    let mut known = HashMap::<_, _, foldhash::fast::RandomState>::default();
    pairs.all(|(key, value)| *known.entry(key).or_insert(value) == value)
}

/// Whether a bit that stands for any of these positions can be stepped, and then tells which of them are reached.
fn can_track(situations: &[Situation], track: u64) -> bool {
    let with_bit = |at: &Situation| at.key << 1 | u64::from(at.before & track != 0);
    let changes = situations.iter().filter(|at| (at.before & track != 0) != (at.after & track != 0));
    is_function(situations.iter().map(|at| (with_bit(at), (at.after & track != 0, at.before & track))))
        && is_function(changes.map(|at| (at.key, at.after & track != 0)))
}

/// Few cubes that match the first keys and none of the others.
fn cover(wanted: impl Iterator<Item = u64>, unwanted: impl Iterator<Item = u64>, width: u32) -> Option<Cover> {
    let (unwanted, mut cover) = (IndexSet::<u64>::from_iter(unwanted), Cover::new());
    for key in wanted {
        if cover.iter().all(|&(mask, value)| key & mask != value) {
            // The symbol before goes first, since its register is not needed if no cube looks at it.
            let bits = (SYMBOL_BITS..width).chain((0..SYMBOL_BITS).rev());
            let mask = bits.fold((1 << width) - 1, |mask: u64, bit| {
                Some(mask & !(1 << bit))
                    .filter(|wider| unwanted.iter().all(|other| (other ^ key) & wider != 0))
                    .unwrap_or(mask)
            });
            cover.retain(|&(other_mask, value)| mask & !other_mask != 0 || value & mask != key & mask);
            cover.push((mask, key & mask));
            (cover.len() <= MAX_CUBES).then_some(())?;
        }
    }
    Some(cover)
}

impl Cascade {
    /// `symbols` are the events, none of them 0, each with the positions that it can enter. None if no layers are found.
    pub fn of(nfa: &Nfa, symbols: &[(u8, u64)], starts_afresh: bool) -> Option<Self> {
        let mut situations = situations(nfa, symbols, starts_afresh)?;
        let mut bits = Vec::new();
        for _ in 0..=MAX_LAYERS {
            let keys = |test: &dyn Fn(&Situation) -> bool| {
                Vec::from_iter(situations.iter().filter(|at| test(at)).map(|at| at.key)).into_iter()
            };
            let width = 2 * SYMBOL_BITS + bits.len() as u32;
            if is_function(situations.iter().map(|at| (at.key, at.matches))) {
                return Some(Self { matches: cover(keys(&|at| at.matches), keys(&|at| !at.matches), width)?, bits });
            }
            let is_known =
                |position: usize| is_function(situations.iter().map(|at| (at.key, at.before >> position & 1)));
            let mut unknown =
                Vec::from_iter((0..nfa.positions()).filter(|&at| !nfa.follow[at].is_empty() && !is_known(at)));
            let mut tracks = Vec::new();
            while tracks.len() < BITS_PER_LAYER {
                let runs = (0..unknown.len())
                    .flat_map(|start| (start + 1..=unknown.len().min(start + 8)).rev().map(move |end| start..end));
                let Some(run) =
                    runs.into_iter().find(|run| can_track(&situations, mask(unknown[run.clone()].to_vec())))
                else {
                    break;
                };
                tracks.push(mask(unknown.drain(run)));
            }
            for &track in &tracks {
                let change =
                    |from: bool, to: bool| keys(&|at| (at.before & track != 0, at.after & track != 0) == (from, to));
                let set = cover(change(false, true), keys(&|at| at.after & track == 0), width)?;
                let unset = change(true, true).filter(|key| set.iter().all(|&(mask, value)| key & mask != value));
                let keep = cover(unset, change(true, false), width)?;
                bits.push((set, keep));
            }
            (!tracks.is_empty()).then_some(())?;
            for at in &mut situations {
                at.key |=
                    (width..).zip(&tracks).map(|(bit, track)| u64::from(at.before & track != 0) << bit).sum::<u64>();
            }
        }
        None
    }
}
