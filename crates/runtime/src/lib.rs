//! Runs compiled queries: the engines, the host's share of the work, bundles, and loading and watching a live switch.

#![warn(unreachable_pub)]
#![forbid(unsafe_code)]

pub mod bundle;
pub mod decoder;
pub mod host;
pub mod install;
pub mod live;
pub mod output;
pub mod p4c;
pub mod run;
pub mod sample;
