//! Matches the files on a command line with the query's streams and tables, and finds the fields of undeclared ones.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use p4cep_io::file::{self, Watcher};
use p4cep_io::records::{self};
use p4cep_io::source::Source;
use p4cep_ir::diagnostic::suggest;
use p4cep_ir::record::Inferred;
use p4cep_lang::plan::{InputKind, Sample};

pub struct Input {
    /// The stream or table.
    pub name: String,
    pub kind: InputKind,
    pub path: PathBuf,
    /// A pipe that has been opened to look at its start.
    pub(super) opened: Option<Source>,
    /// Counts the file's bytes as they are read.
    pub progress: Option<indicatif::WeakProgressBar>,
}

impl Input {
    pub fn new(name: &str, kind: InputKind, path: &Path) -> Self {
        Self { name: name.into(), kind, path: path.into(), opened: None, progress: None }
    }

    /// Bytes from elsewhere than a file, which are treated as a pipe is.
    pub fn from_reader(name: &str, kind: InputKind, reader: impl std::io::Read + Send + 'static) -> Result<Self> {
        Ok(Self { opened: Some(Source::pipe(name, || Ok(reader))), ..Self::new(name, kind, Path::new("")) })
    }

    /// False for a pipe, whose rows someone may be waiting for.
    pub fn is_file(&self) -> bool {
        file::is_regular(&self.path)
    }

    pub fn open(&mut self) -> Result<Source> {
        let bar = self.progress.as_ref().and_then(|bar| bar.upgrade());
        let watcher = bar.map(|bar| Arc::new(move |bytes| bar.inc(bytes)) as Watcher);
        Ok(self.opened.take().map_or_else(|| Source::open_watched(&self.path, watcher), Ok)?)
    }

    /// A file, or a copy of what a pipe has brought so far. It waits for a pipe's first row, and takes nothing from it.
    pub fn start(&mut self) -> Result<Source> {
        if self.is_file() {
            return Ok(Source::open(&self.path)?);
        }
        let mut source = self.open()?;
        drop(records::infer_start(&mut source));
        let copy = Source::new(source.name(), std::io::Cursor::new(source.available().to_vec()));
        self.opened = Some(source);
        Ok(copy?)
    }

    fn infer(&mut self, headroom: bool) -> Result<Vec<Inferred>> {
        let mut source = self.open()?;
        if self.is_file() {
            return Ok(if headroom { records::infer_sample(&mut source) } else { records::infer(&mut source) }?);
        }
        let fields = records::infer_start(&mut source)?;
        self.opened = Some(source);
        Ok(fields)
    }
}

/// Reads `FILE`, `NAME=FILE` and `-`. A bare file feeds the only one of the `known` that `takes_bare` allows,
/// or else the one that it is named after.
pub fn bind(
    arguments: &[PathBuf],
    known: &[(String, InputKind)],
    takes_bare: impl Fn(InputKind) -> bool,
) -> Result<Vec<Input>> {
    let called = |wanted: &str| known.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
    let names = || known.iter().map(|(name, _)| name.as_str());
    let bare = Vec::from_iter(known.iter().filter(|(_, kind)| takes_bare(*kind)));
    let mut inputs = Vec::new();
    for argument in arguments {
        let named = argument
            .to_str()
            .and_then(|text| text.split_once('='))
            .filter(|(name, _)| called(name).is_some() || !argument.exists());
        let ((name, kind), path) = match (named, &bare[..]) {
            (Some((name, path)), _) => {
                let unknown =
                    || anyhow!("the query reads no stream or table `{name}`; {}", suggest(name, names(), "inputs"));
                (called(name).ok_or_else(unknown)?, Path::new(path))
            }
            (None, _) if known.is_empty() => {
                bail!("the query reads no input, so there is no use for {}; is its file empty?", argument.display())
            }
            (None, [only]) => (*only, argument.as_path()),
            (None, _) => {
                let stem = argument.file_name().and_then(|name| name.to_str()?.split('.').next());
                let unclear = || {
                    anyhow!("say what {} is for, as NAME=FILE; {}", argument.display(), suggest("", names(), "inputs"))
                };
                (stem.and_then(called).ok_or_else(unclear)?, argument.as_path())
            }
        };
        if path != Path::new("-") {
            std::fs::metadata(path).map_err(|error| anyhow!("{}: {error}", path.display()))?;
        } else if inputs.iter().any(|input: &Input| input.path == path) {
            bail!("standard input can be read only once");
        }
        inputs.push(Input::new(name, *kind, path));
    }
    Ok(inputs)
}

/// The fields of each undeclared stream. `headroom` widens them, for a program that will meet other data.
pub fn samples(inputs: &mut [Input], headroom: bool) -> Result<std::collections::BTreeMap<String, Sample>> {
    let mut samples = std::collections::BTreeMap::<String, Sample>::new();
    for input in inputs.iter_mut().filter(|input| input.kind == InputKind::Sampled) {
        let mut fields = input.infer(headroom)?;
        for why in fields.iter_mut().filter_map(|field| field.findings.why_text.as_mut()) {
            *why = format!("{}: {why}", input.path.display());
        }
        match samples.entry(input.name.clone()).or_default() {
            sample if sample.is_empty() => *sample = fields,
            sample => merge(sample, fields),
        }
    }
    Ok(samples)
}

/// A field that one of a stream's files lacks is null in its rows.
fn merge(sample: &mut Sample, mut fields: Sample) {
    if fields.is_empty() {
        return;
    }
    for known in sample.iter_mut() {
        let is_same = |field: &Inferred| match known.case_sensitive || field.case_sensitive {
            true => field.name == known.name,
            false => p4cep_ir::record::same_name(&field.name, &known.name),
        };
        let other = fields.iter().position(is_same).map(|at| fields.remove(at));
        known.merge(&other.unwrap_or_else(|| Inferred::absent(&known.name)));
    }
    for mut field in fields {
        field.merge(&Inferred::absent(&field.name));
        sample.push(field);
    }
}
