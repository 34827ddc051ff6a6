//! The host's side of a running query: it takes the switch's reports, writes the rows, and carries on the keys that
//! overflowed.

mod summary;

use anyhow::Result;
use p4cep_compiler::lower::{END_OF_TIME, Input, Lowered, Meaning};
use p4cep_ir::pipeline::{Entries, RegisterId};
use p4cep_ir::wire::{Kind, NAME_BYTES};
use p4cep_lang::plan::{Fault, OperatorId, Plan};
use p4cep_switch::{Fusion, Switch};

use crate::decoder::Kinds;
use crate::output::RowSink;
pub use summary::{Summary, counted};

/// A reply to a frame that asked for one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Answer { kind: u8, argument: u64, clock: u64 },
    Cell { register: RegisterId, index: u32, value: u64 },
}

pub struct Host<'a> {
    lowered: &'a Lowered,
    entries: Vec<Entries>,
    /// Made when the first key overflows.
    pub(crate) overflow: Option<Switch>,
    /// Whether state has moved here whole, so that the switch's copy is stale.
    pub(crate) has_taken_over: bool,
    /// Whether some of their state is missing, so that their rows would be wrong.
    has_lost_state: bool,
    /// While state is on its way from the switch: the reports that must wait for it.
    waiting: Option<Vec<Vec<u64>>>,
    /// On a chip whose query keeps state: the lengths of its time windows.
    chip_windows: Option<Vec<u64>>,
    results: Results<'a>,
    pub replies: Vec<Reply>,
    failure: Option<p4cep_switch::Error>,
}

/// Takes the reports that both pipelines make.
struct Results<'a> {
    kinds: Kinds,
    sink: &'a mut dyn RowSink,
    summary: Summary,
}

impl Results<'_> {
    #[inline]
    fn take(&mut self, meaning: Meaning, values: &[u64]) {
        match meaning {
            Meaning::Output(output) => {
                self.summary.rows += 1;
                self.sink.row(output, values);
            }
            Meaning::Fault => {
                let fault = Fault::ALL.into_iter().find(|&fault| fault as u64 == values[1]).unwrap_or(Fault::Overflow);
                *self.summary.faults.entry((OperatorId::new(values[0] as usize), fault)).or_default() += 1;
            }
            // A run that lost its first frames shows as a step back.
            Meaning::Gap => self.summary.lost_frames += values[2].checked_sub(values[1]).unwrap_or(values[2]),
            Meaning::Refused if values[0] == Input::UnknownLayout.code() => self.summary.has_unknown_layouts = true,
            Meaning::Refused if values[0] == Input::Ahead.code() => self.summary.records_ahead += 1,
            Meaning::Refused if values[0] == Input::Segment.code() => self.summary.undecided += 1,
            Meaning::Refused => self.summary.refused_packets += 1,
            Meaning::Unread => self.summary.unread_frames += 1,
            Meaning::Name => {
                let text = Vec::from_iter(values[2..].iter().rev().flat_map(|word| word.to_be_bytes()));
                let name = text[text.len() - NAME_BYTES..].split(|&byte| byte == 0).next().unwrap_or_default();
                self.sink.host_name(u128::from(values[1]) << 64 | u128::from(values[0]), name);
            }
            _ => {}
        }
    }

    fn take_all(&mut self, mut reports: &[u64]) {
        while let Some((meaning, report)) = self.kinds.split(&mut reports) {
            self.take(meaning, &report[1..]);
        }
    }
}

impl<'a> Host<'a> {
    pub fn new(plan: &Plan, lowered: &'a Lowered, entries: Vec<Entries>, sink: &'a mut dyn RowSink) -> Self {
        let results = Results { kinds: Kinds::of(lowered), sink, summary: Summary::new(plan) };
        Self {
            lowered,
            entries,
            overflow: None,
            has_taken_over: false,
            has_lost_state: false,
            waiting: None,
            chip_windows: (lowered.layout.chip.is_some() && !plan.stores.is_empty())
                .then(|| plan.windows().filter(|(_, window)| !window.at_end).map(|(_, window)| window.size).collect()),
            results,
            replies: Vec::new(),
            failure: None,
        }
    }

    pub fn sink(&mut self) -> &mut dyn RowSink {
        self.results.sink
    }

    pub fn summary(&mut self) -> &mut Summary {
        &mut self.results.summary
    }

    /// The summary so far, with the matches that the host has found.
    pub fn summary_with_matches(&mut self) -> Summary {
        let mut summary = self.results.summary.clone();
        if let Some(overflow) = &mut self.overflow {
            summary.add_counts(&self.lowered.layout, |counter| overflow.counter(counter));
        }
        summary
    }

    /// Writes no more rows for the keys that overflow. The caller reports why.
    pub fn give_up_overflow(&mut self) {
        (self.has_lost_state, self.waiting) = (true, None);
    }

    /// Follows a change of table data in the switch.
    pub fn set_entries(&mut self, entries: Vec<Entries>) -> Result<()> {
        self.entries = entries;
        Ok(self.overflow.as_mut().map_or(Ok(()), |overflow| overflow.set_entries(&self.entries))?)
    }

    /// Takes whole reports. A failure is kept for [`Self::check`], since this is called from generated code.
    pub fn take(&mut self, mut reports: &[u64]) {
        while let Some((meaning, report)) = self.results.kinds.split(&mut reports) {
            match meaning {
                Meaning::Output(_) => self.results.take(meaning, &report[1..]),
                _ if self.failure.is_some() => {}
                _ => self.failure = self.take_other(meaning, report).err(),
            }
        }
    }

    #[inline]
    pub fn check(&mut self) -> Result<()> {
        if self.failure.is_none() { Ok(()) } else { self.failure.take().map_or(Ok(()), |failure| Err(failure.into())) }
    }

    fn overflow(&mut self) -> Result<&mut Switch, p4cep_switch::Error> {
        if self.overflow.is_none() {
            self.overflow = Some(Switch::new(&self.lowered.host, &self.entries, Fusion::Fused)?);
        }
        Ok(self.overflow.as_mut().expect("it was just made"))
    }

    fn deliver(&mut self, report: &[u64]) -> Result<(), p4cep_switch::Error> {
        if self.has_lost_state {
            return Ok(());
        } else if report[1] > END_OF_TIME {
            // No switch sends this time, and windows would never finish closing for it.
            self.results.summary.lost_words += 1;
            return Ok(());
        } else if let Some(waiting) = &mut self.waiting {
            waiting.push(report.to_vec());
            return Ok(());
        }
        self.run_on_host(report)
    }

    fn run_on_host(&mut self, report: &[u64]) -> Result<(), p4cep_switch::Error> {
        self.overflow()?;
        let overflow = self.overflow.as_mut().expect("it was just made");
        let mut take = |reports: &[u64]| self.results.take_all(reports);
        overflow.deliver(report, &mut take)?;
        overflow.drain(&mut take);
        Ok(())
    }

    fn take_other(&mut self, meaning: Meaning, report: &[u64]) -> Result<(), p4cep_switch::Error> {
        match (meaning, &report[1..]) {
            (Meaning::Spill(_), _) => self.deliver(report)?,
            (Meaning::Unfinished(_), _) => self.run_on_host(report)?,
            (Meaning::Answer, &[kind, argument, clock]) => {
                if self.overflow.is_some() {
                    self.deliver(&[report[0], if kind == Kind::End as u64 { END_OF_TIME } else { clock }])?;
                }
                if let Some(sizes) = self.chip_windows.as_ref().filter(|_| kind == Kind::Sync as u64 && clock > 0) {
                    // The end of the last replay has written the windows that the clock is in.
                    let open_from =
                        sizes.iter().map(|size| (clock / size + 1).saturating_mul(*size)).fold(clock, u64::max);
                    self.results.summary.replays_behind += u64::from((1..open_from).contains(&argument));
                }
                self.replies.push(Reply::Answer { kind: kind as u8, argument, clock });
            }
            (Meaning::Probe, &[register, index, value]) => self.replies.push(Reply::Cell {
                register: RegisterId::new(register as usize),
                index: index as u32,
                value,
            }),
            (Meaning::HandOver, [0]) => self.waiting = Some(Vec::new()),
            (Meaning::HandOver, _) => {
                self.has_taken_over = true;
                let next_due = self.lowered.layout.next_due;
                let overflow = self.overflow()?;
                overflow.index_maps();
                // The windows that came have their own times to close.
                next_due.and_then(|register| overflow.cell(register, 0)).into_iter().for_each(|cell| cell.fill(0));
                self.waiting.take().into_iter().flatten().try_for_each(|report| self.deliver(&report))?;
            }
            (Meaning::Cell(register), [index, value @ ..]) => self
                .overflow()?
                .cell(register, *index as usize)
                .into_iter()
                .for_each(|cell| cell.copy_from_slice(value)),
            (meaning, values) => self.results.take(meaning, values),
        }
        Ok(())
    }
}
