//! Reads web access logs in the Common and Combined formats, in place.

mod clock;
mod host;
mod line;
mod plain;
mod scan;

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::parts::{Divisible, pass_item};
use crate::source::{InputError, Next, Source};
use line::{Fault, Parser};
use plain::{Layout, Stamp};

const REFERER: &[u8] = b"\r\nReferer: ";
const AGENT: &[u8] = b"\r\nUser-Agent: ";
const MAX_TITLE_LINES: u64 = 50;
const SIFTED_LINES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)] // Aligned fields stay in registers.
pub enum Host<'a> {
    V4(Ipv4Addr),
    V6(Ipv6Addr),
    Name(&'a [u8]),
}

impl Host<'_> {
    /// The same value, field by field. A copy of a whole enum that a call left in memory would put the fast path's
    /// value in memory too, and reading that back stalls the processor for a quarter of a line's time.
    #[inline(always)]
    fn rebuilt(self) -> Self {
        match self {
            Self::V4(address) => Self::V4(address.to_bits().into()),
            Self::V6(address) => Self::V6(address.to_bits().into()),
            Self::Name(name) => Self::Name(name),
        }
    }
}

/// One line of a log. Text is as logged, escapes included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request<'a> {
    /// Nanoseconds since 1970 in UTC, below 2^63.
    pub time: u64,
    pub host: Host<'a>,
    /// The request line.
    pub line: &'a [u8],
    /// None if absent or `-`.
    pub referer: Option<&'a [u8]>,
    /// None if absent or `-`.
    pub agent: Option<&'a [u8]>,
}

impl Request<'_> {
    #[inline(always)]
    pub fn payload_bytes(&self) -> usize {
        let header = |name: &[u8], value: Option<&[u8]>| value.map_or(0, |value| name.len() + value.len());
        self.line.len() + header(REFERER, self.referer) + header(AGENT, self.agent) + 2
    }

    /// Appends the payload of the segment that this line stands for.
    #[inline(always)]
    pub fn append_payload(&self, payload: &mut Vec<u8>) {
        payload.extend_from_slice(self.line);
        if let Some(referer) = self.referer {
            payload.extend_from_slice(REFERER);
            payload.extend_from_slice(referer);
        }
        if let Some(agent) = self.agent {
            payload.extend_from_slice(AGENT);
            payload.extend_from_slice(agent);
        }
        payload.extend_from_slice(b"\r\n");
    }
}

pub struct Sifted<'a> {
    text: &'a [u8],
    lines: std::slice::Iter<'a, (usize, Layout)>,
}

impl<'a> Iterator for Sifted<'a> {
    type Item = Request<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Request<'a>> {
        let &(at, layout) = self.lines.next()?;
        Some(layout.request(&self.text[at..]))
    }
}

pub struct Reader {
    source: Source,
    parser: Parser,
    stamp: Stamp,
    /// The line of a title, which is an error if no request follows.
    title: Option<InputError>,
    has_requests: bool,
    line_number: u64,
    /// How many available bytes are known to hold no line end, so that a long line is searched once.
    searched: usize,
    /// Each with where its line starts.
    sifted: [(usize, Layout); SIFTED_LINES],
}

impl Reader {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            parser: Parser::default(),
            stamp: Stamp::default(),
            title: None,
            has_requests: false,
            line_number: 0,
            searched: 0,
            sifted: Default::default(),
        }
    }

    /// The line of the latest request, counted from 1.
    pub fn line_number(&self) -> u64 {
        self.line_number
    }

    #[expect(clippy::should_implement_trait, reason = "the item borrows from the reader")]
    #[inline(always)]
    pub fn next(&mut self) -> Result<Next<Request<'_>>, InputError> {
        if self.searched == 0
            && let Some(layout) = Layout::of_first_line(self.source.available(), &self.parser.clock, &mut self.stamp)
        {
            self.line_number += 1;
            self.parser.note_headers(layout.header_count());
            let text = self.source.consume(layout.length.into());
            return Ok(Next::Item(layout.request(text)));
        }
        Ok(match self.next_in_any_form()? {
            Next::Item(request) => Next::Item(Request { host: request.host.rebuilt(), ..request }),
            Next::Waiting => Next::Waiting,
            Next::End => Next::End,
        })
    }

    /// Passes over some lines of the usual form that start before `end`, and lends those that `may_matter`, by their time
    /// and request line. Sifting many at once needs no branch on the outcome, which the processor could not foresee.
    #[inline(never)]
    pub fn sift(&mut self, end: u64, mut may_matter: impl FnMut(u64, &[u8]) -> bool) -> Sifted<'_> {
        let (text, room) = (self.source.available(), end.saturating_sub(self.source.position()));
        let (mut at, mut lines, mut kept, mut fewest_headers) = (0, 0, 0, u8::MAX);
        while kept < SIFTED_LINES
            && (at as u64) < room
            && self.searched == 0
            && let Some(layout) = Layout::of_first_line(&text[at..], &self.parser.clock, &mut self.stamp)
        {
            self.sifted[kept] = (at, layout);
            kept += usize::from(may_matter(layout.time, layout.request_line(&text[at..])));
            (at, lines) = (at + usize::from(layout.length), lines + 1);
            fewest_headers = fewest_headers.min(layout.header_count());
        }
        self.line_number += lines;
        if lines > 0 {
            self.parser.note_headers(fewest_headers);
        }
        Sifted { text: self.source.consume(at), lines: self.sifted[..kept].iter() }
    }

    #[inline(never)]
    fn next_in_any_form(&mut self) -> Result<Next<Request<'_>>, InputError> {
        let length = loop {
            let bytes = self.source.available();
            let length = match memchr::memchr(b'\n', &bytes[self.searched..]) {
                Some(at) => self.searched + at + 1,
                None if !self.source.ended() => {
                    self.searched = bytes.len();
                    if self.source.fill_after_waiting().map_err(|error| self.name_line(error))? {
                        continue;
                    }
                    return Ok(Next::Waiting);
                }
                None if bytes.is_empty() => return self.title.take().map_or(Ok(Next::End), Err),
                None => bytes.len(),
            };
            self.searched = 0;
            self.line_number += 1;
            let line = &bytes[..length];
            if line[0] > b'#' || !is_blank_or_comment(line) {
                if self.has_requests || !is_title(line) {
                    break length;
                }
                let fault = || self.source.error(format!("line {}: {}", self.line_number, Fault::Format.explain(line)));
                let first = self.title.take().unwrap_or_else(fault);
                self.title = Some(if self.line_number > MAX_TITLE_LINES { return Err(first) } else { first });
            }
            self.source.consume(length);
        };
        let mut lines = self.source.available().split_inclusive(|&byte| byte == b'\n');
        let is_log = self.has_requests || lines.any(|line| Parser::default().parse(line).is_ok());
        (self.has_requests, self.title) = (is_log, None);
        let (line, file) = self.source.consume_named(length);
        match self.parser.parse(line) {
            Ok(request) => Ok(Next::Item(request)),
            Err(fault) => Err(InputError {
                skipped: is_log,
                ..InputError::new(file, format!("line {}: {}", self.line_number, fault.explain(line)))
            }),
        }
    }

    #[cold]
    fn name_line(&self, error: InputError) -> InputError {
        self.source.error(format!("line {}, {}", self.line_number + 1, error.message))
    }
}

impl Divisible for Reader {
    type State = u64;

    fn source(&self) -> &Source {
        &self.source
    }

    fn state(&self) -> u64 {
        self.source.position()
    }

    fn count(&self) -> u64 {
        self.line_number
    }

    /// It knows of fewer lines than the reader will, so it takes no last line for whole that the reader would refuse.
    fn fork(&self, part: Source) -> Self {
        Self {
            parser: Parser { fewest_headers: self.parser.fewest_headers, ..Parser::default() },
            has_requests: true,
            ..Self::new(part)
        }
    }

    fn find_start(&mut self) -> Option<()> {
        self.source.skip_to(|bytes| Some(memchr::memchr(b'\n', bytes)? + 1))?;
        pass_item(|| Ok(self.next()?.map(drop)))
    }

    fn adopt(&mut self, mut fork: Self, lines: u64) {
        self.parser.fewest_headers.into_iter().for_each(|headers| fork.parser.note_headers(headers));
        *self = Self { line_number: self.line_number + lines, ..fork };
    }
}

#[inline(always)]
fn logged(header: &[u8]) -> Option<&[u8]> {
    (header != b"-").then_some(header)
}

/// No part of an entry that holds its request can pass for a title.
#[cold]
fn is_title(line: &[u8]) -> bool {
    !line.iter().any(|byte| b"\"[]".contains(byte)) && line.ends_with(b"\n")
}

/// A comment with a carriage return inside may hide requests, so it is left for the parser to refuse.
#[cold]
fn is_blank_or_comment(line: &[u8]) -> bool {
    let text = line.trim_ascii();
    text.is_empty() || text.starts_with(b"#") && !text.contains(&b'\r')
}
