//! What a running engine tells whoever shows it, such as the live page.

use anyhow::Result;
use p4cep_compiler::Query;

use super::drops;
use super::occupancy::Occupancy;
use crate::host::Summary;
use crate::run::embedded::Embedded;

/// What an engine knows of its run so far.
#[derive(Default)]
pub struct Reading {
    /// None where the switch does not tell.
    pub inputs: Option<u64>,
    pub summary: Summary,
    /// Whether the summary has the switch's own counters.
    pub has_counters: bool,
    /// Frames that the kernel had no room for.
    pub dropped: u64,
    /// The losses that the summary does not count.
    pub troubles: Vec<String>,
}

pub trait Monitor {
    /// Whether anybody has looked of late.
    fn is_watched(&self) -> bool;

    /// Whether it is time for another reading.
    fn is_due(&self) -> bool;

    /// May call `count`, which is slow. It does so if this is the last time.
    fn count_occupancy(&self, is_last: bool, count: &mut dyn FnMut(&mut Occupancy) -> Result<()>) -> Result<()>;

    fn lacks_occupancy(&self, why: String);

    fn publish(&self, reading: Reading);

    /// Takes a reading of the built-in switch.
    fn look_at(&self, query: &Query, embedded: &mut Embedded, inputs: u64, dropped: u64, is_last: bool) -> Result<()> {
        self.count_occupancy(is_last, &mut |occupancy| {
            occupancy.add_built_in(&query.lowered, &mut embedded.switch, &mut embedded.host);
            Ok(())
        })?;
        let (summary, troubles) = (embedded.summary(), Vec::from_iter((dropped > 0).then(|| drops(dropped))));
        self.publish(Reading { inputs: Some(inputs), summary, has_counters: true, dropped, troubles });
        Ok(())
    }
}
