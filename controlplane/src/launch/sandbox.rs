//! Namespaces of a child's own. They end with it, and need no privilege where user namespaces are allowed.
//!
//! The set-up runs between fork and exec, so it makes system calls only and allocates nothing.

use super::process::Process;
use crate::error::Doing;
use crate::{Error, Result};
use nix::fcntl::{OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixCredentials, recvmsg, setsockopt, socket,
    socketpair, sockopt,
};
use nix::unistd::{getegid, geteuid, write};
use std::ffi::CStr;
use std::io::{self, IoSliceMut};
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

/// A file system in memory that only the child sees.
pub(super) const SCRATCH: &str = "/dev/shm";
/// An attempt to connect uses up two.
const SOCKETS: usize = 20;

/// Gives the child its own network, with only loopback, and its own `SCRATCH`.
pub(super) fn isolate(command: &mut Command) {
    let (uid_map, gid_map) = (format!("0 {} 1", geteuid()), format!("0 {} 1", getegid()));
    let enter = move || -> io::Result<()> {
        let namespaces = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS;
        if unshare(namespaces).is_err() {
            unshare(namespaces | CloneFlags::CLONE_NEWUSER)?;
            write_file(c"/proc/self/setgroups", "deny")?;
            write_file(c"/proc/self/uid_map", &uid_map)?;
            write_file(c"/proc/self/gid_map", &gid_map)?;
        }
        let none = None::<&CStr>;
        mount(none, c"/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
        mount(Some(c"tmpfs"), SCRATCH, Some(c"tmpfs"), MsFlags::empty(), none)?;
        raise_loopback()
    };
    // SAFETY: see the module's comment.
    unsafe { command.pre_exec(enter) };
}

/// Whether this process may give a switch a network of its own, and if not, why.
pub fn try_isolating() -> io::Result<()> {
    let mut command = Command::new("/bin/sh");
    isolate(command.args(["-c", ":"]));
    command.status().map(drop)
}

fn write_file(path: &CStr, text: &str) -> nix::Result<usize> {
    write(open(path, OFlag::O_WRONLY | OFlag::O_CLOEXEC, nix::sys::stat::Mode::empty())?, text.as_bytes())
}

fn tcp_socket() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)
}

fn raise_loopback() -> io::Result<()> {
    let socket = tcp_socket()?;
    // SAFETY: zeroes are a valid ifreq, and the call only reads it.
    let result = unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    Ok(nix::Error::result(result).map(drop)?)
}

/// Our end and the child's of a channel that carries descriptors and pids.
pub(super) fn channel() -> Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
        .doing("make a socket pair")?;
    setsockopt(&ours, sockopt::PassCred, &true).doing("make a socket pair")?;
    Ok((ours, theirs))
}

/// Spawns an isolated command, and gives unconnected TCP sockets of its network: the only way in.
pub(super) fn spawn(name: &'static str, mut command: Command) -> Result<(Arc<Process>, Vec<OwnedFd>)> {
    let (ours, theirs) = channel()?;
    // SAFETY: see the module's comment.
    unsafe { command.pre_exec(move || (0..SOCKETS).try_for_each(|_| send(&theirs, &tcp_socket()?))) };
    let process = Process::spawn(name, command).map_err(|error| match error {
        Error::Io { cause, .. } if matches!(cause.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSPC)) => {
            let action = format!(
                "start {name} in a network namespace of its own (that takes root or unprivileged user namespaces, \
                 and --privileged under Docker)"
            );
            Error::Io { action, cause }
        }
        other => other,
    })?;
    let sockets = (0..SOCKETS).filter_map(|_| receive(&ours).map(|(_, socket)| socket).transpose());
    Ok((process, sockets.collect::<Result<_>>()?))
}

/// nix's `sendmsg` allocates.
fn send(channel: &OwnedFd, file: &OwnedFd) -> io::Result<()> {
    #[repr(C)]
    struct Rights {
        header: libc::cmsghdr,
        file: RawFd,
    }
    let mut byte = 0u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zeroes are valid for these C structs, and all that the message points to outlives the call.
    let result = unsafe {
        let mut rights = Rights { header: mem::zeroed(), file: file.as_raw_fd() };
        rights.header.cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as _) as _;
        (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        let mut message: libc::msghdr = mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), size_of::<Rights>() as _);
        libc::sendmsg(channel.as_raw_fd(), &message, 0)
    };
    Ok(nix::Error::result(result).map(drop)?)
}

/// The pid that a waiting message names, as we number it, and its descriptor. The pid is 0 if the channel has closed.
pub(super) fn receive(channel: &OwnedFd) -> Result<(u32, Option<OwnedFd>)> {
    const ACTION: &str = "receive a socket from the switch's namespace";
    let (mut byte, mut space) = ([0], nix::cmsg_space!(UnixCredentials, RawFd));
    let mut data = [IoSliceMut::new(&mut byte)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_DONTWAIT;
    let message = recvmsg::<()>(channel.as_raw_fd(), &mut data, Some(&mut space), flags).doing(ACTION)?;
    let (mut pid, mut file) = (0, None);
    for part in message.cmsgs().doing(ACTION)? {
        match part {
            ControlMessageOwned::ScmCredentials(credentials) => pid = credentials.pid() as u32,
            // SAFETY: the kernel has just made the descriptor, for us alone.
            ControlMessageOwned::ScmRights(files) => {
                file = files.first().map(|&fd| unsafe { OwnedFd::from_raw_fd(fd) })
            }
            _ => {}
        }
    }
    Ok((pid, file))
}
