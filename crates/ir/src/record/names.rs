//! When a name in a file is the same as one in a query.

/// Whether two names differ only in case, surrounding spaces, and spaces for underscores.
pub fn same_name(left: &str, right: &str) -> bool {
    folded(left).eq(folded(right))
}

pub fn folded(name: &str) -> impl Iterator<Item = char> {
    name.trim().chars().flat_map(char::to_lowercase).map(underscored)
}

/// What a query calls a column of the file.
pub fn field_name(name: &str) -> String {
    name.trim().chars().map(underscored).collect()
}

fn underscored(letter: char) -> char {
    if letter == ' ' { '_' } else { letter }
}
