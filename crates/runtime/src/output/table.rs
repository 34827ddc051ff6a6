//! Rows in aligned columns, for a terminal.

use p4cep_lang::plan::{Number, Type};
use unicode_width::UnicodeWidthStr;

use super::Format;
use super::shape::Shape;
use super::values::{Formatter, write_text};

/// Rows are held back, so that those with the same fields stand together, until there are this many.
const HELD_ROWS: usize = 10_000;

/// Cells end to end, each with its end and its width on the screen.
#[derive(Default)]
struct Cells {
    text: Vec<u8>,
    ends: Vec<(usize, usize)>,
}

struct Section {
    heading: Cells,
    widths: Vec<usize>,
    right_aligned: Vec<bool>,
    rows: Cells,
}

#[derive(Default)]
pub(super) struct AlignedText {
    sections: Vec<Section>,
    /// By output. Those with the same headings share one.
    section_of: Vec<Option<usize>>,
    held: usize,
    /// The section whose heading was written last, with its widths then.
    current: Option<(usize, Vec<usize>)>,
}

impl Cells {
    /// Gives the cell's width.
    #[inline]
    fn add(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.text.len();
        write(&mut self.text);
        let cell = &self.text[start..];
        let width = if cell.is_ascii() { cell.len() } else { String::from_utf8_lossy(cell).width() };
        self.ends.push((self.text.len(), width));
        width
    }
}

impl Section {
    fn new(shape: &Shape) -> Self {
        let (mut heading, names) = (Cells::default(), shape.cells.iter().map(|cell| cell.name.as_str()));
        let add = |name: &str| heading.add(|out| write_text(Format::Table, name.as_bytes(), out));
        let widths = ["stream"].into_iter().chain(names).map(add).collect();
        let is_number = shape.cells.iter().map(|cell| matches!(cell.ty, Type::Number(Number { timestamp: false, .. })));
        Self { heading, widths, right_aligned: [false].into_iter().chain(is_number).collect(), rows: Cells::default() }
    }

    fn write(&self, cells: &Cells, out: &mut Vec<u8>) {
        let mut start = 0;
        for row in cells.ends.chunks(self.widths.len()) {
            let mut blanks = 0;
            for ((&(end, width), capacity), &right) in row.iter().zip(&self.widths).zip(&self.right_aligned) {
                blanks += if right { capacity - width } else { 0 };
                if end > start {
                    out.resize(out.len() + std::mem::take(&mut blanks), b' ');
                    out.extend_from_slice(&cells.text[std::mem::replace(&mut start, end)..end]);
                }
                blanks += if right { 2 } else { capacity - width + 2 };
            }
            out.push(b'\n');
        }
    }
}

impl AlignedText {
    pub(super) fn add(
        &mut self,
        (output, shape): (usize, &Shape),
        stream: &[u8],
        formatter: &mut Formatter,
        words: &[u64],
    ) {
        self.section_of.resize(self.section_of.len().max(output + 1), None);
        let index = *self.section_of[output].get_or_insert_with(|| {
            let new = Section::new(shape);
            let is_same =
                |known: &Section| known.heading.text == new.heading.text && known.heading.ends == new.heading.ends;
            self.sections.iter().position(is_same).unwrap_or_else(|| {
                self.sections.push(new);
                self.sections.len() - 1
            })
        });
        let Section { widths, rows, .. } = &mut self.sections[index];
        widths[0] = widths[0].max(rows.add(|out| write_text(Format::Table, stream, out)));
        for (width, cell) in widths[1..].iter_mut().zip(&shape.cells) {
            *width = rows.add(|out| formatter.write(cell, words, out)).max(*width);
        }
        self.held += 1;
    }

    pub(super) fn is_full(&self) -> bool {
        self.held >= HELD_ROWS
    }

    pub(super) fn write(&mut self, out: &mut Vec<u8>) {
        self.held = 0;
        for (index, section) in
            self.sections.iter_mut().enumerate().filter(|(_, section)| !section.rows.ends.is_empty())
        {
            let before = self.current.replace((index, section.widths.clone()));
            if before != self.current {
                out.extend(before.is_some().then_some(b'\n'));
                section.write(&section.heading, out);
            }
            section.write(&section.rows, out);
            section.rows.text.clear();
            section.rows.ends.clear();
        }
    }
}
