//! The wire form of a record: its columns in order, each big-endian and of a fixed width.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::stand_in::{SUFFIX_BYTES, StandIns};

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
    /// A `Number` of 38 digits, to which a value with more places is rounded, half to even.
    Double { scale: u8 },
    /// A time as a `Number` of 10^-`unit` seconds, which is rounded to a nanosecond and is below 2^63 of them.
    /// Without a unit it counts seconds, and not from 1970.
    Elapsed { scale: u8, unit: Option<u8> },
    /// UTF-8 padded with zero bytes, so the text itself holds none.
    Text { bytes: u16 },
    /// As `Text`, with 16 more bytes for the stand-in of text that is longer than `prefix`.
    LongText { prefix: u16 },
    /// One byte, 0 or 1.
    Bool,
    /// The family, 4 or 6, in one byte, then the address as a 128-bit number.
    Address,
}

impl Kind {
    pub const INTEGER: Self = Self::Number { scale: 0, min: i64::MIN as i128, max: i64::MAX as i128 };
    pub const MAX_TEXT_BYTES: u16 = 240;
    /// What `TEXT` declares.
    pub const LONG_TEXT: Self = Self::LongText { prefix: 48 };
    /// What `DOUBLE` declares.
    pub const DOUBLE: Self = Self::Double { scale: 15 };

    /// The same wire form, for those who need not know how a value was read.
    pub fn exact(self) -> Self {
        let max = 10i128.pow(38) - 1;
        match self {
            Self::Double { scale } => Self::Number { scale, min: -max, max },
            Self::LongText { prefix } => Self::Text { bytes: prefix + SUFFIX_BYTES as u16 },
            Self::Elapsed { scale, .. } => {
                Self::Number { scale, min: 0, max: (1 << ((1 << 63) / self.nanoseconds()).ilog2()) - 1 }
            }
            other => other,
        }
    }

    /// How it is encoded, as the manifest says it.
    pub fn describe(self) -> String {
        match self {
            Self::Timestamp => "timestamp".into(),
            Self::Number { scale, min, .. } => {
                let integer = format!("{}int{}", if min < 0 { "" } else { "u" }, 8 * self.bytes());
                if scale == 0 { integer } else { format!("{integer}/1e{scale}") }
            }
            Self::Double { .. } => self.exact().describe(),
            Self::Elapsed { unit, .. } => format!("{} of 1e-{} s", self.exact().describe(), unit.unwrap_or(0)),
            Self::LongText { prefix } => format!("text{prefix}+suffix"),
            Self::Text { bytes } => format!("text{bytes}"),
            Self::Bool => "bool".into(),
            Self::Address => "address".into(),
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text { .. } | Self::LongText { .. })
    }

    /// For a stream's time, how long a step of its last digit is.
    pub fn nanoseconds(self) -> u64 {
        let places = match self {
            Self::Elapsed { scale, unit } => scale + unit.unwrap_or(0),
            Self::Number { scale, .. } | Self::Double { scale } => scale,
            _ => 9,
        };
        10u64.pow(9u32.saturating_sub(places.into()))
    }

    pub fn bytes(&self) -> usize {
        match *self {
            Self::Timestamp => 8,
            Self::Number { min, max, .. } => {
                let magnitude = |bound: i128| 128 - (if bound < 0 { !bound } else { bound }).leading_zeros();
                let bits = magnitude(min).max(magnitude(max)) + u32::from(min < 0);
                bits.div_ceil(8).max(1) as usize
            }
            Self::Double { .. } | Self::Elapsed { .. } | Self::LongText { .. } => self.exact().bytes(),
            Self::Text { bytes } => bytes.into(),
            Self::Bool => 1,
            Self::Address => 17,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// Empty for a column that is always null, since a record must have some byte.
    pub name: String,
    pub kind: Kind,
    /// The value follows a byte that is 1 for null, and is then zero. Otherwise that byte is 0.
    #[serde(default)]
    pub nullable: bool,
    /// The input has another name that differs only in case, so case counts.
    #[serde(default)]
    pub case_sensitive: bool,
    /// It was taken from a file, and not declared.
    #[serde(default)]
    pub inferred: bool,
    /// Some of the stream's files lack it, so a header may too.
    #[serde(default)]
    pub optional: bool,
    /// A JSON string must be its number's shortest spelling, since two strings could otherwise become one number.
    #[serde(default)]
    pub verbatim: bool,
    /// For `LongText`. All the fields of a query share them.
    #[serde(skip)]
    pub stand_ins: Arc<StandIns>,
    /// Its long texts are kept there, and not handed to the reader's caller.
    #[serde(skip)]
    pub keeps_texts: bool,
    /// Its long texts are put in order with others, so a stand-in that cannot be makes a bad row.
    #[serde(skip)]
    pub is_ordered: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
            nullable: false,
            case_sensitive: false,
            inferred: false,
            optional: false,
            verbatim: false,
            stand_ins: Arc::default(),
            keeps_texts: false,
            is_ordered: false,
        }
    }

    /// With the null flag.
    pub fn bytes(&self) -> usize {
        usize::from(self.nullable) + self.kind.bytes()
    }

    /// Takes this column off a record, and gives its value unless that is null.
    pub fn take<'a>(&self, record: &mut &'a [u8]) -> Option<&'a [u8]> {
        let (flag, value) = record.split_off(..self.bytes())?.split_at(self.nullable.into());
        flag.iter().all(|flag| flag & 1 == 0).then_some(value)
    }
}

/// The length of one record.
pub fn record_bytes(columns: &[Column]) -> usize {
    columns.iter().map(Column::bytes).sum()
}

/// Tells a switch that a record packet is laid out as its query expects.
pub fn layout_id(stream: &str, columns: &[Column]) -> u32 {
    let mut text = stream.to_lowercase();
    for column in columns {
        text += &format!(" {}:{}", column.name.to_lowercase(), column.kind.describe());
        text += if column.nullable { "?" } else { "" };
    }
    xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as u32
}

/// Few readers of JSON keep a number of 38 digits.
mod as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bound: &i128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(bound)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i128, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
