//! Frames into and out of a switch of ours. These calls block.

use super::pcap_pipe::{PcapReader, PcapWriter};
use super::{Process, STALL};
use crate::{Error, Result};
use nix::poll::PollFlags;
use p4cep_link::PacketSocket;
use std::collections::VecDeque;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Waking for each frame would cost both processes a tenth of their time, so frames are left to gather this long.
const GATHER: Duration = Duration::from_micros(300);
pub(super) const MTU: usize = 65_535;
const ETHERNET_HEADER: usize = 14;
pub(super) const INTERFACE_LENGTHS: RangeInclusive<usize> = ETHERNET_HEADER..=ETHERNET_HEADER + MTU;
const FRAMES_PER_READ: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub port: u16,
    pub bytes: Vec<u8>,
}

pub(super) enum Inlet {
    Pipe(PcapWriter),
    Interface(Arc<PacketSocket>),
}

/// Frames may wait in it until `flush`. Dropping it does not flush.
pub struct FrameSender {
    pub(super) process: Arc<Process>,
    /// By port.
    pub(super) inlets: Vec<Inlet>,
}

impl FrameSender {
    /// Blocks while the way in is full. Fails if the switch has died or takes nothing for ten seconds.
    pub fn send(&mut self, port: u16, frame: &[u8]) -> Result<()> {
        let inlet = self.inlets.get_mut(usize::from(port));
        let inlet = inlet.ok_or_else(|| Error::Invalid(format!("the switch takes no frames on port {port}")))?;
        let lengths = if let Inlet::Pipe(_) = inlet { PcapWriter::LENGTHS } else { INTERFACE_LENGTHS };
        if !lengths.contains(&frame.len()) {
            let (length, least, most) = (frame.len(), lengths.start(), lengths.end());
            return Err(Error::Invalid(format!("a frame has {length} bytes, and the switch takes {least} to {most}")));
        }
        match inlet {
            Inlet::Pipe(pipe) => pipe.push(&self.process, frame),
            Inlet::Interface(socket) => {
                when_writable(&self.process, socket.as_fd(), || socket.send_now(frame)).map(drop)
            }
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        for inlet in &mut self.inlets {
            if let Inlet::Pipe(pipe) = inlet {
                pipe.flush(&self.process)?;
            }
        }
        self.process.require_alive()
    }
}

/// Repeats a non-blocking write until it does not block.
pub(super) fn when_writable(
    process: &Process,
    file: BorrowedFd,
    write: impl Fn() -> io::Result<usize>,
) -> Result<usize> {
    loop {
        process.require_alive()?;
        match write() {
            Ok(written) => return Ok(written),
            Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => {
                return Err(failed(process, "send a frame", cause));
            }
            Err(_) if process.wait_for(&[file], PollFlags::POLLOUT, STALL)?.is_empty() => {
                return Err(process.trouble(&format!("has taken no frame for {STALL:?}")));
            }
            Err(_) => {}
        }
    }
}

/// Interfaces vanish a moment before the death behind it can be seen.
fn failed(process: &Process, action: &str, cause: io::Error) -> Error {
    process.death_within(Duration::from_secs(1)).unwrap_or_else(|| Error::Io { action: action.into(), cause })
}

pub(super) enum Outlet {
    Pipe(PcapReader),
    Interface(Arc<PacketSocket>, Vec<u8>),
}

/// The frames that leave the switch, in order for each port. Those not read yet pile up in the switch's memory.
pub struct FrameReceiver {
    process: Arc<Process>,
    /// By port.
    outlets: Vec<Outlet>,
    arrived: VecDeque<Frame>,
}

impl FrameReceiver {
    pub(super) fn new(process: Arc<Process>, outlets: Vec<Outlet>) -> Self {
        Self { process, outlets, arrived: VecDeque::new() }
    }

    /// `None` after `timeout`. If the switch has died, gives the frames that it had sent, then an error.
    pub fn recv(&mut self, timeout: Duration) -> Result<Option<Frame>> {
        let start = Instant::now();
        if self.arrived.is_empty() {
            std::thread::sleep(GATHER.min(timeout));
        }
        while self.arrived.is_empty() {
            let files = self.outlets.iter().map(|outlet| match outlet {
                Outlet::Pipe(pipe) => pipe.as_fd(),
                Outlet::Interface(socket, _) => socket.as_fd(),
            });
            let left = timeout.saturating_sub(start.elapsed());
            let ready = self.process.wait_for(&files.collect::<Vec<_>>(), PollFlags::POLLIN, left)?;
            if ready.is_empty() {
                break;
            }
            for port in ready {
                let deliver = |bytes| self.arrived.push_back(Frame { port: port as u16, bytes });
                let read = match &mut self.outlets[port] {
                    Outlet::Pipe(pipe) => pipe.read(deliver),
                    Outlet::Interface(socket, buffer) => read_socket(socket, buffer, deliver),
                };
                read.map_err(|cause| failed(&self.process, "receive a frame", cause))?;
            }
        }
        Ok(self.arrived.pop_front())
    }
}

/// Delivers some of the waiting frames. Fails if the kernel has had to drop any.
fn read_socket(socket: &PacketSocket, buffer: &mut Vec<u8>, mut deliver: impl FnMut(Vec<u8>)) -> io::Result<()> {
    for _ in 0..FRAMES_PER_READ {
        let Some(frame) = socket.receive_now(buffer)? else { break };
        deliver(frame.to_vec());
    }
    match socket.take_drops()? {
        0 => Ok(()),
        drops => Err(io::Error::other(format!("{drops} frames from the switch were not read in time and are lost"))),
    }
}
