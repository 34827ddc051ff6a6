//! Pictures of a compiled query: each pattern's state machine, the operator graph, and the pipeline.

mod dot;
mod graph;
mod layout;
mod machine;
mod operators;
mod stages;
mod svg;
mod text;

use std::sync::LazyLock;

use p4cep_compiler::Query;
use p4cep_ir::diagnostic::Span;
use serde_json::json;

use graph::Graph;
pub use machine::{Definitions, Machine};

/// For every page and picture.
pub(crate) const STYLE: &str = include_str!("style.css");

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Picture {
    Text,
    Svg,
    /// For Graphviz
    Dot,
    /// One page that needs no other file
    Html,
}

/// The whole picture, as the contents of a file.
pub fn explain(query: &Query, picture: Picture) -> String {
    let definitions = Definitions::of(query);
    let machines = Machine::all(query, &definitions);
    let graphs = || {
        let others = [operators::graph(query), stages::graph(query)];
        Vec::from_iter(machines.iter().enumerate().map(|(index, machine)| machine.graph(index)).chain(others))
    };
    match picture {
        Picture::Text => text::all(query, &definitions, &machines),
        Picture::Svg => svg::document(&graphs()),
        Picture::Dot => dot::document(&graphs()),
        Picture::Html => {
            let source = Vec::from_iter(query.source.lines().map(|line| printable(&line.replace('\t', "    "))));
            let (file, figures) = (printable(&query.file), figures(graphs()));
            let values = json!({ "file": file, "style": STYLE, "source": source, "figures": figures });
            page(include_str!("page.html"), values)
        }
    }
}

/// What a page shows of each state machine.
pub(crate) fn machine_figures(query: &Query) -> Vec<serde_json::Value> {
    let machines = Machine::all(query, &Definitions::of(query));
    figures(machines.iter().enumerate().map(|(index, machine)| machine.graph(index)))
}

fn figures(graphs: impl IntoIterator<Item = Graph>) -> Vec<serde_json::Value> {
    let figure = |graph: Graph| json!({ "svg": svg::inline(&graph), "title": graph.title, "caption": graph.caption });
    graphs.into_iter().map(figure).collect()
}

/// Fills a template, and escapes every value that it does not mark as safe.
pub(crate) fn page(template: &str, values: serde_json::Value) -> String {
    let values = tera::Context::from_serialize(&values).expect("the values are an object");
    tera::Tera::one_off(template, &values, true).expect("the template is well formed")
}

/// Spells out the characters that would steer a terminal, reorder a line or break an XML file.
pub(crate) fn printable(text: &str) -> String {
    static UNSAFE: LazyLock<regex_automata::meta::Regex> = LazyLock::new(|| {
        regex_automata::meta::Regex::new(r"[\p{Cc}\p{Bidi_Control}\u2028\u2029\uFFFE\uFFFF]").expect("it is valid")
    });
    let (mut shown, mut done) = (String::new(), 0);
    for found in UNSAFE.find_iter(text) {
        shown += &text[done..found.start()];
        shown.extend(text[found.range()].escape_default());
        done = found.end();
    }
    shown + &text[done..]
}

/// Printable, and cut to at most so many characters.
pub(crate) fn shortened(text: &str, longest: usize) -> String {
    let kept = printable(&String::from_iter(text.chars().take(longest + 1)));
    if kept.chars().count() <= longest { kept } else { kept.chars().take(longest - 1).chain(['…']).collect() }
}

/// The first few of the items, and how many more there are.
pub(crate) fn some_of<T: AsRef<str>>(items: impl ExactSizeIterator<Item = T>, few: usize, between: &str) -> String {
    let more = items.len().saturating_sub(few);
    let listed = Vec::from_iter(items.take(few).map(|item| item.as_ref().to_owned())).join(between);
    if more == 0 { listed } else { format!("{listed} and {more} more") }
}

/// In the largest unit that it is a whole number of.
pub(crate) fn duration(nanos: u128) -> String {
    const SECOND: u128 = 1_000_000_000;
    let units = [(86_400 * SECOND, "d"), (3600 * SECOND, "h"), (60 * SECOND, "min")];
    match units.into_iter().find(|(unit, _)| nanos > 0 && nanos.is_multiple_of(*unit)) {
        Some((unit, name)) => format!("{} {name}", nanos / unit),
        None => {
            let seconds = format!("{}.{:09}", nanos / SECOND, nanos % SECOND);
            format!("{} s", seconds.trim_end_matches('0').trim_end_matches('.'))
        }
    }
}

/// Where the lines of a query start, so that quoting many clauses does not read it many times.
pub(crate) struct Lines<'a> {
    source: &'a str,
    ends: Vec<usize>,
}

impl<'a> Lines<'a> {
    pub(crate) fn of(source: &'a str) -> Self {
        Self { source, ends: memchr::memchr_iter(b'\n', source.as_bytes()).collect() }
    }

    pub(crate) fn number(&self, span: Span) -> usize {
        self.ends.partition_point(|&end| end < span.start) + 1
    }

    /// The clause on one line, without its comments.
    pub(crate) fn quote(&self, span: Span, longest: usize) -> String {
        let lines = self.source[span.start..span.end].lines().filter(|line| !line.trim_start().starts_with("--"));
        shortened(&Vec::from_iter(lines.flat_map(str::split_whitespace).take(longest)).join(" "), longest)
    }
}
