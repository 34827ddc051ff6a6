//! How far one pipe's time has come.

use std::time::{Instant, SystemTime};

use p4cep_lang::plan::NANOS_PER_SECOND;

const SECOND: u64 = NANOS_PER_SECOND;
const HOUR: u64 = 3600 * SECOND;
/// A stamp that follows the wall clock is this near it, and the lateness more. So is the first that `tail -f` shows.
const NEAR: u64 = 60 * SECOND;
/// A stamp this near the time that is expected is no stray.
const VERY_NEAR: u64 = 5 * SECOND;
/// Local time that is written without its zone is ahead of UTC by at most this.
const LARGEST_ZONE: u64 = 14 * HOUR;
/// A writer may take this long to show a row, as `tail -f` does where it polls.
const GRACE: u64 = SECOND;
/// A wrong zone makes a stamp an hour off.
const SMALL_JUMP: u64 = HOUR / 2;
const LARGEST_STEP: u64 = 31 * 24 * HOUR;

/// The moment by both clocks: the one that only runs forward, and that of stamps.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub instant: Instant,
    pub wall: u64,
}

impl Now {
    pub(super) fn read() -> Self {
        let wall = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64);
        Self { instant: Instant::now(), wall }
    }

    fn since(&self, earlier: Instant) -> u64 {
        self.instant.saturating_duration_since(earlier).as_nanos() as u64
    }
}

#[derive(Default)]
pub(super) struct Watermark {
    /// The latest time that two consecutive rows have reached. A single stray stamp never moves it.
    pub reached: Option<u64>,
    /// The time of the last row.
    pub last: Option<u64>,
    /// How far `reached` last moved.
    step: u64,
    /// While stamps follow the wall clock: the latest one, and when it came.
    live: Option<(u64, Instant)>,
}

impl Watermark {
    /// Takes the time of the next row that reaches state.
    pub(super) fn note(&mut self, time: u64) {
        let pair = self.last.replace(time).map(|last| last.min(time));
        if pair > self.reached {
            self.step = pair.zip(self.reached).map_or(0, |(now, before)| now - before);
            self.reached = pair;
        }
    }

    /// Whether a row of this time could move the watermark, now or with the next.
    pub(super) fn is_moved_by(&self, time: u64) -> bool {
        Some(time) > self.reached || self.last > self.reached
    }

    /// Sees whether the last row, which has just come, follows the wall clock.
    pub(super) fn compare_with_wall(&mut self, now: Now, lateness: u64, span: u64) {
        let Some(last) = self.last else { return };
        let is_stray =
            Some(last.saturating_add(lateness)) < self.reached || !self.is_plausible(last, self.reached, now, span);
        if is_stray {
            return;
        }
        let (off, half_hour) = (last.abs_diff(now.wall), HOUR / 2);
        let in_zone = off <= LARGEST_ZONE + VERY_NEAR && (off + VERY_NEAR) % half_hour <= 2 * VERY_NEAR;
        // A stamp that is a little ahead must not run on from there.
        let follows = if in_zone { Some(last) } else { (off <= NEAR + lateness.min(NEAR)).then(|| last.min(now.wall)) };
        self.live = follows.map(|stamp| (stamp, now.instant));
    }

    /// While stamps follow the wall clock: a time that a row which is on time would have reached by now.
    pub(super) fn by_wall(&self, now: Now) -> Option<u64> {
        self.live.map(|(stamp, came)| (stamp + now.since(came)).saturating_sub(GRACE))
    }

    /// Whether a row that no other bears out may go on after one at `before`. `span` is the query's longest duration.
    pub(super) fn is_plausible(&self, time: u64, before: Option<u64>, now: Now, span: u64) -> bool {
        if Some(time) <= self.reached || time.abs_diff(now.wall) <= VERY_NEAR {
            return true;
        }
        if let Some(expected) = self.by_wall(now) {
            return time <= expected.max(now.wall) + VERY_NEAR;
        }
        let future = now.wall + LARGEST_ZONE + VERY_NEAR;
        let jump = span.max(self.step.min(LARGEST_STEP)).saturating_mul(4).max(SMALL_JUMP);
        before
            .map_or(time <= future, |before| time <= before.saturating_add(jump) && (time <= future || before > future))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const WALL: u64 = 1_800_000_000 * SECOND;

    fn after(times: &[u64], now: Now) -> Watermark {
        let mut watermark = Watermark::default();
        for &time in times {
            watermark.note(time);
            watermark.compare_with_wall(now, 0, 0);
        }
        watermark
    }

    #[test]
    fn only_two_consecutive_rows_move_it() {
        let now = Now { instant: Instant::now(), wall: WALL };
        let reached = |times: &[u64]| after(times, now).reached;
        assert_eq!(
            [reached(&[9]), reached(&[9, 1]), reached(&[1, 9, 2, 3]), reached(&[5, 6, 1, 2])],
            [None, Some(1), Some(2), Some(5)]
        );
    }

    #[test]
    fn the_clock_runs_on_only_from_stamps_that_follow_the_wall() {
        let now = Now { instant: Instant::now(), wall: WALL };
        let later = Now { instant: now.instant + Duration::from_secs(31), wall: WALL + 31 * SECOND };
        let by_wall = |times: &[u64]| after(times, now).by_wall(later);
        assert_eq!(by_wall(&[WALL - 2 * SECOND]), Some(WALL + 28 * SECOND));
        assert_eq!(by_wall(&[WALL + 2 * HOUR]), Some(WALL + 2 * HOUR + 30 * SECOND), "local time");
        assert_eq!(by_wall(&[WALL - 10 * 60 * SECOND]), None);
        for stray in [WALL + HOUR, WALL - HOUR, 0, 2 * WALL] {
            assert_eq!(by_wall(&[WALL, WALL, stray]), Some(WALL + 30 * SECOND), "{stray}");
        }
    }

    #[test]
    fn a_far_jump_is_a_stray_unless_it_lands_on_the_present() {
        let now = Now { instant: Instant::now(), wall: WALL };
        let old = WALL / 2;
        let is_plausible = |time, span| after(&[old, old], now).is_plausible(time, Some(old), now, span);
        assert!(is_plausible(old + 60 * SECOND, 0) && is_plausible(WALL, 0) && is_plausible(old + 2 * HOUR, HOUR));
        assert!(!is_plausible(old + HOUR, 0) && !is_plausible(2 * WALL, u64::MAX));
    }
}
