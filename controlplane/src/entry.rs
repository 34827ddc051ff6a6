//! Table entries, the same under both protocols.

/// One key field. Values are big-endian and exactly `ceil(bits / 8)` bytes.
///
/// A field is "don't care" with a zero mask, a zero prefix length or the full range. Bits of a value outside its mask
/// or prefix must be zero, so that an entry has one spelling and reads back as written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Match {
    Exact(Vec<u8>),
    /// Value and prefix length.
    Lpm(Vec<u8>, u32),
    /// Value and mask.
    Ternary(Vec<u8>, Vec<u8>),
    /// Lowest and highest, inclusive.
    Range(Vec<u8>, Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub key: Vec<Match>,
    pub action: String,
    /// Big-endian and exactly `ceil(bits / 8)` bytes each.
    pub args: Vec<Vec<u8>>,
    /// 1 to `i32::MAX`, and the highest wins. Present exactly when the table has a ternary or range field.
    pub priority: Option<u32>,
}

impl Entry {
    /// What tells the entries of one table apart.
    pub(crate) fn identity(&self) -> (&[Match], Option<u32>) {
        (&self.key, self.priority)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Insert,
    Modify,
    Delete,
}

/// Restores the leading zero bytes that a reply may have left out.
pub(crate) fn widen(mut value: Vec<u8>, bits: u32) -> Vec<u8> {
    let missing = (bits.div_ceil(8) as usize).saturating_sub(value.len());
    if missing > 0 {
        value.splice(..0, std::iter::repeat_n(0, missing));
    }
    value
}

/// The greatest value of a field.
pub(crate) fn all_ones(bits: u32) -> Vec<u8> {
    (0..bits.div_ceil(8)).map(|byte| if byte == 0 { top_byte(bits) } else { 0xff }).collect()
}

pub(crate) fn fits(value: &[u8], bits: u32) -> bool {
    value.len() == bits.div_ceil(8) as usize && value.first().is_none_or(|&byte| byte <= top_byte(bits))
}

fn top_byte(bits: u32) -> u8 {
    0xff >> (bits.wrapping_neg() % 8)
}
