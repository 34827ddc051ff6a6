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
//! The modules, in the order of the stages: [`syntax`], [`plan`], [`automata`], [`lower`], [`pipeline`], and then
//! either [`switch`], which runs a pipeline, or [`emit`], which prints it. [`mod@reference`] evaluates a plan directly.

pub mod automata;
pub mod bundle;
pub mod cli;
pub mod diagnostic;
pub mod emit;
pub mod explain;
pub mod fit;
pub mod host;
pub mod install;
pub mod live;
pub mod lower;
pub mod output;
pub mod pipeline;
pub mod plan;
mod query;
pub mod reference;
pub mod run;
mod sample;
pub mod switch;
pub mod syntax;
pub mod target;
pub mod trace;
pub mod web;
pub mod wire;

pub use query::{Query, Settings, with_deep_stack};
