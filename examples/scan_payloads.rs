//! Times the built-in switch's scanner alone, as bench/vectorscan.c does Vectorscan.
//!
//! Usage: scan_payloads QUERY PAYLOADS BYTES_EACH
//! Prints the seconds to compile, the seconds of the fastest scan of all payloads, and how many of them matched.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use p4cep::{Query, Settings};
use p4cep_switch::{Fusion, Switch};

const PASSES: usize = 20;

fn main() -> Result<()> {
    let [_, file, payloads, length] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: scan_payloads QUERY PAYLOADS BYTES_EACH")
    };
    let (source, payloads, length) = (std::fs::read_to_string(file)?, std::fs::read(payloads)?, length.parse()?);
    let started = Instant::now();
    let query = Query::compile(file, &source, Settings::default())?;
    let switch = Switch::new(&query.lowered.switch, &query.lowered.entries, Fusion::Fused)?;
    let automaton = &switch.walker().context("the query has no pattern over packets")?.automaton;
    let compiling = started.elapsed();
    let pass = |_| {
        let started = Instant::now();
        let matches = payloads.chunks(length).filter(|payload| automaton.verdict(automaton.scan(payload)) > Some(0));
        let count = matches.count();
        (started.elapsed(), count)
    };
    let (scanning, matches) = (0..PASSES).map(pass).min().unwrap_or_default();
    println!("{} {} {matches}", compiling.as_secs_f64(), scanning.as_secs_f64());
    Ok(())
}
