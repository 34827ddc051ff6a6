//! The text around the values of a JSON object. The next object usually has the very same.

use std::ops::Range;

use serde_json::value::RawValue;

/// Keys and punctuation, compared 16 bytes at a time.
#[derive(Clone, Default)]
struct Literal {
    first: u128,
    first_mask: u128,
    rest: Vec<u8>,
    length: usize,
}

impl Literal {
    fn new(text: &[u8]) -> Self {
        let (start, rest) = text.split_at(text.len().min(16));
        let (mut first, mut mask) = ([0; 16], [0; 16]);
        first[..start.len()].copy_from_slice(start);
        mask[..start.len()].fill(0xff);
        let (first, first_mask) = (u128::from_le_bytes(first), u128::from_le_bytes(mask));
        Self { first, first_mask, rest: rest.into(), length: text.len() }
    }

    #[inline(always)]
    fn strip<'a>(&self, input: &'a [u8]) -> Option<&'a [u8]> {
        let (first, rest) = input.split_first_chunk()?;
        let same = u128::from_le_bytes(*first) & self.first_mask == self.first
            && (self.rest.is_empty() || rest.starts_with(&self.rest));
        input.get(self.length..).filter(|_| same)
    }
}

#[derive(Clone, Default)]
pub(super) struct Shape {
    before_values: Vec<Literal>,
    closing: Literal,
}

impl Shape {
    /// Learns from an object and the gap before it.
    pub(super) fn new(text: &[u8], values: &[Range<usize>]) -> Self {
        let mut at = 0;
        let before = |value: &Range<usize>| Literal::new(&text[std::mem::replace(&mut at, value.end)..value.start]);
        Self { before_values: values.iter().map(before).collect(), closing: Literal::new(&text[at..]) }
    }

    /// The length of the object that starts `window`, if it has this shape. `value` takes each value off the input.
    #[inline(always)]
    pub(super) fn walk<'a>(
        &self,
        window: &'a [u8],
        mut value: impl FnMut(usize, &'a [u8]) -> Option<&'a [u8]>,
    ) -> Option<usize> {
        let mut input = window;
        for (index, literal) in self.before_values.iter().enumerate() {
            input = value(index, literal.strip(input)?)?;
        }
        Some(window.len() - self.closing.strip(input)?.len())
    }
}

/// Steps over a valid value that leaves the shape as it is: no object, and on one line.
pub(super) fn skip_value(input: &[u8]) -> Option<&[u8]> {
    let run = |from: usize, within: fn(u8) -> bool| Some(from + input.get(from..)?.iter().position(|&b| !within(b))?);
    match input.first()? {
        b'"' => {
            let end = run(1, |byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\')?;
            if input[end] == b'"' {
                return Some(&input[end + 1..]);
            }
        }
        b'1'..=b'9' => {
            let mut end = run(1, |byte| byte.is_ascii_digit())?;
            if matches!(input[end..], [b'.', b'0'..=b'9', ..]) {
                end = run(end + 1, |byte| byte.is_ascii_digit())?;
            }
            if matches!(input[end], b',' | b'}') {
                return Some(&input[end..]);
            }
        }
        b'{' | ..=b' ' => return None,
        _ => {}
    }
    let value = serde_json::Deserializer::from_slice(input).into_iter::<&RawValue>().next()?.ok()?.get();
    (!value.contains('\n')).then(|| &input[value.len()..])
}
