//! Readers, traffic generators and the replayer.

pub mod access_log;
mod ahead;
pub mod capture;
pub mod clicks;
pub mod crew;
pub mod file;
pub mod interrupt;
pub mod linear_road;
pub mod link;
pub mod pace;
pub mod parts;
pub mod records;
pub mod samples;
pub mod source;
mod unpack;
