//! Bundles and saved replays that release 0.1 wrote.

use std::process::Command;

use p4cep_controlplane::Protocol;
use p4cep_lang::plan::InputKind;
use p4cep_runtime::bundle::Bundle;
use p4cep_runtime::output::{Destination, Format, Printer};
use p4cep_runtime::run::Engine;
use p4cep_runtime::run::feed::Feed;
use p4cep_runtime::run::inputs::Input;

use crate::chip::with_chip;
use crate::lab::Lab;

over_both_protocols!(they_load_and_give_their_rows);

const BOOKING: &[&str] = &[
    r#"{"_stream":"abandoned","time":"2026-03-14T09:00:57Z","client":"203.0.113.20","server":"0.0.0.0","src_port":0,"dst_port":80}"#,
    r#"{"_stream":"booked","time":"2026-03-14T09:01:32Z","client":"198.51.100.7","server":"0.0.0.0","src_port":0,"dst_port":80}"#,
    r#"{"_stream":"booked","time":"2026-03-14T09:02:05Z","client":"kiosk.example.org","server":"::","src_port":0,"dst_port":80}"#,
    r#"{"_stream":"corrected","time":"2026-03-14T09:02:17Z","client":"2001:db8::1f","server":"::","src_port":0,"dst_port":80}"#,
];
const ALERTS: &[&str] = &[
    r#"{"_stream":"alerts","symbol":"ACME","total":35,"ceiling":30}"#,
    r#"{"_stream":"alerts","symbol":"BOLT","total":70,"ceiling":50}"#,
];
const SAMPLED: &[&str] = &[
    r#"{"_stream":"result","symbol":"BOLT","volume":40}"#,
    r#"{"_stream":"result","symbol":"BOLT","volume":70}"#,
    r#"{"_stream":"result","symbol":"COG","volume":31}"#,
];
const CHIP: &[&str] =
    &[r#"{"_stream":"result","symbol":"ACME","total":35}"#, r#"{"_stream":"result","symbol":"BOLT","total":110}"#];
const FOR_BMV2: [(&str, &[&str]); 3] = [("booking", BOOKING), ("alerts", ALERTS), ("sampled", SAMPLED)];

/// Commands write into a bundle, so they get copies.
fn copy_files(lab: &Lab) {
    let files = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released/0.1/.");
    assert!(Command::new("cp").args(["-R", files]).arg(lab.path("")).status().unwrap().success());
}

#[test]
fn they_open_and_give_their_rows() {
    let lab = Lab::offline();
    copy_files(&lab);
    for (name, rows) in FOR_BMV2.into_iter().chain([("chip", CHIP)]) {
        let Bundle { query, tables, .. } = Bundle::open(&lab.path(name)).unwrap();
        let stream = if name == "booking" { "packets" } else { "trades" };
        for engine in [Engine::Embedded, Engine::Reference] {
            let feed = Feed::of(vec![Input::new(stream, InputKind::Declared, &lab.path(&format!("{name}.pcap")))]);
            let file = Box::new(std::fs::File::create(lab.path("rows")).unwrap());
            let mut printer = Printer::new(&query.plan, Format::Jsonl, Destination::Stream(file)).unwrap();
            let outcome = p4cep_runtime::run::run(&query, engine, feed, &tables, &mut printer, || {}).unwrap();
            let written = std::fs::read_to_string(lab.path("rows")).unwrap();
            assert_eq!(Vec::from_iter(written.lines()), rows, "{name} on {engine:?}");
            assert!(outcome.damage.is_none() && outcome.summary.losses(&query).is_empty());
        }
    }
    assert_eq!(lab.run("run booking/query.cep booking.pcap").rows(), BOOKING);
}

fn they_load_and_give_their_rows(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    copy_files(lab);
    for (name, rows) in FOR_BMV2 {
        for input in [format!("{name}.pcap")].into_iter().chain((name != "booking").then(|| "trades.csv".into())) {
            lab.run(&format!("load {name} {} --fresh", switch.control))
                .said("is not what this release makes of the query");
            let watch = lab.watch(&format!("{name} {} --until-end", switch.reports));
            lab.run(&format!("replay {name} {input} {} --rate 200", switch.input));
            assert_eq!(watch.finish().success().rows(), rows, "{name} on {input}");
        }
    }
}

#[test]
fn the_bundle_for_a_chip_is_replayed_and_watched() {
    Lab::with(&[], |lab| {
        copy_files(lab);
        with_chip(lab, "chip", |input, reports| {
            let watch = lab.watch(&format!("chip --iface {reports} --until-end"));
            lab.run(&format!("replay chip chip.pcap --iface {input} --rate 200"));
            assert_eq!(watch.finish().success().rows(), CHIP);
        });
    });
}
