//! Rows in aligned columns, for a terminal.

use indexmap::IndexMap;

use super::values::{Cell, quoted};
use crate::plan::{Number, Type};

/// Rows are held back, so that those with the same fields stand together, until there are this many.
const HELD_ROWS: usize = 10_000;

#[derive(Default)]
struct Section {
    widths: Vec<usize>,
    right_aligned: Vec<bool>,
    rows: Vec<Vec<String>>,
}

#[derive(Default)]
pub struct Table {
    /// By their headings.
    sections: IndexMap<Vec<String>, Section>,
    held: usize,
    /// The section whose heading was written last, with its widths then.
    current: Option<(usize, Vec<usize>)>,
}

impl Table {
    /// The row starts with its stream's name.
    pub fn add(&mut self, cells: &[Cell], row: Vec<String>, out: &mut Vec<u8>) {
        let names = cells
            .iter()
            .map(|cell| String::from_utf8_lossy(&quoted(super::Format::Table, cell.name.as_bytes())).into_owned());
        let section =
            self.sections.entry(["stream".into()].into_iter().chain(names).collect()).or_insert_with_key(|heading| {
                let is_number =
                    cells.iter().map(|cell| matches!(cell.ty, Type::Number(Number { timestamp: false, .. })));
                let widths = heading.iter().map(|name| name.chars().count()).collect();
                Section { widths, right_aligned: [false].into_iter().chain(is_number).collect(), rows: Vec::new() }
            });
        section.widths.iter_mut().zip(&row).for_each(|(width, text)| *width = text.chars().count().max(*width));
        section.rows.push(row);
        self.held += 1;
        if self.held >= HELD_ROWS {
            self.write(out);
        }
    }

    pub fn write(&mut self, out: &mut Vec<u8>) {
        self.held = 0;
        for (index, (heading, section)) in
            self.sections.iter_mut().enumerate().filter(|(_, (_, section))| !section.rows.is_empty())
        {
            let before = self.current.replace((index, section.widths.clone()));
            let needs_heading = before != self.current;
            out.extend((needs_heading && before.is_some()).then_some(b'\n'));
            for row in needs_heading.then(|| heading.clone()).into_iter().chain(section.rows.drain(..)) {
                let padded =
                    row.iter().zip(&section.widths).zip(&section.right_aligned).map(|((text, &width), &right)| {
                        match right {
                            true => format!("{text:>width$}"),
                            false => format!("{text:<width$}"),
                        }
                    });
                out.extend(Vec::from_iter(padded).join("  ").trim_end().bytes().chain([b'\n']));
            }
        }
    }
}
