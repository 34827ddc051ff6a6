//! The captures of `simple_switch --use-files`, as pipes. Both ends are on one machine, so numbers are in its order.
//!
//! We hold both ends of each pipe, so that the switch's death is neither SIGPIPE nor an end of file.

use super::Process;
use super::frames::when_writable;
use crate::Result;
use crate::error::Doing;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd};

const FILE_HEADER: usize = 24;
const RECORD_HEADER: usize = 16;
/// Where a record's header has its captured length.
const LENGTH_AT: usize = 8;
const CHUNK: usize = 1 << 16;
/// libpcap's greatest.
const SNAP_LENGTH: usize = 262_144;

/// Version 2.4, Ethernet.
pub(super) fn file_header() -> Vec<u8> {
    let (magic, version) = (0xa1b2_c3d4_u32.to_ne_bytes(), [2, 4].map(u16::to_ne_bytes));
    let rest = [0, 0, SNAP_LENGTH as u32, 1].map(u32::to_ne_bytes);
    [&magic, version.as_flattened(), rest.as_flattened()].concat()
}

pub(super) struct PcapWriter {
    pipe: PipeWriter,
    pub switch_end: PipeReader,
    pending: Vec<u8>,
}

impl PcapWriter {
    pub(super) const LENGTHS: RangeInclusive<usize> = 1..=SNAP_LENGTH;

    pub(super) fn new() -> Result<Self> {
        let (switch_end, mut pipe) = io::pipe().doing("make a pipe")?;
        pipe.write_all(&file_header()).doing("write to a pipe")?;
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).doing("make a pipe")?;
        Ok(Self { pipe, switch_end, pending: Vec::new() })
    }

    pub(super) fn push(&mut self, process: &Process, frame: &[u8]) -> Result<()> {
        let length = frame.len() as u32;
        self.pending.extend([0, 0, length, length].map(u32::to_ne_bytes).as_flattened());
        self.pending.extend(frame);
        if self.pending.len() >= CHUNK { self.flush(process) } else { Ok(()) }
    }

    pub(super) fn flush(&mut self, process: &Process) -> Result<()> {
        while !self.pending.is_empty() {
            let written = when_writable(process, self.pipe.as_fd(), || (&self.pipe).write(&self.pending))?;
            self.pending.drain(..written);
        }
        Ok(())
    }
}

pub(super) struct PcapReader {
    pipe: PipeReader,
    pub switch_end: PipeWriter,
    chunk: Vec<u8>,
    pending: Vec<u8>,
    /// Where in `pending` the next record starts.
    next: usize,
}

impl PcapReader {
    pub(super) fn new() -> Result<Self> {
        let (pipe, switch_end) = io::pipe().doing("make a pipe")?;
        Ok(Self { pipe, switch_end, chunk: vec![0; CHUNK], pending: Vec::new(), next: FILE_HEADER })
    }

    /// Reads once from a pipe that is ready, and delivers the frames which that completes.
    pub(super) fn read(&mut self, mut deliver: impl FnMut(Vec<u8>)) -> io::Result<()> {
        let count = self.pipe.read(&mut self.chunk)?;
        self.pending.extend(&self.chunk[..count]);
        while let Some(frame) = self.pending.get(self.next..).and_then(first_frame) {
            self.next += RECORD_HEADER + frame.len();
            deliver(frame.to_vec());
        }
        self.next -= self.pending.drain(..self.next.min(self.pending.len())).len();
        Ok(())
    }
}

fn first_frame(records: &[u8]) -> Option<&[u8]> {
    let (header, rest) = records.split_at_checked(RECORD_HEADER)?;
    rest.get(..u32::from_ne_bytes(*header[LENGTH_AT..].first_chunk()?) as usize)
}

impl AsFd for PcapReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}
