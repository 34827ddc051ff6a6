//! `approx_count_distinct`. Windows keep whole sketches, which they merge. A running total keeps each level in a cell
//! of its own, with the count of set bits and the levels in use, so that a row touches a sixteenth of the sketch.

use num_bigint::BigUint;
use p4cep_ir::pipeline::{Binary, Entry, Expr, Key, MatchKind, ones};
use p4cep_lang::plan::sketch::{LEVELS, ROW_BITS};
use p4cep_lang::plan::{Number, Operator, OperatorKind, Type, sketch};

use crate::lower::backend::Backend;
use crate::lower::cells::Cells;
use crate::lower::context::Context;
use crate::lower::lookup::Lookup;
use crate::lower::store;
use crate::lower::values::Bits;

const LEVEL_BITS: u32 = 1 << ROW_BITS;
const PART_BITS: u32 = 2048;
const PARTS: u32 = sketch::BITS / PART_BITS;
const LEVELS_PER_PART: u32 = PART_BITS / LEVEL_BITS;
const COUNT_BITS: u32 = 16;
const COMMENT: &str = "For approx_count_distinct.";

#[derive(Clone)]
pub(super) struct Sketch {
    /// What a hash's row gives, and what its level does.
    places: [Lookup; 2],
    estimates: Lookup,
    /// Those of a running total, which lie apart from its other state.
    levels: Option<Cells>,
}

/// The tables that have been declared so far. All sketches of a kind share them.
#[derive(Default)]
pub(super) struct SketchTables {
    /// For whole sketches and for running ones.
    places: [Option<[Lookup; 2]>; 2],
    estimates: Option<Lookup>,
}

pub(super) fn parts(name: &str, is_running: bool) -> Vec<(String, u32)> {
    match is_running {
        true => vec![(format!("{name}_bits_set"), COUNT_BITS), (format!("{name}_levels_used"), LEVELS)],
        false => vec![(name.into(), PART_BITS); PARTS as usize],
    }
}

pub(super) fn merged(earlier: &[Expr], later: &[Expr]) -> Vec<Expr> {
    match (earlier, later) {
        ([count, used], [is_new, level]) => vec![count + is_new, used | level],
        _ => earlier.iter().zip(later).map(|(a, b)| a | b).collect(),
    }
}

fn entry(key: Key, arguments: Vec<BigUint>) -> Entry {
    Entry { keys: vec![key], action: 0, arguments }
}

impl Sketch {
    pub(super) fn declare<B: Backend>(cx: &mut Context<B>, operator: &Operator, tables: &mut SketchTables) -> Self {
        let estimates = tables.estimates.get_or_insert_with(|| estimate_table(cx)).clone();
        let store = if let OperatorKind::Accumulate { store, .. } = operator.kind { Some(store) } else { None };
        let places =
            tables.places[usize::from(store.is_some())].get_or_insert_with(|| place_tables(cx, store.is_some()));
        let (comment, bits) = ("A level of a sketch, if the totals have it in use.", [("bits".into(), LEVEL_BITS)]);
        let widest = cx.target.max_width;
        let levels = store.map(|id| store::slot_cells(cx, id, widest, "sketch", comment, &bits, LEVELS.into()));
        Self { places: places.clone(), estimates, levels }
    }

    pub(super) fn is_running(&self) -> bool {
        self.levels.is_some()
    }

    /// What the tables give for the value's row, and for its level.
    fn place_of<B: Backend>(&self, cx: &mut Context<B>, Bits { value, null }: &Bits) -> (Expr, Vec<Expr>) {
        let [rows, levels] = &self.places;
        let hash = cx.local("value_hash", 64);
        for low in (0..value.width).step_by(64) {
            let seed = if low == 0 { hash.like(sketch::SEED) } else { hash.clone() };
            cx.assign(&hash, seed ^ value.slice(low, 64.min(value.width - low)).to(64));
            sketch::MULTIPLIERS.iter().for_each(|&multiplier| cx.assign(&hash, (&hash ^ (&hash >> 32)) * multiplier));
            cx.assign(&hash, &hash ^ (&hash >> 32));
        }
        let row = rows.apply(cx, hash.to(ROW_BITS)).remove(0);
        // A null sets no bit.
        (null.select(row.like(0u8), row), levels.apply(cx, hash.slice(32, 32)))
    }

    pub(super) fn of_value<B: Backend>(&self, cx: &mut Context<B>, value: &Bits) -> Vec<Expr> {
        let (row, masks) = self.place_of(cx, value);
        masks.iter().map(|mask| cx.variable("sketch", mask & &row)).collect()
    }

    /// Sets the value's bit, and gives what that adds to the totals `so_far`.
    pub(super) fn add_to_levels<B: Backend>(
        &self,
        cx: &mut Context<B>,
        slot: &Expr,
        so_far: &[Expr],
        value: &Bits,
    ) -> Vec<Expr> {
        let levels = self.levels.as_ref().expect("only running totals come here");
        let (row, level) = self.place_of(cx, value);
        let index = cx.variable("level_cell", slot * u64::from(LEVELS) + &level[0]);
        let bits = levels.load(cx, "level", &index).values.remove(0);
        let is_used = cx.variable("is_level_used", (&so_far[1] & &level[1]).is_set());
        let is_new = cx.variable("is_new_bit", !&value.null & (!&is_used | (&bits & &row).is(0u8)));
        cx.when(&is_new, |cx| levels.store(cx, &index, &[is_used.select(&bits | &row, row.clone())]));
        vec![is_new.to(COUNT_BITS), cx.variable("level_bit", value.null.select(level[1].like(0u8), level[1].clone()))]
    }

    pub(super) fn estimate<B: Backend>(&self, cx: &mut Context<B>, parts: &[Expr]) -> Expr {
        let count = if let [count, _] = parts { count.clone() } else { set_bits(cx, parts) };
        let estimate = self.estimates.apply(cx, count).remove(0);
        cx.variable("distinct", estimate)
    }
}

fn estimate_table<B: Backend>(cx: &mut Context<B>) -> Lookup {
    let estimates = (0u32..).zip(sketch::estimates());
    let entries = estimates.map(|(bits, count)| entry(Key::exact(bits, COUNT_BITS), vec![count.into()]));
    let width = Type::Number(Number::between(0, sketch::MAX_ESTIMATE)).bits();
    Lookup::declare(cx, "sketch_estimate", COMMENT, (COUNT_BITS, MatchKind::Exact), &[width], entries.collect())
}

fn place_tables<B: Backend>(cx: &mut Context<B>, is_running: bool) -> [Lookup; 2] {
    let (bit, copies) = (|position: u32| BigUint::from(1u8) << position, if is_running { 1 } else { LEVELS_PER_PART });
    let of_row =
        |row| entry(Key::exact(row, ROW_BITS), vec![(0..copies).map(|copy| bit(copy * LEVEL_BITS + row)).sum()]);
    let of_level = |level: u32| {
        let mask = ones(LEVEL_BITS) << (level % LEVELS_PER_PART * LEVEL_BITS);
        let masks = (0..PARTS).map(|part| if part == level / LEVELS_PER_PART { mask.clone() } else { BigUint::ZERO });
        entry(
            Key::prefix(0u8, 2 * level, 32),
            if is_running { vec![level.into(), bit(level)] } else { masks.collect() },
        )
    };
    let widths = if is_running { &[32, LEVELS][..] } else { &[PART_BITS; PARTS as usize] };
    let (rows, levels) = ((0..LEVEL_BITS).map(of_row).collect(), (0..LEVELS).rev().map(of_level).collect());
    [
        Lookup::declare(cx, "sketch_row", COMMENT, (ROW_BITS, MatchKind::Exact), &[copies * LEVEL_BITS], rows),
        Lookup::declare(cx, "sketch_level", COMMENT, (32, MatchKind::Lpm), widths, levels),
    ]
}

/// Counts the set bits by adding neighbouring groups.
fn set_bits<B: Backend>(cx: &mut Context<B>, parts: &[Expr]) -> Expr {
    let fold = |cx: &mut Context<B>, counts: &Expr, from: &Expr, group: u32| {
        let mask = counts.like(ones(counts.width) / ((BigUint::from(1u8) << group) + 1u8));
        cx.assign(counts, (from & &mask) + ((from >> group) & &mask));
    };
    let per_byte = parts.iter().map(|part| {
        let counts = cx.local("bit_counts", PART_BITS);
        [(part, 1), (&counts, 2), (&counts, 4)].into_iter().for_each(|(from, group)| fold(cx, &counts, from, group));
        counts
    });
    let sum = Expr::reduce(Binary::Add, per_byte.collect()).expect("a sketch has parts");
    let mut counts = cx.variable("bit_counts", sum);
    fold(cx, &counts, &counts, 8);
    while counts.width > COUNT_BITS {
        let half = counts.width / 2;
        counts = cx.variable("bit_counts", counts.slice(half, half) + counts.slice(0, half));
    }
    counts
}
