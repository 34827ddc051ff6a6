//! p4cep's input: readers of captures, logs and records, the frames that carry it to a switch, and interfaces.

#![warn(unreachable_pub)]

pub mod access_log;
mod ahead;
pub mod capture;
pub mod file;
pub mod frames;
pub mod interrupt;
pub mod pace;
pub mod parts;
pub mod records;
pub mod source;
pub mod thread_pool;
mod unpack;

pub use p4cep_link as link;
