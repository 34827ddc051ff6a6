//! p4cep's language: text to a syntax tree, and that to a plan of operators with resolved names and types.

#![forbid(unsafe_code)]

pub mod automata;
pub mod plan;
pub mod syntax;
