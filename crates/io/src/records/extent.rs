//! The room that a column's numbers need, and the kind that gives it.

use p4cep_ir::record::Kind;
use p4cep_ir::record::number::Decimal;

const NARROW_DIGITS: u64 = 18;
const WIDE_DIGITS: u64 = 38;
const HEADROOM_DECIMALS: u64 = 6;
/// A double prints with at most 17 digits, and few numbers that people write have more than 15.
const DOUBLE_DIGITS: std::ops::RangeInclusive<u32> = 16..=17;
const DOUBLE_DECIMALS: u64 = 15;

/// The room that a column's numbers need.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Extent {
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

    /// Whether a number with so many plain digits before and after its point would change nothing.
    #[inline]
    pub(super) fn holds(self, whole: usize, decimals: usize) -> bool {
        (1..=self.whole_digits().min(NARROW_DIGITS)).contains(&(whole as u64))
            && decimals as u64 <= self.decimals
            && (decimals == 0 || whole + decimals < *DOUBLE_DIGITS.start() as usize)
    }

    pub(super) fn with(self, value: Decimal, marked: bool, has_exponent: bool) -> Option<Self> {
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

    pub(super) fn kind(self, headroom: bool) -> Kind {
        let capacity = WIDE_DIGITS - self.whole_digits();
        if self.approximate || self.like_a_double && !self.past_a_double || self.decimals > capacity {
            // A column of tiny values keeps as many digits of its largest as one of thousandths does.
            let zeros = self.magnitude.map_or(0, |magnitude| (magnitude + 2).min(0).unsigned_abs());
            let scale = (DOUBLE_DECIMALS + zeros).min(self.decimals.max(DOUBLE_DECIMALS));
            return Kind::Double { scale: scale.min(capacity) as u8 };
        }
        let spare = if headroom && (self.marked || self.decimals > 0) { HEADROOM_DECIMALS } else { 0 };
        let scale = self.decimals.max(spare).min(capacity);
        if scale == 0 && !self.past_64_bits {
            return Kind::INTEGER;
        }
        let needed = self.whole_digits() + scale + if headroom { 2 } else { 0 };
        let max = 10i128.pow(if needed <= NARROW_DIGITS { NARROW_DIGITS } else { WIDE_DIGITS } as u32) - 1;
        Kind::Number { scale: scale as u8, min: -max, max }
    }
}
