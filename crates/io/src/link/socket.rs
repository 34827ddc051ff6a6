//! A packet socket for one interface, and the calls on it that socket2 lacks.

use std::ffi::{CString, c_int};
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, mem, ptr};

use socket2::{Domain, Socket, Type};

use super::Fault;

pub struct PacketSocket {
    pub socket: Socket,
    pub index: c_int,
    pub mtu: usize,
    pub is_loopback: bool,
}

impl PacketSocket {
    /// The socket receives nothing until it is bound to a protocol.
    pub fn open(interface: &str) -> Result<Self, Fault> {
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

    pub fn address(&self, protocol: u16) -> libc::sockaddr_ll {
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
    pub fn bind(&self, protocol: u16) -> Result<(), Fault> {
        let address = self.address(protocol);
        // SAFETY: the pointer and the length describe `address`.
        check(unsafe { libc::bind(self.socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _) })?;
        Ok(())
    }

    /// The kernel leaves an error on the socket when the interface goes down.
    pub fn take_fault(&self) -> Option<Fault> {
        self.socket.take_error().unwrap_or_else(Some).map(Fault::from)
    }

    pub fn set_option<T>(&self, option: c_int, value: &T) -> io::Result<()> {
        let (descriptor, length) = (self.socket.as_raw_fd(), size_of::<T>() as _);
        // SAFETY: the pointer and the length describe `value`, which is only read.
        check(unsafe { libc::setsockopt(descriptor, libc::SOL_PACKET, option, ptr::from_ref(value).cast(), length) })?;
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
    pub fn wait(&self, timeout: Duration) -> io::Result<bool> {
        let mut request = libc::pollfd { fd: self.socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let milliseconds = timeout.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(c_int::MAX);
        // SAFETY: there is one request.
        match check(unsafe { libc::poll(&mut request, 1, milliseconds) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(false),
            ready => Ok(ready? > 0),
        }
    }
}

pub fn check(result: c_int) -> io::Result<usize> {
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
