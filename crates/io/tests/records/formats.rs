use super::*;

const ROWS: [&str; 2] = ["A|15000|7", "B|22500|1200"];

fn trades() -> Vec<Column> {
    columns(&[("symbol", SYMBOL), ("unit_price", PRICE), ("volume", COUNT)])
}

#[test]
fn files_as_people_save_them_read_alike() {
    let spellings = [
        "symbol,unit_price,volume\nA,1.5,7\nB,2.25,1200\n",
        "A,1.5,7\nB,2.25,1200",
        "\u{feff}Symbol , Unit Price,VOLUME\r\nA, 1.5 ,7\r\n\r\n   \r\n B ,2.25,1200\r\n,,\r\n",
        "symbol,unit_price,volume\rA,1.5,7\rB,2.25,1200\r",
        "volume\tnote\tunit_price\tsymbol\n7\tx,y\t1.5\tA\n1200\t\t2.25\tB\n",
        "symbol|unit_price|volume|\nA|1.5|7|\nB|2.25|1200|\n",
        "sep=;\nsymbol;unit_price;volume\nA;1,5;7\nB;2,25;1.200\n",
        "A;1,5;7\nB;2,25;1 200\n",
        "\"Trades\" of 2024\nExported,2024-01-01,\n\nsymbol,unit_price,volume\nA,1.5,7\nB,2.25,\"1,200\"\n",
        "\"symbol\",\"unit_price\",\"volume\",\"n\"\n\"A\",\"1.5\",\"7\",\"a\n\"\"b\"\"\"\n\"B\", \"2.25\",\"1200\",\"\"\n",
        r#"{"symbol":"A","unit_price":1.5,"volume":7}{"volume":"1200","x":[{}],"Unit Price":225e-2,"symbol":"\u0042"}"#,
        "[\n {\n  \"symbol\": \"A\", \"unit_price\": 1.5, \"volume\": 7\n },\n {\"symbol\": \"B\", \"unit_price\": 2.25, \"volume\": 1200}\n]\n",
        " symbol | unit_price | volume\n--------+------------+-------\n A | 1.5 | 7\n B | 2.25 | 1200\n(2 rows)\n",
        "```csv\nsymbol,unit_price,volume\n------,----------,------\nA,1.5,7\nB,2.25,1200\n```\n",
        "// Exported\n[{\"symbol\":\"A\",\"unit_price\":1.5,\"volume\":7,\"x\":NaN},\n{\"symbol\":\"B\",\"unit_price\":2.25,\"volume\":1200,},\n]",
        r#"{"count":2,"data":[{"symbol":"A","unit_price":1.5,"volume":7},{"symbol":"B","unit_price":2.25,"volume":1200}],"next":{}}"#,
        r#"{"symbol":{"0":"A","1":"B"},"unit_price":{"0":1.5,"1":2.25},"volume":{"0":7,"1":1200}}"#,
        r#"{"columns":["symbol","unit_price","volume"],"index":[0,1],"data":[["A",1.5,7],["B",2.25,1200]]}"#,
        r#"{"symbol":"A","unit_price":{"$numberDecimal":"1.5"},"volume":7}{"symbol":"B","unit_price":2.25,"volume":{"$numberLong":"1200"}}"#,
    ];
    for (text, step) in spellings.iter().flat_map(|text| [(text, 1), (text, usize::MAX)]) {
        let outcome = read(pipe(text, step, false), &trades());
        assert_eq!((outcome.rows, &*outcome.error), (ROWS.map(String::from).into(), ""), "{text}");
    }
}

#[test]
fn nested_fields_have_dotted_names() {
    let input = r#"{"a": {"b": {"c": 1}, "d": true}} {"a.b.c": 2, "a": {"d": false}}"#;
    assert_eq!(read(file(input), &columns(&[("a.d", Kind::Bool), ("a.b.c", COUNT)])).rows, ["1|1", "0|2"]);
}

#[test]
fn a_bad_row_is_skipped_with_its_place() {
    let csv = "symbol,unit_price,volume\nA,1.5,7\n";
    let json = "{\"symbol\":\"A\",\"unit_price\":1.5,\"volume\":7}\n";
    let array = &format!("[{},\n", json.trim_end());
    let pretty = "[\n  {\n    \"symbol\":\"A\",\"unit_price\":1.5,\"volume\":7\n  },\n";
    let cases = [
        (csv, "B,,1", "line 3, field unit_price: \"\" is empty"),
        (csv, "B,2.2", "line 3, field volume: the row ends after 2 of 3"),
        (csv, "B,1,234.5,6", "line 3: the row has 4 fields"),
        (csv, "\"B,1,2", "line 3, column 1: the quote is never closed"),
        (csv, "\"B\"x,1,2", "line 3, column 1: text follows"),
        (
            json,
            r#"{"symbol":"B","unit_price":null,"volume":7}"#,
            "line 2, field unit_price: the value is empty or null",
        ),
        (json, r#"{"symbol":"B","volume":7}"#, "line 2, field unit_price: missing"),
        (json, r#"{"symbol":"B","unit_price":1,"volume":7,"volume":8}"#, "line 2, field volume: the name occurs twice"),
        (json, r#"{"symbol":"B","unit_pr"#, "line 2: the object is not valid JSON"),
        (json, r#"{"symbol":"B","more":"#, "line 2: the object is not valid JSON"),
        (json, "\n12", "line 3: expected an object"),
        (array, r#"{"symbol":B},"#, "line 2: the object is not valid JSON"),
        (pretty, "  {\n    \"a\": oops, \"b\":\n    {\"volume\":1}\n  },", "line 5: the object is not valid JSON"),
    ];
    let object = r#"{"symbol":"B","unit_price":2.25,"volume":1200}"#;
    for ((good, bad, message), step) in cases.iter().flat_map(|&case| [(case, 1), (case, usize::MAX)]) {
        let after = match good.as_bytes()[0] {
            b'{' => format!("{object}\n"),
            b'[' => format!("  {object}\n]"),
            _ => "B,2.25,1200\n".into(),
        };
        let text = format!("{good}{bad}\n{after}");
        let outcome = read(pipe(&text, step, false), &trades());
        assert!(outcome.rows == ROWS && outcome.skipped == 1, "{text}: {outcome:?}");
        assert!(outcome.error.starts_with(&format!("in: {message}")), "{}", outcome.error);
        assert_eq!(outcome.lines[1] as usize, format!("{good}{bad}").lines().count() + 1, "{text}");
    }
}

#[test]
fn json_that_is_cut_short_is_an_error() {
    let object = r#"{"symbol":"A","unit_price":1.5,"volume":7}"#;
    let outcome = read(file(format!("[{object}")), &trades());
    assert!(outcome.rows == ROWS[..1] && outcome.error.contains("the array is never closed"), "{outcome:?}");
    let rows = vec![object; 40_000].join(",");
    let outcome = read(file(format!(r#"{{"data":[{rows}]}} {{"data":[{object}]}}"#)), &trades());
    assert!(outcome.rows.len() == 40_000 && outcome.error.contains("more follows"), "{}", outcome.error);
}

#[test]
fn what_looks_like_a_header_or_totals_is_never_dropped_silently() {
    let words = columns(&[("a", SYMBOL), ("b", SYMBOL)]);
    assert!(read(file("x,y\na,b\n"), &words).error.contains("may be the header"));
    let outcome = read(file("a,b\nx,y\nA,B\na,b\n"), &words);
    assert!(outcome.rows == ["x|y", "A|B"] && outcome.error.contains("line 4: this repeats the header"), "{outcome:?}");
    let padding = "\n".repeat(40);
    let outcome = read(file(format!("day,n\n2024-01-01,1\nTotal,1\n{padding}")), &columns(&[("n", COUNT)]));
    assert!(outcome.rows == ["1"] && outcome.error.contains("line 3: this row holds totals"), "{outcome:?}");
}

#[test]
fn a_short_row_may_lack_fields_that_are_declared_null() {
    let columns = [Column::new("a", COUNT), Column { nullable: true, ..Column::new("b", COUNT) }];
    let outcome = read(file("a,b\n1,2\n3\n4"), &columns);
    assert!(outcome.rows == ["1|2", "3|null"] && outcome.error.contains("line 4"), "{outcome:?}");
}

#[test]
fn a_bad_first_line_is_never_taken_for_a_title() {
    for (text, message) in [
        ("A,oops,7\nB,2.25,1200\n", "line 1, field unit_price"),
        ("A,7\nB,2.25,1200\n", "line 1: \"A,7\" is not JSON, a header or a row"),
        ("1}\n{\"symbol\": \"A\"}\n", "line 1: expected an object"),
        ("symbol,cost,volume\nA,1,2\n", "line 1: the header has no column unit_price"),
    ] {
        let outcome = read(file(text), &trades());
        assert!(outcome.error.contains(message), "{outcome:?}");
    }
}

#[test]
fn input_with_no_rows_ends_cleanly() {
    for text in ["", "\n\n", "[]", "symbol,unit_price,volume"] {
        assert_eq!(read(file(text), &trades()), Outcome::default(), "{text}");
    }
}

#[test]
fn a_row_on_a_live_pipe_comes_out_at_once() {
    let object = r#"{"symbol":"A","unit_price":1.5,"volume":7}"#;
    for text in ["A,1.5,7\n", "Title\nsymbol,unit_price,volume\nA,1.5,7\r", object, &format!("[{object}")] {
        let mut reader = Reader::new(pipe(text, usize::MAX, true), &trades()).unwrap();
        let mut record = vec![0; reader.record_bytes()];
        while reader.next(&mut record).unwrap() == Next::Waiting {}
        assert_eq!(show(&trades(), &record), ROWS[0]);
        assert_eq!(reader.next(&mut record).unwrap(), Next::Waiting);
    }
}

#[test]
fn endless_rows_are_refused() {
    for (start, message) in
        [("", "first MiB"), ("A,1,2\n\"", "longer than 16 MiB"), ("{\"a\":\"", "longer than 16 MiB")]
    {
        let source = Source::new("in", start.as_bytes().chain(io::repeat(b'x'))).unwrap();
        let error = read(source, &trades()).error;
        assert!(error.contains(message), "{error}");
    }
}
