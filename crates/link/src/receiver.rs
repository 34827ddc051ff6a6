//! Receives every frame on an interface, with the kernel's stamps and its count of drops.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::ring::{BLOCK_TIMEOUT, Ring};
use super::socket::PacketSocket;
use super::{Fault, Frame, LinkError, Outgoing};

/// Time for the kernel to hand over its last block, with room for a coarse timer.
const LAST_BLOCK_WAIT: Duration = BLOCK_TIMEOUT.saturating_mul(25);

pub struct Receiver {
    interface: String,
    socket: PacketSocket,
    ring: Ring,
    dropped: Cell<u64>,
    /// Held back until the frames that came before it are read.
    fault: Option<Fault>,
}

impl Receiver {
    /// Receives both directions, in promiscuous mode.
    pub fn open(interface: &str) -> Result<Self, LinkError> {
        Self::open_with(interface, Outgoing::Keep)
    }

    /// On loopback each frame is seen once, whatever `outgoing` says.
    pub fn open_with(interface: &str, outgoing: Outgoing) -> Result<Self, LinkError> {
        let (socket, ring) = open_socket(interface, outgoing).map_err(|fault| fault.on(interface))?;
        Ok(Self { interface: interface.into(), socket, ring, dropped: Cell::new(0), fault: None })
    }

    /// None if the time ran out or a signal came. A frame is ready a few milliseconds after it arrives.
    #[inline]
    pub fn recv(&mut self, timeout: Duration) -> Result<Option<Frame<'_>>, LinkError> {
        if !self.ring.has_frame() {
            self.wait(timeout).map_err(|fault| fault.on(&self.interface))?;
        }
        Ok(self.ring.take())
    }

    /// The frames lost since opening because the ring was full.
    pub fn dropped(&self) -> u64 {
        let drops = self.socket.take_drops().expect("an open packet socket has statistics");
        self.dropped.update(|total| total + u64::from(drops));
        self.dropped.get()
    }

    fn wait(&mut self, timeout: Duration) -> Result<(), Fault> {
        let start = Instant::now();
        while !self.ring.has_frame() {
            if let Some(fault) = self.fault.take() {
                return Err(fault);
            }
            if !self.socket.wait(timeout.saturating_sub(start.elapsed()))? {
                break;
            }
            self.fault = self.socket.take_fault();
            if self.fault.is_some() {
                std::thread::sleep(LAST_BLOCK_WAIT);
            }
        }
        Ok(())
    }
}

fn open_socket(interface: &str, outgoing: Outgoing) -> Result<(PacketSocket, Ring), Fault> {
    let socket = PacketSocket::open(interface)?;
    let ring = Ring::attach(&socket)?;
    if outgoing == Outgoing::Skip || socket.is_loopback {
        socket.set_option(libc::PACKET_IGNORE_OUTGOING, &1)?;
    }
    // A membership ends with the socket, so the interface is left as it was found even after a crash.
    let promiscuous = libc::packet_mreq {
        mr_ifindex: socket.index,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    socket.set_option(libc::PACKET_ADD_MEMBERSHIP, &promiscuous)?;
    socket.bind(libc::ETH_P_ALL as u16)?;
    Ok((socket, ring))
}
