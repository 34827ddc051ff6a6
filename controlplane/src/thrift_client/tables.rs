//! Table entries over Thrift, which has no batch call: calls are pipelined instead.

use super::wire::{Arg, Calls, Stored, invert_priority};
use super::{CONTEXT, Thrift, WINDOW};
use crate::entry::{Change, widen};
use crate::program::TableInfo;
use crate::{Entry, Error, Failure, Match, Result};
use std::collections::HashMap;

/// From an entry's key and priority, laid end to end, to the handle that Thrift knows it by.
pub(super) type Handles = HashMap<Vec<u8>, i32>;

impl Thrift {
    pub(crate) async fn write(
        &mut self,
        change: Change,
        table: &TableInfo,
        entries: &[Entry],
        progress: &mut impl FnMut(usize),
    ) -> Result<()> {
        // Handles serve once, so that they cannot grow stale while other clients write.
        let mut handles = self.handles.remove(&table.name);
        if change != Change::Insert && handles.is_none() {
            self.entries(table).await.map_err(|error| error.at_entry(&table.name, 0))?;
            handles = self.handles.remove(&table.name);
        }
        let handles = handles.unwrap_or_default();
        for (window, start) in entries.chunks(WINDOW).zip((0..).step_by(WINDOW)) {
            let calls = encode(change, table, window, &handles);
            let sent = calls.count;
            let replies = self.exchange::<i32>(calls).await.map_err(|error| error.at_entry(&table.name, start))?;
            if let Some((code, index)) = replies.iter().zip(start..).find_map(|(reply, at)| Some((reply.err()?, at))) {
                return Err(failure(table, index, code));
            }
            if sent < window.len() {
                return Err(Error::entry(&table.name, start + sent, Failure::NotFound, ""));
            }
            progress(start + sent);
        }
        Ok(())
    }

    pub(crate) async fn entries(&mut self, table: &TableInfo) -> Result<Vec<Entry>> {
        let stored: Vec<Stored> = self.call("standard:bm_mt_get_entries", &[CONTEXT, Arg::Text(&table.name)]).await?;
        if stored.is_empty() {
            // That is also the answer for a table that a swap has removed, which this call refuses.
            self.entry_count(table).await?;
        }
        let mut handles = Handles::with_capacity(stored.len());
        let entries = stored.into_iter().map(|Stored { mut entry, handle }| {
            entry.priority = entry.priority.filter(|_| table.has_priorities());
            let params = table.action(&entry.action).into_iter().flat_map(|action| &action.params);
            for (arg, param) in entry.args.iter_mut().zip(params) {
                *arg = widen(std::mem::take(arg), param.bits);
            }
            handles.insert(flatten(&entry), handle);
            entry
        });
        let entries = entries.collect();
        self.handles.insert(table.name.clone(), handles);
        Ok(entries)
    }

    pub(crate) async fn entry_count(&self, table: &TableInfo) -> Result<usize> {
        Ok(self.call::<i64>("standard:bm_mt_get_num_entries", &[CONTEXT, Arg::Text(&table.name)]).await? as usize)
    }

    pub(crate) async fn clear(&self, table: &TableInfo) -> Result<()> {
        let args = [CONTEXT, Arg::Text(&table.name), Arg::Bool(false)];
        self.call::<i32>("standard:bm_mt_clear_entries", &args).await.map(drop)
    }
}

/// Stops at the first entry that needs a handle and has none.
fn encode(change: Change, table: &TableInfo, entries: &[Entry], handles: &Handles) -> Calls {
    let mut calls = Calls::default();
    for entry in entries {
        let (name, action, args) = (Arg::Text(&table.name), Arg::Text(&entry.action), Arg::ByteLists(&entry.args));
        if change == Change::Insert {
            let priority = entry.priority.map(|priority| Arg::I32(invert_priority(priority as i32)));
            let options = Arg::Struct(priority.as_slice());
            calls.push("standard:bm_mt_add_entry", &[CONTEXT, name, Arg::Key(&entry.key), action, args, options]);
            continue;
        }
        let Some(&handle) = handles.get(&flatten(entry)) else { break };
        if change == Change::Modify {
            calls.push("standard:bm_mt_modify_entry", &[CONTEXT, name, Arg::I32(handle), action, args]);
        } else {
            calls.push("standard:bm_mt_delete_entry", &[CONTEXT, name, Arg::I32(handle)]);
        }
    }
    calls
}

/// Unambiguous within a table, whose fields have fixed widths.
fn flatten(entry: &Entry) -> Vec<u8> {
    let mut flat = Vec::with_capacity(24);
    flat.extend(entry.priority.unwrap_or(0).to_le_bytes());
    for field in &entry.key {
        match field {
            Match::Exact(value) => flat.extend(value),
            Match::Lpm(value, length) => flat.extend(value.iter().chain(&length.to_le_bytes())),
            Match::Ternary(first, second) | Match::Range(first, second) => flat.extend(first.iter().chain(second)),
        }
    }
    flat
}

/// `code` is a TableOperationErrorCode.
fn failure(table: &TableInfo, index: usize, code: i32) -> Error {
    let (kind, detail) = match code {
        1 => return table.full(index),
        2 | 3 => (Failure::NotFound, String::new()),
        17 => (Failure::Duplicate, String::new()),
        7 | 8 | 18 | 26 => (Failure::Refused, format!("its program has changed (table error {code})")),
        _ => (Failure::Refused, format!("table error {code}")),
    };
    Error::entry(&table.name, index, kind, detail)
}
