//! The same interface for systems without packet sockets, where opening always fails.

use std::time::Duration;

use super::{Fault, Frame, LinkError, Outgoing};

pub enum Sender {}

impl Sender {
    pub fn open(interface: &str) -> Result<Self, LinkError> {
        Err(Fault::Unsupported.on(interface))
    }

    pub fn mtu(&self) -> usize {
        match *self {}
    }

    pub fn send(&mut self, _frame: &[u8]) -> Result<(), LinkError> {
        match *self {}
    }

    pub fn flush(&mut self) -> Result<(), LinkError> {
        match *self {}
    }
}

pub enum Receiver {}

impl Receiver {
    pub fn open(interface: &str) -> Result<Self, LinkError> {
        Self::open_with(interface, Outgoing::Keep)
    }

    pub fn open_with(interface: &str, _outgoing: Outgoing) -> Result<Self, LinkError> {
        Err(Fault::Unsupported.on(interface))
    }

    pub fn recv(&mut self, _timeout: Duration) -> Result<Option<Frame<'_>>, LinkError> {
        match *self {}
    }

    pub fn dropped(&self) -> u64 {
        match *self {}
    }
}
