//! A file or standard input as a window of bytes that readers parse in place.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::ahead::read_ahead;
use crate::file::{FileAt, Watcher};

/// The longest line, record or capture block.
pub const MAX_ITEM_BYTES: usize = 16 << 20;
/// Small enough to stay in the second-level cache between the read and the parse.
const READ_BYTES: usize = 128 << 10;
/// Times are nanoseconds since 1970 in UTC, below 2^63.
pub const NANOS_PER_SECOND: u64 = 1_000_000_000;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Bad input, with the file and the place in it.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {message}")]
pub struct InputError {
    pub file: String,
    pub message: String,
    /// Only one item was bad. The reader has stepped over it, and its next call goes on from there.
    pub skipped: bool,
}

impl InputError {
    /// An error after which nothing more can be read.
    pub fn new(file: &str, message: impl Display) -> Self {
        Self { file: file.into(), message: message.to_string(), skipped: false }
    }

    /// The same error, for an item that the reader has stepped over.
    pub fn skipped(self) -> Self {
        Self { skipped: true, ..self }
    }
}

/// What a reader has to offer.
#[derive(Debug, PartialEq)]
pub enum Next<T> {
    Item(T),
    /// The next call may block, so this is the moment to flush results.
    Waiting,
    End,
}

impl<T> Next<T> {
    #[inline(always)]
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Next<U> {
        match self {
            Self::Item(item) => Next::Item(change(item)),
            Self::Waiting => Next::Waiting,
            Self::End => Next::End,
        }
    }
}

pub struct Source {
    name: String,
    reader: Box<dyn Read + Send>,
    /// The file from its first byte of text or data, if it can be read at any place.
    plain: Option<FileAt>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    position: u64,
    ended: bool,
    wait_announced: bool,
}

impl Source {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, InputError> {
        Self::open_watched(path, None)
    }

    /// `watcher` hears how many bytes each read of a regular file has brought.
    pub fn open_watched(path: &Path, watcher: Option<Watcher>) -> Result<Self, InputError> {
        if path == Path::new("-") {
            return Self::new("standard input", io::stdin());
        }
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| InputError::new(&name, error))?;
        if !path.is_file() {
            return Self::new(&name, file);
        }
        let file = FileAt::new(file, watcher);
        Ok(Self { plain: file.plain(), ..Self::new(&name, file)? })
    }

    /// Unpacks gzip, and decodes text that starts with a byte-order mark.
    pub fn new(name: &str, mut reader: impl Read + Send + 'static) -> Result<Self, InputError> {
        let mut magic = Vec::new();
        let peeked = reader.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic);
        peeked.map_err(|error| InputError::new(name, error))?;
        let packed = magic == GZIP_MAGIC;
        let whole = Cursor::new(magic).chain(reader);
        let plain: Box<dyn Read + Send> = if packed { read_ahead(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        let reader = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain));
        Ok(Self::at(name, reader, 0))
    }

    fn at(name: &str, reader: Box<dyn Read + Send>, position: u64) -> Self {
        let (name, buffer) = (name.into(), Vec::new());
        Self { name, reader, plain: None, buffer, start: 0, end: 0, position, ended: false, wait_announced: false }
    }

    /// The length of an input that [`Self::part`] can be taken of: a file that is neither packed nor UTF-16.
    pub fn divisible_length(&self) -> Option<u64> {
        self.plain.as_ref()?.length()
    }

    /// The same input from a position on, of which about `length` bytes will be read.
    pub(crate) fn part(&self, position: u64, length: u64) -> Self {
        let rest = self.plain.as_ref().expect("only a plain file is divided").part(position, length);
        Self { plain: self.plain.clone(), ..Self::at(&self.name, Box::new(rest), position) }
    }

    /// Steps to the first place that `find` sees in the next bytes of a part.
    pub(crate) fn skip_to(&mut self, find: impl FnOnce(&[u8]) -> Option<usize>) -> Option<()> {
        if self.available().is_empty() {
            self.fill().ok()?;
        }
        let count = find(self.available())?;
        self.consume(count);
        Some(())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The bytes read and not yet consumed.
    #[inline]
    pub fn available(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Steps over `count` available bytes and lends them.
    #[inline]
    pub fn consume(&mut self, count: usize) -> &[u8] {
        let taken = &self.buffer[self.start..self.end][..count];
        self.start += count;
        self.position += count as u64;
        taken
    }

    /// Like [`Self::consume`], and lends the name too, for errors found while the bytes are on loan.
    #[inline]
    pub fn consume_named(&mut self, count: usize) -> (&[u8], &str) {
        self.consume(count);
        (&self.buffer[self.start - count..self.start], &self.name)
    }

    /// The offset of the first available byte, counted after unpacking.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether the available bytes are the last.
    pub fn ended(&self) -> bool {
        self.ended
    }

    /// Reads once more, keeping the available bytes. False at the end of the input.
    pub fn fill(&mut self) -> Result<bool, InputError> {
        if self.ended {
            return Ok(false);
        }
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        if self.end >= MAX_ITEM_BYTES {
            let limit = MAX_ITEM_BYTES >> 20;
            return Err(self.error(format!("byte {}: a line or record is longer than {limit} MiB", self.position)));
        }
        if self.end * 2 >= self.buffer.len() {
            self.buffer.resize(READ_BYTES.max(self.buffer.len() * 2), 0);
        }
        let count = loop {
            match self.reader.read(&mut self.buffer[self.end..]) {
                Ok(count) => break count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.error(format!("byte {}: {error}", self.position + self.end as u64))),
            }
        };
        self.end += count;
        self.ended = count == 0;
        Ok(!self.ended)
    }

    /// Alternates: false means that the reader owes its caller a [`Next::Waiting`], and the call after that reads.
    pub fn fill_after_waiting(&mut self) -> Result<bool, InputError> {
        self.wait_announced = !self.wait_announced;
        if !self.wait_announced {
            self.fill()?;
        }
        Ok(!self.wait_announced)
    }

    pub fn error(&self, message: impl Display) -> InputError {
        InputError::new(&self.name, message)
    }
}
