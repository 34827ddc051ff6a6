//! Runs a compiled query on input files, on one of the engines.

pub mod embedded;
pub mod feed;
mod files;
pub mod inputs;
pub mod losses;
mod needs;
mod parallel;
mod pipes;
pub mod prefilter;
mod reading;
mod real;
mod sender;
mod stamps;
mod stored;
pub mod tables;

use anyhow::Result;
use p4cep_compiler::Query;
use p4cep_reference::Reference;
use p4cep_switch::Fusion;

use crate::host::Summary;
use crate::output::{RowSink, value_of};
use feed::{Feed, Frames};
pub use real::{run as on_real_switch, with_counters};
use tables::TableData;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Engine {
    /// The compiled pipeline on the built-in switch. Needs no root, p4c or BMv2.
    #[default]
    Embedded,
    /// The plain evaluator of the language's rules.
    Reference,
    /// The generated P4, through p4c, on a simple_switch that nothing else can reach.
    Bmv2,
    /// The same, over real interfaces in Mininet.
    Mininet,
    /// The built-in switch, taking every stage and pass as a real one does.
    #[value(hide = true)]
    Unfused,
}

pub struct Outcome {
    pub summary: Summary,
    /// Packets, log lines and records.
    pub read: u64,
    /// Lines or rows that were left out, or what stopped the input early. All other rows have been written.
    pub damage: Option<anyhow::Error>,
    /// With a real switch: the CPU time that it took from the first frame on, and that this process did.
    pub cpu_times: Option<[std::time::Duration; 2]>,
}

/// `ready` is called when the engine is about to take its first input.
pub fn run(
    query: &Query,
    engine: Engine,
    feed: Feed,
    tables: &TableData,
    sink: &mut dyn RowSink,
    ready: impl FnOnce(),
) -> Result<Outcome> {
    let feed = Feed { batch: feed.batch.min(query.records_per_packet()), ..feed };
    match engine {
        Engine::Embedded | Engine::Unfused => {
            let fusion = if engine == Engine::Embedded { Fusion::Fused } else { Fusion::StageByStage };
            files::optimistic::run(query, fusion, feed, tables, sink, ready)
        }
        Engine::Reference => {
            let mut reference = reference(query, tables, sink)?;
            ready();
            let (read, damage) = feed.send(&query.plan, &mut reference)?;
            Ok(Outcome {
                summary: Summary::of_reference(&query.plan, &reference.counts),
                read,
                damage,
                cpu_times: None,
            })
        }
        Engine::Bmv2 | Engine::Mininet => real::run(query, engine, feed, tables, sink, ready, |_, _, _| Ok(())),
    }
}

pub fn reference<'a>(query: &'a Query, tables: &TableData, sink: &'a mut dyn RowSink) -> Result<Reference<'a>> {
    let rows = tables.0.iter().zip(&query.plan.tables).map(|(rows, table)| {
        rows.iter().flat_map(|rows| rows.each()).map(|row| value_of(&table.columns, &row)).collect()
    });
    Reference::new(&query.plan, rows.collect(), sink)
}

impl Frames for Reference<'_> {
    fn frame(&mut self, frame: &[u8], _time: u64, _items: u64) -> Result<()> {
        self.process(frame);
        if self.sink().has_failed() { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.sink().flush()?)
    }
}
