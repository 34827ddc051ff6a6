//! What all of p4cep's stages share: the match-action IR, the targets that it runs on, and the formats on the wire.

#![warn(unreachable_pub)]
#![forbid(unsafe_code)]

pub mod diagnostic;
pub mod ids;
pub mod pipeline;
pub mod record;
pub mod sink;
pub mod state;
pub mod target;
pub mod wire;

pub const NANOS_PER_SECOND: u64 = 1_000_000_000;
