//! `watch` and `replay` with a Tofino's pipeline, which the built-in switch runs between two interfaces.

use std::time::{Duration, Instant};

use p4cep_io::link::{Outgoing, Receiver, Sender};
use p4cep_ir::wire::chip_reports::FIELDS_START;
use p4cep_ir::wire::{Key, REPORT_ETHER_TYPE, VERSION};
use p4cep_runtime::bundle::Bundle;
use p4cep_switch::chip::Loop;
use p4cep_switch::{Fusion, Switch};
use p4cep_workloads::clicks::Connection;

use crate::lab::{Lab, Running, visits};
use crate::traffic::{now, request, time_of};

/// Gives `test` the interface for traffic, and the one that is linked to the report port.
pub fn with_chip(lab: &Lab, bundle: &str, test: impl FnOnce(&str, &str)) {
    let (Bundle { query, tables, .. }, [input, reports]) =
        (Bundle::open(&lab.path(bundle)).unwrap(), [(); 2].map(|()| lab.link(1500)));
    let mut ports = [&input, &reports].map(|[near, _]| Receiver::open_with(near, Outgoing::Skip).unwrap());
    let (mut out, running, started) = (Sender::open(&reports[0]).unwrap(), Running::default(), Instant::now());
    let (key, mut admitted) = (Key::random().unwrap(), Vec::new());
    lab.write(&format!("{bundle}/operator.key"), &key.spelled());
    let mut run = || {
        let (pipeline, entries) = (&query.lowered.switch, tables.entries(&query));
        let numbers =
            [query.program().unwrap().identity, 7, p4cep_ir::pipeline::entries_id(&entries)].map(u32::to_be_bytes);
        let header =
            [&[0xff; 6][..], &key.reporter, &REPORT_ETHER_TYPE.to_be_bytes(), &[VERSION, 1], &numbers.concat()]
                .concat();
        let mut switch = Switch::new(pipeline, &entries, Fusion::Fused).unwrap();
        let mut round = Loop::new(pipeline, pipeline.staged.as_ref().unwrap());
        let mut mirror =
            |frame: &[u8]| out.send(&[&header, &frame[FIELDS_START..]].concat()).and_then(|()| out.flush()).unwrap();
        while running.goes_on() {
            for port in &mut ports {
                while let Some(frame) = port.recv(Duration::from_millis(1)).unwrap() {
                    let frame = key.admit(frame.bytes, &mut admitted);
                    round.receive(&mut switch, frame, started.elapsed().as_micros() as u64, &mut mirror).unwrap();
                }
            }
            round.run_dry(&mut switch, &mut mirror).unwrap();
        }
    };
    std::thread::scope(|scope| {
        let _stop = running.until_dropped();
        scope.spawn(&mut run);
        test(&input[1], &reports[1]);
    });
}

#[test]
fn keys_that_overflow_go_on_in_the_watch_and_a_late_watch_says_so() {
    Lab::with(&[], |lab| {
        lab.run("gen booking.cep --target tofino --slots 4 -o b");
        lab.run("replay b --generate --requests 400 --clients 30 --write clicks.pcap");
        lab.write(
            "named.log",
            &visits("kiosk.example.org", &["form1", "form3", "confirm", "thankyou1"]).replace("2026", "2025"),
        );
        with_chip(lab, "b", |input, reports| {
            let watch = lab.watch(&format!("b --iface {reports} --until-end"));
            lab.run(&format!("replay b clicks.pcap named.log --iface {input} --rate 400"));
            assert_eq!(watch.finish().success().rows(), lab.run("run booking.cep clicks.pcap named.log").rows());
            let late = lab.watch(&format!("b --iface {reports}")).having_said("of results before this watch");
            late.interrupt().failure("start afresh with set_up.py");
        });
    });
}

#[test]
fn the_watch_finishes_windows_and_joins_them_with_its_table() {
    Lab::with(&[], |lab| {
        let trades = (0..300).map(|at| format!("{},S{},{at}\n", 1_700_000_000 + at, at * 7 % 23));
        lab.write("trades.csv", &String::from_iter(trades));
        lab.write("lots.csv", "S1,5\nS2,7\n");
        lab.write(
            "sums.cep",
            "STREAM trades (time UINT32, symbol TEXT(4), volume UINT32);
             TABLE lots (symbol TEXT(4), lot UINT8, PRIMARY KEY (symbol));
             select symbol, sum(volume) as total from trades to sums group by symbol window tumbling 1 minute;
             select sums.symbol, total, lot from sums left join lots on lots.symbol = sums.symbol;",
        );
        lab.run("gen sums.cep lots=lots.csv --target tofino2 --slots 16 -o b");
        with_chip(lab, "b", |input, reports| {
            let watch = lab.watch(&format!("b --iface {reports} --until-end"));
            lab.run(&format!("replay b trades.csv --iface {input} --rate 600"));
            assert_eq!(watch.finish().success().rows(), lab.run("run sums.cep trades.csv lots=lots.csv").rows());
        });
    });
}

#[test]
fn live_traffic_gets_the_time_of_day() {
    Lab::with(&[], |lab| {
        let send = |interface: &str| {
            let (mut sender, mut client) = (Sender::open(interface).unwrap(), Connection::for_clients(1, 1).remove(0));
            for (padding, page) in [(1400, "form1"), (0, "form3"), (70, "confirm"), (0, "thankyou1")] {
                sender.send(&request(&mut client, padding, page)).and_then(|()| sender.flush()).unwrap();
            }
        };
        let (began, [near, far]) = (now(), lab.link(1500));
        let check =
            |rows: Vec<&str>| assert!(rows.len() == 1 && (&*began..=&*now()).contains(&time_of(rows[0])), "{rows:?}");
        lab.run("gen booking.cep --target tofino -o b");
        with_chip(lab, "b", |input, reports| {
            let watch = lab.watch(&format!("b --iface {reports}"));
            send(input);
            check(watch.having_written(1).interrupt().success().rows());
        });
        let run = lab.start(&format!("run booking.cep --target tofino --iface {near}")).having_said("listening");
        send(&far);
        check(run.having_written(1).interrupt().success().rows());
    });
}

#[test]
fn commands_for_bmv2_refuse_a_chip() {
    let lab = Lab::offline();
    lab.write("a.log", &visits("10.0.0.1", &["form1"]));
    lab.run("gen booking.cep --target tofino -o b");
    for command in [
        "load b --switch localhost:1",
        "status b --switch localhost:1",
        "watch b --switch p4rt://localhost:1",
        "run booking.cep a.log --target tofino --on bmv2",
    ] {
        lab.fails(command, "works with BMv2, and this query is compiled for Tofino 1");
    }
    lab.fails("gen booking.cep --target tofino --inline 1,2 -o c", "leave out --inline");
    assert!(lab.run("explain booking.cep --target tofino").out.contains("egress stage"));
}
