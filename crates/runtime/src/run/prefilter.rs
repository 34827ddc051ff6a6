//! The built-in switch's scanner, run ahead of it: on other threads, and to spare it the log lines that are no event.

use std::sync::Arc;

use p4cep_ir::wire::headers::Network;
use p4cep_ir::wire::{ETHERNET_BYTES, Kind, is_tagged};
use p4cep_switch::{Automaton, Scan};

#[derive(Clone, Default)]
pub struct Prefilter {
    automaton: Option<Arc<Automaton>>,
    /// Whether only patterns read the packets, so that a line which is no event can change nothing.
    drops: bool,
}

pub(super) enum Line {
    Dropped,
    /// With the scan of its payload, if that ends within the request line.
    Kept(Option<Scan>),
}

impl Prefilter {
    pub fn new(automaton: Option<Arc<Automaton>>, drops: bool) -> Self {
        Self { automaton, drops }
    }

    /// A quick test of a request line, with no branch. Where it is false, [`Self::judge`] would drop the line.
    #[inline(always)]
    pub(super) fn quick_test(&self) -> impl Fn(&[u8]) -> bool {
        let automaton = self.automaton.as_deref().filter(|automaton| automaton.can_rule_out && self.drops);
        move |line| automaton.is_none_or(|automaton| !automaton.soon_rules_out(line))
    }

    #[inline(always)]
    pub(super) fn judge(&self, line: &[u8]) -> Line {
        let Some(automaton) = self.automaton.as_ref().filter(|automaton| automaton.can_rule_out) else {
            return Line::Kept(None);
        };
        let scan = automaton.scan(line);
        match automaton.verdict(scan) {
            Some(0) if self.drops => Line::Dropped,
            verdict => Line::Kept(verdict.map(|_| scan)),
        }
    }

    /// The frame's payload with its scan. The payload is empty if the switch must scan for itself.
    #[inline(always)]
    pub(super) fn scan<'a>(&self, frame: &'a [u8]) -> (&'a [u8], Scan) {
        let scanned = self.automaton.as_ref().and_then(|automaton| {
            let payload = likely_payload(frame)?;
            Some((payload, automaton.scan(payload)))
        });
        scanned.unwrap_or((&frame[..0], Scan::default()))
    }

    /// Where the payload starts, and how much of the frame the switch will read. It skips a payload whose scan is whole.
    #[inline(always)]
    pub(super) fn measure(&self, frame: &[u8], (payload, scan): (&[u8], Scan)) -> (usize, usize) {
        let start = payload.as_ptr().addr() - frame.as_ptr().addr();
        let automaton = self.automaton.as_ref().filter(|_| !payload.is_empty());
        let is_whole = automaton.is_some_and(|automaton| automaton.is_whole(scan, payload.len()));
        (start, if is_whole { start } else { frame.len() })
    }
}

/// The payload of a usual stamped segment. For any other frame, the switch scans for itself.
#[inline(always)]
pub(super) fn likely_payload(frame: &[u8]) -> Option<&[u8]> {
    let is_stamped = is_tagged(frame) && *frame.get(ETHERNET_BYTES + 1)? == Kind::Stamped as u8;
    Network::of_tagged(frame).filter(|_| is_stamped)?.plain_tcp_payload().filter(|payload| !payload.is_empty())
}
