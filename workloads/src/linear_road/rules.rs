//! The benchmark's rules, written as plainly as they are stated. This is the judge of the compiled query.

use rustc_hash::FxHashMap;

use super::answer::Answer;
use super::history::History;
use super::trace::{ENTRY_LANE, EXIT_LANE, Event, Message, Place, Position, REPORT_SECONDS};

pub(super) fn congestion_toll(lav: i64, cars: i64) -> i64 {
    if lav < 40 && cars > 50 { 2 * (cars - 50).pow(2) } else { 0 }
}

/// Expressway, direction, lane and position.
type Spot = (i32, i32, i32, i32);

fn spot(position: &Position) -> Spot {
    (position.place.xway, position.place.dir, position.lane, position.pos)
}

#[derive(Default)]
struct Vehicle {
    /// The reports of the last 90 seconds, with their times.
    recent: Vec<(i32, Position)>,
    quoted: i64,
    balance: i64,
}

impl Vehicle {
    fn report_at(&self, time: i32) -> Option<&Position> {
        self.recent.iter().find(|(then, _)| *then == time).map(|(_, position)| position)
    }
}

/// One minute at one place.
#[derive(Default)]
struct Minute {
    cars: i64,
    /// Twice the sum of the vehicles' mean speeds, which is a whole number.
    doubled_speeds: i64,
    accident: bool,
    /// What crossings into the place are told. It depends on earlier minutes only, so it is worked out once.
    notice: Option<Notice>,
}

#[derive(Clone, Copy)]
struct Notice {
    lav: i64,
    toll: i64,
    accident_seg: Option<i32>,
}

#[derive(Default)]
struct Road(FxHashMap<(Place, i32), Minute>);

impl Road {
    fn at(&mut self, place: Place, minute: i32) -> &mut Minute {
        self.0.entry((place, minute)).or_default()
    }

    /// The mean of the last five minutes' mean speeds, summed as exact fractions and then rounded down.
    fn lav(&self, place: Place, minute: i32) -> i64 {
        let (mut numerator, mut denominator, mut minutes) = (0i128, 1i128, 0);
        for earlier in (minute - 5..minute).filter_map(|minute| self.0.get(&(place, minute))) {
            let cars = i128::from(earlier.cars);
            numerator = numerator * cars + i128::from(earlier.doubled_speeds) * denominator;
            denominator *= cars;
            minutes += 1;
        }
        if minutes == 0 { -1 } else { (numerator / (2 * denominator * minutes)) as i64 }
    }

    fn notice(&mut self, place: Place, minute: i32) -> Notice {
        if let Some(notice) = self.at(place, minute).notice {
            return notice;
        }
        let last_minute = |seg| self.0.get(&(Place { seg, ..place }, minute - 1));
        let mut ahead =
            (0..=4).map(|distance| if place.dir == 0 { place.seg + distance } else { place.seg - distance });
        let accident_seg = ahead.find(|&seg| last_minute(seg).is_some_and(|minute| minute.accident));
        let (lav, cars) = (self.lav(place, minute), last_minute(place.seg).map_or(0, |minute| minute.cars));
        let toll = if accident_seg.is_some() { 0 } else { congestion_toll(lav, cars) };
        *self.at(place, minute).notice.insert(Notice { lav, toll, accident_seg })
    }
}

pub struct Rules {
    history: History,
    vehicles: FxHashMap<i32, Vehicle>,
    road: Road,
    /// The time and vehicle of the latest stopped report at each spot.
    stopped: FxHashMap<Spot, (i32, i32)>,
}

impl Rules {
    pub fn new(history: History) -> Self {
        Self { history, vehicles: FxHashMap::default(), road: Road::default(), stopped: FxHashMap::default() }
    }

    /// Adds the event's answers to `answers`. Events must come in time order.
    pub fn step(&mut self, event: Event, answers: &mut Vec<Answer>) -> Result<(), String> {
        let time = event.time.into();
        answers.push(match event.message {
            Message::Position(position) => return self.report(event.time, event.vid, position, answers),
            Message::Balance { qid } => {
                let balance = self.vehicles.get(&event.vid).map_or(0, |vehicle| vehicle.balance);
                Answer::Balance { time, qid: qid.into(), balance }
            }
            Message::Expenditure { qid, xway, day } => {
                Answer::Expenditure { time, qid: qid.into(), spent: self.history.spent(event.vid, day, xway) }
            }
            Message::Travel { qid, trip } => {
                let (seconds, toll) = self.history.travel(trip);
                Answer::Travel { time, qid: qid.into(), seconds, toll }
            }
        });
        Ok(())
    }

    fn report(&mut self, time: i32, vid: i32, now: Position, answers: &mut Vec<Answer>) -> Result<(), String> {
        let (place, minute) = (now.place, time / 60);
        let vehicle = self.vehicles.entry(vid).or_default();
        vehicle.recent.retain(|(then, _)| time - then <= 3 * REPORT_SECONDS);

        let this_minute = || vehicle.recent.iter().filter(|(then, _)| then / 60 == minute);
        if this_minute().count() == 2 {
            return Err(format!("vehicle {vid} reports a third time in one minute, and the rules allow two"));
        }
        let here = self.road.at(place, minute);
        match this_minute().find(|(_, earlier)| earlier.place == place) {
            Some((_, earlier)) => here.doubled_speeds += i64::from(now.speed - earlier.speed),
            None => {
                here.cars += 1;
                here.doubled_speeds += i64::from(2 * now.speed);
            }
        }

        let was_here = |reports| vehicle.report_at(time - reports * REPORT_SECONDS).map(spot) == Some(spot(&now));
        if now.lane != ENTRY_LANE && now.lane != EXIT_LANE && (1..=3).all(was_here) {
            let before = self.stopped.insert(spot(&now), (time, vid));
            here.accident |= before.is_some_and(|(then, other)| other != vid && time - then < REPORT_SECONDS);
        }

        let continued = vehicle.report_at(time - REPORT_SECONDS).filter(|last| last.lane != EXIT_LANE).copied();
        vehicle.recent.push((time, now));
        match continued {
            Some(last) if last.place == place => return Ok(()),
            Some(_) => vehicle.balance += vehicle.quoted,
            None => {}
        }
        if now.lane != EXIT_LANE {
            let Notice { lav, toll, accident_seg } = self.road.notice(place, minute);
            let (time, vid, xway, dir) = (time.into(), vid.into(), place.xway.into(), place.dir.into());
            vehicle.quoted = toll;
            answers.push(Answer::Toll { time, vid, lav, toll });
            answers.extend(accident_seg.map(|seg| Answer::Accident { time, vid, xway, dir, seg: seg.into() }));
        }
        Ok(())
    }
}
