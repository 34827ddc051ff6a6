//! Says how long a replay waits before it sends.

use std::time::{Duration, Instant};

use crate::source::NANOS_PER_SECOND;

/// A longer gap between stamps is passed over, so that a stray one does not hold a replay up for years.
const LONGEST_GAP: u64 = 24 * 3600 * NANOS_PER_SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// A multiple of the speed that the stamps record.
    Recorded(f64),
    /// Items per second.
    Rate(f64),
    FlatOut,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a speed or rate must be a number above 0, not {0}")]
pub struct PaceError(f64);

impl Pace {
    /// The records that may share a packet: at a given rate, those of a hundredth of a second.
    pub fn most_in_batch(self) -> usize {
        if let Self::Rate(per_second) = self { ((per_second / 100.0) as usize).max(1) } else { usize::MAX }
    }
}

/// Every deadline counts from the first call, so oversleeping does not add up.
pub struct Pacer {
    pace: Pace,
    /// The moment and the stamp of the first call.
    start: Option<(Instant, u64)>,
    latest_stamp: u64,
    items: u64,
}

impl Pacer {
    pub fn new(pace: Pace) -> Result<Self, PaceError> {
        match pace {
            Pace::Recorded(speed) | Pace::Rate(speed) if !(speed.is_finite() && speed > 0.0) => Err(PaceError(speed)),
            _ => Ok(Self { pace, start: None, latest_stamp: 0, items: 0 }),
        }
    }

    pub fn waits(&self) -> bool {
        self.pace != Pace::FlatOut
    }

    /// How long to wait before sending a frame that holds `items` items and is stamped `stamp`, in nanoseconds.
    #[inline]
    pub fn delay(&mut self, stamp: u64, items: u64) -> Duration {
        self.delay_by(Instant::now, stamp, items)
    }

    #[inline]
    fn delay_by(&mut self, clock: impl Fn() -> Instant, stamp: u64, items: u64) -> Duration {
        if let Some((_, first_stamp)) = &mut self.start {
            let gap = stamp.saturating_sub(self.latest_stamp);
            *first_stamp = first_stamp.saturating_add(if gap > LONGEST_GAP { gap } else { 0 });
        }
        let (start, first_stamp) = *self.start.get_or_insert_with(|| (clock(), stamp));
        let due_seconds = match self.pace {
            Pace::FlatOut => return Duration::ZERO,
            Pace::Recorded(_) if stamp < self.latest_stamp => return Duration::ZERO,
            Pace::Recorded(multiple) => (stamp - first_stamp) as f64 / NANOS_PER_SECOND as f64 / multiple,
            // A frame leaves when its last item is due.
            Pace::Rate(per_second) => self.items.saturating_add(items.saturating_sub(1)) as f64 / per_second,
        };
        self.latest_stamp = stamp;
        self.items = self.items.saturating_add(items);
        Duration::try_from_secs_f64(due_seconds).unwrap_or(Duration::MAX).saturating_sub(clock() - start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The delays for calls of (moment, stamp, items), with times in milliseconds.
    fn delays(pace: Pace, calls: &[(u64, u64, u64)]) -> Vec<u128> {
        let (mut pacer, start) = (Pacer::new(pace).unwrap(), Instant::now());
        let delay = |&(now, stamp, items): &(u64, u64, u64)| {
            pacer.delay_by(|| start + Duration::from_millis(now), stamp * 1_000_000, items).as_millis()
        };
        calls.iter().map(delay).collect()
    }

    #[test]
    fn recorded_speed_makes_up_for_oversleeping() {
        let calls = [(0, 7000, 1), (0, 8000, 1), (600, 9000, 1), (2000, 10_000, 1), (2000, 12_000, 1)];
        assert_eq!(delays(Pace::Recorded(2.0), &calls), [0, 500, 400, 0, 500]);
    }

    #[test]
    fn stamps_that_run_backwards_wait_nothing() {
        let calls = [(0, 7000, 1), (0, 9000, 1), (0, 8000, 1), (0, 1000, 1), (2000, 10_000, 1)];
        assert_eq!(delays(Pace::Recorded(1.0), &calls), [0, 2000, 0, 0, 1000]);
    }

    #[test]
    fn a_stray_stamp_at_either_end_waits_nothing() {
        let year = 365 * 24 * 3_600_000;
        let calls = [(0, 0, 1), (0, year, 1), (0, year + 2000, 1), (2000, 9 * year, 1)];
        assert_eq!(delays(Pace::Recorded(1.0), &calls), [0, 0, 2000, 0]);
    }

    #[test]
    fn a_rate_counts_items_and_ignores_stamps() {
        assert_eq!(delays(Pace::Rate(4.0), &[(0, 9000, 8), (0, 0, 1), (2100, 5, 1)]), [1750, 2000, 150]);
    }

    #[test]
    fn flat_out_never_waits() {
        assert_eq!(delays(Pace::FlatOut, &[(0, 0, 1), (0, 9000, 1)]), [0, 0]);
    }

    #[test]
    fn extreme_speeds_are_refused_or_saturate() {
        for speed in [0.0, -1.0, f64::NAN, f64::INFINITY] {
            assert!(Pacer::new(Pace::Rate(speed)).is_err() && Pacer::new(Pace::Recorded(speed)).is_err());
        }
        assert_eq!(delays(Pace::Rate(1e-300), &[(0, 0, 1), (0, 0, 1)]), [0, Duration::MAX.as_millis()]);
    }
}
