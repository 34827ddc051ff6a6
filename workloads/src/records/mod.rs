//! Readers that turn CSV, TSV and JSON into fixed-width wire records.
//!
//! `head` tells the format and finds the header, `rows` cuts the input into cells, and `field` encodes them.
//! Rows of the common shape skip all that and are parsed in place by `tight`.

mod convention;
mod csv;
mod extent;
mod field;
mod head;
mod infer;
mod inferred;
mod json;
mod layout;
mod names;
mod number;
mod profile;
mod reader;
mod rows;
mod shape;
mod spellings;
mod stand_in;
mod table;
mod tight;
mod time;
mod words;
mod wrapper;

pub use infer::{infer, infer_sample, infer_start};
pub use inferred::{Findings, Inferred};
pub use layout::{Column, Kind, record_bytes};
pub use names::same_name;
pub use reader::Reader;
pub use stand_in::{SUFFIX_BYTES, StandIns, split_stand_in};

/// Reads one time, in any spelling that leaves no doubt, as nanoseconds since 1970 UTC.
pub fn parse_time(text: &str) -> Result<i128, String> {
    match time::readings(text.trim()) {
        [Some(a), Some(b)] if a != b => Err(format!("`{text}` may have the day or the month first")),
        [Some(time), _] | [_, Some(time)] => Ok(time),
        _ => Err(format!("`{text}` is not a time")),
    }
}
