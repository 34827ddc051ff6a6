//! Brings bits side by side in one field of 8, 16 or 32 bits, as an ALU needs them.

use indexmap::IndexSet;
use p4cep_ir::pipeline::{Binary, Expr, FieldId, Node, Rules, id};

use super::circuit::{Bit, Bits, Choice, Circuit, ZERO, fits_table};

/// Different operations that one step chooses among.
pub(super) const MAX_OPERATIONS: usize = 6;
/// Rules that are worth one step, in place of two that run side by side.
const MAX_CONSTANT_RULES: usize = 64;

pub(super) fn container(bits: usize) -> u32 {
    bits.next_power_of_two().max(8) as u32
}

pub(super) fn significant(bits: &[Bit]) -> usize {
    bits.iter().rposition(|&bit| bit != ZERO).map_or(0, |top| top + 1)
}

pub(super) fn padded(bits: &[Bit], width: usize) -> Bits {
    bits.iter().copied().chain(std::iter::repeat(ZERO)).take(width).collect()
}

pub(super) fn is_small(choice: &Choice) -> bool {
    let (_, operations) = super::circuit::numbered(&choice.map(|value| Some(value.clone())));
    let by_alu = |value: &Expr| !value.needs_hash_unit();
    let few = operations.len() <= MAX_OPERATIONS || operations.iter().all(|value| value.value().is_some());
    few && operations.iter().all(by_alu) && choice.all().len() <= 32 && choice.key_bytes() <= 10
}

impl Circuit {
    /// The size of field for an operation on these values: that of one that already lies in such a field.
    pub(super) fn size_for(&self, values: &[&[Bit]]) -> u32 {
        let least = container(values[0].len());
        let lying = values.iter().filter_map(|bits| match bits[..] {
            [Bit::Of(field, 0), Bit::Of(second, 1), ..] if field == second => Some(self.field(field).width),
            _ => None,
        });
        lying.filter(|&width| width >= least).max().unwrap_or(least)
    }

    /// The value as rules that give constants, if few enough bits decide it.
    pub(super) fn as_constants(&self, bits: &[Bit]) -> Option<Rules<u32>> {
        let varying = IndexSet::<_>::from_iter(bits.iter().copied().filter(|bit| !matches!(bit, Bit::Fixed(_))));
        if varying.iter().filter(|bit| matches!(bit, Bit::Of(..))).count() > 2 {
            return None;
        }
        let mask =
            |wanted: Bit| (0..).zip(bits).map(|(position, &bit)| u32::from(bit == wanted) << position).sum::<u32>();
        varying.iter().try_fold(Rules::always(mask(Bit::Fixed(true))), |rules, &bit| {
            let test = self.test_of(bit);
            let is_first = rules.constant().is_some();
            (is_first || rules.all().len() * test.all().len() <= 8 * MAX_CONSTANT_RULES)
                .then(|| rules.then(|&value| test.map(|&holds| if holds { value | mask(bit) } else { value })))
                .filter(|rules| is_first || rules.all().len() <= MAX_CONSTANT_RULES && fits_table(rules))
        })
    }

    /// A constant or a field of this size whose low bits are these. The others are not known.
    pub(super) fn word(&mut self, bits: &[Bit], size: u32) -> Expr {
        let choice = self.gather(bits, size);
        self.materialize(&choice)
    }

    /// As [`Self::word`], for a step that can do the work itself.
    pub(super) fn choice(&mut self, bits: &[Bit], size: u32) -> Choice {
        let choice = self.gather(bits, size);
        let made_by =
            choice.constant().and_then(Expr::as_field).and_then(|field| self.wires.get(&field)?.choice.clone());
        match made_by.filter(is_small).unwrap_or(choice) {
            choice if choice.split().1.needs_hash_unit() => Rules::always(self.word(bits, size)),
            choice => choice,
        }
    }

    fn gather(&mut self, bits: &[Bit], size: u32) -> Choice {
        let constants = |rules: Rules<u32>| rules.map(|&value| Expr::constant(value, size));
        if let Some(field) = self.in_place(bits, size) {
            return Rules::always(self.field(field));
        } else if let Some(rules) = self.as_constants(bits) {
            return constants(rules);
        }
        // The hash unit takes a bit only once, so copies of a sign are decided like tests.
        let is_decided = |position: usize| match bits[position] {
            Bit::Of(..) => bits[..position].contains(&bits[position]),
            bit => matches!(bit, Bit::Decided(_)),
        };
        let only = |wanted: &dyn Fn(usize) -> bool| {
            let kept = (0..bits.len()).map(|position| if wanted(position) { bits[position] } else { ZERO });
            Vec::from_iter(kept)
        };
        let decided = Vec::from_iter((0..bits.len()).filter(|&position| is_decided(position)));
        if decided.is_empty() {
            return Rules::always(
                self.shifted(bits, size).unwrap_or_else(|| self.joined(&padded(bits, size as usize))),
            );
        }
        let is_plain = |position| !is_decided(position);
        let [first, second] = match significant(&only(&is_plain)) {
            0 => [true, false].map(|low| only(&|position| (position < decided[decided.len() / 2]) == low)),
            _ => [only(&is_plain), only(&is_decided)],
        };
        let first = self.word(&first, size);
        match self.as_constants(&second).map(|rules| rules.map(|&value| &first | u64::from(value))).filter(is_small) {
            Some(choice) => choice,
            None => Rules::always(first | self.word(&second, size)),
        }
    }

    /// The one field of this size that all the bits come from, and how far down they have moved.
    fn origin(&self, bits: &[Bit], size: u32) -> Option<(FieldId, i32)> {
        let mut origins = (0..).zip(bits).filter(|(_, bit)| **bit != ZERO).map(|(position, bit)| match *bit {
            Bit::Of(field, from) => Some((field, from as i32 - position)),
            _ => None,
        });
        let first = origins.next()??;
        (self.field(first.0).width == size && origins.all(|origin| origin == Some(first))).then_some(first)
    }

    fn is_shift(&self, bits: &[Bit], field: FieldId, down: i32) -> bool {
        let whole = self.bits_of(field);
        let moved =
            |position: i32| usize::try_from(position + down).ok().and_then(|from| whole.get(from)).unwrap_or(&ZERO);
        (0..).zip(bits).all(|(position, bit)| bit == moved(position))
    }

    fn in_place(&self, bits: &[Bit], size: u32) -> Option<FieldId> {
        self.origin(bits, size)
            .filter(|&(field, down)| down == 0 && self.is_shift(bits, field, 0))
            .map(|(field, _)| field)
    }

    /// One operation of an ALU, where that will do.
    fn shifted(&self, bits: &[Bit], size: u32) -> Option<Expr> {
        let (field, down) = self.origin(bits, size)?;
        let whole = self.field(field);
        if down == 0 {
            let mask: u64 = (0..).zip(bits).map(|(position, &bit)| u64::from(bit != ZERO) << position).sum();
            return Some(whole & mask);
        }
        self.is_shift(bits, field, down).then(|| if down > 0 { &whole >> down as u32 } else { &whole << -down as u32 })
    }

    /// Slices and constants, joined. No bit may be undecided.
    pub(super) fn joined(&self, bits: &[Bit]) -> Expr {
        let follows = |low: &Bit, high: &Bit| match (*low, *high) {
            (Bit::Of(a, from), Bit::Of(b, to)) => a == b && to == from + 1,
            _ => false,
        };
        let run = |run: &[Bit]| match run[0] {
            Bit::Of(field, low) => self.field(field).slice(low, run.len() as u32),
            Bit::Fixed(value) => Expr::truth(value),
            Bit::Decided(_) => unreachable!("it was put in a field"),
        };
        Expr::concat(Vec::from_iter(bits.chunk_by(follows).map(run)).into_iter().rev())
    }

    /// The same value with every bit in some field. Undecided bits share as few as they can.
    pub(super) fn all_in_fields(&mut self, bits: &[Bit]) -> Bits {
        let undecided =
            Vec::from_iter(IndexSet::<_>::from_iter(bits.iter().copied().filter(|bit| matches!(bit, Bit::Decided(_)))));
        let mut held = Vec::new();
        for group in undecided.chunks(8) {
            match self.as_constants(group).filter(|_| group.len() > 1) {
                Some(_) => held.extend(self.low_bits(group, 8)),
                None => held.extend(group.iter().map(|&bit| self.in_field(bit))),
            }
        }
        bits.iter().map(|bit| undecided.iter().position(|known| known == bit).map_or(*bit, |at| held[at])).collect()
    }

    fn low_bits(&mut self, bits: &[Bit], size: u32) -> Bits {
        let word = self.word(bits, size);
        self.bits_in(&word, bits.len())
    }

    /// The low bits of a constant or a field.
    pub(super) fn bits_in(&self, word: &Expr, width: usize) -> Bits {
        match &*word.node {
            Node::Constant(value) => (0..width).map(|bit| Bit::Fixed(value.bit(bit as u64))).collect(),
            _ => padded(&self.bits_of(id(word)), width),
        }
    }

    /// One operation on values of up to 32 bits.
    pub(super) fn operate(&mut self, operation: Binary, a: &[Bit], b: &[Bit]) -> Expr {
        let size = self.size_for(&[a, b]);
        let (a, b) = (self.word(a, size), self.word(b, size));
        self.materialize(&Rules::always(Expr::binary(operation, a, b)))
    }
}
