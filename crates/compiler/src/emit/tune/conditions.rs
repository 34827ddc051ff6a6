//! Tests in fewer steps. BMv2 works out both sides of `and` and `or`, but only the chosen side of `?`.

use num_bigint::BigUint;
use serde_json::{Value, json};

use super::nodes::{choice, constant, literal, masked, operation, with_constant};

/// `and` or `or`, which stops at the first term that decides it, and does not test one twice.
pub(super) fn lazily(op: &str, left: Value, right: Value) -> Value {
    let decided = json!({ "type": "bool", "value": op == "or" });
    let (end, rest) = if op == "or" { ("left", "right") } else { ("right", "left") };
    let mut terms = Vec::new();
    for mut side in [left, right] {
        while side["value"]["op"] == "?" && side["value"][end] == decided {
            terms.push(side["value"]["cond"].take());
            side = side["value"][rest].take();
        }
        terms.push(side);
    }
    let distinct = terms.iter().enumerate().filter(|&(index, term)| !terms[..index].contains(term));
    let before = |later, term| match op {
        "or" => choice(term, decided.clone(), later),
        _ => choice(term, later, decided.clone()),
    };
    distinct.rev().map(|(_, term)| term.clone()).reduce(before).expect("there are two sides")
}

/// `==` or `!=`. `possible` are the bits that may be set on the left.
pub(super) fn equality(op: &str, mut left: Value, mut possible: Option<BigUint>, right: Value) -> Value {
    let Some(mut wanted) = constant(&right) else { return operation(op, left, right) };
    // The constants can be shifted now, in place of the value each time.
    if let Some((shifted, mask)) = with_constant(&left, "&")
        && let Some((whole, amount)) = with_constant(shifted, ">>")
        && let Ok(amount) = u32::try_from(amount)
    {
        (wanted, possible) = (wanted << amount, possible.map(|bits| bits << amount));
        left = masked(whole.clone(), &(mask << amount));
    }
    let is_only_bit = wanted.count_ones() == 1 && possible.as_ref() == Some(&wanted);
    if (op == "==" && is_only_bit) || (op == "!=" && wanted == BigUint::ZERO) {
        return operation("d2b", Value::Null, left);
    }
    operation(op, left, literal(&wanted))
}

/// `if (x == 0) a else b` as `if (x) b else a`.
pub(super) fn branch_on_truth(conditional: &mut Value) {
    if let Some((value, _)) = with_constant(&conditional["expression"], "==").filter(|(_, to)| *to == BigUint::ZERO) {
        conditional["expression"] = operation("d2b", Value::Null, value.clone());
        let yes = conditional["true_next"].take();
        conditional["true_next"] = std::mem::replace(&mut conditional["false_next"], yes);
    }
}
