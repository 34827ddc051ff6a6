//! A live sender's records that come against the order of their times are reported, and reach no pattern.

use p4cep_bmv2_tests::{Case, UNSORTED};
use p4cep_runtime::run::Engine;

use super::CHIPS;

/// Key 1 goes back by a nanosecond, key 2 by more than 32 bits of them, and key 3 lags the others by an hour.
/// Key 4 is in order, and a little behind the others.
const RECORDS: &str = "time,k,v
2026-01-05T14:00:10.000000002Z,1,1
2026-01-05T14:00:10.000000001Z,1,2
2026-01-05T14:00:20Z,2,1
2026-01-05T14:00:11Z,2,2
2026-01-05T13:00:00Z,3,1
2026-01-05T13:00:01Z,3,2
2026-01-05T14:00:05Z,4,1
2026-01-05T14:00:05Z,4,2
2026-01-05T14:00:21Z,1,2
";

pub fn cases() -> [Case; 2] {
    ["", " WITHIN 1 minute"].map(|within| Case {
        query: format!(
            "STREAM s (time TIMESTAMP, k UINT32, v UINT8);
             DEFINE A AS (v = 1), B AS (v = 2) PATTERN p (A B) FROM s PARTITION BY k{within};\n{UNSORTED}"
        ),
        inputs: vec![("s".into(), RECORDS.into())],
    })
}

#[test]
fn late_records_are_lost_in_the_chip_as_in_the_reference() {
    for (case, (matches, late)) in cases().into_iter().zip([(3, "2 rows"), (2, "4 rows")]) {
        let (expected, _) = case.run(Engine::Reference, 1).unwrap();
        assert!(expected.rows.len() == matches && expected.losses.concat().contains(late), "{expected:?}");
        for target in CHIPS {
            assert_eq!(case.expect_on_chip("disorder", target, 65_536, &expected), Some(0));
        }
    }
}
