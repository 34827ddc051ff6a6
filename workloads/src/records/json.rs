//! Cuts JSON into objects, one after another or in an array, and flattens each into dotted names and values.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::names::quoted;
use super::rows::{Cell, Step};
use super::shape::{Shape, skip_value};

/// Objects past these limits stay whole, so that flattening takes time and memory in step with the input.
const MAX_DEPTH: usize = 16;
const MAX_PREFIX_BYTES: usize = 256;

#[derive(Clone, Copy, Default, PartialEq)]
enum Context {
    #[default]
    Top,
    BeforeItem,
    AfterItem,
}

/// The search for the end of an object, which goes on where it stopped when more input comes.
#[derive(Clone, Default)]
struct Scan {
    at: usize,
    start: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

#[derive(Clone, Default)]
pub struct Objects {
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
}

impl Objects {
    pub fn below(lines_passed: u64) -> Self {
        Self { lines_passed, ..Self::default() }
    }

    /// The shape that the next object is likely to have.
    #[inline]
    pub fn shape(&self) -> Option<&Shape> {
        self.shape.as_ref().filter(|_| self.scan.at == 0)
    }

    pub fn is_in_array(&self) -> bool {
        self.context != Context::Top
    }

    /// These rows as they would be just before an object.
    pub fn before_object(&self) -> Self {
        let context = if self.is_in_array() { Context::BeforeItem } else { Context::Top };
        Self { context, revision: self.revision, ..Self::default() }
    }

    /// Counts the lines of an object of the current shape.
    #[inline]
    pub fn pass_object(&mut self) {
        self.line = self.lines_passed + self.line_ends.0 + 1;
        self.lines_passed += self.line_ends.1;
    }

    pub fn next(&mut self, window: &[u8], ended: bool) -> Result<Step, String> {
        let length = match self.follow_shape(window) {
            Some(length) => length,
            None => match self.find_object(window, ended)? {
                Some(object) => self.learn(window, object)?,
                None => return Ok(if ended { Step::End } else { Step::More }),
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

    fn find_object(&mut self, window: &[u8], ended: bool) -> Result<Option<Range<usize>>, String> {
        let scan = &mut self.scan;
        for (at, &byte) in window.iter().enumerate().skip(scan.at) {
            if scan.depth == 0 {
                match (self.context, byte) {
                    (_, b' ' | b'\t' | b'\r' | b'\n') | (Context::Top, b',') => {}
                    (Context::Top, b'[') | (Context::AfterItem, b',') => self.context = Context::BeforeItem,
                    (Context::BeforeItem | Context::AfterItem, b']') => self.context = Context::Top,
                    (Context::Top | Context::BeforeItem, b'{') => (scan.start, scan.depth) = (at, 1),
                    (context, _) => {
                        let expected = if context == Context::AfterItem { "a comma or ]" } else { "an object in { }" };
                        let found = quoted(window[at..].split(|&byte| byte == b'\n').next().unwrap_or_default());
                        return Err(self.damage(&window[..at], &format!("expected {expected}, found {found}")));
                    }
                }
                continue;
            }
            match (scan.in_string, byte) {
                // A line end in a string is damage. Ending the object here lets the parser name it.
                (true, b'\n') => return Ok(Some(scan.start..at + 1)),
                _ if scan.escaped => scan.escaped = false,
                (true, b'\\') => scan.escaped = true,
                (_, b'"') => scan.in_string = !scan.in_string,
                // So is an object that follows no key and no comma, as after a line that was cut short.
                (false, b'{') if !matches!(window[..at].trim_ascii_end().last(), Some(b':' | b',' | b'[')) => {
                    return Ok(Some(scan.start..at + 1));
                }
                (false, b'{') => scan.depth += 1,
                (false, b'}') if scan.depth == 1 => return Ok(Some(scan.start..at + 1)),
                (false, b'}') => scan.depth -= 1,
                _ => {}
            }
        }
        scan.at = window.len();
        match self.context {
            _ if !ended => Ok(None),
            _ if scan.depth > 0 => Ok(Some(scan.start..window.len())),
            Context::Top => Ok(None),
            _ => Err(self.damage(window.trim_ascii_end(), "the array is never closed; the file may be cut short")),
        }
    }

    fn damage(&self, before: &[u8], cause: &str) -> String {
        format!("line {}: {cause}", self.lines_passed + line_ends(before) + 1)
    }

    fn learn(&mut self, window: &[u8], object: Range<usize>) -> Result<usize, String> {
        let (gap, whole) = (&window[..object.start], &window[..object.end]);
        let text = str::from_utf8(&window[object.clone()]).map_err(|error| {
            self.damage(&window[..object.start + error.valid_up_to()], "the text is not UTF-8; save the file as UTF-8")
        })?;
        self.names.clear();
        self.values.clear();
        self.flatten(window, text, "", 0).map_err(|error| {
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

    fn flatten(&mut self, window: &[u8], object: &str, prefix: &str, depth: usize) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_str(object);
        let members = parser.deserialize_map(Members)?;
        parser.end()?;
        for (mut name, value) in members {
            name.insert_str(0, prefix);
            let value = value.get();
            if value.starts_with('{') && depth < MAX_DEPTH && name.len() < MAX_PREFIX_BYTES {
                self.flatten(window, value, &(name + "."), depth + 1)?;
            } else {
                let start = value.as_ptr().addr() - window.as_ptr().addr();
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

    pub fn cell<'a>(&'a self, window: &'a [u8], index: usize) -> Cell<'a> {
        if let Ok(found) = self.escaped.binary_search_by_key(&index, |(index, _)| *index) {
            let broken = Cell::Unusable("holds half of a surrogate pair; write the whole character");
            return self.escaped[found].1.clone().map_or(broken, |place| Cell::Quoted(&self.decoded[place]));
        }
        match &window[self.values[index].clone()] {
            [b'"', text @ .., b'"'] => Cell::Quoted(text),
            b"null" => Cell::Null,
            literal => Cell::Literal(literal),
        }
    }
}

fn line_ends(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// An object's members in order, repeats included, with the values left as text.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<Map: MapAccess<'a>>(self, mut map: Map) -> Result<Self::Value, Map::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
