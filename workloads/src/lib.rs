//! Example queries, traffic generators, and the Linear Road benchmark.

#![forbid(unsafe_code)]

pub mod clicks;
pub mod linear_road;
pub mod samples;
