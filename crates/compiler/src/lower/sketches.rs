//! `approx_count_distinct`. Windows keep whole sketches, which they merge. A running total keeps each level in a cell
//! of its own, with the count of set bits and the levels in use, so that a row touches a sixteenth of the sketch.

use num_bigint::BigUint;
use p4cep_ir::pipeline::{Binary, Entry, Expr, Key, MatchKind, ones};
use p4cep_lang::plan::sketch::{self, LEVELS, ROW_BITS};
use p4cep_lang::plan::{Number, Operator, OperatorKind, Type};

use super::Lowering;
use super::accumulators::Lookup;
use super::cells::Cells;
use super::values::Bits;

const LEVEL_BITS: u32 = 1 << ROW_BITS;
const PART_BITS: u32 = 2048;
const PARTS: u32 = sketch::BITS / PART_BITS;
const LEVELS_PER_PART: u32 = PART_BITS / LEVEL_BITS;
const COUNT_BITS: u32 = 16;
const COMMENT: &str = "For approx_count_distinct.";

#[derive(Clone, Default)]
pub struct SketchTables {
    /// For whole sketches and for running ones: what a hash's row gives, and what its level does.
    places: [Option<[Lookup; 2]>; 2],
    estimates: Option<Lookup>,
}

pub fn parts(name: &str, is_running: bool) -> Vec<(String, u32)> {
    match is_running {
        true => vec![(format!("{name}_bits_set"), COUNT_BITS), (format!("{name}_levels_used"), LEVELS)],
        false => vec![(name.into(), PART_BITS); PARTS as usize],
    }
}

pub fn merged(earlier: &[Expr], later: &[Expr]) -> Vec<Expr> {
    match (earlier, later) {
        ([count, used], [is_new, level]) => vec![count + is_new, used | level],
        _ => earlier.iter().zip(later).map(|(a, b)| a | b).collect(),
    }
}

fn entry(key: Key, arguments: Vec<BigUint>) -> Entry {
    Entry { keys: vec![key], action: 0, arguments }
}

impl Lowering<'_> {
    /// Declares the tables. For a running total it gives the cells of the levels.
    pub fn declare_sketch(&mut self, operator: &Operator) -> Option<Cells> {
        if self.sketch.estimates.is_none() {
            let estimates = (0u32..).zip(sketch::estimates());
            let entries = estimates.map(|(bits, count)| entry(Key::exact(bits, COUNT_BITS), vec![count.into()]));
            let (key, width) =
                ((COUNT_BITS, MatchKind::Exact), Type::Number(Number::between(0, sketch::MAX_ESTIMATE)).bits());
            self.sketch.estimates = Some(self.lookup("sketch_estimate", COMMENT, key, &[width], entries.collect()));
        }
        let store = if let OperatorKind::Accumulate { store, .. } = operator.kind { Some(store) } else { None };
        let kind = usize::from(store.is_some());
        self.sketch.places[kind] = self.sketch.places[kind].take().or_else(|| Some(self.place_tables(store.is_some())));
        let (comment, bits) = ("A level of a sketch, if the totals have it in use.", [("bits".into(), LEVEL_BITS)]);
        Some(self.slot_cells(store?, self.target.max_width, "sketch", comment, &bits, LEVELS.into()))
    }

    fn place_tables(&mut self, is_running: bool) -> [Lookup; 2] {
        let (bit, copies) =
            (|position: u32| BigUint::from(1u8) << position, if is_running { 1 } else { LEVELS_PER_PART });
        let of_row =
            |row| entry(Key::exact(row, ROW_BITS), vec![(0..copies).map(|copy| bit(copy * LEVEL_BITS + row)).sum()]);
        let of_level = |level: u32| {
            let mask = ones(LEVEL_BITS) << (level % LEVELS_PER_PART * LEVEL_BITS);
            let masks =
                (0..PARTS).map(|part| if part == level / LEVELS_PER_PART { mask.clone() } else { BigUint::ZERO });
            entry(
                Key::prefix(0u8, 2 * level, 32),
                if is_running { vec![level.into(), bit(level)] } else { masks.collect() },
            )
        };
        let widths = if is_running { &[32, LEVELS][..] } else { &[PART_BITS; PARTS as usize] };
        let (rows, levels) = ((0..LEVEL_BITS).map(of_row).collect(), (0..LEVELS).rev().map(of_level).collect());
        [
            self.lookup("sketch_row", COMMENT, (ROW_BITS, MatchKind::Exact), &[copies * LEVEL_BITS], rows),
            self.lookup("sketch_level", COMMENT, (32, MatchKind::Lpm), widths, levels),
        ]
    }

    /// What the tables give for the value's row, and for its level.
    fn place_of(&mut self, Bits { value, null }: &Bits, is_running: bool) -> (Expr, Vec<Expr>) {
        let [rows, levels] = self.sketch.places[usize::from(is_running)].clone().expect("they were declared");
        let hash = self.local("value_hash", 64);
        for low in (0..value.width).step_by(64) {
            let seed = if low == 0 { hash.like(sketch::SEED) } else { hash.clone() };
            self.assign(&hash, seed ^ value.slice(low, 64.min(value.width - low)).to(64));
            sketch::MULTIPLIERS.iter().for_each(|&multiplier| self.assign(&hash, (&hash ^ (&hash >> 32)) * multiplier));
            self.assign(&hash, &hash ^ (&hash >> 32));
        }
        let row = self.look_up(&rows, hash.to(ROW_BITS)).remove(0);
        // A null sets no bit.
        (null.select(row.like(0u8), row), self.look_up(&levels, hash.slice(32, 32)))
    }

    pub fn sketch_of(&mut self, value: &Bits) -> Vec<Expr> {
        let (row, masks) = self.place_of(value, false);
        masks.iter().map(|mask| self.variable("sketch", mask & &row)).collect()
    }

    /// Sets the value's bit, and gives what that adds to the totals `so_far`.
    pub fn add_to_levels(&mut self, levels: &Cells, slot: &Expr, so_far: &[Expr], value: &Bits) -> Vec<Expr> {
        let (row, level) = self.place_of(value, true);
        let index = self.variable("level_cell", slot * u64::from(LEVELS) + &level[0]);
        let bits = self.load(levels, "level", &index).values.remove(0);
        let is_used = self.variable("is_level_used", (&so_far[1] & &level[1]).is_set());
        let is_new = self.variable("is_new_bit", !&value.null & (!&is_used | (&bits & &row).is(0u8)));
        self.when(&is_new, |this| this.store(levels, &index, &[is_used.select(&bits | &row, row.clone())]));
        vec![is_new.to(COUNT_BITS), self.variable("level_bit", value.null.select(level[1].like(0u8), level[1].clone()))]
    }

    pub fn estimate(&mut self, parts: &[Expr]) -> Expr {
        let count = if let [count, _] = parts { count.clone() } else { self.set_bits(parts) };
        let estimates = self.sketch.estimates.clone().expect("it was declared");
        let estimate = self.look_up(&estimates, count).remove(0);
        self.variable("distinct", estimate)
    }

    /// Counts them by adding neighbouring groups.
    fn set_bits(&mut self, parts: &[Expr]) -> Expr {
        let fold = |this: &mut Self, counts: &Expr, from: &Expr, group: u32| {
            let mask = counts.like(ones(counts.width) / ((BigUint::from(1u8) << group) + 1u8));
            this.assign(counts, (from & &mask) + ((from >> group) & &mask));
        };
        let per_byte = parts.iter().map(|part| {
            let counts = self.local("bit_counts", PART_BITS);
            [(part, 1), (&counts, 2), (&counts, 4)]
                .into_iter()
                .for_each(|(from, group)| fold(self, &counts, from, group));
            counts
        });
        let sum = Expr::reduce(Binary::Add, per_byte.collect()).expect("a sketch has parts");
        let mut counts = self.variable("bit_counts", sum);
        fold(self, &counts, &counts, 8);
        while counts.width > COUNT_BITS {
            let half = counts.width / 2;
            counts = self.variable("bit_counts", counts.slice(half, half) + counts.slice(0, half));
        }
        counts
    }
}
