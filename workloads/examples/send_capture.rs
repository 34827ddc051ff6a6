//! Sends a capture flat out, to measure the sender beside `tcpreplay --topspeed`.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use p4cep_io::capture::Reader;
use p4cep_io::link::Sender;
use p4cep_io::source::{Next, Source};

/// Sends a capture's frames as fast as the interface takes them.
#[derive(Parser)]
struct Arguments {
    interface: String,
    capture: PathBuf,
}

fn main() -> ExitCode {
    match send(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn send(arguments: &Arguments) -> Result<(), Box<dyn Error>> {
    let mut reader = Reader::new(Source::open(&arguments.capture)?);
    let mut sender = Sender::open(&arguments.interface)?;
    let mut frame = Vec::new();
    loop {
        match reader.next()? {
            Next::Item(packet) => {
                frame.clear();
                packet.append_frame(&mut frame);
                sender.send(&frame)?;
            }
            Next::Waiting => sender.flush()?,
            Next::End => return Ok(sender.flush()?),
        }
    }
}
