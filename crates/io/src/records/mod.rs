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
mod json;
mod names;
mod profile;
mod reader;
mod rows;
mod shape;
mod spellings;
mod table;
mod tight;
mod words;
mod wrapper;

pub use infer::{infer, infer_sample, infer_start};
pub use reader::Reader;
