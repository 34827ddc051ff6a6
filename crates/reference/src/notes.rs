//! What the evaluator tells someone who follows it.

use p4cep_lang::plan::{Int, OperatorId, Pattern, StoreId, StreamId};

use super::Row;

pub enum Note<'a> {
    /// The predicates that a segment satisfies, each after the end of its match. The first one wins.
    Classified {
        row: &'a Row,
        payload: &'a [u8],
        satisfied: &'a [(usize, usize)],
    },
    /// A filter has dropped the row.
    Dropped {
        operator: OperatorId,
        row: &'a Row,
    },
    /// The key has come back after its state timed out.
    Forgotten {
        store: StoreId,
        key: &'a Row,
    },
    /// The pattern's `WHERE` hides the event.
    Hidden {
        pattern: &'a Pattern,
        row: &'a Row,
    },
    Stepped {
        pattern: &'a Pattern,
        row: &'a Row,
        now: Int,
        matched: bool,
    },
}

pub trait Observer {
    /// Called for each input. One that is not wanted only moves the clock.
    fn wants(&self, stream: StreamId, row: &Row) -> bool;

    fn note(&self, note: Note);
}
