//! `explain`

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use p4cep::explain::{Picture, explain};
use p4cep::{Query, Settings};
use p4cep_compiler::lower::Options;
use p4cep_controlplane::toolchain;
use p4cep_ir::target::TargetName;
use p4cep_lang::automata::nfa::Nfa;

use crate::common::{BOOKING, finish, folder, p4cep};
use crate::{ODD_NAME, browser};

const LETTERS: &str = "DEFINE A AS (Payload = /a/) B AS (Payload = /b/) C AS (Payload = /c/) D AS (Payload = /d/)\n";
const LINEAR_ROAD: &str = include_str!("../../workloads/linear-road/linear_road.cep");

fn compiled(source: &str) -> Query {
    Query::compile("q.cep", source, Settings::default()).unwrap()
}

fn arrows(dot: &str, graph: &str) -> BTreeSet<(usize, usize)> {
    let number = |node: &str| node.trim().strip_prefix(graph)?.split([' ', ';']).next()?.parse().ok();
    dot.lines().filter_map(|line| line.split_once(" -> ")).filter_map(|(a, b)| number(a).zip(number(b))).collect()
}

#[test]
fn the_arrows_are_the_automatons_transitions() {
    for pattern in ["A B? C", "(A | B | C | D)+ A", "(A B | C D)* (A B+)+", "A B{0,5} .", "(A|B|C) (B|C|D) [^A]"] {
        let query = compiled(&format!("{LETTERS}PATTERN p ({pattern})"));
        let nfa = Nfa::new(&query.plan.patterns().next().unwrap().events);
        let steps =
            nfa.follow.iter().enumerate().flat_map(|(from, next)| next.iter().map(move |to| (from + 1, to + 1)));
        let wanted = BTreeSet::from_iter(steps.chain(nfa.first.iter().map(|first| (0, first + 1))));
        let drawn = arrows(&explain(&query, Picture::Dot), "pattern0_");
        let through_junction = |&(from, to): &(usize, usize)| match to > nfa.positions() {
            true => Vec::from_iter(drawn.iter().filter(|arrow| arrow.0 == to).map(|arrow| (from, arrow.1))),
            false => vec![(from, to)],
        };
        let from_states = drawn.iter().filter(|arrow| arrow.0 <= nfa.positions());
        assert_eq!(BTreeSet::from_iter(from_states.flat_map(through_junction)), wanted, "{pattern}");
    }
}

#[test]
fn every_stream_table_and_register_is_drawn_in_every_format() {
    for query in [BOOKING, LINEAR_ROAD].map(compiled) {
        let (plan, pipeline) = (&query.plan, &query.lowered.switch);
        let streams = plan.streams.iter().map(|stream| stream.name.clone());
        let tables =
            query.lowered.layout.data_tables.iter().map(|&table| format!("table {}", pipeline.tables[table].name));
        let registers =
            pipeline.registers.iter().filter(|register| register.size > 1024 && !register.name.contains("closed"));
        let names = Vec::from_iter(streams.chain(tables).chain(registers.map(|one| format!("register {}", one.name))));
        for picture in [Picture::Text, Picture::Svg, Picture::Dot, Picture::Html] {
            let drawn = explain(&query, picture);
            assert_eq!(names.iter().find(|name| !drawn.contains(*name)), None, "{picture:?}");
        }
    }
}

#[test]
fn a_chips_stages_are_drawn_with_what_they_use() {
    for (target, stages) in [(TargetName::Tofino, 12), (TargetName::Tofino2, 20)] {
        let settings = Settings { options: Options { target, ..Options::default() }, ..Settings::default() };
        let query = Query::compile("q.cep", &format!("{LETTERS}PATTERN p (A B+ C)"), settings).unwrap();
        let staged = query.lowered.switch.staged.as_ref().unwrap();
        assert!(explain(&query, Picture::Text).contains(&format!("{} of {stages} stages", staged.depth())));
        for picture in [Picture::Text, Picture::Svg, Picture::Dot] {
            let drawn = explain(&query, picture);
            let parts = Vec::from_iter(drawn.split("gress stage ").skip(1));
            assert_eq!(parts.len(), staged.stages.len());
            for (part, stage) in parts.iter().zip(&staged.stages) {
                let tcam = format!("{} of 24", stage.used.tcam);
                assert!(part.starts_with(&stage.number.to_string()) && part.contains(&tcam), "{part}");
            }
        }
    }
}

#[test]
fn pictures_of_the_largest_patterns_grow_with_their_states() {
    let choice = format!("({})+", vec!["A | B"; 512].join(" | "));
    for pattern in ["A{1024}", "A B{0,1022} C", "A (B?){1022} C", "((A B)+ C){341}", &choice] {
        let query = compiled(&format!("{LETTERS}PATTERN p ({pattern})"));
        for picture in [Picture::Text, Picture::Svg, Picture::Dot] {
            let drawn = explain(&query, picture);
            assert!(drawn.contains("1023 ") && drawn.len() < 1024 * 1500, "{picture:?} takes {} bytes", drawn.len());
        }
    }
}

#[test]
fn the_file_is_named_for_its_format_and_is_no_input() {
    let folder = folder(&[("q.cep", BOOKING)]);
    for (arguments, cause) in [("-o q.png", "does not end in .svg"), ("-o ./q.cep --format text", "is an input")] {
        let done = p4cep(&folder, &format!("explain q.cep {arguments}"));
        assert!(!done.succeeded && done.said.contains(cause), "{}", done.said);
    }
    assert_eq!(fs::read_to_string(folder.path().join("q.cep")).unwrap(), BOOKING);
}

#[test]
fn names_stay_text_in_a_terminal_in_graphviz_and_in_a_browser() {
    let query = format!("DEFINE \"{ODD_NAME}\" AS (Payload = /<\\/svg>\"/) PATTERN \"p{ODD_NAME}\" (\"{ODD_NAME}\"+)");
    let (folder, shown) = (folder(&[("q.cep", &query)]), format!("p{}", ODD_NAME.replace('\x1b', "\\u{1b}")));
    let text = p4cep(&folder, "explain q.cep");
    assert!(text.rows.contains(&shown) && !text.rows.contains('\x1b'), "{}{}", text.rows, text.said);
    ["dot", "svg", "html"]
        .iter()
        .for_each(|ending| assert!(p4cep(&folder, &format!("explain q.cep -o q.{ending}")).succeeded));
    if toolchain::available(&["dot"]) {
        let drawn = finish(Command::new("dot").args(["-Tsvg", "q.dot"]).current_dir(&folder));
        assert!(drawn.succeeded && drawn.said.is_empty(), "{}", drawn.said);
        assert!(drawn.rows.contains(r"p&lt;img src=x onerror=alert(1)&gt;&amp;lt;\&#39;\u{1b}[31m"), "{}", drawn.rows);
    }
    for ending in ["svg", "html"] {
        let Some(page) = browser::open(&format!("file://{}/q.{ending}", folder.path().display())) else { return };
        assert!(page.contains(&browser::as_text(&shown)) && !page.contains("parsererror"), "{page}");
        assert!(!browser::has_element(&page, "img") && page.contains("id=\"pattern0-1\""), "{page}");
    }
}
