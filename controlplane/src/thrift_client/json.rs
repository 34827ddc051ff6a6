//! The part of BMv2's JSON that describes a program to the control plane.

use crate::program::{Action, Counter, Field, Kind, Program, TableInfo};
use crate::{Error, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use std::collections::HashMap;

#[derive(Deserialize)]
struct Json {
    header_types: Vec<HeaderType>,
    headers: Vec<Header>,
    actions: Vec<JsonAction>,
    pipelines: Vec<Pipeline>,
    #[serde(default)]
    counter_arrays: Vec<JsonCounter>,
    #[serde(default)]
    register_arrays: Vec<Register>,
}

#[derive(Deserialize)]
struct HeaderType {
    name: String,
    /// Name, width and perhaps signedness.
    fields: Vec<Vec<Value>>,
}

#[derive(Deserialize)]
struct Header {
    name: String,
    header_type: String,
}

#[derive(Deserialize)]
struct JsonAction {
    name: String,
    id: u32,
    runtime_data: Vec<Parameter>,
}

#[derive(Deserialize)]
struct Parameter {
    bitwidth: u32,
}

#[derive(Deserialize)]
struct Pipeline {
    tables: Vec<JsonTable>,
}

#[derive(Deserialize)]
struct JsonTable {
    name: String,
    key: Vec<Key>,
    max_size: usize,
    #[serde(default)]
    action_ids: Vec<u32>,
    #[serde(default)]
    entries: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Key {
    match_type: String,
    /// Header and field.
    target: Value,
}

#[derive(Deserialize)]
struct JsonCounter {
    name: String,
    /// Direct counters have none.
    size: Option<usize>,
}

#[derive(Deserialize)]
pub(super) struct Register {
    pub name: String,
    pub bitwidth: u32,
    pub size: usize,
}

pub(super) fn describe(text: &str) -> Result<(Program, Vec<Register>)> {
    let json: Json = serde_json::from_str(text)
        .map_err(|cause| Error::Invalid(format!("the program is not JSON for BMv2: {cause}")))?;
    let actions: HashMap<_, _> = json.actions.iter().map(|action| (action.id, action)).collect();
    let mut program = Program::default();
    for table in json.pipelines.iter().flat_map(|pipeline| &pipeline.tables) {
        // p4c wraps bare statements in tables of its own, which P4Runtime does not show either.
        if table.key.is_empty() && table.name.starts_with("tbl_") {
            continue;
        }
        let described = TableInfo {
            name: table.name.clone(),
            id: 0,
            key: table.key.iter().map(|key| json.key_field(key)).collect(),
            actions: table.action_ids.iter().filter_map(|id| actions.get(id)).map(|action| action.describe()).collect(),
            size: table.max_size,
            constant: !table.entries.is_empty(),
        };
        program.tables.insert(table.name.clone(), described);
    }
    for JsonCounter { name, size } in json.counter_arrays {
        program.counters.extend(size.map(|size| (name.clone(), Counter { name, id: 0, size })));
    }
    Ok((program, json.register_arrays))
}

impl JsonAction {
    fn describe(&self) -> Action {
        let params = self.runtime_data.iter().map(|param| Field { id: 0, bits: param.bitwidth }).collect();
        Action { name: self.name.clone(), id: 0, params }
    }
}

impl Json {
    fn key_field(&self, key: &Key) -> (Kind, Field) {
        let bits = self.width(&key.target);
        let kind = match (key.match_type.as_str(), bits) {
            ("exact", Some(_)) => Kind::Exact,
            ("lpm", Some(_)) => Kind::Lpm,
            ("ternary", Some(_)) => Kind::Ternary,
            ("range", Some(_)) => Kind::Range,
            _ => Kind::Unsupported,
        };
        (kind, Field { id: 0, bits: bits.unwrap_or(0) })
    }

    fn width(&self, target: &Value) -> Option<u32> {
        if target[1] == "$valid$" {
            return Some(1);
        }
        let header = self.headers.iter().find(|header| target[0] == header.name)?;
        let layout = self.header_types.iter().find(|layout| layout.name == header.header_type)?;
        let field = layout.fields.iter().find(|field| field.first() == Some(&target[1]))?;
        field.get(1)?.as_u64()?.try_into().ok()
    }
}
