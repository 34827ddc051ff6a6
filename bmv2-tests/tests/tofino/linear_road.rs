//! Linear Road's query for one chip: all in the switch, with its reference's rows, and exact but for the tolls.

use p4cep_bmv2_tests::{Answer, Case};
use p4cep_runtime::run::Engine;
use p4cep_workloads::linear_road::generate::Scenario;

use super::CHIPS;

const EXACT: &str = include_str!("../../../workloads/linear-road/linear_road.cep");
const FOR_CHIPS: &str = include_str!("../../../workloads/linear-road/linear_road_tofino.cep");

pub fn inputs(scenario: Scenario) -> Vec<(String, Vec<u8>)> {
    let [mut trace, mut tolls, mut segments] = [const { Vec::new() }; 3];
    let askers = scenario.write_trace(&mut trace).unwrap().askers;
    scenario.write_toll_history(askers.into_iter(), &mut tolls).unwrap();
    scenario.write_segment_history(&mut segments).unwrap();
    vec![("input".into(), trace), ("toll_history".into(), tolls), ("segment_history".into(), segments)]
}

#[test]
fn accidents_expenditures_and_travel_times_are_exact() {
    let inputs = inputs(Scenario { expressways: 1, seconds: 700, traffic: 40, days: 1, seed: 1 });
    let [exact, for_chips] = [EXACT, FOR_CHIPS].map(|query| Case { query: query.into(), inputs: inputs.clone() });
    let [(exact, _), (expected, _)] = [&exact, &for_chips].map(|case| case.run(Engine::Reference, 1).unwrap());
    for stream in ["accident", "expenditure", "travel"] {
        let rows = |answer: &Answer| Vec::from_iter(answer.rows.iter().filter(|row| row.contains(stream)).cloned());
        assert!(!rows(&exact).is_empty() && rows(&exact) == rows(&expected), "{stream}");
    }
    for target in CHIPS {
        assert_eq!(for_chips.expect_on_chip("Linear Road", target, 65_536, &expected), Some(0), "{target:?}");
    }
}
