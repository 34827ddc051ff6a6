//! The two history tables, and the requests that they answer.

use p4cep_io::source::{InputError, Next, Source};
use rustc_hash::FxHashMap;

use super::rules::congestion_toll;
use super::trace::{IntegerRows, Place, Trip};

pub const DAY_MINUTES: i32 = 1440;
/// The speed on a segment that has no history.
const FREE_SPEED: i64 = 60;

/// Vehicle, day and expressway. Narrow, since a full table has 25 million rows an expressway.
type TollKey = (i32, i16, i16);

#[derive(Default)]
struct Totals {
    lav: i64,
    cars: i64,
    rows: i64,
}

#[derive(Default)]
pub struct History {
    sorted_tolls: Vec<(TollKey, i32)>,
    /// By place, weekday and minute.
    segments: FxHashMap<(Place, i32, i32), Totals>,
}

/// Hands each row to `add`, which gives None for one that is out of range.
fn load<const N: usize>(
    source: Source,
    names: [&str; N],
    mut add: impl FnMut([i32; N]) -> Option<()>,
) -> Result<(), InputError> {
    let mut rows = IntegerRows::new(source, names)?;
    loop {
        match rows.read()? {
            Next::Item(row) => {
                let fits = row.iter().all(|&value| i32::try_from(value).is_ok());
                fits.then(|| add(row.map(|value| value as i32)))
                    .flatten()
                    .ok_or_else(|| rows.error(&format!("a value is out of range for a row of {}", names.join(","))))?;
            }
            Next::Waiting => {}
            Next::End => return Ok(()),
        }
    }
}

fn toll_key(vid: i32, day: i32, xway: i32) -> Option<TollKey> {
    Some((vid, day.try_into().ok()?, xway.try_into().ok()?))
}

impl History {
    pub fn load_tolls(&mut self, source: Source) -> Result<(), InputError> {
        load(source, ["VID", "Day", "XWay", "Toll"], |[vid, day, xway, toll]| {
            toll_key(vid, day, xway).map(|key| self.sorted_tolls.push((key, toll)))
        })?;
        self.sorted_tolls.sort_unstable();
        Ok(())
    }

    pub fn load_segments(&mut self, source: Source) -> Result<(), InputError> {
        let names = ["Day", "Min", "XWay", "Dir", "Seg", "Lav", "Cnt", "Toll"];
        load(source, names, |[day, minute, xway, dir, seg, lav, cars, _]| {
            let totals = self.segments.entry((Place { xway, dir, seg }, day.rem_euclid(7) + 1, minute)).or_default();
            totals.lav += i64::from(lav);
            totals.cars += i64::from(cars);
            totals.rows += 1;
            // More cars than this would overflow the sum of a trip's tolls.
            (cars < 1 << 24).then_some(())
        })
    }

    pub fn spent(&self, vid: i32, day: i32, xway: i32) -> i64 {
        let Some(wanted) = toll_key(vid, day, xway) else { return 0 };
        let onward = &self.sorted_tolls[self.sorted_tolls.partition_point(|(key, _)| *key < wanted)..];
        onward.iter().take_while(|(key, _)| *key == wanted).map(|(_, toll)| i64::from(*toll)).sum()
    }

    /// The seconds and the toll that a trip is likely to take.
    pub fn travel(&self, Trip { xway, from, to, weekday, minute }: Trip) -> (i64, i64) {
        let (dir, step) = if from > to { (1, -1) } else { (0, 1) };
        let (mut seconds, mut toll) = (0, 0);
        for seg in (0..(to - from).abs()).map(|passed| from + passed * step) {
            let minute = (minute - 1 + (seconds / 60) as i32).rem_euclid(DAY_MINUTES) + 1;
            let (lav, cars) = match self.segments.get(&(Place { xway, dir, seg }, weekday, minute)) {
                Some(totals) => (totals.lav.div_euclid(totals.rows), totals.cars.div_euclid(totals.rows)),
                None => (FREE_SPEED, 0),
            };
            seconds += 3600 / lav.max(1);
            toll += congestion_toll(lav, cars);
        }
        (seconds, toll)
    }
}
