//! Reports as a chip sends them. A frame has the same fields whatever it tells, and a bit for each report that it holds.

use serde::Serialize;

use super::NAME_BYTES;
use super::reports::HEADER_BYTES;
use crate::pipeline::{Expr, Pipeline, Staged, limbs};

/// The mirror sessions to the report port. The first cuts a frame after its fields, and the second after a host name.
pub const ROW_SESSION: u8 = 1;
pub const NAME_SESSION: u8 = 2;
/// The hash of a name, and its text.
pub const NAME_REPORT_BYTES: usize = 16 + NAME_BYTES;
/// These follow the fields. If the parser has taken the frame's checksum, the port writes the new one over them.
pub const SPARE_BYTES: usize = super::CHECKSUM_BYTES as usize;
/// The report's number ends the header, and is also the first of the fields.
pub const FIELDS_START: usize = HEADER_BYTES - 4;

/// Bits of a value, from its highest.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Piece {
    /// So many bits of the frame, counted from the first of its first byte.
    Field {
        start: usize,
        bits: u32,
    },
    Constant {
        value: u64,
        bits: u32,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct Place {
    /// The position among the manifest's kinds.
    pub kind: usize,
    /// The bit of the frame that is set when it holds this report.
    pub present: usize,
    pub values: Vec<Vec<Piece>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FrameLayout {
    pub frame_bytes: usize,
    pub places: Vec<Place>,
}

impl Piece {
    fn bits(&self) -> u32 {
        let (Self::Field { bits, .. } | Self::Constant { bits, .. }) = *self;
        bits
    }

    /// At most 32 bits.
    fn read(&self, frame: &[u8]) -> u64 {
        match *self {
            Self::Constant { value, .. } => value,
            Self::Field { start, bits } => {
                let end = start + bits as usize;
                let covering =
                    frame[start / 8..end.div_ceil(8)].iter().fold(0u64, |high, &byte| high << 8 | u64::from(byte));
                covering >> (end.wrapping_neg() % 8) & ((1 << bits) - 1)
            }
        }
    }
}

impl FrameLayout {
    pub fn of(pipeline: &Pipeline, Staged { frame, .. }: &Staged) -> Self {
        let start_of = |value: &Expr| {
            let (field, low) = value.as_slice().expect("a report has only slices and constants");
            let before = pipeline.bytes_of(frame.fields().take_while(|&other| other != field));
            8 * (FIELDS_START + before) + (pipeline.fields[field].width - low - value.width) as usize
        };
        let words = |value: &Expr| {
            Vec::from_iter((0..value.width).step_by(32).rev().map(|low| value.slice(low, (value.width - low).min(32))))
        };
        let piece = |word: Expr| match word.value() {
            Some(value) => Piece::Constant { value: value.try_into().expect("it has 32 bits"), bits: word.width },
            None => Piece::Field { start: start_of(&word), bits: word.width },
        };
        let pieces = |value: &Expr| value.pieces().iter().flat_map(|(_, part)| words(part)).map(piece).collect();
        let (frame_bytes, name) = (FIELDS_START + pipeline.bytes_of(frame.fields()), [0..16, 16..NAME_REPORT_BYTES]);
        let bytes = |range: std::ops::Range<usize>| {
            range.map(|byte| Piece::Field { start: 8 * (frame_bytes + SPARE_BYTES + byte), bits: 8 }).collect()
        };
        let places = frame.reports.iter().map(|site| Place {
            kind: site.report.index(),
            present: start_of(&site.present),
            values: if site.values.is_empty() {
                name.clone().map(bytes).to_vec()
            } else {
                site.values.iter().map(pieces).collect()
            },
        });
        Self { frame_bytes, places: places.collect() }
    }

    /// Appends the frame's reports, as the built-in switch gives those of any other target. False if it is too short.
    pub fn unpack(&self, frame: &[u8], words: &mut Vec<u64>) -> bool {
        let is_inside =
            |piece: &Piece| !matches!(*piece, Piece::Field { start, bits } if start + bits as usize > 8 * frame.len());
        let is_present = |place: &&Place| Piece::Field { start: place.present, bits: 1 }.read(frame) == 1;
        if frame.len() < self.frame_bytes
            || !self.places.iter().filter(is_present).flat_map(|place| place.values.iter().flatten()).all(is_inside)
        {
            return false;
        }
        for place in self.places.iter().filter(is_present) {
            words.push(place.kind as u64);
            for pieces in &place.values {
                let (first, mut low) = (words.len(), pieces.iter().map(Piece::bits).sum::<u32>());
                words.resize(first + limbs(low), 0);
                for piece in pieces {
                    low -= piece.bits();
                    let (at, shifted) = (first + low as usize / 64, u128::from(piece.read(frame)) << (low % 64));
                    words[at] |= shifted as u64;
                    words.get_mut(at + 1).into_iter().for_each(|next| *next |= (shifted >> 64) as u64);
                }
            }
        }
        true
    }
}
