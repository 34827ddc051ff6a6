//! A pipeline that has been fitted to a chip: steps on fields of 8, 16 or 32 bits, each in its stage.

use std::collections::BTreeSet;

use super::*;
use crate::target::Resources;

#[derive(Clone, Debug, Default)]
pub struct Staged {
    /// Those of the ingress, and then those of the egress.
    pub stages: Vec<Stage>,
    pub frame: Frame,
    /// Bytes of fields that ingress and egress hold at their fullest.
    pub field_bytes: usize,
    /// Whether a packet that gives no report and no further pass ends in the ingress.
    pub ends_in_ingress: bool,
    /// As [`crate::target::Chip::parses_past_end`].
    pub parses_past_end: bool,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub egress: bool,
    pub number: usize,
    pub steps: Vec<Unit>,
    pub used: Resources,
}

/// One of the chip's logical tables: rules that pick an action, or that let a look-up run.
#[derive(Clone, Debug)]
pub struct Unit {
    pub name: String,
    /// A line for each clause of the query that it serves, or for what else it does.
    pub comment: String,
    pub rules: Rules<Option<usize>>,
    /// With a look-up, these stand in for the actions of its table, and have their parameters.
    pub actions: Vec<Vec<Operation>>,
    pub lookup: Option<Lookup>,
}

/// What one action of a stage can do.
#[derive(Clone, Debug)]
pub enum Operation {
    Assign(FieldId, Expr),
    Count(CounterId, Expr),
    Stateful(Stateful),
}

impl Operation {
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Assign(_, value) | Self::Count(_, value) => vec![value],
            Self::Stateful(stateful) => stateful.expressions(),
        }
    }
}

impl From<&Operation> for Statement {
    fn from(operation: &Operation) -> Self {
        match operation.clone() {
            Operation::Assign(field, value) => Self::Assign(field, value),
            Operation::Count(counter, index) => Self::Count(counter, index),
            Operation::Stateful(stateful) => Self::Stateful(stateful),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub table: TableId,
    /// For each key of the table: slices of fields and constants, joined.
    pub keys: Vec<Expr>,
}

/// What a stateful ALU does to one cell. The first case whose test holds runs. Once fitted there is just one.
#[derive(Clone, Debug)]
pub struct Stateful {
    pub register: RegisterId,
    pub index: Expr,
    /// Names the cell's old value within the cases.
    pub cell: FieldId,
    pub result: Option<FieldId>,
    pub cases: Vec<Case>,
}

impl Stateful {
    pub fn expressions(&self) -> Vec<&Expr> {
        let parts = self.cases.iter().flat_map(|case| [&case.test].into_iter().chain(&case.write).chain(&case.output));
        parts.chain([&self.index]).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub test: Expr,
    pub write: Option<Expr>,
    pub output: Option<Expr>,
}

/// What the chip tells of a packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intrinsic {
    Valid(HeaderId),
    /// Bits from this one up of the nanoseconds at arrival, which wrap around at 48 bits.
    Nanos(u32),
    /// As it arrived, with four bytes of checksum. Only the egress knows it.
    FrameLength,
    /// For the built-in switch: where the bytes that leave behind the fields start, and where they end, in 32 bits each.
    Unparsed,
}

/// What becomes of a packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    DropInIngress,
    /// Otherwise it is recirculated.
    DropInEgress,
    /// The mirror session that takes a copy to the report port, or 0.
    Mirror,
}

/// The fields that the egress puts before the unparsed bytes, in this order, for reports and further passes alike.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// Worked out in the egress. The first numbers the reports.
    pub results: Vec<FieldId>,
    /// Worked out in the ingress.
    pub bridged: Vec<FieldId>,
    /// Read back by the next pass.
    pub carried: Vec<FieldId>,
    pub reports: Vec<Site>,
}

/// One of the reports that a frame can hold.
#[derive(Clone, Debug)]
pub struct Site {
    pub report: ReportId,
    /// A test of one bit, set when the frame holds it.
    pub present: Expr,
    /// Slices of the frame's fields and constants, joined. A report with none takes the unparsed bytes.
    pub values: Vec<Expr>,
}

impl Frame {
    pub fn fields(&self) -> impl Iterator<Item = FieldId> {
        self.results.iter().chain(&self.bridged).chain(&self.carried).copied()
    }
}

impl Staged {
    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        self.stages.iter().flat_map(|stage| &stage.steps)
    }

    /// The stages of the chip that are in use.
    pub fn depth(&self) -> usize {
        self.stages.iter().map(|stage| stage.number + 1).max().unwrap_or(0)
    }

    pub fn total(&self) -> Resources {
        self.stages.iter().fold(Resources::default(), |total, stage| total + stage.used)
    }
}

impl Pipeline {
    pub fn bytes_of(&self, fields: impl IntoIterator<Item = FieldId>) -> usize {
        fields.into_iter().map(|field| self.fields[field].width as usize / 8).sum()
    }

    pub fn fate(&self, fate: Fate) -> FieldId {
        self.fields.position(|field| field.place == Place::Fate(fate)).expect("a fitted pipeline has them all")
    }
}

impl Unit {
    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.actions.iter().flatten()
    }

    pub fn stateful(&self) -> Option<&Stateful> {
        self.operations().find_map(|operation| if let Operation::Stateful(it) = operation { Some(it) } else { None })
    }

    pub fn reads(&self) -> BTreeSet<FieldId> {
        let mut fields = BTreeSet::from_iter(self.rules.key().into_keys());
        let keys = self.lookup.iter().flat_map(|lookup| &lookup.keys);
        for value in self.operations().flat_map(Operation::expressions).chain(keys) {
            value.visit(&mut |part| fields.extend(part.as_field()));
        }
        self.stateful().map(|stateful| fields.remove(&stateful.cell));
        fields
    }

    pub fn writes(&self) -> BTreeSet<FieldId> {
        let written = |operation: &Operation| match operation {
            Operation::Assign(field, _) => Some(*field),
            Operation::Stateful(stateful) => stateful.result,
            _ => None,
        };
        self.operations().filter_map(written).collect()
    }

    /// The value that goes through the hash unit, which alone can join and move bits of several fields.
    pub fn hashed(&self) -> Option<&Expr> {
        self.operations().find_map(|operation| match operation {
            Operation::Assign(_, value) if self.lookup.is_none() && value.needs_hash_unit() => Some(value),
            _ => None,
        })
    }

    /// Whether the actions only give the same fields different constants, so that they can be one with parameters.
    pub fn only_sets_constants(&self) -> bool {
        let is_constant =
            |operation: &Operation| matches!(operation, Operation::Assign(_, value) if value.value().is_some());
        self.lookup.is_none()
            && self.actions.len() > 2
            && self.actions.iter().all(|action| action.len() == 1 && is_constant(&action[0]))
            && self.writes().len() == 1
    }

    /// Whether an `if` can take the decision. Any other takes a ternary table, which draws far more power.
    pub fn is_gated(&self) -> bool {
        self.rules.fits_gateway() && (self.actions.len() == 1 || self.has_else()) || self.lookup.is_some()
    }

    /// Whether it is one of two plain assignments, each of which can be a table of its own.
    fn has_else(&self) -> bool {
        self.actions.len() == 2
            && self.rules.all().iter().all(|(_, action)| action.is_some())
            && self.operations().all(|operation| matches!(operation, Operation::Assign(..)))
            && self.hashed().is_none()
    }

    pub fn tables(&self) -> usize {
        if self.is_gated() && self.lookup.is_none() { self.actions.len() } else { 1 }
    }
}

impl<T: Clone + PartialEq> Rules<T> {
    pub fn fits_gateway(&self) -> bool {
        self.all().len() <= 4 && self.key_bytes() <= 4
    }
}

impl Expr {
    pub fn needs_hash_unit(&self) -> bool {
        matches!(*self.node, Node::Concat(_) | Node::Crc(_) | Node::Slice(..))
    }

    /// The parts of a concatenation from the highest, each with the position of its lowest bit.
    pub fn pieces(&self) -> Vec<(u32, Expr)> {
        let parts = if let Node::Concat(parts) = &*self.node { parts } else { std::slice::from_ref(self) };
        let mut low = self.width;
        Vec::from_iter(parts.iter().map(|part| {
            low -= part.width;
            (low, part.clone())
        }))
    }

    /// The field that this is, or is a slice of, and its lowest bit there.
    pub fn as_slice(&self) -> Option<(FieldId, u32)> {
        match &*self.node {
            Node::Slice(whole, low) => Some((whole.as_field()?, *low)),
            _ => Some((self.as_field()?, 0)),
        }
    }
}
