//! Whole Ethernet frames on a host's interface.

use nix::sys::socket::{MsgFlags, send, setsockopt, sockopt};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{io, mem};

pub(super) const MTU: usize = 65_535;
const ETHERNET_HEADER: usize = 14;
const ADDRESSES: usize = 12;
const RECEIVE_BUFFER: usize = 64 << 20;
const FRAMES_PER_READ: usize = 64;

pub(super) struct PacketSocket(OwnedFd);

impl PacketSocket {
    pub const LENGTHS: RangeInclusive<usize> = ETHERNET_HEADER..=ETHERNET_HEADER + MTU;

    /// `socket` is bound, and has PACKET_AUXDATA and PACKET_IGNORE_OUTGOING set.
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        // Only root may pass the machine's limit.
        setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER)
            .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &RECEIVE_BUFFER))?;
        Ok(Self(socket))
    }

    pub fn send(&self, frame: &[u8]) -> io::Result<usize> {
        Ok(send(self.0.as_raw_fd(), frame, MsgFlags::MSG_DONTWAIT)?)
    }

    /// Delivers some of the waiting frames. Fails if the kernel has had to drop any.
    pub fn read(&self, buffer: &mut Vec<u8>, mut deliver: impl FnMut(Vec<u8>)) -> io::Result<()> {
        buffer.resize(2 * MTU, 0);
        for _ in 0..FRAMES_PER_READ {
            match self.receive(buffer) {
                Ok(frame) => deliver(frame),
                Err(nix::Error::EAGAIN) => break,
                Err(cause) => return Err(cause.into()),
            }
        }
        match self.drops()? {
            0 => Ok(()),
            drops => {
                Err(io::Error::other(format!("{drops} frames from the switch were not read in time and are lost")))
            }
        }
    }

    fn receive(&self, buffer: &mut [u8]) -> nix::Result<Vec<u8>> {
        #[repr(C)]
        struct Auxiliary {
            header: libc::cmsghdr,
            data: libc::tpacket_auxdata,
        }
        let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: zeroes are valid for these C structs, and the kernel writes within the lengths given.
        let (length, auxiliary) = unsafe {
            let (mut message, mut auxiliary): (libc::msghdr, Auxiliary) = mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
            (message.msg_control, message.msg_controllen) = ((&raw mut auxiliary).cast(), size_of::<Auxiliary>() as _);
            (libc::recvmsg(self.0.as_raw_fd(), &mut message, libc::MSG_DONTWAIT), auxiliary.data)
        };
        let frame = &buffer[..nix::Error::result(length)? as usize];
        Ok(match frame.split_at_checked(ADDRESSES) {
            // The kernel has taken the outer VLAN tag out of the frame.
            Some((addresses, rest)) if auxiliary.tp_status & libc::TP_STATUS_VLAN_VALID != 0 => {
                [addresses, &auxiliary.tp_vlan_tpid.to_be_bytes(), &auxiliary.tp_vlan_tci.to_be_bytes(), rest].concat()
            }
            _ => frame.to_vec(),
        })
    }

    /// Since the last call.
    fn drops(&self) -> nix::Result<u32> {
        let mut statistics = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let mut length = size_of_val(&statistics) as libc::socklen_t;
        let (socket, target) = (self.0.as_raw_fd(), (&raw mut statistics).cast());
        // SAFETY: the kernel writes at most `length` bytes.
        let result =
            unsafe { libc::getsockopt(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS, target, &mut length) };
        nix::Error::result(result).map(|_| statistics.tp_drops)
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
