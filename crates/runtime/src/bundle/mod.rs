//! The directory that `gen` writes and the other commands read.
//!
//! It keeps the query, its settings and its table data in forms that do not depend on how they were compiled.
//! Opening it compiles them again, so a bundle from an earlier release opens whole.

mod describe;
mod stages;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use p4cep_compiler::emit::Program;
use p4cep_compiler::{Query, Settings};
use p4cep_io::records::{self};
use p4cep_io::source::{Next, Source};
use p4cep_ir::pipeline::Rows;
use p4cep_ir::record::Column;
use p4cep_lang::plan::{self, LookupTable, Output, Plan};
use serde::{Deserialize, Serialize};

use crate::install::Installation;
use crate::output::{Destination, Format, Printer, RowSink, file_stem};
use crate::run::tables::{TableData, empty_rows};
pub use describe::resources;

const FORMAT: u32 = 2;
/// Its query is in the language of release 0.1.
const FIRST_FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";
const QUERY: &str = "query.cep";
const ENTRIES: &str = "entries.json";
const RESOURCES: &str = "resources.txt";
const SET_UP: &str = "set_up.py";
const TABLES: &str = "tables";

/// What is read back. The manifest's other members describe the wire formats, for other programs.
#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    p4cep: String,
    target: String,
    p4: String,
    program: String,
    settings: Settings,
}

pub struct Bundle {
    pub query: Query,
    pub tables: TableData,
    directory: PathBuf,
    manifest: Manifest,
}

fn table_path(directory: &Path, table: &LookupTable) -> PathBuf {
    directory.join(TABLES).join(format!("{}.jsonl", file_stem(&table.name)))
}

/// Writes the file under another name first, so that a reader finds the old one or the new one, whole.
fn replace(path: &Path, write: impl FnOnce(fs::File) -> Result<()>) -> Result<()> {
    let partial = path.with_extension(format!("{}.partial", std::process::id()));
    let written = fs::File::create(&partial)
        .map_err(anyhow::Error::from)
        .and_then(write)
        .and_then(|()| Ok(fs::rename(&partial, path)?));
    written.inspect_err(|_| drop(fs::remove_file(&partial))).with_context(|| format!("cannot write {}", path.display()))
}

fn read_manifest(directory: &Path) -> Result<Manifest> {
    let path = directory.join(MANIFEST);
    let text = fs::read(&path)
        .with_context(|| format!("{} is no bundle; make one with `p4cep gen QUERY -o DIR`", directory.display()))?;
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let damaged = || format!("{} is damaged", path.display());
    let format = serde_json::from_slice::<Versioned>(&text).with_context(damaged)?.format;
    ensure!(
        (FIRST_FORMAT..=FORMAT).contains(&format),
        "{} has format {format}, and this p4cep reads formats up to {FORMAT}; use a newer one",
        path.display()
    );
    let manifest: Manifest = serde_json::from_slice(&text).with_context(damaged)?;
    let is_plain =
        Path::new(&manifest.p4).file_name().is_some_and(|name| *name == *manifest.p4) && manifest.p4.ends_with(".p4");
    ensure!(is_plain && (1..=p4cep_compiler::lower::MAX_SLOTS).contains(&manifest.settings.options.slots), damaged());
    Ok(manifest)
}

/// Writes a bundle, in place of an earlier one. Table data that is not given anew is kept.
pub fn write(directory: &Path, query: &Query, tables: &TableData) -> Result<Program> {
    let installation = Installation::new(query, query.program()?, tables);
    let stem = Path::new(&query.file)
        .file_stem()
        .map_or("query".into(), |stem| file_stem(&stem.to_string_lossy().replace(':', "_")));
    let manifest = Manifest {
        format: FORMAT,
        p4cep: env!("CARGO_PKG_VERSION").into(),
        target: query.target().name.into(),
        p4: format!("{stem}.p4"),
        program: format!("{:08x}", installation.program.identity),
        settings: query.settings.clone(),
    };
    fs::create_dir_all(directory).with_context(|| format!("cannot make {}", directory.display()))?;
    let earlier = read_manifest(directory).ok();
    if let Some(taken) = [MANIFEST, QUERY, ENTRIES, RESOURCES, SET_UP, &manifest.p4]
        .iter()
        .map(|name| directory.join(name))
        .find(|path| earlier.is_none() && path.exists())
    {
        bail!("{} is in the way, and is not part of a bundle; name another directory", taken.display());
    }
    write_tables(directory, query, tables)?;
    let mut described = serde_json::to_value(&manifest)?;
    described.as_object_mut().expect("a manifest is an object").extend(describe::wire_formats(query));
    let set_up = query.target().chip.as_ref().map(|_| (SET_UP, p4cep_compiler::emit::tna::SET_UP.into()));
    let files = [
        (manifest.p4.as_str(), installation.program.text.clone()),
        (ENTRIES, describe::entries(&installation)),
        (RESOURCES, resources(query)),
        (QUERY, query.source.clone()),
        (MANIFEST, format!("{described:#}\n")),
    ];
    for (name, text) in set_up.into_iter().chain(files) {
        replace(&directory.join(name), |mut file| Ok(file.write_all(text.as_bytes())?))?;
    }
    if earlier.as_ref().is_some_and(|earlier| earlier.target != manifest.target) && query.target().chip.is_none() {
        drop(fs::remove_file(directory.join(SET_UP)));
    }
    if let Some(earlier) = earlier.filter(|earlier| earlier.p4 != manifest.p4) {
        drop(fs::remove_file(directory.join(earlier.p4)));
    }
    Ok(installation.program)
}

fn write_tables(directory: &Path, query: &Query, tables: &TableData) -> Result<()> {
    for (table, rows) in
        query.plan.tables.iter().zip(&tables.0).filter_map(|(table, rows)| Some((table, rows.as_ref()?)))
    {
        fs::create_dir_all(directory.join(TABLES))?;
        replace(&table_path(directory, table), |file| {
            let plan = Plan {
                outputs: vec![Output {
                    name: table.name.clone(),
                    columns: table.columns.clone(),
                    split: None,
                    ports: Vec::new(),
                }],
                texts: query.plan.texts.clone(),
                ..Plan::default()
            };
            let mut printer = Printer::new(&plan, Format::Jsonl, Destination::Stream(Box::new(file)))?;
            rows.each().for_each(|row| printer.row(0, &row));
            Ok(printer.flush()?)
        })?;
    }
    Ok(())
}

fn read_table(path: &Path, table: &LookupTable) -> Result<Rows> {
    let wire =
        |column: &plan::Column| Column { nullable: column.nullable, ..Column::new(&column.name, column.ty.kind()) };
    let mut layout = Vec::from_iter(table.columns.iter().map(wire));
    layout.iter_mut().for_each(|column| table.loader.texts.adopt(column, true));
    let mut reader = records::Reader::new(Source::open(path)?, &layout)?;
    let (mut rows, mut record) = (empty_rows(table), vec![0; reader.record_bytes()]);
    loop {
        match reader.next(&mut record)? {
            Next::End => return Ok(rows),
            Next::Waiting => continue,
            Next::Item(()) => {}
        }
        let (mut rest, mut row) = (record.as_slice(), Vec::new());
        for (column, width) in layout.iter().zip(table.columns.iter().map(|column| column.ty.bits())) {
            let (flag, bytes) = rest.split_off(..column.bytes()).unwrap_or_default().split_at(column.nullable.into());
            row.extend(flag.iter().map(|&flag| u64::from(flag)));
            let words =
                bytes.rchunks(8).map(|chunk| chunk.iter().fold(0u64, |high, &byte| high << 8 | u64::from(byte)));
            row.extend(
                (0..width)
                    .step_by(64)
                    .zip(words)
                    .map(|(low, word)| word & u64::MAX >> (low + 64).saturating_sub(width)),
            );
        }
        rows.push(&row);
    }
}

impl Bundle {
    pub fn open(directory: &Path) -> Result<Self> {
        let manifest = read_manifest(directory)?;
        let path = directory.join(QUERY);
        let source = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let source = match manifest.format {
            FIRST_FORMAT => plan::upgraded(&source, &manifest.settings.bindings)
                .map_err(|error| anyhow::anyhow!(error.located(&path.display().to_string(), &source)))?,
            _ => source,
        };
        let query = Query::compile(&path.display().to_string(), &source, manifest.settings.clone())?;
        let stored = |table: &LookupTable| {
            Some(table_path(directory, table))
                .filter(|path| path.exists())
                .map(|path| read_table(&path, table).map(Arc::new))
                .transpose()
        };
        let tables = TableData(query.plan.tables.iter().map(stored).collect::<Result<_>>()?);
        Ok(Self { query, tables, directory: directory.into(), manifest })
    }

    /// The bundle's own P4 file, if [`Self::program`] passes over it for this one.
    pub fn outdated_p4(&self, program: &Program) -> Option<PathBuf> {
        (format!("{:08x}", program.identity) != self.manifest.program).then(|| self.directory.join(&self.manifest.p4))
    }

    /// The program, with the bundle's own P4 text unless this release compiles the query differently.
    pub fn program(&self) -> Result<Program> {
        let mut program = self.query.program()?;
        if self.outdated_p4(&program).is_none() {
            let path = self.directory.join(&self.manifest.p4);
            program.text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(program)
    }

    /// Takes the data that is given in place of the bundle's, in memory.
    pub fn use_tables(&mut self, given: &TableData) {
        self.tables
            .0
            .iter_mut()
            .zip(&given.0)
            .filter(|(_, new)| new.is_some())
            .for_each(|(old, new)| old.clone_from(new));
    }

    /// Keeps data in the bundle, where `watch` finds it for the keys that overflow.
    pub fn save_tables(&self, given: &TableData) -> Result<()> {
        write_tables(&self.directory, &self.query, given)
    }
}
