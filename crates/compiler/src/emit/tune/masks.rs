//! Drops the masks that change nothing. p4c masks after every operation, and a mask costs BMv2 as much as an addition.

use std::collections::HashMap;

use num_bigint::BigUint;
use p4cep_ir::pipeline::ones;
use serde_json::Value;

use super::conditions::{equality, lazily};
use super::nodes::{choice, constant, expression, literal, masked, operation, unwrapped};

/// An expression, and the bits that may be set in it. None if it may be negative, or nothing is known.
type Trimmed = (Value, Option<BigUint>);

pub(super) struct Widths(HashMap<(String, String), u32>);

impl Widths {
    pub(super) fn of(program: &Value) -> Option<Self> {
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

    /// None for a signed field.
    pub(super) fn named(&self, header: &str, field: &str) -> Option<u32> {
        self.0.get(&(header.into(), field.into())).copied()
    }

    pub(super) fn field(&self, node: &Value) -> Option<u32> {
        match node["type"].as_str()? {
            "field" => self.named(node["value"][0].as_str()?, node["value"][1].as_str()?),
            "register_array" => self.named("", node["value"].as_str()?),
            _ => None,
        }
    }

    pub(super) fn trimmed(&self, node: Value) -> Value {
        self.trim(node, None).0
    }

    /// `truncates` if the field or register that it may store in keeps only its own bits of what it is given.
    pub(super) fn trim_primitive(&self, primitive: &mut Value, truncates: bool) {
        let stores = ["assign", "set", "register_write"].iter().any(|op| primitive["op"] == *op);
        let kept = self.field(&primitive["parameters"][0]).filter(|_| stores && truncates);
        let Some(parameters) = primitive["parameters"].as_array_mut() else { return };
        let last = parameters.len().saturating_sub(1);
        for (index, parameter) in
            parameters.iter_mut().enumerate().filter(|(_, parameter)| parameter["type"] == "expression")
        {
            let trimmed = self.trim(parameter.take(), kept.filter(|_| index == last)).0;
            // Outside an expression, BMv2 has another name for an action's parameter.
            let stands_alone = trimmed["type"] == "field" || trimmed["type"] == "hexstr";
            *parameter = if stands_alone { trimmed } else { expression(trimmed) };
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
            // BMv2's own allocates half a dozen numbers.
            ("two_comp_mod", _) if let Some(bits) = amount.filter(|&bits| bits > 0) => {
                let half = BigUint::from(1u8) << (bits - 1);
                if a.as_ref().is_some_and(|a| *a < half) {
                    return (left, a);
                }
                let raised = masked(operation("+", left, literal(&half)), &ones(bits));
                return (operation("-", raised, literal(&half)), None);
            }
            ("and" | "or", _) => return (lazily(&op, left, right), None),
            ("==" | "!=", _) => return (equality(&op, left, a, right), None),
            ("?", _) if constant(&left) == Some(ones(1)) && constant(&right) == Some(BigUint::ZERO) => {
                return (operation("b2d", Value::Null, condition), Some(ones(1)));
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
        (if op == "?" { choice(condition, left, right) } else { operation(&op, left, right) }, possible)
    }
}
