//! A query text, compiled.

use anyhow::{Context, Result, anyhow};
use p4cep_ir::diagnostic::Diagnostic;
use p4cep_ir::target::Target;
use p4cep_lang::plan::{self, Plan};
use p4cep_lang::syntax;
use serde::{Deserialize, Serialize};

use crate::lower::{self, Lowered};
use crate::{Error, emit};

/// All that a program depends on besides the query text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub bindings: plan::Bindings,
    pub options: lower::Options,
    /// The two ports that traffic passes between. Without them the switch listens on a mirror port.
    pub inline: Option<(u16, u16)>,
}

pub struct Query {
    /// The file's name, for messages.
    pub file: String,
    pub source: String,
    pub settings: Settings,
    pub plan: std::sync::Arc<Plan>,
    pub lowered: Lowered,
}

impl Query {
    /// `file` names the text in messages.
    pub fn compile(file: &str, source: &str, settings: Settings) -> Result<Self, Error> {
        let is_for_chip = settings.options.target.target().chip.is_some();
        if is_for_chip && settings.inline.is_some() {
            return Err(Error::InlineOnChip);
        }
        let located = |fault: Diagnostic| fault.located(file, source).into();
        let statements = syntax::parse(source).map_err(|fault| Error::Syntax(located(fault)))?;
        let plan = plan::plan(&statements, &settings.bindings).map_err(|fault| Error::Meaning(located(fault)))?;
        let lowered = lower::lower(&plan, file, source, &settings.options).map_err(|mut error| {
            if let Error::Target(place) = &mut error
                && is_for_chip
                && !settings.bindings.samples.is_empty()
            {
                place
                    .remedies
                    .push("a sample gives the widest types, so declare the stream's fields with `STREAM`".into());
            }
            error
        })?;
        Ok(Self { file: file.into(), source: source.into(), settings, plan: plan.into(), lowered })
    }

    pub fn target(&self) -> &'static Target {
        self.settings.options.target.target()
    }

    /// Fails if the target is a chip, which `what` cannot serve.
    pub fn require_bmv2(&self, what: &str, remedy: &str) -> Result<()> {
        let Some(chip) = &self.target().chip else { return Ok(()) };
        Err(anyhow!("{what} works with BMv2, and this query is compiled for {}; {remedy}", chip.title))
    }

    /// The most records that the switch takes in one packet.
    pub fn records_per_packet(&self) -> usize {
        if self.target().chip.is_some() { 1 } else { u8::MAX.into() }
    }

    pub fn program(&self) -> Result<emit::Program> {
        match self.lowered.switch.staged.as_ref().zip(self.target().chip.as_ref()) {
            Some((staged, chip)) => emit::tna::program(&self.lowered, staged, chip),
            None => emit::program(&self.lowered, self.settings.inline),
        }
        .context("a bug in p4cep: a template failed")
    }
}

/// Runs `work` on a thread with the stack that the most deeply nested queries need.
pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(256 << 20)
            .spawn_scoped(scope, work)
            .expect("a thread can be started");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
