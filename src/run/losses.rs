//! The lines and rows of the input that reach no engine: counted, and the first few shown as they happen.

use anyhow::{Result, anyhow};
use p4cep_workloads::source::InputError;

use crate::host::counted;

/// More would bury the rows on a terminal.
const MOST_SHOWN: usize = 5;

#[derive(Clone, Copy, Default)]
pub enum OnBadItem {
    /// Skip it, and tell this function of the first few.
    Skip(fn(String)),
    #[default]
    Stop,
}

#[derive(Clone, Default)]
pub struct Losses {
    policy: OnBadItem,
    shown: Vec<String>,
    pub skipped: u64,
}

impl Losses {
    pub fn new(policy: OnBadItem) -> Self {
        Self { policy, ..Self::default() }
    }

    /// For another thread, which can count bad items but knows no line numbers. It stops at one that must be shown.
    pub fn fork(&self) -> Self {
        let policy = if self.shown.len() == MOST_SHOWN { self.policy } else { OnBadItem::Stop };
        Self { policy, shown: self.shown.clone(), skipped: 0 }
    }

    /// Counts an item that its reader has skipped, and gives any other error back.
    #[cold]
    pub fn skip(&mut self, error: anyhow::Error) -> Result<()> {
        let is_skipped = error.downcast_ref::<InputError>().is_some_and(|error| error.skipped);
        let (OnBadItem::Skip(warn), true) = (self.policy, is_skipped) else { return Err(error) };
        self.skipped += 1;
        if self.shown.len() < MOST_SHOWN {
            warn(format!("skipped {error}"));
            self.shown.push(error.to_string());
        }
        Ok(())
    }

    /// What fails the run: the skipped items, and the damage that ended the input early.
    pub fn into_error(self, damage: Option<anyhow::Error>) -> Option<anyhow::Error> {
        let Some(first) = self.shown.first() else { return damage };
        let skipped = counted(self.skipped, "bad line or row was skipped:", "bad lines or rows were skipped, first");
        let damage = damage.map(|damage| format!("\nerror: {damage:#}")).unwrap_or_default();
        Some(anyhow!("{skipped} {first}{damage}"))
    }
}
