//! Election ids, and what the switch says of them.
//!
//! A server that follows the specification remembers the highest id that it has seen, and has no primary until a client
//! comes with one as high. So whoever finds no primary starts a new term, above that id. Within a term, the rank decides.
//! BMv2 forgets a client's id when it leaves, and promotes the highest of the rest.

use super::proto::{Arbitration, Uint128};
use std::hash::{BuildHasher, RandomState};
use tonic::Code;

/// Tells our ids from those of other controllers.
const MARK: u32 = u32::from_be_bytes(*b"p4cp");

/// How much a process needs the packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Writer = 1,
    Visitor,
    Watcher,
}

/// From the highest bits: the term (56), the rank (8), the mark (32), and a random number (32).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ElectionId(pub u128);

impl ElectionId {
    /// For a client that only asks who is primary.
    pub(super) const NONE: Self = Self(0);

    pub(super) fn new(term: u64, rank: Rank) -> Self {
        let random = RandomState::new().hash_one(term) as u32;
        Self(u128::from(term) << 72 | (rank as u128) << 64 | u128::from(MARK) << 32 | u128::from(random))
    }

    pub(super) fn term(self) -> u64 {
        (self.0 >> 72) as u64
    }

    /// None if no id is higher by a term.
    pub(super) fn next_term(self) -> Option<u64> {
        (self.term() < Self(u128::MAX).term()).then(|| self.term() + 1)
    }

    /// None for another controller's id.
    pub(super) fn rank(self) -> Option<Rank> {
        let is_ours = (self.0 >> 32) as u32 == MARK;
        [Rank::Writer, Rank::Visitor, Rank::Watcher]
            .into_iter()
            .find(|&rank| is_ours && (self.0 >> 64) as u8 == rank as u8)
    }

    pub(super) fn message(self) -> Uint128 {
        Uint128 { high: (self.0 >> 64) as u64, low: self.0 as u64 }
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Standing {
    /// This client is primary.
    Ours(ElectionId),
    /// Another is.
    Primary(ElectionId),
    /// There is no primary, and this is the highest id so far.
    Vacant(ElectionId),
    /// The switch closed the stream, because another client has our id.
    Taken,
    /// With the reason.
    Ended(String),
}

impl Standing {
    pub(super) fn of(reply: &Arbitration, switch: &str) -> Self {
        let Uint128 { high, low } = reply.election_id.clone().unwrap_or_default();
        let (highest, status) =
            (ElectionId(u128::from(high) << 64 | u128::from(low)), reply.status.clone().unwrap_or_default());
        match Code::from_i32(status.code) {
            // BMv2 makes even a client with no id primary, if it is alone.
            Code::Ok if highest == ElectionId::NONE => Self::Vacant(highest),
            Code::Ok => Self::Ours(highest),
            Code::AlreadyExists => Self::Primary(highest),
            Code::NotFound => Self::Vacant(highest),
            code => {
                Self::Ended(format!("the switch at {switch} answered arbitration with {code:?}: {}", status.message))
            }
        }
    }
}
