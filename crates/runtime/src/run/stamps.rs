//! Where a source's records keep their time.

use std::ops::Range;

use p4cep_lang::plan::{Plan, Source};

/// The bytes of the time, and their unit in nanoseconds. Records without a time all have the time 0.
#[derive(Clone, Default)]
pub(super) struct Stamp(Range<usize>, u64);

impl Stamp {
    pub(super) fn of(plan: &Plan, source: &Source) -> Self {
        let Some(time) = plan.streams[source.stream].time else { return Self::default() };
        let (end, kind) =
            (p4cep_ir::record::record_bytes(&source.layout[..=time.column]), source.layout[time.column].kind);
        Self(end - kind.bytes()..end, kind.nanoseconds())
    }

    #[inline(always)]
    pub(super) fn read(&self, record: &[u8]) -> u64 {
        let count = match record[self.0.clone()] {
            [a, b, c, d, e, f, g, h] => u64::from_be_bytes([a, b, c, d, e, f, g, h]),
            [a, b, c, d] => u32::from_be_bytes([a, b, c, d]).into(),
            ref bytes => bytes.iter().fold(0, |high, &byte| high << 8 | u64::from(byte)),
        };
        count.saturating_mul(self.1)
    }
}
