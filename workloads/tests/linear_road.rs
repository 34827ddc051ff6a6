//! The plain rules on traces worked out by hand, the generator, and the harness with the plain rules as its command.

use std::collections::HashMap;
use std::io::Cursor;
use std::process::Command;

use p4cep_io::source::Source;
use p4cep_workloads::linear_road::answer::Answer;
use p4cep_workloads::linear_road::generate::Scenario;
use p4cep_workloads::linear_road::history::History;
use p4cep_workloads::linear_road::rules::Rules;
use p4cep_workloads::linear_road::trace::{
    ENTRY_LANE, EXIT_LANE, Event, Message, Place, Position, SEGMENT_FEET, Trace, Trip,
};
use serde_json::{Value, json};

const HARNESS: &str = env!("CARGO_BIN_EXE_linear-road");

fn source(text: impl Into<Vec<u8>>) -> Source {
    Source::new("in", Cursor::new(text.into())).unwrap()
}

fn report(time: i32, vid: i32, seg: i32, lane: i32, speed: i32) -> Event {
    let position = Position { place: Place { xway: 0, dir: 0, seg }, lane, pos: seg * SEGMENT_FEET, speed };
    Event { time, vid, message: Message::Position(position) }
}

fn answers(mut events: Vec<Event>) -> Vec<Answer> {
    events.sort_by_key(|event| event.time);
    let (mut rules, mut answers) = (Rules::new(History::default()), Vec::new());
    events.into_iter().for_each(|event| rules.step(event, &mut answers).unwrap());
    answers
}

#[test]
fn a_jam_brings_a_toll_that_is_charged_on_the_next_crossing() {
    let mut events: Vec<_> = (0..53).map(|vid| report(0, vid, 7, 0, 39)).collect();
    let balance = |time| Event { time, vid: 99, message: Message::Balance { qid: time } };
    events.extend([report(60, 99, 7, 0, 10), report(90, 99, 7, 1, 10), balance(91)]);
    events.extend([report(120, 99, 8, EXIT_LANE, 10), balance(121)]);
    let expected = [
        Answer::Toll { time: 60, vid: 99, lav: 39, toll: 18 },
        Answer::Balance { time: 91, qid: 91, balance: 0 },
        Answer::Balance { time: 121, qid: 121, balance: 18 },
    ];
    assert_eq!(answers(events)[53..], expected);
}

#[test]
fn only_the_last_mean_is_rounded() {
    // The minutes average (10.5 + 20) / 2 = 15.25 and (24.5 + 25) / 2 = 24.75, which make exactly 20.
    let speeds = [(0, 1, 10), (30, 1, 11), (0, 2, 20), (60, 3, 24), (90, 3, 25), (60, 4, 25), (120, 5, 0)];
    let events = speeds.map(|(time, vid, speed)| report(time, vid, 7, 0, speed));
    assert_eq!(answers(events.into()).pop(), Some(Answer::Toll { time: 120, vid: 5, lav: 20, toll: 0 }));
}

#[test]
fn two_stopped_vehicles_alert_the_five_segments_up_to_them() {
    let alerted = |lanes: [i32; 2]| {
        let stop = |vid: i32| (0..4).map(move |step| report(30 * step + vid, vid, 10, lanes[vid as usize], 0));
        let events = stop(0).chain(stop(1)).chain((5..=11).map(|seg| report(120, seg, seg, 0, 10)));
        let alerts = answers(events.collect()).into_iter().filter(|answer| matches!(answer, Answer::Accident { .. }));
        alerts.map(|alert| alert.question().id).collect::<Vec<_>>()
    };
    assert_eq!(alerted([2, 2]), [6, 7, 8, 9, 10]);
    assert!(alerted([1, 2]).is_empty() && alerted([0, 0]).is_empty());
}

#[test]
fn history_answers_expenditures_and_travel_times() {
    let mut history = History::default();
    history.load_tolls(source("1,5,0,10\n1,6,0,99\n1,5,0,7\n")).unwrap();
    history.load_segments(source("1,1440,0,1,5,30,60,0\n8,1440,0,1,5,31,61,0\n1,2,0,1,4,10,0,0\n")).unwrap();
    assert_eq!((history.spent(1, 5, 0), history.spent(1, 5, 1)), (17, 0));
    assert_eq!(history.travel(Trip { xway: 0, from: 5, to: 2, weekday: 2, minute: 1440 }), (120 + 360 + 60, 200));
}

#[test]
fn a_trace_out_of_order_is_refused_at_its_line() {
    let mut trace = Trace::new(source("2,9,1,0,0,0,0,0,0,1,0,0,0,0,0\n2,8,1,0,0,0,0,0,0,2,0,0,0,0,0\n")).unwrap();
    assert!(trace.next_event().unwrap().is_some());
    assert!(trace.next_event().unwrap_err().message.starts_with("line 2: time 8 follows 9"));
}

#[test]
fn generated_traffic_keeps_the_rules_of_the_road_and_brings_every_answer() {
    let scenario = Scenario { expressways: 1, seconds: 720, traffic: 70, days: 3, seed: 7 };
    let mut text = Vec::new();
    let written = scenario.write_trace(&mut text).unwrap();
    let mut trace = Trace::new(source(text)).unwrap();
    let events: Vec<_> = std::iter::from_fn(|| trace.next_event().unwrap()).collect();
    assert_eq!(events.len() as u64, written.rows);

    let (mut last, mut reentries) = (HashMap::<i32, (i32, Position)>::new(), 0);
    for event in &events {
        let Message::Position(now) = event.message else { continue };
        assert_eq!(now.pos / SEGMENT_FEET, now.place.seg);
        match last.insert(event.vid, (event.time, now)) {
            Some((then, before)) if before.lane != EXIT_LANE => {
                let progress = (now.pos - before.pos) * (1 - 2 * now.place.dir);
                assert!(event.time == then + 30 && (0..SEGMENT_FEET).contains(&progress), "{event:?}");
            }
            Some(_) => reentries += i32::from(now.lane == ENTRY_LANE),
            None => assert_eq!((event.vid as usize + 1, now.lane), (last.len(), ENTRY_LANE)),
        }
    }
    assert!(reentries > 0);
    let answers = answers(events);
    assert!((0..5).all(|kind| answers.iter().any(|answer| answer.question().kind == kind)));
    assert!(answers.iter().any(|answer| matches!(answer, Answer::Balance { balance: 1.., .. })));
}

#[test]
fn the_seed_alone_decides_the_trace() {
    let trace = |seed| {
        let mut text = Vec::new();
        Scenario { expressways: 3, seconds: 40, traffic: 100, days: 3, seed }.write_trace(&mut text).unwrap();
        text
    };
    assert!(trace(1) == trace(1) && trace(1) != trace(2));
}

/// Runs the harness on a small trace, with `script` as its command. Gives the report and the benchmark's rows.
fn judge(speed: &str, script: &str) -> (Value, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut trace = Vec::new();
    Scenario { expressways: 2, seconds: 90, traffic: 30, days: 1, seed: 1 }.write_trace(&mut trace).unwrap();
    std::fs::write(folder.path().join("trace"), trace).unwrap();
    let arguments = ["run", "trace", "--json", "-o", "rows", "--speed", speed, "--", "sh", "-c", script, HARNESS];
    let output = Command::new(HARNESS).current_dir(&folder).args(arguments).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.success(), !report["rating"].is_null());
    (report, std::fs::read_to_string(folder.path().join("rows")).unwrap())
}

#[test]
fn the_harness_rates_right_answers_in_any_order() {
    let (report, rows) = judge("max", r#""$0" answers - | sort -r"#);
    let tallies = report["tallies"].as_array().unwrap();
    assert!(
        tallies.iter().all(|tally| ["missing", "extra", "wrong"].iter().all(|fault| tally[fault] == 0)),
        "{report}"
    );
    assert_eq!(
        rows.lines().count() as u64,
        tallies.iter().map(|tally| tally["expected"].as_u64().unwrap()).sum::<u64>()
    );
    assert_eq!((&report["expressways"], &report["full_size"]), (&json!(2), &json!(false)));
}

#[test]
fn the_harness_counts_missing_extra_and_wrong_answers() {
    let (report, _) = judge("max", r#""$0" answers - | sed -e 1d -e 2p -e 3p -e '4,6s/"toll":0/"toll":1/'"#);
    let tolls = &report["tallies"][0];
    assert_eq!([&tolls["missing"], &tolls["extra"], &tolls["wrong"]], [1, 2, 3]);
    assert!(report["rating"].is_null());
}

#[test]
fn late_answers_and_a_failed_command_get_no_rating() {
    // At this speed the deadline is 5 microseconds, and the command holds its answers for far longer.
    let (report, _) = judge("1000000", r#""$0" answers - | (sleep 0.2; cat)"#);
    assert_eq!(report["tallies"][0]["late"], report["tallies"][0]["expected"]);
    assert!(report["rating"].is_null());
    let (report, _) = judge("max", "exit 3");
    assert_eq!(report["faults"][0], "the command ended with exit status: 3");
}
