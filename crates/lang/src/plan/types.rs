//! Types and values. A number's type holds its range, which gives its width in a switch and rules out overflow.

use p4cep_ir::record::Kind;

pub type Int = ethnum::I256;

/// A number is its value times 10^scale, a truth is 0 or 1, and an address is its family above its 128 bits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Null,
    Int(Int),
    Text(Vec<u8>),
}

impl Value {
    pub fn of(number: impl Into<Int>) -> Self {
        Self::Int(number.into())
    }

    /// The number in a value that its type says is one.
    pub fn int(&self) -> Int {
        match self {
            Self::Int(number) => *number,
            other => unreachable!("{other:?} was typed as a number"),
        }
    }

    pub fn is_true(&self) -> bool {
        *self == Self::of(true)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number {
    pub scale: u8,
    pub min: Int,
    pub max: Int,
    /// Seconds since 1970, shown as a date.
    pub timestamp: bool,
    /// The query stated the range, so as a key it may index registers directly.
    pub declared: bool,
    /// A `DOUBLE`, or worked out from one, so it may be rounded.
    pub approximate: bool,
    /// For a stream's time that is a count since 1970: 0 for seconds, 3 for ms, 6 for us and 9 for ns.
    pub epoch: Option<u8>,
}

impl Number {
    pub fn between(min: impl Into<Int>, max: impl Into<Int>) -> Self {
        Self {
            scale: 0,
            min: min.into(),
            max: max.into(),
            timestamp: false,
            declared: false,
            approximate: false,
            epoch: None,
        }
    }

    pub fn of_bits(bits: u32, signed: bool) -> Self {
        let values = Int::ONE << (bits - u32::from(signed));
        Self::between(if signed { -values } else { Int::ZERO }, values - 1)
    }

    pub fn timestamp() -> Self {
        Self { scale: 9, timestamp: true, ..Self::of_bits(63, false) }
    }

    pub fn signed(&self) -> bool {
        self.min < 0
    }

    pub fn bits(&self) -> u32 {
        (int_bits(self.min).max(int_bits(self.max)) + u32::from(self.signed())).max(1)
    }

    pub fn magnitude(&self) -> Int {
        self.min.abs().max(self.max.abs())
    }
}

/// The bits of a number besides its sign.
pub fn int_bits(number: Int) -> u32 {
    256 - (if number < 0 { !number } else { number }).leading_zeros()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Number(Number),
    /// At most this many bytes.
    Text(u16),
    Address,
    Bool,
    /// The winning packet predicate, for a pattern with this many positions.
    Event(u32),
}

impl Type {
    /// All that the wire can carry, so that no sender can make a value leave its range.
    pub fn of_wire(kind: Kind) -> Self {
        match kind {
            Kind::Timestamp => Self::Number(Number::timestamp()),
            Kind::Number { scale, min, .. } => {
                Self::Number(Number { scale, ..Number::of_bits(kind.bytes() as u32 * 8, min < 0) })
            }
            Kind::Double { .. } => Self::Number(Number { approximate: true, ..Self::of_wire(kind.exact()).number() }),
            // As for a timestamp, the bits that would overflow the clock are not read.
            Kind::Elapsed { scale, unit } => {
                let bits = ((1 << 63) / kind.nanoseconds()).ilog2();
                Self::Number(Number { scale, epoch: unit, ..Number::of_bits(bits, false) })
            }
            Kind::Text { .. } | Kind::LongText { .. } => Self::Text(kind.bytes() as u16),
            Kind::Bool => Self::Bool,
            Kind::Address => Self::Address,
        }
    }

    /// How a reader of files should take values of this type.
    pub fn kind(&self) -> Kind {
        match *self {
            Self::Number(Number { timestamp: true, .. }) => Kind::Timestamp,
            Self::Number(Number { scale, min, max, .. }) => {
                Kind::Number { scale, min: min.as_i128(), max: max.as_i128() }
            }
            Self::Text(bytes) => Kind::Text { bytes },
            Self::Address => Kind::Address,
            Self::Bool | Self::Event(_) => Kind::Bool,
        }
    }

    pub fn bits(&self) -> u32 {
        match *self {
            Self::Number(number) => number.bits(),
            Self::Text(bytes) => u32::from(bytes) * 8,
            Self::Address => 136,
            Self::Bool => 1,
            Self::Event(positions) => positions,
        }
    }

    pub fn signed(&self) -> bool {
        matches!(self, Self::Number(number) if number.signed())
    }

    /// The range of a type that is known to be a number.
    pub fn number(&self) -> Number {
        match self {
            Self::Number(number) => *number,
            other => unreachable!("{other:?} was typed as a number"),
        }
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Number(Number { timestamp: true, .. }) => "a timestamp",
            Self::Number(_) => "a number",
            Self::Text(_) => "text",
            Self::Address => "an address",
            Self::Bool | Self::Event(_) => "true or false",
        }
    }

    /// A type that holds the values of both, once they have the same scale.
    pub fn cover(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) if a.scale == b.scale => Some(Self::Number(Number {
                min: a.min.min(b.min),
                max: a.max.max(b.max),
                timestamp: a.timestamp || b.timestamp,
                declared: a.declared && b.declared,
                approximate: a.approximate || b.approximate,
                ..a
            })),
            (Self::Text(a), Self::Text(b)) => Some(Self::Text(a.max(b))),
            _ => (self == other).then_some(self),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, nullable: false }
    }
}
