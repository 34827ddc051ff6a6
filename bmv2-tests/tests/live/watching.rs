//! `watch`

use std::io::{Read, Write};
use std::net::TcpStream;

use p4cep_controlplane::Protocol;
use p4cep_io::capture::Packet;
use p4cep_io::frames::Framer;
use p4cep_io::link::Sender;
use p4cep_ir::wire::Kind;

use crate::lab::{Lab, visits, wait_until};

over_both_protocols!(
    keys_that_overflow_go_on_in_the_watch_and_a_late_watch_says_so,
    two_switches_give_the_rows_of_one,
    long_text_and_nulls_reach_the_watch,
    lost_input_is_told_at_once_and_a_killed_switch_ends_the_watch,
    the_page_counts_keys_in_the_switch_and_in_the_watch,
);

fn keys_that_overflow_go_on_in_the_watch_and_a_late_watch_says_so(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.run("gen booking.cep --slots 4 -o b");
    lab.run("replay b --generate --requests 400 --clients 30 --write clicks.pcap");
    lab.run(&format!("load b {}", switch.control));
    let watch = lab.watch(&format!("b {} --until-end", switch.reports));
    lab.run(&format!("replay b clicks.pcap {} --rate 400", switch.input));
    assert_eq!(watch.finish().success().rows(), lab.run("run booking.cep clicks.pcap").rows());
    lab.watch(&format!("b {}", switch.reports)).interrupt().failure("overflowed before this watch began");
}

fn two_switches_give_the_rows_of_one(lab: &Lab, protocol: Protocol) {
    let [a, b] = [lab.switch(protocol), lab.switch(protocol)];
    let trades = (0..300).map(|at| format!("{},S{},{at}\n", 1_700_000_000 + at, at * 7 % 23));
    lab.write("trades.csv", &String::from_iter(trades));
    lab.write(
        "sums.cep",
        "STREAM trades (time UINT32, symbol TEXT(8), volume UINT32);
         select symbol, sum(volume) as total from trades group by symbol window tumbling 1 minute;",
    );
    lab.run("gen booking.cep -o booking");
    lab.run("gen sums.cep --slots 256 -o sums");
    lab.run("replay booking --generate --requests 500 --complete 0.5 --clients 40 --write clicks.pcap");
    for (query, input) in [("booking", "clicks.pcap"), ("sums", "trades.csv")] {
        lab.run(&format!("load {query} {} {}", a.control, b.control));
        let watch = lab.watch(&format!("{query} {} {} --until-end", a.reports, b.reports));
        lab.run(&format!("replay {query} {input} {} {} --rate 600", a.input, b.input));
        assert_eq!(watch.finish().success().rows(), lab.run(&format!("run {query}.cep {input}")).rows());
    }
    for switch in [a, b] {
        let status = lab.run(&format!("status sums {}", switch.control)).out;
        assert!(status.contains(" of 256") && !status.contains(" 0 of 256"), "{status}");
    }
}

fn long_text_and_nulls_reach_the_watch(lab: &Lab, protocol: Protocol) {
    let (switch, stem) = (lab.switch(protocol), "/".repeat(600));
    lab.write("urls.cep", "select url, sum(n) as n from s group by url;");
    lab.write("sample.csv", "url,n\n/,1\n");
    lab.write("urls.csv", &format!("url,n\n{stem}a,1\n{stem}b,\n,5\n{stem}a,2\n"));
    lab.run("gen urls.cep --sample sample.csv -o urls");
    lab.run(&format!("load urls {}", switch.control));
    let watch = lab.watch(&format!("urls {} --until-end", switch.reports));
    lab.run(&format!("replay urls urls.csv {} --rate 200", switch.input));
    let watched = watch.finish().success();
    assert!(watched.out.contains(&format!(r#""url":"{stem}a","n":3"#)), "{}", watched.out);
    assert_eq!(watched.rows(), lab.run("run urls.cep urls.csv").rows());
}

fn lost_input_is_told_at_once_and_a_killed_switch_ends_the_watch(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.run("gen booking.cep -o b");
    lab.run(&format!("load b {}", switch.control));
    let watch = lab.watch(&format!("b {}", switch.reports));
    let (mut framer, mut sender) = (Framer::new(7), Sender::open(&switch.links[0]).unwrap());
    let key = lab.key("b");
    for is_lost in [false, true, true] {
        let frame = framer.packet(&Packet::from_ethernet(1, &[0; 60]));
        if !is_lost {
            sender.send(&key.sign(frame)).unwrap();
        }
    }
    sender.send(&key.sign(framer.command(Kind::End, 0))).and_then(|()| sender.flush()).unwrap();
    let cause = "2 frames of input never reached the switch";
    watch.having_said(cause).interrupt().failure(&format!("error: {cause}"));

    let watch = lab.watch(&format!("b {}", switch.reports));
    switch.process.kill();
    watch.finish().failure(&format!("error: {}: ", switch.reports.split_once(' ').unwrap().1));
}

#[test]
fn rows_that_leave_by_another_port_for_a_while_are_missed() {
    Lab::with(&["simple_switch"], |lab| {
        let switch = lab.switch(Protocol::Thrift);
        lab.write("one.log", &visits("10.0.0.1", &["form1", "index"]));
        lab.run("gen booking.cep -o b");
        lab.run(&format!("load b {}", switch.control));
        let watch = lab.watch(&format!("b {}", switch.reports));
        // It stands still meanwhile, so that it does not take the silence for the switch's end.
        watch.signal("STOP");
        lab.run(&format!("load b {} --report-port 2", switch.control));
        let other = lab.watch(&format!("b --iface {} --until-end", switch.links[2]));
        lab.run(&format!("replay b one.log {}", switch.input));
        assert_eq!(other.finish().success().rows().len(), 1);
        lab.run(&format!("load b {}", switch.control));
        watch.signal("CONT");
        watch.interrupt().failure("words of results never arrived");
    });
}

/// Waits until the metrics on the default port have all these lines.
fn await_metrics(lines: &[&str]) {
    wait_until(&lines.join(", "), || {
        let (mut server, mut answer) = (TcpStream::connect("127.0.0.1:7412").unwrap(), String::new());
        server.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        server.read_to_string(&mut answer).unwrap();
        lines.iter().all(|line| answer.contains(&format!("\np4cep_{line}\n")))
    });
}

/// Twenty clients begin, and then five of them give up.
fn assert_page_follows(lab: &Lab, input: &str) {
    let log = |clients, page| String::from_iter((0..clients).map(|at| visits(&format!("10.0.0.{at}"), &[page])));
    lab.write("begin.log", &log(20, "form1"));
    lab.write("leave.log", &log(5, "index"));
    lab.run(&format!("replay b begin.log {input} --rate 200"));
    await_metrics(&[r#"state_keys{pattern="booked",state="1"} 20"#]);
    lab.run(&format!("replay b leave.log {input} --rate 200"));
    await_metrics(&[
        r#"state_keys{pattern="booked",state="0"} 5"#,
        r#"state_keys{pattern="booked",state="1"} 15"#,
        r#"rows_total{stream="abandoned"} 5"#,
    ]);
}

fn the_page_counts_keys_in_the_switch_and_in_the_watch(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    for slots in [8, 1000] {
        lab.run(&format!("gen booking.cep --slots {slots} -o b"));
        lab.run(&format!("load b {}", switch.control));
        let watch = lab.watch(&format!("b {} --web", switch.reports));
        assert_page_follows(lab, &switch.input);
        assert_eq!(watch.interrupt().success().rows().len(), 5);
    }
}

#[test]
fn the_page_follows_the_built_in_switch_on_an_interface() {
    Lab::with(&[], |lab| {
        let [near, far] = lab.link(1500);
        lab.run("gen booking.cep -o b");
        let running = lab.start(&format!("run booking.cep --iface {near} --web")).having_said("listening");
        assert_page_follows(lab, &format!("--iface {far}"));
        assert_eq!(running.interrupt().success().rows().len(), 5);
    });
}
