//! What users put in record files, through the whole command, on each engine that needs no tools.

#[expect(dead_code, reason = "it has no use for the example log")]
mod common;

use std::process::{Command, Stdio};

use common::{Done, command, finish, folder, p4cep};

const ENGINES: [&str; 3] = ["--on embedded", "--on reference", "--on unfused"];

/// The values of each row, without the stream and the header.
fn values(done: &Done) -> Vec<&str> {
    done.rows.lines().skip(1).map(|row| row.split_once(',').unwrap().1).collect()
}

fn run(query: &str, input: &str, options: &str) -> Done {
    p4cep(&folder(&[("q", query), ("s", input)]), &format!("run q s=s --format csv {options}"))
}

fn piped(query: &str, input: &str) -> Done {
    let folder = folder(&[("q", query), ("s", input)]);
    let mut cat = Command::new("cat").arg(folder.path().join("s")).stdout(Stdio::piped()).spawn().unwrap();
    let done = finish(command(folder.path(), "run q - --format csv").stdin(cat.stdout.take().unwrap()));
    cat.wait().unwrap();
    done
}

#[track_caller]
fn gives(query: &str, input: &str, rows: &[&str]) {
    for done in ENGINES.map(|engine| run(query, input, engine)).into_iter().chain([piped(query, input)]) {
        assert!(done.succeeded, "{}", done.said);
        assert_eq!(values(&done), rows);
    }
}

#[track_caller]
fn fails(done: Done, rows: &[&str], cause: &str) {
    assert!(!done.succeeded && done.said.contains(cause), "{}", done.said);
    assert_eq!(values(&done), rows);
}

/// More rows than the first read of a pipe brings.
fn many(row: &str) -> String {
    row.repeat(300_000 / row.len())
}

#[test]
fn nulls() {
    let input = "id,v,name\n1,5,NA\n2,,y\n3,7,\n4,NA,z\n";
    let query = "select id, v + 1, name is null from s;";
    let rows = ["1,6,false", "2,,false", "3,8,true", "4,,false"];
    gives(query, input, &rows);
    gives(&format!("STREAM s (id INT, v INT NULL, name TEXT(2) NULL); {query}"), input, &rows);
    assert_eq!(values(&run(query, input, "--target tofino")), rows);
    gives("select v > 1, w = 'x' from s;", "v,w,id\n,,1\n", &[","]);
    let late = piped("select id from s where v is null;", &format!("id,v\n{}2,\n", many("1,5\n")));
    assert!(late.succeeded && values(&late) == ["2"], "{}", late.said);
    fails(run("select count(*) from s window tumbling 1 hour;", "time,v\n1,1\n,2\n", "-q"), &["1"], "line 3");
}

#[test]
fn tables_keep_nulls_and_long_text_in_a_bundle() {
    let long = "é".repeat(300);
    let query = "STREAM s (k TEXT); TABLE t (k TEXT PRIMARY KEY, v INT NULL, note TEXT NULL);
                 select v, note from s join t on s.k = t.k;";
    let table = format!("k,v,note\n{long}a,,{long}\n{long}b,2,\n");
    let folder = folder(&[("q", query), ("t", &table), ("s", &format!("k\n{long}b\n{long}c\n{long}a\n"))]);
    for engine in ENGINES {
        assert_eq!(
            values(&p4cep(&folder, &format!("run q s=s t=t --format csv {engine}"))),
            ["2,", &format!(",{long}")]
        );
    }
    assert!(p4cep(&folder, "gen q t=t -o bundle").succeeded);
    let saved = std::fs::read_to_string(folder.path().join("bundle/tables/t.jsonl")).unwrap();
    assert!(saved.contains(&format!(r#""k":"{long}a","v":null,"note":"{long}""#)), "{saved}");
    let bundle = p4cep_runtime::bundle::Bundle::open(&folder.path().join("bundle")).unwrap();
    bundle.save_tables(&bundle.tables).unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join("bundle/tables/t.jsonl")).unwrap(), saved);
}

#[test]
fn doubles() {
    let input = "v\n0.1\n0.30000000000000004\n2.5e-1\n";
    gives("select sum(v), sum(v * v) from s emit final;", input, &["0.65,0.1625"]);
    gives("select v * 2, v * 1e20 from s;", "v\n1.5e-20\n", &["0.00000000000000000003,1.5"]);
    fails(run("STREAM s (v DECIMAL(4, 2)); select v from s;", input, "-q"), &["0.1", "0.25"], "or DOUBLE");
}

#[test]
fn a_field_that_no_statement_names_refuses_nothing() {
    let input = r#"{"u":1,"t":"a","day":"01/02/2024","x":[1, 2]} {"u":1,"t":"b","day":"01/02/2024","x":{"y":null}}"#;
    let pattern = "DEFINE A AS (t = 'a') B AS (t = 'b') PATTERN p (A B) FROM s PARTITION BY u;";
    gives(pattern, input, &["1,b,01/02/2024,,"]);
    gives(&format!("{pattern} select u from p;"), input, &["1"]);
    gives("select * from s where t = 'a';", input, &[r#"1,a,01/02/2024,"[1,2]","#]);
    gives("select count(*) from s;", input, &["1", "2"]);
    fails(run("select day from s;", input, "-q"), &[], "the day or the month first");

    let [header, row] = ["c", ""].map(|stem| Vec::from_iter((0..300).map(|n| format!("{stem}{n}"))).join(","));
    gives("select * from s;", &format!("{header}\n{row}\n"), &[&row]);
    let folder = folder(&[("q", "union a and b;"), ("a", "k,x\n1,2\n"), ("b", "k,x\n3,four\n")]);
    assert_eq!(values(&p4cep(&folder, "run q a b --format csv")), ["1,2", "3,four"]);
}

#[test]
fn names_that_repeat_or_differ_in_case() {
    let input = "id,ID,a,a\n1,2,3,4\n";
    assert_eq!(run("select * from s;", input, "-q").rows, "_stream,id,ID,a_1,a_2\nresult,1,2,3,4\n");
    gives(r#"select "ID", id, a_2 from s;"#, input, &["2,1,4"]);
    gives("STREAM s (ID INT, id INT); union s and s;", input, &["2,1", "2,1"]);
    fails(run("select a from s;", input, "-q"), &[], "a_1");
}

#[test]
fn what_psql_and_r_write() {
    gives("select k, max(ok) from s where ok = 't' group by k;", "k,ok\n1,t\n2,f\n", &["1,t"]);
    gives("select k from s where ok;", "k,ok\n1,t\n2,f\n3,\\N\n", &["1"]);
    gives("select k from s where born < '1980';", "k,born\n1,1990-01-01\n2,1960-01-01\n", &["2"]);
    gives("select b, a from s;", "\"a\"\t\"b\"\n\"1\"\t5\t6\n\"2\"\tNA\t8\n", &["6,5", "8,"]);
}

#[test]
fn the_files_of_a_stream_may_differ() {
    let folder = folder(&[("q", "select * from s;"), ("a", "k,v\n1,NA\n"), ("b", "K,new,v\nx,true,0.5\n"), ("c", "")]);
    let done = p4cep(&folder, "run q c a b --format csv");
    assert_eq!(values(&done), ["1,,", "x,0.5,true"], "{}", done.said);
}

#[test]
fn quoted_numbers() {
    let input = r#"{"v":"1.1"} {"v":"1.10"} {"v":"+9"} {"v":"10"}"#;
    gives("select v from s where v <> 'x';", input, &["1.1", "1.10", "\"'+9\"", "10"]);
    gives("select sum(v), max(v) from s emit final;", input, &["21.2,10"]);
    gives("select v from s where v = '7';", r#"{"v":"7"} {"v":"8"}"#, &["7"]);
    let late = format!("{}{{\"v\":\"1.10\"}}\n", many("{\"v\":\"1.1\"}\n"));
    assert!(piped("select v from s group by v emit final;", &late).said.contains("\"1.10\" would change"));
    assert!(piped("select sum(v) from s emit final;", &late).succeeded);
}

#[test]
fn no_rows_are_no_error() {
    let queries = [
        "select k, avg(a * b), max(s.c) from s where name = 'x' and ok and ip in 10.0.0.0/8 group by k window tumbling 1 ms;",
        "DEFINE A AS (name < 'm') B AS (a > prev(b)) PATTERN p (A B) FROM s PARTITION BY k WITHIN 1 second",
        "select * from s;",
    ];
    for query in queries {
        for input in ["", "[]", "time,k,a,b,c,name,ok,ip\n"] {
            gives(query, input, &[]);
        }
    }
    let query = "select a.x, y + 1 from a left asof join b on a.k = b.k;";
    let done = p4cep(&folder(&[("q", query), ("a", "k,x\none,1\n"), ("b", "")]), "run q a b --format csv");
    assert_eq!(values(&done), ["1,"], "{}", done.said);
}

#[test]
fn bad_rows_are_skipped_on_any_number_of_threads() {
    let good = 400_000;
    let file = |header: &str, row: &str, bad: &[&str]| {
        let line = |n: usize| {
            if n % 10_000 == 1 { format!("{}\n{row}\n", bad[n / 10_000 % bad.len()]) } else { format!("{row}\n") }
        };
        header.to_owned() + &String::from_iter((0..good).map(line))
    };
    let csv = file("name,v\n", "abc,1", &["x", "x,1,2", "x,oops", "\"x\"y,1"]);
    let json = file("", r#"{"v":1}"#, &[r#"{"v":"#, "oops", r#"{"v":oops}"#, r#"{"v":"1"#]);
    for (input, first) in [(csv, "line 3"), (json, "line 2")] {
        let [one, four] = ["--threads 1", "--threads 4"]
            .map(|threads| run("select sum(v) from s emit final;", &input, &format!("-q {threads}")));
        assert_eq!(one.said, four.said);
        assert!(four.said.contains("40 bad"), "{}", four.said);
        fails(four, &[&good.to_string()], first);
    }
    fails(run("select max(v) from s emit final;", "v\n9\noops\n10\n", "-q"), &["10"], "line 3");
    let query = "STREAM s (k INT); TABLE t (k INT PRIMARY KEY); select s.k from s join t on s.k = t.k;";
    fails(p4cep(&folder(&[("q", query), ("s", "1\n"), ("t", "1\nx\n")]), "run q s=s t=t"), &[], "line 2");
}

#[test]
fn which_field_is_the_time() {
    let query = "select window_start, count(*) from s window tumbling 1 day;";
    let rows = "2020-01-01,2024-01-02\n2019-01-01,2024-01-02\n";
    gives(query, &format!("born,ts\n{rows}"), &["2024-01-02T00:00:00Z,2"]);
    let input = format!("born,seen\n{rows}");
    let refusal = run(query, &input, "-q").said;
    assert!(refusal.contains("`born` or `seen`"), "{refusal}");
    let remedy = refusal.rsplit('`').nth(1).unwrap().replace("TIME born", "TIME seen");
    gives(&format!("{remedy} {query}"), &input, &["2024-01-02T00:00:00Z,2"]);
    fails(run(&format!("STREAM s (born DATE, seen DATE); {query}"), &input, "-q"), &[], "`TIME born`");
    gives("select born, count(*) from s;", &input, &["2020-01-01T00:00:00Z,1", "2019-01-01T00:00:00Z,2"]);
}

#[test]
fn counts_since_1970() {
    let query = "select window_start, max(ts) from s window tumbling 1 minute;";
    for [first, second] in [
        ["1704067201", "1704067261"],
        ["1704067201.25", "1704067261.1234567"],
        ["1704067201500", "1704067261500"],
        ["1704067201500000", "1704067261500000"],
        ["1704067201500000001", "1704067261500000001"],
    ] {
        let rows = [format!("2024-01-01T00:00:00Z,{first}"), format!("2024-01-01T00:01:00Z,{second}")];
        gives(query, &format!("ts\n{first}\n{second}\n"), &[&rows[0], &rows[1]]);
        let sorted = run("select ts, count(*) from s;", &format!("ts\n{second}\n{first}\n"), "-q");
        assert_eq!(values(&sorted), [format!("{first},1"), format!("{second},2")]);
    }
    let input = "ts\n1704067201500\n1704067201900\n1704067203000\n";
    let within = "DEFINE A AS (ts > 1704067201000) PATTERN p (A A) FROM s WITHIN 500 ms";
    gives(within, input, &["1704067201900"]);
    assert_eq!(values(&run(&format!("STREAM s (ts INT); {within}"), input, "-q")), ["1704067201900"]);
    let on_chip = run("select window_start, count(*) from s window tumbling 1 second;", input, "--target tofino2");
    assert_eq!(values(&on_chip), ["2024-01-01T00:00:01Z,2", "2024-01-01T00:00:03Z,1"], "{}", on_chip.said);
    gives(query, "ts\n1\n61\n", &["0,1", "60,61"]);
    gives("select window_start, count(*) from s window tumbling 500 ms;", "time\n0.1\n0.7\n", &["0,1", "0.5,1"]);

    let query = "select window_start, count(*) from a, b window tumbling 1 minute;";
    let folder = folder(&[("q", query), ("a", "ts\n1704067201\n"), ("b", "ts\n1704067202000\n")]);
    assert_eq!(values(&p4cep(&folder, "run q a b --format csv")), ["2024-01-01T00:00:00Z,2"]);
}

#[test]
fn long_text() {
    let stem = "x".repeat(700);
    let [a, b, c] = ["a", "b", "c"].map(|end| format!("{stem}{end}"));
    let input = format!("u,w\n{c},{b}\nshort,{b}\n{a},{a}\n{c},y\n");
    for declaration in ["", "STREAM s (u TEXT, w TEXT(701));"] {
        let gives = |query: &str, rows: &[&str]| gives(&format!("{declaration} {query}"), &input, rows);
        gives("select u, count(*) from s group by u emit final;", &[&format!("{c},2"), "short,1", &format!("{a},1")]);
        gives(
            &format!("select u = w, u < w, u > '{b}', u in ('{a}', 'short') from s;"),
            &["false,false,true,false", "false,true,false,true", "true,false,false,true", "false,true,true,false"],
        );
        gives("select max(u), min(w) from s emit final;", &[&format!("{c},{a}")]);
        gives(&format!("select '{b}' from s where u = 'short';"), &[&b]);
    }
    let wide = "y".repeat(200);
    gives(
        "select a, b from s group by a, b emit final;",
        &format!("a,b,n\n{wide},{wide},1\n"),
        &[&format!("{wide},{wide}")],
    );
    let huge = "z".repeat(255 * 4000);
    gives("select * from s;", &format!("n,u\n1,a\n2,{huge}\n"), &["1,a", &format!("2,{huge}")]);
    let on_chip = run("select u from s where n = 1;", &format!("n,u\n1,{a}\n2,{b}\n"), "--target tofino");
    assert_eq!(values(&on_chip), [&a], "{}", on_chip.said);
}

#[test]
fn long_text_that_comes_late_on_a_pipe() {
    let [a, b] = ["a", "b"].map(|end| "x".repeat(300) + end);
    let input = format!("n,u\n{}2,{b}\n2,{a}\n", many("1,short\n"));
    let done = piped("select u, count(*) from s where n = 2 group by u emit final;", &input);
    assert_eq!(values(&done), [format!("{b},1"), format!("{a},1")], "{}", done.said);
    assert_eq!(values(&piped(&format!("select u from s where u > '{a}';"), &input)), [&b]);
    let beside = piped("select u, max(w) from s where n = 2 group by u emit final;", &input.replace('\n', ",w\n"));
    assert!(beside.succeeded && values(&beside) == [format!("{b},w"), format!("{a},w")], "{}", beside.said);
    fails(piped("select max(u) from s emit final;", &input), &[&b], "cannot be put in order");
}

#[test]
fn a_sample_of_release_0_1_keeps_its_time_and_layout() {
    let stored = r#"{"parameters":{},"ports":{},"samples":{"s":[
        ["ts",{"Ok":{"Number":{"scale":0,"min":"-128","max":"127"}}}],["a",{"Ok":"Timestamp"}],["b",{"Ok":"Timestamp"}]]}}"#;
    let settings = p4cep::Settings { bindings: serde_json::from_str(stored).unwrap(), ..Default::default() };
    let plan = p4cep::Query::compile("q", "select count(*) from s window tumbling 1 day;", settings).unwrap().plan;
    let source = &plan.sources[0];
    assert_eq!(plan.streams[source.stream].time.unwrap().column, 1);
    assert_eq!(p4cep_ir::record::record_bytes(&source.layout), 17);
}

#[test]
fn a_count_of_seconds_among_milliseconds_is_a_bad_row() {
    let query = "select window_start, count(*) as n from s window tumbling 1 day;";
    let input = format!("ts\n{}1704067200\n{}", many("1704067201000\n"), many("1704067202000\n"));
    fails(run(query, &input, "--on embedded"), &["2024-01-01T00:00:00Z,42856"], "line 21430, field ts: ");
}

#[test]
fn a_leap_second_is_the_same_with_and_without_a_log_format() {
    let log = "10.0.0.60 - - [2016-12-31T23:59:60] \"GET / HTTP/1.1\" 200 1\n";
    let folder = folder(&[("q", "DEFINE A AS (Payload = /GET/) PATTERN p (A)"), ("a.log", log)]);
    for format in [&[][..], &["--log-format", "%h %l %u [%{%FT%T}t] \"%r\" %>s %b"]] {
        let done = finish(command(folder.path(), "run q a.log --format csv").args(format));
        assert!(done.rows.contains("2017-01-01T00:00:00Z"), "{}{}", done.rows, done.said);
    }
}
