//! Time order on files and pipes, silence, and interrupts, as docs/time.md gives them.

#[expect(dead_code, reason = "each test program uses some of it")]
mod common;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use common::{Done, command, finish, folder, p4cep};
use tempfile::TempDir;

const BOUGHT: &str = r"DEFINE C AS (Payload = /^GET \/cart/) P AS (Payload = /^GET \/pay/) PATTERN bought (C P)";
const STREAM: &str = "STREAM s (time UINT32, k TEXT(4), v INT32);\n";
/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
const YEAR: i64 = 365 * 24 * 3600;

/// Lines of (client, seconds into a day in 2020, page).
fn log(lines: &[(u8, i64, &str)]) -> String {
    let line = |&(client, second, page): &(u8, i64, &str)| {
        let time = jiff::Timestamp::from_second(1_600_000_000 + second).unwrap();
        format!("10.0.0.{client} - - [{time}] \"GET /{page} HTTP/1.1\" 200 1\n")
    };
    lines.iter().map(line).collect()
}

/// The rows of `--format csv`, without their header and stream.
fn values(rows: &str) -> Vec<&str> {
    rows.lines().skip(1).map(|row| row.split_once(',').unwrap().1).collect()
}

fn clients(rows: &str) -> Vec<&str> {
    values(rows).into_iter().map(|row| row.split(',').nth(1).unwrap()).collect()
}

fn engines() -> Vec<&'static str> {
    let has_bmv2 = ["p4c-bm2-ss", "simple_switch"].iter().all(|tool| p4cep_controlplane::toolchain::find(tool).is_ok());
    if !has_bmv2 {
        eprintln!("SKIPPED on BMv2: p4c and simple_switch are not on PATH");
    }
    ["embedded", "reference"].into_iter().chain(has_bmv2.then_some("bmv2")).collect()
}

/// A run whose standard input stays open.
struct Running {
    child: Child,
    input: Option<ChildStdin>,
    rows: Receiver<String>,
    said: Receiver<String>,
    seen: [String; 2],
}

fn lines_of(output: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || BufReader::new(output).lines().try_for_each(|line| sender.send(line.unwrap() + "\n")));
    lines
}

impl Running {
    fn start(folder: &TempDir, arguments: &str) -> Self {
        let mut command = command(folder.path(), arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (rows, said) = (lines_of(child.stdout.take().unwrap()), lines_of(child.stderr.take().unwrap()));
        Self { input: child.stdin.take(), child, rows, said, seen: Default::default() }
    }

    fn write(&mut self, text: &str) -> &mut Self {
        self.input.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn wait_for(&mut self, stream: usize, wanted: &str) -> &mut Self {
        while !self.seen[stream].contains(wanted) {
            let line = [&self.rows, &self.said][stream].recv_timeout(PATIENCE);
            self.seen[stream] += &line.unwrap_or_else(|_| panic!("no `{wanted}` in {:?}", self.seen));
        }
        self
    }

    #[track_caller]
    fn expect_row(&mut self, wanted: &str) -> &mut Self {
        self.wait_for(0, wanted)
    }

    #[track_caller]
    fn expect_message(&mut self, wanted: &str) -> &mut Self {
        self.wait_for(1, wanted)
    }

    fn close(&mut self) -> Done {
        self.input = None;
        self.wait()
    }

    fn signal(&mut self, name: &str) -> Done {
        assert!(Command::new("kill").args([name, &self.child.id().to_string()]).status().unwrap().success());
        self.wait()
    }

    fn wait(&mut self) -> Done {
        let succeeded = self.child.wait().unwrap().success();
        let [rows, said] = std::mem::take(&mut self.seen);
        Done { succeeded, rows: rows + &String::from_iter(&self.rows), said: said + &String::from_iter(&self.said) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// The same on every engine.
#[track_caller]
fn piped(query: &str, input: &str) -> Done {
    let folder = folder(&[("q.cep", query)]);
    let run = |engine| Running::start(&folder, &format!("run q.cep - --format csv --on {engine}")).write(input).close();
    let mut all = Vec::from_iter(engines().into_iter().map(run));
    assert!(all.iter().all(|done| (&done.rows, done.succeeded) == (&all[0].rows, all[0].succeeded)), "{query}");
    all.swap_remove(0)
}

fn fifo(folder: &TempDir, name: &str) -> File {
    assert!(Command::new("mkfifo").arg(folder.path().join(name)).status().unwrap().success());
    File::options().read(true).write(true).open(folder.path().join(name)).unwrap()
}

#[test]
fn files_give_the_rows_of_their_sorted_copy_on_every_road() {
    let older = log(&[(1, 1, "cart"), (2, 3, "cart"), (2, 2, "pay"), (3, 5, "cart")]);
    let newer = log(&[(3, 9000, "pay"), (9, 9 * YEAR, "cart"), (1, 9001, "pay"), (4, 9002, "cart"), (4, 9002, "pay")]);
    let joined = format!("{newer}{older}");
    let query = format!("IDLE TIMEOUT 1 day; {BOUGHT}");
    let folder = folder(&[("q.cep", &query), ("a.log", &older), ("b.log", &newer), ("all.log", &joined)]);
    assert!(p4cep(&folder, "gen q.cep -o bundle").succeeded);
    assert!(p4cep(&folder, "replay bundle all.log --write saved.pcap").succeeded);
    let on_engines = engines().into_iter().map(|engine| format!("all.log --on {engine}"));
    let others = [
        "b.log a.log",
        "all.log --threads 1",
        "all.log --trace 10.0.0.1",
        "all.log --target tofino2",
        "saved.pcap",
        "-",
    ];
    for arguments in on_engines.chain(others.map(String::from)) {
        let mut command = command(folder.path(), &format!("run q.cep --format csv {arguments}"));
        let done = finish(command.stdin(File::open(folder.path().join("all.log")).unwrap()));
        assert!(done.succeeded, "{arguments}: {}", done.said);
        assert_eq!(clients(&done.rows), ["10.0.0.3", "10.0.0.1", "10.0.0.4"], "{arguments}");
    }
}

#[test]
fn a_query_without_state_keeps_the_order_of_its_input() {
    let (query, rows) = (format!("{STREAM}select v from s;"), "9,a,1\n4000000000,a,2\n3,a,3\n");
    assert_eq!(values(&piped(&query, rows).rows), ["1", "2", "3"]);
    let done = p4cep(&folder(&[("q.cep", &query), ("s.csv", rows)]), "run q.cep s.csv --format csv");
    assert_eq!(values(&done.rows), ["1", "2", "3"]);
}

#[test]
fn many_rows_are_held_until_the_order_is_known_even_without_temporary_files() {
    let rows = String::from_iter((1..=150_000).map(|time| format!("{time},a,1\n")));
    let query = format!("{STREAM}select time, count(*) as n from s;");
    let folder = folder(&[("q.cep", &query), ("sorted.csv", &rows), ("last.csv", &format!("{rows}0,a,1\n"))]);
    for directory in [folder.path(), "/no/such/directory".as_ref()] {
        for (file, first) in [("sorted.csv", 1), ("last.csv", 0)] {
            let done =
                finish(command(folder.path(), &format!("run q.cep {file} --format csv")).env("TMPDIR", directory));
            let expected = (first..=150_000).zip(1..).map(|(time, count)| format!("{time},{count}"));
            assert!(done.succeeded && expected.eq(values(&done.rows)), "{file}: {}", done.said);
        }
    }
}

#[test]
fn a_pipe_is_put_in_order_within_its_lateness() {
    let lines = [(1, 9, "pay"), (2, 10, "cart"), (2, 11, "cart"), (1, 2, "cart"), (3, 40, "cart"), (3, 41, "cart")];
    let lines = log(&[&lines[..], &[(4, 20, "cart"), (4, 21, "pay"), (5, 10, "cart")]].concat());
    // Nothing between 11 and 31 has gone on, so only the last line has lost its place.
    let done = piped(BOUGHT, &lines);
    assert_eq!(clients(&done.rows), ["10.0.0.1", "10.0.0.4"]);
    assert!(
        !done.succeeded && done.said.contains("1 row came too late and was lost: standard input: line 9"),
        "{}",
        done.said
    );
    assert!(piped(&format!("{BOUGHT} LATENESS 1 minute"), &lines).succeeded);
}

#[test]
fn a_stray_stamp_on_any_line_of_a_pipe_costs_at_most_its_own_row() {
    let query = format!(
        "{STREAM}select window_start, count(*) as n, last(v) as v from s where v > 0 window tumbling 10 seconds;"
    );
    let folder = folder(&[("q.cep", &query)]);
    let rows = ["100,a,1\n", "101,a,2\n", "112,a,3\n", "113,a,4\n"];
    for at in 0..=rows.len() {
        for stray in ["4000000000,a,9\n", "5,a,9\n", "4000000000,a,0\n4000000001,a,0\n5,a,0\n"] {
            let input = [&rows[..at], &[stray], &rows[at..]].concat().concat();
            let done = Running::start(&folder, "run q.cep - --format csv").write(&input).close();
            let others = Vec::from_iter(values(&done.rows).into_iter().filter(|row| !row.ends_with(",9")));
            assert_eq!(others, ["100,2,2", "110,2,4"], "{input}");
            assert_eq!(done.succeeded, !stray.starts_with('5') || at < 2, "{input}{}", done.said);
        }
    }
}

#[test]
fn lines_that_are_no_event_cost_nothing() {
    let query = format!("{BOUGHT} WHERE client <> 10.0.0.7; select count(*) as n from bought window tumbling 1 hour;");
    let strays = [(1, YEAR, "logo"), (1, YEAR, "logo"), (7, YEAR, "cart"), (7, YEAR, "cart"), (1, -YEAR, "logo")];
    let done = piped(&query, &log(&[&[(1, 0, "cart"), (1, 1, "cart")], &strays[..], &[(1, 2, "pay")]].concat()));
    assert_eq!((values(&done.rows), done.succeeded), (vec!["1"], true), "{}", done.said);
}

#[test]
fn a_late_row_is_lost_only_where_its_place_matters() {
    let rows = "20,a,1\n25,a,2\n26,a,4\n21,a,8\n";
    for (select, expected) in [
        ("sum(v) as v from s", Some("15")),
        ("sum(v) as v from s window tumbling 10 seconds", Some("15")),
        ("sum(v) as v from s window tumbling 5 seconds lateness 1 second", Some("6")),
        ("last(v) as v from s window tumbling 10 seconds lateness 5 seconds", Some("4")),
        ("sum(v) as v from s window tumbling 5 seconds", None),
        ("last(v) as v from s window tumbling 10 seconds", None),
        ("prev(v) as v from s", None),
        ("sum(v) as v from s window size 2", None),
    ] {
        let done = piped(&format!("{STREAM}select {select};"), rows);
        assert_eq!(done.succeeded.then(|| values(&done.rows).pop().unwrap()), expected, "{select}: {}", done.said);
        assert_eq!(done.said.contains("lost standard input: line 4"), expected.is_none(), "{select}: {}", done.said);
    }
}

#[test]
fn held_rows_go_on_when_the_pipe_is_quiet_but_a_stray_stays() {
    let folder = folder(&[("q.cep", &format!("{BOUGHT} LATENESS 300 ms"))]);
    let mut running = Running::start(&folder, "run q.cep - --format csv");
    running.write(&log(&[(1, 0, "cart"), (9, 20 * YEAR, "cart"), (1, 1, "pay")])).expect_row("10.0.0.1");
    running.write(&log(&[(2, 2, "cart"), (2, 3, "pay")])).expect_row("10.0.0.2");
    running.write(&log(&[(3, 1, "cart")])).expect_message("lost standard input: line 6");
    let done = running.write(&log(&[(9, 20 * YEAR, "pay")])).close();
    assert_eq!((clients(&done.rows), done.succeeded), (vec!["10.0.0.1", "10.0.0.2", "10.0.0.9"], false));
}

#[test]
fn a_window_waits_for_its_lateness_once() {
    for aggregate in ["sum", "last"] {
        let query = format!("{STREAM}select {aggregate}(v) as v from s window tumbling 1 hour lateness 1 hour;");
        let folder = folder(&[("q.cep", &query)]);
        Running::start(&folder, "run q.cep - --format csv")
            .write("5,a,77\n7200,a,1\n7200,a,1\n")
            .expect_row("result,77");
    }
}

#[test]
fn windows_close_in_silence_where_stamps_follow_the_wall_clock() {
    let folder = folder(&[("q.cep", &format!("{STREAM}select sum(v) as v from s window tumbling 2 seconds;"))]);
    for engine in engines() {
        let mut running = Running::start(&folder, &format!("run q.cep - --format csv --on {engine}"));
        running.write("1,a,5\n9,a,6\n9,a,6\n").expect_row("result,5");
        running.write(&format!("{},a,77\n", jiff::Timestamp::now().as_second())).expect_row("result,77");
        assert!(running.close().succeeded);
    }
}

#[test]
fn pipes_are_merged_with_each_other_and_with_files() {
    let folder =
        folder(&[("q.cep", &format!("{STREAM}select v, prev(v) as before from s;")), ("c.csv", "90,a,9\n3,a,3\n")]);
    let mut other = fifo(&folder, "b.csv");
    other.write_all(b"2,a,2\n5,a,5\n").unwrap();
    let mut running = Running::start(&folder, "run q.cep - b.csv c.csv --format csv");
    running.write("1,a,1\n4,a,4\n").expect_row("result,5,4").write("6,a,6\n").expect_row("result,6,5");
    drop(other);
    let done = running.close();
    assert_eq!((values(&done.rows), done.succeeded), (vec!["1,", "2,1", "3,2", "4,3", "5,4", "6,5", "9,6"], true));
}

#[test]
fn a_signal_ends_the_input_and_half_a_line_is_no_row() {
    let folder = folder(&[("q.cep", &format!("{STREAM}select sum(v) as v from s window tumbling 1 hour;"))]);
    for (engine, signal) in engines().into_iter().zip(["-INT", "-TERM", "-INT"]) {
        let mut running = Running::start(&folder, &format!("run q.cep - --format csv --on {engine}"));
        let done = running.write("1,a,5\n3600,a,6\n3601,a,1\n3602,a,10").expect_row("result,5").signal(signal);
        assert_eq!((values(&done.rows), done.succeeded), (vec!["5", "7"], true), "{}", done.said);
        assert!(done.said.contains("3 inputs gave 2 rows"), "{}", done.said);
    }
    let mut running = Running::start(&folder, "run q.cep - --format csv");
    let done = running.write("3600,a,6\n3601,a,1\n1,a,5\n").expect_message("line 3").signal("-INT");
    assert!(!done.succeeded && values(&done.rows) == ["7"] && done.said.contains("error: 1 row"), "{}", done.said);
}

#[test]
fn a_signal_ends_a_fifo_that_has_no_writer_and_a_replay() {
    let folder = folder(&[("q.cep", BOUGHT)]);
    drop(fifo(&folder, "never.log"));
    let lines = log(&[(1, 0, "cart"), (1, 1, "pay")]) + "oops\n";
    let done = Running::start(&folder, "run q.cep - never.log --format csv")
        .write(&lines)
        .expect_message("line 3")
        .signal("-TERM");
    assert_eq!(clients(&done.rows), ["10.0.0.1"], "{}", done.said);
    assert!(p4cep(&folder, "gen q.cep -o bundle").succeeded);
    let done = Running::start(&folder, "replay bundle - --write saved.pcap")
        .write(&lines)
        .expect_message("line 3")
        .signal("-INT");
    assert!(done.said.contains("wrote 2 inputs"), "{}", done.said);
    assert_eq!(clients(&p4cep(&folder, "run q.cep saved.pcap --format csv").rows), ["10.0.0.1"]);
}

#[test]
fn a_file_under_the_output_directory_may_be_renamed() {
    let folder = folder(&[("q.cep", &format!("{STREAM}select v from s;"))]);
    let (file, renamed) = (folder.path().join("out/result.csv"), folder.path().join("out/result.csv.1"));
    let mut running = Running::start(&folder, "run q.cep - --format csv --output-dir out");
    running.write("1,a,5\n");
    while !fs::read_to_string(&file).is_ok_and(|rows| rows.ends_with("5\n")) {
        assert!(running.child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(10));
    }
    fs::rename(&file, &renamed).unwrap();
    assert!(running.write("2,a,6\n").close().succeeded);
    assert_eq!(
        [renamed, file].map(|path| fs::read_to_string(path).unwrap()),
        ["_stream,v\nresult,5\n", "_stream,v\nresult,6\n"]
    );
}

#[test]
fn bad_lines_are_counted_and_the_first_shown_once_on_any_number_of_threads() {
    let visit = |number: i64| {
        log(&[(1, number + 1, "pay"), (1, number, "cart")]) + &log(&[(2, number, "logo")]).repeat(400) + "cut [\n"
    };
    let folder = folder(&[("q.cep", BOUGHT), ("a.log", &String::from_iter((0..150).map(|number| visit(2 * number))))]);
    for threads in [1, 4] {
        let done = p4cep(&folder, &format!("run q.cep a.log --quiet --threads {threads}"));
        let places = Vec::from_iter(done.said.lines().map(|line| line.split(": expected").next().unwrap()));
        let shown = (1..=5).map(|number| format!("warning: skipped a.log: line {}", 403 * number));
        assert_eq!(
            places,
            Vec::from_iter(shown.chain(["error: 150 bad lines or rows were skipped, first a.log: line 403".into()]))
        );
        assert!(!done.succeeded && done.rows.lines().count() == 150);
    }
}

#[test]
fn totals_at_the_end_need_no_order_and_other_aggregates_there_do() {
    let folder = folder(&[("s.csv", "30,a,3\n20,a,2\n21,a,4\n10,a,1\n")]);
    for (aggregate, value, is_late) in [("sum", "10", false), ("last", "3", true)] {
        let query = format!("{STREAM}select {aggregate}(v) as v from s emit final;");
        fs::write(folder.path().join("q.cep"), &query).unwrap();
        assert_eq!(values(&p4cep(&folder, "run q.cep s.csv --format csv").rows), [value]);
        let done = piped(&query, "30,a,3\n20,a,2\n21,a,4\n10,a,1\n");
        assert_eq!((values(&done.rows), done.succeeded), (vec![value], !is_late), "{}", done.said);
    }
}

#[test]
fn a_given_log_format_reaches_run_and_replay() {
    let lines = "1600000002|10.0.0.9|10.0.0.1|GET /pay\n1600000001|10.0.0.9|10.0.0.1|GET /cart\n";
    let (folder, format) = (folder(&[("q.cep", BOUGHT), ("a.log", lines)]), "--log-format %{sec}t|%h|%{X-Real-IP}i|%r");
    assert!(p4cep(&folder, "gen q.cep -o bundle").succeeded);
    assert!(p4cep(&folder, &format!("replay bundle a.log --write saved.pcap {format}")).succeeded);
    for input in [format!("a.log {format}"), "saved.pcap".into()] {
        assert_eq!(clients(&p4cep(&folder, &format!("run q.cep --format csv {input}")).rows), ["10.0.0.1"]);
    }
    let done = p4cep(&folder, "run q.cep a.log");
    assert!(
        !done.succeeded && done.said.contains("a.log: line 1") && done.said.contains("--log-format"),
        "{}",
        done.said
    );
}

#[test]
fn a_second_signal_ends_a_run_whose_output_is_stuck() {
    let rows = String::from_iter((0..50_000).map(|time| format!("{time},a,1\n")));
    let folder = folder(&[("q.cep", &format!("{STREAM}select * from s;")), ("s.csv", &rows)]);
    let mut child = command(folder.path(), "run q.cep s.csv --threads 1").stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    while child.try_wait().unwrap().is_none() {
        assert!(Command::new("kill").arg(child.id().to_string()).status().unwrap().success());
        std::thread::sleep(Duration::from_millis(200));
    }
    assert_eq!(child.wait().unwrap().code(), Some(130));
}
