//! Compiles P4 with p4c, starts BMv2, and drives it over Thrift and P4Runtime. It knows switches, not queries.
//!
//! The async calls need a tokio runtime with I/O and time enabled. Starting programs needs Linux.

#![warn(unreachable_pub)]

mod address;
mod entry;
mod error;
mod launch;
mod liveness;
mod p4runtime;
mod program;
mod switch;
mod thrift_client;
pub mod toolchain;

pub use address::{Address, Options, Protocol, Tls};
pub use entry::{Entry, Match};
pub use error::{Error, Failure, Result};
pub use launch::{Frame, FrameReceiver, FrameSender, LocalSwitch, Mininet, PORTS, cpu_time, testing, try_isolating};
pub use p4runtime::{Listener, P4Runtime, PacketIn};
pub use switch::{Running, Staged, Switch};
pub use thrift_client::Thrift;
pub use toolchain::Compiled;
