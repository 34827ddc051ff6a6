//! Counts the rows, and keeps the latest few. They become text only when they are shown.

use std::cell::RefCell;
use std::io;

use p4cep_io::frames::NAMES_REMEMBERED;
use p4cep_lang::plan::Plan;
use p4cep_runtime::output::{Printer, RowSink};
use serde::Serialize;

use crate::explain::printable;

const KEPT_ROWS: usize = 50;

#[derive(Clone, Serialize)]
pub(super) struct Row {
    /// Counted from 1.
    number: u64,
    stream: String,
    fields: Vec<(String, String)>,
}

#[derive(Clone, Default)]
struct Kept {
    output: usize,
    words: Vec<u64>,
    text: Option<Row>,
}

pub(super) struct Recent {
    printer: Printer,
    /// By output.
    pub counts: Vec<u64>,
    /// A ring, in which a row's place follows from its number.
    kept: Vec<Kept>,
    rows: u64,
    names: usize,
}

impl Recent {
    pub(super) fn new(plan: &Plan, printer: Printer) -> Self {
        Self { printer, counts: vec![0; plan.outputs.len()], kept: vec![Kept::default(); KEPT_ROWS], rows: 0, names: 0 }
    }

    /// The newest first.
    pub(super) fn latest(&mut self) -> Vec<Row> {
        let describe = |index: u64| {
            let Kept { output, words, text } = &mut self.kept[index as usize % KEPT_ROWS];
            let described = text.get_or_insert_with(|| {
                let (stream, fields) = self.printer.describe(*output, words);
                let fields = fields.iter().map(|(name, value)| (printable(name), printable(value))).collect();
                Row { number: index + 1, stream: printable(&stream), fields }
            });
            described.clone()
        };
        (0..self.rows).rev().take(KEPT_ROWS).map(describe).collect()
    }
}

pub(crate) struct Tap<'a>(pub(super) &'a RefCell<Recent>);

impl RowSink for Tap<'_> {
    fn row(&mut self, output: usize, words: &[u64]) {
        let recent = &mut *self.0.borrow_mut();
        recent.printer.row(output, words);
        let kept = &mut recent.kept[recent.rows as usize % KEPT_ROWS];
        (kept.output, kept.text) = (output, None);
        words.clone_into(&mut kept.words);
        recent.counts[output] += 1;
        recent.rows += 1;
    }

    fn host_name(&mut self, hash: u128, name: &[u8]) {
        let recent = &mut *self.0.borrow_mut();
        recent.names += 1;
        // Before the printer forgets the names in the rows that are kept.
        if recent.names.is_multiple_of(NAMES_REMEMBERED / 16) {
            recent.latest();
        }
        recent.printer.host_name(hash, name);
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.borrow_mut().printer.flush()
    }

    fn has_failed(&self) -> bool {
        self.0.borrow().printer.has_failed()
    }
}
