//! `load` and `status`

use p4cep_controlplane::{Options, Protocol, Switch, toolchain};

use crate::lab::{BOOKING, Lab, visits, wait_until};

over_both_protocols!(
    loading_twice_changes_nothing_and_another_program_is_swapped_in,
    a_foreign_program_stays_unless_told,
    an_edited_program_is_installed,
    a_predicate_change_under_traffic_loses_and_invents_no_match,
    table_data_changes_live_and_a_full_table_changes_nothing,
    a_switch_killed_during_a_load_is_an_error,
    status_shows_counts_slots_and_a_client,
);

/// The join comes after the keyed state, so the host needs the table for keys that overflow.
const ALERTS: &str = "
    STREAM trades (symbol TEXT(8), volume UINT32);
    TABLE limits (symbol TEXT(8), ceiling UINT32, PRIMARY KEY (symbol)) SIZE 50000;
    select symbol, sum(volume) as total from trades to totals group by symbol window tumbling size 2;
    select totals.symbol as symbol, total, ceiling from totals join limits on totals.symbol = limits.symbol to alerts;";

fn symbols(header: &str, count: u32, value: u32) -> String {
    format!("symbol,{header}\n") + &String::from_iter((0..count).map(|symbol| format!("S{symbol},{value}\n")))
}

fn loading_twice_changes_nothing_and_another_program_is_swapped_in(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    let load = format!("load b {}", switch.control);
    lab.run("gen booking.cep -o b");
    let first = lab.run(&load);
    assert!(first.err.contains("installed the program") && !first.err.contains("warning"), "{}", first.err);
    lab.run(&load).said("up to date");
    let watch = lab.watch(&format!("b {}", switch.reports));
    lab.run(&format!("{load} --fresh")).said("state starts afresh");
    watch.finish().failure("installed anew");

    let watch = lab.watch(&format!("b {}", switch.reports));
    lab.run("gen booking.cep --slots 4 -o small");
    lab.run(&format!("load small {}", switch.control)).said("swapped in the new program; state starts afresh");
    watch.finish().failure("watch the bundle that is loaded");
    lab.fails(&format!("status b {}", switch.control), "install the bundle with `p4cep load`");
}

fn an_edited_program_is_installed(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.write("q.cep", "STREAM s (x UINT32); select x from s where x > 71;");
    lab.write("s.csv", "x\n72\n90\n");
    lab.run("gen q.cep -o b");
    let generated = std::fs::read_to_string(lab.path("b/q.p4")).unwrap();
    let edited = generated.replace("x > 71)", "x > 80)");
    assert_ne!(edited, generated);
    for (text, said, rows) in [
        (generated.clone(), "installed the program", 2),
        (format!("// Checked.\n{generated}"), "up to date", 2),
        (edited.clone(), "swapped in the new program", 1),
        (edited, "up to date", 1),
        (generated, "swapped in the new program", 2),
    ] {
        lab.write("b/q.p4", &text);
        lab.run(&format!("load b {}", switch.control)).said(said);
        let watch = lab.watch(&format!("b {} --until-end", switch.reports));
        lab.run(&format!("replay b s.csv {}", switch.input));
        assert_eq!(watch.finish().success().rows().len(), rows);
    }
}

fn a_foreign_program_stays_unless_told(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    let foreign = toolchain::compile(include_str!("../../../controlplane/tests/common/probe.p4")).unwrap();
    let runtime = p4cep_runtime::install::runtime().unwrap();
    runtime.block_on(async {
        let mut client = Switch::connect(&switch.process.address, &Options::default()).await.unwrap();
        client.load(&foreign, &[], drop).await.unwrap();
    });
    drop(runtime);
    lab.run("gen booking.cep -o b");
    lab.fails(&format!("load b {}", switch.control), "pass --replace");
    lab.fails(&format!("status b {}", switch.control), "a program that is not p4cep's");
    lab.run(&format!("load b {} --replace", switch.control)).said("swapped");
}

fn a_predicate_change_under_traffic_loses_and_invents_no_match(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    // The same events for this traffic, from an automaton whose states are numbered differently.
    lab.write("changed.cep", &BOOKING.replace(r"\/form1\.html", r"\/(form1|begin)\.html"));
    lab.run("gen booking.cep -o b");
    lab.run("gen changed.cep -o changed");
    lab.run("replay b --generate --requests 1200 --clients 20 --complete 0.7 --write clicks.pcap");
    lab.run(&format!("load b {}", switch.control));
    let watch = lab.watch(&format!("b {} --until-end", switch.reports));
    let mut replay = lab.start(&format!("replay b clicks.pcap {} --rate 400", switch.input));
    loop {
        lab.run(&format!("load changed {}", switch.control)).said("changed the entries; keys keep their state");
        if !replay.is_running() {
            break;
        }
        lab.run(&format!("load b {}", switch.control)).said("changed the entries");
    }
    replay.finish().success();
    assert_eq!(watch.finish().success().rows(), lab.run("run booking.cep clicks.pcap").rows());

    lab.write("new.log", &visits("192.0.2.9", &["begin", "form3", "confirm", "thankyou1"]));
    let watch = lab.watch(&format!("b {} --until-end", switch.reports));
    lab.run(&format!("replay b new.log {}", switch.input));
    assert_eq!(watch.finish().success().rows(), lab.run("run changed.cep new.log").rows());
}

fn table_data_changes_live_and_a_full_table_changes_nothing(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.write("alerts.cep", ALERTS);
    lab.write("trades.csv", &(symbols("volume", 12, 3) + symbols("volume", 12, 4).split_once('\n').unwrap().1));
    for (file, rows, ceiling) in [("old.csv", 12, 5), ("new.csv", 10, 6), ("huge.csv", 50_001, 7)] {
        lab.write(file, &symbols("ceiling", rows, ceiling));
    }
    lab.run("gen alerts.cep --slots 4 -o a");
    lab.run(&format!("load a limits=old.csv {}", switch.control));
    let replay = format!("replay a trades.csv {}", switch.input);
    let watch = lab.watch(&format!("a {}", switch.reports));
    lab.run(&replay);
    let watch = watch.having_written(12);
    lab.run(&format!("load a limits=new.csv {}", switch.control)).said("changed the entries");
    lab.fails(&format!("load a limits=huge.csv {}", switch.control), "the table `limits` has 50001 rows");
    lab.run(&replay);
    let [old, new] = ["old", "new"].map(|data| lab.run(&format!("run alerts.cep trades.csv limits={data}.csv")));
    let mut expected = [old.rows(), new.rows()].concat();
    expected.sort_unstable();
    assert_eq!(watch.having_written(22).interrupt().success().rows(), expected);
}

fn a_switch_killed_during_a_load_is_an_error(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    lab.write("alerts.cep", ALERTS);
    lab.write("many.csv", &symbols("ceiling", 50_000, 1));
    lab.run("gen alerts.cep --slots 4 -o a");
    lab.run(&format!("load a {}", switch.control));
    let busy = switch.process.cpu_time().unwrap() + std::time::Duration::from_millis(40);
    let load = lab.start(&format!("load a limits=many.csv {}", switch.control));
    wait_until("the switch to take entries", || switch.process.cpu_time().unwrap() > busy);
    switch.process.kill();
    load.finish().failure(&format!("{} was not loaded", switch.process.address));
}

fn status_shows_counts_slots_and_a_client(lab: &Lab, protocol: Protocol) {
    let switch = lab.switch(protocol);
    let booked = visits("10.0.0.1", &["form1", "form3", "confirm", "thankyou1"]);
    lab.write("few.log", &(booked + &visits("2001:db8::7", &["form1", "form2"])));
    lab.run("gen booking.cep -o b");
    lab.run(&format!("load b {}", switch.control));
    let watch = lab.watch(&format!("b {}", switch.reports));
    lab.run(&format!("replay b few.log {}", switch.input));
    let watch = watch.having_written(1);
    let status = || lab.run(&format!("status b {} --client 2001:db8::7", switch.control)).out;
    let mut shown = String::new();
    wait_until("the last event", || {
        shown = Vec::from_iter(status().split_whitespace()).join(" ");
        shown.contains("F2 1")
    });
    for part in [
        "events F1 2 F2 1 F3 1 C 1 T 1 O 0",
        "booked 1 corrected 0 abandoned 0",
        "slots in use client 2 of 65536",
        "client 2001:db8::7 booked after F2 (step 2 of 5)",
        "abandoned after [F1-C] (step 1 of 2)",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    assert_eq!(watch.interrupt().success().rows().len(), 1);
}
