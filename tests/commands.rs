//! The commands, as users call them.

mod common;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use common::{BOOKING, LOG, command, finish, folder, p4cep};

const STREAM: &str = "STREAM s (time UINT32, k TEXT(16), v INT32);\n";

#[test]
fn damaged_input_gives_the_rows_before_it_and_then_its_place() {
    let folder = folder(&[("q.cep", BOOKING), ("whole.log", LOG), ("cut.log", &format!("{LOG}10.0.0.1 - - [14/Mar"))]);
    let (whole, cut) = (p4cep(&folder, "run q.cep whole.log"), p4cep(&folder, "run q.cep cut.log"));
    assert!(whole.succeeded && !cut.succeeded);
    assert_eq!((whole.rows.lines().count(), &cut.rows), (4, &whole.rows));
    assert!(cut.said.contains(&format!("cut.log: line {}", LOG.lines().count() + 1)), "{}", cut.said);
}

#[test]
fn a_lost_row_is_reported_at_its_clause_and_fails_the_run() {
    for (query, cause) in [
        ("select 10 / v from s;", "1 row was lost to a division by zero"),
        ("select bounded(v, 1, 9) from s;", "outside its `bounded` range"),
        ("select (1 - v) * 9e37 * greatest(2 - v, 0) from s;", "more than 38 digits"),
    ] {
        let done =
            p4cep(&folder(&[("q.cep", &format!("{STREAM}{query}")), ("s.csv", "50,a,2\n7,b,0\n")]), "run q.cep s.csv");
        assert!(!done.succeeded && done.said.contains(cause) && done.said.contains("q.cep:2:"), "{}", done.said);
        assert_eq!(done.rows.lines().count(), 1, "{query}");
    }
}

#[test]
fn a_missing_value_or_a_repeated_key_is_refused() {
    let query =
        format!("{STREAM}TABLE t (k TEXT(4), w INT8, PRIMARY KEY (k)); select v, w from s join t on t.k = s.k;");
    let folder = folder(&[
        ("q.cep", &query),
        ("s.jsonl", "{\"time\": 1, \"k\": \"a\", \"v\": null}\n"),
        ("t.csv", "a,1\na,1\n"),
        ("u.csv", "a,1\na,2\n"),
    ]);
    for (arguments, parts) in [
        ("s.jsonl t=t.csv", ["s.jsonl: line 1", "field v"]),
        ("s.jsonl t=u.csv", ["u.csv", "stands twice"]),
        ("s.jsonl", ["`t`", "t=FILE"]),
    ] {
        let done = p4cep(&folder, &format!("run q.cep {arguments}"));
        assert!(
            !done.succeeded && done.rows.is_empty() && parts.iter().all(|part| done.said.contains(part)),
            "{}",
            done.said
        );
    }
}

#[test]
fn a_stray_word_among_numbers_is_named_where_it_would_change_the_answer() {
    for (query, is_refused) in [
        ("select max(v) from s;", true),
        ("select v > prev(v) from s;", true),
        ("select v + 1 from s;", true),
        ("select v as w from s to t; select max(w) from t;", true),
        ("select v from s;", false),
        ("select max(k) from s;", false),
    ] {
        let files = [("q.cep", query), ("s.csv", "k,v\na,9\nb,10\nc,oops\n")];
        let done = p4cep(&folder(&files), "run q.cep s.csv");
        assert_eq!((!done.succeeded, done.said.contains("s.csv: line 4")), (is_refused, is_refused), "{}", done.said);
    }
}

#[test]
fn rows_come_out_while_the_input_is_still_open() {
    let folder = folder(&[("q.cep", &format!("{STREAM}select v from s;"))]);
    let mut running =
        command(folder.path(), "run q.cep - -q").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut rows) = (running.stdin.take().unwrap(), BufReader::new(running.stdout.take().unwrap()).lines());
    for value in 1..4 {
        writeln!(input, "{value},a,{value}").unwrap();
        assert_eq!(rows.next().unwrap().unwrap(), format!(r#"{{"_stream":"result","v":{value}}}"#));
    }
    drop(input);
    assert!(running.wait().unwrap().success());
}

#[test]
fn text_stays_text_in_csv_in_file_names_and_in_p4() {
    let query =
        format!("{STREAM}decouple s to part by k; select v as \"*/ x\\\" from s to \"in\n#error\" where k <> '\\';");
    let folder = folder(&[("q.cep", &query), ("s.csv", "time,k,v\n1,=1+1,5\n2,../up,6\n")]);
    let rows = p4cep(&folder, "run q.cep s.csv --format csv").rows;
    assert!(rows.starts_with("_stream,time,k,v,*/ x\\\n") && rows.contains("part:=1+1,1,\"'=1+1\",5,\n"), "{rows}");
    assert!(p4cep(&folder, "run q.cep s.csv --output-dir out").succeeded);
    let written = fs::read_to_string(folder.path().join("out/part.%2E%2E%2Fup.jsonl")).unwrap();
    assert_eq!(written, "{\"_stream\":\"part:../up\",\"time\":2,\"k\":\"../up\",\"v\":6}\n");
    assert!(p4cep(&folder, "gen q.cep -o bundle").succeeded);
    let p4 = fs::read_to_string(folder.path().join("bundle/q.p4")).unwrap();
    assert!(
        p4.lines()
            .filter(|line| line.contains("#error") || line.contains("*/ x"))
            .all(|line| line.trim_start().starts_with("//") && !line.ends_with('\\'))
    );
}

#[test]
fn a_bundle_is_deterministic_and_its_program_ignores_predicates_and_comments() {
    let changed =
        format!("-- Another comment.\n\n{}", BOOKING.replace("form2\\.html/)", "step\\d+\\.php/i AND dst_port = 80)"));
    let folder =
        folder(&[("q.cep", BOOKING), ("changed.cep", &changed), ("longer.cep", &BOOKING.replace("C T)", "C C T)"))]);
    let generated = |query: &str, bundle: &str| {
        assert!(p4cep(&folder, &format!("gen {query}.cep -o {bundle}")).succeeded);
        ["manifest.json", "entries.json", &format!("{query}.p4")]
            .map(|name| fs::read_to_string(folder.path().join(bundle).join(name)).unwrap())
    };
    let program =
        |files: &[String; 3]| serde_json::from_str::<serde_json::Value>(&files[0]).unwrap()["program"].clone();
    let (first, changed) = (generated("q", "a"), generated("changed", "b"));
    assert_eq!(first, generated("q", "c"));
    assert!(program(&first) == program(&changed) && first[1] != changed[1]);
    assert_ne!(program(&first), program(&generated("longer", "a")));
    assert!(!folder.path().join("a/q.p4").exists());
}

#[test]
fn a_bundle_keeps_its_samples_parameters_and_table_data() {
    let query = "PARAM least = 1; TABLE t (k TEXT(12), w DECIMAL(30, 2), PRIMARY KEY (k)); select w from s join t on t.k = s.k where v > least;";
    let folder = folder(&[
        ("q.cep", query),
        ("s.csv", "k,v\na,1.5\n"),
        ("t.csv", "k,w\n\"a,é\",-1234567890123456789012.05\nb,7\n"),
    ]);
    let done = p4cep(&folder, "gen q.cep t=t.csv --sample s.csv --set least=2 -o bundle");
    assert!(done.succeeded, "{}", done.said);
    fs::remove_file(folder.path().join("q.cep")).unwrap();
    let bundle = p4cep_runtime::bundle::Bundle::open(&folder.path().join("bundle")).unwrap();
    assert!(done.said.contains(&format!("{:08x}", bundle.query.program().unwrap().identity)));
    let rows = bundle.tables.0[0].as_ref().unwrap();
    let rows = Vec::from_iter(
        rows.each().map(|row| p4cep_runtime::output::describe_row(&bundle.query.plan.tables.raw[0].columns, &row)),
    );
    let rows = std::collections::BTreeSet::from_iter(rows);
    assert_eq!(Vec::from_iter(rows), ["k = a,é, w = -1234567890123456789012.05", "k = b, w = 7"]);
}

#[test]
fn a_missing_compiler_is_named_with_where_to_get_it() {
    let folder = folder(&[("q.cep", BOOKING), ("a.log", LOG)]);
    let done = finish(command(folder.path(), "run q.cep a.log --on bmv2").env("PATH", folder.path()));
    assert!(!done.succeeded && done.said.contains("p4c-bm2-ss") && done.said.contains("p4lang"), "{}", done.said);
}
