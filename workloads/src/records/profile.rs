//! What the values of one undeclared column have in common.

use std::net::IpAddr;

use super::convention::{AMBIGUOUS_DATE, AMBIGUOUS_NUMBER, COMMA, POINT, Way};
use super::field::{HOLDS_NUL, complaint, text_of};
use super::layout::Kind;
use super::names::field_name;
use super::number::{self, Decimal};
use super::rows::Cell;
use super::time;
use super::words::Clock;

const MAX_TEXT_BYTES: usize = 240;
const NARROW_DIGITS: u64 = 18;
const WIDE_DIGITS: u64 = 38;
const HEADROOM_DECIMALS: u64 = 6;
const HEADROOM_TEXT_BYTES: usize = 64;

/// A double prints with at most 17 digits, and few numbers that people write have more than 15.
const DOUBLE_DIGITS: std::ops::RangeInclusive<u32> = 16..=17;
const DOUBLE_DECIMALS: u64 = 15;

/// The room that a column's numbers need.
#[derive(Clone, Copy, Default, PartialEq)]
struct Extent {
    /// Of the largest, as `Decimal::magnitude` gives it.
    magnitude: Option<i64>,
    decimals: u64,
    past_64_bits: bool,
    /// Some value has a decimal mark, if only in `12.0`.
    marked: bool,
    /// Some fraction has as many digits as a double, or more than one has.
    like_a_double: bool,
    past_a_double: bool,
    /// Some fraction has an exponent, or more digits than any exact type.
    approximate: bool,
}

impl Extent {
    fn whole_digits(self) -> u64 {
        self.magnitude.unwrap_or(0).max(0) as u64
    }

    fn with(self, value: Decimal, marked: bool, has_exponent: bool) -> Option<Self> {
        let (long, is_fraction) = (value.whole_digits() > NARROW_DIGITS, value.decimals() > 0);
        let extent = Self {
            magnitude: self.magnitude.max(value.magnitude()),
            decimals: self.decimals.max(value.decimals().min(WIDE_DIGITS + 1)),
            past_64_bits: self.past_64_bits || long && value.scaled(0).is_none_or(|n| i64::try_from(n).is_err()),
            marked: self.marked || marked,
            like_a_double: self.like_a_double || is_fraction && DOUBLE_DIGITS.contains(&value.significant_digits()),
            past_a_double: self.past_a_double || is_fraction && value.significant_digits() > *DOUBLE_DIGITS.end(),
            approximate: self.approximate || is_fraction && has_exponent || !value.is_exact(),
        };
        (extent.whole_digits() <= WIDE_DIGITS).then_some(extent)
    }

    fn kind(self, headroom: bool) -> Kind {
        let room = WIDE_DIGITS - self.whole_digits();
        if self.approximate || self.like_a_double && !self.past_a_double || self.decimals > room {
            // A column of tiny values keeps as many digits of its largest as one of thousandths does.
            let zeros = self.magnitude.map_or(0, |magnitude| (magnitude + 2).min(0).unsigned_abs());
            let scale = (DOUBLE_DECIMALS + zeros).min(self.decimals.max(DOUBLE_DECIMALS));
            return Kind::Double { scale: scale.min(room) as u8 };
        }
        let spare = if headroom && (self.marked || self.decimals > 0) { HEADROOM_DECIMALS } else { 0 };
        let scale = self.decimals.max(spare).min(room);
        if scale == 0 && !self.past_64_bits {
            return Kind::Number { scale: 0, min: i64::MIN.into(), max: i64::MAX.into() };
        }
        let needed = self.whole_digits() + scale + if headroom { 2 } else { 0 };
        let max = 10i128.pow(if needed <= NARROW_DIGITS { NARROW_DIGITS } else { WIDE_DIGITS } as u32) - 1;
        Kind::Number { scale: scale as u8, min: -max, max }
    }
}

#[derive(Clone, PartialEq)]
pub struct Profile {
    pub name: String,
    /// Why no kind can hold the column.
    pub unusable: Option<String>,
    /// The value that made a column text after others had suggested more.
    pub why_text: Option<String>,
    /// The kinds that are still possible, under each convention where there are two.
    numbers: [Option<Extent>; 2],
    times: [bool; 2],
    truth: bool,
    address: bool,
    has_values: bool,
    longest: usize,
    pub has_nulls: bool,
    /// Some value such as `NA` is null unless the column is text.
    has_null_words: bool,
    ambiguous_number: Option<(String, bool)>,
    ambiguous_date: Option<String>,
    clock: Clock,
}

impl Profile {
    pub fn new(name: &str) -> Self {
        Self {
            name: field_name(name),
            unusable: None,
            why_text: None,
            numbers: [Some(Extent::default()); 2],
            times: [true; 2],
            truth: true,
            address: true,
            has_values: false,
            longest: 0,
            has_nulls: false,
            has_null_words: false,
            ambiguous_number: None,
            ambiguous_date: None,
            clock: Clock::NEW,
        }
    }

    /// True if this value is a word among numbers or times, and the first.
    #[inline]
    pub fn add(&mut self, cell: Cell, line: u64) -> bool {
        if self.unusable.is_some() || self.is_nothing_new(cell) {
            return false;
        }
        let was_mixed = self.why_text.is_some();
        self.unusable = self.examine(cell, line).err().map(|reason| complaint(line, &self.name, cell, reason));
        !was_mixed && self.why_text.is_some()
    }

    /// A quick test for the many values that are plain and no larger than earlier ones.
    fn is_nothing_new(&mut self, cell: Cell) -> bool {
        let Some(value) = cell.bytes().filter(|_| !cell.is_null()) else { return self.has_nulls && cell.is_null() };
        if !self.has_values || value.len() > self.longest {
            false
        } else if self.numbers.iter().any(Option::is_some) {
            let whole = value.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let point_known = self.numbers[COMMA].is_none() || matches!(cell, Cell::Literal(_));
            let decimals = match &value[whole..] {
                [] => 0,
                [b'.', fraction @ ..] if point_known && fraction.iter().all(u8::is_ascii_digit) => {
                    fraction.len().max(1)
                }
                _ => return false,
            };
            let holds = |extent: &Extent| {
                (1..=extent.whole_digits().min(NARROW_DIGITS)).contains(&(whole as u64))
                    && decimals as u64 <= extent.decimals
                    && (decimals == 0 || whole + decimals < *DOUBLE_DIGITS.start() as usize)
            };
            (whole == 1 || !value.starts_with(b"0")) && self.numbers.iter().flatten().all(holds)
        } else if self.times != [false; 2] {
            self.clock.is_rfc3339(value)
        } else {
            self.is_text() && value.iter().all(|byte| (1..0x80).contains(byte))
        }
    }

    fn is_text(&self) -> bool {
        self.numbers.iter().all(Option::is_none) && self.times == [false; 2] && !self.truth && !self.address
    }

    fn examine(&mut self, cell: Cell, line: u64) -> Result<(), &'static str> {
        if cell.is_null() {
            self.has_nulls = true;
            return Ok(());
        }
        let whole = text_of(cell)?;
        if whole.len() > MAX_TEXT_BYTES {
            return Err("is longer than 240 bytes; declare the stream with a wider TEXT");
        } else if whole.bytes().any(|byte| byte == 0) {
            return Err(HOLDS_NUL);
        }
        self.longest = self.longest.max(whole.len());
        if self.is_text() {
            return Ok(());
        }
        let text = whole.trim();
        if cell.is_no_value() {
            self.has_null_words = true;
            return Ok(());
        }
        let is_number = self.numbers.iter().any(Option::is_some) && self.add_number(text, cell, line);
        if self.times != [false; 2] {
            self.add_time(text, is_number, cell, line);
        }
        self.truth = self.truth && (text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"));
        self.address = self.address && text.parse::<IpAddr>().is_ok();
        if self.has_values && self.is_text() {
            self.why_text = Some(complaint(line, &self.name, cell, "is unlike the values above, so all are text"));
        }
        self.has_values = true;
        Ok(())
    }

    fn add_number(&mut self, text: &str, cell: Cell, line: u64) -> bool {
        let is_code = matches!(text.trim_start_matches(['-', '+']).as_bytes(), [b'0', b'0'..=b'9', ..]);
        let literal = matches!(cell, Cell::Literal(_));
        let readings = match self.numbers {
            _ if is_code => [None; 2],
            _ if literal => [number::parse(text, '.'); 2],
            [Some(_), None] => [number::parse(text, '.'), None],
            _ => number::readings(text),
        };
        if matches!(readings, [Some(point), Some(comma)] if point != comma) && self.ambiguous_number.is_none() {
            self.ambiguous_number = Some((complaint(line, &self.name, cell, AMBIGUOUS_NUMBER), text.contains('.')));
        }
        for (way, mark) in [(POINT, b'.'), (COMMA, if literal { b'.' } else { b',' })] {
            let marked = || text.bytes().any(|byte| byte == mark);
            self.numbers[way] =
                self.numbers[way].and_then(|extent| extent.with(readings[way]?, marked(), text.contains(['e', 'E'])));
        }
        readings != [None; 2]
    }

    fn add_time(&mut self, text: &str, is_number: bool, cell: Cell, line: u64) {
        if is_number || text.bytes().all(|byte| byte.is_ascii_digit()) {
            self.times = [false; 2];
        } else if !self.clock.is_rfc3339(text.as_bytes()) {
            let readings = time::readings(text);
            if matches!(readings, [Some(first), Some(second)] if first != second) {
                self.ambiguous_date.get_or_insert_with(|| complaint(line, &self.name, cell, AMBIGUOUS_DATE));
            }
            let fits = |way: Way| readings[way].is_some_and(|time| (0..=i64::MAX.into()).contains(&time));
            self.times = [0, 1].map(|way| self.times[way] && fits(way));
        }
    }

    /// Whether only this decimal mark makes numbers of the column.
    pub fn shows_mark(&self, way: Way) -> bool {
        self.unusable.is_none() && self.numbers[way].is_some() && self.numbers[1 - way].is_none()
    }

    pub fn shows_date_order(&self) -> bool {
        self.unusable.is_none() && self.times[0] != self.times[1]
    }

    pub fn is_nullable(&self, kind: Kind) -> bool {
        self.has_nulls || self.has_null_words && !matches!(kind, Kind::Text { .. })
    }

    /// `mark` is what the file shows, and `usual_mark` what its format suggests.
    pub fn kind(
        &self,
        mark: Option<Way>,
        usual_mark: Option<Way>,
        dates_settled: bool,
        headroom: bool,
    ) -> Result<Kind, String> {
        if let Some(reason) = &self.unusable {
            return Err(reason.clone());
        }
        let kind = match (self.numbers[mark.unwrap_or(POINT)], &self.ambiguous_number, &self.ambiguous_date) {
            _ if !self.has_values => None,
            (Some(_), Some((doubt, has_point)), _) if mark.or(usual_mark.filter(|_| *has_point)).is_none() => {
                return Err(doubt.clone());
            }
            (Some(extent), ..) => Some(extent.kind(headroom)),
            (.., Some(doubt)) if self.times == [true; 2] && !dates_settled => return Err(doubt.clone()),
            _ if self.times != [false; 2] => Some(Kind::Timestamp),
            _ if self.truth => Some(Kind::Bool),
            _ => self.address.then_some(Kind::Address),
        };
        match kind {
            Some(kind) => Ok(kind),
            None => {
                let least = if headroom { HEADROOM_TEXT_BYTES.max(self.longest * 2).min(MAX_TEXT_BYTES) } else { 1 };
                Ok(Kind::Text { bytes: self.longest.max(least).next_multiple_of(8) as u16 })
            }
        }
    }
}
