//! A field of an undeclared stream, and the ways in which its values could be read.

use serde::{Deserialize, Serialize};

use super::layout::{Column, Kind};

const MAX_TEXT_BYTES: usize = Kind::MAX_TEXT_BYTES as usize;
const HEADROOM_TEXT_BYTES: usize = 64;

/// Bundles store it. Those of version 1 have only the name and the kind, as a pair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inferred {
    /// As in the file, with underscores for spaces.
    pub name: String,
    /// Or why the column cannot be used, with the line.
    pub kind: Result<Kind, String>,
    #[serde(default)]
    pub nullable: bool,
    #[serde(default)]
    pub case_sensitive: bool,
    #[serde(default)]
    pub optional: bool,
    #[serde(default)]
    pub verbatim: bool,
    /// If its numbers are as large as counts since 1970: 0 for seconds, 3 for ms, 6 for us and 9 for ns.
    #[serde(default)]
    pub epoch: Option<u8>,
    #[serde(skip)]
    pub findings: Findings,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    /// The kind of number, time, truth or address that most values have, or why that is in doubt.
    pub value: Option<Result<Kind, String>>,
    /// The value, with its line, that makes it text all the same.
    pub why_text: Option<String>,
    /// Its values are in the right order as text: codes such as `007`, letters, or dates that start with the year.
    pub sorts_as_text: bool,
    /// Its numbers are in JSON strings.
    pub is_quoted: bool,
    /// Some of those are longer than they need be, as `"1.50"` is.
    pub is_padded: bool,
    /// There is a value that is not null. Otherwise any kind fits.
    pub has_values: bool,
    pub has_nulls: bool,
    /// Some value such as `NA` is null unless the column is text.
    pub has_null_words: bool,
    /// Some of those, such as `none`, are more likely text if the column has nothing else.
    pub has_plain_words: bool,
    pub longest: usize,
    /// Other rows may come than those that were seen.
    pub headroom: bool,
}

impl Inferred {
    /// Read in the likeliest way.
    pub fn new(name: &str, findings: Findings) -> Self {
        let (name, kind) = (name.into(), Ok(Kind::Bool));
        Self {
            name,
            kind,
            nullable: false,
            case_sensitive: false,
            optional: false,
            verbatim: false,
            epoch: None,
            findings,
        }
        .likeliest()
    }

    /// A field that every row lacks.
    pub fn absent(name: &str) -> Self {
        Self { optional: true, ..Self::new(name, Findings { has_nulls: true, ..Findings::default() }) }
    }

    fn likeliest(&self) -> Self {
        match &self.findings {
            Findings { has_values: false, has_plain_words: false, headroom: false, .. } => {
                self.with_kind(Ok(Kind::INTEGER))
            }
            Findings { value: Some(kind), why_text: None, .. } => self.with_kind(kind.clone()),
            _ => self.as_text(),
        }
    }

    pub fn with_kind(&self, kind: Result<Kind, String>) -> Self {
        Self { kind, nullable: self.findings.has_nulls || self.findings.has_null_words, ..self.clone() }
    }

    pub fn as_text(&self) -> Self {
        let Findings { longest, headroom, has_nulls, .. } = self.findings;
        let least = if headroom { HEADROOM_TEXT_BYTES.max(longest * 2).min(MAX_TEXT_BYTES) } else { 1 };
        let kind = match longest.max(least).next_multiple_of(8) {
            bytes @ ..=MAX_TEXT_BYTES => Ok(Kind::Text { bytes: bytes as u16 }),
            _ => Ok(Kind::LONG_TEXT),
        };
        Self { kind, nullable: has_nulls, ..self.clone() }
    }

    pub fn column(&self) -> Result<Column, String> {
        let Self { nullable, case_sensitive, optional, verbatim, .. } = *self;
        Ok(Column {
            nullable,
            case_sensitive,
            optional,
            verbatim,
            inferred: true,
            ..Column::new(&self.name, self.kind.clone()?)
        })
    }

    /// Takes in the same field of another of the stream's files.
    pub fn merge(&mut self, other: &Self) {
        let (a, b) = (&self.findings, &other.findings);
        let value = match (a.value.clone(), b.value.clone()) {
            (value, _) if !b.has_values => value,
            (_, value) if !a.has_values => value,
            // A timestamp takes each count in its own unit.
            _ if self.epoch.zip(other.epoch).is_some_and(|(a, b)| a != b) => Some(Ok(Kind::Timestamp)),
            (Some(Ok(a)), Some(Ok(b))) => widest(a, b).map(Ok),
            (Some(doubt @ Err(_)), Some(_)) | (Some(_), Some(doubt @ Err(_))) => Some(doubt),
            _ => None,
        };
        self.findings = Findings {
            value,
            why_text: a.why_text.clone().or(b.why_text.clone()),
            sorts_as_text: a.sorts_as_text || b.sorts_as_text,
            is_quoted: a.is_quoted || b.is_quoted,
            is_padded: a.is_padded || b.is_padded,
            has_values: a.has_values || b.has_values,
            has_nulls: a.has_nulls || b.has_nulls,
            has_null_words: a.has_null_words || b.has_null_words,
            has_plain_words: a.has_plain_words || b.has_plain_words,
            longest: a.longest.max(b.longest),
            headroom: a.headroom || b.headroom,
        };
        (self.epoch, self.case_sensitive) = (self.epoch.or(other.epoch), self.case_sensitive || other.case_sensitive);
        self.optional |= other.optional;
        *self = self.likeliest();
    }
}

fn widest(a: Kind, b: Kind) -> Option<Kind> {
    match (a, b) {
        _ if a == b => Some(a),
        (Kind::Number { scale: a, .. }, Kind::Number { scale: b, .. }) => {
            Some(Kind::Double { scale: a.max(b) }.exact())
        }
        (Kind::Double { scale: a }, Kind::Double { scale: b }) => Some(Kind::Double { scale: a.min(b) }),
        (double @ Kind::Double { .. }, Kind::Number { .. }) | (Kind::Number { .. }, double @ Kind::Double { .. }) => {
            Some(double)
        }
        _ => None,
    }
}
