//! Reports as a real switch sends them: cut into numbered words of one size, several words to a packet.
//!
//! A word starts with the number of its report's kind, or with `CONTINUED`. The values follow bit by bit.

use super::chip_reports::FrameLayout;
use super::{ETHERNET_BYTES, REPORT_ETHER_TYPE, VERSION};
use crate::pipeline::{Pipeline, Report, limbs};

pub const CONTINUED: u16 = 0xffff;
pub const KIND_BITS: u32 = 16;
/// Ethernet, then version, words, program, epoch, entries and the number of the first word.
pub const HEADER_BYTES: usize = ETHERNET_BYTES + 18;
/// BMv2 lets a packet grow by this much.
const MAX_PACKET_BYTES: usize = 512;
const MAX_WORDS_PER_PACKET: usize = 24;

#[derive(Clone, Copy, Debug)]
pub struct Words {
    pub bytes: usize,
    pub per_packet: usize,
}

impl Words {
    /// Words that each hold one of the `common` reports, if that is not wasteful.
    pub fn for_reports<'a>(common: impl IntoIterator<Item = &'a Report>) -> Self {
        let bits = common.into_iter().map(|report| report.widths.iter().sum::<u32>()).max().unwrap_or(0);
        let bytes = (KIND_BITS + bits).div_ceil(8).clamp(20, 120) as usize;
        Self { bytes, per_packet: ((MAX_PACKET_BYTES - HEADER_BYTES) / bytes).min(MAX_WORDS_PER_PACKET) }
    }

    pub fn value_bits(self) -> u32 {
        8 * self.bytes as u32 - KIND_BITS
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub program: u32,
    pub epoch: u32,
    pub entries: u32,
    pub first_word: u32,
    words: usize,
}

impl Header {
    /// None for a frame that is not a report.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let header = frame.get(..HEADER_BYTES)?;
        let number = |at: usize| u32::from_be_bytes(header[ETHERNET_BYTES + at..][..4].try_into().expect("four bytes"));
        let is_report = header[12..14] == REPORT_ETHER_TYPE.to_be_bytes() && header[14] == VERSION;
        is_report.then(|| Self {
            words: header[15].into(),
            program: number(2),
            epoch: number(6),
            entries: number(10),
            first_word: number(14),
        })
    }
}

/// Puts words together again, as the reports that the built-in switch would give.
pub struct Assembler {
    reports: Vec<Report>,
    words: Words,
    /// For a chip, each of whose frames counts as one word.
    chip: Option<FrameLayout>,
    /// The number of the word that is due, once one has come.
    due: Option<u32>,
    /// The report that is not whole yet, and its bytes so far.
    open: Option<usize>,
    bytes: Vec<u8>,
}

impl Assembler {
    pub fn new(pipeline: &Pipeline, words: Words, first_word: Option<u32>) -> Self {
        let chip = pipeline.staged.as_ref().map(|staged| FrameLayout::of(pipeline, staged));
        Self { reports: pipeline.reports.raw.clone(), words, chip, due: first_word, open: None, bytes: Vec::new() }
    }

    /// The number of the next word, once one has come.
    pub fn due(&self) -> Option<u32> {
        self.due
    }

    /// Appends the reports that this packet completes, and gives the number of words that went missing before it.
    pub fn take(&mut self, header: Header, frame: &[u8], whole: &mut Vec<u64>) -> u32 {
        let missing = self.due.map_or(0, |due| header.first_word.wrapping_sub(due));
        // A packet from the past is a second copy.
        if missing > u32::MAX / 2 {
            return 0;
        }
        if let Some(layout) = &self.chip {
            self.due = Some(header.first_word.wrapping_add(1));
            return missing + u32::from(!layout.unpack(frame, whole));
        }
        self.open = self.open.filter(|_| missing == 0);
        let words = frame[HEADER_BYTES..].chunks_exact(self.words.bytes).take(header.words);
        self.due = Some(header.first_word.wrapping_add(words.len() as u32));
        for word in words {
            let kind = u16::from_be_bytes([word[0], word[1]]);
            if kind != CONTINUED {
                self.open = Some(kind.into()).filter(|&kind| kind < self.reports.len());
                self.bytes.clear();
            }
            let Some(kind) = self.open else { continue };
            self.bytes.extend_from_slice(&word[2..]);
            if 8 * self.bytes.len() >= self.reports[kind].widths.iter().sum::<u32>() as usize {
                whole.push(kind as u64);
                unpack(&self.bytes, &self.reports[kind].widths, whole);
                self.open = None;
            }
        }
        missing
    }
}

fn unpack(bytes: &[u8], widths: &[u32], words: &mut Vec<u64>) {
    let mut start = 0;
    for &width in widths {
        words.extend((0..limbs(width) as u32).map(|limb| {
            let (end, bits) = (start + width - 64 * limb, (width - 64 * limb).min(64));
            let covering = bytes[((end - bits) / 8) as usize..end.div_ceil(8) as usize]
                .iter()
                .fold(0u128, |high, &byte| high << 8 | u128::from(byte));
            (covering >> (end.wrapping_neg() % 8)) as u64 & u64::MAX >> (64 - bits)
        }));
        start += width;
    }
}
