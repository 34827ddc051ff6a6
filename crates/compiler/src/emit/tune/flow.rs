//! The graph of a pipeline's tables, conditionals and calls.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

/// p4c wraps each run of statements in a table with no key, which BMv2 locks and searches like any other.
pub(super) fn call_actions_directly(pipeline: &mut Value) -> Option<()> {
    let only_calls = |table: &mut Value| {
        let default = &table["default_entry"];
        table["key"] == json!([]) && default["action_entry_const"] == true && default["action_data"] == json!([])
    };
    let call = |table: Value| {
        let (action, next) = (&table["default_entry"]["action_id"], &table["base_default_next"]);
        json!({ "name": table["name"], "id": table["id"], "action_id": action, "next_node": next })
    };
    pipeline["action_calls"] = pipeline["tables"].as_array_mut()?.extract_if(.., only_calls).map(call).collect();
    Some(())
}

pub(super) struct Node<'a> {
    /// Null unless it is a conditional.
    pub test: &'a Value,
    /// One of these runs.
    pub actions: Vec<u64>,
    pub next: Vec<&'a str>,
}

/// By name.
pub(super) fn nodes(pipeline: &Value) -> HashMap<&str, Node<'_>> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let all = ["tables", "conditionals", "action_calls"].into_iter().flat_map(|kind| items(&pipeline[kind]));
    all.filter_map(|node| {
        let by_action = node["next_tables"].as_object().into_iter().flat_map(|next| next.values());
        let next = ["true_next", "false_next", "next_node", "base_default_next"].map(|edge| &node[edge]);
        let next = next.into_iter().chain(by_action).filter_map(Value::as_str).collect();
        let actions = items(&node["action_ids"]).chain([&node["action_id"]]).filter_map(Value::as_u64).collect();
        Some((node["name"].as_str()?, Node { test: &node["expression"], actions, next }))
    })
    .collect()
}

/// Each node that `first` leads to, after all those that follow it.
pub(super) fn backwards<'a>(nodes: &HashMap<&'a str, Node<'a>>, first: &'a str) -> Vec<&'a str> {
    let (mut order, mut seen, mut path) = (Vec::new(), HashSet::from([first]), vec![first]);
    while let Some(&name) = path.last() {
        match nodes[name].next.iter().find(|&&next| seen.insert(next)) {
            Some(next) => path.push(next),
            None => order.extend(path.pop()),
        }
    }
    order
}
