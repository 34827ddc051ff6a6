//! A query that was stored by release 0.1 keeps its meaning, by the steps that CHANGELOG.md gives.

use p4cep::{Query, Settings};
use p4cep_lang::plan::upgraded;

const STREAMS: &str = "STREAM a (time UINT32, k UINT8, x INT16); STREAM b (time UINT32, k UINT8, y DECIMAL(8, 3));\n";

#[test]
fn each_changed_meaning_has_its_step() {
    let windows = "select k, window_start as w, count(*) as n from a to p group by k window tumbling 1 s;";
    let cases = [
        ("select x, y from a left join b on a.k = b.k;", "select x, y from a asof left join b on a.k = b.k;"),
        (
            &format!("{windows} select p.n from p join p q on p.w = q.w;"),
            &format!("{windows} select p.n from p asof join p q on p.w = q.w;"),
        ),
        (
            "select x, y from a join b on a.k = b.k and a.time <= b.time;",
            "select x, y from a asof join b on a.k = b.k and (a.time <= b.time) = true;",
        ),
        ("select sum(x) from a group by 1;", "select sum(x) from a group by true;"),
        (
            "select sum(n) from (select count(*) as n from a group by k);",
            "select sum(n) from (select count(*) as n from a group by k emit all);",
        ),
        (
            "select y / 3 / k * 2, avg(y) + 1, avg(y), y / 7, k % 2 from b;",
            "select round(round(y / 3, 7) / k, 11) * 2, round(avg(y), 7) + 1, avg(y), y / 7, k mod 2 from b;",
        ),
        (
            "select a.x from a, b where a.k = b.k;",
            "select merged.x from (select * from a, b) as merged where merged.k = merged.k;",
        ),
        (
            "IDLE TIMEOUT 1 s; DEFINE A AS (x > 0) PATTERN p (A A) FROM a WITHIN 2 s",
            "IDLE TIMEOUT 2000000000 ns; DEFINE A AS (x > 0) PATTERN p (A A) FROM a WITHIN 2 s",
        ),
        (
            "DEFINE A AS (Payload = /a/) B AS (Payload = /ab/) PATTERN p (B)",
            "DEFINE A AS ((Payload = /a/)) AND true B AS (Payload = /ab/) PATTERN p (B)",
        ),
    ];
    for (old, new) in cases {
        let text = upgraded(&format!("{STREAMS}{old}"), &Default::default()).unwrap();
        assert_eq!(text, format!("{STREAMS}{new}"));
        Query::compile("q.cep", &text, Settings::default()).unwrap();
    }
}

#[test]
fn what_has_kept_its_meaning_is_left_alone() {
    let booking = include_str!("../workloads/clicks/booking.cep");
    let highest = format!(
        "{STREAMS}select max(n), floor(mean(ratio(n, 3))) from (select count(*) as n from a window tumbling size 2);"
    );
    for text in [booking, &highest] {
        assert_eq!(upgraded(text, &Default::default()).unwrap(), text);
    }
}
