//! A regular file that several threads read, each at a place of its own, and as often as they need.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::unpack;

/// Enough for the item that straddles the end of a part, and the next.
const OVERLAP_BYTES: u64 = 8 << 10;
const PIPE_BYTES: libc::c_int = 512 << 10;

pub type Watcher = Arc<dyn Fn(u64) + Send + Sync>;

fn standard_input() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Opens a file, or standard input for `-`. For a FIFO, that waits for a writer.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    if path == Path::new("-") { standard_input() } else { File::open(path) }
}

/// The same, with a larger buffer if it is a pipe, so that its writer and its reader take turns less often.
pub(crate) fn open_pipe(path: &Path) -> io::Result<File> {
    let pipe = open(path)?;
    // SAFETY: the descriptor is open, and the call takes a number. It changes nothing if it fails.
    unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_BYTES) };
    Ok(pipe)
}

/// False for a pipe, a terminal or a socket. `-` is standard input.
pub fn is_regular(path: &Path) -> bool {
    let metadata =
        if path == Path::new("-") { standard_input().and_then(|file| file.metadata()) } else { path.metadata() };
    metadata.is_ok_and(|metadata| metadata.is_file())
}

/// A file in `TMPDIR` that has no name, so nothing can leave it behind.
pub fn temporary() -> io::Result<File> {
    tempfile::tempfile()
}

#[derive(Clone)]
pub(crate) struct FileAt {
    file: Arc<File>,
    offset: u64,
    /// The file's length when it was opened. A log grows meanwhile, and every pass must read the same lines.
    end: u64,
    /// A read stops here, since little past it will be wanted.
    pause: u64,
    watcher: Option<Watcher>,
}

impl FileAt {
    pub(crate) fn new(mut file: File, watcher: Option<Watcher>) -> io::Result<Self> {
        // The files of /proc claim to be empty.
        let end = Some(file.metadata()?.len()).filter(|&length| length > 0).unwrap_or(u64::MAX);
        Ok(Self { offset: file.stream_position()?, file: file.into(), end, pause: 0, watcher })
    }

    /// The file after any byte-order mark. None for compressed files and UTF-16, whose bytes change as they are read.
    pub(crate) fn plain(&self) -> Option<Self> {
        let mut start = [0; unpack::MAGIC_BYTES];
        self.file.read_exact_at(&mut start, self.offset).ok().filter(|()| self.end < u64::MAX)?;
        match start {
            _ if unpack::is_packed(&start) => None,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => None,
            [0xef, 0xbb, 0xbf, ..] => Some(Self { offset: self.offset + 3, ..self.clone() }),
            _ => Some(self.clone()),
        }
    }

    pub(crate) fn length(&self) -> Option<u64> {
        self.end.checked_sub(self.offset)
    }

    pub(crate) fn part(&self, start: u64, length: u64) -> Self {
        let offset = self.offset + start;
        Self { offset, pause: offset + length + OVERLAP_BYTES, ..self.clone() }
    }
}

impl Read for FileAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stop = if self.offset < self.pause { self.end.min(self.pause) } else { self.end };
        let length = stop.saturating_sub(self.offset).min(buffer.len() as u64);
        let count = self.file.read_at(&mut buffer[..length as usize], self.offset)?;
        if count == 0 && length > 0 && self.end < u64::MAX && self.file.metadata()?.len() < self.end {
            return Err(io::Error::other("the file became shorter while it was read"));
        }
        self.offset += count as u64;
        self.watcher.iter().for_each(|watcher| watcher(count as u64));
        Ok(count)
    }
}
