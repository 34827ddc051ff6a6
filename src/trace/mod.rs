//! Tells why one key did or did not match, event by event.
//!
//! The built-in switch writes the rows as ever. The reference evaluator follows the key beside it, and is listened to.

mod key;
mod runs;
mod story;

use std::cell::RefCell;
use std::io::Write;

use anyhow::Result;
use p4cep_compiler::Query;
use p4cep_reference::Reference;
use p4cep_runtime::output::RowSink;
use p4cep_runtime::run::embedded::Embedded;
use p4cep_runtime::run::feed::{Feed, Frames};
use p4cep_runtime::run::tables::TableData;
use p4cep_runtime::run::{Outcome, reference};
use p4cep_switch::Fusion;

use story::{Recorder, Story};

/// The story is written out once it takes this many bytes.
const HELD_BYTES: usize = 32 << 10;

pub(crate) struct Trace<'a> {
    query: &'a Query,
    story: RefCell<Story<'a>>,
}

struct Both<'a, 's> {
    embedded: Embedded<'a>,
    reference: Reference<'a>,
    story: &'a RefCell<Story<'s>>,
    out: &'a mut dyn Write,
}

impl Both<'_, '_> {
    fn tell(&mut self) {
        // The rows go on whether or not anyone still reads this.
        let _ = self.out.write_all(std::mem::take(&mut self.story.borrow_mut().text).as_bytes());
    }
}

impl Frames for Both<'_, '_> {
    fn frame(&mut self, frame: &[u8], time: u64, items: u64) -> Result<()> {
        self.reference.process(frame);
        if self.story.borrow().text.len() >= HELD_BYTES {
            self.tell();
        }
        self.embedded.frame(frame, time, items)
    }

    fn flush(&mut self) -> Result<()> {
        self.tell();
        self.embedded.flush()
    }
}

impl<'a> Trace<'a> {
    /// It is an error if no pattern can have this key.
    pub(crate) fn of(query: &'a Query, key: &str) -> Result<Self> {
        Ok(Self { query, story: Story::of(query, key)?.into() })
    }

    /// Writes the rows to `sink`, and the story to `out`.
    pub(crate) fn run(
        &self,
        feed: Feed,
        tables: &TableData,
        sink: &mut dyn RowSink,
        out: &mut dyn Write,
        ready: impl FnOnce(),
    ) -> Result<Outcome> {
        let (query, mut discard) = (self.query, p4cep_ir::sink::Discard);
        let recorder = Recorder(&self.story);
        let embedded = Embedded::new(&query.plan, &query.lowered, tables.entries(query), Fusion::Fused, sink)?;
        let mut both = Both { embedded, reference: reference(query, tables, &mut discard)?, story: &self.story, out };
        both.reference.observer = Some(&recorder);
        ready();
        let (read, damage) = feed.send(&query.plan, &mut both)?;
        Ok(Outcome { summary: both.embedded.summary(), read, damage, cpu_times: None })
    }

    /// What came of each pattern.
    pub(crate) fn verdict(&self) -> String {
        self.story.borrow().verdict()
    }
}
