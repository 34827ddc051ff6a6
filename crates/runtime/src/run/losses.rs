//! The lines and rows of the input that are lost on their way to an engine: counted, and the first few shown at once.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use p4cep_io::interrupt;
use p4cep_io::source::InputError;

use crate::host::counted;

/// More would bury the rows on a terminal.
const MOST_SHOWN: u64 = 5;
/// A pipe may stay open for days, so after the first few it still shows one this often.
const SHOWN_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum OnBadItem {
    /// Skip it, and tell this function of the first few.
    Skip(fn(String)),
    Stop,
}

#[derive(Default)]
struct Count {
    items: u64,
    first: String,
    last_shown: Option<Instant>,
}

pub struct Losses {
    policy: OnBadItem,
    pub has_pipes: bool,
    /// Whether an interrupt left some of a file unread.
    pub is_cut_short: bool,
    /// What has been shown, so that another pass over the files does not show it again.
    shown: Vec<String>,
    skipped: Count,
    late: Count,
    /// What ended inputs early.
    damage: Vec<anyhow::Error>,
}

impl Losses {
    pub fn new(policy: OnBadItem) -> Self {
        let (shown, skipped, late, damage) = Default::default();
        Self { policy, has_pipes: false, is_cut_short: false, shown, skipped, late, damage }
    }

    /// Forgets the counts, before the files are read again.
    pub fn restart(&mut self) {
        *self = Self { shown: std::mem::take(&mut self.shown), ..Self::new(self.policy) };
    }

    /// For another thread, which can count bad items but knows no line numbers. It stops at one that must be shown.
    pub fn fork(&self) -> Self {
        Self::new(if self.skipped.items >= MOST_SHOWN { OnBadItem::Skip(drop) } else { OnBadItem::Stop })
    }

    pub fn join(&mut self, fork: &Self) {
        self.skipped.items += fork.skipped.items;
    }

    /// Counts an item that its reader has skipped, and gives any other error back.
    #[cold]
    pub fn skip(&mut self, error: anyhow::Error) -> Result<()> {
        let is_skipped = error.downcast_ref::<InputError>().is_some_and(|error| error.skipped);
        let (OnBadItem::Skip(_), true) = (self.policy, is_skipped) else { return Err(error) };
        self.count(|losses| &mut losses.skipped, "skipped", || error.to_string());
        Ok(())
    }

    /// Counts a row of a pipe that came too late for its place.
    pub fn late(&mut self, describe: impl FnOnce() -> String) {
        self.count(|losses| &mut losses.late, "lost", describe);
    }

    fn count(&mut self, kind: fn(&mut Self) -> &mut Count, verb: &str, describe: impl FnOnce() -> String) {
        let (has_pipes, count) = (self.has_pipes, kind(self));
        count.items += 1;
        let is_among_first = count.items <= MOST_SHOWN;
        if !(is_among_first || has_pipes && count.last_shown.is_none_or(|shown| shown.elapsed() > SHOWN_EVERY)) {
            return;
        }
        let description = describe();
        let message = match is_among_first {
            true => format!("{verb} {description}"),
            false => format!("{verb} {description} ({} so far)", count.items),
        };
        count.last_shown = Some(Instant::now());
        if count.items == 1 {
            count.first = description;
        }
        if !self.shown.contains(&message) {
            self.shown.extend(is_among_first.then(|| message.clone()));
            self.warn(message);
        }
    }

    fn warn(&self, message: String) {
        if let OnBadItem::Skip(warn) = self.policy {
            warn(message);
        }
    }

    /// Keeps the damage that has ended an input, and gives any other error back. The other inputs go on.
    pub fn end_input(&mut self, error: anyhow::Error) -> Result<()> {
        if !error.is::<InputError>() {
            return Err(error);
        }
        // An interrupt cuts a pipe anywhere: inside a packet, an array or a compressed block.
        self.damage.extend((!(self.has_pipes && interrupt::came())).then_some(error));
        Ok(())
    }

    /// What fails the run.
    pub fn conclude(&mut self) -> Option<anyhow::Error> {
        if self.is_cut_short {
            self.warn("interrupted before the end of the input; the rows are those of the part that was read".into());
        }
        let kinds = [
            (&self.skipped, "bad line or row was skipped:", "bad lines or rows were skipped, first"),
            (&self.late, "row came too late and was lost:", "rows came too late and were lost, first"),
        ];
        let kinds = kinds.into_iter().filter(|(count, ..)| count.items > 0);
        let mut messages = Vec::from_iter(
            kinds.map(|(count, one, many)| format!("{} {}", counted(count.items, one, many), count.first)),
        );
        if messages.is_empty() && self.damage.len() <= 1 {
            return self.damage.pop();
        }
        messages.extend(self.damage.iter().map(|damage| format!("{damage:#}")));
        Some(anyhow!(messages.join("\nerror: ")))
    }
}
