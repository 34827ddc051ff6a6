//! `run --trace`

use std::fs;

use p4cep_io::capture::Writer;
use p4cep_workloads::clicks::{Connection, Direction};

use crate::common::{folder, p4cep};
use crate::log;

const LETTERS: &str = "DEFINE A AS (Payload = /^GET .a/) B AS (Payload = /^GET .b/) C AS (Payload = /^GET .c/)\n";

#[track_caller]
fn assert_tells(said: &str, parts: &[&str]) {
    let rest = parts.iter().try_fold(said, |rest, part| Some(rest.split_once(part)?.1));
    assert!(rest.is_some(), "{said}");
}

#[test]
fn each_reason_for_no_match_is_told() {
    let query = format!(
        "IDLE TIMEOUT 10 minutes; {LETTERS} LONG AS (Payload = /^GET .[az].*HTTP/)
         PATTERN quick (A B) WITHIN 5 seconds  PATTERN secure (A B) WHERE dst_port = 443  PATTERN late (C C)"
    );
    let visits = [(0, "a"), (1, "x\x1b[2J"), (2, "c"), (3, "a"), (9, "b"), (10, "c"), (700, "c")];
    let visits = visits.into_iter().flat_map(|(at, page)| [("10.0.0.1", at, page), ("10.0.0.2", at, "c")]);
    let folder = folder(&[("q.cep", &query), ("a.log", &log(visits))]);
    let done = p4cep(&folder, "run q.cep a.log --trace 10.0.0.1");
    assert_tells(
        &done.said,
        &[
            "09:00:00Z  A ",
            "(wins over LONG: its match ends first)",
            "quick   in 1 (A), waiting for B",
            "secure  hidden by its WHERE",
            "late    not begun; it starts with C",
            "no event  GET /x\\u{1b}[2J",
            "quick   broken off; it was in 1 (A), waiting for B",
            "quick   too slow: it took 6 s, and WITHIN allows less than 5 s",
            "late    forgotten after 10 min of silence; it was in 1 (C)",
            "In the end",
            "secure  no match: it saw no event",
        ],
    );
    assert!(!done.said.contains("MATCH") && done.succeeded);
    assert_eq!(done.rows, p4cep(&folder, "run q.cep a.log").rows);
    assert_tells(&p4cep(&folder, "run q.cep a.log --trace 10.0.0.3").said, &["no input had the key `10.0.0.3`"]);
}

#[test]
fn a_retransmission_is_told_whatever_the_key() {
    let folder = folder(&[("q.cep", &format!("{LETTERS}PATTERN own (A A) PATTERN all (A A) PARTITION BY dst_port"))]);
    let (mut frame, file) = (Vec::new(), fs::File::create(folder.path().join("a.pcap")).unwrap());
    Connection::for_clients(1, 0)[0].write_frame(Direction::ToServer, b"GET /a", &mut frame);
    let mut capture = Writer::new(file).unwrap();
    (1..3).for_each(|time| capture.write(time, &frame).unwrap());
    capture.finish().unwrap();
    let said = p4cep(&folder, "run q.cep a.pcap --trace 80").said;
    assert_tells(&said, &["all  in 1 (A)", "GET /a", "all  passed over: a retransmission"]);
}

#[test]
fn records_are_followed_by_several_fields_and_through_other_statements() {
    let query = "STREAM s (k TEXT(8), n DECIMAL(4, 2), v INT32);
        DEFINE UP AS (v > PREV(v)) BIG AS (total > 5)
        PATTERN rise (UP UP) FROM s WHERE v <> 0 PARTITION BY n, k;
        select k, n, sum(v) as total from s to sums;
        PATTERN big (BIG) FROM sums PARTITION BY n, k;";
    let rows = "k,n,v\n\"a,b\",-1.5,1\nz,1,9\n\"a,b\",-1.5,0\n\"a,b\",-1.5,2\n\"a,b\",-1.5,3\n";
    let folder = folder(&[("q.cep", query), ("s.csv", rows), ("none.cep", "select v from s;")]);
    let said = p4cep(&folder, "run q.cep s.csv --trace=-1.50,a,b").said;
    assert_tells(&said, &["v = 1: no predicate", "v = 0\n    rise  hidden by the WHERE of line 3", "total = 10: BIG"]);
    assert_tells(&said, &["In the end", "rise  1 match", "big   3 matches"]);
    assert_tells(
        &p4cep(&folder, "run q.cep s.csv --trace a").said,
        &["error: `a` is no key", "n (a number), k (text)"],
    );
    assert_tells(&p4cep(&folder, "run none.cep s.csv --trace a").said, &["error: ", "the query has none"]);
}

#[test]
fn a_trace_has_a_match_for_each_row_of_its_client() {
    let query = format!(
        "IDLE TIMEOUT 20 seconds; {LETTERS} PATTERN p (A [^A]* C) WITHIN 15 seconds
         PATTERN q ((A | B B){{2}}) AFTER MATCH SKIP PAST LAST ROW"
    );
    let (clients, mut random) = (["10.0.0.1", "2001:db8::1", "host.example"], fastrand::Rng::with_seed(1));
    let visits = (0..600).map(|at| (clients[random.usize(..3)], 2 * at, ["a", "b", "c", "x"][random.usize(..4)]));
    let folder = folder(&[("q.cep", &query), ("a.log", &log(visits))]);
    for client in clients {
        let done = p4cep(&folder, &format!("run q.cep a.log --trace {client}"));
        for pattern in ["p", "q"] {
            let is_own = |row: &&str| row.contains(&format!(":\"{pattern}\"")) && row.contains(client);
            let rows = done.rows.lines().filter(is_own).count();
            assert!(rows > 3 && done.said.matches(&format!("    {pattern}  MATCH")).count() == rows, "{}", done.said);
        }
    }
}
