//! The nodes of BMv2's expressions.

use num_bigint::BigUint;
use serde_json::{Value, json};

pub(super) fn unwrapped(mut node: Value) -> Value {
    while node["type"] == "expression" && node["value"]["type"].is_string() {
        node = node["value"].take();
    }
    node
}

pub(super) fn constant(node: &Value) -> Option<BigUint> {
    let digits = node["value"].as_str().filter(|_| node["type"] == "hexstr")?.strip_prefix("0x")?;
    BigUint::parse_bytes(digits.as_bytes(), 16)
}

pub(super) fn literal(value: &BigUint) -> Value {
    json!({ "type": "hexstr", "value": format!("{value:#x}") })
}

/// Moves its values in, where `json!` would copy them.
pub(super) fn object<const N: usize>(members: [(&str, Value); N]) -> Value {
    Value::from_iter(members)
}

pub(super) fn expression(value: Value) -> Value {
    object([("type", "expression".into()), ("value", value)])
}

/// An operator with one operand has null on its left.
pub(super) fn operation(op: &str, left: Value, right: Value) -> Value {
    expression(object([("op", op.into()), ("left", left), ("right", right)]))
}

pub(super) fn choice(condition: Value, left: Value, right: Value) -> Value {
    expression(object([("op", "?".into()), ("cond", condition), ("left", left), ("right", right)]))
}

pub(super) fn masked(value: Value, mask: &BigUint) -> Value {
    operation("&", value, literal(mask))
}

/// The left side of `left op constant`, and that constant.
pub(super) fn with_constant<'a>(node: &'a Value, op: &str) -> Option<(&'a Value, BigUint)> {
    let parts = Some(&node["value"]).filter(|parts| parts["op"] == op)?;
    Some((&parts["left"], constant(&parts["right"])?))
}
