//! `run --web`

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use p4cep_controlplane::toolchain;
use tempfile::TempDir;

use crate::common::{BOOKING, LOG, command, folder, p4cep};
use crate::{ODD_NAME, browser, log};

/// Only keeps a broken test from hanging.
const DEADLINE: Duration = Duration::from_secs(120);

struct Served {
    child: Child,
    said: Lines<BufReader<ChildStderr>>,
    address: String,
    token: String,
    rows: std::path::PathBuf,
}

impl Served {
    fn start(folder: &TempDir, arguments: &str) -> Self {
        let (mut command, rows) =
            (command(folder.path(), &format!("{arguments} --web --web-port 0")), folder.path().join("rows"));
        let out = std::fs::File::create(&rows).unwrap();
        let mut child = command.stdin(Stdio::piped()).stdout(out).stderr(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(child.stderr.take().unwrap()).lines();
        let first = said.next().unwrap().unwrap();
        let (address, token) = first.strip_prefix("serving http://").and_then(|it| it.split_once('/')).expect(&first);
        Self { child, said, address: address.into(), token: token.trim_end_matches('/').into(), rows }
    }

    fn ended(folder: &TempDir, arguments: &str) -> Self {
        let mut served = Self::start(folder, arguments);
        assert!(served.said.any(|line| line.unwrap().contains("until Ctrl-C")));
        served
    }

    fn ask(&self, head: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "{head}\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    fn metrics(&self) -> BTreeMap<String, u64> {
        let answer = self.ask("GET /metrics HTTP/1.1\r\nHost: localhost");
        let series = answer.lines().filter_map(|line| line.strip_prefix("p4cep_")?.rsplit_once(' '));
        series.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
    }

    fn states(&self, pattern: &str) -> Vec<u64> {
        let metrics = self.metrics();
        (0..)
            .map_while(|state| metrics.get(&format!("state_keys{{pattern=\"{pattern}\",state=\"{state}\"}}")).copied())
            .collect()
    }

    /// Whether it succeeds, and its rows.
    fn interrupt(mut self) -> (bool, String) {
        assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", self.child.id())]).status().unwrap().success());
        (self.child.wait().unwrap().success(), std::fs::read_to_string(&self.rows).unwrap())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Ten clients have gone idle. Of the others, ten times n have taken the first n steps of a booking.
fn shoppers() -> String {
    let clients = Vec::from_iter((0..70).map(|client| format!("10.0.0.{client}")));
    let steps =
        |client: usize| ["form1.html", "form2.html", "form3.html"].into_iter().take([1, 1, 2, 2, 3, 3, 3][client / 10]);
    let visits = |(at, client)| steps(at).map(move |page| (client, if at < 10 { 0 } else { 2000 }, page));
    log(clients.iter().map(String::as_str).enumerate().flat_map(visits))
}

#[test]
fn keys_are_counted_in_their_states_in_the_switch_and_on_the_host() {
    let folder = folder(&[("q.cep", BOOKING), ("a.log", &shoppers())]);
    let real = toolchain::available(&[toolchain::P4C, "simple_switch"]).then_some("--slots 16 --on bmv2");
    for options in ["--slots 65536", "--slots 16"].into_iter().chain(real) {
        let served = Served::ended(&folder, &format!("run q.cep a.log {options}"));
        assert_eq!((served.states("booked"), served.states("abandoned")), (vec![0, 10, 20, 30, 0, 0], vec![0, 60, 0]));
        let metrics = served.metrics();
        let [used, on_host] = ["slots_used", "host_keys"].map(|name| metrics[&format!("{name}{{store=\"client\"}}")]);
        assert!(used + on_host == 60 && (on_host > 0) == options.contains("16"), "{metrics:?}");
        assert_eq!((metrics["inputs_total"], metrics["events_total{predicate=\"F2\"}"]), (150, 50));
    }
}

#[test]
fn state_that_has_moved_to_the_host_is_counted_once() {
    let query = "STREAM s (k UINT32, g UINT32); DEFINE ANY AS (n > 0)
        select g, count(*) as n from s to counts group by k; PATTERN long (ANY{70}) FROM counts PARTITION BY g;";
    let rows = String::from_iter((0..130).map(|key| format!("{key},{}\n", key % 2)));
    let served = Served::ended(&folder(&[("q.cep", query), ("s.csv", &rows)]), "run q.cep s.csv --slots 8");
    assert_eq!(served.states("long"), [vec![0], vec![2; 65], vec![0; 5]].concat());
}

#[test]
fn the_page_follows_a_pipe_that_has_fallen_silent_and_the_rows_are_the_same() {
    let folder = folder(&[("q.cep", BOOKING), ("a.log", LOG)]);
    for engine in ["--on embedded", "--on reference", "--target tofino"] {
        let (mut served, started) = (Served::start(&folder, &format!("run q.cep - {engine}")), Instant::now());
        served.child.stdin.as_mut().unwrap().write_all(LOG.as_bytes()).unwrap();
        while served.metrics()["rows_total{stream=\"booked\"}"] < 2 {
            assert!(started.elapsed() < DEADLINE);
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(served.metrics()["running"], 1);
        drop(served.child.stdin.take());
        assert!(served.said.any(|line| line.unwrap().contains("until Ctrl-C")));
        assert_eq!(served.interrupt(), (true, p4cep(&folder, &format!("run q.cep a.log {engine}")).rows));
    }
}

#[test]
fn only_requests_for_loopback_are_answered() {
    let folder = folder(&[("q.cep", BOOKING), ("a.log", LOG)]);
    let served = Served::ended(&folder, "run q.cep a.log");
    assert!(served.address.starts_with("127.0.0.1:"));
    for (head, status) in [
        ("GET /state HTTP/1.1\r\nHost: LOCALHOST:8000", 200),
        ("GET /state HTTP/1.1\r\nHost: [::1]:8000", 200),
        ("GET /state HTTP/1.1\r\nHost: shop.example", 403),
        ("GET /state HTTP/1.1\r\nHost: localhost.shop.example", 403),
        ("GET /state HTTP/1.1\r\nHost: shop.example@localhost", 403),
        ("GET /state HTTP/1.1\r\nHost: localhost\r\nHost: shop.example", 403),
        ("GET http://shop.example/state HTTP/1.1\r\nHost: localhost", 403),
        ("GET /state HTTP/1.0", 403),
        ("POST /state HTTP/1.1\r\nHost: localhost", 405),
        ("GET /../a.log HTTP/1.1\r\nHost: localhost", 404),
        ("no request at all", 400),
    ] {
        let answer = served.ask(&head.replacen(" /", &format!(" /{}/", served.token), 1));
        assert!(answer[9..].starts_with(&status.to_string()), "{head}: {answer}");
        assert_eq!(answer.contains("kiosk.example.org"), status == 200);
    }
    let port = served.address.rsplit(':').next().unwrap();
    let second = p4cep(&folder, &format!("run q.cep a.log --web --web-port {port}"));
    assert!(!second.succeeded && second.said.contains("give another --web-port"), "{}", second.said);
}

#[test]
fn only_the_metrics_can_be_read_without_the_token() {
    let folder = folder(&[("q.cep", BOOKING), ("a.log", LOG)]);
    let [served, other] = [(); 2].map(|()| Served::ended(&folder, "run q.cep a.log"));
    let get = |path: &str| served.ask(&format!("GET {path} HTTP/1.1\r\nHost: localhost"));
    for start in [String::new(), "/".into(), format!("/{}", other.token), format!("/{}", &served.token[..31])] {
        for page in ["/", "/state", "/page.js", "/metrics/../state"] {
            let answer = get(&format!("{start}{page}"));
            assert!(answer.starts_with("HTTP/1.1 403") && !answer.contains(&served.token), "{start}{page}: {answer}");
        }
    }
    let metrics = get("/metrics");
    assert!(metrics.contains("p4cep_rows_total") && !metrics.contains(&served.token) && !metrics.contains("kiosk"));
    assert!(get(&format!("/{}/state", served.token)).contains("kiosk.example.org"));
}

#[test]
fn a_browser_shows_matches_states_and_losses_and_text_stays_text() {
    let query = format!(
        "STREAM s (who TEXT(64), v INT8); DEFINE LOW AS (v < 5)
         PATTERN \"{ODD_NAME}\" (LOW LOW) FROM s PARTITION BY who; select 1 / v from s to \"a\nb\";"
    );
    let who = "<img src=x onerror=document.write(1)>\u{202e}";
    let folder = folder(&[("q.cep", &query), ("s.csv", &format!("who,v\n{who},1\n{who},0\nb,1\nc,1\nd,9\n"))]);
    let served = Served::ended(&folder, "run q.cep s.csv");
    let metrics = served.metrics();
    assert_eq!(metrics[r#"matches_total{pattern="<img src=x onerror=alert(1)>&lt;\\'\\u{1b}[31m"}"#], 1);
    assert_eq!((metrics[r#"rows_total{stream="a\\nb"}"#], metrics["lost_total{what=\"rows\"}"]), (4, 1));
    if let Some(page) = browser::open(&format!("http://{}/{}/", served.address, served.token)) {
        let cell = format!("<td>{}</td>", browser::as_text(&who.replace('\u{202e}', "\\u{202e}")));
        assert!(page.contains(&cell) && !browser::has_element(&page, "img"), "{page}");
        assert!(page.contains("1 row was lost to a division by zero") && page.contains("4 of 65,536"), "{page}");
        let badges = page.split("class=\"badge").skip(1).map(|rest| rest.split("</text>").next()?.rsplit('>').next());
        assert_eq!(Vec::from_iter(badges.flatten()), ["1", "3", "1"]);
    }
    assert!(!served.interrupt().0);
}
