use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{program} was not found on PATH. {remedy}")]
    Missing { program: String, remedy: &'static str },
    #[error("p4c-bm2-ss did not compile the program:\n{0}")]
    Compile(String),
    /// The caller asked for something that cannot be done.
    #[error("{0}")]
    Invalid(String),
    /// The switch cannot be reached, has died, or has stopped answering.
    #[error("{0}")]
    Connection(String),
    /// The switch answered, and said no.
    #[error("{0}")]
    Refused(String),
    /// `index` counts from 0 in the slice that was passed. Entries before it were written, unless `kind` is `Invalid`.
    #[error("table {table}, entry {index}: {kind}{}{detail}", if detail.is_empty() { "" } else { ": " })]
    Entry { table: String, index: usize, kind: Failure, detail: String },
    #[error("the switch's program has no {what} named {name}")]
    Unknown { what: &'static str, name: String },
    #[error("the switch has no program")]
    Empty,
    #[error("a load was begun on this switch and not finished, so its tables cannot be reached. Load it again")]
    Unfinished,
    #[error(
        "the switch does not allow its program to be replaced. Start simple_switch with `-- --enable-swap`, \
         or simple_switch_grpc without `--disable-swap`"
    )]
    SwapDisabled,
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

/// Why an entry was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It does not fit the table's key or actions. Nothing was sent.
    Invalid,
    TableFull,
    Duplicate,
    NotFound,
    Refused,
    ConnectionLost,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Invalid => "it does not fit the table",
            Self::TableFull => "the table is full",
            Self::Duplicate => "the table already has this key",
            Self::NotFound => "the table does not have this key",
            Self::Refused => "the switch refused it",
            Self::ConnectionLost => "the connection was lost",
        })
    }
}

impl Error {
    pub(crate) fn entry(table: &str, index: usize, kind: Failure, detail: impl Into<String>) -> Self {
        Self::Entry { table: table.into(), index, kind, detail: detail.into() }
    }

    /// Places the failure of a whole batch at its first entry.
    pub(crate) fn at_entry(self, table: &str, index: usize) -> Self {
        match self {
            Self::Connection(detail) => Self::entry(table, index, Failure::ConnectionLost, detail),
            Self::Refused(detail) => Self::entry(table, index, Failure::Refused, detail),
            other => other,
        }
    }

    pub(crate) fn unknown(what: &'static str, name: &str) -> Self {
        Self::Unknown { what, name: name.into() }
    }
}

pub(crate) trait Doing<T> {
    /// Completes the sentence "cannot ...".
    fn doing(self, action: &str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &str) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.into(), cause: cause.into() })
    }
}
