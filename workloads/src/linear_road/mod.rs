//! The Linear Road benchmark: a generator, a plain implementation of its rules, and a harness that holds a command to
//! them.

pub mod answer;
pub mod check;
pub mod drive;
pub mod generate;
pub mod history;
pub mod rules;
pub mod trace;
mod traffic;
