//! Writes seeded trades in time order, for benchmarks.

use std::io::{self, BufWriter, Write};

use clap::{Parser, ValueEnum};
use jiff::{SignedDuration, civil};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Csv,
    Jsonl,
}

/// Writes trades (time, symbol, price, volume) to standard output.
#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 4_000_000)]
    rows: u64,
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    symbols: u32,
    /// Trades in each second of the stream's time
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    #[arg(long, value_enum, default_value = "csv")]
    format: Format,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// AAA, BAA and so on, and longer once three letters run out.
fn symbol(mut index: u32) -> String {
    let mut name = String::new();
    while index > 0 || name.len() < 3 {
        name.push(char::from(b'A' + (index % 26) as u8));
        index /= 26;
    }
    name
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let mut random = fastrand::Rng::with_seed(options.seed);
    // Prices are in ten-thousandths.
    let mut stocks: Vec<_> =
        (0..options.symbols).map(|index| (symbol(index), random.i64(50_000..15_000_000))).collect();
    let mut out = BufWriter::new(io::stdout().lock());
    if let Format::Csv = options.format {
        writeln!(out, "time,symbol,price,volume")?;
    }
    let opening = civil::date(2024, 1, 2).at(9, 30, 0, 0);
    for row in 0..options.rows {
        let time = opening.checked_add(SignedDuration::from_secs((row / u64::from(options.rate)).try_into()?))?;
        let (symbol, price) = &mut stocks[random.u32(..options.symbols) as usize];
        *price = (*price + random.i64(-500..=500)).max(100);
        let quoted = if random.u8(..4) == 0 { *price } else { *price / 100 * 100 };
        let (price, largest) = (quoted as f64 / 10_000.0, 10u32.pow(random.u32(3..=6)));
        let volume = random.u32(1..largest);
        match options.format {
            Format::Csv => writeln!(out, "{},{symbol},{price},{volume}", time.strftime("%F %T"))?,
            Format::Jsonl => writeln!(
                out,
                r#"{{"time":"{}","symbol":"{symbol}","price":{price},"volume":{volume}}}"#,
                time.strftime("%F %T")
            )?,
        }
    }
    Ok(out.flush()?)
}
