//! The benchmark's files: rows of integers.

use std::io::{self, Write};

use p4cep_io::records::Reader;
use p4cep_io::source::{InputError, Next, Source};
use p4cep_ir::record::{Column, Kind};

pub const SEGMENTS: i32 = 100;
pub const SEGMENT_FEET: i32 = 5280;
pub const REPORT_SECONDS: i32 = 30;
pub const ENTRY_LANE: i32 = 0;
pub const EXIT_LANE: i32 = 4;

const NAMES: [&str; 15] =
    ["Type", "Time", "VID", "Spd", "XWay", "Lane", "Dir", "Seg", "Pos", "QID", "Sinit", "Send", "DOW", "TOD", "Day"];

/// One direction of one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub xway: i32,
    pub dir: i32,
    pub seg: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub place: Place,
    pub lane: i32,
    pub pos: i32,
    pub speed: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trip {
    pub xway: i32,
    pub from: i32,
    pub to: i32,
    pub weekday: i32,
    pub minute: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Message {
    Position(Position),
    Balance { qid: i32 },
    Expenditure { qid: i32, xway: i32, day: i32 },
    Travel { qid: i32, trip: Trip },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub time: i32,
    pub vid: i32,
    pub message: Message,
}

impl Event {
    fn from_row(row: [i64; 15]) -> Result<Self, String> {
        // Only the fields that a type uses are checked, since the others may hold anything.
        let within = |name: &str, value: i64, max: i32| {
            let fitting = i32::try_from(value).ok().filter(|value| (0..=max).contains(value));
            fitting.ok_or_else(|| format!("{name} is {value}, and must be 0 to {max}"))
        };
        let any = |name, value| within(name, value, i32::MAX);
        let segment = |name, value| within(name, value, SEGMENTS - 1);
        let [kind, time, vid, speed, xway, lane, dir, seg, pos, qid, from, to, weekday, minute, day] = row;
        let message = match kind {
            0 => Message::Position(Position {
                place: Place { xway: any("XWay", xway)?, dir: within("Dir", dir, 1)?, seg: segment("Seg", seg)? },
                lane: within("Lane", lane, EXIT_LANE)?,
                pos: any("Pos", pos)?,
                speed: within("Spd", speed, 1000)?,
            }),
            2 => Message::Balance { qid: any("QID", qid)? },
            3 => Message::Expenditure { qid: any("QID", qid)?, xway: any("XWay", xway)?, day: any("Day", day)? },
            4 => {
                let (from, to) = (segment("Sinit", from)?, segment("Send", to)?);
                let (weekday, minute) = (within("DOW", weekday, 7)?, within("TOD", minute, 1440)?);
                let trip = Trip { xway: any("XWay", xway)?, from, to, weekday, minute };
                Message::Travel { qid: any("QID", qid)?, trip }
            }
            _ => return Err(format!("Type is {kind}, and must be 0, 2, 3 or 4")),
        };
        Ok(Self { time: any("Time", time)?, vid: if kind == 4 { vid as i32 } else { any("VID", vid)? }, message })
    }

    pub fn to_row(self) -> [i32; 15] {
        let Self { time, vid, message } = self;
        match message {
            Message::Position(Position { place: Place { xway, dir, seg }, lane, pos, speed }) => {
                [0, time, vid, speed, xway, lane, dir, seg, pos, -1, -1, -1, -1, -1, -1]
            }
            Message::Balance { qid } => [2, time, vid, -1, -1, -1, -1, -1, -1, qid, -1, -1, -1, -1, -1],
            Message::Expenditure { qid, xway, day } => {
                [3, time, vid, -1, xway, -1, -1, -1, -1, qid, -1, -1, -1, -1, day]
            }
            Message::Travel { qid, trip: Trip { xway, from, to, weekday, minute } } => {
                [4, time, vid, -1, xway, -1, -1, -1, -1, qid, from, to, weekday, minute, -1]
            }
        }
    }
}

pub fn write_row(out: &mut impl Write, row: &[impl itoa::Integer]) -> io::Result<()> {
    let mut digits = itoa::Buffer::new();
    for (index, value) in row.iter().enumerate() {
        out.write_all(digits.format(*value).as_bytes())?;
        out.write_all(if index + 1 == row.len() { b"\n" } else { b"," })?;
    }
    Ok(())
}

pub(super) struct IntegerRows<const N: usize>(Reader);

impl<const N: usize> IntegerRows<N> {
    pub(super) fn new(source: Source, names: [&str; N]) -> Result<Self, InputError> {
        let kind = Kind::Number { scale: 0, min: i64::MIN.into(), max: i64::MAX.into() };
        Reader::new(source, &names.map(|name| Column::new(name, kind))).map(Self)
    }

    pub(super) fn read(&mut self) -> Result<Next<[i64; N]>, InputError> {
        let mut record = [[0; 8]; N];
        Ok(match self.0.next(record.as_flattened_mut())? {
            Next::Item(()) => Next::Item(record.map(i64::from_be_bytes)),
            Next::Waiting => Next::Waiting,
            Next::End => Next::End,
        })
    }

    pub(super) fn error(&self, cause: &str) -> InputError {
        InputError::new(self.0.name(), format!("line {}: {cause}", self.0.line()))
    }
}

pub struct Trace {
    rows: IntegerRows<15>,
    time: i32,
}

impl Trace {
    pub fn new(source: Source) -> Result<Self, InputError> {
        Ok(Self { rows: IntegerRows::new(source, NAMES)?, time: 0 })
    }

    pub fn read(&mut self) -> Result<Next<Event>, InputError> {
        let event = match self.rows.read()? {
            Next::Item(row) => Event::from_row(row).map_err(|cause| self.error(&cause))?,
            Next::Waiting => return Ok(Next::Waiting),
            Next::End => return Ok(Next::End),
        };
        if event.time < self.time {
            return Err(self.error(&format!("time {} follows {}; sort the trace by time", event.time, self.time)));
        }
        self.time = event.time;
        Ok(Next::Item(event))
    }

    /// Waits for the next event.
    pub fn next_event(&mut self) -> Result<Option<Event>, InputError> {
        loop {
            match self.read()? {
                Next::Item(event) => return Ok(Some(event)),
                Next::Waiting => {}
                Next::End => return Ok(None),
            }
        }
    }

    pub fn line(&self) -> u64 {
        self.rows.0.line()
    }

    /// An error at the last event's line.
    pub fn error(&self, cause: &str) -> InputError {
        self.rows.error(cause)
    }
}
