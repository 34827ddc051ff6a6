//! Matching the names in a file to those in a query, and quoting the file in messages.

use p4cep_ir::record::{Column, field_name, same_name};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    At(usize),
    Missing,
    Repeated,
}

/// Finds a column. Its exact spelling wins over looser ones, and `a_2` is the second of several called `a`.
pub(super) fn find(names: &[String], column: &Column) -> Place {
    let wanted = without_type(&column.name);
    if wanted.is_empty() {
        return Place::Missing;
    }
    let search = |same: &dyn Fn(&str) -> bool| {
        let mut found = (0..names.len()).filter(|&index| same(&names[index]));
        found.next().map(|index| if found.next().is_some() { Place::Repeated } else { Place::At(index) })
    };
    let numbered = || {
        let (stem, number) = wanted.rsplit_once('_')?;
        let found = Vec::from_iter((0..names.len()).filter(|&index| field_name(&names[index]) == stem));
        found.get(number.parse::<usize>().ok()?.checked_sub(1)?).filter(|_| found.len() > 1).copied().map(Place::At)
    };
    search(&|name| name == wanted)
        .or_else(|| search(&|name| field_name(name) == wanted))
        .or_else(|| search(&|name| !column.case_sensitive && same_name(name, wanted)))
        .or_else(numbered)
        .unwrap_or(Place::Missing)
}

/// MongoDB writes a value as an object whose one key is its type, as in `{"$date": ...}`.
pub(super) fn without_type(mut name: &str) -> &str {
    const TYPES: [&str; 6] = [".$oid", ".$date", ".$numberLong", ".$numberInt", ".$numberDouble", ".$numberDecimal"];
    while let Some(stem) = TYPES.iter().find_map(|key| name.strip_suffix(key)) {
        name = stem;
    }
    name
}

/// The name of a column that the file leaves unnamed.
pub(super) fn positional(index: usize) -> String {
    format!("column{}", index + 1)
}

pub(super) fn is_positional(name: &str) -> bool {
    name.to_ascii_lowercase().strip_prefix("column").is_some_and(|number| number.parse::<usize>().is_ok())
}

/// A value in quotes, escaped and short enough for a message.
pub(super) fn quoted(value: &[u8]) -> String {
    const SHOWN: usize = 60;
    let more = if value.len() > SHOWN { "..." } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&value[..value.len().min(SHOWN)]))
}

pub(super) fn listed(names: &[String]) -> String {
    const SHOWN: usize = 20;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| quoted(name.as_bytes())).collect();
    shown.join(", ") + if names.len() > SHOWN { ", ..." } else { "" }
}
