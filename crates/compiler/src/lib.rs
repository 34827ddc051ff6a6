//! Compiles a query to a pipeline, and prints that as P4. It does no I/O and runs no program.
//!
//! [`lower`] turns a plan into statements, `fit` places those in a Tofino's stages, and [`emit`] prints them.

#![warn(unreachable_pub)]
#![forbid(unsafe_code)]

pub mod emit;
mod error;
mod fit;
pub mod lower;
mod query;

pub use error::Error;
pub use query::{Query, Settings, with_deep_stack};
