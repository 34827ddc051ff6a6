//! Spellings with two readings, such as `1,234` and `01/02/2024`, and how a file settles them.

use p4cep_ir::record::Readings;

/// An index into `Readings`.
pub(super) type Way = usize;
pub(super) const POINT: Way = 0;
pub(super) const COMMA: Way = 1;

/// What the file has shown of its conventions so far.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Conventions {
    pub decimal_mark: Option<Way>,
    pub date_order: Option<Way>,
}

pub(super) enum Doubt {
    Unreadable,
    /// The two readings differ, and nothing has settled which holds.
    Ambiguous,
    /// The only reading is the one that the file has ruled out.
    Inconsistent,
}

/// Picks the reading that holds. A value with only one reading settles the convention.
pub(super) fn choose<T: Copy + PartialEq>(readings: Readings<T>, settled: &mut Option<Way>) -> Result<T, Doubt> {
    match (readings, *settled) {
        ([None, None], _) => Err(Doubt::Unreadable),
        (_, Some(way)) => readings[way].ok_or(Doubt::Inconsistent),
        ([Some(first), Some(second)], None) => (first == second).then_some(first).ok_or(Doubt::Ambiguous),
        ([Some(only), None] | [None, Some(only)], None) => {
            *settled = Some(usize::from(readings[0].is_none()));
            Ok(only)
        }
    }
}

pub(super) const AMBIGUOUS_NUMBER: &str =
    "could have a decimal mark or a thousands separator; write numbers like 1234.5, or add a trailing 0 to a fraction";
pub(super) const AMBIGUOUS_DATE: &str = "could have the day or the month first; write dates like 2024-01-31";
