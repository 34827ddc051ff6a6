// Compiles a query, looks at its P4, and runs it on records in memory.

use p4cep::output::{RowSink, describe_row};
use p4cep::plan::{InputKind, Plan};
use p4cep::run::Engine;
use p4cep::run::feed::Feed;
use p4cep::run::inputs::Input;
use p4cep::run::tables::TableData;
use p4cep::{Query, Settings};

const QUERY: &str = "
    STREAM readings (sensor TEXT(8), degrees INT16);
    DEFINE RISE AS (degrees > PREV(degrees))
    PATTERN heating (RISE{2}) FROM readings PARTITION BY sensor;";

const READINGS: &str = "sensor,degrees\nboiler,60\nattic,21\nboiler,64\nattic,20\nboiler,71\n";

struct Rows<'a> {
    plan: &'a Plan,
    lines: Vec<String>,
}

impl RowSink for Rows<'_> {
    fn row(&mut self, output: usize, words: &[u64]) {
        let output = &self.plan.outputs[output];
        self.lines.push(format!("{}: {}", output.name, describe_row(&output.columns, words)));
    }
}

fn main() -> anyhow::Result<()> {
    let query = Query::compile("heating.cep", QUERY, Settings::default())?;
    println!("{} lines of P4", query.program()?.text.lines().count());

    let feed = Feed::of(vec![Input::from_reader("readings", InputKind::Declared, READINGS.as_bytes())?]);
    let mut rows = Rows { plan: &query.plan, lines: Vec::new() };
    let outcome = p4cep::run::run(&query, Engine::Embedded, feed, &TableData::default(), &mut rows, || {})?;

    // Bad input and lost rows do not fail the call, because the other rows are still right.
    outcome.damage.map_or(Ok(()), Err)?;
    assert!(outcome.summary.losses(&query).is_empty());
    assert_eq!(rows.lines, ["heating: sensor = boiler, degrees = 71"]);
    println!("{}", rows.lines.join("\n"));
    Ok(())
}
