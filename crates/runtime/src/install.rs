//! Puts a query on a switch: the whole program, or only the entries if the switch already runs it.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use num_bigint::BigUint;
use p4cep_compiler::Query;
use p4cep_compiler::emit::{INLINE_SESSIONS, MARK, Placed, Program, REPORT_SESSION};
use p4cep_compiler::lower::Settings;
use p4cep_controlplane::{self as control, Match, Staged, Switch};
use p4cep_ir::pipeline::{Entries, Entry, MatchKind, TableId, entries_id};
use p4cep_ir::wire::Key;
use p4cep_lang::plan::OperatorKind;

use crate::run::tables::TableData;

/// BMv2's queues drop silently when they are full, and hold only 64 packets unless told otherwise.
const QUEUE_DEPTH: u32 = 1 << 16;
/// Far longer than a packet's passes take, unless they close windows or repeat.
const DRAIN: Duration = Duration::from_millis(50);
/// The table of an inline program that knows the operator's frames, and its action.
const WITHHOLDING: [&str; 2] = ["inline__operator", "inline__withhold"];

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// The switch had no program.
    Installed,
    /// Another program ran, and its state is gone. True if it stopped before the new one was ready.
    Swapped {
        early: bool,
    },
    /// Keys have kept their state.
    Entries,
    Nothing,
}

pub struct Installation<'a> {
    pub query: &'a Query,
    pub program: Program,
    pub entries: Vec<Entries>,
    /// The tables of the pipeline whose data was not given.
    without_data: Vec<TableId>,
    pub progress: ProgressBar,
    /// Whether to swap the program in even if the switch runs it, which clears its state.
    pub afresh: bool,
    /// Identifies the P4 text if it is not the one that the query gives, and is otherwise 0.
    pub edits: u32,
}

fn bytes(value: &BigUint, width: u32) -> Vec<u8> {
    let mut bytes = value.to_bytes_le();
    bytes.resize(width.div_ceil(8) as usize, 0);
    bytes.reverse();
    bytes
}

/// 0 if the text is the generated one, whatever its comments and indentation, and otherwise a hash of it.
pub fn edits(generated: &str, text: &str) -> u32 {
    let code =
        |text| Vec::from_iter(str::lines(text).map(str::trim).filter(|it| !it.is_empty() && !it.starts_with("//")));
    if code(generated) == code(text) {
        0
    } else {
        (xxhash_rust::xxh3::xxh3_64(code(text).join("\n").as_bytes()) as u32).max(1)
    }
}

impl<'a> Installation<'a> {
    pub fn new(query: &'a Query, program: Program, tables: &TableData) -> Self {
        let without_data = query
            .lowered
            .layout
            .data_tables
            .iter()
            .zip(&tables.0)
            .filter(|(_, rows)| rows.is_none())
            .map(|(&table, _)| table);
        Self {
            query,
            program,
            entries: tables.entries(query),
            without_data: without_data.collect(),
            progress: ProgressBar::hidden(),
            afresh: false,
            edits: 0,
        }
    }

    /// An entry as the control plane takes it. Of `count` entries, earlier ones get higher priorities.
    fn spelled(
        &self,
        id: TableId,
        placed: &Placed,
        bank: bool,
        (position, entry): (usize, Entry),
        count: usize,
    ) -> control::Entry {
        let pipeline = &self.query.lowered.switch;
        let table = &pipeline.tables[id];
        let keys = entry.keys.iter().zip(&table.keys).map(|(key, &(field, kind))| {
            let width = pipeline.fields[field].width;
            match kind {
                MatchKind::Exact => Match::Exact(bytes(&key.value, width)),
                MatchKind::Lpm => Match::Lpm(bytes(&key.value, width), key.mask.count_ones() as u32),
                MatchKind::Ternary => Match::Ternary(bytes(&key.value, width), bytes(&key.mask, width)),
            }
        });
        let parameters = &pipeline.actions[table.actions[entry.action]].parameters;
        control::Entry {
            key: table.bank.iter().map(|_| Match::Exact(vec![bank.into()])).chain(keys).collect(),
            action: placed.actions[entry.action].clone(),
            args: entry.arguments.iter().zip(parameters).map(|(value, &(_, width))| bytes(value, width)).collect(),
            priority: table
                .keys
                .iter()
                .any(|(_, kind)| *kind == MatchKind::Ternary)
                .then_some((count - position) as u32),
        }
    }

    pub fn table_entries(&self, id: TableId, placed: &Placed, bank: bool) -> Vec<control::Entry> {
        let entries = &self.entries[id];
        entries.each().enumerate().map(|entry| self.spelled(id, placed, bank, entry, entries.count())).collect()
    }

    /// Each copy of each table but the settings, with the entries for one bank.
    fn contents(&self, bank: bool, key: Key) -> Result<Vec<(TableId, &str, Vec<control::Entry>)>> {
        let mut contents: Vec<(TableId, &str, Vec<control::Entry>)> = Vec::new();
        for (id, copies) in
            self.program.tables.iter_enumerated().filter(|&(id, _)| id != self.query.lowered.layout.settings)
        {
            let table = &self.query.lowered.switch.tables[id];
            let (count, capacity) = (self.entries[id].count(), table.size >> u32::from(table.bank.is_some()));
            ensure!(
                count as u64 <= capacity,
                "{} has {count} rows, and room for {capacity}; declare it with `SIZE {count}` or more after its fields",
                self.describe(id)
            );
            for (copy, placed) in copies.iter().enumerate() {
                let same = contents
                    .last()
                    .filter(|_| copy > 0 && copies[copy - 1].actions == placed.actions)
                    .map(|(.., entries)| entries.clone());
                contents.push((id, &placed.table, same.unwrap_or_else(|| self.table_entries(id, placed, bank))));
            }
        }
        if self.query.settings.inline.is_some() {
            let ([table, action], key) = (WITHHOLDING, vec![Match::Exact(key.addresses.into())]);
            let entry = control::Entry { key, action: action.into(), args: Vec::new(), priority: None };
            contents.push((self.query.lowered.layout.settings, table, vec![entry]));
        }
        Ok(contents)
    }

    fn settings_entry(&self, settings: Settings) -> (&str, control::Entry) {
        let id = self.query.lowered.layout.settings;
        let placed = &self.program.tables[id][0];
        (&placed.table, self.spelled(id, placed, false, (0, settings.entry()), 1))
    }

    fn first_settings(&self, report_port: u16, key: Key) -> Settings {
        let epoch = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), SystemTime::now()) as u32;
        Settings {
            bank: false,
            guarded: self.query.lowered.layout.guarded,
            report_port,
            epoch,
            entries: entries_id(&self.entries),
            key,
            edits: self.edits,
        }
    }

    /// A table of the pipeline in the query's terms.
    fn describe(&self, id: TableId) -> String {
        match self.query.lowered.layout.data_tables.position(|&table| table == id) {
            Some(table) => format!("the table `{}`", self.query.plan.tables[table].name),
            None if self.query.lowered.switch.tables[id].bank.is_some() => "the automaton of the predicates".into(),
            None => "a table that the program needs".into(),
        }
    }

    fn explain(&self, error: control::Error) -> anyhow::Error {
        let control::Error::Entry { table, index, .. } = &error else { return error.into() };
        let Some(id) = self.program.tables.position(|copies| copies.iter().any(|placed| placed.table == *table)) else {
            return error.into();
        };
        let row = match (&self.entries[id], self.query.lowered.layout.data_tables.position(|&table| table == id)) {
            (Entries::Data(rows), Some(table)) => rows
                .each()
                .nth(*index)
                .map(|row| crate::output::describe_row(&self.query.plan.tables[table].columns, &row)),
            _ => None,
        };
        anyhow!(
            "loading {}{}: {error}",
            self.describe(id),
            row.map(|row| format!(", at the row ({row})")).unwrap_or_default()
        )
    }

    /// Fills a switch that was started with this program, and that nothing else can reach.
    pub async fn fill_started(&self, switch: &mut Switch, report_port: u16) -> Result<()> {
        for (_, table, entries) in self.contents(false, Key::PUBLIC)? {
            switch.insert(table, &entries, |_| {}).await.map_err(|error| self.explain(error))?;
        }
        let (table, settings) = self.settings_entry(self.first_settings(report_port, Key::PUBLIC));
        switch.insert(table, &[settings], |_| {}).await?;
        self.set_sessions(switch, report_port).await
    }

    /// With `replace`, a program that is not p4cep's is replaced too.
    pub async fn load(&self, switch: &mut Switch, report_port: u16, key: Key, replace: bool) -> Result<Change> {
        if let Some((a, b)) = self.query.settings.inline.filter(|&(a, b)| a == report_port || b == report_port) {
            bail!("ports {a} and {b} carry the inline traffic, so reports need another; give --report-port");
        }
        switch.lock()?;
        let running = switch.running().await?.filter(|running| !running.tables.is_empty());
        let ours = self.settings_entry(Settings::default()).0;
        let is_ours = running.as_ref().is_some_and(|it| it.tables.iter().any(|table| table == ours) && !it.unfinished);
        let current = if is_ours { settings_in(switch, ours).await? } else { None };
        let change = match &running {
            _ if is_ours && !self.afresh && current.is_none_or(|current| current.edits == self.edits) => {
                self.change_entries(switch, current, self.first_settings(report_port, key)).await?
            }
            Some(running) if !replace && !running.tables.iter().any(|table| table.starts_with(MARK)) => {
                let tables = running.tables[..running.tables.len().min(3)].join(", ");
                bail!(
                    "the switch runs a program that is not p4cep's (with the tables {tables}); pass --replace to replace it"
                );
            }
            _ => match self.swap(switch, report_port, key).await? {
                staged if running.is_some() => Change::Swapped { early: matches!(staged, Staged::Displaced) },
                _ => Change::Installed,
            },
        };
        self.tune_over_thrift(switch).await?;
        Ok(change)
    }

    async fn swap(&self, switch: &mut Switch, report_port: u16, key: Key) -> Result<Staged> {
        let contents = self.contents(false, key)?;
        let compiled = crate::p4c::compile(&self.program)?;
        let (settings_table, settings) = self.settings_entry(self.first_settings(report_port, key));
        let settings = [settings];
        let tables = Vec::from_iter(
            contents
                .iter()
                .map(|(_, table, entries)| (*table, entries.as_slice()))
                .chain([(settings_table, &settings[..])]),
        );
        compiled.check(&tables).map_err(|error| self.explain(error))?;
        let staged = switch.stage(&compiled).await?;
        self.progress.set_length(tables.iter().map(|(_, entries)| entries.len() as u64).sum());
        for (table, entries) in &tables {
            self.insert(switch, table, entries).await?;
            ensure_same(table, switch.entries(table).await?, entries)?;
        }
        self.set_sessions(switch, report_port).await?;
        switch.commit().await?;
        Ok(staged)
    }

    async fn insert(&self, switch: &mut Switch, table: &str, entries: &[control::Entry]) -> Result<()> {
        let before = self.progress.position();
        switch
            .insert(table, entries, |done| self.progress.set_position(before + done as u64))
            .await
            .map_err(|error| self.explain(error))
    }

    /// Fills the bank that is not in use, and moves every later packet to it with one write.
    async fn change_entries(&self, switch: &mut Switch, current: Option<Settings>, new: Settings) -> Result<Change> {
        let wanted = Settings { epoch: current.unwrap_or(new).epoch, ..new };
        let in_bank = |entry: &control::Entry, bank: bool| entry.key[0] == Match::Exact(vec![bank.into()]);
        let is_banked = |id: TableId| self.query.lowered.switch.tables[id].bank.is_some();
        if let Some(current) = current.filter(|current| *current == Settings { bank: current.bank, ..wanted }) {
            let mut intact = true;
            for (id, table, entries) in self.contents(current.bank, wanted.key)? {
                let found = switch
                    .entries(table)
                    .await?
                    .into_iter()
                    .filter(|entry| !is_banked(id) || in_bank(entry, current.bank));
                intact &= ensure_same(table, found.collect(), &entries).is_ok();
            }
            if intact {
                return Ok(Change::Nothing);
            }
        }
        let bank = current.is_some_and(|current| !current.bank);
        let contents = self.contents(bank, wanted.key)?;
        self.progress.set_length(contents.iter().map(|(.., entries)| entries.len() as u64).sum());
        for (id, table, _) in contents.iter().filter(|(id, ..)| self.without_data.contains(id)) {
            ensure!(
                switch.entry_count(table).await? == 0,
                "{} has rows in the switch and none here; give its data as NAME=FILE",
                self.describe(*id)
            );
        }
        let mut outdated = Vec::new();
        for (id, table, entries) in &contents {
            let found = if switch.entry_count(table).await? == 0 { Vec::new() } else { switch.entries(table).await? };
            let (spare, in_use): (Vec<_>, Vec<_>) =
                found.into_iter().partition(|entry| !is_banked(*id) || in_bank(entry, bank));
            if ensure_same(table, spare.clone(), entries).is_err() {
                switch.delete(table, &spare).await.map_err(|error| self.explain(error))?;
                self.insert(switch, table, entries).await?;
                let written =
                    switch.entries(table).await?.into_iter().filter(|entry| !is_banked(*id) || in_bank(entry, bank));
                ensure_same(table, written.collect(), entries)?;
            }
            outdated.push((table, in_use));
        }
        self.set_sessions(switch, wanted.report_port).await?;
        let (table, settings) = self.settings_entry(Settings { bank, ..wanted });
        if current.is_some() {
            switch.modify(table, &[settings]).await
        } else {
            switch.insert(table, &[settings], |_| {}).await
        }?;
        // A packet that closes windows may need the old rows for a long time yet, so those stay until the next load.
        let lingers = self
            .query
            .plan
            .operators
            .iter()
            .any(|operator| matches!(operator.kind, OperatorKind::Window(_) | OperatorKind::Repeat(_)));
        if !lingers || self.query.plan.tables.is_empty() {
            tokio::time::sleep(DRAIN).await;
            for (table, entries) in outdated {
                switch.delete(table, &entries).await?;
            }
        }
        Ok(if current.is_some() { Change::Entries } else { Change::Installed })
    }

    async fn set_sessions(&self, switch: &mut Switch, report_port: u16) -> Result<()> {
        let inline = self.query.settings.inline.into_iter().flat_map(|(a, b)| INLINE_SESSIONS.into_iter().zip([a, b]));
        let decoupled = self
            .query
            .settings
            .bindings
            .ports
            .values()
            .map(|&port| (p4cep_compiler::lower::FIRST_PORT_SESSION + port, port));
        for (session, port) in inline.chain(decoupled).chain([(REPORT_SESSION, report_port)]) {
            switch.set_clone_session(session, port).await?;
        }
        Ok(())
    }

    /// What only Thrift can do: deepen the queues, and tell the switch the time without sending it a frame.
    async fn tune_over_thrift(&self, switch: &mut Switch) -> Result<()> {
        let Some(thrift) = switch.thrift() else { return Ok(()) };
        thrift.set_queue_depth(QUEUE_DEPTH).await?;
        if let Some(register) =
            self.query.lowered.layout.utc_offset.map(|register| &self.query.lowered.switch.registers[register].name)
            && thrift.register_read(register, 0).await? == 0
        {
            let started = SystemTime::now() - thrift.uptime().await?;
            thrift
                .register_write(register, 0, started.duration_since(SystemTime::UNIX_EPOCH)?.as_nanos() as u64)
                .await?;
        }
        Ok(())
    }
}

/// What a program's settings table holds, if it has been loaded to the end.
pub async fn settings_in(switch: &mut Switch, table: &str) -> Result<Option<Settings>> {
    let entries = switch.entries(table).await?;
    Ok(entries.first().and_then(|entry| Settings::from_arguments(&entry.args)))
}

fn ensure_same(table: &str, mut found: Vec<control::Entry>, written: &[control::Entry]) -> Result<()> {
    let mut written = Vec::from_iter(written);
    found.sort_unstable();
    written.sort_unstable();
    ensure!(
        found.iter().eq(written),
        "the switch's table {table} does not read back as it was written; is another controller changing it?"
    );
    Ok(())
}
