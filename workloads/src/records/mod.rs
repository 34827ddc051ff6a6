//! Readers that turn CSV, TSV and JSON into fixed-width wire records.

mod layout;

pub use layout::{Column, Kind, record_bytes};
