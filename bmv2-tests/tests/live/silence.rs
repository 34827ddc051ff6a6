//! Where stamps follow the wall clock, windows close while the input is silent.

use p4cep_controlplane::Protocol;
use p4cep_workloads::clicks::Connection;

use crate::chip::with_chip;
use crate::lab::{Job, Lab, send, visits};
use crate::other_hosts::record;
use crate::traffic::{nanos_now, request};

over_both_protocols!(a_switch_closes_windows_of_records, a_switch_closes_windows_of_live_packets_after_a_replay);

/// A chip takes a tick's time in the unit of the stream, wherever the field lies.
const TIMES: [&str; 2] = ["TIMESTAMP", "UINT32"];

fn write_sums(lab: &Lab, time: &str) {
    let query = format!("STREAM s (x UINT32, time {time}); select sum(x) as total from s window tumbling 1 second;");
    lab.write("q.cep", &query);
}

/// The window's row must come before Ctrl-C.
fn assert_window_closes(lab: &Lab, job: Job, input: &str, time: &str) {
    let seconds = ((nanos_now() / 1_000_000_000) as u32).to_be_bytes();
    let stamp = if time == "UINT32" { &seconds[..] } else { &nanos_now().to_be_bytes() };
    send(input, &[3u32, 4].map(|x| record(lab, "b", &[&x.to_be_bytes(), stamp])));
    let done = job.having_written(1).interrupt().success();
    assert!(matches!(done.rows()[..], [row] if row.contains(r#""total":7"#)), "{}", done.out);
}

fn a_switch_closes_windows_of_records(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    write_sums(lab, TIMES[0]);
    lab.run("gen q.cep -o b");
    lab.run(&format!("load b {}", switch.control));
    assert_window_closes(lab, lab.watch(&format!("b {}", switch.reports)), &switch.links[0], TIMES[0]);
}

#[test]
fn the_built_in_switch_and_a_chip_close_windows_of_records() {
    Lab::with(&[], |lab| {
        for time in TIMES {
            write_sums(lab, time);
            lab.run("gen q.cep --target tofino -o b");
            let [near, far] = lab.link(1500);
            let run = lab.start(&format!("run q.cep --iface {near}")).having_said("listening");
            assert_window_closes(lab, run, &far, time);
            with_chip(lab, "b", |input, reports| {
                assert_window_closes(lab, lab.watch(&format!("b --iface {reports}")), input, time);
            });
        }
    });
}

fn a_switch_closes_windows_of_live_packets_after_a_replay(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.write(
        "q.cep",
        "DEFINE A AS (Payload = /form1/) PATTERN a (A); select count(*) from a window tumbling 1 second;",
    );
    lab.write("one.log", &visits("10.0.0.1", &["form1"]));
    lab.run("gen q.cep -o b");
    lab.run(&format!("load b {}", switch.control));
    let watch = lab.watch(&format!("b {}", switch.reports));
    lab.run(&format!("replay b one.log {}", switch.input));
    send(&switch.links[0], &[request(&mut Connection::for_clients(1, 1)[0], 0, "form1")]);
    assert_eq!(watch.having_written(2).interrupt().success().rows().len(), 2);
}
