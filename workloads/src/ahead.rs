//! Reads on a thread of its own: compressed input, which cannot be read in parts, and pipes, which may fall silent.

use std::io::{self, Cursor, Read};

use crossbeam_channel::{Receiver, RecvTimeoutError, Select, bounded};

use crate::interrupt;
use crate::unpack::Bytes;

const PIECE_BYTES: usize = 256 << 10;
const PIECES_AHEAD: usize = 8;

pub struct Ahead {
    pieces: Receiver<io::Result<Vec<u8>>>,
    piece: Cursor<Vec<u8>>,
    has_ended: bool,
    /// After an interrupt: how many more pieces are taken of those that had been written by then.
    last_pieces: usize,
}

impl Ahead {
    /// The thread ends with the input, at its first error, or at its next read once the result is dropped.
    pub fn start(open: impl FnOnce() -> io::Result<Bytes> + Send + 'static) -> Self {
        let (sender, pieces) = bounded(PIECES_AHEAD);
        std::thread::spawn(move || {
            let mut reader = match open() {
                Ok(reader) => reader,
                Err(error) => return drop(sender.send(Err(error))),
            };
            let mut room = vec![0; PIECE_BYTES];
            loop {
                let piece = reader.read(&mut room).map(|count| room[..count].to_vec());
                let is_last =
                    piece.as_ref().map_or_else(|error| error.kind() != io::ErrorKind::Interrupted, Vec::is_empty);
                if sender.send(piece).is_err() || is_last {
                    break;
                }
            }
        });
        Self { pieces, piece: Cursor::default(), has_ended: false, last_pieces: 2 * PIECES_AHEAD }
    }

    fn is_spent(&self) -> bool {
        self.piece.position() == self.piece.get_ref().len() as u64 && !self.has_ended
    }

    /// Whether a read would return at once.
    pub fn is_ready(&self) -> bool {
        !self.is_spent() || !self.pieces.is_empty() || interrupt::came()
    }

    pub fn watch<'a>(&'a self, select: &mut Select<'a>) {
        select.recv(&self.pieces);
    }

    fn take(&mut self, piece: Option<io::Result<Vec<u8>>>) -> io::Result<()> {
        self.piece = Cursor::new(piece.transpose()?.unwrap_or_default());
        self.has_ended = self.piece.get_ref().is_empty();
        Ok(())
    }

    /// As [`Read::read`], but an interrupt ends the input.
    pub fn read_until_interrupted(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.is_spent() {
            let is_ending = interrupt::came();
            match self.pieces.recv_timeout(interrupt::POLL) {
                Err(RecvTimeoutError::Timeout) if !is_ending => {}
                piece => {
                    self.last_pieces -= usize::from(is_ending);
                    self.take(piece.ok().filter(|_| self.last_pieces > 0))?;
                }
            }
        }
        self.piece.read(buffer)
    }
}

impl Read for Ahead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_spent() {
            self.take(self.pieces.recv().ok())?;
        }
        self.piece.read(buffer)
    }
}

pub fn read_ahead(reader: Bytes) -> Bytes {
    if crate::crew::threads() == 1 { reader } else { Box::new(Ahead::start(|| Ok(reader))) }
}
