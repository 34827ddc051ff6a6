//! Sends and receives Ethernet frames on a Linux interface.
//!
//! pnet's channels make two system calls a frame and offer neither kernel stamps nor drop counts, so this uses
//! packet sockets directly.

#![warn(unreachable_pub)]

#[cfg(target_os = "linux")]
mod affinity;
#[cfg(target_os = "linux")]
mod receiver;
#[cfg(target_os = "linux")]
mod ring;
#[cfg(target_os = "linux")]
mod sender;
#[cfg(target_os = "linux")]
mod socket;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::io;

#[cfg(not(target_os = "linux"))]
pub use unsupported::{Receiver, Sender};
#[cfg(target_os = "linux")]
pub use {receiver::Receiver, sender::Sender, socket::PacketSocket};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame<'a> {
    /// The kernel's stamp, in nanoseconds since 1970 in UTC.
    pub time: u64,
    /// As on the wire, VLAN tags included.
    pub bytes: &'a [u8],
    /// Whether the frame's end is missing, which happens only well above 64 KiB.
    pub cut: bool,
}

/// What a receiver does with the frames that this machine sends on the interface.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outgoing {
    Keep,
    Skip,
}

#[derive(Debug, thiserror::Error)]
#[error("interface {interface}: {fault}")]
pub struct LinkError {
    pub interface: String,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("live interfaces need Linux; use a capture file instead")]
    Unsupported,
    #[error("there is no such interface; `ip link` lists them")]
    Missing,
    #[error("raw frames need CAP_NET_RAW; run as root, or grant it with `setcap cap_net_raw+ep PROGRAM`")]
    Permission,
    #[error("it does not carry Ethernet frames")]
    NotEthernet,
    #[error("it is down or was removed")]
    Down,
    #[error("a frame of {bytes} bytes does not fit its MTU of {mtu}; set the MTU to {needed} at both ends of the link")]
    OverMtu { bytes: usize, mtu: usize, needed: usize },
    #[error("a frame of {0} bytes is shorter than an Ethernet header")]
    TooShort(usize),
    #[error("it keeps refusing a frame of {0} bytes; check that the other end is up and has the same MTU")]
    Refused(usize),
    #[error(transparent)]
    System(io::Error),
}

impl Fault {
    fn on(self, interface: &str) -> LinkError {
        LinkError { interface: interface.into(), fault: self }
    }
}
