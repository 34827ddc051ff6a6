//! Why a query does not compile.

use p4cep_ir::diagnostic::Located;

/// Its `Display` is the message for users, with the query's line and a caret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text does not follow the grammar.
    #[error(transparent)]
    Syntax(Box<Located>),
    /// A name, a type or a clause is wrong, for every target.
    #[error(transparent)]
    Meaning(Box<Located>),
    /// The query is right, but the chosen target cannot hold it.
    #[error(transparent)]
    Target(Box<Located>),
    #[error("a Tofino program listens to a copy of the traffic and passes none on; leave out --inline")]
    InlineOnChip,
    #[error("a bug in p4cep: {0}")]
    Bug(String),
}

impl Error {
    /// The place in the query, with the cause and a remedy.
    pub fn place(&self) -> Option<&Located> {
        match self {
            Self::Syntax(place) | Self::Meaning(place) | Self::Target(place) => Some(place),
            Self::InlineOnChip | Self::Bug(_) => None,
        }
    }
}
