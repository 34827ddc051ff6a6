//! The state that generated code reads and writes.

use super::maps::SlotMap;
use super::{Error, Sink};
use crate::pipeline::{Pipeline, Statement, limbs};

/// Reports are handed on once they take this many words, which keeps them in the cache.
const BATCH_WORDS: usize = 2048;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A few keys touch every page of a register with such cells. Narrower ones were measured to be slower on huge pages.
const WIDE_CELL_WORDS: usize = 8;

/// The code loads `base` and `size` from here, because the host's registers move as they grow.
#[repr(C)]
pub struct Cells {
    pub base: *mut u64,
    pub size: u64,
    /// Words for each cell.
    pub stride: usize,
    pub words: Vec<u64>,
    name: String,
}

impl Cells {
    pub fn cell(&mut self, index: usize) -> Option<&mut [u64]> {
        self.words.get_mut(index * self.stride..(index + 1) * self.stride)
    }

    pub fn read(&self, index: usize) -> &[u64] {
        &self.words[index * self.stride..][..self.stride]
    }

    /// False if there is no memory.
    pub fn grow(&mut self, size: u64) -> bool {
        let words = size as usize * self.stride;
        if size > u32::MAX.into() || self.words.try_reserve_exact(words - self.words.len()).is_err() {
            return false;
        }
        self.words.resize(words, 0);
        (self.base, self.size) = (self.words.as_mut_ptr(), size);
        true
    }
}

pub struct Memory {
    pub registers: Vec<Cells>,
    pub counters: Vec<Vec<u64>>,
    pub maps: Vec<SlotMap>,
    /// What the fields of a header that was not extracted read.
    pub zeros: Vec<u8>,
    reports: Vec<u64>,
    /// Where the next report goes, and the address past which they must be handed on.
    pub cursor: *mut u64,
    pub full: *mut u64,
    pub out_of_memory: bool,
    /// On a chip: 1 if the frame comes from the port that loops back.
    pub came_round: u64,
    /// The most bytes that the parser reads past a frame's end.
    pub overrun: usize,
}

impl Memory {
    pub fn new(pipeline: &Pipeline) -> Result<Self, Error> {
        let cells = |register: &crate::pipeline::Register| {
            let (stride, name) = (limbs(register.width), register.name.clone());
            // Zeroed pages cost nothing until they are touched.
            let mut words = bytemuck::allocation::try_zeroed_vec(register.size as usize * stride)
                .map_err(|()| Error::Memory(name.clone()))?;
            if stride >= WIDE_CELL_WORDS {
                prefer_huge_pages(&mut words);
            }
            Ok(Cells { base: words.as_mut_ptr(), size: register.size, stride, words, name })
        };
        let mut reports = vec![0; BATCH_WORDS + words_per_pass(pipeline, &pipeline.body)];
        Ok(Self {
            registers: pipeline.registers.iter().map(cells).collect::<Result<_, _>>()?,
            counters: pipeline.counters.iter().map(|counter| vec![0; counter.size]).collect(),
            maps: pipeline.maps.iter().cloned().map(SlotMap::new).collect(),
            zeros: vec![
                0;
                pipeline.headers.iter().map(|header| header.bytes as usize * header.elements).max().unwrap_or(0)
            ],
            cursor: reports.as_mut_ptr(),
            full: reports.as_mut_ptr().wrapping_add(BATCH_WORDS),
            reports,
            out_of_memory: false,
            came_round: 0,
            overrun: super::overrun::longest(pipeline),
        })
    }

    #[inline]
    pub fn drain(&mut self, sink: &mut Sink) {
        let start = self.reports.as_mut_ptr();
        let words = (std::mem::replace(&mut self.cursor, start).addr() - start.addr()) / 8;
        if words > 0 {
            sink(&self.reports[..words]);
        }
    }

    pub fn failure(&self, register: usize) -> Error {
        let name = self.registers.get(register).map_or("of a counter".into(), |cells| cells.name.clone());
        if self.out_of_memory { Error::Memory(name) } else { Error::Index(name) }
    }
}

/// Each small page costs two faults. A large register may stay sparse, and keeps them.
fn prefer_huge_pages(words: &mut [u64]) {
    let (start, bytes) = (words.as_mut_ptr().cast::<u8>(), size_of_val(words));
    let skipped = start.align_offset(HUGE_PAGE_BYTES);
    if (skipped + HUGE_PAGE_BYTES..=16 * HUGE_PAGE_BYTES).contains(&bytes) {
        // SAFETY: the range lies in `words`, and the advice changes none of its bytes.
        unsafe { libc::madvise(start.add(skipped).cast(), bytes - skipped, libc::MADV_HUGEPAGE) };
    }
}

fn words_per_pass(pipeline: &Pipeline, statements: &[Statement]) -> usize {
    let words = |statement: &Statement| match statement {
        Statement::Report(report, _) => pipeline.reports[*report].words(),
        Statement::Call(routine) => words_per_pass(pipeline, &pipeline.routines[*routine].body),
        Statement::Each(stack, routine) => {
            pipeline.headers[*stack].elements * words_per_pass(pipeline, &pipeline.routines[*routine].body)
        }
        other => other.blocks().into_iter().map(|block| words_per_pass(pipeline, block)).sum(),
    };
    statements.iter().map(words).sum()
}

/// Called by generated code, between passes.
pub unsafe extern "C" fn overflowing(memory: *mut Memory, sink: *mut &mut Sink) -> u64 {
    // SAFETY: the code passes its own memory, which it does not touch during the call, and the sink of `Switch::run`.
    unsafe { (*memory).drain(*sink) };
    0
}
