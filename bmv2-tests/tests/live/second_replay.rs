//! A replay that goes back to before the end of the last one.

use p4cep_controlplane::Protocol;

use crate::chip::with_chip;
use crate::lab::{Bench, Done, Lab};

fn replayed(lab: &Lab, switch: &Bench, text: &str) -> Done {
    lab.write("input", text);
    let watch = lab.watch(&format!("b {} --until-end", switch.reports));
    lab.run(&format!("replay b input {} --rate 500", switch.input));
    watch.finish()
}

fn with_query(query: &str, test: impl FnOnce(&dyn Fn(&str) -> Done)) {
    Lab::with(&["simple_switch"], |lab| {
        let switch = lab.switch(Protocol::Thrift);
        lab.write("q.cep", query);
        lab.run("gen q.cep --slots 64 -o b");
        lab.run(&format!("load b {}", switch.control));
        test(&|text| replayed(lab, &switch, text));
    });
}

fn replay_into_a_written_window(lateness: &str) {
    let query = format!(
        "STREAM s (time UINT32, k UINT8, x UINT8); select sum(x) as total from s group by k window tumbling 1 minute {lateness};"
    );
    with_query(&query, |replay| {
        assert_eq!(replay("10,1,1\n20,1,2\n").success().rows(), [r#"{"_stream":"result","total":3}"#]);
        let second = replay("30,1,10\n70,1,5\n");
        assert_eq!(second.rows(), [r#"{"_stream":"result","total":5}"#]);
        second.failure("1 row was lost to a time whose window had closed");
    });
}

#[test]
fn a_row_for_a_window_that_has_been_written_is_a_loss() {
    replay_into_a_written_window("");
}

#[test]
fn lateness_does_not_open_that_window_again() {
    replay_into_a_written_window("lateness 90 seconds");
}

#[test]
fn a_chip_that_has_written_the_window_is_told_of_too() {
    Lab::with(&[], |lab| {
        lab.write(
            "q.cep",
            "STREAM s (time UINT32, k UINT8); select count(*) as n from s group by k window tumbling 1 minute;",
        );
        lab.run("gen q.cep --target tofino -o b");
        with_chip(lab, "b", |input, reports| {
            let replay = |text: &str| {
                lab.write("input", text);
                let watch = lab.watch(&format!("b --iface {reports} --until-end"));
                lab.run(&format!("replay b input --iface {input} --rate 500"));
                watch.finish()
            };
            assert_eq!(replay("10,1\n20,1\n").success().rows(), [r#"{"_stream":"result","n":2}"#]);
            assert_eq!(replay("60,1\n").success().rows(), [r#"{"_stream":"result","n":1}"#]);
            replay("70,1\n").failure("1 replay began before the chip's clock or in a window that had been written");
        });
    });
}

#[test]
fn packets_go_by_their_own_stamps() {
    let log = |visits: &[(u8, &str, &str)]| {
        let line = |(host, time, page): &(u8, &str, &str)| {
            format!("10.0.0.{host} - - [14/Mar/2026:{time} +0000] \"GET /{page} HTTP/1.1\" 200 1\n")
        };
        String::from_iter(visits.iter().map(line))
    };
    let query = r"DEFINE A AS (Payload = /^GET \/a/), B AS (Payload = /^GET \/b/) PATTERN quick (A B) WITHIN 1 second PATTERN any (A B)";
    with_query(query, |replay| {
        assert_eq!(replay(&log(&[(1, "12:00:00", "a")])).success().out, "");
        // The first would end before it began, the second takes four minutes, and the third outlasts the timeout.
        let earlier = [
            (1, "09:00:00", "b"),
            (2, "09:00:00", "a"),
            (3, "09:01:00", "a"),
            (2, "09:04:00", "b"),
            (3, "10:00:00", "b"),
        ];
        let done = replay(&log(&earlier)).success();
        assert!(
            matches!(done.rows()[..], [row] if row.contains(r#""any""#) && row.contains("10.0.0.2")),
            "{}",
            done.out
        );
    });
}

#[test]
fn a_record_that_goes_back_ends_no_match() {
    with_query("STREAM s (time UINT32, x UINT8); DEFINE A AS (x = 1), B AS (x = 2) PATTERN p (A B) FROM s", |replay| {
        replay("500,1\n").success();
        let second = replay("20,2\n");
        assert_eq!(second.out, "");
        second.failure("1 row was lost to a time before that of rows which the pattern had seen");
    });
}
