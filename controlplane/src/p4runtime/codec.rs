//! Programs and entries to and from P4Runtime's messages.

use super::proto::{self, Entity, FieldMatch, Pair, TableEntry, Update};
use crate::entry::{Change, all_ones, widen};
use crate::program::{Action, Counter, Field, Kind, Program, TableInfo};
use crate::{Entry, Error, Match, Result};
use prost::Message;
use std::collections::HashMap;

pub(super) fn describe(p4info: &[u8]) -> Result<Program> {
    let info = proto::P4Info::decode(p4info).map_err(|cause| Error::Invalid(format!("bad P4Info: {cause}")))?;
    let mut actions = HashMap::new();
    for action in info.actions {
        let proto::Preamble { id, name } = action.preamble.unwrap_or_default();
        let params = action.params.iter().map(|param| Field { id: param.id, bits: param.bitwidth }).collect();
        actions.insert(id, Action { name, id, params });
    }
    let mut program = Program::default();
    for table in info.tables {
        let proto::Preamble { id, name } = table.preamble.unwrap_or_default();
        let key = table.match_fields.iter().map(key_field).collect();
        let actions = table.action_refs.iter().filter_map(|action| actions.get(&action.id).cloned()).collect();
        let (size, constant) = (table.size as usize, table.is_const_table);
        program.tables.insert(name.clone(), TableInfo { name, id, key, actions, size, constant });
    }
    for counter in info.counters {
        let proto::Preamble { id, name } = counter.preamble.unwrap_or_default();
        program.counters.insert(name.clone(), Counter { name, id, size: counter.size as usize });
    }
    Ok(program)
}

fn key_field(field: &proto::MatchField) -> (Kind, Field) {
    let kind = match field.match_type {
        2 => Kind::Exact,
        3 => Kind::Lpm,
        4 => Kind::Ternary,
        5 => Kind::Range,
        _ => Kind::Unsupported,
    };
    (kind, Field { id: field.id, bits: field.bitwidth })
}

pub(super) fn update(change: Change, entity: Entity) -> Update {
    let kind = match change {
        Change::Insert => 1,
        Change::Modify => 2,
        Change::Delete => 3,
    };
    Update { kind, entity: Some(entity) }
}

pub(super) fn whole_table(table: &TableInfo) -> Entity {
    Entity { table_entry: Some(TableEntry { table_id: table.id, ..Default::default() }), ..Default::default() }
}

pub(super) fn clone_session(id: u16, port: Option<u16>) -> Entity {
    let replicas =
        port.map(|port| proto::Replica { egress_port: Some(port.into()), instance: 0 }).into_iter().collect();
    let clone_session = Some(proto::CloneSession { session_id: id.into(), replicas });
    Entity { replication_entry: Some(proto::ReplicationEntry { clone_session }), ..Default::default() }
}

/// `entry` has passed the table's checks.
pub(super) fn encode(change: Change, table: &TableInfo, entry: &Entry) -> Update {
    let action = table.action(&entry.action).filter(|_| change != Change::Delete).map(|action| {
        let params = action.params.iter().zip(&entry.args);
        let params = params.map(|(param, arg)| proto::Param { param_id: param.id, value: arg.clone() }).collect();
        proto::TableAction { action: Some(proto::Action { action_id: action.id, params }) }
    });
    let fields = entry.key.iter().zip(&table.key).filter_map(|(value, (_, field))| encode_match(value, field));
    let priority = entry.priority.unwrap_or(0) as i32;
    let table_entry = Some(TableEntry { table_id: table.id, fields: fields.collect(), action, priority });
    update(change, Entity { table_entry, ..Default::default() })
}

/// None for "don't care", which P4Runtime spells by leaving the field out.
fn encode_match(value: &Match, field: &Field) -> Option<FieldMatch> {
    let is_zero = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
    let pair = |first: &[u8], second: &[u8]| Some(Pair { first: first.into(), second: second.into() });
    let mut encoded = FieldMatch { field_id: field.id, ..Default::default() };
    match value {
        Match::Lpm(_, 0) => return None,
        Match::Ternary(_, mask) if is_zero(mask) => return None,
        Match::Range(low, high) if is_zero(low) && *high == all_ones(field.bits) => return None,
        Match::Exact(value) => encoded.exact = Some(proto::Exact { value: value.clone() }),
        Match::Lpm(value, length) => encoded.lpm = Some(proto::Lpm { value: value.clone(), prefix_len: *length }),
        Match::Ternary(value, mask) => encoded.ternary = pair(value, mask),
        Match::Range(low, high) => encoded.range = pair(low, high),
    }
    Some(encoded)
}

/// None if the entry is not one of this table as we know it.
pub(super) fn decode(table: &TableInfo, entity: Entity) -> Option<Entry> {
    let TableEntry { mut fields, action, priority, .. } = entity.table_entry?;
    let key = table.key.iter().map(|(kind, field)| {
        let found = fields.iter_mut().find(|found| found.field_id == field.id);
        decode_match(*kind, field.bits, found.map(std::mem::take).unwrap_or_default())
    });
    let key = key.collect::<Option<_>>()?;
    let mut call = action?.action?;
    let action = table.actions.iter().find(|action| action.id == call.action_id)?;
    let args = action.params.iter().map(|param| {
        let found = call.params.iter_mut().find(|found| found.param_id == param.id)?;
        Some(widen(std::mem::take(&mut found.value), param.bits))
    });
    let priority = table.has_priorities().then_some(priority as u32);
    Some(Entry { key, action: action.name.clone(), args: args.collect::<Option<_>>()?, priority })
}

fn decode_match(kind: Kind, bits: u32, found: FieldMatch) -> Option<Match> {
    Some(match kind {
        Kind::Exact => Match::Exact(widen(found.exact?.value, bits)),
        Kind::Lpm => {
            let proto::Lpm { value, prefix_len } = found.lpm.unwrap_or_default();
            Match::Lpm(widen(value, bits), prefix_len)
        }
        Kind::Ternary => {
            let Pair { first, second } = found.ternary.unwrap_or_default();
            Match::Ternary(widen(first, bits), widen(second, bits))
        }
        Kind::Range => {
            let range = found.range.unwrap_or_else(|| Pair { first: Vec::new(), second: all_ones(bits) });
            Match::Range(widen(range.first, bits), widen(range.second, bits))
        }
        Kind::Unsupported => return None,
    })
}
