//! p4cep compiles click patterns and stream queries to P4, and runs them on BMv2 or on a built-in switch.
//!
//! | To | Call |
//! |---|---|
//! | Compile a query | [`Query::compile`] |
//! | Get its P4, or write its bundle | [`Query::program`], [`bundle::write`] |
//! | Run it on captures, logs or records | [`run::run`], with a [`output::Printer`] or your own [`output::RowSink`] |
//! | Hand the built-in switch one frame at a time | [`run::embedded::Embedded`] |
//! | Draw it | [`explain::explain`] |
//!
//! ```
#![doc = include_str!("../examples/library.rs")]
//! ```
//!
//! The stages are crates of their own, which docs/architecture.md describes.

#![warn(unreachable_pub)]
#![forbid(unsafe_code)]

pub mod cli;
mod click_paths;
pub mod explain;
mod status;
mod trace;
mod web;

pub use p4cep_compiler::{Error as CompileError, Query, Settings, with_deep_stack};
pub use p4cep_ir::diagnostic::Located;
pub use p4cep_ir::target::TargetName;
pub use p4cep_lang::plan;
pub use p4cep_runtime::host::Summary;
pub use p4cep_runtime::{bundle, output, run};
