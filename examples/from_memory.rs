//! The compiler as a library: compiles a query, turns its input into packets, and times the built-in switch on them.
//!
//! Usage: from_memory QUERY INPUT [TABLE=FILE]...

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use p4cep::{Query, Settings};
use p4cep_lang::plan::InputKind;
use p4cep_runtime::output::RowSink;
use p4cep_runtime::run::embedded::Embedded;
use p4cep_runtime::run::feed::{Feed, Frames};
use p4cep_runtime::run::inputs;
use p4cep_runtime::run::tables::TableData;
use p4cep_switch::Fusion;

#[derive(Default)]
struct Packets {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Frames for Packets {
    fn frame(&mut self, frame: &[u8], _time: u64, _items: u64) -> Result<()> {
        self.bytes.extend_from_slice(frame);
        self.ends.push(self.bytes.len());
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Count(u64);

impl RowSink for Count {
    fn row(&mut self, _output: usize, _words: &[u64]) {
        self.0 += 1;
    }
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let (file, files) = arguments.split_first().context("usage: from_memory QUERY INPUT [TABLE=FILE]...")?;
    let source = std::fs::read_to_string(file)?;
    let query = Query::compile(&file.to_string_lossy(), &source, Settings::default())?;
    let known = p4cep_lang::plan::inputs(&p4cep_lang::syntax::parse(&source)?);
    let mut inputs = inputs::bind(files, &known, |kind| kind != InputKind::Table)?;
    let tables = TableData::read(&query, &inputs)?;
    inputs.retain(|input| input.kind != InputKind::Table);
    let mut packets = Packets::default();
    let (events, damage) = Feed::of(inputs).send(&query.plan, &mut packets)?;
    damage.map_or(Ok(()), Err)?;

    let mut rows = Count(0);
    let mut switch = Embedded::new(&query.plan, &query.lowered, tables.entries(&query), Fusion::Fused, &mut rows)?;
    let (started, mut start) = (Instant::now(), 0);
    for &end in &packets.ends {
        switch.process(&packets.bytes[std::mem::replace(&mut start, end)..end], 0)?;
    }
    switch.flush()?;
    let rate = events as f64 / started.elapsed().as_secs_f64() / 1e6;
    drop(switch);
    println!("{rate:.1} M events/s, {} rows", rows.0);
    Ok(())
}
