//! Sends frames in batches, one system call for each.
//!
//! A card's queues overtake each other, and the kernel picks one by the sending processor or by the frame's flow. So all
//! frames leave from one processor, and under one protocol in which the kernel finds no flows.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use pnet::packet::ethernet::EtherTypes;

use super::affinity::Processor;
use super::socket::{PacketSocket, check};
use super::{Fault, LinkError};

const BATCH_FRAMES: usize = 64;
const ETHERNET_BYTES: usize = 14;
const VLAN_TAG_BYTES: usize = 4;
/// IEEE 802's EtherType for local experiments. The frames keep their own.
const OPAQUE_PROTOCOL: u16 = 0x88b5;
const RETRY_PAUSE: Duration = Duration::from_micros(50);
/// A full queue and a dead link give the same error, so only time tells them apart.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Sender {
    interface: String,
    socket: PacketSocket,
    processor: Option<Processor>,
    /// The waiting frames, end to end.
    bytes: Vec<u8>,
    lengths: Vec<usize>,
}

impl Sender {
    pub fn open(interface: &str) -> Result<Self, LinkError> {
        let socket = open_socket(interface).map_err(|fault| fault.on(interface))?;
        Ok(Self {
            interface: interface.into(),
            socket,
            processor: Processor::current(),
            bytes: Vec::new(),
            lengths: Vec::new(),
        })
    }

    /// The interface's MTU when it was opened.
    pub fn mtu(&self) -> usize {
        self.socket.mtu
    }

    /// Queues a frame. It leaves when the batch is full or at [`Self::flush`].
    pub fn send(&mut self, frame: &[u8]) -> Result<(), LinkError> {
        if let Err(fault) = self.check_length(frame) {
            self.flush()?;
            return Err(fault.on(&self.interface));
        }
        self.bytes.extend_from_slice(frame);
        self.lengths.push(frame.len());
        if self.lengths.len() == BATCH_FRAMES { self.flush() } else { Ok(()) }
    }

    /// Hands every queued frame to the interface, in order. After an error the rest of the batch is not sent.
    pub fn flush(&mut self) -> Result<(), LinkError> {
        let result = self.send_batch();
        self.bytes.clear();
        self.lengths.clear();
        result.map_err(|fault| fault.on(&self.interface))
    }

    fn check_length(&self, frame: &[u8]) -> Result<(), Fault> {
        let (&[.., high, low], body) =
            frame.split_first_chunk::<ETHERNET_BYTES>().ok_or(Fault::TooShort(frame.len()))?;
        // The kernel lets one 802.1Q tag exceed the MTU.
        let has_free_tag = u16::from_be_bytes([high, low]) == EtherTypes::Vlan.0 && !self.socket.is_loopback;
        let needed = body.len().saturating_sub(if has_free_tag { VLAN_TAG_BYTES } else { 0 });
        if needed > self.mtu() {
            return Err(Fault::OverMtu { bytes: frame.len(), mtu: self.mtu(), needed });
        }
        Ok(())
    }

    fn send_batch(&self) -> Result<(), Fault> {
        // SAFETY: zero is valid for every field of both.
        let (mut vectors, mut messages): ([libc::iovec; BATCH_FRAMES], [libc::mmsghdr; BATCH_FRAMES]) =
            unsafe { mem::zeroed() };
        let (mut start, mut address) = (0, self.socket.address(OPAQUE_PROTOCOL));
        for ((vector, message), &length) in vectors.iter_mut().zip(&mut messages).zip(&self.lengths) {
            *vector = libc::iovec { iov_base: self.bytes[start..].as_ptr().cast_mut().cast(), iov_len: length };
            message.msg_hdr.msg_iov = vector;
            message.msg_hdr.msg_iovlen = 1;
            message.msg_hdr.msg_name = (&raw mut address).cast();
            message.msg_hdr.msg_namelen = size_of_val(&address) as _;
            start += length;
        }
        let _pinned = self.processor.filter(|_| !self.lengths.is_empty()).and_then(Processor::pin);
        let (mut sent, mut refused_since) = (0, None);
        while sent < self.lengths.len() {
            let rest = &mut messages[sent..self.lengths.len()];
            // SAFETY: each message points to the address and to one vector, and that to a queued frame, and all outlive the call.
            match check(unsafe {
                libc::sendmmsg(self.socket.socket.as_raw_fd(), rest.as_mut_ptr(), rest.len() as _, 0)
            }) {
                Ok(count) => (sent, refused_since) = (sent + count, None),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    if refused_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                        return Err(Fault::Refused(self.lengths[sent]));
                    }
                    thread::sleep(RETRY_PAUSE);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

impl Drop for Sender {
    /// Like a buffered writer, it cannot report an error here: call [`Sender::flush`] first.
    fn drop(&mut self) {
        _ = self.flush();
    }
}

fn open_socket(interface: &str) -> Result<PacketSocket, Fault> {
    let socket = PacketSocket::open(interface)?;
    // Faster, and a queueing discipline may drop a frame after reporting it sent.
    socket.set_option(libc::PACKET_QDISC_BYPASS, &1)?;
    socket.bind(0)?;
    Ok(socket)
}
