//! Writes a seeded access log or capture for benchmarks.

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use fastrand::Rng;
use jiff::Timestamp;
use p4cep_io::capture::Writer;
use p4cep_io::source::NANOS_PER_SECOND;
use p4cep_workloads::clicks::{Connection, Direction, MAX_PAYLOAD_BYTES, Sessions, Settings, client_address};

/// 1 March 2024, 09:00 UTC.
const START_TIME: u64 = 1_709_283_600 * NANOS_PER_SECOND;
const SITE: &str = "www.example.com";
const AGENTS: [&str; 4] = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/122.0.0.0 Safari/537.36",
    "Mozilla/5.0 (X11; Linux x86_64; rv:123.0) Gecko/20100101 Firefox/123.0",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.3 Safari/605.1.15",
    "Mozilla/5.0 (Linux; Android 14; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/122.0.0.0 Mobile Safari/537.36",
];
const OTHER_PAGES: [&str; 5] = ["/", "/about.html", "/help/contact.html", "/news/index.html", "/search.html?q=rooms"];
const FULL_SEGMENT_BYTES: usize = 1440;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Common,
    Combined,
    Pcap,
}

/// Writes a seeded access log or capture of clients that browse a site.
#[derive(Parser)]
struct Arguments {
    /// The paths of a path, in order
    #[arg(required = true)]
    pages: Vec<String>,
    #[arg(short, long)]
    output: PathBuf,
    #[arg(long, value_enum, default_value = "common")]
    format: Format,
    #[arg(long, default_value_t = 1_000_000)]
    requests: u64,
    /// Clients that browse at once
    #[arg(long, default_value_t = 10_000)]
    clients: u32,
    /// Requests per second of recorded time
    #[arg(long, default_value_t = 2000.0)]
    rate: f64,
    /// The share of sessions that walk the whole path
    #[arg(long, default_value_t = 0.1)]
    complete_share: f64,
    /// Full-size response segments after each request of a capture
    #[arg(long, default_value_t = 0)]
    response_segments: usize,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    match write(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}: {error}", arguments.output.display());
            ExitCode::FAILURE
        }
    }
}

fn write(arguments: &Arguments) -> Result<(), Box<dyn Error>> {
    let &Arguments { seed, clients, requests, rate, complete_share, .. } = arguments;
    let (paths, noise) = site(&arguments.pages, &mut Rng::with_seed(seed));
    let settings = Settings { seed, clients, requests, rate, complete_share, start_time: START_TIME, paths, noise };
    let sessions = Sessions::new(settings)?;
    let file = File::create(&arguments.output)?;
    match arguments.format {
        Format::Pcap => write_capture(arguments, sessions, file),
        Format::Common | Format::Combined => write_log(arguments, sessions, file),
    }
}

type Paths = Vec<Vec<u8>>;

/// Variants of the path, in which each page is followed by up to three images, and the site's other paths.
fn site(pages: &[String], random: &mut Rng) -> (Vec<Paths>, Paths) {
    let mut images = Paths::new();
    for number in 0..10 {
        images.push(format!("/images/icon-{number}.gif").into());
        images.push(format!("/images/gallery/photo-{}.jpg", number * 137).into());
        images.push(format!("/static/img/banner_{number}_large.png").into());
    }
    let mut paths = vec![Paths::new(); 32];
    for path in &mut paths {
        for (step, page) in pages.iter().enumerate() {
            let count = if step == 0 { 0 } else { random.u32(..=3) };
            path.extend((0..count).filter_map(|_| random.choice(&images).cloned()));
            path.push(page.clone().into());
        }
    }
    let all_pages = pages.iter().map(String::as_str).chain(OTHER_PAGES);
    images.extend(all_pages.map(Vec::from));
    (paths, images)
}

fn agent(client: u32) -> &'static str {
    AGENTS[client as usize % AGENTS.len()]
}

fn write_log(arguments: &Arguments, mut sessions: Sessions, file: File) -> Result<(), Box<dyn Error>> {
    let mut output = BufWriter::new(file);
    let mut random = Rng::with_seed(arguments.seed);
    while let Some(click) = sessions.next() {
        let time = Timestamp::from_nanosecond(click.time.into())?.strftime("%d/%b/%Y:%H:%M:%S +0000");
        let (host, path) = (client_address(click.client), str::from_utf8(click.payload)?);
        let magnitude = random.u32(8..18);
        let (status, size) = if random.u32(..10) == 0 { (304, 0) } else { (200, random.u32(100..1 << magnitude)) };
        write!(output, "{host} - - [{time}] \"GET {path} HTTP/1.1\" {status} {size}")?;
        if arguments.format == Format::Combined {
            match random.choice(OTHER_PAGES).filter(|_| random.u32(..5) > 0) {
                Some(page) => write!(output, " \"http://{SITE}{page}\"")?,
                None => write!(output, " \"-\"")?,
            }
            write!(output, " \"{}\"", agent(click.client))?;
        }
        writeln!(output)?;
    }
    Ok(output.flush()?)
}

/// Each request is acknowledged by the server, and each response by the client.
fn write_capture(arguments: &Arguments, mut sessions: Sessions, file: File) -> Result<(), Box<dyn Error>> {
    let mut output = Writer::new(file)?;
    let mut connections = Connection::for_clients(arguments.clients, arguments.seed);
    let response = response(arguments.response_segments);
    let mut frame = Vec::new();
    while let Some(click) = sessions.next() {
        let request = format!(
            "GET {} HTTP/1.1\r\nHost: {SITE}\r\nUser-Agent: {}\r\n\
             Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8\r\n\
             Accept-Language: en-US,en;q=0.5\r\nAccept-Encoding: gzip, deflate\r\nReferer: http://{SITE}/\r\n\
             Cookie: visitor={:08x}\r\nConnection: keep-alive\r\n\r\n",
            str::from_utf8(click.payload)?,
            agent(click.client),
            click.client,
        );
        if request.len() > MAX_PAYLOAD_BYTES {
            return Err("a page's path is too long for one segment".into());
        }
        let mut send = |direction, payload: &[u8]| {
            connections[click.client as usize].write_frame(direction, payload, &mut frame);
            output.write(click.time, &frame)
        };
        send(Direction::ToServer, request.as_bytes())?;
        send(Direction::ToClient, &[])?;
        if !response.is_empty() {
            response.chunks(FULL_SEGMENT_BYTES).try_for_each(|segment| send(Direction::ToClient, segment))?;
            send(Direction::ToServer, &[])?;
        }
    }
    output.finish()?;
    Ok(())
}

fn response(segments: usize) -> Vec<u8> {
    let head =
        |length: usize| format!("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: {length:<10}\r\n\r\n");
    let total = segments * FULL_SEGMENT_BYTES;
    let body = b"<p>Rooms with a view of the harbour, from two nights.</p>\n".iter().copied().cycle();
    head(total.saturating_sub(head(0).len())).bytes().chain(body).take(total).collect()
}
