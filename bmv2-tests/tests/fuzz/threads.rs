//! Reading on all threads gives the same rows in the same order, the same summary and the same error.

use p4cep_bmv2_tests::Case;
use p4cep_runtime::run::Engine;

use crate::{Compiled, mutate, random_case, search};

fn same_in_parts(case: &Case, part_bytes: u64) -> bool {
    let Ok(compiled) = Compiled::new(case, 4) else { return false };
    let whole = compiled.run(Engine::Embedded, None);
    assert!(compiled.run(Engine::Embedded, Some(part_bytes)) == whole, "{}", case.query);
    whole.summary.rows > 0
}

#[test]
fn on_random_queries() {
    search(80, |seed, rng| {
        let mut case = random_case(seed);
        (0..rng.u32(..3) / 2).for_each(|_| mutate::edit(&mut case.inputs[0].1, &["\"", "\n"], rng));
        same_in_parts(&case, rng.u64(200..3000))
    });
}

/// Lines that are ruled out are not sent, and the others are sorted.
#[test]
fn on_logs_whose_times_jump() {
    let query = "IDLE TIMEOUT 40 seconds; DEFINE A AS (Payload = /^GET .a/), B AS (Payload = /^GET .b/)
        PATTERN p (A B) WITHIN 30 seconds";
    search(40, |_, rng| {
        let mut clock = 1_767_225_600;
        let line = |_| {
            clock += if rng.u32(..200) == 0 { rng.i64(-100..100) } else { rng.i64(0..2) };
            let time = jiff::Timestamp::from_second(clock - rng.i64(0..3)).unwrap();
            let host = ["10.0.0.1", "10.0.0.2", "::1", "a.example", "b.example", "c.example"][rng.usize(..6)];
            format!("{host} - - [{time}] \"GET /{} HTTP/1.1\" 200 1\n", rng.char('a'..='e'))
        };
        let inputs = vec![("packets".into(), String::from_iter((0..1000).map(line)).into_bytes())];
        let case = Case { query: query.into(), inputs };
        Compiled::new(&case, 4).unwrap().agrees() && same_in_parts(&case, rng.u64(200..3000))
    });
}
