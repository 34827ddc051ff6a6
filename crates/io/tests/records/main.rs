//! The record readers, through their public interface.

mod agreement;
mod formats;
mod inference;
mod values;

use std::io::{self, Read};

use p4cep_io::records::Reader;
use p4cep_io::source::{Next, Source};
use p4cep_ir::record::{Column, Kind};

const PRICE: Kind = Kind::Number { scale: 4, min: -999_999_999_999, max: 999_999_999_999 };
const COUNT: Kind = Kind::Number { scale: 0, min: 0, max: u32::MAX as i128 };
const SYMBOL: Kind = Kind::Text { bytes: 8 };

fn columns(list: &[(&str, Kind)]) -> Vec<Column> {
    list.iter().map(|&(name, kind)| Column::new(name, kind)).collect()
}

/// Gives at most `step` bytes a read. If it is live, reading past the end is a failure.
struct Pipe {
    bytes: io::Cursor<Vec<u8>>,
    step: usize,
    live: bool,
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let capacity = buffer.len().min(self.step);
        let count = self.bytes.read(&mut buffer[..capacity])?;
        assert!(count > 0 || !self.live, "read from a pipe that had nothing more to give");
        Ok(count)
    }
}

fn pipe(input: impl AsRef<[u8]>, step: usize, live: bool) -> Source {
    Source::new("in", Pipe { bytes: io::Cursor::new(input.as_ref().into()), step, live }).unwrap()
}

fn file(input: impl AsRef<[u8]>) -> Source {
    pipe(input, usize::MAX, false)
}

fn show(columns: &[Column], mut record: &[u8]) -> String {
    let show_field = |column: &Column| {
        let Some(bytes) = column.take(&mut record) else { return "null".into() };
        let number = |start: i128| bytes.iter().fold(start, |value, &byte| value << 8 | i128::from(byte));
        match column.kind.exact() {
            Kind::Timestamp => jiff::Timestamp::from_nanosecond(number(0)).unwrap().to_string(),
            Kind::Number { min, .. } => number(-i128::from(min < 0 && bytes[0] >= 0x80)).to_string(),
            Kind::Text { .. } => str::from_utf8(bytes).unwrap().trim_end_matches('\0').into(),
            Kind::Bool => bytes[0].to_string(),
            Kind::Address => format!("{}:{:x}", bytes[0], number(0)),
            other => unreachable!("{other:?} is not exact"),
        }
    };
    columns.iter().map(show_field).collect::<Vec<_>>().join("|")
}

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    rows: Vec<String>,
    lines: Vec<u64>,
    /// The first, whether or not reading went on.
    error: String,
    skipped: usize,
}

fn read(source: Source, columns: &[Column]) -> Outcome {
    let (mut outcome, mut first) = (Outcome::default(), None);
    let result = Reader::new(source, columns).and_then(|mut reader| {
        loop {
            let mut record = vec![0xaa; reader.record_bytes()];
            let next = match reader.next(&mut record) {
                Err(error) if error.skipped => {
                    outcome.skipped += 1;
                    first.get_or_insert(error);
                    continue;
                }
                next => next?,
            };
            match next {
                Next::Item(()) => {
                    outcome.rows.push(show(columns, &record));
                    outcome.lines.push(reader.line());
                }
                Next::Waiting => {}
                Next::End => return Ok(()),
            }
        }
    });
    outcome.error = first.or(result.err()).map(|error| error.to_string()).unwrap_or_default();
    outcome
}
