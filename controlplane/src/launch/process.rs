//! Child processes that cannot outlive us and leave no file.

use crate::error::Doing;
use crate::{Error, Result};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getpid, getppid};
use std::fs::File;
use std::io::{self, PipeReader, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const LOG_TAIL: u64 = 2000;

/// A file with no name, which goes when its last descriptor does.
pub(crate) fn memory_file(contents: &[u8]) -> Result<File> {
    let mut file = File::from(memfd_create("p4cep", MFdFlags::MFD_CLOEXEC).doing("make a file in memory")?);
    file.write_all(contents).and_then(|()| file.rewind()).doing("write a file in memory")?;
    Ok(file)
}

/// The path by which we, or a child that inherits it, can open a descriptor.
pub(crate) fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Lets this child alone inherit `file`, which must stay open until it is spawned.
pub(crate) fn inherit(command: &mut Command, file: &impl AsRawFd) {
    let file = file.as_raw_fd();
    // SAFETY: one system call, on a descriptor that the caller keeps open.
    unsafe {
        command
            .pre_exec(move || Ok(fcntl(BorrowedFd::borrow_raw(file), FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?));
    }
}

/// Has the kernel kill the child when the thread that spawns it ends. Call it last: entering a user namespace can
/// undo it.
pub(crate) fn die_with_thread(command: &mut Command) {
    let parent = getpid();
    // SAFETY: system calls only.
    unsafe {
        command.pre_exec(move || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        });
    }
}

/// The user and system time of all the threads of a process.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let clock = nix::time::clock_getcpuclockid(Pid::from_raw(pid as i32));
    clock.and_then(|clock| clock.now()).map(Duration::from).doing("read the switch's CPU time")
}

/// Reaped only when dropped, so that its pid cannot come to mean another process.
pub(crate) struct Process {
    name: &'static str,
    child: Child,
    log: File,
    /// Reaches its end when the process has.
    ended: PipeReader,
    outcome: Arc<OnceLock<String>>,
}

impl Process {
    pub(crate) fn spawn(name: &'static str, mut command: Command) -> Result<Arc<Self>> {
        let action = format!("start {name}");
        let log = memory_file(b"")?;
        fcntl(&log, FcntlArg::F_SETFL(OFlag::O_APPEND)).doing(&action)?;
        command.stdout(log.try_clone().doing(&action)?).stderr(log.try_clone().doing(&action)?);
        // Ctrl-C is for us: we may still want the switch's last rows.
        command.stdin(std::process::Stdio::null()).process_group(0);
        die_with_thread(&mut command);

        let (ended, alive) = io::pipe().doing(&action)?;
        let outcome = Arc::new(OnceLock::new());
        let (report, spawned) = mpsc::channel();
        let shared_outcome = outcome.clone();
        // The death signal follows the spawning thread, so that thread must last as long as the child.
        let keeper = move || {
            let child = command.spawn();
            drop(command);
            let pid = child.as_ref().map(Child::id).ok();
            let _ = report.send(child);
            if let Some(pid) = pid {
                shared_outcome.get_or_init(|| await_end(Pid::from_raw(pid as i32)));
            }
            drop(alive);
        };
        thread::Builder::new().name(name.into()).spawn(keeper).doing(&action)?;
        let child = spawned.recv().map_err(io::Error::other).flatten().doing(&action)?;
        Ok(Arc::new(Self { name, child, log, ended, outcome }))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns when the process has gone.
    pub(crate) fn kill(&self) {
        let _ = kill(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
        self.death_within(super::STALL);
    }

    pub(crate) fn require_alive(&self) -> Result<()> {
        self.outcome.get().map_or(Ok(()), |outcome| Err(self.trouble(outcome)))
    }

    pub(crate) fn death_within(&self, limit: Duration) -> Option<Error> {
        self.wait_for(&[], PollFlags::empty(), limit).err()
    }

    /// Which of `files` are ready: none after `limit`. The end of the process is an error once none is.
    pub(crate) fn wait_for(&self, files: &[BorrowedFd], events: PollFlags, limit: Duration) -> Result<Vec<usize>> {
        let start = Instant::now();
        let mut polled: Vec<_> = files.iter().map(|file| PollFd::new(*file, events)).collect();
        polled.push(PollFd::new(self.ended.as_fd(), PollFlags::POLLIN));
        loop {
            // What the process wrote before it ended is seen by a poll that begins after.
            let alive = self.require_alive();
            let left = if alive.is_ok() { limit.saturating_sub(start.elapsed()) } else { Duration::ZERO };
            let milliseconds = left.as_nanos().div_ceil(1_000_000);
            match poll(&mut polled, PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX)) {
                Err(nix::Error::EINTR) => continue,
                other => other.doing("wait for the switch")?,
            };
            let ready: Vec<_> = (0..files.len()).filter(|&index| polled[index].any() == Some(true)).collect();
            if !ready.is_empty() {
                return Ok(ready);
            }
            if left.is_zero() {
                return alive.map(|()| ready);
            }
        }
    }

    /// An error that ends with the tail of the log.
    pub(crate) fn trouble(&self, what: &str) -> Error {
        let length = self.log.metadata().map_or(0, |metadata| metadata.len());
        let mut tail = vec![0; length.min(LOG_TAIL) as usize];
        let _ = self.log.read_exact_at(&mut tail, length.saturating_sub(LOG_TAIL));
        let tail = String::from_utf8_lossy(&tail);
        let heading = if tail.trim().is_empty() { "" } else { ". Its log ends:\n" };
        Error::Connection(format!("{} {what}{heading}{}", self.name, tail.trim()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let _ = self.child.try_wait();
    }
}

fn await_end(pid: Pid) -> String {
    loop {
        return match waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) {
            Err(nix::Error::EINTR) => continue,
            Ok(WaitStatus::Exited(_, code)) => format!("died with exit code {code}"),
            Ok(WaitStatus::Signaled(_, signal, _)) => format!("died of {signal}"),
            _ => "died".into(),
        };
    }
}

/// Kills the process when dropped, even if senders and receivers still refer to it.
pub(super) struct Owner(pub Arc<Process>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.kill();
    }
}
