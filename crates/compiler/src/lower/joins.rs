//! Joins: a match table for each table of the query, and a register of latest rows for a stream.

use p4cep_ir::pipeline::{Expr, MatchKind, Place, Statement, Table, TableId, id};
use p4cep_lang::plan::{Column, Joined, Operator, OperatorId, OperatorKind, StoreId};

use super::cells::Cells;
use super::operators::State;
use super::store::as_key;
use super::values::{Bits, Row, flatten, parts, unflatten};
use super::{Lowering, Options};

/// The rows that a table has room for unless it declares a `SIZE` or its data needs more.
const DEFAULT_TABLE_ROWS: u64 = 1 << 16;

#[derive(Clone)]
pub struct DataTable {
    table: TableId,
    keys: Vec<Expr>,
    values: Vec<Expr>,
    found: Expr,
}

/// A table can be applied only once a pass. So a row that needs one waits in fields until the pass's records are done.
#[derive(Clone)]
pub struct Detour {
    pub waiting: Expr,
    row: Row,
}

impl Lowering<'_> {
    pub fn declare_tables(&mut self, options: &Options) {
        for table in &self.plan.tables {
            let parts = parts(&table.columns);
            let mut fields =
                Vec::from_iter(parts.iter().map(|(name, width)| self.local(&format!("{}_{name}", table.name), *width)));
            let (values, found) = (fields.split_off(table.keys), self.local(&format!("{}_found", table.name), 1));
            let parameters = Vec::from_iter(parts[table.keys..].iter().map(|(name, width)| (name.as_str(), *width)));
            let hit = self.action(&format!("{}_row", table.name), &parameters, |builder, arguments| {
                values.iter().zip(arguments).for_each(|(value, argument)| builder.assign(value, argument));
                builder.set(&found, 1);
            });
            let miss = self.action(&format!("no_{}_row", table.name), &[], |builder, _| builder.set(&found, 0));
            let needed = options.table_rows.get(&table.name).map_or(0, |rows| rows.next_power_of_two());
            let banks = if self.target.chip.is_some() { 1 } else { 2 };
            let declared = Table {
                name: table.name.clone(),
                comment: self.quote(table.span),
                bank: Some(self.bank()),
                keys: fields.iter().map(|key| (id(key), MatchKind::Exact)).collect(),
                actions: vec![hit, miss],
                on_miss: 1,
                size: banks * table.size.unwrap_or(DEFAULT_TABLE_ROWS).max(needed),
            };
            let table = self.declare_table(declared, Vec::new());
            self.layout.data_tables.push(table);
            self.tables.push(DataTable { table, keys: fields, values, found });
        }
    }

    /// The columns that joins read, but for the keys, which they know.
    fn remembered<'c>(&self, store: StoreId, keys: &[usize], columns: &'c [Column]) -> Vec<(usize, &'c Column)> {
        self.analysis.recalled[store]
            .iter()
            .filter(|column| !keys.contains(column))
            .map(|&column| (column, &columns[column]))
            .collect()
    }

    pub fn declare_latest(&mut self, operator: &Operator, store: StoreId, keys: &[usize]) -> Cells {
        let columns = self.remembered(store, keys, self.columns(operator.input));
        let layout = [vec![("present".into(), 1)], parts(columns.into_iter().map(|(_, column)| column))].concat();
        self.slot_cells(store, self.target.max_width, "row", "Each key's latest row.", &layout, 1)
    }

    pub fn remember(&mut self, id: OperatorId, store: StoreId, keys: &[usize], cells: &Cells, row: &Row) {
        let columns = self.remembered(store, keys, self.columns(self.plan.operators[id].input));
        let values =
            [vec![Expr::truth(true)], flatten(columns.into_iter().map(|(index, column)| (column, &row[index])))]
                .concat();
        self.store(cells, &self.slot(store), &values);
    }

    pub fn join(&mut self, id: OperatorId, right: Joined, keys: &[usize], outer: bool, row: &Row) {
        let columns = self.columns(self.plan.operators[id].input);
        let probe = Vec::from_iter(keys.iter().map(|&key| (row[key].clone(), columns[key].ty)));
        let proceed = |this: &mut Self, found: Expr, appended: Row| match outer {
            true => this.pass_on(
                id,
                row,
                appended.into_iter().map(|bits| Bits { null: bits.null | !&found, ..bits }).collect(),
            ),
            false => this.when(found, |this| this.pass_on(id, row, appended)),
        };
        match (right, self.states.get(&id).cloned()) {
            (Joined::Table(_), Some(State::Detour(detour))) => {
                for (field, bits) in detour.row.iter().zip(row).filter(|(field, _)| field.value.value().is_none()) {
                    self.assign(&field.value, &bits.value);
                    self.assign(&field.null, &bits.null);
                }
                self.set(&detour.waiting, 1);
            }
            (Joined::Table(table), _) => {
                let (planned, data) = (&self.plan.tables[table], self.tables[table].clone());
                let (key, possible) = as_key(&probe, &planned.columns[..planned.keys]);
                data.keys.iter().zip(&key).for_each(|(field, value)| self.assign(field, value));
                self.push(Statement::Apply(data.table, 0));
                // Another join may apply the same table before this row is done with.
                let found = self.variable("found", possible & data.found);
                let columns = &planned.columns[planned.keys..];
                let copies =
                    data.values.iter().zip(parts(columns)).map(|(value, (name, _))| self.variable(&name, value));
                let mut copies = Vec::from_iter(copies).into_iter();
                let values = columns.iter().map(|column| unflatten(column, &mut copies));
                proceed(self, found, key.into_iter().map(Bits::of).chain(values).collect());
            }
            (Joined::Latest(store), _) => {
                let is_writer = |(id, writer): (usize, &'_ Operator)| match (&writer.kind, self.states.get(&id)) {
                    (OperatorKind::Remember { store: written, keys }, Some(State::Remember(cells)))
                        if *written == store =>
                    {
                        Some((writer.input, keys.clone(), cells.clone()))
                    }
                    _ => None,
                };
                let (stream, keys, cells) =
                    self.plan.operators.iter().enumerate().find_map(is_writer).expect("a joined stream is remembered");
                let latest = self.buffers(&cells, &self.plan.stores[store].name);
                let mut appended = Vec::from_iter(self.columns(stream).iter().map(Bits::unused));
                keys.iter()
                    .zip(as_key(&probe, &self.plan.stores[store].keys).0)
                    .for_each(|(&key, value)| appended[key] = Bits::of(value));
                let mut stored = latest.values[1..].iter().cloned();
                for (index, column) in self.remembered(store, &keys, self.columns(stream)) {
                    appended[index] = unflatten(column, &mut stored);
                }
                for (bits, column) in appended
                    .iter()
                    .zip(self.columns(stream))
                    .enumerate()
                    .filter(|(index, _)| !keys.contains(index))
                    .map(|it| it.1)
                {
                    (!column.nullable)
                        .then(|| self.starts_as_zero(store, Bits { null: !&latest.values[0], ..bits.clone() }));
                }
                let absent = Vec::from_iter(latest.values.iter().map(|value| value.like(0u8)));
                let read = |this: &mut Self, slot: Option<Expr>| match slot {
                    Some(slot) => this.reload(&cells, &latest, &slot),
                    None => this.refill(&cells, &latest, &absent),
                };
                self.peek(id, store, &probe, row, read, |this| proceed(this, latest.values[0].clone(), appended));
            }
        }
    }

    /// Sets up a detour for each table join that a record reaches in one way, and that only leads to outputs.
    pub fn plan_detours(&mut self, source: usize) -> Vec<(OperatorId, Detour)> {
        let (mut streams, mut detours) = (vec![source], Vec::new());
        while let Some(stream) = streams.pop() {
            for &id in &self.plan.streams[stream].consumers {
                match self.plan.operators[id].kind {
                    OperatorKind::Join { right: Joined::Table(_), .. } if !self.analysis.feeds_state[id] => {
                        let columns = self.columns(stream).iter().zip(&self.analysis.needed[stream]);
                        let waiting = self.field("join_waiting", 1, Place::Metadata);
                        let mut field = |(column, &needed): (&Column, &bool)| match needed {
                            true => unflatten(
                                column,
                                &mut parts([column])
                                    .into_iter()
                                    .map(|(name, width)| self.field(&name, width, Place::Metadata)),
                            ),
                            false => Bits::unused(column),
                        };
                        detours.push((id, Detour { waiting, row: columns.map(&mut field).collect() }));
                    }
                    OperatorKind::Filter(_) | OperatorKind::Project(_) => {
                        streams
                            .extend(self.plan.operators[id].output.filter(|&output| self.analysis.paths[output] == 1));
                    }
                    _ => {}
                }
            }
        }
        self.states.extend(detours.iter().map(|(id, detour)| (*id, State::Detour(detour.clone()))));
        detours
    }

    pub fn finish_detours(&mut self, detours: Vec<(OperatorId, Detour)>) {
        for (id, detour) in detours {
            self.states.remove(&id);
            self.when(detour.waiting, |this| this.operate(id, &detour.row));
        }
    }
}
