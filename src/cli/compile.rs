//! The arguments of every command that compiles a query.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use p4cep_compiler::lower::{DEFAULT_SLOTS, MAX_SLOTS, Options};
use p4cep_compiler::{Query, Settings};
use p4cep_io::source::Source;
use p4cep_ir::target::TargetName;
use p4cep_lang::plan::{self, Bindings, InputKind};
use p4cep_lang::syntax;
use p4cep_runtime::run::inputs::{self, Input};
use p4cep_runtime::run::tables::TableData;
use p4cep_runtime::sample;

#[derive(Args)]
pub(super) struct Compile {
    /// The query file
    query: PathBuf,
    /// Give a PARAM another value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    parameters: Vec<(String, String)>,
    /// Slots for the keys of each statement. Keys that find none run on the host, with the same rows
    #[arg(long, default_value_t = DEFAULT_SLOTS, value_parser = clap::value_parser!(u64).range(1..=MAX_SLOTS))]
    slots: u64,
    /// The switch to compile for
    #[arg(long, value_enum, default_value_t)]
    target: TargetName,
}

fn assignment(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.trim().into(), value.trim().into()))
        .ok_or_else(|| "write NAME=VALUE".into())
}

/// A query that has been read, and whose inputs are known.
pub(super) struct Text {
    file: String,
    source: String,
    settings: Settings,
    pub inputs: Vec<(String, InputKind)>,
}

impl Compile {
    pub(super) fn read(self) -> Result<Text> {
        let mut file = Source::open(&self.query)?;
        while file.available().len() <= syntax::MAX_QUERY_BYTES && file.fill()? {}
        let whole = &file.available()[..file.available().len().min(syntax::MAX_QUERY_BYTES + 1)];
        let source = match std::str::from_utf8(whole) {
            Ok(source) => source.to_owned(),
            // The parser refuses it for its length, which may have cut a character.
            Err(_) if whole.len() > syntax::MAX_QUERY_BYTES => String::from_utf8_lossy(whole).into_owned(),
            Err(error) => {
                let line = whole[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                return Err(file
                    .error(format!("line {line}: this is not UTF-8 text; is it the query, and saved as UTF-8?"))
                    .into());
            }
        };
        let statements = syntax::parse(&source).map_err(|error| anyhow!(error.located(file.name(), &source)))?;
        let bindings = Bindings { parameters: self.parameters.into_iter().collect(), ..Bindings::default() };
        let settings = Settings {
            bindings,
            options: Options { slots: self.slots, target: self.target, ..Options::default() },
            inline: None,
        };
        Ok(Text { file: file.name().into(), inputs: plan::inputs(&statements), source, settings })
    }
}

impl Text {
    pub(super) fn with_ports(mut self, inline: Option<(u16, u16)>, decoupled: Vec<(String, u16)>) -> Self {
        (self.settings.inline, self.settings.bindings.ports) = (inline, decoupled.into_iter().collect());
        self
    }

    /// Compiles for these inputs. `headroom` widens the types of undeclared streams, for data that is yet to come.
    pub(super) fn compile(mut self, inputs: &mut [Input], headroom: bool) -> Result<Query> {
        let sampled = inputs.iter_mut().filter(|input| input.kind == InputKind::Sampled);
        let reading = super::progress::reading("finding the fields", sampled, None);
        self.settings.bindings.samples = inputs::samples(inputs, headroom)?;
        reading.finish_and_clear();
        let _compiling = super::progress::spinner("compiling");
        sample::compile(&self.file, &self.source, self.settings, inputs)
    }
}

/// The query with tables that are large enough for the data.
pub(super) fn sized_for(query: Query, tables: &TableData) -> Result<Query> {
    let table_rows = tables.row_counts(&query);
    if table_rows.is_empty() {
        return Ok(query);
    }
    let options = Options { table_rows, ..query.settings.options };
    let sized = Query::compile(&query.file, &query.source, Settings { options, ..query.settings })?;
    sized.plan.texts.stand_ins.kept().extend(query.plan.texts.stand_ins.kept().clone());
    Ok(sized)
}
