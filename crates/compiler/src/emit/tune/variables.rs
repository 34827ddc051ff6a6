//! Cheaper homes for variables, which p4c keeps in metadata.
//!
//! Each packet has its own copy of every field, which is cleared for every pass, and each write to one allocates twice.
//! A register's cell has none of these costs, and can stand in for a field in the ingress, which has one thread.

use std::collections::{BTreeSet, HashMap, HashSet};

use p4cep_ir::pipeline::ones;
use serde_json::{Value, json};

use super::flow;
use super::masks::Widths;
use super::nodes::{literal, masked, object, unwrapped};

const SCALARS: &str = "scalars";
const CELLS: &str = "p4cep.variables";
/// A header that is never valid, so that BMv2 never clears its fields.
const SCRATCH: &str = "p4cep_scratch";
/// Their operands may be any expression or cell.
const TAKING_VALUES: [&str; 4] = ["assign", "register_read", "register_write", "count"];
/// Standard metadata that simple_switch asks for by name for each packet, and does without. It looks for the queueing
/// metadata only when a program is loaded, which may be too late for a packet, so that stays.
const OPTIONAL: [&str; 5] =
    ["ingress_global_timestamp", "egress_global_timestamp", "mcast_grp", "checksum_error", "priority"];

/// Visits the name in each `[header, name]`.
fn visit_fields<'a>(value: &'a Value, header: &str, visitor: &mut impl FnMut(&'a str)) {
    match value {
        Value::Array(pair) if pair.len() == 2 && pair[0] == header => pair[1].as_str().into_iter().for_each(visitor),
        Value::Array(items) => items.iter().for_each(|item| visit_fields(item, header, visitor)),
        Value::Object(members) => members.values().for_each(|member| visit_fields(member, header, visitor)),
        _ => {}
    }
}

/// Replaces the nodes that name one of p4c's scalars.
fn replace_scalars(value: &mut Value, replacement: &impl Fn(&str) -> Option<Value>) {
    match (scalar(value).and_then(replacement), value) {
        (Some(new), value) => *value = new,
        (None, Value::Array(items)) => items.iter_mut().for_each(|item| replace_scalars(item, replacement)),
        (None, Value::Object(members)) => members.values_mut().for_each(|member| replace_scalars(member, replacement)),
        _ => {}
    }
}

fn scalar(node: &Value) -> Option<&str> {
    (node["type"] == "field" && node["value"][0] == SCALARS).then(|| node["value"][1].as_str())?
}

/// How often each scalar is named.
pub(super) fn mentions(value: &Value) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    visit_fields(value, SCALARS, &mut |name| *counts.entry(name.into()).or_default() += 1);
    counts
}

fn takes_values(primitive: &Value) -> bool {
    TAKING_VALUES.iter().any(|op| primitive["op"] == *op)
}

/// Jumps count primitives, and may pass over an assignment.
fn jumps(primitives: &[Value]) -> bool {
    primitives.iter().any(|primitive| primitive["op"].as_str().is_none_or(|op| op.starts_with('_')))
}

fn next_id(all: &[Value]) -> u64 {
    all.iter().filter_map(|one| one["id"].as_u64()).max().unwrap_or(0) + 1
}

/// Puts the value of a variable that is only an argument of the next extern in that argument's place.
///
/// A call gets at most one such argument. BMv2 keeps their results in a vector that may move while it works out a second.
pub(super) fn inline_arguments(primitives: &mut Vec<Value>, widths: &Widths, is_used_once: impl Fn(&str) -> bool) {
    if jumps(primitives) {
        return;
    }
    for index in (0..primitives.len().saturating_sub(1)).rev() {
        let [assignment, call] = &mut primitives[index..index + 2] else { continue };
        let target = assignment["parameters"][0].clone();
        if assignment["op"] == "assign"
            && takes_values(call)
            && scalar(&target).is_some_and(&is_used_once)
            && let Some(width) = widths.field(&target)
            && let Some(arguments) = call["parameters"].as_array_mut()
            && arguments.iter().all(|argument| argument["type"] != "expression")
            && let Some(argument) = arguments.iter_mut().skip(1).find(|argument| **argument == target)
        {
            *argument = masked(unwrapped(assignment["parameters"][1].take()), &ones(width));
            primitives.remove(index);
        }
    }
}

/// Turns what is read after these steps into what is read from their start, before it is written.
fn read_before<'a>(steps: &'a [Value], read: &mut BTreeSet<&'a str>) {
    let is_straight = !jumps(steps);
    for step in steps.iter().rev() {
        let writes = is_straight && ["assign", "register_read", "set"].iter().any(|op| step["op"] == *op);
        if writes && let Some(name) = scalar(&step["parameters"][0]) {
            read.remove(name);
        }
        for operand in step["parameters"].as_array().into_iter().flatten().skip(writes.into()) {
            visit_fields(operand, SCALARS, &mut |name| _ = read.insert(name));
        }
    }
}

fn primitives_by_action(program: &Value) -> Option<HashMap<u64, &Vec<Value>>> {
    let actions = program["actions"].as_array()?.iter();
    actions.map(|action| Some((action["id"].as_u64()?, action["primitives"].as_array()?))).collect()
}

/// By name, the index and the width of each scalar that moves into a register.
pub(super) struct Cells(HashMap<String, (usize, u32)>);

impl Cells {
    /// Those that only the statements of the ingress name.
    pub(super) fn choose(program: &Value, widths: &Widths) -> Option<Self> {
        let [ingress, egress] = [0, 1].map(|pipeline| flow::nodes(&program["pipelines"][pipeline]));
        let mut actions = primitives_by_action(program).filter(|_| program["pipelines"][0]["name"] == "ingress")?;
        egress.values().flat_map(|node| &node.actions).for_each(|action| _ = actions.remove(action));
        let statements = actions.into_values().flatten().filter(|primitive| takes_values(primitive));
        let mut elsewhere = mentions(program);
        for place in statements.chain(ingress.values().map(|node| node.test)) {
            visit_fields(place, SCALARS, &mut |name| elsewhere.get_mut(name).into_iter().for_each(|count| *count -= 1));
        }
        let names = BTreeSet::from_iter(elsewhere.into_iter().filter(|(_, count)| *count == 0).map(|(name, _)| name));
        let sized = names.into_iter().filter_map(|name| Some((widths.named(SCALARS, &name)?, name)));
        Some(Self(sized.enumerate().map(|(index, (width, name))| (name, (index, width))).collect()))
    }

    pub(super) fn holds(&self, node: &Value) -> bool {
        scalar(node).is_some_and(|name| self.0.contains_key(name))
    }

    /// All cells are as wide as the widest, and would keep bits that the field drops.
    pub(super) fn mask_assignment(&self, primitive: &mut Value) {
        if primitive["op"] == "assign"
            && let Some(&(_, width)) = scalar(&primitive["parameters"][0]).and_then(|name| self.0.get(name))
        {
            primitive["parameters"][1] = masked(as_operand(primitive["parameters"][1].take()), &ones(width));
        }
    }

    fn cell(&self, name: &str) -> Option<Value> {
        self.0.get(name).map(|&(index, _)| json!({ "type": "register", "value": [CELLS, literal(&index.into())] }))
    }

    /// The statements that give a pass the zeros that it may read.
    fn clearing(&self, program: &Value) -> Option<Vec<Value>> {
        let (actions, nodes) = (primitives_by_action(program)?, flow::nodes(&program["pipelines"][0]));
        let first = program["pipelines"][0]["init_table"].as_str()?;
        let mut read_from = HashMap::<&str, BTreeSet<&str>>::new();
        for name in flow::backwards(&nodes, first) {
            let node = &nodes[name];
            let mut after = BTreeSet::from_iter(node.next.iter().flat_map(|next| &read_from[next]).copied());
            visit_fields(node.test, SCALARS, &mut |name| _ = after.insert(name));
            let through = |action| {
                let mut read = after.clone();
                read_before(actions[action], &mut read);
                read
            };
            let read = if node.actions.is_empty() { after } else { node.actions.iter().flat_map(through).collect() };
            read_from.insert(name, read);
        }
        let clear = |cell| json!({ "op": "assign", "parameters": [cell, literal(&0u8.into())] });
        Some(read_from[first].iter().filter_map(|name| self.cell(name)).map(clear).collect())
    }

    pub(super) fn replace_fields(&self, program: &mut Value) -> Option<()> {
        let Some(widest) = self.0.values().map(|&(_, width)| width).max() else { return Some(()) };
        let clearing = self.clearing(program)?;
        let actions = program["actions"].as_array_mut()?;
        for primitive in actions.iter_mut().filter_map(|action| action["primitives"].as_array_mut()).flatten() {
            if primitive["op"] == "register_read" && self.holds(&primitive["parameters"][0]) {
                let [target, register, index] = [0, 1, 2].map(|at| primitive["parameters"][at].take());
                let place = vec![register["value"].clone(), as_operand(index)];
                let source = object([("type", "register".into()), ("value", place.into())]);
                *primitive = object([("op", "assign".into()), ("parameters", vec![target, source].into())]);
            }
        }
        let action = next_id(actions);
        actions.push(json!({ "name": CELLS, "id": action, "runtime_data": [], "primitives": clearing }));
        let ingress = &mut program["pipelines"][0];
        let first = std::mem::replace(&mut ingress["init_table"], CELLS.into());
        let calls = ingress["action_calls"].as_array_mut()?;
        calls.push(json!({ "name": CELLS, "id": next_id(calls), "action_id": action, "next_node": first }));
        let registers = program["register_arrays"].as_array_mut()?;
        registers.push(json!({ "name": CELLS, "id": next_id(registers), "size": self.0.len(), "bitwidth": widest }));
        replace_scalars(program, &|name| self.cell(name));
        Some(())
    }
}

/// Inside an expression, BMv2 has another name for an action's parameter.
fn as_operand(mut parameter: Value) -> Value {
    if parameter["type"] == "runtime_data" {
        parameter["type"] = "local".into();
    }
    unwrapped(parameter)
}

fn fields_of<'a>(program: &'a mut Value, header: &str) -> Option<&'a mut Vec<Value>> {
    let type_name = program["headers"].as_array()?.iter().find(|known| known["name"] == header)?["header_type"].clone();
    program["header_types"].as_array_mut()?.iter_mut().find(|known| known["name"] == type_name)?["fields"]
        .as_array_mut()
}

fn pad(fields: &mut Vec<Value>) {
    fields.retain(|field| field[0].as_str().is_some_and(|name| !name.starts_with("_padding")));
    let bits: u64 = fields.iter().filter_map(|field| field[1].as_u64()).sum();
    fields.extend((!bits.is_multiple_of(8)).then(|| json!(["_padding", 8 - bits % 8, false])));
}

/// The scalars that a parser state writes before it reads them, and that nothing else names.
fn parser_temporaries(program: &Value, mentioned: &HashMap<String, usize>) -> Option<HashSet<String>> {
    let mut temporaries = HashSet::new();
    for state in program["parsers"][0]["parse_states"].as_array()? {
        let mut read = BTreeSet::new();
        visit_fields(&state["transition_key"], SCALARS, &mut |name| _ = read.insert(name));
        read_before(state["parser_ops"].as_array()?, &mut read);
        let own = mentions(state).into_iter().filter(|(name, count)| mentioned[name] == *count);
        temporaries.extend(own.map(|(name, _)| name).filter(|name| !read.contains(name.as_str())));
    }
    Some(temporaries)
}

/// Leaves in metadata only what must be cleared for each pass.
pub(super) fn shed_fields(program: &mut Value) -> Option<()> {
    let mut aliases = std::mem::take(program["field_aliases"].as_array_mut()?);
    let mut idle = Vec::from(OPTIONAL);
    visit_fields(program, "standard_metadata", &mut |name| idle.retain(|&optional| optional != name));
    aliases.retain(|alias| idle.iter().all(|name| alias[1][1] != *name));
    program["field_aliases"] = aliases.into();
    let standard = fields_of(program, "standard_metadata")?;
    standard.retain(|field| idle.iter().all(|name| field[0] != *name));
    pad(standard);

    let mentioned = mentions(program);
    let temporaries = parser_temporaries(program, &mentioned)?;
    let scalars = fields_of(program, SCALARS)?;
    scalars.retain(|field| field[0].as_str().is_some_and(|name| mentioned.contains_key(name)));
    let mut moved = Vec::from_iter(
        scalars.extract_if(.., |field| field[0].as_str().is_some_and(|name| temporaries.contains(name))),
    );
    [scalars, &mut moved].into_iter().for_each(pad);
    let types = program["header_types"].as_array_mut()?;
    types.push(json!({ "name": SCRATCH, "id": next_id(types), "fields": moved }));
    let headers = program["headers"].as_array_mut()?;
    let id = next_id(headers);
    headers.push(json!({ "name": SCRATCH, "id": id, "header_type": SCRATCH, "metadata": false, "pi_omit": true }));
    let in_scratch = |name: &str| json!({ "type": "field", "value": [SCRATCH, name] });
    replace_scalars(program, &|name| temporaries.contains(name).then(|| in_scratch(name)));
    Some(())
}
