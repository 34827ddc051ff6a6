use super::*;

fn column_of(kind: Kind, values: &[&str]) -> Outcome {
    let rows: String = values.iter().map(|value| format!("\"{value}\"\n")).collect();
    read(file(format!("x\n{rows}")), &columns(&[("x", kind)]))
}

fn assert_reads(kind: Kind, expected: &str, spellings: &[&str]) {
    for spelling in spellings {
        let outcome = column_of(kind, &[spelling]);
        assert_eq!(outcome.rows, [expected], "{spelling}: {}", outcome.error);
    }
}

#[test]
fn widths_are_the_fewest_bytes() {
    let ranges = [(0, 0, 1), (0, 255, 1), (0, 256, 2), (-128, 127, 1), (-1, 128, 2), (-129, 0, 2), (i128::MIN, 0, 16)];
    for (min, max, bytes) in ranges {
        assert_eq!(Kind::Number { scale: 0, min, max }.bytes(), bytes, "{min}..={max}");
    }
}

#[test]
fn spellings_of_numbers() {
    let spellings =
        ["1234.5", "+1234.500000", "1.2345e3", "123450E-2", "1,234.5", "1.234,5", "1\u{a0}234,5", "01234.5"];
    assert_reads(PRICE, "12345000", &spellings);
    assert_reads(PRICE, "-5000", &["-0.5", "-.5", "\u{2212}0,500"]);
    assert_reads(PRICE, "12340", &["1.234"]);
    assert_reads(COUNT, "0", &["0", "-0", "0.000", "0e999999"]);
    let widest = Kind::Number { scale: 0, min: i128::MIN, max: i128::MAX };
    assert_reads(widest, &i128::MIN.to_string(), &[&i128::MIN.to_string()]);
}

#[test]
fn spellings_of_time() {
    let spellings = [
        "2020-09-15T13:50:00Z",
        "2020-09-15 13:50",
        "2020-09-15t19:20:00.000+05:30",
        "2020-09-15 08:50:00 -0500",
        "2020-09-15T15:50:00+02:00[Europe/Paris]",
        "2020/9/15/13:50",
        "2020/09/15 13:50",
        "15.09.2020 13:50:00",
        "9/15/2020 1:50 PM",
        "September 15th, 2020 at 1:50pm",
        "Tue, 15 Sep 2020 13:50:00 GMT",
        "Tue Sep 15 13:50:00 UTC 2020",
        "15/Sep/2020:13:50:00 +0000",
        "20200915T135000Z",
        "20200915135000",
        "1600177800",
        "1600177800000",
        "1600177800000000",
        "1600177800000000000",
    ];
    assert_reads(Kind::Timestamp, "2020-09-15T13:50:00Z", &spellings);
    assert_reads(
        Kind::Timestamp,
        "2020-09-15T00:00:00Z",
        &["2020-09-15", "15-Sep-2020", "20200915", "2020-09-15 12:00 AM"],
    );
    assert_reads(Kind::Timestamp, "2020-09-15T13:50:00.025Z", &["2020-09-15 13:50:00,025", "1600177800.025"]);
}

#[test]
fn truth_values_addresses_and_text() {
    assert_reads(Kind::Bool, "1", &["true", "TRUE", "Yes", "1"]);
    assert_reads(Kind::Address, "4:a000001", &["10.0.0.1"]);
    assert_reads(Kind::Address, "6:10002", &["::1:2"]);
    assert_reads(SYMBOL, "", &[""]);
    assert_reads(SYMBOL, " é,", &[" é,"]);
}

#[test]
fn a_value_that_does_not_fit_is_refused() {
    let cases = [
        (PRICE, "1.00001", "has 5 decimals and the field holds 4"),
        (PRICE, "1e8", "-99999999.9999 to 99999999.9999"),
        (PRICE, "1e2147483647", "outside"),
        (PRICE, "NaN", "declare the field with NULL"),
        (PRICE, "some", "not a number"),
        (PRICE, "1,234", "decimal mark or a thousands separator"),
        (PRICE, "12,34.5", "not a number"),
        (COUNT, "-1", "outside"),
        (COUNT, "4294967296", "outside"),
        (SYMBOL, "ééééé", "takes 10 bytes"),
        (SYMBOL, "a\0", "NUL"),
        (Kind::Timestamp, "2021-02-29", "not a valid time"),
        (Kind::Timestamp, "2020-09-15 13:50 CST", "not a valid time"),
        (Kind::Timestamp, "2020-09-15 13:50:00.0000000001", "not a valid time"),
        (Kind::Timestamp, "1969-12-31", "outside the years"),
        (Kind::Timestamp, "44089.5", "unit of time is unclear"),
        (Kind::Timestamp, "01/02/2024", "the day or the month first"),
    ];
    for (kind, value, reason) in cases {
        let error = column_of(kind, &[value]).error;
        assert!(error.starts_with(&format!("in: line 2, field x: {value:?}")) && error.contains(reason), "{error}");
    }
}

#[test]
fn other_rows_settle_what_is_ambiguous() {
    let first = |kind, values: &[&str]| column_of(kind, values).rows.remove(0);
    assert_eq!(first(Kind::Timestamp, &["01/02/2024", "13/02/2024"]), "2024-02-01T00:00:00Z");
    assert_eq!(first(Kind::Timestamp, &["01/02/2024", "01/13/2024"]), "2024-01-02T00:00:00Z");
    assert_eq!(first(PRICE, &["1,234", "0.5"]), "12340000");
    assert_eq!(first(PRICE, &["1,234", "0,5"]), "12340");
    assert!(column_of(Kind::Timestamp, &["13/02/2024", "02/13/2024"]).error.contains("line 3"));
    assert!(read(file("x;y\n1.234;a\n"), &columns(&[("x", PRICE)])).error.contains("thousands separator"));

    let far = format!("x\n{}13/02/2024\n", "01/02/2024\n".repeat(20_000));
    let outcome = read(file(far), &columns(&[("x", Kind::Timestamp)]));
    assert_eq!((outcome.rows.len(), &*outcome.rows[0]), (20_001, "2024-02-01T00:00:00Z"));
}

#[test]
fn any_jumble_fits_the_kind_inferred_for_it_or_is_refused() {
    let pieces =
        ["2024", "01", "13", "7", "0", "234", "99999999999", "-", "/", ":", ".", ",", " ", "T", "e", "é", "Sep", "+"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..4000 {
        let choices = random.choose_multiple(pieces, 4);
        let mut value = || (0..random.usize(1..6)).map(|_| *random.choice(&choices).unwrap()).collect::<String>();
        let values = [value(), value(), value()];
        let text = format!("x\n\"{}\"\n", values.join("\"\n\""));
        let found = inference::usable(p4cep_io::records::infer(&mut file(&text)).unwrap());
        assert_eq!(read(file(&text), &found).error, "", "{text}");
        let times = column_of(Kind::Timestamp, &[&values.concat()]);
        assert!(times.rows.len() == 1 || times.error.starts_with("in: line 2"), "{times:?}");
    }
}
