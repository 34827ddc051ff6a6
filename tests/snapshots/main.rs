//! The generated P4 and the printed IR of a few queries, so that a review shows what a change does to them.
//! `UPDATE_EXPECT=1 cargo test --release --test snapshots` writes them anew.

use expect_test::expect_file;
use p4cep::{Query, Settings};
use p4cep_ir::target::TargetName;

fn check(name: &str, source: &str, target: TargetName) {
    let mut settings = Settings::default();
    settings.options.target = target;
    let query = p4cep::with_deep_stack(|| Query::compile("query.cep", source, settings)).unwrap();
    let (stem, lowered) = (format!("{name}.{}", target.target().name), &query.lowered);
    expect_file![format!("{stem}.p4")].assert_eq(&query.program().unwrap().text);
    expect_file![format!("{stem}.ir")].assert_eq(&format!("# switch\n{}\n# host\n{}", lowered.switch, lowered.host));
}

const FUNNEL: &str = include_str!("../../workloads/clicks/funnel.cep");
const BARS: &str = include_str!("../../workloads/streams/bars.cep");

#[test]
fn a_pattern_on_bmv2() {
    check("funnel", FUNNEL, TargetName::Bmv2);
}

#[test]
fn a_pattern_on_tofino() {
    check("funnel", FUNNEL, TargetName::Tofino);
}

#[test]
fn a_window_on_bmv2() {
    check("bars", BARS, TargetName::Bmv2);
}

#[test]
fn a_window_on_tofino() {
    check("bars", BARS, TargetName::Tofino);
}
