//! A file for each stream. Only one is open at a time, so a decoupled stream may have any number of values.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use p4cep_io::interrupt;

use super::Format;

const HELD_BYTES: usize = 16 << 20;
/// Leaves room for a hash and an ending within the 255 bytes of a file's name.
const LONGEST_STEM: usize = 200;

pub(super) struct Files {
    directory: PathBuf,
    extension: &'static str,
    /// By stream: the header of its file, and the rows that are not in it yet.
    streams: HashMap<Vec<u8>, (Vec<u8>, Vec<u8>)>,
    held: usize,
}

impl Files {
    pub(super) fn new(directory: PathBuf, format: Format) -> io::Result<Self> {
        if format == Format::Table {
            return Err(io::Error::other("files hold jsonl or csv; a table is for the terminal"));
        }
        fs::create_dir_all(&directory)?;
        if fs::read_dir(&directory)?.next().is_some() {
            return Err(io::Error::other(format!("{} is not empty; name a new directory", directory.display())));
        }
        Ok(Self {
            directory,
            extension: if format == Format::Csv { "csv" } else { "jsonl" },
            streams: HashMap::default(),
            held: 0,
        })
    }

    pub(super) fn add(&mut self, stream: &[u8], header: &[u8], row: &[u8]) -> io::Result<()> {
        match self.streams.get_mut(stream) {
            Some((_, bytes)) => bytes.extend_from_slice(row),
            None => drop(self.streams.insert(stream.into(), (header.into(), row.into()))),
        }
        self.held += row.len();
        if self.held > HELD_BYTES { self.flush() } else { Ok(()) }
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.held = 0;
        for (stream, (header, bytes)) in self.streams.iter_mut().filter(|(_, (_, bytes))| !bytes.is_empty()) {
            let path =
                self.directory.join(format!("{}.{}", file_stem(&String::from_utf8_lossy(stream)), self.extension));
            let written = append(&path, header, &std::mem::take(bytes));
            written.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?;
        }
        Ok(())
    }
}

/// A file that has been renamed or removed, as by logrotate, starts afresh. One that is full keeps only whole rows.
fn append(path: &Path, header: &[u8], rows: &[u8]) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).open(path)?;
    let length = file.metadata()?.len();
    interrupt::whole(|| {
        let written = file.write_all(if length == 0 { header } else { &[] }).and_then(|()| file.write_all(rows));
        written.inspect_err(|_| drop(file.set_len(length)))
    })
}

/// `company:AAPL` is `company.AAPL`. Any byte that could mean something to a shell or in a path is written as `%XX`.
pub fn file_stem(stream: &str) -> String {
    let spell = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-_".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    let stem =
        stream.splitn(2, ':').map(|part| part.bytes().map(spell).collect::<String>()).collect::<Vec<_>>().join(".");
    if stem.len() <= LONGEST_STEM {
        stem
    } else {
        format!("{}~{:016x}", &stem[..LONGEST_STEM], xxhash_rust::xxh3::xxh3_64(stream.as_bytes()))
    }
}
