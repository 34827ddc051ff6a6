//! Matching the names in a file to those in a query, and quoting the file in messages.

/// Whether two names differ only in case, surrounding spaces, and spaces for underscores.
pub fn same_name(left: &str, right: &str) -> bool {
    folded(left).eq(folded(right))
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    name.trim().chars().flat_map(char::to_lowercase).map(|letter| if letter == ' ' { '_' } else { letter })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    At(usize),
    Missing,
    Repeated,
}

/// Finds a name. Its exact spelling wins over looser ones.
pub fn find(names: &[String], wanted: &str) -> Place {
    let search = |same: fn(&str, &str) -> bool| {
        let mut found = (0..names.len()).filter(|&index| same(&names[index], wanted));
        found.next().map(|index| if found.next().is_some() { Place::Repeated } else { Place::At(index) })
    };
    search(|left, right| left == right).or_else(|| search(same_name)).unwrap_or(Place::Missing)
}

/// The name of a column that the file leaves unnamed.
pub fn positional(index: usize) -> String {
    format!("column{}", index + 1)
}

pub fn is_positional(name: &str) -> bool {
    name.to_ascii_lowercase().strip_prefix("column").is_some_and(|number| number.parse::<usize>().is_ok())
}

/// A value in quotes, escaped and short enough for a message.
pub fn quoted(value: &[u8]) -> String {
    const SHOWN: usize = 60;
    let more = if value.len() > SHOWN { "..." } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&value[..value.len().min(SHOWN)]))
}

pub fn listed(names: &[String]) -> String {
    const SHOWN: usize = 20;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| quoted(name.as_bytes())).collect();
    shown.join(", ") + if names.len() > SHOWN { ", ..." } else { "" }
}
