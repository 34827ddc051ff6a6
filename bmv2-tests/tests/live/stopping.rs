//! A signal ends the input, and the next watch knows what it has missed.

use p4cep_controlplane::Protocol;

use crate::chip::with_chip;
use crate::lab::{Job, Lab, send};
use crate::other_hosts::record;

over_both_protocols!(a_signal_closes_the_windows_of_every_key, a_watch_tells_of_rows_that_came_while_none_ran);

/// Each record also gives a row at once, which shows that it has arrived.
const SUMS: &str = "STREAM s (time UINT32, k UINT32, x UINT8); select k from s to seen;
                    select k, sum(x) as total from s to sums group by k window tumbling 1 minute;";
const LARGE: &str = "STREAM s (x UINT8); select x from s where x > 9;";

/// There are 4 slots for the 20 keys.
fn assert_windows_close(lab: &Lab, job: Job, input: &str, signal: &str) {
    for k in 0..20u32 {
        send(input, &[1, 2].map(|x| record(lab, "b", &[&60u32.to_be_bytes(), &k.to_be_bytes(), &[x]])));
    }
    let job = job.having_written(40);
    job.signal(signal);
    let done = job.finish().success();
    let mut expected = Vec::from_iter((0..20).map(|k| format!(r#"{{"_stream":"sums","k":{k},"total":3}}"#)));
    expected.sort_unstable();
    assert_eq!(done.rows()[40..], expected);
}

fn a_signal_closes_the_windows_of_every_key(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.write("q.cep", SUMS);
    lab.run("gen q.cep --slots 4 -o b");
    for signal in ["INT", "TERM"] {
        lab.run(&format!("load b {} --fresh", switch.control));
        assert_windows_close(lab, lab.watch(&format!("b {}", switch.reports)), &switch.links[0], signal);
    }
}

#[test]
fn a_signal_closes_them_on_the_built_in_switch_and_on_a_chip() {
    Lab::with(&[], |lab| {
        lab.write("q.cep", SUMS);
        lab.run("gen q.cep --target tofino2 --slots 4 -o b");
        let [near, far] = lab.link(1500);
        let run = lab.start(&format!("run q.cep --slots 4 --iface {near}")).having_said("listening");
        assert_windows_close(lab, run, &far, "TERM");
        with_chip(lab, "b", |input, reports| {
            assert_windows_close(lab, lab.watch(&format!("b --iface {reports}")), input, "INT");
        });
    });
}

/// `look` asks the switch something while no watch runs.
fn assert_only_missed_rows_are_told(lab: &Lab, input: &str, reports: &str, look: impl Fn()) {
    let watch = || lab.watch(&format!("b {reports}"));
    let replay = |x: u8| {
        lab.write("s.csv", &format!("x\n{x}\n"));
        lab.run(&format!("replay b s.csv {input}"));
    };
    let first = watch();
    replay(10);
    first.having_written(1).interrupt().success();
    replay(1);
    look();
    let second = lab.watch(&format!("b {reports} --until-end"));
    replay(11);
    assert_eq!(second.finish().success().rows().len(), 1);
    watch().interrupt().success();
    replay(12);
    let late = watch().having_said("while nothing watched");
    replay(13);
    let done = late.having_written(1).interrupt();
    assert_eq!(done.rows(), [r#"{"_stream":"result","x":13}"#]);
    done.failure("the switch sent 1 word of results while nothing watched");
    watch().interrupt().success();
}

fn a_watch_tells_of_rows_that_came_while_none_ran(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.write("q.cep", LARGE);
    lab.run("gen q.cep -o b");
    lab.run(&format!("load b {}", switch.control));
    assert_only_missed_rows_are_told(lab, &switch.input, &switch.reports, || {
        lab.run(&format!("status b {}", switch.control));
        let record = record(lab, "b", &[&[1]]);
        send(&switch.links[0], &[[&record[..42], b"other UDP!!"].concat()]);
    });
}

#[test]
fn a_watch_of_a_chip_tells_of_them_too() {
    Lab::with(&[], |lab| {
        lab.write("q.cep", LARGE);
        lab.run("gen q.cep --target tofino -o b");
        with_chip(lab, "b", |input, reports| {
            assert_only_missed_rows_are_told(lab, &format!("--iface {input}"), &format!("--iface {reports}"), || {
                let record = record(lab, "b", &[&[1]]);
                send(input, &[[&record[..42], b"other UDP!!"].concat()]);
            });
        });
    });
}
