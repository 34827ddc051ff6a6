//! Runs the clock on while records are silent, if their stamps follow the wall clock.

use std::time::Duration;

/// A clock that input has moved to within this of the time of day is taken to follow it.
const NEAR: Duration = Duration::from_secs(60);
/// The clock stays this far behind, so that a record that is held up on its way still finds its window open.
const GRACE: Duration = Duration::from_secs(2);

/// All times are nanoseconds since 1970.
#[derive(Default)]
pub(super) struct Silence {
    /// The latest time that the switch's clock has shown, or has been sent.
    known: u64,
    /// The last stamp, and the time of day from which nothing has been heard.
    since: Option<(u64, u64)>,
}

impl Silence {
    /// Takes the answer to a heartbeat: the switch's clock, and whether it has had records.
    /// Gives the time for a `Tick`, if one is due.
    pub(super) fn tick(&mut self, clock: u64, had_records: bool, now: u64) -> Option<u64> {
        if had_records || clock > self.known {
            self.known = self.known.max(clock);
            self.since = (Duration::from_nanos(clock.abs_diff(now)) <= NEAR).then_some((clock, now));
        }
        let (stamp, since) = self.since?;
        let time = stamp + now.checked_sub(since + GRACE.as_nanos() as u64)?;
        self.known = self.known.max(time);
        (time > clock).then_some(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;
    const NOON: u64 = 1_800_000_000;

    /// Each beat is the clock, whether records came, and the time of day, in seconds from noon.
    fn ticks(beats: &[(i64, bool, i64)]) -> Vec<Option<u64>> {
        let (mut silence, nanos) = (Silence::default(), |seconds| NOON.strict_add_signed(seconds) * SECOND);
        let tick = |&(clock, had_records, now)| silence.tick(nanos(clock), had_records, nanos(now));
        beats.iter().map(tick).map(|time| time.map(|time| time / SECOND - NOON)).collect()
    }

    #[test]
    fn the_clock_runs_on_from_the_last_stamp_and_waits_again_after_any_record() {
        let beats = [(0, true, 9), (0, false, 10), (0, false, 12), (1, false, 13), (2, true, 14), (2, false, 17)];
        assert_eq!(ticks(&beats), [None, None, Some(1), Some(2), None, Some(3)]);
    }

    #[test]
    fn recorded_stamps_stand_still() {
        assert_eq!(ticks(&[(-3600, true, 0), (-3600, false, 100)]), [None, None]);
        assert_eq!(ticks(&[(3600, true, 0), (3600, false, 3600), (3600, false, 3700)]), [None; 3]);
    }
}
