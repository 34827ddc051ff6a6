//! The one way from a switch's report packets to reports with a meaning.

use p4cep_compiler::lower::{Lowered, Meaning};
use p4cep_ir::wire::reports::{Assembler, Header};

/// The meaning and the length in words of each kind of report.
#[derive(Clone)]
pub struct Kinds(Vec<(Meaning, usize)>);

impl Kinds {
    pub fn of(lowered: &Lowered) -> Self {
        Self(lowered.meanings.iter().zip(&lowered.switch.reports).map(|(&meaning, it)| (meaning, it.words())).collect())
    }

    /// Takes the first of some whole reports. Its first word is its kind, and its values follow.
    #[inline]
    pub fn split<'r>(&self, reports: &mut &'r [u64]) -> Option<(Meaning, &'r [u64])> {
        let (meaning, words) = self.0[*reports.first()? as usize];
        Some((meaning, reports.split_off(..words)?))
    }

    /// The meaning and the values of each of these whole reports.
    pub fn each<'r>(&self, mut reports: &'r [u64]) -> impl Iterator<Item = (Meaning, &'r [u64])> {
        std::iter::from_fn(move || self.split(&mut reports).map(|(meaning, report)| (meaning, &report[1..])))
    }
}

/// Follows the numbered words of one switch.
pub struct Decoder {
    assembler: Assembler,
    pub kinds: Kinds,
}

/// What one packet has brought.
pub struct Decoded {
    /// The reports that it completes.
    pub reports: Vec<u64>,
    /// The words that were lost before it.
    pub missing: u32,
    /// The number of the word after its last.
    pub next_word: u32,
}

impl Decoder {
    /// With no `first_word`, it starts at whichever word comes first.
    pub fn new(lowered: &Lowered, first_word: Option<u32>) -> Self {
        let assembler = Assembler::new(&lowered.switch, p4cep_compiler::emit::words(lowered), first_word);
        Self { assembler, kinds: Kinds::of(lowered) }
    }

    pub fn take(&mut self, header: Header, frame: &[u8]) -> Decoded {
        let mut reports = Vec::new();
        let missing = self.assembler.take(header, frame, &mut reports);
        Decoded { reports, missing, next_word: self.assembler.due().unwrap_or(header.first_word) }
    }
}
