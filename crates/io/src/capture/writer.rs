//! Writes Ethernet frames as a pcap file with nanosecond stamps.

use std::io::{self, BufWriter, Write};

use super::pcap::NANOSECOND_MAGIC;
use crate::source::NANOS_PER_SECOND;

const BUFFER_BYTES: usize = 128 << 10;
const VERSION_2_4: u32 = 2 | 4 << 16;
const ETHERNET: u32 = 1;
/// libpcap and Wireshark refuse longer Ethernet frames.
const SNAP_LENGTH: u32 = 256 << 10;

pub(super) fn header(mark: u32) -> Vec<u8> {
    [NANOSECOND_MAGIC, VERSION_2_4, 0, mark, SNAP_LENGTH, ETHERNET].map(u32::to_le_bytes).concat()
}

pub struct Writer<W: Write> {
    output: BufWriter<W>,
}

impl<W: Write> Writer<W> {
    /// Buffers `output` itself.
    pub fn new(output: W) -> io::Result<Self> {
        Self::with_mark(output, 0)
    }

    /// For a capture that [`super::is_saved`] knows as a saved replay.
    pub fn for_replay(output: W) -> io::Result<Self> {
        Self::with_mark(output, super::saved::MARK)
    }

    fn with_mark(output: W, mark: u32) -> io::Result<Self> {
        let mut output = BufWriter::with_capacity(BUFFER_BYTES, output);
        output.write_all(&header(mark))?;
        Ok(Self { output })
    }

    pub fn write(&mut self, time: u64, frame: &[u8]) -> io::Result<()> {
        let refuse = |cause| Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        let Ok(seconds) = u32::try_from(time / NANOS_PER_SECOND) else {
            return refuse("a pcap file cannot hold a time past 7 February 2106".into());
        };
        if frame.is_empty() || frame.len() > SNAP_LENGTH as usize {
            return refuse(format!("a pcap file holds frames of 1 to {SNAP_LENGTH} bytes, not {}", frame.len()));
        }
        let header = [seconds, (time % NANOS_PER_SECOND) as u32, frame.len() as u32, frame.len() as u32];
        self.output.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        self.output.write_all(frame)
    }

    /// Flushes, and gives the output back.
    pub fn finish(mut self) -> io::Result<W> {
        self.output.flush()?;
        Ok(self.output.into_inner()?)
    }
}
