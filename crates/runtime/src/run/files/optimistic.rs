//! Runs the built-in switch on files as if they were in order, and starts again if they prove not to be.
//!
//! Reading the files first would cost half as much again as the run. So rows are held back until the input has ended.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use anyhow::Result;
use p4cep_compiler::Query;
use p4cep_io::{file, interrupt};
use p4cep_switch::Fusion;

use super::order::Method;
use crate::output::RowSink;
use crate::run::Outcome;
use crate::run::embedded::Embedded;
use crate::run::feed::{Feed, Frames};
use crate::run::tables::TableData;

/// Rows past this many words wait in a temporary file.
const WORDS_IN_MEMORY: usize = 1 << 18;
/// When so many of those have been written, or one cannot be, the files' order is checked and the rows go on.
const MOST_SPILLS: usize = 256;
/// In place of an output: the words are a hash, a length and a host's name.
const HOST_NAME: u64 = u32::MAX as u64;

pub(crate) fn run(
    query: &Query,
    fusion: Fusion,
    feed: Feed,
    tables: &TableData,
    sink: &mut dyn RowSink,
    ready: impl FnOnce(),
) -> Result<Outcome> {
    let (mut opened, mut ready, mut method) = (feed.open(&query.plan)?, Some(ready), Method::AsRead);
    let (files, can_guess) = (opened.files.clone(), opened.can_guess());
    let prefilter = std::cell::OnceCell::new();
    let mut attempt = |method: Method, sink: &mut dyn RowSink| {
        let mut embedded = Embedded::new(&query.plan, &query.lowered, tables.entries(query), fusion, sink)?;
        let prefilter = prefilter.get_or_init(|| embedded.prefilter().unwrap_or_default());
        let method = if can_guess { method } else { opened.checked_method(prefilter.clone())? };
        ready.take().into_iter().for_each(|ready| ready());
        let (read, damage) = opened.send(method, &mut embedded)?;
        anyhow::Ok(Outcome { summary: embedded.summary(), read, damage, cpu_times: None })
    };
    while can_guess && method != Method::Sorted {
        let is_in_order = &|| matches!(files.check(method, prefilter.get().cloned().unwrap_or_default()), Ok(None));
        let mut held =
            Held { sink, is_in_order, state: State::Holding, words: Vec::new(), file: None, spills: Vec::new() };
        match attempt(method, &mut held) {
            Ok(outcome) if held.state != State::Dropping => return Ok(held.finish().map(|()| outcome)?),
            Ok(_) => method = Method::Sorted,
            Err(error) if held.state == State::Passing => return Err(error),
            Err(error) => method = method.after(error.downcast()?),
        }
    }
    attempt(method, sink)
}

#[derive(PartialEq)]
enum State {
    Holding,
    /// The files are in order.
    Passing,
    /// They are not, so this attempt will fail.
    Dropping,
    Failed(io::ErrorKind),
}

struct Held<'a> {
    sink: &'a mut dyn RowSink,
    is_in_order: &'a dyn Fn() -> bool,
    state: State,
    /// Each row after its output and its length.
    words: Vec<u64>,
    file: Option<File>,
    /// The words in each piece of the file.
    spills: Vec<usize>,
}

impl Held<'_> {
    #[inline]
    fn hold(&mut self, output: u64, words: &[u64]) {
        self.words.push(output << 32 | words.len() as u64);
        self.words.extend_from_slice(words);
        if self.words.len() >= WORDS_IN_MEMORY {
            self.drain_if_full();
        }
    }

    #[cold]
    fn drain_if_full(&mut self) {
        // After an interrupt, a check would stop short. Little more comes then.
        if interrupt::came() || self.spills.len() < MOST_SPILLS && self.spill().is_ok() {
            return;
        }
        match (self.is_in_order)() {
            _ if interrupt::came() => {}
            true => self.state = self.release().map_or_else(|error| State::Failed(error.kind()), |()| State::Passing),
            false => (self.state, self.file) = (State::Dropping, None),
        }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(file::temporary, Ok)?;
        self.file.insert(file).write_all(bytemuck::cast_slice(&self.words))?;
        self.spills.push(self.words.len());
        self.words.clear();
        Ok(())
    }

    fn release(&mut self) -> io::Result<()> {
        if let Some(mut file) = self.file.take() {
            let mut words = Vec::<u64>::new();
            file.rewind()?;
            for &count in &self.spills {
                words.resize(count, 0);
                file.read_exact(bytemuck::cast_slice_mut(&mut words))?;
                play(&words, self.sink);
                if self.sink.has_failed() {
                    return Ok(());
                }
            }
        }
        play(&std::mem::take(&mut self.words), self.sink);
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.release()?;
        self.sink.flush()
    }
}

fn play(mut words: &[u64], sink: &mut dyn RowSink) {
    while let [head, after @ ..] = words {
        let row;
        (row, words) = after.split_at(*head as u32 as usize);
        match (head >> 32, row) {
            (HOST_NAME, &[low, high, length, ref name @ ..]) => {
                let name: &[u8] = bytemuck::cast_slice(name);
                sink.host_name(u128::from(high) << 64 | u128::from(low), &name[..length as usize]);
            }
            (output, _) => sink.row(output as usize, row),
        }
    }
}

impl RowSink for Held<'_> {
    fn row(&mut self, output: usize, words: &[u64]) {
        match self.state {
            State::Holding => self.hold(output as u64, words),
            State::Passing => self.sink.row(output, words),
            _ => {}
        }
    }

    fn host_name(&mut self, hash: u128, name: &[u8]) {
        match self.state {
            State::Holding => {
                let mut words = vec![0; 3 + name.len().div_ceil(8)];
                words[..3].copy_from_slice(&[hash as u64, (hash >> 64) as u64, name.len() as u64]);
                bytemuck::cast_slice_mut(&mut words[3..])[..name.len()].copy_from_slice(name);
                self.hold(HOST_NAME, &words);
            }
            State::Passing => self.sink.host_name(hash, name),
            _ => {}
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.state {
            State::Passing => self.sink.flush(),
            State::Failed(kind) => Err(io::Error::new(kind, "cannot read rows back from a temporary file")),
            _ => Ok(()),
        }
    }

    fn has_failed(&self) -> bool {
        self.sink.has_failed()
    }
}
