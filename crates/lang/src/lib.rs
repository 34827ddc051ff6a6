//! p4cep's language: text to a syntax tree, and that to a plan of operators with resolved names and types.

#![warn(unreachable_pub)]
#![forbid(unsafe_code)]

pub mod automata;
pub mod plan;
pub mod syntax;
