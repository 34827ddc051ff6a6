//! Runs a case on anything that takes a chip's frames and gives its reports, with the host that `watch` has.

use anyhow::Result;
use p4cep::Query;
use p4cep_compiler::lower::Meaning;
use p4cep_ir::target::TargetName;
use p4cep_ir::wire::chip_reports::FrameLayout;
use p4cep_runtime::host::Host;
use p4cep_runtime::run::feed::{Feed, Frames};
use p4cep_runtime::run::tables::TableData;

use crate::{Answer, Case};

/// Keeps the frames of an input, where a switch would take them.
#[derive(Default)]
pub struct Kept(pub Vec<Vec<u8>>);

impl Frames for Kept {
    fn frame(&mut self, frame: &[u8], _time: u64, _items: u64) -> Result<()> {
        self.0.push(frame.into());
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Case {
    /// `chip` takes the input's frames, the end marker last, and gives those of the report port.
    /// Gives the answer, and the number of rows that overflowed to the host.
    pub fn run_on_chip(
        &self,
        target: TargetName,
        slots: u64,
        chip: impl FnOnce(&Query, &TableData, Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> + Send,
    ) -> Result<(Answer, u64)> {
        self.run_with(target, slots, |query, tables, feed, sink| {
            let (lowered, mut frames) = (&query.lowered, Kept(Vec::new()));
            Feed { batch: 1, ..feed }.send(&query.plan, &mut frames)?.1.map_or(Ok(()), Err)?;
            let layout = FrameLayout::of(&lowered.switch, lowered.switch.staged.as_ref().expect("it is for a chip"));
            let (mut host, mut overflow) = (Host::new(&query.plan, lowered, tables.entries(query), sink), 0);
            for frame in chip(query, tables, frames.0)? {
                let mut reports = Vec::new();
                host.summary().lost_words += u64::from(!layout.unpack(&frame, &mut reports));
                let kinds = p4cep_runtime::decoder::Kinds::of(lowered);
                let meanings = kinds.each(&reports).map(|(meaning, _)| meaning);
                overflow += meanings.filter(|meaning| matches!(meaning, Meaning::Spill(_))).count() as u64;
                host.take(&reports);
            }
            host.check()?;
            anyhow::ensure!(!host.replies.is_empty(), "the end of input was not answered");
            host.sink().flush()?;
            Ok(p4cep_runtime::host::Summary { overflow: vec![overflow], ..host.summary().clone() })
        })
    }
}
