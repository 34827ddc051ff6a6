//! A register whose memory follows the cells that are not zero.
//!
//! A window takes a ring of cells for each key, and most keys of a real input use few of them.

use foldhash::HashMap;

/// Neighbours in a ring or a tree share a page, which saves look-ups and entries.
const PAGE_CELLS: usize = 4;

pub(crate) struct Sparse {
    /// Words for each cell.
    stride: usize,
    /// By page number: where the page starts in `words`. The page at 0 stays zero, and stands for all others.
    pages: HashMap<u32, u32>,
    words: Vec<u64>,
    free: Vec<u32>,
}

impl Sparse {
    pub(crate) fn new(stride: usize) -> Self {
        Self { stride, pages: HashMap::default(), words: vec![0; PAGE_CELLS * stride], free: Vec::new() }
    }

    fn cell_in(&mut self, place: u32, index: usize) -> &mut [u64] {
        &mut self.words[(place as usize * PAGE_CELLS + index % PAGE_CELLS) * self.stride..][..self.stride]
    }

    fn place(&self, index: usize) -> u32 {
        self.pages.get(&((index / PAGE_CELLS) as u32)).copied().unwrap_or(0)
    }

    /// Only zeros may be written to it.
    pub(crate) fn read(&mut self, index: usize) -> &mut [u64] {
        self.cell_in(self.place(index), index)
    }

    /// None if there is no memory.
    pub(crate) fn write(&mut self, index: usize) -> Option<&mut [u64]> {
        let place = match self.place(index) {
            0 => self.add_page(index)?,
            place => place,
        };
        Some(self.cell_in(place, index))
    }

    fn add_page(&mut self, index: usize) -> Option<u32> {
        let page_words = PAGE_CELLS * self.stride;
        self.pages.try_reserve(1).ok()?;
        self.words.try_reserve(page_words).ok()?;
        let place = self.free.pop().unwrap_or_else(|| {
            self.words.resize(self.words.len() + page_words, 0);
            (self.words.len() / page_words - 1) as u32
        });
        self.pages.insert((index / PAGE_CELLS) as u32, place);
        Some(place)
    }

    pub(crate) fn clear(&mut self, index: usize) {
        let (place, page_words) = (self.place(index), PAGE_CELLS * self.stride);
        self.cell_in(place, index).fill(0);
        if place != 0 && self.words[place as usize * page_words..][..page_words].iter().all(|&word| word == 0) {
            self.pages.remove(&((index / PAGE_CELLS) as u32));
            self.free.push(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_like_an_array_and_reuses_what_is_cleared() {
        let (mut sparse, mut dense, mut rng) = (Sparse::new(2), vec![[0; 2]; 200], fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            let index = rng.usize(..dense.len());
            assert_eq!(sparse.read(index), dense[index]);
            dense[index] = if rng.u8(..4) == 0 { [rng.u64(..), rng.u64(..)] } else { [0; 2] };
            match dense[index] {
                [0, 0] => sparse.clear(index),
                value => sparse.write(index).unwrap().copy_from_slice(&value),
            }
        }
        assert!(sparse.words.len() <= 2 * (dense.len() + PAGE_CELLS));
        (0..dense.len()).for_each(|index| sparse.clear(index));
        assert!(sparse.pages.is_empty());
    }
}
