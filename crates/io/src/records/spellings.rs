//! Whether JSON strings that hold numbers would lose anything by being read as numbers.

use p4cep_ir::record::number::Decimal;

/// Past this many different numbers, two strings count as one number if they well could be.
const REMEMBERED: usize = 256;

/// Whether a number has no other spelling that is as plain.
pub(super) fn is_shortest(number: &[u8]) -> bool {
    let digits = number.strip_prefix(b"-").unwrap_or(number);
    let mut marks = digits.iter().filter(|byte| !byte.is_ascii_digit());
    match (marks.next(), marks.next()) {
        _ if matches!(digits, [b'0', b'0'..=b'9', ..]) || number == b"-0" => false,
        (None, _) => true,
        (Some(b'.' | b','), None) => matches!(digits, [b'0'..=b'9', .., b'1'..=b'9']),
        _ => false,
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Spellings {
    /// Each number with the length of its string.
    seen: Vec<(Decimal, usize)>,
    /// The places of the first string, and whether it groups its digits.
    first: Option<(usize, bool)>,
    varied: bool,
    /// Some string is longer than its number's shortest.
    pub padded: bool,
}

impl Spellings {
    pub(super) fn is_used(&self) -> bool {
        self.first.is_some()
    }

    /// Whether a string of plain digits with these places would change nothing.
    #[inline]
    pub(super) fn expects(&self, places: usize, ends_in_zero: bool) -> bool {
        let is_known = if self.varied { !self.padded } else { self.first == Some((places, false)) };
        self.seen.len() == REMEMBERED && is_known && (self.padded || places == 0 || !ends_in_zero)
    }

    /// What would be lost, as the end of a sentence.
    pub(super) fn add(&mut self, text: &str, value: Decimal, mark: char) -> Option<&'static str> {
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
        let grouped = !whole.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        self.varied |= *self.first.get_or_insert((fraction.len(), grouped)) != (fraction.len(), grouped);
        self.padded |= grouped || fraction.ends_with('0');
        if text.starts_with('+') || text.starts_with('-') && value.magnitude().is_none() || text.contains(['e', 'E']) {
            return Some("would lose its sign or exponent as a number, so all are text");
        }
        let merges = match self.seen.iter().find(|(known, _)| *known == value) {
            Some(&(_, length)) => length != text.len(),
            None if self.seen.len() == REMEMBERED => self.varied && self.padded,
            None => {
                self.seen.push((value, text.len()));
                false
            }
        };
        merges.then_some("could be the same number as another string, so all are text")
    }
}
