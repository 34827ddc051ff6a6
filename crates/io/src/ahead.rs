//! Reads on a thread of its own: compressed input, which cannot be read in parts, and pipes, which may fall silent.

use std::io::{self, Read};

use crossbeam_channel::{Receiver, RecvTimeoutError, Select, Sender, bounded, unbounded};

use crate::interrupt;
use crate::unpack::Bytes;

const PIECE_BYTES: usize = 256 << 10;
const PIECES_AHEAD: usize = 8;

/// Memory, and how much of it has been read into.
type Piece = (Vec<u8>, usize);

pub(crate) struct Ahead {
    pieces: Receiver<io::Result<Piece>>,
    /// Gives memory back to the thread.
    spent: Sender<Vec<u8>>,
    piece: Piece,
    taken: usize,
    has_ended: bool,
    /// After an interrupt: how many more pieces are taken of those that had been written by then.
    last_pieces: usize,
}

impl Ahead {
    /// The thread ends with the input, at its first error, or at its next read once the result is dropped.
    pub(crate) fn start(open: impl FnOnce() -> io::Result<Bytes> + Send + 'static) -> Self {
        let ((sender, pieces), (spent, spare)) = (bounded(PIECES_AHEAD), unbounded::<Vec<u8>>());
        std::thread::spawn(move || {
            let mut reader = match open() {
                Ok(reader) => reader,
                Err(error) => return drop(sender.send(Err(error))),
            };
            loop {
                let mut capacity =
                    spare.try_iter().find(|capacity| !capacity.is_empty()).unwrap_or_else(|| vec![0; PIECE_BYTES]);
                let read = reader.read(&mut capacity);
                let is_last =
                    read.as_ref().map_or_else(|error| error.kind() != io::ErrorKind::Interrupted, |&count| count == 0);
                if sender.send(read.map(|count| (capacity, count))).is_err() || is_last {
                    break;
                }
            }
        });
        Self { pieces, spent, piece: Piece::default(), taken: 0, has_ended: false, last_pieces: 2 * PIECES_AHEAD }
    }

    fn is_spent(&self) -> bool {
        self.taken == self.piece.1 && !self.has_ended
    }

    /// Whether a read would return at once.
    pub(crate) fn is_ready(&self) -> bool {
        !self.is_spent() || !self.pieces.is_empty() || interrupt::came()
    }

    pub(crate) fn watch<'a>(&'a self, select: &mut Select<'a>) {
        select.recv(&self.pieces);
    }

    fn take(&mut self, piece: Option<io::Result<Piece>>) -> io::Result<()> {
        let (capacity, _) = std::mem::replace(&mut self.piece, piece.transpose()?.unwrap_or_default());
        (self.taken, self.has_ended) = (0, self.piece.1 == 0);
        // The thread may have ended.
        let _ = self.spent.send(capacity);
        Ok(())
    }

    fn copy(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.piece.0[self.taken..self.piece.1]).read(buffer).inspect(|count| self.taken += count)
    }

    /// As [`Read::read`], but an interrupt ends the input.
    pub(crate) fn read_until_interrupted(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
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
        self.copy(buffer)
    }
}

impl Read for Ahead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_spent() {
            self.take(self.pieces.recv().ok())?;
        }
        self.copy(buffer)
    }
}

pub(crate) fn read_ahead(reader: Bytes) -> Bytes {
    if crate::thread_pool::threads() == 1 { reader } else { Box::new(Ahead::start(|| Ok(reader))) }
}
