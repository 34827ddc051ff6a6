//! Trims the JSON that p4c writes for BMv2, which spends about as long on a needless mask as on an addition.
//!
//! p4c masks after every operation, gives each argument of an extern a field of its own, and keeps all variables in
//! metadata, which BMv2 clears for every pass. None of that changes a result, and the untrimmed JSON runs alike.

use std::collections::{HashMap, HashSet};

use num_bigint::BigUint;
use serde_json::{Value, json};

use crate::pipeline::ones;

const SCALARS: &str = "scalars";
/// A header that is never valid, so that BMv2 never clears its fields.
const SCRATCH: &str = "p4cep_scratch";

/// `scratch` names the metadata that is always assigned before it is read.
pub fn tune(json: &str, scratch: &HashSet<String>) -> Option<String> {
    let mut program: Value = serde_json::from_str(json).ok()?;
    let widths = Widths::of(&program)?;
    let is_variable = |name: &str| name.rsplit_once('.').is_none_or(|(_, field)| scratch.contains(field));
    let uses = scalar_uses(&program);
    for action in program["actions"].as_array_mut()? {
        let primitives = action["primitives"].as_array_mut()?;
        inline_arguments(primitives, &widths, |name| is_variable(name) && uses[name] == 2);
        primitives.iter_mut().for_each(|primitive| widths.trim_primitive(primitive));
    }
    for pipeline in program["pipelines"].as_array_mut()? {
        for conditional in pipeline["conditionals"].as_array_mut()? {
            conditional["expression"] = widths.trim(conditional["expression"].take(), None).0;
        }
    }
    for state in program["parsers"][0]["parse_states"].as_array_mut()? {
        state["parser_ops"].as_array_mut()?.iter_mut().for_each(|step| widths.trim_primitive(step));
    }
    move_variables(&mut program, is_variable)?;
    Some(program.to_string())
}

/// Visits each `[header, field]` that names one of p4c's scalars.
fn visit_scalars(value: &mut Value, visitor: &mut impl FnMut(&mut Vec<Value>)) {
    match value {
        Value::Array(pair) if pair.len() == 2 && pair[0] == SCALARS && pair[1].is_string() => visitor(pair),
        Value::Array(items) => items.iter_mut().for_each(|item| visit_scalars(item, visitor)),
        Value::Object(members) => members.values_mut().for_each(|member| visit_scalars(member, visitor)),
        _ => {}
    }
}

fn scalar_uses(value: &Value) -> HashMap<String, usize> {
    let mut uses = HashMap::new();
    visit_scalars(&mut value.clone(), &mut |pair| {
        *uses.entry(pair[1].as_str().unwrap_or_default().to_owned()).or_default() += 1
    });
    uses
}

fn move_variables(program: &mut Value, is_variable: impl Fn(&str) -> bool) -> Option<()> {
    // BMv2 reads a key from a header that is not valid as zero.
    let keys = scalar_uses(&Value::from_iter(
        program["pipelines"].as_array()?.iter().map(|pipeline| pipeline["tables"].clone()),
    ));
    let (used, moves) = (scalar_uses(program), |name: &str| is_variable(name) && !keys.contains_key(name));
    let type_name =
        program["headers"].as_array()?.iter().find(|header| header["name"] == SCALARS)?["header_type"].clone();
    let types = program["header_types"].as_array_mut()?;
    let fields = types.iter_mut().find(|known| known["name"] == type_name)?["fields"].as_array_mut()?;
    fields.retain(|field| field[0].as_str().is_some_and(|name| used.contains_key(name)));
    let mut moved = Vec::from_iter(fields.extract_if(.., |field| field[0].as_str().is_some_and(moves)));
    for fields in [fields, &mut moved] {
        let bits: u64 = fields.iter().filter_map(|field| field[1].as_u64()).sum();
        fields.push(json!(["_padding", 8 - bits % 8, false]));
    }
    let next_id = |all: &[Value]| all.iter().filter_map(|one| one["id"].as_u64()).max().unwrap_or(0) + 1;
    types.push(json!({ "name": SCRATCH, "id": next_id(types), "fields": moved }));
    let headers = program["headers"].as_array_mut()?;
    headers.push(
        json!({ "name": SCRATCH, "id": next_id(headers), "header_type": SCRATCH, "metadata": false, "pi_omit": true }),
    );
    visit_scalars(program, &mut |pair| {
        if pair[1].as_str().is_some_and(moves) {
            pair[0] = SCRATCH.into();
        }
    });
    Some(())
}

/// Puts the value of a variable that is only an argument of the next extern in that argument's place.
fn inline_arguments(primitives: &mut Vec<Value>, widths: &Widths, is_used_once: impl Fn(&str) -> bool) {
    // Jumps count primitives.
    if primitives.iter().any(|primitive| primitive["op"].as_str().is_none_or(|op| op.starts_with('_'))) {
        return;
    }
    for index in (0..primitives.len().saturating_sub(1)).rev() {
        let [assignment, call] = &mut primitives[index..index + 2] else { continue };
        let target = assignment["parameters"][0].clone();
        let takes_expressions = ["register_read", "register_write", "count"].iter().any(|op| call["op"] == *op);
        let is_argument = assignment["op"] == "assign"
            && target["value"][0] == SCALARS
            && target["value"][1].as_str().is_some_and(&is_used_once);
        let argument = call["parameters"]
            .as_array_mut()
            .and_then(|all| all.iter_mut().skip(1).find(|argument| **argument == target));
        if let (true, Some(argument), Some(width)) = (takes_expressions && is_argument, argument, widths.field(&target))
        {
            *argument = masked(unwrapped(assignment["parameters"][1].take()), &ones(width));
            primitives.remove(index);
        }
    }
}

fn unwrapped(mut node: Value) -> Value {
    while node["type"] == "expression" && node["value"]["type"].is_string() {
        node = node["value"].take();
    }
    node
}

fn constant(node: &Value) -> Option<BigUint> {
    BigUint::parse_bytes(
        node["value"].as_str().filter(|_| node["type"] == "hexstr")?.strip_prefix("0x")?.as_bytes(),
        16,
    )
}

fn literal(value: &BigUint) -> Value {
    json!({ "type": "hexstr", "value": format!("{value:#x}") })
}

fn masked(value: Value, mask: &BigUint) -> Value {
    json!({ "type": "expression", "value": { "op": "&", "left": value, "right": literal(mask) } })
}

/// An expression, and the bits that may be set in it. None if it may be negative, or nothing is known.
type Trimmed = (Value, Option<BigUint>);

struct Widths(HashMap<(String, String), u32>);

impl Widths {
    fn of(program: &Value) -> Option<Self> {
        let mut widths = HashMap::new();
        for header in program["headers"].as_array()? {
            let declared =
                program["header_types"].as_array()?.iter().find(|known| known["name"] == header["header_type"])?;
            for field in declared["fields"].as_array()?.iter().filter(|field| field[2] != true) {
                widths.insert((header["name"].as_str()?.into(), field[0].as_str()?.into()), field[1].as_u64()? as u32);
            }
        }
        for register in program["register_arrays"].as_array()? {
            widths.insert((String::new(), register["name"].as_str()?.into()), register["bitwidth"].as_u64()? as u32);
        }
        Some(Self(widths))
    }

    fn field(&self, node: &Value) -> Option<u32> {
        let name = |part: &Value| part.as_str().map(String::from);
        let key = match node["type"].as_str()? {
            "field" => (name(&node["value"][0])?, name(&node["value"][1])?),
            "register_array" => (String::new(), name(&node["value"])?),
            _ => return None,
        };
        self.0.get(&key).copied()
    }

    /// A field or a register keeps only its own bits of what it is given.
    fn trim_primitive(&self, primitive: &mut Value) {
        let stores = ["assign", "set", "register_write"].iter().any(|op| primitive["op"] == *op);
        let kept = self.field(&primitive["parameters"][0]).filter(|_| stores);
        let Some(parameters) = primitive["parameters"].as_array_mut() else { return };
        let last = parameters.len().saturating_sub(1);
        for (index, parameter) in
            parameters.iter_mut().enumerate().filter(|(_, parameter)| parameter["type"] == "expression")
        {
            let trimmed = self.trim(parameter.take(), kept.filter(|_| index == last)).0;
            // Outside an expression, BMv2 has another name for an action's parameter.
            let stands_alone = trimmed["type"] == "field" || trimmed["type"] == "hexstr";
            *parameter = if stands_alone { trimmed } else { json!({ "type": "expression", "value": trimmed }) };
        }
    }

    /// If only the lowest `wanted` bits of the result matter, the others may change.
    fn trim(&self, node: Value, wanted: Option<u32>) -> Trimmed {
        let mut node = unwrapped(node);
        let Some(op) = node["value"]["op"].as_str().map(String::from).filter(|_| node["type"] == "expression") else {
            let possible = constant(&node).or_else(|| self.field(&node).map(ones));
            return (node, possible);
        };
        let given = constant(&node["value"]["right"]);
        let amount = given.as_ref().and_then(|amount| u32::try_from(amount).ok());
        let (left_wanted, right_wanted) = match (op.as_str(), &given) {
            ("&", Some(mask)) => (Some(wanted.unwrap_or(u32::MAX).min(mask.bits() as u32)), None),
            ("&" | "|" | "^" | "+" | "-" | "*" | "~" | "?", _) => (wanted, wanted),
            ("<<", _) => (wanted, None),
            ("two_comp_mod", _) => (amount, None),
            _ => (None, None),
        };
        let mut side = |name: &str, wanted| {
            node["value"]
                .get_mut(name)
                .filter(|side| side.is_object())
                .map_or((Value::Null, None), |side| self.trim(side.take(), wanted))
        };
        let ((left, a), (right, b), (condition, _)) =
            (side("left", left_wanted), side("right", right_wanted), side("cond", None));
        let is_zero = |possible: &Option<BigUint>| *possible == Some(BigUint::ZERO);
        let complements = |a: &Value, b: &Value| {
            [b, &b["value"]["left"]].iter().any(|b| b["value"]["op"] == "~" && b["value"]["right"] == *a)
        };
        let possible = match (op.as_str(), &given) {
            ("&", _) if complements(&left, &right) => return (literal(&BigUint::ZERO), Some(BigUint::ZERO)),
            ("&", Some(mask))
                if a.as_ref().is_some_and(|a| a & mask == *a)
                    || wanted.is_some_and(|bits| ones(bits) & mask == ones(bits)) =>
            {
                return (left, a);
            }
            ("|" | "^" | "+", _) if is_zero(&b) => return (left, a),
            ("|" | "^" | "+", _) if is_zero(&a) => return (right, b),
            ("two_comp_mod", _) if amount.is_some_and(|bits| wanted.is_some_and(|wanted| wanted <= bits)) => {
                return (left, a);
            }
            ("&", _) => a.as_ref().zip(b.as_ref()).map(|(a, b)| a & b).or(a).or(b),
            ("|" | "^" | "?", _) => a.zip(b).map(|(a, b)| a | b),
            ("+", _) => {
                a.zip(b).map(|(a, b)| if &a & &b == BigUint::ZERO { a | b } else { ones((a + b).bits() as u32) })
            }
            ("*", _) => a.zip(b).map(|(a, b)| ones((a * b).bits() as u32)),
            ("<<", _) => a.zip(amount).map(|(a, bits)| a << bits),
            (">>", _) => a.zip(amount).map(|(a, bits)| a >> bits),
            ("b2d", _) => Some(ones(1)),
            _ => None,
        };
        let mut operation = json!({ "op": op, "left": left, "right": right });
        if !condition.is_null() {
            operation["cond"] = condition;
        }
        (json!({ "type": "expression", "value": operation }), possible)
    }
}
