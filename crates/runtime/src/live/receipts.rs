//! Tells a watch whether the switch has sent results that no watch has written.
//!
//! The switch counts the words of its reports that are accounted for. It adds those that only answer a command, which
//! nobody needs to hear, and a watch sets the count past all that it has written.

use p4cep_compiler::lower::{Input, Lowered, Meaning};
use p4cep_ir::wire::{Kind, RECEIPTS};

/// Answers to other processes can keep overtaking the last receipt.
const ATTEMPTS: u32 = 8;

#[derive(Default)]
pub(super) struct Receipts {
    /// The number of the first word that was heard, and of the one that is due.
    words: Option<(u32, u32)>,
    /// The words since the first that the switch has counted itself.
    answers: u32,
    has_compared: bool,
    /// Once the input has ended: the word that was due then, less the answers until then.
    end: Option<u32>,
    attempts: u32,
    /// Receipts that have had no answer yet. One that arrived after the watch had ended would set the count back.
    in_flight: u32,
    /// Whether the switch has taken a receipt for all up to the end of input.
    pub is_settled: bool,
}

impl Receipts {
    /// Takes a packet's whole reports, and the numbers of its first word and of the next packet's.
    /// Gives the words that were missed before this watch, when it learns of them.
    pub(super) fn take<'r>(
        &mut self,
        lowered: &Lowered,
        reports: impl Iterator<Item = (Meaning, &'r [u64])>,
        (first, due): (u32, u32),
    ) -> Option<u32> {
        let (first, mut missed) = (self.words.map_or(first, |(first, _)| first), None);
        for report in reports {
            match report {
                (Meaning::Probe, &[register, _, count]) if register == u64::from(RECEIPTS) && !self.has_compared => {
                    self.has_compared = true;
                    missed = Some(first.wrapping_add(self.answers).wrapping_sub(count as u32));
                }
                // A switch that keeps no count has accounted for nothing.
                (Meaning::Answer, &[kind, ..]) if kind == Kind::Hello as u64 && !self.has_compared => {
                    self.has_compared = true;
                    missed = Some(first);
                }
                (Meaning::Answer, &[kind, argument, _]) if kind == Kind::Receipt as u64 => {
                    self.in_flight = self.in_flight.saturating_sub(1);
                    self.attempts += u32::from(self.end.is_some());
                    let is_last = self.end.is_some() && self.in_flight == 0 && argument == self.argument();
                    self.is_settled |= is_last || self.attempts == ATTEMPTS;
                }
                _ => {}
            }
            self.answers = self.answers.wrapping_add(is_counted_by_switch(lowered, report).into());
        }
        self.words = Some((first, due));
        missed.filter(|&words| (1..1 << 31).contains(&words))
    }

    /// Later results are left to the next watch to report as missed.
    pub(super) fn end_input(&mut self) {
        self.end = self.end.or(self.words.map(|(_, due)| due.wrapping_sub(self.answers)));
    }

    pub(super) fn has_input_ended(&self) -> bool {
        self.end.is_some()
    }

    /// The argument of a `Receipt` that is about to be sent.
    pub(super) fn issue(&mut self) -> u64 {
        self.in_flight += 1;
        self.argument()
    }

    /// It counts the receipt's own answer too.
    fn argument(&self) -> u64 {
        let due = self.words.map_or(0, |(_, due)| due);
        self.end.map_or(due, |end| end.wrapping_add(self.answers)).wrapping_add(1).into()
    }
}

/// Each of these takes one word. A chip's cells share the frame of their answer.
fn is_counted_by_switch(lowered: &Lowered, report: (Meaning, &[u64])) -> bool {
    match report {
        (Meaning::Answer, _) => true,
        (Meaning::Probe, _) => lowered.switch.staged.is_none(),
        (Meaning::Refused, &[input]) => input == Input::UnknownLayout.code(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use p4cep_compiler::{Query, Settings};

    #[test]
    fn a_watch_does_not_end_before_its_second_receipt_is_answered() {
        let lowered =
            Query::compile("q.cep", "STREAM s (v UINT8); select v from s;", Settings::default()).unwrap().lowered;
        let (mut receipts, mut word) = (Receipts::default(), 0);
        let mut answer = |receipts: &mut Receipts, kind: Kind, argument| {
            let values = [kind as u64, argument, 0];
            receipts.take(&lowered, [(Meaning::Answer, &values[..])].into_iter(), (word, word + 1));
            word += 1;
        };
        answer(&mut receipts, Kind::End, 0);
        receipts.end_input();
        for argument in [receipts.issue(), receipts.issue()] {
            answer(&mut receipts, Kind::Receipt, argument);
            assert!(!receipts.is_settled);
        }
        let last = receipts.issue();
        answer(&mut receipts, Kind::Receipt, last);
        assert_eq!((receipts.is_settled, last), (true, 4));
    }
}
