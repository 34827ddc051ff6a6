//! What a step takes of its stage. The figures follow the Tofino compiler's, and err on the high side.

use std::collections::BTreeMap;

use super::*;
use crate::target::{Chip, Resources};

const SRAM_ROWS: u64 = 1024;
const SRAM_BITS: u64 = SRAM_ROWS * 128;
const TCAM_ROWS: u64 = 512;
/// Registers and counters lie in rows of blocks. Every other row has a stateful ALU, and each of the rest a counter.
const ROWS: usize = 8;
const BLOCKS_PER_ROW: usize = 6;
const LONGEST_SPAN: usize = 6;
/// A table that needs more blocks than this is spread over several stages.
const SRAM_FOR_ONE_TABLE: usize = 56;

/// Blocks side by side, each of which has five and a half bytes. Half a byte goes to versions.
pub fn tcam_width(key_bytes: usize, has_single_bit: bool) -> usize {
    (2 * key_bytes + 1 - usize::from(has_single_bit)).div_ceil(11)
}

/// In ten thousandths of the chip's budget.
pub fn power(chip: &Chip, used: &Resources) -> usize {
    let (power, updated) = (&chip.power, used.alus + used.counters);
    used.tcam * power.tcam_search
        + (used.sram_reads + updated) * power.sram_read
        + updated * power.sram_write
        + used.map_ram * power.register_block
}

/// Whether the registers and counters of these steps find rows in one stage. Each starts in its own row, runs on
/// downwards, and can pass only such others as leave it some of their row.
pub fn find_rows(chip: &Chip, steps: impl Iterator<Item = Resources>) -> bool {
    let mut waiting = [Vec::new(), Vec::new()];
    steps.filter(|step| step.map_ram > 0).for_each(|step| waiting[step.counters].push(step.map_ram));
    waiting.iter_mut().for_each(|sizes| sizes.sort_unstable());
    // What is left of the one that runs on, and the row that it must end before.
    let (mut left, mut end) = (0, 0);
    for row in 0..ROWS {
        let (waiting, mut free) = (&mut waiting[row % 2], BLOCKS_PER_ROW);
        let last =
            if chip.has_split_memory { (row + 1).next_multiple_of(ROWS / 2) } else { ROWS.min(row + LONGEST_SPAN) };
        let small = waiting.iter().rposition(|&size| size < free).filter(|&at| left > 0 && left + waiting[at] >= free);
        let small = small.filter(|&at| left + waiting[at] <= BLOCKS_PER_ROW * (end - row));
        free -= small.map_or(0, |at| waiting.remove(at));
        (left, free) = (left.saturating_sub(free), free.saturating_sub(left));
        let largest = waiting.iter().rposition(|&size| size <= free + BLOCKS_PER_ROW * (last - row - 1));
        if let Some(at) = largest.filter(|_| small.is_none() && free > 0) {
            (left, end) = (waiting.remove(at).saturating_sub(free), last);
        }
    }
    left == 0 && waiting.iter().all(Vec::is_empty)
}

fn bytes_fetched<'a>(values: impl IntoIterator<Item = &'a Expr>) -> usize {
    let mut masks = BTreeMap::<FieldId, u64>::new();
    for (_, piece) in values.into_iter().flat_map(Expr::pieces) {
        if let Some((field, low)) = piece.as_slice() {
            *masks.entry(field).or_default() |= ((1 << piece.width) - 1) << low;
        }
    }
    masks.values().flat_map(|mask| mask.to_le_bytes()).filter(|&byte| byte != 0).count()
}

fn blocks(entries: u64, bits: u64) -> usize {
    (entries * bits).div_ceil(SRAM_BITS) as usize
}

fn ternary(key_bytes: usize, has_single_bit: bool, entries: u64) -> Resources {
    let tcam = tcam_width(key_bytes, has_single_bit) * entries.div_ceil(TCAM_ROWS) as usize;
    Resources {
        ternary_tables: 1,
        tcam,
        ternary_bytes: key_bytes,
        sram: blocks(entries, 32),
        sram_reads: 1,
        ..Resources::default()
    }
}

/// Each byte of a 32-bit field can enter a block only at every fourth place, so bytes of one rank need further blocks.
fn ternary_rules(pipeline: &Pipeline, unit: &Unit) -> Resources {
    let words = unit.rules.key().into_iter().filter(|&(field, _)| pipeline.fields[field].width == 32);
    let masks = Vec::from_iter(words.map(|(_, mask)| mask.to_le_bytes()));
    let of_one_rank = (0..4).map(|rank| masks.iter().filter(|mask| mask[rank] != 0).count()).max().unwrap_or(0);
    let cost = ternary(unit.rules.key_bytes(), false, unit.rules.all().len() as u64);
    Resources { tcam: cost.tcam.max((2 * of_one_rank + 1) / 3), ..cost }
}

/// Such a key is its own address, and its data lies beside it.
fn is_own_address(lookup: &Lookup) -> bool {
    lookup.keys.iter().map(|key| key.width).sum::<u32>() <= SRAM_ROWS.ilog2()
}

/// The size to declare so that all of a table's entries go in. The default entry may take a row of a TCAM, and hashing
/// fills only about nine tenths of an exact table.
pub fn declared_size(table: &Table, lookup: &Lookup) -> u64 {
    match table.keys.iter().all(|&(_, kind)| kind == MatchKind::Exact) {
        true if is_own_address(lookup) => table.size.min(SRAM_ROWS),
        true => table.size + table.size.div_ceil(8),
        false => table.size + 1,
    }
}

/// The entries that the TCAM blocks for so many can hold, besides the default entry.
pub fn tcam_size_for(entries: usize) -> u64 {
    (entries as u64 + 1).next_multiple_of(TCAM_ROWS) - 1
}

fn look_up(pipeline: &Pipeline, unit: &Unit, lookup: &Lookup) -> Resources {
    let (table, key_bytes) = (&pipeline.tables[lookup.table], bytes_fetched(&lookup.keys));
    let size = declared_size(table, lookup);
    let written = |action: &Vec<Operation>| {
        let given = action.iter().flat_map(Operation::expressions).filter(|value| value.value().is_none());
        given.map(|value| u64::from(value.width)).sum()
    };
    let data_bits: u64 = unit.actions.iter().map(written).max().unwrap_or(0);
    // Action data lies in blocks side by side, each 128 bits wide.
    let data = blocks(size.max(1024), data_bits.next_power_of_two());
    let data_reads = data_bits.div_ceil(128) as usize;
    if table.keys.iter().any(|&(_, kind)| kind != MatchKind::Exact) {
        let sram = if data_bits > 16 { data } else { 0 };
        let has_single_bit = lookup.keys.iter().any(|key| key.width == 1 && key.value().is_none());
        return ternary(key_bytes, has_single_bit, size)
            + Resources { sram, sram_reads: sram.min(data_reads), ..Resources::default() };
    }
    let entry_bits = 8 * key_bytes as u64 + 8;
    let per_word = (128 / entry_bits).min(size.div_ceil(4 * 1024)).clamp(1, 4);
    let ways = size.div_ceil(1024 * per_word).max(4).next_multiple_of(4);
    let sram = (ways * entry_bits.div_ceil(128)) as usize
        + data.max(blocks(ways * per_word * 1024, data_bits.next_power_of_two()));
    let sram = if is_own_address(lookup) && data_bits <= 32 { 1 } else { sram };
    let sram_reads = 4 * entry_bits.div_ceil(128) as usize + data_reads;
    Resources { sram, sram_reads, exact_bytes: key_bytes, hash_groups: key_bytes.div_ceil(16), ..Resources::default() }
}

/// Through the hash unit, as an index or as a result.
fn hash_output(bits: u32, bytes: usize) -> Resources {
    let (hash_units, wide_hashes) = (bits.div_ceil(16) as usize, usize::from(bits > 16));
    Resources { hash_units, wide_hashes, exact_bytes: bytes, ..Resources::default() }
}

fn indexed(index: &Expr) -> Resources {
    if index.value().is_some() { Resources::default() } else { hash_output(index.width, bytes_fetched([index])) }
}

/// Registers of one width that have the same index in the same stage share what it takes.
pub fn of_index(pipeline: &Pipeline, unit: &Unit) -> Option<((Expr, u32), Resources)> {
    let Stateful { register, index, .. } = unit.stateful()?;
    Some(((index.clone(), pipeline.registers[*register].width), indexed(index)))
}

/// The stages that the step spans, and what it takes of each besides an index.
pub fn of(pipeline: &Pipeline, unit: &Unit) -> (usize, Resources) {
    let actions = if unit.only_sets_constants() { 1 } else { unit.actions.len() };
    let mut cost = Resources { tables: unit.tables(), actions, ..Resources::default() };
    cost = cost
        + match unit.is_gated() {
            true => Resources { exact_bytes: unit.rules.key_bytes(), ..Resources::default() },
            false => ternary_rules(pipeline, unit),
        };
    if let Some(Stateful { register, .. }) = unit.stateful() {
        let Register { width, size, .. } = pipeline.registers[*register];
        // One block is a spare, which writes go to.
        let sram = blocks(size, width.into()) + 1;
        cost = cost + Resources { alus: 1, sram, map_ram: sram, exact_bytes: 8, ..Resources::default() };
    }
    if let Some(Operation::Count(_, index)) = unit.operations().next() {
        cost = cost + indexed(index) + Resources { counters: 1, sram: 2, map_ram: 2, ..Resources::default() };
    }
    if let Some(value) = unit.hashed() {
        let hashed = if let Node::Crc(hashed) = &*value.node { hashed } else { value };
        cost = cost + hash_output(value.width, bytes_fetched([hashed]) * value.width.div_ceil(16) as usize);
    }
    let Some(lookup) = &unit.lookup else { return (1, cost) };
    cost = cost + look_up(pipeline, unit, lookup);
    let stages = cost.sram.div_ceil(SRAM_FOR_ONE_TABLE).max(1);
    (stages, Resources { sram: cost.sram.div_ceil(stages), ..cost })
}
