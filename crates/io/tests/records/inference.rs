use p4cep_io::records::{infer, infer_start};
use p4cep_ir::record::Inferred;

use super::*;

const INTEGER: Kind = Kind::Number { scale: 0, min: i64::MIN as i128, max: i64::MAX as i128 };

fn decimal(digits: u32, scale: u8) -> Kind {
    Kind::Number { scale, min: 1 - 10i128.pow(digits), max: 10i128.pow(digits) - 1 }
}

pub fn usable(found: Vec<Inferred>) -> Vec<Column> {
    found.into_iter().filter_map(|found| found.column().ok()).collect()
}

fn as_inferred(list: &[(&str, Kind)]) -> Vec<Column> {
    columns(list).into_iter().map(|column| Column { inferred: true, ..column }).collect()
}

fn inferred(text: &str) -> Vec<Column> {
    usable(infer(&mut file(text)).unwrap())
}

#[test]
fn each_column_gets_the_kind_that_holds_all_its_values() {
    let text = "At,Unit Price,n,big,code,ok,ip\n2020/9/15/13:50,1,-5,1e30,007,true,::1\n2020-09-16,0.125,6,1,8,FALSE,10.0.0.1\n";
    let expected = [
        ("At", Kind::Timestamp),
        ("Unit_Price", decimal(18, 3)),
        ("n", INTEGER),
        ("big", decimal(38, 0)),
        ("code", SYMBOL),
        ("ok", Kind::Bool),
        ("ip", Kind::Address),
    ];
    assert_eq!(inferred(text), as_inferred(&expected));
}

#[test]
fn titles_and_separators_are_found_without_names_to_go_by() {
    for text in [
        "a,b,c\nx,1.5,1200\n",
        "Sales, by month\n\na;b;c\nx;1,5;1.200\n",
        "Sales,,\nExported,2024-01-01,\n,,\na,b,c\nx,1.5,1200\n",
        "Sales\na\tb\tc\t\nx\t1.5\t1200\t\n",
    ] {
        let found = inferred(text);
        assert_eq!(found, as_inferred(&[("a", SYMBOL), ("b", decimal(18, 1)), ("c", INTEGER)]), "{text}");
        assert_eq!(read(file(text), &found).rows, ["x|15|1200"]);
    }
}

#[test]
fn a_headerless_file_can_be_read_in_part() {
    let text = "x,1,2\ny,3,4\n";
    let found = inferred(text);
    assert_eq!(found, as_inferred(&[("column1", SYMBOL), ("column2", INTEGER), ("column3", INTEGER)]));
    assert_eq!(read(file(text), &found[2..]).rows, ["2", "4"]);
    assert_eq!(read(file(text), &[]).lines, [1, 2]);
}

#[test]
fn an_unusable_column_carries_its_reason() {
    let found = infer(&mut file(r#"{"day":"01/02/2024","mixed":1} {"day":"01/02/2024","mixed":"some"}"#)).unwrap();
    assert!(found[0].kind.clone().unwrap_err().contains("month"));
    assert_eq!(found[1].kind, Ok(SYMBOL));
    assert!(found[1].findings.why_text.as_ref().unwrap().starts_with("line 1, field mixed: \"some\""));
}

#[test]
fn only_fields_with_nulls_are_nullable() {
    let csv = "id,n,t,word,ip\n1,5,2024-01-01,NA,::1\n2,NA,,x,N/A\n3,,NaT,,\\N\n";
    let json = r#"{"id":1,"n":5,"word":""} {"id":2,"n":null,"word":"NA","late":true} {"id":3,"n":"","word":null}"#;
    let csv_rows = ["1|5|2024-01-01T00:00:00Z|NA|6:1", "2|null|null|x|null", "3|null|null|null|null"];
    for (text, rows) in [(csv, csv_rows), (json, ["1|5||null", "2|null|NA|1", "3|null|null|null"])] {
        let found = inferred(text);
        assert!(found.iter().all(|column| column.nullable == (column.name != "id")), "{found:?}");
        assert_eq!(read(file(text), &found).rows, rows);
    }
}

#[test]
fn what_was_printed_from_a_double_is_rounded_and_nothing_else_is() {
    let cases = [
        ("0.30000000000000004\n-2.5", Kind::DOUBLE, "300000000000000 -2500000000000000"),
        ("1\n2.5e-15\n3.5e-15\n1e-300", Kind::DOUBLE, "1000000000000000 2 4 0"),
        ("1.5e-20\n1.25e-19", Kind::Double { scale: 21 }, "15 125"),
        ("1e30\n0.123456789", Kind::Double { scale: 7 }, "10000000000000000000000000000000000000 1234568"),
        ("0.1000000000000005000000000000000000000000000001", Kind::DOUBLE, "100000000000001"),
        ("0.123456789012345678", decimal(18, 18), "123456789012345678"),
        ("1e+05\n1234567890123456", INTEGER, "100000 1234567890123456"),
    ];
    for (values, kind, scaled) in cases {
        let text = format!("x\n{values}\n");
        assert_eq!(inferred(&text), as_inferred(&[("x", kind)]), "{values}");
        assert_eq!(read(file(&text), &inferred(&text)).rows.join(" "), scaled);
    }
}

#[test]
fn the_start_of_a_pipe_gives_headroom_and_stays_unread() {
    let mut source = pipe("s,p,n\nx,1.0,2\n", usize::MAX, true);
    let found = usable(infer_start(&mut source).unwrap());
    assert_eq!(found, as_inferred(&[("s", Kind::Text { bytes: 64 }), ("p", decimal(18, 6)), ("n", INTEGER)]));
    assert_eq!(source.position(), 0);
}

#[test]
fn damage_is_left_to_the_reader_unless_no_row_precedes_it() {
    assert_eq!(inferred("{\"a\":1}\n{\"a\":"), as_inferred(&[("a", INTEGER)]));
    assert!(infer(&mut file("{\"a\":")).unwrap_err().message.contains("not valid JSON"));
    assert_eq!(inferred("a,b\n1,2\n3\n4,5,6\n7,x\n"), as_inferred(&[("a", INTEGER), ("b", SYMBOL)]));
    assert_eq!(inferred("a,b\n").len(), 2);
}

#[test]
fn quoted_numbers_are_numbers_unless_that_loses_something() {
    let kind = |values: &[&str]| {
        inferred(&String::from_iter(values.iter().map(|value| format!("{{\"x\":\"{value}\"}}\n"))))[0].kind
    };
    for values in [&["1", "-2"][..], &["1.50", "2.25", "1.50"], &["1.50", "2.5"]] {
        assert!(!kind(values).is_text(), "{values:?}");
    }
    for values in [&["1.1", "1.10"][..], &["1", "1.0"], &["+49"], &["-0"], &["1", "007"], &["12e4"]] {
        assert!(kind(values).is_text(), "{values:?}");
    }
    let many = Vec::from_iter((0..1000).map(|n| format!("{n}.5")));
    let many = Vec::from_iter(many.iter().map(String::as_str));
    assert!(!kind(&many).is_text() && kind(&[&many[..], &["900.50"]].concat()).is_text());
}

#[test]
fn names_that_repeat_or_differ_in_case_are_fields_of_their_own() {
    for (text, names, rows) in [
        ("a,b,a\n1,2,3\n", &["a_1", "b", "a_2"][..], &["1|2|3"][..]),
        (r#"{"id":1} {"ID":2}"#, &["id", "ID"], &["1|null", "null|2"]),
        (r#"{"a":{"b":1},"c":[1, "x y"]} {"a":null,"c":[]}"#, &["a.b", "c"], &["1|[1,\"x y\"]", "null|[]"]),
    ] {
        let found = inferred(text);
        assert_eq!(Vec::from_iter(found.iter().map(|column| &column.name)), names);
        assert_eq!(read(file(text), &found).rows, rows);
    }
}
