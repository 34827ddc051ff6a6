//! Cuts JSON into objects, one after another or in an array, and flattens each into dotted names and values.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::names::{quoted, without_type};
use super::rows::{Cell, Damage, Step};
use super::shape::{Shape, skip_value};

/// Objects past these limits stay whole, so that flattening takes time and memory in step with the input.
const MAX_DEPTH: usize = 16;
const MAX_PREFIX_BYTES: usize = 256;
/// So many objects that each start a line and are never closed are taken for lines that were cut.
const MAX_OPEN_LINES: usize = 16;

#[derive(Clone, Copy, Default, PartialEq)]
enum Context {
    #[default]
    Top,
    BeforeItem,
    AfterItem,
}

/// Input whose rest is passed over.
#[derive(Clone, Copy, PartialEq)]
enum Passing {
    Line,
    /// A bad object of several lines, up to the next that is indented so far.
    Object(usize),
    /// What follows the rows of a wrapper.
    Wrapper,
}

/// The search for the end of an object, which goes on where it stopped when more input comes.
#[derive(Clone, Default)]
struct Scan {
    at: usize,
    start: usize,
    depth: usize,
    /// The brace that closes the object has been found.
    closed: bool,
    in_string: bool,
    escaped: bool,
}

#[derive(Clone, Default)]
pub(super) struct Objects {
    pub names: Vec<String>,
    pub revision: u64,
    pub line: u64,
    values: Vec<Range<usize>>,
    /// For each string with escapes, its place in `decoded`; None if it stands for no Unicode text.
    escaped: Vec<(usize, Option<Range<usize>>)>,
    decoded: Vec<u8>,
    shape: Option<Shape>,
    /// The line ends before the last object's start, and before its end, counted from the object before it.
    line_ends: (u64, u64),
    pub lines_passed: u64,
    context: Context,
    context_after_last: Context,
    scan: Scan,
    passing: Option<Passing>,
    /// The objects around the array of rows.
    wrappers: usize,
}

impl Objects {
    pub(super) fn below(lines_passed: u64) -> Self {
        Self { lines_passed, ..Self::default() }
    }

    /// Just inside an array that is itself inside so many objects.
    pub(super) fn wrapped(self, wrappers: usize) -> Self {
        Self { wrappers, context: Context::BeforeItem, ..self }
    }

    /// The shape that the next object is likely to have.
    #[inline]
    pub(super) fn shape(&self) -> Option<&Shape> {
        self.shape.as_ref().filter(|_| self.scan.at == 0)
    }

    pub(super) fn context(&self) -> u8 {
        self.context as u8 + 4 * u8::from(self.passing.is_some())
    }

    /// These rows as they would be just before an object.
    pub(super) fn before_object(&self) -> Self {
        let context = if self.context == Context::Top { Context::Top } else { Context::BeforeItem };
        Self { context, revision: self.revision, wrappers: self.wrappers, ..Self::default() }
    }

    /// Counts the lines of an object of the current shape.
    #[inline]
    pub(super) fn pass_object(&mut self) {
        self.line = self.lines_passed + self.line_ends.0 + 1;
        self.lines_passed += self.line_ends.1;
    }

    pub(super) fn next(&mut self, window: &[u8], ended: bool) -> Result<Step, Damage> {
        if let Some(passing) = self.passing {
            return self.pass_over(passing, window, ended);
        }
        let length = match self.follow_shape(window) {
            Some(length) => length,
            None => match self.find_object(window, ended)? {
                Step::Row(end) => self
                    .learn(window, self.scan.start..end)
                    .map_err(|message| self.skip_object(window, end, message))?,
                other => return Ok(other),
            },
        };
        self.pass_object();
        self.decode_escapes(&window[..length]);
        Ok(Step::Row(length))
    }

    fn follow_shape(&mut self, window: &[u8]) -> Option<usize> {
        self.shape.as_ref().filter(|_| self.scan.at == 0)?.walk(window, |index, input| {
            let rest = skip_value(input)?;
            self.values[index] = window.len() - input.len()..window.len() - rest.len();
            Some(rest)
        })
    }

    /// Steps over `passed`, and goes on to pass more.
    fn start_passing(&mut self, passed: &[u8], passing: Option<Passing>) -> usize {
        self.lines_passed += line_ends(passed);
        (self.passing, self.scan, self.shape) = (passing, Scan::default(), None);
        if self.context == Context::AfterItem {
            self.context = Context::BeforeItem;
        }
        // The next gap is unlike those that will follow it.
        self.context_after_last = Context::BeforeItem;
        passed.len()
    }

    fn skip_object(&mut self, window: &[u8], end: usize, message: String) -> Damage {
        let (gap, object) = window[..end].split_at(self.scan.start);
        let first_line = object[1..].split(|&byte| byte == b'\n').next().unwrap_or_default();
        let passing = match self.indent(gap) {
            _ if self.scan.closed && !object.contains(&b'\n') => None,
            Some(indent) if first_line.trim_ascii().is_empty() => Some(Passing::Object(indent)),
            Some(_) => Some(Passing::Line),
            // Nothing tells where the array's next row starts.
            None => return message.into(),
        };
        let length = if passing.is_none() { end } else { gap.len() + 1 };
        Damage::skipping(self.start_passing(&window[..length], passing), message)
    }

    /// How far what follows `gap` is indented, unless it shares its line with other rows of an array.
    fn indent(&self, gap: &[u8]) -> Option<usize> {
        let after_line_end = memchr::memrchr(b'\n', gap).map(|at| gap.len() - at - 1);
        after_line_end.or((self.context == Context::Top).then_some(0))
    }

    fn pass_over(&mut self, passing: Passing, window: &[u8], ended: bool) -> Result<Step, Damage> {
        let mut line_ends = memchr::memchr_iter(b'\n', window);
        let end = match passing {
            Passing::Line => line_ends.next(),
            Passing::Object(indent) => line_ends.find(|&at| {
                let spaces = window[at + 1..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
                spaces <= indent && matches!(window.get(at + 1 + spaces), Some(b'{' | b']'))
            }),
            Passing::Wrapper => return self.close_wrapper(window, ended),
        };
        Ok(match end.or(ended.then_some(window.len())) {
            Some(end) => Step::Blank(self.start_passing(&window[..end], None)),
            None => Step::More,
        })
    }

    /// The rest is held against the same wrapper with no rows, which shows if it is cut short or if more rows follow.
    fn close_wrapper(&self, window: &[u8], ended: bool) -> Result<Step, Damage> {
        let emptied = || [r#"{"":"#.repeat(self.wrappers).as_bytes(), b"[]", window].concat();
        match ended.then(|| serde_json::from_slice::<IgnoredAny>(&emptied())) {
            None => Ok(Step::More),
            Some(Ok(_)) => Ok(Step::End),
            Some(Err(_)) => Err(self
                .damage(b"", "the object around the rows is cut short, or more follows it; give one in a file")
                .into()),
        }
    }

    /// Gives the end of the object as the length of a row, and leaves its start in `scan`.
    fn find_object(&mut self, window: &[u8], ended: bool) -> Result<Step, Damage> {
        let scan = &mut self.scan;
        for (at, &byte) in window.iter().enumerate().skip(scan.at) {
            if scan.depth == 0 {
                match (self.context, byte) {
                    // Besides blanks: the separator of RFC 7464, and the byte-order mark of a file that was appended.
                    (_, b' ' | b'\t' | b'\r' | b'\n' | 0x1e | 0xef | 0xbb | 0xbf) => {}
                    (Context::Top | Context::BeforeItem, b',') => {}
                    (Context::Top, b'[') | (Context::AfterItem, b',') => self.context = Context::BeforeItem,
                    (Context::BeforeItem | Context::AfterItem, b']') if self.wrappers > 0 => {
                        return Ok(Step::Blank(self.start_passing(&window[..=at], Some(Passing::Wrapper))));
                    }
                    (Context::BeforeItem | Context::AfterItem, b']') => self.context = Context::Top,
                    (Context::Top | Context::BeforeItem, b'{') => (scan.start, scan.depth) = (at, 1),
                    _ => return self.skip_line(window, at, ended),
                }
                continue;
            }
            match (scan.in_string, byte) {
                // A line end in a string is damage. Ending the object here lets the parser name it.
                (true, b'\n') => return Ok(Step::Row(at + 1)),
                _ if scan.escaped => scan.escaped = false,
                (true, b'\\') => scan.escaped = true,
                (_, b'"') => scan.in_string = !scan.in_string,
                // So is an object that follows no key and no comma, as after a line that was cut short.
                (false, b'{') if !matches!(window[..at].trim_ascii_end().last(), Some(b':' | b',' | b'[')) => {
                    return Ok(Step::Row(at + 1));
                }
                (false, b'{') if scan.depth >= MAX_OPEN_LINES && window[at - 1] == b'\n' => {
                    return Ok(Step::Row(at + 1));
                }
                (false, b'{') => scan.depth += 1,
                (false, b'}') if scan.depth == 1 => {
                    scan.closed = true;
                    return Ok(Step::Row(at + 1));
                }
                (false, b'}') => scan.depth -= 1,
                _ => {}
            }
        }
        scan.at = window.len();
        match self.context {
            _ if !ended => Ok(Step::More),
            _ if scan.depth > 0 => Ok(Step::Row(window.len())),
            Context::Top => Ok(Step::End),
            _ => {
                Err(self.damage(window.trim_ascii_end(), "the array is never closed; the file may be cut short").into())
            }
        }
    }

    /// Something that is no object starts at `at`.
    fn skip_line(&mut self, window: &[u8], at: usize, ended: bool) -> Result<Step, Damage> {
        let (gap, line) = (&window[..at], window[at..].split(|&byte| byte == b'\n').next().unwrap_or_default());
        if line.len() < 3 && at + line.len() == window.len() && !ended {
            self.scan.at = at;
            return Ok(Step::More);
        }
        let expected = if self.context == Context::AfterItem { "a comma or ]" } else { "an object in { }" };
        let message = self.damage(gap, &format!("expected {expected}, found {}", quoted(line)));
        // After a missing comma, the lines of an object would pass for rows.
        if self.indent(gap).is_none() || line.starts_with(b"{") || line.starts_with(b"[") {
            return Err(message.into());
        }
        let length = self.start_passing(gap, Some(Passing::Line));
        if is_comment(line) { Ok(Step::Blank(length)) } else { Err(Damage::skipping(length, message)) }
    }

    fn damage(&self, before: &[u8], cause: &str) -> String {
        format!("line {}: {cause}", self.lines_passed + line_ends(before) + 1)
    }

    fn learn(&mut self, window: &[u8], object: Range<usize>) -> Result<usize, String> {
        let (gap, whole) = (&window[..object.start], &window[..object.end]);
        let mut flatten = |text: &str| {
            self.names.clear();
            self.values.clear();
            self.flatten(text.as_ptr().addr().wrapping_sub(object.start), text, "", 0)
        };
        let written = &window[object.clone()];
        let is_valid = str::from_utf8(written).is_ok_and(|text| flatten(text).is_ok());
        if is_valid { Ok(()) } else { flatten(&mended(written)) }.map_err(|error| {
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            let cause = if error.is_eof() { "it is never closed; the file may be cut short" } else { cause };
            let line = self.lines_passed + line_ends(gap) + error.line() as u64;
            let place = format!("line {line}, character {}", error.column());
            self.damage(gap, &format!("the object is not valid JSON at {place}: {cause}"))
        })?;
        if self.context == Context::BeforeItem {
            self.context = Context::AfterItem;
        }
        // The gap is part of the shape, so it must be one that can come again.
        let repeatable = std::mem::replace(&mut self.context_after_last, self.context) == self.context
            && self.values.iter().all(|value| !window[value.clone()].contains(&b'\n'));
        self.shape = repeatable.then(|| Shape::new(whole, &self.values));
        self.line_ends = (line_ends(gap), line_ends(whole));
        self.revision += 1;
        self.scan = Scan::default();
        Ok(object.end)
    }

    /// `origin` is the address at which the window would start.
    fn flatten(&mut self, origin: usize, object: &str, prefix: &str, depth: usize) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_str(object);
        let members = parser.deserialize_map(Members)?;
        parser.end()?;
        for (mut name, value) in members {
            name.insert_str(0, prefix);
            let value = value.get();
            if value.starts_with('{') && depth < MAX_DEPTH && name.len() < MAX_PREFIX_BYTES {
                self.flatten(origin, value, &(name + "."), depth + 1)?;
            } else {
                let start = value.as_ptr().addr().wrapping_sub(origin);
                name.truncate(without_type(&name).len());
                self.names.push(name);
                self.values.push(start..start + value.len());
            }
        }
        Ok(())
    }

    fn decode_escapes(&mut self, object: &[u8]) {
        self.escaped.clear();
        self.decoded.clear();
        if memchr::memchr(b'\\', object).is_none() {
            return;
        }
        for (index, value) in self.values.iter().map(|value| &object[value.clone()]).enumerate() {
            if value.starts_with(b"\"") && value.contains(&b'\\') {
                let place = serde_json::from_slice::<String>(value).ok().map(|text| {
                    self.decoded.extend(text.bytes());
                    self.decoded.len() - text.len()..self.decoded.len()
                });
                self.escaped.push((index, place));
            }
        }
    }

    pub(super) fn cell<'a>(&'a self, window: &'a [u8], index: usize) -> Cell<'a> {
        if let Ok(found) = self.escaped.binary_search_by_key(&index, |(index, _)| *index) {
            let broken = Cell::Unusable("holds half of a surrogate pair; write the whole character");
            return self.escaped[found].1.clone().map_or(broken, |place| Cell::Quoted(&self.decoded[place]));
        }
        match &window[self.values[index].clone()] {
            [b'"', text @ .., b'"'] => Cell::Quoted(text),
            b"null" | b"NaN" => Cell::Null,
            literal => Cell::Literal(literal),
        }
    }
}

/// A comment, or the fence around code in Markdown.
pub(super) fn is_comment(line: &[u8]) -> bool {
    [&b"//"[..], b"#", b"```"].iter().any(|start| line.starts_with(start))
}

/// Calls `each` for the place of every byte that is outside the strings.
fn outside_strings(text: &[u8], mut each: impl FnMut(usize)) {
    let (mut in_string, mut escaped) = (false, false);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            _ if std::mem::take(&mut escaped) => {}
            b'"' => in_string = !in_string,
            b'\\' => escaped = in_string,
            _ if !in_string => each(at),
            _ => {}
        }
    }
}

/// An array with no blanks, so that it reads the same however the file is indented.
pub(super) fn compact(text: &str) -> String {
    let (mut kept, mut from) = (String::new(), 0);
    outside_strings(text.as_bytes(), |at| {
        if text.as_bytes()[at].is_ascii_whitespace() {
            kept += &text[std::mem::replace(&mut from, at + 1)..at];
        }
    });
    kept + &text[from..]
}

/// Valid JSON with each value in the same place, for Python's `NaN` and `Infinity`, a comma after the last item, and
/// text that is not UTF-8. Cells are taken from the original, so such a value is bad only if it is read.
fn mended(object: &[u8]) -> String {
    let mut text = object.to_vec();
    outside_strings(object, |at| {
        let rest = &object[at..];
        if let Some(word) = [&b"NaN"[..], b"Infinity"].iter().find(|word| rest.starts_with(word)) {
            text[at..at + word.len()].fill(b'1');
        } else if rest[0] == b',' && matches!(rest[1..].trim_ascii_start(), [b'}' | b']', ..]) {
            text[at] = b' ';
        }
    });
    text.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect()
}

fn line_ends(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// An object's members in order, repeats included, with the values left as text.
pub(super) struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<Map: MapAccess<'a>>(self, mut map: Map) -> Result<Self::Value, Map::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
