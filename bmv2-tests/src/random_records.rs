//! Random chains of stream statements. Each writes the fields `time, k, g, v`, so that any can follow any other.

use fastrand::Rng;

use crate::Case;
use crate::random_packets::{pattern, pick, sometimes};

const DECLARATIONS: &str = "STREAM s0 (time TIMESTAMP, k TEXT(3), g INT8, v DECIMAL(6, 2));\n";
const TABLE: &str = "TABLE t (k TEXT(4), g INT16, w DECIMAL(5, 1), PRIMARY KEY (k, g));\n";
const KEYS: [&str; 6] = ["a", "b", "ab", "abc", "z", "é"];

fn number(rng: &mut Rng, leaves: &[&str], depth: u32) -> String {
    let inner = |rng: &mut Rng| number(rng, leaves, depth - 1);
    match if depth == 0 { rng.u32(..3) } else { rng.u32(..14) } {
        0..=1 => pick(rng, leaves).into(),
        2 => pick(rng, &["2", "7", "-3", "0.5", "100", "1.25"]).into(),
        3..=6 => format!("({} {} {})", inner(rng), pick(rng, &["+", "-", "*", "+", "-"]), inner(rng)),
        7..=8 => format!("({} {} {})", inner(rng), pick(rng, &["/", "div", "mod"]), inner(rng)),
        9 => format!("{}({})", pick(rng, &["abs", "floor", "ceil", "round", "-"]), inner(rng)),
        10 => format!("{}({}, {})", pick(rng, &["least", "greatest", "ratio"]), inner(rng), inner(rng)),
        11 => format!("bounded(round({}), -900, 4000)", inner(rng)),
        _ => format!("case when {} then {} else {} end", test(rng, leaves, depth - 1), inner(rng), inner(rng)),
    }
}

fn test(rng: &mut Rng, leaves: &[&str], depth: u32) -> String {
    match rng.u32(..if depth == 0 { 6 } else { 9 }) {
        0 => format!("k {} '{}'", pick(rng, &["<>", "<", ">="]), pick(rng, &KEYS)),
        1 => format!("{} {}", pick(rng, leaves), pick(rng, &["not in (1, 2.5, -3)", "between -20 and 30.5"])),
        2..=5 => {
            format!("{} {} {}", number(rng, leaves, depth), pick(rng, &["<", "<=", ">", ">=", "<>"]), pick(rng, leaves))
        }
        6 => format!("not ({})", test(rng, leaves, depth - 1)),
        _ => format!(
            "({} {} {})",
            test(rng, leaves, depth - 1),
            pick(rng, &["and", "or", "or"]),
            test(rng, leaves, depth - 1)
        ),
    }
}

fn aggregate(rng: &mut Rng) -> String {
    let choices = [
        "count(*)",
        "sum(v)",
        "min(v)",
        "max(v)",
        "avg(v)",
        "mean(g)",
        "first(v)",
        "last(v)",
        "ewma(v, 0.3)",
        "sum(v * g)",
        "mean(ratio(v, abs(g) + 1))",
        "case when min(k) < 'b' then 1 else 2 end",
    ];
    if rng.u32(..30) == 0 { "approx_count_distinct(v)".into() } else { pick(rng, &choices).into() }
}

/// A statement that reads streams before `s{index}` and writes that one.
fn statement(rng: &mut Rng, index: usize) -> String {
    let (from, other, to) = (
        format!("s{}", rng.usize(index.saturating_sub(2)..index)),
        format!("s{}", rng.usize(..index)),
        format!("s{index}"),
    );
    let result = |value: String| format!("bounded(round(coalesce({value}, -1), 2) mod 1000, -9999, 9999) as v");
    let fields = ["v", "g"];
    let filter = sometimes(rng, 0.3, |rng| format!(" where {}", test(rng, &fields, 1)));
    let group = pick(rng, &[" group by k", " group by k, g", " group by g", " group by bounded(g, -4, 4)", ""]);
    let (first, second) = (aggregate(rng), aggregate(rng));
    let rows = pick(rng, &[1, 2, 3, 5, 8, 21]);
    match rng.u32(..13) {
        0 => format!("select time, k, g, {} from {from} to {to}{filter};", result(number(rng, &fields, 3))),
        1 => format!("union {from} and (select * from {other}{filter}) to {to};"),
        2 => {
            let earlier = ["v", "prev(v)", "prev(g, 2)", pick(rng, &["prev(v, 3)", "prev(v, 40)"])];
            format!(
                "select time, k, g, {} from {from} to {to} where {} or g > 0{group} having prev(k) is null or v <> 0;",
                result(number(rng, &earlier, 2) + " + prev(g)"),
                test(rng, &earlier, 1)
            )
        }
        3 => {
            let value = format!(
                "{from}[{}].v - {from}[1].g{}",
                rng.u32(1..=rows),
                sometimes(rng, 0.6, |_| format!(" + {first} + {second}"))
            );
            format!(
                "select time, {from}[1].k, g, {} from {from} to {to}{filter}{group} window size {rows};",
                result(value)
            )
        }
        4 => {
            let window = pick(
                rng,
                &[
                    " emit all",
                    " window tumbling size 3",
                    " window tumbling until g > 1",
                    " window tumbling until sum(abs(v)) > 90",
                ],
            );
            format!(
                "select time, k, g, {} from {from} to {to}{filter}{group}{window};",
                result(format!("{first} - {second}"))
            )
        }
        5..=7 => {
            let window = pick(
                rng,
                &[
                    "tumbling 10 seconds",
                    "tumbling 7 s",
                    "sliding 30 s every 10 s",
                    "sliding 10 s every 4 s",
                    "tumbling 1 minute",
                ],
            );
            let lateness = sometimes(rng, 0.6, |rng| format!(" lateness {} seconds", rng.u32(..25)));
            let keys = if group == " group by k" { "k, max(g) as g" } else { "last(k) as k, min(g) as g" };
            format!(
                "select window_start as time, {keys}, {} from {from} to {to}{filter}{group} window {window}{lateness};",
                result(format!("{first} + {second}"))
            )
        }
        8..=9 => {
            let on = pick(rng, &["r.k = l.k", "r.g = l.g + 1 and r.k = l.k", "r.g = l.v", "r.k = l.k and r.v < l.v"]);
            format!(
                "select l.time, l.k, l.g, {} from {from} l {} {other} r on {on} to {to};",
                result("l.v + r.v".into()),
                pick(rng, &["asof join", "asof left join"])
            )
        }
        10 => format!(
            "select time, l.k, l.g, {} from {from} l {} t on t.k = l.k and t.g = l.g to {to};",
            result("v * w".into()),
            pick(rng, &["join", "left join"])
        ),
        11 => {
            let earlier = ["v", "g", "PREV(v)"];
            let predicates = Vec::from_iter((0..3).map(|number| format!("P{number} AS ({})", test(rng, &earlier, 1))));
            let within = sometimes(rng, 0.5, |rng| format!(" WITHIN {} seconds", rng.u32(1..60)));
            let text = format!(
                "DEFINE {}\nPATTERN {to} ({}) FROM {from}{filter}{}{within};",
                predicates.join(", "),
                pattern(rng, 3),
                group.replace("group", "PARTITION")
            );
            (0..3).fold(text, |text, number| text.replace(&format!("P{number}"), &format!("P{index}_{number}x")))
        }
        _ => format!(
            "select time, k, g, {} from {from} repeat g mod 4 times as step carry total = 0.00 then total + step * v div (g + 3) to {to}{filter};",
            result("total".into())
        ),
    }
}

pub fn case(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let count = rng.usize(1..5);
    let statements = Vec::from_iter((1..=count).map(|index| statement(rng, index))).join("\n");
    let outputs = Vec::from_iter((1..=count).map(|index| format!("s{index}"))).join(", ");
    let idle = if statements.contains("WITHIN") { 60 } else { 12 };
    let (timeout, joins_table) =
        (sometimes(rng, 0.3, |_| format!("IDLE TIMEOUT {idle} seconds;\n")), statements.contains(" t on "));
    let query =
        format!("{DECLARATIONS}{}{timeout}{statements}\nOUTPUT {outputs};", if joins_table { TABLE } else { "" });

    let (mut records, mut clock) = (String::from("time,k,g,v\n"), pick(rng, &[20, 1_767_225_600]));
    for _ in 0..300 {
        clock += pick(rng, &[0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3, 3, 5, 40]);
        let time =
            jiff::Timestamp::from_second(clock - pick(rng, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 15])).expect("it is recent");
        records += &format!(
            "{time},{},{},{}.{}\n",
            pick(rng, &KEYS),
            rng.i32(-3..=4),
            rng.i32(-60..60),
            pick(rng, &["0", "5", "25", "07"])
        );
    }
    let table = KEYS.iter().flat_map(|key| (-2..3).map(move |g| format!("{key},{g},{}.5\n", g * key.len() as i32)));
    let table = joins_table.then(|| ("t".into(), String::from_iter(table).into_bytes()));
    Case { query, inputs: [("s0".into(), records.into_bytes())].into_iter().chain(table).collect() }.unsorted_by(seed)
}
