//! The fast path: one pass over a line with nothing unusual in it. Any doubt leaves the line to [`super::line`].

use std::ops::Range;

use super::clock::Clock;
use super::{Host, Request, host, logged, scan};

/// Where a line's fields are. It borrows nothing, so that the reader can step over the line before lending it.
pub struct Layout {
    /// With the line end.
    pub length: usize,
    time: u64,
    ipv4: Option<u32>,
    host_length: usize,
    line: Range<usize>,
    /// Referer and user agent.
    headers: Option<(Range<usize>, Range<usize>)>,
}

impl Layout {
    /// Takes all the available bytes, since searches look past the line's end.
    #[inline(always)]
    pub fn of_first_line(text: &[u8], clock: &Clock) -> Option<Self> {
        let (ipv4, host_length) = match host::leading_ipv4(text.first_chunk()?) {
            Some((address, length)) => (Some(address), length),
            None => (None, scan::blank(text).filter(|_| text[0] > b'#')?),
        };
        let (time, rest) = clock.read_on_known_day(text.get(host_length..)?.strip_prefix(b" - - [")?)?;
        let line = quoted(text, text.len() - rest.len())?;
        let mut end = line.end + status_and_size(text.get(line.end..)?.first_chunk()?)?;
        let mut headers = None;
        if text.get(end) == Some(&b' ') {
            let referer = quoted(text, end)?;
            let agent = quoted(text, referer.end + 1)?;
            end = agent.end + 1;
            headers = Some((referer, agent));
        }
        let length = match text.get(end..)? {
            [b'\n', ..] => end + 1,
            [b'\r', b'\n', ..] => end + 2,
            _ => return None,
        };
        Some(Self { length, time, ipv4, host_length, line, headers })
    }

    #[inline(always)]
    pub fn header_count(&self) -> u8 {
        if self.headers.is_some() { 2 } else { 0 }
    }

    #[inline(always)]
    pub fn request(self, text: &[u8]) -> Request<'_> {
        let host = match self.ipv4 {
            Some(address) => Host::V4(address.into()),
            None => host::parse(&text[..self.host_length]).rebuilt(),
        };
        let (referer, agent) = match self.headers {
            Some((referer, agent)) => (logged(&text[referer]), logged(&text[agent])),
            None => (None, None),
        };
        Request { time: self.time, host, line: &text[self.line], referer, agent }
    }
}

/// The inside of ` "..."` at `at`.
#[inline(always)]
fn quoted(text: &[u8], at: usize) -> Option<Range<usize>> {
    let start = at + 2;
    let end = start + scan::quote_or_line_feed(text.get(at..)?.strip_prefix(b" \"")?)?;
    (text[end] == b'"' && text[end - 1] != b'\\').then_some(start..end)
}

/// The length of `" 200 2326` or `" 304 -`.
#[inline(always)]
fn status_and_size(text: &[u8; 16]) -> Option<usize> {
    let numeric = scan::digits(text) | scan::equal(text, b'-');
    let plain = (scan::equal(text, b' ') & 0b10_0010 == 0b10_0010) & (numeric & 0b101_1100 == 0b101_1100);
    plain.then(|| 6 + (numeric >> 6).trailing_ones() as usize)
}
