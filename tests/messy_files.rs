//! Files as people save them give the rows of the clean ones, and files past a limit are refused in bounded memory.

use std::process::Command;

const STREAM: &str = "STREAM s (time TIMESTAMP, name TEXT(8), price DECIMAL(8, 2));\n";
const SELECT: &str = "-- Dear ones.\nselect time, name, price\nfrom s where price > 2 and name <> 'x';\n";
const CSV: &str =
    "time,name,price\n2026-03-14 09:00:00,a,1234.5\n2026-03-14 09:00:01,b,2.25\n2026-03-14 09:00:02,c,1\n";
const JSON: &str = r#"{"time":"2026-03-14 09:00:00","name":"a","price":1234.5}
{"time":"2026-03-14 09:00:01","name":"b","price":2.25}
"#;
const ARRAYS: &str = r#"["2026-03-14 09:00:00", "a", 1234.5], ["2026-03-14 09:00:01", "b", 2.25]"#;
const ROWS: &str = r#"{"_stream":"result","time":"2026-03-14T09:00:00Z","name":"a","price":1234.5}
{"_stream":"result","time":"2026-03-14T09:00:01Z","name":"b","price":2.25}
"#;
const BOOKING: &str = include_str!("../workloads/clicks/booking.cep");
const LOG: &str = include_str!("../workloads/clicks/booking.log");

/// The rows, or the message. The command has 1 GiB, of which its stack takes a quarter.
fn run(query: impl AsRef<[u8]>, input: impl AsRef<[u8]>) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("query"), query).unwrap();
    std::fs::write(folder.path().join("input"), input).unwrap();
    let capped = ["-c", r#"ulimit -d 1048576 && exec "$0" run query input"#, env!("CARGO_BIN_EXE_p4cep")];
    let output = Command::new("sh").args(capped).current_dir(&folder).output().unwrap();
    let [rows, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(matches!(output.status.code(), Some(0 | 1)), "{said}");
    if output.status.success() { Ok(rows) } else { Err(said) }
}

#[track_caller]
fn refuses(query: &str, input: &str, cause: &str) {
    let said = run(query, input).unwrap_err();
    assert!(said.contains(cause), "{said}");
}

fn as_any_text_is_saved(text: &str) -> Vec<Vec<u8>> {
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts =
        [format!("\u{feff}{text}"), text.replace('\n', "\r\n"), text.replace('\n', "\n\n"), text.trim_end().into()];
    texts.map(String::into_bytes).into_iter().chain([utf16]).collect()
}

#[test]
fn queries() {
    let clean = format!("{STREAM}{SELECT}");
    let others = [
        clean.replace('\n', "\r"),
        clean.replace("select", "SELECT").replace("from s where price", "From S Where PRICE"),
        clean.replace("'x'", "‘x’").replace("time, name", "time, “name”"),
        clean.replace("-- Dear ones.", "/* Dear\n   ones. */"),
        clean.replace(' ', "\u{a0}"),
        format!("\u{feff}{STREAM}\u{feff}{SELECT}"),
    ];
    for query in as_any_text_is_saved(&clean).into_iter().chain(others.map(String::into_bytes)) {
        assert_eq!(run(&query, CSV), Ok(ROWS.into()), "{}", String::from_utf8_lossy(&query));
    }
    refuses("", CSV, "is its file empty?");
}

#[test]
fn records() {
    let german = CSV.replace(',', ";").replace('.', ",").replace("1234", "1.234").replace("2026-03-14", "14.03.2026");
    let others = [
        CSV.replace('\n', "\r"),
        CSV.replace(',', "\t"),
        german,
        CSV.replace("2026-03-14", "3/14/2026").replace("1234.5", "\"1,234.50\""),
        CSV.replace("2026-03-14", "14 Mar 2026").replace("2.25", "225e-2"),
        format!("Prices of March\n\n{}", CSV.replace("2.25\n", "2.25\n,,\n")),
        CSV.replace("2.25\n", "2.25\n\u{feff}Time,Name,Price\n"),
        format!("Prices of March\n\n{JSON}"),
        format!("[{}]", JSON.trim_end().replace('\n', ",\n")),
        format!("[[\"time\", \"name\", \"price\"],\n {ARRAYS}]"),
    ];
    for input in [CSV, JSON].map(as_any_text_is_saved).concat().into_iter().chain(others.map(String::into_bytes)) {
        for query in [&format!("{STREAM}{SELECT}"), SELECT] {
            assert_eq!(run(query, &input), Ok(ROWS.into()), "{}", String::from_utf8_lossy(&input));
        }
    }
    let counted = CSV.replace("2026-03-14 09:00:0", "177347880").replace("1773478801", "1773478801000");
    assert_eq!(run(format!("{STREAM}{SELECT}"), counted.replace("price\n", "PRICE\n")), Ok(ROWS.into()));
    let names = |input: &str| run("STREAM s (name TEXT(8)); select name from s;", input).unwrap();
    assert_eq!(names(&CSV.repeat(2)), names(CSV).repeat(2));
}

#[test]
fn arrays_without_a_header_follow_the_declaration() {
    assert_eq!(run(format!("{STREAM}{SELECT}"), format!("[{ARRAYS}]")), Ok(ROWS.into()));
    let by_place = "select column1 as time, column2 as name, column3 as price from s;";
    assert_eq!(run(by_place, format!("[{ARRAYS}]")), Ok(ROWS.into()));
    refuses(by_place, &format!("[{ARRAYS}, [1]]"), "line 1");
}

#[test]
fn years_and_dates_name_the_columns_of_a_pivot_table() {
    let total = |query: &str, input: &str| run(format!("select {query} as n from s emit final;"), input).unwrap();
    let n = |value: u32| format!("{{\"_stream\":\"result\",\"n\":{value}}}\n");
    assert_eq!(total("sum(\"2024\")", "Sales\ncountry,2023,2024\nde,1,2000\nfr,3,4\n"), n(2004));
    assert_eq!(total("count(country)", "country,1/22/2020,1/23/2020\nde,1,2\nfr,3,4\n"), n(2));
    assert_eq!(total("count(*)", "Ada,1815,1852\nAlan,1912,1954\nEuler,1707,1783\n"), n(3));
}

#[test]
fn doubtful_records_are_refused_with_the_cause() {
    refuses(SELECT, &CSV.replace("2026-03-14", "03/04/2026"), "the day or the month first");
    refuses("select sum(price) from s;", &format!("{CSV}Total,,1237.75\n"), "line 5: this row holds totals");
    refuses(SELECT, &format!("\"price\":1}}\n{JSON}"), "line 1: expected an object");
}

#[test]
fn logs() {
    let rows = run(BOOKING, LOG).unwrap();
    let others = [
        format!("==> access.log <==\n\n{LOG}"),
        LOG.replace("/Mar/", "/MAR/"),
        LOG.replace("14/Mar/2026:", "2026-03-14T"),
    ];
    for log in as_any_text_is_saved(LOG).into_iter().chain(others.map(String::into_bytes)) {
        assert_eq!(run(BOOKING, &log), Ok(rows.clone()), "{}", String::from_utf8_lossy(&log));
    }
    assert_eq!(rows.lines().count(), 4);
    refuses(BOOKING, CSV, "line 1: expected the Common or Combined log format");
    refuses(BOOKING, &CSV.repeat(100), "line 1: expected the Common or Combined log format");
    refuses(BOOKING, &LOG[LOG.find("GET").unwrap()..], "line 1: ");
}

#[test]
fn sizes_past_the_limits() {
    let (select, long) = (|rest: &str| format!("{STREAM}select max(price) from s {rest};"), "x".repeat(20 << 20));
    let regexes = |each: &dyn Fn(usize) -> String, count| {
        String::from_iter((0..count).map(|n| format!("DEFINE P{n} AS (Payload = /{}/)\n", each(n)))) + "PATTERN p (.)"
    };
    refuses(&long, CSV, "longer than 1 MiB");
    refuses(&"é".repeat(1 << 20), CSV, "longer than 1 MiB");
    refuses(&select(&format!("where {}", "(".repeat(500_000))), CSV, "nested more than 200");
    refuses(&select("window size 1000000000"), CSV, "1048576");
    refuses(&select("window sliding 1000 days every 1 ms"), CSV, "131072 steps");
    refuses(&regexes(&|_| "a.{100}b".into(), 1), LOG, "32000 states");
    refuses(&regexes(&|n| format!("<{n}>.*<\\/{n}>"), 50), LOG, "together with the other predicates");
    refuses(BOOKING, &LOG.replacen("GET /", &format!("GET /{}", &long[..1 << 20]), 1), "longer than 256 KiB");
    refuses(BOOKING, &long, "longer than 16 MiB");
    refuses(&select(""), &format!("{CSV}\"{long}"), "longer than 16 MiB");
    refuses(&select(""), &format!("{JSON}{}", "{\"a\":".repeat(5 << 20)), "longer than 16 MiB");
    refuses(SELECT, &format!("{}\n", "a,".repeat(5000) + "a").repeat(2), "more than 4096 columns");
}

/// Large enough to be inferred, read and printed in parts, with news for the inference far down.
#[test]
fn threads_change_nothing() {
    let row =
        |n: u32| format!("2026-03-14 09:00:00,{},{}\n", if n == 150_000 { "\"a,\nlong one\"" } else { "a" }, n % 977);
    let (folder, rows) = (tempfile::tempdir().unwrap(), String::from_iter((0..200_000).map(row)));
    std::fs::write(folder.path().join("query"), "select * from s;").unwrap();
    std::fs::write(folder.path().join("input"), format!("time,name,price\n{rows}2026-03-14,b,0.5\n,\"")).unwrap();
    let [one, four] = ["1", "4"].map(|threads| {
        let arguments = ["run", "query", "input", "--quiet", "--format", "csv", "--threads", threads];
        Command::new(env!("CARGO_BIN_EXE_p4cep")).args(arguments).current_dir(&folder).output().unwrap()
    });
    assert!(one == four && one.stdout.ends_with(b",b,0.5\n"));
    assert!(String::from_utf8(one.stderr).unwrap().contains("line 200004, column 2: the quote is never closed"));
}
