//! Writes seeded traces and histories. Memory follows the vehicles on the road, not the rows.

use std::collections::BTreeSet;
use std::io::{self, Write};

use fastrand::Rng;

use super::history::DAY_MINUTES;
use super::rules::congestion_toll;
use super::trace::{Event, Message, SEGMENTS, Trip, write_row};
use super::traffic::Traffic;

pub const FULL_SECONDS: i32 = 3 * 3600;
/// One position report in this many comes with a request.
const REPORTS_PER_REQUEST: u32 = 100;

#[derive(Clone, Debug, clap::Args)]
pub struct Scenario {
    /// The count of expressways, L
    #[arg(short = 'L', long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub expressways: u16,
    /// The length of the trace
    #[arg(long, default_value_t = FULL_SECONDS, value_parser = clap::value_parser!(i32).range(1..=21_600))]
    pub seconds: i32,
    /// The traffic, in percent of the benchmark's
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u8).range(1..=200))]
    pub traffic: u8,
    /// The days that the histories cover
    #[arg(long, default_value_t = 69, value_parser = clap::value_parser!(i32).range(1..=366))]
    pub days: i32,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

pub struct Written {
    pub rows: u64,
    /// Their ids count up from 0.
    pub vehicles: i32,
    /// The vehicles that ask for a day's tolls.
    pub askers: BTreeSet<i32>,
}

impl Scenario {
    pub fn write_trace(&self, out: &mut impl Write) -> io::Result<Written> {
        let mut random = Rng::with_seed(self.seed);
        let mut traffic = Traffic::new(self.expressways, f64::from(self.traffic) / 100.0, random.fork());
        let (mut reports, mut askers, mut rows, mut qid) = (Vec::new(), BTreeSet::new(), 0, 0);
        for time in 0..self.seconds {
            traffic.advance(time, &mut reports);
            rows += reports.len() as u64;
            for (vid, position) in reports.drain(..) {
                write_row(out, &Event { time, vid, message: Message::Position(position) }.to_row())?;
                if random.u32(..REPORTS_PER_REQUEST) == 0 {
                    let message = self.request(qid, vid, position.place.xway, &mut random);
                    if let Message::Expenditure { .. } = message {
                        askers.insert(vid);
                    }
                    write_row(out, &Event { time, vid, message }.to_row())?;
                    qid += 1;
                }
            }
        }
        Ok(Written { rows: rows + qid as u64, vehicles: traffic.vehicles, askers })
    }

    /// Half are for a balance, a tenth for a day's tolls and the rest for a travel time.
    fn request(&self, qid: i32, vid: i32, xway: i32, random: &mut Rng) -> Message {
        match random.u8(..10) {
            0..5 => Message::Balance { qid },
            5 => {
                let day = random.i32(1..=self.days);
                // Most ask about the expressway that they used that day. The others may find no row.
                let xway = if random.u8(..4) == 0 { xway } else { self.past_day(vid, day).0 };
                Message::Expenditure { qid, xway, day }
            }
            _ => {
                let (from, to) = (random.i32(0..SEGMENTS), random.i32(0..SEGMENTS));
                let (weekday, minute) = (random.i32(1..=7), random.i32(1..=DAY_MINUTES));
                Message::Travel { qid, trip: Trip { xway, from, to, weekday, minute } }
            }
        }
    }

    /// The expressway and the tolls of a vehicle's day, the same whichever other rows are written.
    fn past_day(&self, vid: i32, day: i32) -> (i32, i32) {
        let mut random = Rng::with_seed(self.seed.rotate_left(41) ^ ((vid as u64) << 9 | day as u64)).fork();
        (random.i32(0..self.expressways.into()), random.i32(0..100))
    }

    pub fn write_toll_history(&self, vehicles: impl Iterator<Item = i32>, out: &mut impl Write) -> io::Result<()> {
        for (vid, day) in vehicles.flat_map(|vid| (1..=self.days).map(move |day| (vid, day))) {
            let (xway, toll) = self.past_day(vid, day);
            write_row(out, &[vid, day, xway, toll])?;
        }
        Ok(())
    }

    /// A row for every place and minute of every day. Jams peak downtown at the rush hours.
    pub fn write_segment_history(&self, out: &mut impl Write) -> io::Result<()> {
        let mut random = Rng::with_seed(!self.seed);
        for (day, minute) in (1..=self.days).flat_map(|day| (1..=DAY_MINUTES).map(move |minute| (day, minute))) {
            let from_rush_hour = (minute - 8 * 60).abs().min((minute - 17 * 60).abs());
            for (xway, dir) in (0..self.expressways.into()).flat_map(|xway| [(xway, 0), (xway, 1)]) {
                for seg in 0..SEGMENTS {
                    let cars = (110 - from_rush_hour / 6 - (seg - SEGMENTS / 2).abs()).max(20) + random.i32(-20..=20);
                    let lav = (70 - cars / 2 + random.i32(-8..=8)).max(5);
                    let toll = congestion_toll(lav.into(), cars.into()) as i32;
                    write_row(out, &[day, minute, xway, dir, seg, lav, cars, toll])?;
                }
            }
        }
        Ok(())
    }
}
