//! Repeats the host names of a replayed log, each of which is announced only once, for a watch that began after that.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use p4cep_io::frames::NAMES_REMEMBERED;
use p4cep_ir::wire::{ETHERNET_BYTES, FLAG_NAMED, Kind, TAG_BYTES, is_tagged};

/// Shorter than the restart of a watch, and long enough that a busy client's name is seldom sent.
const AGAIN_AFTER: Duration = Duration::from_millis(200);
const SENDER_AT: usize = ETHERNET_BYTES + 3;
/// In an IPv6 header.
const SOURCE_AT: usize = 8;

/// By hash: the announcement, and when it was last sent.
#[derive(Default)]
pub(super) struct Names(HashMap<[u8; 16], (Vec<u8>, Instant)>);

impl Names {
    /// The announcement to send before this frame, if one is due.
    #[inline]
    pub(super) fn due_before(&mut self, frame: &[u8], now: impl Fn() -> Instant) -> Option<&[u8]> {
        let (tag, body) = frame.get(ETHERNET_BYTES..).filter(|_| is_tagged(frame))?.split_at_checked(TAG_BYTES)?;
        if tag[1] == Kind::Name as u8 {
            if self.0.len() == NAMES_REMEMBERED {
                self.0.clear();
            }
            // A copy has no place in the sender's numbers.
            let mut copy = frame.to_vec();
            copy[SENDER_AT] = 0;
            self.0.insert(*body.first_chunk()?, (copy, now()));
            return None;
        }
        let hash = body.get(SOURCE_AT..).filter(|_| tag[2] & FLAG_NAMED != 0)?.first_chunk::<16>()?;
        let (announcement, sent) = self.0.get_mut(hash).filter(|(_, sent)| now() - *sent >= AGAIN_AFTER)?;
        *sent = now();
        Some(announcement)
    }
}
