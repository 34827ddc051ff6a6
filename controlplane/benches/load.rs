//! Table loads on a real BMv2, beside simple_switch_CLI and finsy: `cargo bench -p p4cep-controlplane`.
//!
//! Each figure is the best of a few runs on a fresh switch. On a busy machine, trust the CPU times.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use p4cep_controlplane::testing::{Setup, TestSwitch, rerun_in_own_network};
use p4cep_controlplane::{Compiled, Entry, Match, Options, Protocol, Switch, toolchain};
use std::error::Error;
use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ENTRIES: u32 = 100_000;
const STAGES: usize = 32;
const STAGE_ENTRIES: u32 = 600;
const RUNS: usize = 3;

const PROGRAM: &str = "
#include <core.p4>
#include <v1model.p4>
header keys_t { bit<8> bank; bit<16> state; bit<8> symbol; }
struct headers_t { keys_t k; }
struct metadata_t {}
parser Parse(packet_in p, out headers_t h, inout metadata_t m, inout standard_metadata_t s) {
    state start { p.extract(h.k); transition accept; }
}
control In(inout headers_t h, inout metadata_t m, inout standard_metadata_t s) {
    action step(bit<16> next) { h.k.state = next; }
    TABLES
    apply { APPLY }
}
control Out(inout headers_t h, inout metadata_t m, inout standard_metadata_t s) { apply {} }
control Deparse(packet_out p, in headers_t h) { apply { p.emit(h.k); } }
control Nothing(inout headers_t h, inout metadata_t m) { apply {} }
V1Switch(Parse(), Nothing(), In(), Out(), Nothing(), Deparse()) main;
";

fn compile() -> Result<Compiled> {
    let (mut tables, mut apply) = (String::new(), String::new());
    for (name, size) in (0..STAGES).map(|stage| (format!("stage{stage}"), 4096)).chain([("big".into(), ENTRIES)]) {
        let key = "h.k.bank: exact; h.k.state: exact; h.k.symbol: lpm;";
        tables += &format!("table {name} {{ key = {{ {key} }} actions = {{ step; }} size = {size}; }}\n");
        apply += &format!("{name}.apply();\n");
    }
    Ok(toolchain::compile(&PROGRAM.replace("TABLES", &tables).replace("APPLY", &apply))?)
}

fn entries(bank: u8, count: u32) -> Vec<Entry> {
    let entry = |number: u32| {
        let [_, high, middle, low] = number.to_be_bytes();
        let key = vec![Match::Exact(vec![bank]), Match::Exact(vec![high, middle]), Match::Lpm(vec![low], 8)];
        Entry { key, action: "In.step".into(), args: vec![vec![middle, low]], priority: None }
    };
    (0..count).map(entry).collect()
}

/// In seconds.
#[derive(Clone, Copy)]
struct Cost {
    wall: f64,
    client: f64,
    switch: f64,
}

async fn measure(process: &TestSwitch, work: impl Future<Output = Result<()>>) -> Result<Cost> {
    let clocks = || -> Result<_> {
        let usages = [getrusage(UsageWho::RUSAGE_SELF)?, getrusage(UsageWho::RUSAGE_CHILDREN)?];
        let client: i64 = usages.iter().map(|usage| (usage.user_time() + usage.system_time()).num_microseconds()).sum();
        Ok((client as f64 / 1e6, process.cpu_time()?.as_secs_f64()))
    };
    let (start, before) = (Instant::now(), clocks()?);
    work.await?;
    let (wall, after) = (start.elapsed().as_secs_f64(), clocks()?);
    Ok(Cost { wall, client: after.0 - before.0, switch: after.1 - before.1 })
}

/// Runs `job` on switches that have the program and empty tables, and prints its best cost.
async fn report(
    name: &str,
    protocol: Protocol,
    compiled: &Compiled,
    job: impl AsyncFn(&TestSwitch, &mut Switch) -> Result<Cost>,
) -> Result<Cost> {
    let mut best = Cost { wall: f64::MAX, client: f64::MAX, switch: f64::MAX };
    for _ in 0..RUNS {
        let process = Setup::new(protocol).start()?;
        let options = Options::default();
        Switch::connect(&process.address, &options).await?.load(compiled, &[], drop).await?;
        let Cost { wall, client, switch } =
            job(&process, &mut Switch::connect(&process.address, &options).await?).await?;
        best = Cost { wall: best.wall.min(wall), client: best.client.min(client), switch: best.switch.min(switch) };
    }
    println!("  {name:<38} {:7.3} s   CPU: client {:6.3} s, switch {:6.3} s", best.wall, best.client, best.switch);
    Ok(best)
}

async fn require_loaded(switch: &mut Switch) -> Result<()> {
    let mut found = switch.entries("In.big").await?;
    found.sort();
    if found == entries(0, ENTRIES) { Ok(()) } else { Err("the table does not hold the entries".into()) }
}

async fn load(process: &TestSwitch, switch: &mut Switch) -> Result<Cost> {
    let entries = entries(0, ENTRIES);
    let cost = measure(process, async { Ok(switch.insert("In.big", &entries, drop).await?) }).await?;
    require_loaded(switch).await.map(|()| cost)
}

/// Fills the other bank of each stage, reads both back and deletes the old one.
async fn live_change(process: &TestSwitch, switch: &mut Switch) -> Result<Cost> {
    let tables: Vec<_> = (0..STAGES).map(|stage| format!("In.stage{stage}")).collect();
    let (old, new) = (entries(0, STAGE_ENTRIES), entries(1, STAGE_ENTRIES));
    for table in &tables {
        switch.insert(table, &old, drop).await?;
    }
    let change = async {
        for table in &tables {
            switch.insert(table, &new, drop).await?;
            assert_eq!(switch.entries(table).await?.len(), old.len() + new.len());
            switch.delete(table, &old).await?;
        }
        Ok(())
    };
    measure(process, change).await
}

async fn load_with_cli(process: &TestSwitch, switch: &mut Switch) -> Result<Cost> {
    let line =
        |number| format!("table_add In.big In.step 0 {} {}/8 => {}\n", number / 256, number % 256, number % 65536);
    let script = tempfile::NamedTempFile::new()?;
    fs::write(&script, (0..ENTRIES).map(line).collect::<String>())?;
    let mut cli = Command::new("simple_switch_CLI");
    cli.args(["--thrift-ip", &process.address.host, "--thrift-port", &process.address.port.to_string()]);
    cli.stdin(script.reopen()?).stdout(Stdio::null());
    let cost = measure(process, async { Ok(cli.status().map(drop)?) }).await?;
    require_loaded(switch).await.map(|()| cost)
}

/// finsy times itself, which leaves out Python's start and the building of its entries.
async fn load_with_finsy(process: &TestSwitch, switch: &mut Switch, compiled: &Compiled) -> Result<Cost> {
    let directory = tempfile::tempdir()?;
    let (p4info, json) = (directory.path().join("p4info.bin"), directory.path().join("program.json"));
    fs::write(&p4info, &compiled.p4info)?;
    fs::write(&json, &compiled.json)?;
    let mut python = Command::new("python3");
    python.args(["-c", include_str!("finsy_load.py"), &format!("{}:{}", process.address.host, process.address.port)]);
    python.arg(p4info).arg(json).arg(ENTRIES.to_string()).stderr(Stdio::inherit());
    let before = process.cpu_time()?;
    let output = String::from_utf8(python.output()?.stdout)?;
    let (wall, client) = output.trim().split_once(' ').ok_or("finsy failed")?;
    let cost =
        Cost { wall: wall.parse()?, client: client.parse()?, switch: (process.cpu_time()? - before).as_secs_f64() };
    require_loaded(switch).await.map(|()| cost)
}

fn runs(program: &str, arguments: &[&str]) -> bool {
    Command::new(program).args(arguments).output().is_ok_and(|output| output.status.success())
}

async fn compare(protocol: Protocol, compiled: &Compiled) -> Result<()> {
    println!("{protocol:?}");
    report(&format!("live change, {STAGES} x {STAGE_ENTRIES} entries"), protocol, compiled, live_change).await?;
    let ours = report(&format!("{ENTRIES} entries, p4cep"), protocol, compiled, load).await?;
    let peer = match protocol {
        Protocol::Thrift if runs("simple_switch_CLI", &["--help"]) => {
            report(&format!("{ENTRIES} entries, simple_switch_CLI"), protocol, compiled, load_with_cli).await?
        }
        Protocol::P4Runtime if runs("python3", &["-c", "import finsy"]) => {
            let job =
                async |process: &TestSwitch, switch: &mut Switch| load_with_finsy(process, switch, compiled).await;
            report(&format!("{ENTRIES} entries, finsy"), protocol, compiled, job).await?
        }
        _ => {
            let peer = if protocol == Protocol::Thrift { "simple_switch_CLI" } else { "finsy (pip install finsy)" };
            println!("  not compared: {peer} is missing or does not run");
            return Ok(());
        }
    };
    let by_cpu = (peer.client + peer.switch) / (ours.client + ours.switch);
    println!("  p4cep is {:.1}x as fast, and {by_cpu:.1}x by the CPU time of both ends", peer.wall / ours.wall);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if !toolchain::available(&[toolchain::P4C]) {
        return Ok(());
    }
    rerun_in_own_network()?;
    let compiled = compile()?;
    for protocol in [Protocol::Thrift, Protocol::P4Runtime] {
        if toolchain::available(&[Setup::new(protocol).executable()]) {
            compare(protocol, &compiled).await?;
        }
    }
    Ok(())
}
