//! Reads a file of records and prints them in hexadecimal, or only counts them, to measure the reader alone.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use clap::Parser;
use p4cep_io::records::{Reader, infer};
use p4cep_io::source::{Next, Source};
use p4cep_ir::record::Column;

#[derive(Parser)]
struct Options {
    file: PathBuf,
    /// The columns as JSON, such as [{"name":"time","kind":"Timestamp"}]; inferred from the file if left out
    #[arg(long)]
    columns: Option<String>,
    #[arg(long)]
    count: bool,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let columns: Vec<Column> = match &options.columns {
        Some(json) => serde_json::from_str(json)?,
        None => infer(&mut Source::open(&options.file)?)?
            .into_iter()
            .map(|found| found.column().map_err(|reason| anyhow!(reason)))
            .collect::<anyhow::Result<_>>()?,
    };
    let mut reader = Reader::new(Source::open(&options.file)?, &columns)?;
    let (mut record, mut count) = (vec![0; reader.record_bytes()], 0u64);
    let mut out = BufWriter::new(io::stdout().lock());
    loop {
        match reader.next(&mut record)? {
            Next::Item(()) if options.count => count += 1,
            Next::Item(()) => {
                record.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
                writeln!(out)?;
            }
            Next::Waiting => out.flush()?,
            Next::End if options.count => return Ok(writeln!(out, "{count}")?),
            Next::End => return Ok(out.flush()?),
        }
    }
}
