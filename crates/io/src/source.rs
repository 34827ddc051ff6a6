//! A file or standard input as a window of bytes that readers parse in place.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;

use crate::ahead::{Ahead, read_ahead};
use crate::file::{self, FileAt, Watcher};
use crate::interrupt;
use crate::unpack::{Bytes, unpacked};

/// The longest line, record or capture block.
pub const MAX_ITEM_BYTES: usize = 16 << 20;
/// Small enough to stay in the second-level cache between the read and the parse.
const READ_BYTES: usize = 128 << 10;
pub use p4cep_ir::NANOS_PER_SECOND;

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

enum Supply {
    Direct(Bytes),
    Pipe(Ahead),
}

pub struct Source {
    name: String,
    supply: Supply,
    /// The file from its first byte of text or data, if it can be read at any place.
    plain: Option<FileAt>,
    origin: Option<FileAt>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    position: u64,
    ended: bool,
    interrupted: bool,
    wait_announced: bool,
}

/// A regular file as it was when it was opened, to be read again.
#[derive(Clone)]
pub struct Origin {
    name: String,
    file: FileAt,
}

impl Origin {
    pub fn open(&self) -> Result<Source, InputError> {
        let (plain, origin) = (self.file.plain(), Some(self.file.clone()));
        Ok(Source { plain, origin, ..Source::new(&self.name, self.file.clone())? })
    }
}

/// Returns when one of these pipes may have more to read, or after a short while.
pub fn wait_for_any<'a>(sources: impl Iterator<Item = &'a Source>) {
    let mut select = crossbeam_channel::Select::new();
    for source in sources {
        if let Supply::Pipe(pipe) = &source.supply {
            pipe.watch(&mut select);
        }
    }
    let _ = select.ready_timeout(interrupt::POLL);
}

impl Source {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, InputError> {
        Self::open_watched(path, None)
    }

    /// `watcher` hears how many bytes each read of a regular file has brought.
    pub fn open_watched(path: &Path, watcher: Option<Watcher>) -> Result<Self, InputError> {
        let is_standard = path == Path::new("-");
        let name = if is_standard { "standard input".into() } else { path.display().to_string() };
        if !file::is_regular(path) && (is_standard || path.exists() && !path.is_dir()) {
            let path = path.to_owned();
            return Ok(Self::pipe(&name, move || file::open_pipe(&path)));
        }
        let file = file::open(path).and_then(|file| FileAt::new(file, watcher));
        Origin { file: file.map_err(|error| InputError::new(&name, error))?, name }.open()
    }

    /// Unpacks gzip, zstd, xz and bzip2, and decodes text that starts with a byte-order mark.
    pub fn new(name: &str, reader: impl Read + Send + 'static) -> Result<Self, InputError> {
        let reader = unpacked(Box::new(reader), read_ahead).map_err(|error| InputError::new(name, error))?;
        Ok(Self::at(name, Supply::Direct(reader), 0))
    }

    /// The same for bytes that may be long in coming. They are opened and read on another thread.
    pub fn pipe<R: Read + Send + 'static>(name: &str, open: impl FnOnce() -> io::Result<R> + Send + 'static) -> Self {
        Self::at(name, Supply::Pipe(Ahead::start(|| unpacked(Box::new(open()?), |bytes| bytes))), 0)
    }

    fn at(name: &str, supply: Supply, position: u64) -> Self {
        let (name, buffer, [ended, interrupted, wait_announced]) = (name.into(), Vec::new(), [false; 3]);
        let (plain, origin) = (None, None);
        Self { name, supply, plain, origin, buffer, start: 0, end: 0, position, ended, interrupted, wait_announced }
    }

    /// None for a pipe.
    pub fn origin(&self) -> Option<Origin> {
        Some(Origin { name: self.name.clone(), file: self.origin.clone()? })
    }

    /// Whether [`Self::fill`] would return at once.
    pub fn is_ready(&self) -> bool {
        !matches!(&self.supply, Supply::Pipe(pipe) if !self.ended && !pipe.is_ready())
    }

    /// Whether an interrupt has ended this pipe inside a line. Half a line may look whole, as a number does that lacks
    /// its last digit.
    #[inline]
    pub fn was_interrupted(&self) -> bool {
        self.interrupted
    }

    /// The length of an input that [`Self::part`] can be taken of: a file that is neither packed nor UTF-16.
    pub fn divisible_length(&self) -> Option<u64> {
        self.plain.as_ref()?.length()
    }

    /// The same input from a position on, of which about `length` bytes will be read.
    pub(crate) fn part(&self, position: u64, length: u64) -> Self {
        let rest = self.plain.as_ref().expect("only a plain file is divided").part(position, length);
        let (plain, origin) = (self.plain.clone(), self.origin.clone());
        Self { plain, origin, ..Self::at(&self.name, Supply::Direct(Box::new(rest)), position) }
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
            let read = match &mut self.supply {
                Supply::Direct(reader) => reader.read(&mut self.buffer[self.end..]),
                Supply::Pipe(pipe) => pipe.read_until_interrupted(&mut self.buffer[self.end..]),
            };
            match read {
                Ok(count) => break count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    let is_cut = error.kind() == io::ErrorKind::UnexpectedEof;
                    let cause = if is_cut { "the compressed data is cut short".into() } else { error.to_string() };
                    return Err(self.error(format!("byte {}: {cause}", self.position + self.end as u64)));
                }
            }
        };
        self.end += count;
        self.ended = count == 0;
        let is_inside_line = self.available().last().is_some_and(|last| !b"\r\n".contains(last));
        if self.ended && is_inside_line && matches!(self.supply, Supply::Pipe(_)) {
            // Ctrl-C also ends the program that writes the pipe, and that end may be seen first.
            interrupt::sleep(interrupt::POLL);
            self.interrupted = interrupt::came();
        }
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
