//! The data of a query's tables, worked out from their files by each table's own plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use hashbrown::HashTable;
use p4cep_compiler::Query;
use p4cep_compiler::lower::Options;
use p4cep_compiler::lower::lower;
use p4cep_ir::pipeline::{Entries, Rows};
use p4cep_lang::plan::{Column, InputKind, LookupTable};
use p4cep_switch::Fusion;

use super::embedded::Embedded;
use super::feed::Feed;
use super::inputs::Input;
use super::losses::OnBadItem;
use crate::output::describe_row;

/// By table of the plan. None where no file was given.
#[derive(Clone, Default)]
pub struct TableData(pub Vec<Option<Arc<Rows>>>);

pub fn empty_rows(table: &LookupTable) -> Rows {
    let widths = |column: &Column| column.nullable.then_some(1).into_iter().chain([column.ty.bits()]);
    Rows { widths: table.columns.iter().flat_map(widths).collect(), keys: table.keys, words: Vec::new() }
}

impl TableData {
    /// Reads those of the inputs that are tables.
    pub fn read(query: &Query, inputs: &[Input]) -> Result<Self> {
        let read = |table: &LookupTable| {
            let files = Vec::from_iter(
                inputs
                    .iter()
                    .filter(|input| input.kind == InputKind::Table && input.name.eq_ignore_ascii_case(&table.file)),
            );
            if query.plan.tables.iter().filter(|other| other.file == table.file).count() > 1
                && files.iter().any(|file| !file.is_file())
            {
                bail!("`{}` is read more than once, so it must be a file and not a pipe", table.file);
            }
            let files = Vec::from_iter(files.into_iter().map(|file| Input {
                progress: file.progress.clone(),
                ..Input::new(&table.file, InputKind::Declared, &file.path)
            }));
            (!files.is_empty()).then(|| load(query, table, files).map(Arc::new)).transpose()
        };
        query.plan.tables.iter().map(read).collect::<Result<_>>().map(Self)
    }

    pub fn row_counts(&self, query: &Query) -> BTreeMap<String, u64> {
        let count = |(table, rows): (&LookupTable, &Option<Arc<Rows>>)| {
            Some((table.name.clone(), Entries::Data(rows.clone()?).count() as u64))
        };
        query.plan.tables.iter().zip(&self.0).filter_map(count).collect()
    }

    /// The entries of every table of the pipeline, but for the settings.
    pub fn entries(&self, query: &Query) -> Vec<Entries> {
        let mut entries = query.lowered.entries.clone();
        for (&table, rows) in query.lowered.layout.data_tables.iter().zip(&self.0) {
            rows.iter().for_each(|rows| entries[table] = Entries::Data(rows.clone()));
        }
        entries
    }
}

fn load(query: &Query, table: &LookupTable, files: Vec<Input>) -> Result<Rows> {
    let name = files.iter().map(|file| file.path.display().to_string()).collect::<Vec<_>>().join(", ");
    let lowered = lower(&table.loader, &query.file, &query.source, &Options::default())?;
    let mut rows = empty_rows(table);
    let mut loader = Embedded::new(&table.loader, &lowered, lowered.entries.clone(), Fusion::Fused, &mut rows)?;
    if let (_, Some(damage)) =
        (Feed { on_bad_item: OnBadItem::Stop, ..Feed::of(files) }).send(&table.loader, &mut loader)?
    {
        return Err(damage);
    }
    if let Some(((_, fault), count)) = loader.summary().faults.pop_first() {
        let (cause, remedy) = fault.explain();
        bail!(
            table
                .span
                .error(format!("{name} has {cause} in {count} of its rows"), remedy)
                .located(&query.file, &query.source)
                .to_string()
        );
    }
    drop(loader);
    // A `group by` gives each key once by itself.
    if table.loader.stores.is_empty() {
        drop_repeated_rows(table, &mut rows, &name)?;
    }
    rows.sort();
    rows.words.shrink_to_fit();
    Ok(rows)
}

/// A row may stand twice, but a key may not have two different rows.
fn drop_repeated_rows(table: &LookupTable, rows: &mut Rows, file: &str) -> Result<()> {
    let (length, key_length) = (rows.row_words(), rows.key_words());
    let (mut seen, mut kept, seed) =
        (HashTable::with_capacity(rows.words.len() / length), 0, foldhash::fast::RandomState::default());
    for start in (0..rows.words.len()).step_by(length) {
        rows.words.copy_within(start..start + length, kept);
        let (row, key) = (|at: usize| &rows.words[at..at + length], |at: usize| &rows.words[at..at + key_length]);
        let hash = |&at: &usize| std::hash::BuildHasher::hash_one(&seed, key(at));
        match *seen.entry(hash(&kept), |&known| key(known) == key(kept), hash).or_insert(kept).get() {
            first if first == kept => kept += length,
            first if row(first) == row(kept) => {}
            first => {
                let [first, second] = [first, kept].map(|at| describe_row(&table.columns, &rows.unpacked(at)));
                bail!(
                    "{file}: row {}: the primary key of `{}` stands twice, in ({first}) and ({second}); keep one",
                    start / length + 1,
                    table.name
                );
            }
        }
    }
    rows.words.truncate(kept);
    Ok(())
}
