//! Frames of p4cep's own formats count only if they come from the operator.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use p4cep_controlplane::Protocol;
use p4cep_io::capture::{Packet, Writer};
use p4cep_io::frames::{Batch, Framer};
use p4cep_io::link::{Outgoing, Receiver};
use p4cep_ir::wire::{Key, Kind};
use p4cep_runtime::bundle::Bundle;
use p4cep_workloads::clicks::Connection;

use crate::chip::with_chip;
use crate::lab::{DEADLINE, Done, Lab, send, visits};
use crate::traffic::{nanos_now, request};

over_both_protocols!(
    a_switch_passes_over_tagged_frames_of_other_hosts,
    an_inline_switch_forwards_them_and_withholds_the_operators,
    a_switch_takes_records_from_any_host_and_passes_over_other_udp,
);

/// Only the second client's visits are a match, unless the clock jumps or a forged request counts.
const VISITS: &str = "DEFINE A AS (Payload = /form1/), B AS (Payload = /form2/) PATTERN seen (A B) WITHIN 1 hour;
                      select count(*) as matches from seen window tumbling 1000 days;";
const SUMS: &str = "STREAM s (time TIMESTAMP, x UINT8); select sum(x) as total from s window tumbling 1000 days;";
const MIXED: &str = "STREAM s (time TIMESTAMP, x UINT8); select x from s to xs;";
const YEAR: u64 = 365 * 86_400 * 1_000_000_000;

/// Every command, a stamped request and a frame of another protocol, with the public key and with a wrong one.
fn tagged_frames() -> Vec<Vec<u8>> {
    let (mut framer, later) = (Framer::new(1), nanos_now() + 9 * YEAR);
    let stamped = request(&mut Connection::for_clients(2, 1)[0], 0, "form2");
    let mut frames = vec![framer.packet(&Packet::from_ethernet(later, &stamped)).to_vec()];
    for kind in [Kind::Tick, Kind::End, Kind::Offset, Kind::Hello, Kind::Sync, Kind::Probe, Kind::Heartbeat] {
        frames.push(framer.command(kind, later).to_vec());
    }
    frames.push([&frames[0][..14], b"a protocol of the laboratory next door, with text of its own"].concat());
    let other = Key::random().unwrap();
    frames.iter().flat_map(|frame| [frame.clone(), other.sign(frame)]).collect()
}

/// The first client begins a match and the second makes two, with the tagged frames in the middle of one.
fn visits_among_tagged_frames() -> Vec<Vec<u8>> {
    let [mut first, mut second] = Connection::for_clients(2, 1).try_into().ok().unwrap();
    let mut visit = |page| request(&mut second, 0, page);
    let before = vec![request(&mut first, 0, "form1"), visit("form1"), visit("form2"), visit("form1")];
    [before, tagged_frames(), vec![visit("form2")]].concat()
}

/// A packet of one record, from an ordinary host.
pub fn record(lab: &Lab, bundle: &str, fields: &[&[u8]]) -> Vec<u8> {
    let query = Bundle::open(&lab.path(bundle)).unwrap().query;
    let mut batch = Batch::new(query.lowered.layout.record_layouts[0], &query.plan.sources[0].layout, 1);
    batch.next_record().copy_from_slice(&fields.concat());
    batch.records = 1;
    [&[2; 12], &Framer::new(0).batch(&mut batch)[12..]].concat()
}

/// The records 1 and 2, and between them UDP of another protocol to the same port.
fn records_among_other_udp(lab: &Lab) -> Vec<Vec<u8>> {
    let [first, second] = [1, 2].map(|x| record(lab, "b", &[&nanos_now().to_be_bytes(), &[x]]));
    let other = [&first[..42], b"hello, other world!"].concat();
    [vec![first, other.clone(), other[..45].to_vec()], tagged_frames(), vec![second]].concat()
}

/// The replay of no input ends the windows.
fn end(lab: &Lab, input: &str) {
    lab.write("empty", "");
    lab.run(&format!("replay b empty {input}"));
}

#[track_caller]
fn assert_one_row(done: Done, part: &str) {
    let done = done.success();
    assert!(matches!(done.rows()[..], [row] if row.contains(part)), "{}", done.out);
}

fn a_switch_passes_over_tagged_frames_of_other_hosts(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.write("q.cep", VISITS);
    lab.run("gen q.cep -o b");
    lab.run(&format!("load b {}", switch.control));
    let watch = lab.watch(&format!("b {} --until-end", switch.reports));
    send(&switch.links[0], &visits_among_tagged_frames());
    let report = [&[0xff; 6][..], &Key::PUBLIC.reporter, &[0x88, 0xb6, 1, 1], &[7; 60]].concat();
    send(&switch.ports[1], &[report]);
    end(lab, &switch.input);
    assert_one_row(watch.finish(), r#""matches":2"#);
}

fn an_inline_switch_forwards_them_and_withholds_the_operators(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.write("q.cep", &format!("{VISITS} STREAM s (x UINT8); select x from s where x > 9 to xs;"));
    lab.write("s.csv", "x\n1\n");
    lab.run("gen q.cep --inline 0,2 -o b");
    lab.run(&format!("load b {}", switch.control));
    let mut far_side = Receiver::open_with(&switch.links[2], Outgoing::Skip).unwrap();
    let (watch, mut frames) = (lab.watch(&format!("b {} --until-end", switch.reports)), visits_among_tagged_frames());
    send(&switch.links[0], &frames);
    lab.run(&format!("replay b s=s.csv {}", switch.input));
    assert_one_row(watch.finish(), r#""matches":2"#);
    frames.push(vec![2; 60]);
    send(&switch.links[0], &frames[frames.len() - 1..]);
    for (index, frame) in frames.iter().enumerate() {
        assert!(far_side.recv(DEADLINE).unwrap().unwrap().bytes == frame, "frame {index}");
    }
    assert!(far_side.recv(Duration::ZERO).unwrap().is_none());
}

fn a_switch_takes_records_from_any_host_and_passes_over_other_udp(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.write("q.cep", SUMS);
    lab.run("gen q.cep -o b");
    lab.run(&format!("load b {}", switch.control));
    let watch = lab.watch(&format!("b {} --until-end", switch.reports));
    send(&switch.links[0], &records_among_other_udp(lab));
    let watch = watch.having_said("no layout of this query's");
    end(lab, &switch.input);
    assert_one_row(watch.finish(), r#""total":3"#);
}

#[test]
fn the_built_in_switch_and_a_chip_pass_over_them() {
    Lab::with(&[], |lab| {
        for (query, row) in [(VISITS, r#""matches":2"#), (SUMS, r#""total":3"#)] {
            let frames = || if query == SUMS { records_among_other_udp(lab) } else { visits_among_tagged_frames() };
            lab.write("q.cep", query);
            lab.run("gen q.cep --target tofino2 --slots 16 -o b");
            for target in ["bmv2", "tofino2"] {
                let [near, far] = lab.link(1500);
                let run = lab.start(&format!("run q.cep --target {target} --slots 16 --iface {near}"));
                let run = run.having_said("listening");
                send(&far, &frames());
                assert_one_row(run.interrupt(), row);
            }
            with_chip(lab, "b", |input, reports| {
                let watch = lab.watch(&format!("b --iface {reports} --until-end"));
                send(input, &frames());
                end(lab, &format!("--iface {input}"));
                assert_one_row(watch.finish(), row);
            });
        }
    });
}

#[test]
fn a_record_does_not_move_the_clock_of_packets_past_the_time_of_day() {
    Lab::with(&[], |lab| {
        let ([near, far], mut frames) = (lab.link(1500), visits_among_tagged_frames());
        lab.write("q.cep", &format!("{VISITS} {MIXED}"));
        lab.run("gen q.cep -o b");
        for (x, time) in [(1, nanos_now()), (2, nanos_now() + 9 * YEAR)] {
            frames.insert(4, record(lab, "b", &[&time.to_be_bytes(), &[x]]));
        }
        let run = lab.start(&format!("run q.cep --iface {near}")).having_said("listening");
        send(&far, &frames);
        let done = run.interrupt();
        let rows = done.rows();
        assert!(rows.len() == 2 && [r#""matches":2"#, r#""x":1"#].iter().all(|it| done.out.contains(it)), "{rows:?}");
        done.failure("1 record was stamped after the switch's time of day");
    });
}

#[test]
fn a_capture_of_a_link_is_no_replay_whatever_its_frames_say() {
    let (lab, start) = (Lab::offline(), nanos_now());
    lab.write("q.cep", &format!("{VISITS} {MIXED}"));
    lab.write("s.csv", "time,x\n");
    lab.write("old.log", &visits("10.9.9.9", &["index"]));
    lab.run("gen q.cep -o b");
    lab.run("replay b packets=old.log --write saved.pcap");
    let stamped = request(&mut Connection::for_clients(2, 1)[0], 0, "form1");
    let first = Framer::new(1).packet(&Packet::from_ethernet(start, &stamped)).to_vec();
    let forged = record(&lab, "b", &[&(start + 9 * YEAR).to_be_bytes(), &[7]]);
    let mut frames = visits_among_tagged_frames();
    frames.splice(4..4, [Key::PUBLIC.sign(&forged), forged]);
    let mut writer = Writer::new(Vec::new()).unwrap();
    (start..).zip([first].iter().chain(&frames)).for_each(|(time, frame)| writer.write(time, frame).unwrap());
    let capture = writer.finish().unwrap();
    fs::write(lab.path("joined.pcap"), [&fs::read(lab.path("saved.pcap")).unwrap()[..], &capture].concat()).unwrap();
    fs::write(lab.path("link.pcap"), capture).unwrap();
    for (file, engine) in [("link", "embedded"), ("link", "reference"), ("joined", "embedded")] {
        assert_one_row(lab.run(&format!("run q.cep packets={file}.pcap s=s.csv --on {engine}")), r#""matches":2"#);
    }
}

#[test]
fn the_key_is_private_and_stays_with_the_bundle() {
    Lab::with(&["simple_switch"], |lab| {
        let switch = lab.switch(Protocol::Thrift);
        lab.write("one.log", &visits("10.0.0.1", &["form1", "index"]));
        lab.run("gen booking.cep -o b");
        assert!(!lab.path("b/operator.key").exists());
        lab.run(&format!("load b {}", switch.control));
        for file in ["b/operator.key", ".local/state/p4cep/operator.key"] {
            assert_eq!(fs::metadata(lab.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
        }
        lab.run("gen booking.cep -o b");
        lab.run(&format!("load b {}", switch.control)).said("up to date");

        let elsewhere = |arguments: &str| lab.start_with(&[("HOME", "/nonexistent")], arguments);
        let mut reports = Receiver::open(&switch.links[1]).unwrap();
        let watch = elsewhere(&format!("watch b {} --until-end", switch.reports)).having_said("watching");
        elsewhere(&format!("replay b one.log {}", switch.input)).finish().success();
        assert_one_row(watch.finish(), "abandoned");
        lab.run("replay b one.log --write saved.pcap");
        let mut public = vec![fs::read(lab.path("saved.pcap")).unwrap()];
        while let Some(frame) = reports.recv(Duration::from_millis(100)).unwrap() {
            public.extend((frame.bytes[12..14] == [0x88, 0xb6]).then(|| frame.bytes.to_vec()));
        }
        let key = lab.key("b").addresses;
        assert!(public.len() > 2 && !public.concat().windows(6).any(|bytes| bytes == &key[..6] || bytes == &key[6..]));

        let other = [("P4CEP_KEY_FILE", "other.key")];
        let watch = lab.watch(&format!("b {}", switch.reports));
        lab.start_with(&other, &format!("load b {}", switch.control)).finish().success().said("changed the entries");
        watch.finish().failure("has not answered");
        lab.start_with(&other, &format!("watch b {}", switch.reports)).having_said("watching").interrupt().success();
    });
}

#[test]
fn a_damaged_key_file_is_named() {
    let lab = Lab::offline();
    lab.run("gen booking.cep -o b");
    lab.write("b/operator.key", "02:00:00:00:00:01\n");
    lab.fails("replay b --generate --iface none", "b/operator.key: a key is three Ethernet addresses");
}
