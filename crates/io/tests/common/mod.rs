use std::io::{self, Cursor, Read};

use p4cep_io::source::Source;

/// Gives at most `step` bytes a read, as a pipe may.
struct Trickle {
    bytes: Cursor<Vec<u8>>,
    step: usize,
}

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.by_ref().take(self.step as u64).read(buffer)
    }
}

pub fn source(bytes: &[u8], step: usize) -> Source {
    Source::new("input", Trickle { bytes: Cursor::new(bytes.to_vec()), step }).unwrap()
}

/// Overwrites a few bytes with ones from `alphabet`.
pub fn damage(bytes: &[u8], alphabet: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut damaged = bytes.to_vec();
    for _ in 0..random.u32(1..4) {
        damaged[random.usize(..bytes.len())] = *random.choice(alphabet).unwrap();
    }
    damaged
}
