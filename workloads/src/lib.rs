//! Readers, traffic generators and the replayer.

pub mod source;
