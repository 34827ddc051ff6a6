//! The five kinds of answer, as JSON Lines and as the benchmark's own rows.

use std::fmt;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::trace::write_row;

/// The name and the deadline in seconds of each of the benchmark's answer types, 0 to 4.
pub const TYPES: [(&str, f64); 5] =
    [("toll", 5.0), ("accident", 5.0), ("balance", 5.0), ("expenditure", 10.0), ("travel", 30.0)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "_stream", rename_all = "lowercase")]
pub enum Answer {
    Toll { time: i64, vid: i64, lav: i64, toll: i64 },
    Accident { time: i64, vid: i64, xway: i64, dir: i64, seg: i64 },
    Balance { time: i64, qid: i64, balance: i64 },
    Expenditure { time: i64, qid: i64, spent: i64 },
    Travel { time: i64, qid: i64, seconds: i64, toll: i64 },
}

/// What an answer is an answer to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Question {
    pub time: i64,
    /// An index into `TYPES`.
    pub kind: usize,
    /// The vehicle or the request.
    pub id: i64,
}

impl Answer {
    pub fn question(&self) -> Question {
        let (kind, time, id) = match *self {
            Self::Toll { time, vid, .. } => (0, time, vid),
            Self::Accident { time, vid, .. } => (1, time, vid),
            Self::Balance { time, qid, .. } => (2, time, qid),
            Self::Expenditure { time, qid, .. } => (3, time, qid),
            Self::Travel { time, qid, .. } => (4, time, qid),
        };
        Question { time, kind, id }
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        out.write_all(b"\n")
    }

    pub fn write_benchmark_row(&self, emit: i64, out: &mut impl Write) -> io::Result<()> {
        match *self {
            Self::Toll { time, vid, lav, toll } => write_row(out, &[0, vid, time, emit, lav, toll]),
            Self::Accident { time, vid, xway, dir, seg } => write_row(out, &[1, time, emit, xway, seg, dir, vid]),
            // A balance is up to date, so the time for which it holds is that of the request.
            Self::Balance { time, qid, balance } => write_row(out, &[2, time, emit, time, qid, balance]),
            Self::Expenditure { time, qid, spent } => write_row(out, &[3, time, emit, qid, spent]),
            Self::Travel { time, qid, seconds, toll } => write_row(out, &[4, time, emit, qid, seconds, toll]),
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
