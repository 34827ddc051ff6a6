//! How the rows of one output are laid out as JSON Lines or CSV.

use p4cep_lang::plan::Output;

use super::Format;
use super::digits::append;
use super::values::{self, Cell, Formatter};

/// Fixed text between values.
struct Piece {
    start: [u8; 32],
    whole: Vec<u8>,
}

impl Piece {
    fn new(whole: Vec<u8>) -> Self {
        Self { start: std::array::from_fn(|at| whole.get(at).copied().unwrap_or(0)), whole }
    }

    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        if self.whole.len() <= self.start.len() {
            append(&self.start, self.whole.len(), out)
        } else {
            out.extend_from_slice(&self.whole)
        }
    }
}

pub(super) struct Shape {
    name: String,
    pub cells: Vec<Cell>,
    split: Option<Cell>,
    /// What stands before the first value, then before each, and after the last.
    opening: Piece,
    separators: Vec<Piece>,
    ending: Piece,
    pub header: Vec<u8>,
}

impl Shape {
    /// `sharing` are the outputs that go to the same place, and so share a CSV header.
    pub(super) fn new(output: &Output, sharing: &[Output], format: Format) -> Self {
        let text = |name: &str| values::quoted(format, name.as_bytes());
        let fields = |output: &Output| output.columns.len() - usize::from(matches!(output.split, Some((_, false))));
        let mut cells = Cell::of(&output.columns);
        let split = output.split.map(|(column, _)| cells[column].clone());
        cells.truncate(fields(output));
        let (name, stream) = (output.name.clone(), if split.is_some() { Vec::new() } else { text(&output.name) });
        if format != Format::Csv {
            let separators =
                cells.iter().map(|cell| Piece::new([b",", &text(&cell.name)[..], b":"].concat())).collect();
            let [opening, ending] = [[b"{\"_stream\":", &stream[..]].concat(), b"}\n".into()].map(Piece::new);
            return Self { name, cells, split, opening, separators, ending, header: Vec::new() };
        }
        let all: indexmap::IndexSet<&str> = sharing
            .iter()
            .flat_map(|output| &output.columns[..fields(output)])
            .map(|column| column.name.as_str())
            .collect();
        let place = |cell: &Cell| all.get_index_of(cell.name.as_str()).map_or(0, |index| index + 1);
        cells.sort_by_key(place);
        let places = Vec::from_iter([0].into_iter().chain(cells.iter().map(place)).chain([all.len()]));
        let mut separators = Vec::from_iter(places.windows(2).map(|pair| vec![b','; pair[1] - pair[0]]));
        let ending = Piece::new([separators.pop().unwrap_or_default(), b"\n".into()].concat());
        let header =
            [Vec::from_iter(["_stream"].iter().chain(&all).map(|name| text(name))).join(&b','), b"\n".into()].concat();
        let separators = separators.into_iter().map(Piece::new).collect();
        Self { opening: Piece::new(stream), name, cells, split, separators, ending, header }
    }

    /// Puts the name of the row's stream in `name`.
    pub(super) fn stream(&self, formatter: &mut Formatter, words: &[u64], name: &mut Vec<u8>) {
        self.name.as_bytes().clone_into(name);
        if let Some(split) = &self.split {
            name.push(b':');
            formatter.write_plain(split, words, name);
        }
    }

    /// `scratch` only lends its memory.
    #[inline]
    pub(super) fn write(&self, formatter: &mut Formatter, words: &[u64], scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
        self.opening.write(out);
        if self.split.is_some() {
            self.stream(formatter, words, scratch);
            values::write_text(formatter.format, scratch, out);
        }
        for (cell, separator) in self.cells.iter().zip(&self.separators) {
            separator.write(out);
            formatter.write(cell, words, out);
        }
        self.ending.write(out);
    }
}
