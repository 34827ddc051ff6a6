//! Decisions as a chip takes them: ternary rules on the bits of fields, of which the first that matches wins.

use std::collections::BTreeMap;

use super::FieldId;

/// For some fields, in order: the bits that matter, and their values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cube(pub Vec<(FieldId, u32, u32)>);

impl Cube {
    pub fn bit(field: FieldId, position: u32, value: bool) -> Self {
        Self(vec![(field, 1 << position, u32::from(value) << position)])
    }

    pub fn part(&self, field: FieldId) -> (u32, u32) {
        self.0.iter().find(|part| part.0 == field).map_or((0, 0), |&(_, mask, value)| (mask, value))
    }

    fn meets(&self, other: &Self) -> bool {
        self.0.iter().all(|&(field, mask, value)| {
            let (other_mask, other_value) = other.part(field);
            (value ^ other_value) & mask & other_mask == 0
        })
    }

    fn covers(&self, other: &Self) -> bool {
        self.0.iter().all(|&(field, mask, value)| {
            let (other_mask, other_value) = other.part(field);
            mask & !other_mask == 0 && other_value & mask == value
        })
    }

    /// None if nothing matches both.
    pub fn and(&self, other: &Self) -> Option<Self> {
        self.meets(other).then(|| {
            let mut parts = self.0.clone();
            for &(field, mask, value) in &other.0 {
                match parts.binary_search_by_key(&field, |part| part.0) {
                    Ok(known) => parts[known] = (field, parts[known].1 | mask, parts[known].2 | value),
                    Err(place) => parts.insert(place, (field, mask, value)),
                }
            }
            Self(parts)
        })
    }

    /// This one, but for the bits on which `other` asks the same.
    pub fn without(&self, other: &Self) -> Self {
        let rest = |&(field, mask, value): &(FieldId, u32, u32)| {
            let (other_mask, other_value) = other.part(field);
            let mask = mask & !(other_mask & !(value ^ other_value));
            (mask != 0).then_some((field, mask, value & mask))
        };
        Self(self.0.iter().filter_map(rest).collect())
    }

    /// One cube for two that differ in a single bit.
    fn joined(&self, other: &Self) -> Option<Self> {
        let pairs = || self.0.iter().zip(&other.0);
        let alike = self.0.len() == other.0.len() && pairs().all(|(a, b)| (a.0, a.1) == (b.0, b.1));
        (alike && pairs().map(|(a, b)| (a.2 ^ b.2).count_ones()).sum::<u32>() == 1)
            .then(|| Self(pairs().map(|(a, b)| (a.0, a.1 ^ a.2 ^ b.2, a.2 & b.2)).filter(|part| part.1 != 0).collect()))
    }
}

/// The last rule matches everything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rules<T>(Vec<(Cube, T)>);

pub type Test = Rules<bool>;

impl<T: Clone + PartialEq> Rules<T> {
    pub fn always(outcome: T) -> Self {
        Self(vec![(Cube::default(), outcome)])
    }

    pub fn new(mut rules: Vec<(Cube, T)>, otherwise: T) -> Self {
        rules.push((Cube::default(), otherwise));
        Self(rules).simplified()
    }

    pub fn all(&self) -> &[(Cube, T)] {
        &self.0
    }

    /// The rules but for the last, and its outcome.
    pub fn split(&self) -> (&[(Cube, T)], &T) {
        let ((_, otherwise), rules) = self.0.split_last().expect("there is a last rule");
        (rules, otherwise)
    }

    pub fn constant(&self) -> Option<&T> {
        (self.0.len() == 1).then(|| &self.0[0].1)
    }

    /// The bits that are looked at, by field.
    pub fn key(&self) -> BTreeMap<FieldId, u32> {
        let mut key = BTreeMap::new();
        for &(field, mask, _) in self.0.iter().flat_map(|(cube, _)| &cube.0) {
            *key.entry(field).or_default() |= mask;
        }
        key
    }

    /// A chip fetches whole bytes to match on.
    pub fn key_bytes(&self) -> usize {
        self.key().values().flat_map(|mask| mask.to_le_bytes()).filter(|&byte| byte != 0).count()
    }

    pub fn map<U: Clone + PartialEq>(&self, mut change: impl FnMut(&T) -> U) -> Rules<U> {
        Rules(self.0.iter().map(|(cube, outcome)| (cube.clone(), change(outcome))).collect()).simplified()
    }

    /// Goes on, after each outcome, to the decision that `next` gives for it.
    pub fn then<U: Clone + PartialEq>(&self, mut next: impl FnMut(&T) -> Rules<U>) -> Rules<U> {
        let mut rules = Vec::new();
        for (cube, outcome) in &self.0 {
            rules.extend(next(outcome).0.into_iter().filter_map(|(later, outcome)| Some((cube.and(&later)?, outcome))));
        }
        Rules(rules).simplified()
    }

    pub fn renamed(&self, rename: impl Fn(FieldId) -> FieldId) -> Self {
        let renamed = |cube: &Cube| {
            let mut parts = Vec::from_iter(cube.0.iter().map(|&(field, mask, value)| (rename(field), mask, value)));
            parts.sort_unstable();
            Cube(parts)
        };
        Self(self.0.iter().map(|(cube, outcome)| (renamed(cube), outcome.clone())).collect())
    }

    fn simplified(self) -> Self {
        let mut rules = self.0;
        loop {
            let before = rules.len();
            let mut reachable = Vec::<(Cube, T)>::new();
            for (cube, outcome) in rules {
                if reachable.iter().any(|(earlier, _)| earlier.covers(&cube)) {
                    continue;
                }
                let last = reachable.last_mut().filter(|last| last.1 == outcome);
                match last.and_then(|last| Some((last.0.joined(&cube)?, last))) {
                    Some((joined, last)) => last.0 = joined,
                    None => reachable.push((cube, outcome)),
                }
            }
            // A rule can go if all that it matches would meet the same outcome further down.
            rules = Vec::new();
            for (cube, outcome) in reachable.into_iter().rev() {
                let mut later = rules.iter().rev().filter(|(later, _): &&(Cube, T)| later.meets(&cube));
                if later
                    .find(|later| later.1 != outcome || later.0.covers(&cube))
                    .is_none_or(|later| later.1 != outcome)
                {
                    rules.push((cube, outcome));
                }
            }
            rules.reverse();
            if rules.len() == before {
                return Self(rules);
            }
        }
    }
}

impl Test {
    pub fn of(cube: Cube) -> Self {
        Self::new(vec![(cube, true)], false)
    }

    pub fn choose<T: Clone + PartialEq>(&self, yes: &Rules<T>, no: &Rules<T>) -> Rules<T> {
        self.then(|&holds| if holds { yes.clone() } else { no.clone() })
    }

    pub fn not(&self) -> Self {
        Self(self.0.iter().map(|(cube, holds)| (cube.clone(), !holds)).collect())
    }

    pub fn and(&self, other: &Self) -> Self {
        self.choose(other, &Self::always(false))
    }

    pub fn or(&self, other: &Self) -> Self {
        self.choose(&Self::always(true), other)
    }

    pub fn never(&self) -> bool {
        self.constant() == Some(&false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(test: &Test, values: [u32; 2]) -> bool {
        let matches = |cube: &Cube| cube.0.iter().all(|&(field, mask, value)| values[field] & mask == value);
        test.all().iter().find(|(cube, _)| matches(cube)).unwrap().1
    }

    fn random(rng: &mut fastrand::Rng, depth: u32) -> (Test, u64) {
        if depth == 0 {
            let (position, value) = (rng.u32(..6), rng.bool());
            let truths = (0..64).map(|input: u64| u64::from((input >> position & 1 == 1) == value) << input).sum();
            return (Test::of(Cube::bit(FieldId::new(position as usize / 3), position % 3, value)), truths);
        }
        let ((a, x), (b, y)) = (random(rng, depth - 1), random(rng, depth - 1));
        match rng.u32(..3) {
            0 => (a.and(&b), x & y),
            1 => (a.or(&b).not(), !(x | y)),
            _ => (a.choose(&b.not(), &b), x ^ y),
        }
    }

    #[test]
    fn simplifying_keeps_the_meaning() {
        for seed in 0..300 {
            let (test, truths) = random(&mut fastrand::Rng::with_seed(seed), 4);
            for input in 0..64 {
                assert_eq!(outcome(&test, [input % 8, input / 8]), truths >> input & 1 == 1, "seed {seed}");
            }
            assert!(test.and(&test.not()).never(), "seed {seed}");
        }
    }
}
