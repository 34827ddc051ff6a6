//! `replay` and `run --iface`, which need no BMv2.

use crate::lab::{Lab, visits};

const SUMS: &str = "STREAM trades (time UINT32, symbol TEXT(8), volume UINT32);
                    select symbol, sum(volume) as total from trades group by symbol window tumbling 1 minute;";

#[test]
fn a_saved_replay_gives_the_rows_of_its_input() {
    let lab = Lab::offline();
    lab.write("sums.cep", SUMS);
    lab.write("trades.csv", &String::from_iter((0..900).map(|at| format!("{},S{},{at}\n", at / 3, at % 7))));
    lab.write("named.log", &(visits("pc.example", &["form1", "index"]) + &visits("::1", &["form2", "index"])));
    lab.write("urls.cep", "STREAM s (url TEXT, n INT NULL); select url, sum(n) from s group by url;");
    lab.write("urls.csv", &format!("url,n\n{0}a,1\n{0}b,\n{0}a,2\n", "/".repeat(600)));
    for (query, input) in [("booking", "named.log"), ("sums", "trades.csv"), ("urls", "urls.csv")] {
        lab.run(&format!("gen {query}.cep -o {query}"));
        lab.run(&format!("replay {query} {input} --write saved.pcap"));
        lab.run(&format!("replay {query} saved.pcap --write again.pcap"));
        for (saved, original) in [("again.pcap", input.into()), ("saved.pcap again.pcap", format!("{input} {input}"))] {
            assert_eq!(
                lab.run(&format!("run {query}.cep {saved}")).rows(),
                lab.run(&format!("run {query}.cep {original}")).rows()
            );
        }
    }
    lab.fails("replay sums saved.pcap --write ./saved.pcap", "is an input");
}

#[test]
fn generated_traffic_is_seeded_and_completes_every_pattern() {
    let lab = Lab::offline();
    lab.run("gen booking.cep -o b");
    let generate = |options: &str| {
        let said = lab.run(&format!("replay b --generate --requests 2000 {options} --write g.pcap")).err;
        (said, lab.run("run booking.cep g.pcap").out)
    };
    let (said, rows) = generate("--seed 5 --complete 1");
    assert!(["booked", "corrected", "abandoned"].iter().all(|pattern| rows.contains(pattern)));
    assert!(said.contains(&format!("with {} completed sessions", rows.lines().count())), "{said}");
    assert_eq!(generate("--seed 5 --complete 1").1, rows);
    assert_ne!(generate("--seed 6 --complete 1").1, rows);
    assert_eq!(generate("--complete 0").1, "");
}

#[test]
fn state_that_cannot_be_split_is_refused_by_every_command() {
    Lab::with(&[], |lab| {
        lab.write("all.cep", &SUMS.replace("symbol, sum", "sum").replace("group by symbol", ""));
        lab.run("gen all.cep -o a");
        let [near, far] = lab.link(1500);
        let interfaces = format!("--iface {near} --iface {far}");
        for command in [
            format!("replay a all.cep {interfaces}"),
            format!("watch a {interfaces}"),
            "load a --switch 127.0.0.1:9090 --switch 127.0.0.1:9091".into(),
        ] {
            lab.fails(&command, "keeps one state for all its rows");
        }
    });
}

#[test]
fn a_link_with_no_room_for_the_tag_is_named() {
    Lab::with(&[], |lab| {
        lab.write("long.log", &visits("10.0.0.1", &[&"x".repeat(1430)]));
        lab.run("gen booking.cep -o b");
        lab.fails(&format!("replay b long.log --iface {}", lab.link(1500)[0]), "a tag of 18 bytes");
        lab.run(&format!("replay b long.log --iface {}", lab.link(1518)[0]));
    });
}

#[test]
fn the_built_in_switch_takes_a_replay_from_an_interface() {
    Lab::with(&[], |lab| {
        let [near, far] = lab.link(1500);
        lab.run("gen booking.cep -o b");
        lab.run("replay b --generate --requests 5000 --write clicks.pcap");
        let live = lab.start(&format!("run booking.cep --iface {near}")).having_said("listening");
        lab.run(&format!("replay b clicks.pcap --iface {far} --flat-out"));
        assert_eq!(live.interrupt().success().rows(), lab.run("run booking.cep clicks.pcap").rows());
    });
}

#[test]
fn a_rate_spreads_the_records_over_packets() {
    let lab = Lab::offline();
    lab.write("sums.cep", SUMS);
    lab.write("trades.csv", &"1,S,1\n".repeat(60));
    lab.run("gen sums.cep -o b");
    for (rate, frames) in [(20, 61), (1000, 7), (1_000_000, 2)] {
        lab.run(&format!("replay b trades.csv --rate {rate} --write t.pcap"))
            .said(&format!("60 inputs as {frames} frames"));
    }
}

#[test]
fn a_listener_that_starts_during_a_replay_learns_the_host_names() {
    Lab::with(&[], |lab| {
        let [near, far] = lab.link(1500);
        lab.write("q.cep", "select client from packets;");
        lab.write("named.log", &visits("pc.example", &["index"; 600]));
        lab.run("gen q.cep -o b");
        let listen = || lab.start(&format!("run q.cep --iface {near}")).having_said("listening");
        let first = listen();
        let _replay = lab.start(&format!("replay b named.log --iface {far} --rate 2"));
        first.having_written(1).interrupt();
        // The first row may be one whose name went just before the listener began.
        let done = listen().having_written(2).interrupt();
        assert_eq!(done.out.lines().nth(1), Some(r#"{"_stream":"result","client":"pc.example"}"#));
    });
}
