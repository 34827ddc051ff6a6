//! A packet socket for one interface, and the calls on it that socket2 lacks.

use std::ffi::{CString, c_int};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use std::{io, mem, ptr};

use socket2::{Domain, Socket, Type};

use super::Fault;

const MACS_BYTES: usize = 12;
pub(crate) const VLAN_TAG_BYTES: usize = 4;
const RECEIVE_BUFFER_BYTES: c_int = 64 << 20;

pub struct PacketSocket {
    pub(crate) socket: Socket,
    pub(crate) index: c_int,
    pub(crate) mtu: usize,
    pub(crate) is_loopback: bool,
}

impl PacketSocket {
    /// Takes over a socket that another process has bound in its own network namespace, to send and receive single
    /// frames. A ring would hold each frame back for milliseconds.
    pub fn adopt(bound: OwnedFd, mtu: usize) -> io::Result<Self> {
        let adopted = Self { socket: bound.into(), index: 0, mtu, is_loopback: false };
        // Only root may pass the machine's limit.
        adopted
            .set_option_at(libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, &RECEIVE_BUFFER_BYTES)
            .or_else(|_| adopted.socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES as usize))?;
        Ok(adopted)
    }

    /// Does not block.
    pub fn send_now(&self, frame: &[u8]) -> io::Result<usize> {
        self.socket.send_with_flags(frame, libc::MSG_DONTWAIT)
    }

    /// None if no frame is waiting. The socket must have PACKET_AUXDATA set.
    pub fn receive_now<'a>(&self, buffer: &'a mut Vec<u8>) -> io::Result<Option<&'a [u8]>> {
        #[repr(C)]
        struct Auxiliary {
            header: libc::cmsghdr,
            data: libc::tpacket_auxdata,
        }
        buffer.resize(2 * self.mtu, 0);
        let frame = &mut buffer[VLAN_TAG_BYTES..];
        let mut data = libc::iovec { iov_base: frame.as_mut_ptr().cast(), iov_len: frame.len() };
        // SAFETY: zeroes are valid for these C structs, and the kernel writes within the lengths given.
        let (length, facts) = unsafe {
            let (mut message, mut auxiliary): (libc::msghdr, Auxiliary) = mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
            (message.msg_control, message.msg_controllen) = ((&raw mut auxiliary).cast(), size_of::<Auxiliary>() as _);
            (libc::recvmsg(self.socket.as_raw_fd(), &mut message, libc::MSG_DONTWAIT), auxiliary.data)
        };
        let received = match check(length as c_int) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            length => &mut buffer[..VLAN_TAG_BYTES + length?],
        };
        Ok(Some(restore_vlan_tag(facts.tp_status, [facts.tp_vlan_tpid, facts.tp_vlan_tci], received)))
    }

    /// The socket receives nothing until it is bound to a protocol.
    pub(crate) fn open(interface: &str) -> Result<Self, Fault> {
        let name = CString::new(interface).ok().filter(|_| interface.len() < libc::IFNAMSIZ).ok_or(Fault::Missing)?;
        // SAFETY: the name ends in a zero byte.
        let index = unsafe { libc::if_nametoindex(name.as_ptr()) } as c_int;
        if index == 0 {
            return Err(Fault::Missing);
        }
        let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
        // SAFETY: zero is valid for every field, the name keeps its last zero, and each field that is read is the
        // one that the request before it filled.
        let (mtu, hardware) = unsafe {
            let mut request: libc::ifreq = mem::zeroed();
            request.ifr_name.iter_mut().zip(interface.bytes()).for_each(|(slot, byte)| *slot = byte as _);
            check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFFLAGS as _, &raw mut request))?;
            if c_int::from(request.ifr_ifru.ifru_flags) & libc::IFF_UP == 0 {
                return Err(Fault::Down);
            }
            check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &raw mut request))?;
            let mtu = request.ifr_ifru.ifru_mtu as usize;
            check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFHWADDR as _, &raw mut request))?;
            (mtu, request.ifr_ifru.ifru_hwaddr.sa_family)
        };
        match hardware {
            libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => {
                Ok(Self { socket, index, mtu, is_loopback: hardware == libc::ARPHRD_LOOPBACK })
            }
            _ => Err(Fault::NotEthernet),
        }
    }

    pub(crate) fn address(&self, protocol: u16) -> libc::sockaddr_ll {
        libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: protocol.to_be(),
            sll_ifindex: self.index,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        }
    }

    /// Protocol 0 receives nothing.
    pub(crate) fn bind(&self, protocol: u16) -> Result<(), Fault> {
        let address = self.address(protocol);
        // SAFETY: the pointer and the length describe `address`.
        check(unsafe { libc::bind(self.socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _) })?;
        Ok(())
    }

    /// The kernel leaves an error on the socket when the interface goes down.
    pub(crate) fn take_fault(&self) -> Option<Fault> {
        self.socket.take_error().unwrap_or_else(Some).map(Fault::from)
    }

    pub(crate) fn set_option<T>(&self, option: c_int, value: &T) -> io::Result<()> {
        self.set_option_at(libc::SOL_PACKET, option, value)
    }

    fn set_option_at<T>(&self, level: c_int, option: c_int, value: &T) -> io::Result<()> {
        let (descriptor, length) = (self.socket.as_raw_fd(), size_of::<T>() as _);
        // SAFETY: the pointer and the length describe `value`, which is only read.
        check(unsafe { libc::setsockopt(descriptor, level, option, ptr::from_ref(value).cast(), length) })?;
        Ok(())
    }

    /// The frames dropped since the last call.
    pub fn take_drops(&self) -> io::Result<u32> {
        let mut counts = libc::tpacket_stats_v3 { tp_packets: 0, tp_drops: 0, tp_freeze_q_cnt: 0 };
        let (descriptor, mut length) = (self.socket.as_raw_fd(), size_of_val(&counts) as _);
        let value = (&raw mut counts).cast();
        // SAFETY: the pointer and the length describe `counts`, which holds only integers.
        check(unsafe { libc::getsockopt(descriptor, libc::SOL_PACKET, libc::PACKET_STATISTICS, value, &mut length) })?;
        Ok(counts.tp_drops)
    }

    /// Waits for frames or an error. False if the time ran out or a signal came.
    pub(crate) fn wait(&self, timeout: Duration) -> io::Result<bool> {
        let mut request = libc::pollfd { fd: self.socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let milliseconds = timeout.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(c_int::MAX);
        // SAFETY: there is one request.
        match check(unsafe { libc::poll(&mut request, 1, milliseconds) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(false),
            ready => Ok(ready? > 0),
        }
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The kernel takes the outer tag out of a frame. `received` has four spare bytes before the frame, to put it back.
#[inline]
pub(crate) fn restore_vlan_tag(status: u32, tag: [u16; 2], received: &mut [u8]) -> &[u8] {
    if status & libc::TP_STATUS_VLAN_VALID == 0 || received.len() < VLAN_TAG_BYTES + MACS_BYTES {
        return &received[VLAN_TAG_BYTES..];
    }
    received.copy_within(VLAN_TAG_BYTES..VLAN_TAG_BYTES + MACS_BYTES, 0);
    received[MACS_BYTES..][..VLAN_TAG_BYTES].copy_from_slice(tag.map(u16::to_be_bytes).as_flattened());
    received
}

pub(crate) fn check(result: c_int) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => Self::Permission,
            Some(libc::ENETDOWN | libc::ENXIO | libc::ENODEV) => Self::Down,
            _ => Self::System(error),
        }
    }
}
