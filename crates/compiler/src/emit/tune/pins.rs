//! p4c copies the value of a variable into each of its uses, and BMv2 then works it out each time.
//! It leaves alone an assignment that reads the field that it writes. The extra term is taken out of its JSON again.

use crate::emit::Program;

/// `field = value;`, in the form that p4c leaves alone.
pub fn pinned(field: &str, value: &str) -> String {
    format!("{field} = ({value}) | ({field} & ~{field});")
}

/// The program's text with the assignments of its kept fields pinned. That holds for text that a user has edited too.
pub fn pin_values(program: &Program) -> String {
    let (mut rest, mut text) = (program.text.as_str(), String::new());
    while let Some(line) = rest.split_inclusive('\n').next() {
        let statement = rest.trim_start_matches(' ');
        let assigned = line.trim_start().split_once(" = ").filter(|(field, _)| program.kept.contains(*field));
        let value = assigned.and_then(|(field, _)| Some((field, statement[field.len() + 3..].split_once(';')?)));
        match value.filter(|(field, (value, _))| is_computed(value, field)) {
            Some((field, (value, after))) => (text, rest) = (text + &pinned(field, value), after),
            None => (text, rest) = (text + line, &rest[line.len()..]),
        }
    }
    text
}

/// A constant or a copy costs nothing to repeat, and a value that reads the field is left alone anyway.
fn is_computed(value: &str, field: &str) -> bool {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "._".contains(letter);
    !value.chars().all(is_in_name)
        && !value.contains("//")
        && value.split(|it| !is_in_name(it)).all(|name| name != field)
}

#[test]
fn only_computed_values_of_kept_fields_are_pinned() {
    let text = "  meta.a = b +\n    c;\n  meta.a = 0;\n  meta.a = meta.a + 1;\n  meta.ab = b + c;\n";
    let program =
        Program { text: text.into(), identity: 0, tables: Default::default(), kept: ["meta.a".into()].into() };
    assert_eq!(pin_values(&program), text.replacen("  meta.a = b +\n    c;", &pinned("meta.a", "b +\n    c"), 1));
}
