//! Tells the format from the start of the input, and finds a table's separator and header.

use p4cep_ir::record::Column;
use serde::de::IgnoredAny;

use super::convention::Conventions;
use super::csv::Splitter;
use super::field::encode_column;
use super::json::{Objects, is_comment};
use super::names::{Place, find, is_positional, listed, positional, quoted};
use super::rows::{Cell, Damage, Rows, Step};
use super::table::{CsvTable, is_decoration, is_period, is_value};
use super::wrapper::{self, Document};
use crate::source::{InputError, MAX_ITEM_BYTES, Source};

/// In order of preference. Commas also occur in numbers, so they lose a tie to tabs and semicolons.
const SEPARATORS: [u8; 4] = *b"\t;,|";
/// The header must be among this many rows, and end within this many bytes.
const HEAD_ROWS: usize = 50;
const HEAD_BYTES: usize = 1 << 20;
pub(super) const MAX_FIELDS: usize = 4096;

pub(super) struct Head {
    pub rows: Rows,
    /// The bytes before the first row.
    pub length: usize,
}

/// Reads only as much as it takes to tell, and consumes nothing. `columns` is empty for an undeclared stream.
pub(super) fn detect(source: &mut Source, columns: &[Column]) -> Result<Head, InputError> {
    let columns = Vec::from_iter(columns.iter().filter(|column| !column.name.is_empty()).cloned());
    let mut head = find_format(source, &columns)?;
    match &mut head.rows {
        Rows::Csv(table) => {
            let may_lack = |index: usize| {
                let is_there = |column: &&Column| find(&table.names, column) == Place::At(index);
                columns.iter().find(is_there).is_some_and(|column| column.nullable && !column.inferred)
            };
            table.least_cells -= (1..table.names.len()).rev().take_while(|&index| may_lack(index)).count();
            Ok(head)
        }
        Rows::Json(_) => unwrap(source, head.length, &columns),
    }
}

/// Finds the rows of JSON that starts at byte `start`. A table is turned into rows, which replace the source.
fn unwrap(source: &mut Source, start: usize, columns: &[Column]) -> Result<Head, InputError> {
    let is_wanted =
        |name: &str| columns.iter().any(|column| !column.inferred && column.name.eq_ignore_ascii_case(name));
    loop {
        let (all, ended) = (source.available(), source.ended());
        let below = |length: usize| Objects::below(memchr::memchr_iter(b'\n', &all[..length]).count() as u64);
        let most = if wrapper::starts_like_a_table(&all[start..]) { MAX_ITEM_BYTES } else { HEAD_BYTES };
        let document = match all[start..].trim_ascii_start() {
            [b'{', ..] => wrapper::examine(&all[start..], ended, all.len() >= most, is_wanted),
            _ if wrapper::starts_with_arrays(&all[start..]) => (ended || all.len() >= most)
                .then(|| wrapper::arrays(&all[start..], columns).map_or(Document::Plain, Document::Table)),
            _ => Some(Document::Plain),
        };
        let (objects, length) = match document {
            Some(Document::Plain) => (below(start), start),
            Some(Document::Wrapped { start: inside, depth }) => (below(start + inside).wrapped(depth), start + inside),
            Some(Document::Table(rows)) => {
                *source = Source::new(source.name(), std::io::Cursor::new(rows))?;
                (Objects::default(), 0)
            }
            None => {
                source.fill()?;
                continue;
            }
        };
        return Ok(Head { rows: Rows::Json(objects), length });
    }
}

fn find_format(source: &mut Source, columns: &[Column]) -> Result<Head, InputError> {
    loop {
        let window = &source.available()[..source.available().len().min(HEAD_BYTES)];
        let ended = source.ended() && window.len() < HEAD_BYTES;
        match examine(window, ended, columns).map_err(|message| source.error(message))? {
            Some(head) => return Ok(head),
            None if window.len() == HEAD_BYTES => {
                return Err(source.error("no header or row ends within the first MiB"));
            }
            None => source.fill()?,
        };
    }
}

/// None if it takes more input to tell.
fn examine(window: &[u8], ended: bool, columns: &[Column]) -> Result<Option<Head>, String> {
    let lines = window.split_inclusive(|&byte| byte == b'\n');
    let comments = lines.take_while(|line| is_comment(line) && line.ends_with(b"\n")).map(<[u8]>::len).sum();
    let mut visible = window[comments..].iter().filter(|&&byte| !byte.is_ascii_whitespace() && byte != 0x1e);
    match (visible.next(), visible.next()) {
        (None | Some(b'{' | b'['), None) if !ended => return Ok(None),
        (None, None) if comments > 0 => {}
        (None | Some(b'{' | b'['), None)
        | (Some(b'{'), Some(b'"' | b'\'' | b'}'))
        | (Some(b'['), Some(b'{' | b'[' | b']' | b'"')) => {
            return Ok(Some(Head { rows: Rows::Json(Objects::default()), length: comments }));
        }
        _ => {}
    }
    if window.starts_with(b"PK\x03\x04") || window.starts_with(b"PAR1") {
        return Err("this is a workbook, an archive or Parquet; save it as CSV or JSON".into());
    }
    let is_object = |line: &[u8]| line.starts_with(b"{\"") && serde_json::from_slice::<IgnoredAny>(line).is_ok();
    if let Some(above @ 1..) = window.split(|&byte| byte == b'\n').take(HEAD_ROWS).position(is_object) {
        let title = Vec::from_iter(window.split_inclusive(|&byte| byte == b'\n').take(above).flatten());
        // Otherwise it may be the end of an object that was cut.
        if !title.iter().any(|byte| b"\"{}".contains(byte)) {
            return Ok(Some(Head { rows: Rows::Json(Objects::default()), length: title.len() }));
        }
        // Each line above is then a bad row.
        return Ok(Some(Head { rows: Rows::Json(Objects::default()), length: 0 }));
    }
    let previews: Vec<_> = match window {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator, b'\r' | b'\n', ..] => {
            vec![Preview::new(window, ended, *separator, 5)]
        }
        _ => SEPARATORS.iter().map(|&separator| Preview::new(window, ended, separator, 0)).collect(),
    };
    let complete =
        ended || window.len() == HEAD_BYTES || previews.iter().any(|preview| preview.rows.len() == HEAD_ROWS);
    if previews.iter().all(|preview| preview.rows.is_empty()) {
        return Ok(ended.then(|| previews[0].headerless(columns.iter().map(|column| column.name.clone()).collect())));
    }
    // The header is where inference found it, though a title or a row may hold the few names that are wanted.
    if columns.iter().all(|column| column.inferred) {
        let has_all = |head: &Head| {
            columns.iter().all(|column| column.optional || find(head.rows.names(), column) != Place::Missing)
        };
        match undeclared(&previews, complete) {
            None if !complete => return Ok(None),
            head if head.as_ref().is_none_or(has_all) => return within_limit(head),
            _ => {}
        }
    }
    let by_name = previews.iter().filter_map(|preview| preview.with_header_for(columns));
    let named = by_name.min_by_key(|(_, header)| (header.line, usize::MAX - header.width()));
    let as_data = previews.iter().find(|preview| preview.starts_with_data(columns));
    // Text fits any line, so only other kinds can show that the first line is no title.
    let only_text = columns.iter().all(|column| column.kind.is_text());
    let declared = || columns.iter().map(|column| column.name.clone()).collect();
    let head = match (named, as_data) {
        (Some((preview, header)), Some(_)) if only_text && preview.rows[0].is_like(header) => {
            let (first, line) = (preview.rows[0].line, header.line);
            return Err(format!(
                "line {line} may be the header, below a title, or a row like line {first}; put the header first"
            ));
        }
        (Some((preview, header)), _) if as_data.is_none() || only_text => Some(preview.below(header)),
        _ if columns.iter().all(|column| is_positional(&column.name)) => undeclared(&previews, complete),
        (_, Some(preview)) => Some(preview.headerless(declared())),
        _ if !complete => None,
        _ => Some(nearest_miss(&previews, columns)?.headerless(declared())),
    };
    within_limit(head)
}

fn within_limit(head: Option<Head>) -> Result<Option<Head>, String> {
    match head {
        Some(head) if head.rows.names().len() > MAX_FIELDS => Err(format!("there are more than {MAX_FIELDS} columns")),
        head => Ok(head),
    }
}

/// Says what is wrong with the header, or picks the split under which the first row's own error is clearest.
fn nearest_miss<'a>(previews: &'a [Preview], columns: &[Column]) -> Result<&'a Preview, String> {
    let rows = || previews.iter().flat_map(|preview| &preview.rows);
    if let Some(header) = rows().rev().max_by_key(|row| row.names_found(columns))
        && header.names_found(columns) > 0
        && let Some(missing) = columns.iter().find(|column| find(&header.cells, column) == Place::Missing)
    {
        let (line, name, present) = (header.line, &missing.name, listed(&header.cells));
        return Err(format!("line {line}: the header has no column {name}, only {present}; rename one or the field"));
    }
    let likeliest = likeliest(previews);
    let fits = |preview: &&Preview| preview.rows.first().is_some_and(|row| row.could_be(columns));
    match (previews.iter().find(fits), likeliest.rows.first()) {
        (Some(preview), _) if preview.rows[0].has_values() => Ok(preview),
        (_, None) => Ok(likeliest),
        (_, Some(first)) => Err(format!(
            "line {}: {} is not JSON, a header or a row of the {} fields; put a header with {} above the rows",
            first.line,
            quoted(first.cells.join(&char::from(likeliest.separator).to_string()).as_bytes()),
            columns.len(),
            listed(&columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>()),
        )),
    }
}

/// The split that gives the most rows of one width.
fn likeliest(previews: &[Preview]) -> &Preview {
    let score = |preview: &&Preview| {
        let (count, rows) = commonest(preview.rows.iter().map(|row| row.cells.len()).filter(|&count| count > 1));
        let lasting = rows * 2 > preview.rows.len() || preview.rows.last().is_some_and(|row| row.cells.len() == count);
        if lasting { (rows, 0) } else { (0, preview.rows.len() + usize::from(preview.separator == b',')) }
    };
    previews.iter().rev().max_by_key(score).unwrap_or(&previews[0])
}

/// The most frequent value, the larger on a tie, and how often it occurs.
fn commonest(values: impl Iterator<Item = usize> + Clone) -> (usize, usize) {
    let counted = values.clone().map(|value| (value, values.clone().filter(|&other| other == value).count()));
    counted.max_by_key(|&(value, count)| (count, value)).unwrap_or_default()
}

/// With no names to go by, the header is the first full row, provided that it holds only words.
fn undeclared(previews: &[Preview], complete: bool) -> Option<Head> {
    let preview = likeliest(previews);
    let (count, _) = commonest(preview.rows.iter().map(|row| row.cells.len()).filter(|&count| count > 1));
    // Words right above the first row with values, and as many, are the header whatever the widths further down.
    if let [first, second, ..] = &preview.rows[..]
        && first.width() > 1
        && first.width() == second.cells.len()
        && !first.has_values()
        && second.has_values()
        && preview.rows.iter().skip(1).all(Row::has_values)
    {
        return Some(preview.below(first));
    }
    // R's `write.table` gives the column of row numbers no name, and no cell in the header.
    if let [first, rows @ ..] = &preview.rows[..]
        && rows.len() > 1
        && !first.has_values()
        && rows
            .iter()
            .zip(1..)
            .all(|(row, number)| row.width() == first.width() + 1 && row.cells[0] == number.to_string())
        && preview.quotes_first_value
    {
        let cells = [String::new()].into_iter().chain(first.cells.clone()).collect();
        return Some(preview.below(&Row { cells, splitter: first.splitter.clone(), ..*first }));
    }
    let table = || preview.rows.iter().filter(|row| row.cells.len() == count);
    let width = if table().count() > 1 || preview.rows.last()?.cells.len() == count {
        commonest(table().map(Row::width)).0
    } else {
        1
    };
    let full =
        |row: &Row| row.width() >= width && row.cells.iter().filter(|cell| !cell.is_empty()).count() * 2 >= width;
    match preview.rows.iter().position(full) {
        Some(index)
            if !preview.rows[index].has_values() || preview.rows[index].names_periods(&preview.rows[index + 1..]) =>
        {
            (complete || index + 1 < preview.rows.len()).then(|| preview.below(&preview.rows[index]))
        }
        _ => Some(preview.headerless((0..preview.rows.first()?.cells.len()).map(positional).collect())),
    }
}

struct Row {
    line: u64,
    cells: Vec<String>,
    /// Where the next row starts, and the splitter as it stood there.
    end: usize,
    splitter: Splitter,
}

impl Row {
    /// The count of cells, less the empty ones at the end.
    fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn could_be(&self, columns: &[Column]) -> bool {
        (self.width()..=self.cells.len()).contains(&columns.len())
    }

    fn names_found(&self, columns: &[Column]) -> usize {
        columns.iter().filter(|column| find(&self.cells, column) != Place::Missing).count()
    }

    fn has_values(&self) -> bool {
        self.cells.iter().any(|cell| is_value(cell))
    }

    /// Whether its values are years or dates, and those below them are other numbers, as in a pivot table.
    fn names_periods(&self, below: &[Self]) -> bool {
        let places = Vec::from_iter((0..self.cells.len()).filter(|&index| is_value(&self.cells[index])));
        let cells = |row: &'_ Self| Vec::from_iter(places.iter().filter_map(|&index| row.cells.get(index).cloned()));
        let mut under = below.iter().map(cells).filter(|cells| cells.iter().any(|cell| is_value(cell))).peekable();
        places.len() > 1
            && cells(self).iter().all(|cell| is_period(cell))
            && under.peek().is_some()
            && under.all(|cells| !cells.iter().filter(|cell| is_value(cell)).all(|cell| is_period(cell)))
    }

    /// Whether it is another row, and as wide.
    fn is_like(&self, other: &Self) -> bool {
        self.line != other.line && self.width() == other.width()
    }
}

/// The first rows as one separator splits them.
struct Preview {
    separator: u8,
    start: usize,
    rows: Vec<Row>,
    /// The first row is in `rows`, and was not passed over for its quotes.
    intact: bool,
    /// The second row starts with `"1"`.
    quotes_first_value: bool,
}

impl Preview {
    fn new(window: &[u8], ended: bool, separator: u8, start: usize) -> Self {
        let mut preview = Self { separator, start, rows: Vec::new(), intact: true, quotes_first_value: false };
        let (mut splitter, mut at) = (Splitter::new(separator, 1), start);
        while preview.rows.len() < HEAD_ROWS {
            match splitter.next(&window[at..], ended) {
                Ok(Step::Row(length))
                    if splitter.count() == 1 && is_decoration(splitter.cell(0)) && !preview.rows.is_empty() =>
                {
                    at += length
                }
                Ok(Step::Row(length)) => {
                    at += length;
                    let text = |index| String::from_utf8_lossy(splitter.cell(index)).trim().to_owned();
                    let cells = (0..splitter.count().min(MAX_FIELDS + 1)).map(text).collect();
                    preview.rows.push(Row { line: splitter.line, cells, end: at, splitter: splitter.clone() });
                }
                Ok(Step::Blank(length)) => at += length,
                Ok(Step::More | Step::End) => break,
                // A title may use quotes as it likes.
                Err(Damage { skipped, .. }) => {
                    preview.intact &= !preview.rows.is_empty();
                    let Some(length) = skipped else { break };
                    at += length;
                }
            }
        }
        preview.quotes_first_value =
            preview.rows.first().is_some_and(|first| window[first.end..].starts_with(b"\"1\""));
        preview
    }

    fn with_header_for(&self, columns: &[Column]) -> Option<(&Self, &Row)> {
        let names_all = |row: &&Row| !columns.is_empty() && row.names_found(columns) == columns.len();
        Some((self, self.rows.iter().find(names_all)?))
    }

    fn starts_with_data(&self, columns: &[Column]) -> bool {
        let fits = |(column, cell): (&Column, &String)| {
            let mut out = vec![0; column.bytes()];
            let encoded = encode_column(column, Cell::Text(cell.as_bytes()), &mut Conventions::default(), &mut out);
            column.kind.is_text() || encoded.map_or_else(|misfit| misfit.ambiguous, |()| true)
        };
        let only_text = columns.iter().all(|column| column.kind.is_text());
        // A single column fits a line under any separator that the line lacks.
        let chosen = columns.len() > 1 || self.separator == b',' || self.start > 0;
        self.rows.first().is_some_and(|row| {
            let partial_header = only_text && row.names_found(columns) > 0;
            self.intact
                && chosen
                && row.could_be(columns)
                && !partial_header
                && columns.iter().zip(&row.cells).all(fits)
        })
    }

    fn below(&self, header: &Row) -> Head {
        let name = |(index, cell): (usize, &String)| if cell.is_empty() { positional(index) } else { cell.clone() };
        let names = header.cells[..header.width()].iter().enumerate().map(name).collect();
        Head { rows: Rows::Csv(CsvTable::new(header.splitter.clone(), names)), length: header.end }
    }

    fn headerless(&self, names: Vec<String>) -> Head {
        Head { rows: Rows::Csv(CsvTable::new(Splitter::new(self.separator, 1), names)), length: self.start }
    }
}
