//! Vehicles on expressways, a second at a time. Each drives as fast as the crowd in its segment allows.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use super::trace::{ENTRY_LANE, EXIT_LANE, Place, Position, REPORT_SECONDS, SEGMENT_FEET, SEGMENTS};

/// New vehicles a second on one expressway, at the benchmark's size.
const ARRIVALS: f64 = 24.0;
const LONGEST_TRIP: i32 = 36;
const REENTRY_SHARE: f64 = 0.1;
const PARKED_SECONDS: Range<i32> = 60..1800;
const TOP_SPEED: i32 = 65;
const JAM_SPEED: i32 = 33;
const RAMP_SPEED: i32 = 10;
const PAST_ACCIDENT_SPEED: i32 = 15;
/// This many more vehicles in a segment slow it by one mile an hour.
const CARS_PER_MPH: i32 = 4;
const FEET_PER_MPH: i32 = SEGMENT_FEET * REPORT_SECONDS / 3600;
/// Each such period has one accident on each expressway.
const ACCIDENT_PERIOD: i32 = 1200;
const ACCIDENT_ONSET: Range<i32> = 180..420;
const ACCIDENT_SECONDS: Range<i32> = 480..780;

struct Vehicle {
    vid: i32,
    at: Position,
    exit_seg: i32,
    /// How much faster than the crowd it likes to go.
    haste: i32,
    stopped_until: i32,
}

struct Accident {
    at: Position,
    cleared: i32,
    second_vehicle_in: bool,
}

struct Expressway {
    /// The count of vehicles by direction and segment.
    crowd: [[i32; SEGMENTS as usize]; 2],
    accident: Option<Accident>,
    next_accident: i32,
}

impl Expressway {
    fn crowd(&mut self, place: Place) -> &mut i32 {
        &mut self.crowd[place.dir as usize][place.seg as usize]
    }

    fn drive(&mut self, vehicle: &mut Vehicle, time: i32, random: &mut Rng) {
        let from = vehicle.at;
        let accident = self.accident.as_ref().filter(|accident| time < accident.cleared);
        let flow = if accident.is_some_and(|accident| accident.at.place == from.place) {
            PAST_ACCIDENT_SPEED
        } else {
            (TOP_SPEED - *self.crowd(from.place) / CARS_PER_MPH).max(JAM_SPEED)
        };
        let speed = (flow + vehicle.haste + random.i32(-3..=3)).max(1);
        let heading = if from.place.dir == 0 { 1 } else { -1 };
        // Even the top speed covers less than a segment, so no vehicle misses its exit or leaves the road.
        let pos = from.pos + heading * speed * FEET_PER_MPH;
        let place = Place { seg: pos / SEGMENT_FEET, ..from.place };
        let lane = if from.lane == ENTRY_LANE || random.u8(..8) == 0 { random.i32(1..=3) } else { from.lane };
        vehicle.at = Position { place, lane, pos, speed };
        if place.seg == vehicle.exit_seg {
            (vehicle.at.lane, vehicle.at.speed) = (EXIT_LANE, speed.min(RAMP_SPEED));
        } else {
            self.collide(vehicle, from.pos, time, random);
        }
        *self.crowd(from.place) -= 1;
        *self.crowd(vehicle.at.place) += i32::from(vehicle.at.lane != EXIT_LANE);
    }

    /// When an accident is due a vehicle stops dead, and the next one to reach it stops at the same spot.
    fn collide(&mut self, vehicle: &mut Vehicle, from_pos: i32, time: i32, random: &mut Rng) {
        if time >= self.next_accident {
            self.next_accident = (time / ACCIDENT_PERIOD + 1) * ACCIDENT_PERIOD + random.i32(ACCIDENT_ONSET);
            let cleared = time + random.i32(ACCIDENT_SECONDS);
            self.accident = Some(Accident { at: vehicle.at, cleared, second_vehicle_in: false });
            vehicle.stopped_until = cleared;
        } else if let Some(accident) = &mut self.accident
            && !accident.second_vehicle_in
            && time < accident.cleared
            && accident.at.place.dir == vehicle.at.place.dir
            && (from_pos < accident.at.pos) != (vehicle.at.pos < accident.at.pos)
        {
            accident.second_vehicle_in = true;
            (vehicle.at, vehicle.stopped_until) = (accident.at, accident.cleared);
        }
    }
}

pub(super) struct Traffic {
    random: Rng,
    arrivals: f64,
    expressways: Vec<Expressway>,
    /// The vehicles on the road, by the second of the half minute in which they report.
    reporting: [Vec<Vehicle>; REPORT_SECONDS as usize],
    /// The vehicles that will make another trip, by its start.
    parked: BTreeMap<i32, Vec<i32>>,
    pub vehicles: i32,
}

impl Traffic {
    pub(super) fn new(expressways: u16, density: f64, mut random: Rng) -> Self {
        let crowd = [[0; SEGMENTS as usize]; 2];
        let expressway = |_| Expressway { crowd, accident: None, next_accident: random.i32(ACCIDENT_ONSET) };
        Self {
            arrivals: ARRIVALS * density * f64::from(expressways),
            expressways: (0..expressways).map(expressway).collect(),
            random,
            reporting: Default::default(),
            parked: BTreeMap::new(),
            vehicles: 0,
        }
    }

    /// Adds the vehicle and position of each report of this second. Call it for every second in turn.
    pub(super) fn advance(&mut self, time: i32, reports: &mut Vec<(i32, Position)>) {
        let phase = (time % REPORT_SECONDS) as usize;
        self.reporting[phase].retain_mut(|vehicle| {
            if time < vehicle.stopped_until {
                vehicle.at.speed = 0;
            } else {
                self.expressways[vehicle.at.place.xway as usize].drive(vehicle, time, &mut self.random);
            }
            reports.push((vehicle.vid, vehicle.at));
            let leaves = vehicle.at.lane == EXIT_LANE;
            if leaves && self.random.f64() < REENTRY_SHARE {
                self.parked.entry(time + self.random.i32(PARKED_SECONDS)).or_default().push(vehicle.vid);
            }
            !leaves
        });
        let first_new = self.vehicles;
        self.vehicles += (self.arrivals * (0.5 + self.random.f64()) + self.random.f64()) as i32;
        for vid in self.parked.remove(&time).into_iter().flatten().chain(first_new..self.vehicles) {
            let vehicle = self.enter(vid);
            reports.push((vid, vehicle.at));
            self.reporting[phase].push(vehicle);
        }
    }

    /// Trips tend to end in the middle, which is where the jams form.
    fn enter(&mut self, vid: i32) -> Vehicle {
        let random = &mut self.random;
        let exit_seg = (0..2).map(|_| random.i32(0..SEGMENTS)).sum::<i32>() / 2;
        let trip = random.i32(1..=LONGEST_TRIP) * if random.bool() { 1 } else { -1 };
        let seg = if (0..SEGMENTS).contains(&(exit_seg + trip)) { exit_seg + trip } else { exit_seg - trip };
        let xway = random.i32(0..self.expressways.len() as i32);
        let place = Place { xway, dir: (seg > exit_seg).into(), seg };
        let pos = seg * SEGMENT_FEET + place.dir * (SEGMENT_FEET - 1);
        *self.expressways[xway as usize].crowd(place) += 1;
        let at = Position { place, lane: ENTRY_LANE, pos, speed: RAMP_SPEED };
        Vehicle { vid, at, exit_seg, haste: random.i32(-8..=8), stopped_until: 0 }
    }
}
