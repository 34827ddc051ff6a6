//! Turns the entries of a bundle, and the constant ones of its program, into the contents of the chip's memories.
//! The formats are those in the assembler's context.json.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use p4cep_ir::wire::Key;
use serde_json::{Value, json};

use super::harness::{INPUT_PORT, LOOP_PORT};

const SRAM_ROWS: u64 = 1024;
const TCAM_ROWS: u64 = 512;
/// Kinds of memory, as addresses tell them.
const MAP_RAM: u64 = 1;
const TCAM: u64 = 4;
/// Those that the driver makes before it finds a hashed table full are far fewer, but it searches better.
const MOST_MOVES: usize = 1000;

pub fn each(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

fn wide(value: &Value) -> u128 {
    let written = |text: &str| text.strip_prefix("0x").map_or(text.parse(), |hex| u128::from_str_radix(hex, 16)).ok();
    value
        .as_u64()
        .map(u128::from)
        .or_else(|| written(value.as_str()?))
        .unwrap_or_else(|| panic!("{value} is no number"))
}

pub fn number(value: &Value) -> u64 {
    wide(value).try_into().expect("only keys are wider")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn find<'a>(list: &'a Value, property: &str, value: &Value) -> Result<&'a Value> {
    each(list).find(|item| item[property] == *value).with_context(|| format!("none has the {property} {value}"))
}

/// The blocks that lie side by side at each address, from the one with the lowest bits.
fn blocks(holder: &Value) -> Vec<(Vec<u64>, Vec<u64>)> {
    let listed = each(&holder["memory_resource_allocation"]["memory_units_and_vpns"]);
    listed
        .map(|row| (each(&row["memory_units"]).rev().map(number).collect(), each(&row["vpns"]).map(number).collect()))
        .collect()
}

/// The fields of an entry of a memory word, as (field, the word's first bit that it takes, width).
fn fields(format: &Value, entry: u64) -> impl Iterator<Item = (&Value, u64, u64)> {
    let entry = each(&format["entries"]).filter(move |listed| listed["entry_number"] == entry);
    entry.flat_map(|entry| each(&entry["fields"])).map(|field| {
        (
            field,
            128 * number(&field["lsb_mem_word_idx"]) + number(&field["lsb_mem_word_offset"]),
            number(&field["field_width"]),
        )
    })
}

/// Each pair of key bits takes two bits of each half, one for each value that it may have. The lowest bit ends an entry.
fn tcam_word((value, mask): (u64, u64)) -> u128 {
    let values = (1..45).step_by(2).flat_map(|low| (0..4).map(move |pair| (low, pair)));
    let allowed = values.filter(|(low, pair)| (value >> low ^ pair) & mask >> low & 3 == 0);
    allowed.fold(1, |word, (low, pair)| word | 1 << (64 * (pair / 2) + low + pair % 2))
}

struct Entry<'a> {
    table: &'a Value,
    /// The bits that matter, by field and position. Several keys can be slices of one field.
    key: HashMap<(&'a str, u64), bool>,
    action: &'a Value,
    arguments: HashMap<&'a str, u64>,
}

impl<'a> Entry<'a> {
    /// `keys` are values and masks, in the table's order.
    fn new(table: &'a Value, keys: Vec<(u128, u128)>, action: &'a Value, arguments: HashMap<&'a str, u64>) -> Self {
        let mut entry = Self { table, key: HashMap::new(), action, arguments };
        for (key, (value, mask)) in each(&table["match_key_fields"]).zip(keys) {
            let (field, low) = (entry.field_named(&key["name"]), number(&key["start_bit"]));
            let bits = (0..number(&key["bit_width"])).filter(|bit| mask >> bit & 1 == 1);
            entry.key.extend(bits.map(|bit| ((field, low + bit), value >> bit & 1 == 1)));
        }
        entry
    }

    fn constant(table: &'a Value, listed: &'a Value) -> Result<Self> {
        let key = |key: &Value| (wide(&key["value"]), key.get("mask").map_or(u128::MAX, wide));
        let arguments =
            each(&listed["action_parameters_values"]).map(|it| (text(&it["parameter_name"]), number(&it["value"])));
        let action = find(&table["actions"], "handle", &listed["action_handle"])?;
        Ok(Self::new(table, each(&listed["match_key_fields_values"]).map(key).collect(), action, arguments.collect()))
    }

    fn of_bundle(table: &'a Value, listed: &'a Value) -> Result<Self> {
        let key = |key: &Value| match &listed["key"][text(&key["name"])] {
            Value::Array(pair) => (wide(&pair[0]), wide(&pair[1])),
            value => (wide(value), u128::MAX),
        };
        let arguments =
            listed["data"].as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), number(value)));
        let action = find(&table["actions"], "name", &listed["action"])?;
        Ok(Self::new(table, each(&table["match_key_fields"]).map(key).collect(), action, arguments.collect()))
    }

    fn by_default(table: &'a Value) -> Result<Self> {
        let action = find(&table["actions"], "handle", &table["default_action_handle"])?;
        let arguments = each(&action["p4_parameters"]).map(|it| (text(&it["name"]), number(&it["default_value"])));
        Ok(Self::new(table, Vec::new(), action, arguments.collect()))
    }

    /// Formats call a field by its own name, or by that of any key that is a slice of it.
    fn field_named(&self, name: &'a Value) -> &'a str {
        text(
            find(&self.table["match_key_fields"], "name", name)
                .ok()
                .and_then(|key| key.get("global_name"))
                .unwrap_or(name),
        )
    }

    fn key_bit(&self, field: &'a Value, bit: u64) -> Option<bool> {
        self.key.get(&(self.field_named(&field["field_name"]), bit)).copied()
    }

    fn hash(&self, function: &'a Value, low: &Value, bits: &Value) -> u64 {
        let wanted = number(low)..number(low) + number(bits);
        let bit = |column: &'a Value| {
            let ones =
                each(&column["bits_to_xor"]).filter(|it| self.key_bit(it, number(&it["field_bit"])) == Some(true));
            ((ones.count() as u64 ^ number(&column["seed"])) & 1) << (number(&column["hash_bit"]) - wanted.start)
        };
        each(&function["hash_bits"]).filter(|column| wanted.contains(&number(&column["hash_bit"]))).map(bit).sum()
    }

    /// What a field of a word holds, from its lowest bit. `coded` tells how its stage writes the action.
    fn value(&self, field: &'a Value, coded: &Value) -> Result<u64> {
        let (low, width) = (number(&field["start_bit"]), number(&field["field_width"]));
        let address = |kind: &str| self.action.get(format!("override_{kind}_full_addr")).map_or(0, number);
        let immediate = |part: &Value| {
            let whole = part.get("const_value").map_or_else(|| self.arguments[text(&part["param_name"])], number);
            (whole >> number(&part["param_shift"]) & ((1 << number(&part["dest_width"])) - 1))
                << number(&part["dest_start"])
        };
        let whole = match text(&field["source"]) {
            "spec" if let Some(argument) = self.arguments.get(text(&field["field_name"])) => *argument,
            "spec" => {
                return Ok((0..width.min(64))
                    .map(|bit| u64::from(self.key_bit(field, low + bit) == Some(true)) << bit)
                    .sum());
            }
            "constant" => return Ok(number(&field["const_tuples"][0]["value"]) >> low),
            "immediate" => each(&coded["immediate_fields"]).map(immediate).fold(0, |all, part| all | part),
            "instr" => number(&coded["vliw_instruction"]),
            "next_table" => number(&coded["next_table"]),
            "stful_ptr" => address("stateful"),
            "stats_ptr" => address("stat"),
            "version" | "valid" => u64::MAX,
            "zero" => return Ok(0),
            other => bail!("a field comes from `{other}`"),
        };
        Ok(whole.unbounded_shr(low as u32))
    }
}

/// The arguments and constants that do not fit beside a key lie at the same address of another table, in this format.
fn data_of<'a>(context: &'a Value, stage: &Value, entry: &Entry) -> Result<Option<(&'a Value, &'a Value)>> {
    let Some(named) = each(&entry.table["action_data_table_refs"]).next() else { return Ok(None) };
    let stages = &find(&context["tables"], "handle", &named["handle"])?["stage_tables"];
    let Ok(data) = find(stages, "stage_number", &stage["stage_number"]) else { return Ok(None) };
    Ok(find(&data["pack_format"], "action_handle", &entry.action["handle"]).ok().map(|format| (data, format)))
}

/// Where an entry of a hashed table may lie: the positions of its stage and way, its block, row and place in the word.
type Slot = (usize, usize, usize, u64, u64);

#[derive(Default)]
pub struct Memories {
    stage_shift: u32,
    /// By stage, block and row.
    sram: BTreeMap<(u64, u64, u64), u128>,
    /// The other memories, in the assembler's binary format, since the harness has no command that serves.
    pub binary: Vec<u8>,
}

impl Memories {
    pub fn of(context: &Value, bundle: &Value, stage_shift: u32) -> Result<Self> {
        let mut memories = Self { stage_shift, ..Self::default() };
        let operator = Key::PUBLIC.addresses.iter().fold("0x".to_owned(), |high, byte| format!("{high}{byte:02x}"));
        let admit = |port| {
            [(0, json!([0, 0])), (1, json!([operator, u128::MAX.to_string()]))].map(|(tagged, addresses)| {
                let key = json!({ "port": port, "tagged": tagged, "addresses": addresses });
                json!({ "key": key, "action": "Ingress.admit", "data": { "loop_port": LOOP_PORT } })
            })
        };
        let ports = json!({ "tables": ["Ingress.ports"], "entries": ([INPUT_PORT, LOOP_PORT].map(admit).concat()) });
        for table in each(&context["tables"]) {
            let groups = each(&bundle["tables"])
                .chain([&ports])
                .filter(|group| each(&group["tables"]).any(|name| *name == table["name"]));
            let mut constants = Vec::from_iter(each(&table["static_entries"]));
            constants.sort_by_key(|entry| number(&entry["priority"]));
            let listed = groups.flat_map(|group| each(&group["entries"])).map(|entry| Entry::of_bundle(table, entry));
            let entries =
                constants.into_iter().map(|entry| Entry::constant(table, entry)).chain(listed).collect::<Result<_>>();
            entries
                .and_then(|entries| memories.fill(context, table, entries))
                .with_context(|| format!("in the table {}", table["name"]))?;
        }
        Ok(memories)
    }

    fn fill(&mut self, context: &Value, table: &Value, entries: Vec<Entry>) -> Result<()> {
        if ["stateful", "statistics"].contains(&text(&table["table_type"])) {
            each(&table["stage_tables"]).for_each(|stage| self.number_blocks(stage));
        }
        let stages = each(&table["match_attributes"]["stage_tables"]).as_slice();
        let Some(last) = stages.last().filter(|stage| stage["stage_table_type"] != "phase_0_match") else {
            return Ok(());
        };
        let default = Entry::by_default(table)?;
        let has_data = |(_, format): &(_, &Value)| fields(format, 0).any(|(field, ..)| field["source"] != "zero");
        let reserved = data_of(context, last, &default)?.filter(has_data).map(|(data, format)| {
            let end = blocks(data).len() as u64 * SRAM_ROWS * number(&format["entries_per_table_word"]);
            // There the harness points a miss.
            (last, end - 1 - if number(&format["table_word_width"]) > 128 { SRAM_ROWS / 2 } else { 0 })
        });
        reserved.iter().try_for_each(|&(stage, address)| self.write_data(context, stage, &default, address))?;
        let is_free = |stage: &Value, address| reserved.is_none_or(|it| !std::ptr::eq(it.0, stage) || it.1 != address);
        match text(&stages[0]["stage_table_type"]) {
            "ternary_match" => self.fill_ternary(context, stages, &entries, is_free),
            "hash_match" => self.fill_hashed(context, stages, &entries, is_free),
            "match_with_no_key" if reserved.is_none() => Ok(()),
            other => bail!("it is of the kind `{other}`"),
        }
    }

    fn load(&mut self, (stage, kind): (u64, u64), (row, column, first): (u64, u64, u64), words: &[u128]) {
        let address = 1 << 41 | stage << self.stage_shift | 2 << 30 | kind << 18 | row << 14 | column << 10 | first;
        let head =
            [&b"\0\0\0d"[..], &address.to_le_bytes(), &128u32.to_le_bytes(), &(words.len() as u32).to_le_bytes()];
        self.binary.extend(head.concat().into_iter().chain(words.iter().flat_map(|word| word.to_le_bytes())));
    }

    /// Each word of a register or counter has a word of map RAM that tells which block holds it now.
    fn number_blocks(&mut self, stage: &Value) {
        for (units, numbers) in blocks(stage) {
            let words = [u128::from(!numbers[0] & 63); SRAM_ROWS as usize];
            self.load((number(&stage["stage_number"]), MAP_RAM), (units[0] / 12, units[0] % 12, 0), &words);
        }
    }

    /// The first stage wins, and within a stage the highest address.
    fn fill_ternary(
        &mut self,
        context: &Value,
        stages: &[Value],
        entries: &[Entry],
        is_free: impl Fn(&Value, u64) -> bool,
    ) -> Result<()> {
        let mut entries = entries.iter();
        for stage in stages.iter().filter(|stage| stage["stage_table_type"] == "ternary_match") {
            let (at, indirection) = (number(&stage["stage_number"]), &stage["ternary_indirection_stage_table"]);
            let blocks = blocks(stage);
            let rows = blocks.iter().rev().flat_map(|block| (0..TCAM_ROWS).rev().map(move |row| (block, row)));
            let rows = rows.filter(|((_, numbers), row)| is_free(stage, numbers[0] * TCAM_ROWS + row));
            for (((units, numbers), row), entry) in rows.zip(entries.by_ref()) {
                let mut keys = vec![(0, 0); units.len()];
                let parts = fields(&stage["pack_format"][0], 0).filter(|field| field.0["source"] == "spec");
                for (field, start, bit) in
                    parts.flat_map(|(field, start, width)| (0..width).map(move |bit| (field, start, bit)))
                {
                    let Some(wanted) = entry.key_bit(field, number(&field["start_bit"]) + bit) else { continue };
                    let (key, place) = (&mut keys[start as usize / 128], start % 128 + bit);
                    *key = (key.0 | u64::from(wanted) << place, key.1 | 1 << place);
                }
                for (unit, key) in units.iter().zip(keys) {
                    self.load((at, TCAM), (unit % 12, unit / 12, row), &[tcam_word(key)]);
                }
                let (address, coded) = (
                    numbers[0] * TCAM_ROWS + row,
                    find(&indirection["action_format"], "action_handle", &entry.action["handle"])?,
                );
                self.write_at(indirection, &indirection["pack_format"][0], address, entry, coded)?;
                self.write_data(context, stage, entry, address)?;
            }
        }
        ensure!(entries.len() == 0, "{} entries find no room", entries.len());
        Ok(())
    }

    /// Cuckoo hashing: an entry that finds its slots taken pushes another out.
    fn fill_hashed(
        &mut self,
        context: &Value,
        stages: &[Value],
        entries: &[Entry],
        is_free: impl Fn(&Value, u64) -> bool,
    ) -> Result<()> {
        let slots_of = |entry: &Entry| {
            let mut slots = Vec::<Slot>::new();
            for (position, stage) in stages.iter().enumerate() {
                for (way, memory) in each(&stage["ways"]).map(|way| &way["memory_resource_allocation"]).enumerate() {
                    let function = &stage["hash_functions"][number(&memory["hash_function_id"]) as usize];
                    let row = entry.hash(function, &memory["hash_entry_bit_lo"], &memory["number_entry_bits"]);
                    let block = entry.hash(function, &memory["hash_select_bit_lo"], &memory["number_select_bits"]);
                    let places = 0..number(&stage["pack_format"][0]["entries_per_table_word"]);
                    let numbers = &memory["memory_units_and_vpns"][block as usize]["vpns"];
                    let places =
                        places.filter(|&place| is_free(stage, number(&numbers[place as usize]) * SRAM_ROWS + row));
                    slots.extend(places.map(|place| (position, way, block as usize, row, place)));
                }
            }
            slots
        };
        let (slots, mut owners) = (Vec::from_iter(entries.iter().map(slots_of)), BTreeMap::<Slot, usize>::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for entry in 0..entries.len() {
            let place = |&entry: &usize| {
                let free = slots[entry].iter().find(|slot| !owners.contains_key(slot));
                owners.insert(*free.or_else(|| rng.choice(&slots[entry]))?, entry)
            };
            ensure!(std::iter::successors(Some(entry), place).nth(MOST_MOVES).is_none(), "entry {entry} finds no room");
        }
        for ((position, way, block, row, place), owner) in owners {
            let (stage, entry) = (&stages[position], &entries[owner]);
            let (units, numbers) = &blocks(&stage["ways"][way])[block];
            let coded = find(&stage["action_format"], "action_handle", &entry.action["handle"])?;
            self.write_word(
                (number(&stage["stage_number"]), units, row),
                &stage["ways"][way]["pack_format"][0],
                place,
                entry,
                coded,
            )?;
            self.write_data(context, stage, entry, numbers[place as usize] * SRAM_ROWS + row)?;
        }
        Ok(())
    }

    fn write_data(&mut self, context: &Value, stage: &Value, entry: &Entry, address: u64) -> Result<()> {
        let Some((data, format)) = data_of(context, stage, entry)? else { return Ok(()) };
        self.write_at(data, format, address, entry, &Value::Null)
    }

    fn write_at(&mut self, holder: &Value, format: &Value, address: u64, entry: &Entry, coded: &Value) -> Result<()> {
        let (blocks, per_word) = (blocks(holder), number(&format["entries_per_table_word"]));
        if blocks.is_empty() {
            return Ok(());
        }
        let word = address / per_word;
        let (units, _) =
            blocks.get((word / SRAM_ROWS) as usize).with_context(|| format!("no block has the address {address}"))?;
        self.write_word(
            (number(&holder["stage_number"]), units, word % SRAM_ROWS),
            format,
            address % per_word,
            entry,
            coded,
        )
    }

    fn write_word(
        &mut self,
        (stage, units, row): (u64, &[u64], u64),
        format: &Value,
        place: u64,
        entry: &Entry,
        coded: &Value,
    ) -> Result<()> {
        for (field, start, width) in fields(format, place) {
            let value = entry.value(field, coded)?;
            for bit in (0..width.min(64)).filter(|bit| value >> bit & 1 == 1).map(|bit| start + bit) {
                *self.sram.entry((stage, units[bit as usize / 128], row)).or_default() |= 1 << (bit % 128);
            }
        }
        Ok(())
    }

    pub fn commands(&self) -> String {
        let mut text = String::new();
        for ((stage, unit, row), word) in &self.sram {
            let _ = writeln!(text, "write_raw_sram {stage}:{unit}:{row} {word:x}");
        }
        text
    }
}
