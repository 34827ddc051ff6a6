//! Passes over the bytes that cannot matter to an automaton that rests in one state.
//!
//! If a run of bytes leads from that state to the same place with and without its first byte, that byte can be left
//! out. The few runs for which it cannot are found from the transitions alone, and searched for many bytes at a time.

use aho_corasick::packed;

use super::{Automaton, OPAQUE};

const LONGEST_RUN: usize = 7;
/// What one vectorised search tells apart well.
const MOST_RUNS: usize = 64;

pub(super) enum Skipper {
    Never,
    Bytes([u8; 3]),
    /// The runs, and their length.
    Runs(packed::Searcher, usize),
}

/// Bytes from the resting state, with the states that they lead to with and without the first.
#[derive(Clone, Copy)]
struct Run {
    bytes: [u8; LONGEST_RUN],
    with: u32,
    without: u32,
}

impl Skipper {
    pub(super) fn new(automaton: &Automaton, resting: u32, thorough: bool) -> Self {
        let row = |state: u32| (0..=255).map(move |byte| automaton.blindly(state, byte));
        let leaving = (0..=255).zip(row(resting)).filter(|(_, with)| *with != resting);
        let first = leaving.map(|(byte, with)| Run { bytes: [byte; _], with, without: resting });
        let mut by_length = vec![Vec::new(), Vec::from_iter(first)];
        while let Some(runs) =
            by_length.last().filter(|_| thorough && by_length[1].len() <= MOST_RUNS && by_length.len() <= LONGEST_RUN)
            && runs.iter().all(|run| run.with.max(run.without) < automaton.stop)
        {
            let length = by_length.len();
            let longer = runs.iter().flat_map(|run| {
                let steps = (0..=255).zip(row(run.with).zip(row(run.without)));
                steps.filter(|(_, (with, without))| with != without || *with == OPAQUE).map(
                    |(byte, (with, without))| {
                        let mut bytes = run.bytes;
                        bytes[length - 1] = byte;
                        Run { bytes, with, without }
                    },
                )
            });
            match Vec::from_iter(longer.take(MOST_RUNS + 1)) {
                longer if longer.len() > MOST_RUNS => break,
                longer => by_length.push(longer),
            }
        }
        let (length, firsts) = (by_length.len() - 1, &by_length[1]);
        let runs = by_length[length].iter().map(|run| &run.bytes[..length]);
        let first = |index: usize| firsts.get(index).or(firsts.first()).map_or(0, |run| run.bytes[0]);
        match (length > 1).then(|| packed::Searcher::new(runs)).flatten() {
            Some(searcher) => Self::Runs(searcher, length),
            None if firsts.len() <= 3 => Self::Bytes([0, 1, 2].map(first)),
            None => Self::Never,
        }
    }

    /// How many leading bytes can be left out. A run that the end cuts short may still matter.
    #[inline]
    pub(super) fn skip(&self, bytes: &[u8]) -> Option<usize> {
        Some(match self {
            Self::Never => return None,
            &Self::Bytes([a, b, c]) => memchr::memchr3(a, b, c, bytes).unwrap_or(bytes.len()),
            Self::Runs(runs, length) => {
                runs.find(bytes).map_or((bytes.len() + 1).saturating_sub(*length), |found| found.start())
            }
        })
    }
}
