//! The wire form of a record: its columns in order, each big-endian and of a fixed width.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Nanoseconds since 1970 UTC, below 2^63, in 8 bytes.
    Timestamp,
    /// The value times 10^scale, in the fewest whole bytes that hold `min..=max`; two's complement if `min < 0`.
    /// The bounds are scaled too.
    Number {
        scale: u8,
        #[serde(with = "as_text")]
        min: i128,
        #[serde(with = "as_text")]
        max: i128,
    },
    /// UTF-8 padded with zero bytes, so the text itself holds none.
    Text { bytes: u16 },
    /// One byte, 0 or 1.
    Bool,
    /// The family, 4 or 6, in one byte, then the address as a 128-bit number.
    Address,
}

impl Kind {
    pub fn bytes(&self) -> usize {
        match *self {
            Self::Timestamp => 8,
            Self::Number { min, max, .. } => {
                let magnitude = |bound: i128| 128 - (if bound < 0 { !bound } else { bound }).leading_zeros();
                let bits = magnitude(min).max(magnitude(max)) + u32::from(min < 0);
                bits.div_ceil(8).max(1) as usize
            }
            Self::Text { bytes } => bytes.into(),
            Self::Bool => 1,
            Self::Address => 17,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
}

/// The length of one record.
pub fn record_bytes(columns: &[Column]) -> usize {
    columns.iter().map(|column| column.kind.bytes()).sum()
}

/// Few readers of JSON keep a number of 38 digits.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bound: &i128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(bound)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i128, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
