//! Files in any order, and pipes within their lateness, give the rows of the sorted copy.

use std::io::Cursor;

use fastrand::Rng;
use p4cep_bmv2_tests::{Case, random_records};
use p4cep_runtime::run::Engine;
use p4cep_runtime::run::feed::Feed;
use p4cep_runtime::run::inputs::Input;

use crate::{Compiled, Outcome, search};

const FUNNEL: &str = "IDLE TIMEOUT 20 seconds; DEFINE A AS (Payload = /^GET .a/), B AS (Payload = /^GET .b/)
    PATTERN p (A B) WITHIN 9 seconds; select client, count(*) as n from p group by client window tumbling 1 minute;";

/// A query, its tables, the header of its stream, and rows with their times.
struct Timed {
    case: Case,
    header: String,
    rows: Vec<(jiff::Timestamp, String)>,
}

impl Timed {
    fn records(seed: u64) -> Self {
        let case = random_records::case(seed);
        let text = String::from_utf8(case.inputs[0].1.clone()).unwrap();
        let mut lines = text.split_inclusive('\n').map(String::from);
        let header = lines.next().unwrap();
        Self { case, header, rows: lines.map(|row| (row.split(',').next().unwrap().parse().unwrap(), row)).collect() }
    }

    fn log(rng: &mut Rng) -> Self {
        let line = |second: i64| {
            let time = jiff::Timestamp::from_second(1_600_000_000 + second / 3).unwrap();
            let host = ["10.0.0.1", "10.0.0.2", "::1", "a.example", "b.example"][rng.usize(..5)];
            (time, format!("{host} - - [{time}] \"GET /{} HTTP/1.1\" 200 1\n", rng.char('a'..='c')))
        };
        let case = Case { query: FUNNEL.into(), inputs: vec![("packets".into(), Vec::new())] };
        Self { case, header: String::new(), rows: (0..900).map(line).collect() }
    }

    fn text(&self, rows: &[(jiff::Timestamp, String)]) -> Vec<u8> {
        rows.iter().fold(self.header.clone(), |text, (_, row)| text + row).into()
    }

    /// With the rows in so many files.
    fn compile(&self, files: usize) -> Compiled {
        let parts = self.rows.chunks(self.rows.len().div_ceil(files));
        let streams = parts.map(|rows| (self.case.inputs[0].0.clone(), self.text(rows)));
        let inputs = streams.chain(self.case.inputs[1..].iter().cloned()).collect();
        Compiled::new(&Case { query: self.case.query.clone(), inputs }, 64).unwrap()
    }

    /// The sorted copy, read with none of the code that sorts.
    fn expected(mut self) -> Outcome {
        self.rows.sort_by_key(|&(time, _)| time);
        let compiled = self.compile(1);
        compiled.run_feed(Engine::Reference, Feed { sorts: false, ..compiled.feed(None) })
    }
}

#[test]
fn files_in_any_order() {
    search(60, |seed, rng| {
        let mut timed = if seed % 3 == 0 { Timed::log(rng) } else { Timed::records(seed) };
        let (rows, cut) = (&mut timed.rows, rng.usize(..300));
        match rng.u32(..4) {
            0 => rng.shuffle(rows),
            1 => rows.reverse(),
            2 => rows.rotate_left(cut),
            _ => rows.chunks_mut(rng.usize(2..20)).for_each(|near| rng.shuffle(near)),
        }
        let (compiled, expected) = (timed.compile(rng.usize(1..4)), timed.expected());
        let has_rows = !expected.rows.0.is_empty();
        let expected = expected.essence();
        for engine in [Engine::Embedded, Engine::Reference] {
            let (part_bytes, sort_bytes) = (rng.bool().then(|| rng.u64(300..3000)), 1 << rng.u32(10..19));
            let got = compiled.run_feed(engine, Feed { sort_bytes, ..compiled.feed(part_bytes) }).essence();
            assert!(got.0 == expected.0 && got.1 == expected.1, "{engine:?}:\n{}", compiled.query.source);
        }
        has_rows
    });
}

/// Gives a few bytes a read.
struct Trickle(Cursor<Vec<u8>>, usize);

impl std::io::Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

fn piped(compiled: &Compiled, engine: Engine, bytes: &[u8], step: usize) -> Outcome {
    let (name, kind, _) = &compiled.streams[0];
    let input = Input::from_reader(name, *kind, Trickle(Cursor::new(bytes.into()), step)).unwrap();
    compiled.run_feed(engine, Feed::of(vec![input]))
}

#[test]
fn a_log_within_its_lateness_in_a_pipe() {
    search(15, |_, rng| {
        let mut timed = Timed::log(rng);
        timed.rows.chunks_mut(rng.usize(1..30)).for_each(|near| rng.shuffle(near));
        let got = piped(&timed.compile(1), Engine::Embedded, &timed.text(&timed.rows), 1 << rng.u32(5..16));
        let (got, expected) = (got.essence(), timed.expected().essence());
        assert!(got.0 == expected.0 && got.1 == expected.1);
        !got.1.0.is_empty()
    });
}

#[test]
fn sorted_records_in_a_pipe() {
    search(40, |seed, rng| {
        let mut timed = Timed::records(seed);
        timed.rows.sort_by_key(|&(time, _)| time);
        let compiled = timed.compile(1);
        let got = piped(&compiled, Engine::Embedded, &timed.text(&timed.rows), 1 << rng.u32(5..16));
        let (got, expected) = (got.essence(), timed.expected().essence());
        assert!(got.0 == expected.0 && got.1 == expected.1, "{}", compiled.query.source);
        !got.1.0.is_empty()
    });
}

#[test]
fn late_rows_do_not_depend_on_the_reads_or_the_engine() {
    search(40, |seed, rng| {
        let timed = Timed::records(seed);
        let (compiled, bytes) = (timed.compile(1), timed.text(&timed.rows));
        let whole = piped(&compiled, Engine::Reference, &bytes, usize::MAX);
        let has_lost = whole.damage.is_some();
        let (whole, trickled) =
            (whole.essence(), piped(&compiled, Engine::Embedded, &bytes, rng.usize(20..500)).essence());
        assert!(
            whole.0 == trickled.0 && whole.1 == trickled.1,
            "{:?}\n{:?}\n{}",
            whole.0,
            trickled.0,
            compiled.query.source
        );
        has_lost
    });
}
