//! Runs p4c on a program for BMv2.

use anyhow::{Context, Result};
use p4cep_compiler::emit::Program;
use p4cep_compiler::emit::tune::{pin_values, tune};
use p4cep_controlplane::{Compiled, toolchain};

/// Compiles the text, or takes it from the cache, and tunes the result.
pub fn compile(program: &Program) -> Result<Compiled> {
    let compiled = toolchain::compile(&pin_values(program))?;
    let json = tune(&compiled.json).context(
        "this p4c-bm2-ss lays out its JSON in a way that p4cep does not know; use a release from the 1.2 series",
    )?;
    Ok(Compiled { json, ..compiled })
}
