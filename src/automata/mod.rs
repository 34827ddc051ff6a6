//! Payload regexes to one scanner, and patterns to NFAs.

pub mod nfa;
pub mod perl;
pub mod scanner;
