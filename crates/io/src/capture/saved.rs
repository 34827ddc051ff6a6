//! Tells the captures that `p4cep replay --write` saves from those of a link, where any host can forge their frames.

use super::pcap::{self, FILE_HEADER_BYTES, RECORD_HEADER_BYTES};
use super::{ByteOrder, writer};
use crate::source::NANOS_PER_SECOND;

/// Stands in a word of the file header that capture programs leave zero, and that readers ignore.
pub(super) const MARK: u32 = u32::from_le_bytes(*b"p4cp");

/// The frames of release 0.1, which set no mark.
const ADDRESSES: [u8; 12] = [0x02, b'p', b'4', 0, 0, 1, 0x02, b'p', b'4', 0, 0, 2];
const TAGGED: [u8; 3] = [0x88, 0xb5, 1];
const STAMPED: u8 = 1;
const END: u8 = 2;
const NAME: u8 = 6;
/// So many inputs, or so many bytes, are proof enough.
const ENOUGH: (u32, usize) = (32, 1 << 20);

/// Whether the capture that starts with these bytes is a saved replay. None if that takes more bytes.
pub fn is_saved(bytes: &[u8], ended: bool) -> Option<bool> {
    let Some((header, packets)) = bytes.split_at_checked(FILE_HEADER_BYTES) else { return ended.then_some(false) };
    if header == writer::header(0) { is_unmarked_replay(packets, ended) } else { Some(header == writer::header(MARK)) }
}

/// The header is also that of `tcpdump --nano`, so the frames decide. They are all p4cep's and are numbered from 0, and
/// the file stamps each with the time that it carries, to the nanosecond. A host cannot choose a capture's stamps.
fn is_unmarked_replay(packets: &[u8], ended: bool) -> Option<bool> {
    let (mut rest, mut inputs, mut latest) = (packets, 0u32, 0);
    while inputs < ENOUGH.0 && (inputs == 0 || packets.len() - rest.len() < ENOUGH.1) {
        if pcap::recognise(rest) {
            return Some(inputs > 0);
        }
        let split = rest.split_at_checked(RECORD_HEADER_BYTES).and_then(|(header, after)| {
            let [seconds, nanos, captured, _] = ByteOrder::Little.four_words(header, 0);
            Some((u64::from(seconds) * NANOS_PER_SECOND + u64::from(nanos), after.split_at_checked(captured as usize)?))
        });
        let Some((stamp, (frame, after))) = split else {
            let is_foreign = rest.iter().skip(RECORD_HEADER_BYTES).zip(ADDRESSES).any(|(&byte, own)| byte != own);
            return if is_foreign { Some(false) } else { ended.then_some(inputs > 0) };
        };
        let (Some(frame), number) = (frame.strip_prefix(&ADDRESSES), inputs.to_be_bytes()) else { return Some(false) };
        let holds = if let Some(tag) = frame.strip_prefix(&TAGGED).and_then(<[u8]>::first_chunk::<15>) {
            let &[kind, _, sender, a, b, c, d, ref time @ ..] = tag;
            let time = u64::from_be_bytes(*time).clamp(latest, latest.max(u64::from(u32::MAX) * NANOS_PER_SECOND));
            inputs += u32::from(kind == STAMPED);
            (sender, [a, b, c, d]) == (1, number) && (kind == NAME || (matches!(kind, STAMPED | END) && stamp == time))
        } else {
            inputs += 1;
            let is_own_time = stamp == latest
                || stamp.is_multiple_of(NANOS_PER_SECOND)
                || memchr::memmem::find(frame, &stamp.to_be_bytes()).is_some();
            frame.starts_with(&[0x08, 0x00]) && frame.get(34..39) == Some(&[&number[..], &[1]].concat()) && is_own_time
        };
        if !holds {
            return Some(false);
        }
        (rest, latest) = (after, stamp);
    }
    Some(true)
}
