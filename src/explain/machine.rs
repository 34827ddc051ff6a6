//! A pattern's automaton under the query's names. States are numbered from 1, and each is entered by its own events.

use indexmap::IndexMap;
use p4cep_compiler::Query;
use p4cep_lang::automata::nfa::Nfa;
use p4cep_lang::plan::{Alphabet, Class, Pattern};
use p4cep_lang::syntax::ast::Statement;

use super::graph::{EdgeKind, Graph, Shape};
use super::{Lines, printable, shortened, some_of};

/// Past this many arrows for each state, a picture says less than a list of the next states.
const ARROWS_PER_STATE: usize = 5;
const LONGEST_LABEL: usize = 32;

/// The name and the test of each predicate, in order of declaration.
pub struct Definitions(pub Vec<(String, String)>);

impl Definitions {
    pub fn of(query: &Query) -> Self {
        let (statements, lines) =
            (p4cep_lang::syntax::parse(&query.source).unwrap_or_default(), Lines::of(&query.source));
        let all = statements.iter().flat_map(|one| if let Statement::Define(all) = one { &all[..] } else { &[] });
        Self(all.map(|(name, test)| (printable(&name.text), lines.quote(test.span, 100))).collect())
    }

    /// Patterns over packets number only the predicates that compete for them.
    pub fn name<'a>(&'a self, query: &'a Query, pattern: &Pattern, predicate: usize) -> &'a str {
        match pattern.alphabet {
            Alphabet::Exclusive(_) => &query.plan.predicates[predicate].name,
            Alphabet::Overlapping(_) => &self.0[predicate].0,
        }
    }
}

pub struct Machine {
    pub name: String,
    /// Its line and its text.
    pub clause: String,
    pub nfa: Nfa,
    /// By position: the events that enter it.
    pub labels: Vec<String>,
}

fn label<'a>(class: &Class, name: impl Fn(usize) -> &'a str) -> String {
    let describe = |run: &[usize]| match *run {
        [first, _, .., last] => format!("{}-{}", name(first), name(last)),
        _ => Vec::from_iter(run.iter().map(|&one| name(one))).join(" "),
    };
    let runs = class.predicates.chunk_by(|a, b| a + 1 == *b).take(LONGEST_LABEL);
    let text = match (&class.predicates[..], class.negated) {
        ([only], false) => name(*only).into(),
        ([], true) => "any event".into(),
        (_, negated) => format!("[{}{}]", if negated { "^" } else { "" }, Vec::from_iter(runs.map(describe)).join(" ")),
    };
    shortened(&text, LONGEST_LABEL)
}

/// The numbers of these positions' states, as in `2, 4-7`.
pub(super) fn numbers(positions: impl IntoIterator<Item = usize>) -> String {
    let describe = |run: &[usize]| match *run {
        [first, _, .., last] => format!("{}-{}", first + 1, last + 1),
        _ => Vec::from_iter(run.iter().map(|one| (one + 1).to_string())).join(", "),
    };
    let positions = Vec::from_iter(positions);
    some_of(Vec::from_iter(positions.chunk_by(|a, b| a + 1 == *b)).into_iter().map(describe), 12, ", ")
}

impl Machine {
    /// In the order of `Plan::patterns`.
    pub fn all(query: &Query, definitions: &Definitions) -> Vec<Self> {
        let lines = Lines::of(&query.source);
        let machine = |pattern: &Pattern| {
            let nfa = Nfa::new(&pattern.events);
            let name = |predicate| definitions.name(query, pattern, predicate);
            Self {
                name: printable(&pattern.name),
                clause: format!("line {}: {}", lines.number(pattern.span), lines.quote(pattern.span, 110)),
                labels: nfa.classes.iter().map(|class| label(class, name)).collect(),
                nfa,
            }
        };
        query.plan.patterns().map(machine).collect()
    }

    /// A position as its state's number and label.
    pub fn state(&self, position: usize) -> String {
        format!("{} ({})", position + 1, self.labels[position])
    }

    /// Node 0 is the start, and the states follow under their numbers.
    pub(super) fn graph(&self, index: usize) -> Graph {
        let (id, title) = (format!("pattern{index}"), format!("Pattern {}", self.name));
        let mut graph = Graph { id, title, caption: self.clause.clone(), left_to_right: true, ..Graph::default() };
        graph.add(Shape::Start, "start".into());
        for (position, label) in self.labels.iter().enumerate() {
            graph.add(if self.nfa.last.contains(&position) { Shape::Accepting } else { Shape::State }, label.clone());
        }
        self.nfa.first.iter().for_each(|first| graph.link(0, first + 1, EdgeKind::Forward));
        let mut alike = IndexMap::<_, Vec<usize>>::new();
        for (position, next) in self.nfa.follow.iter().enumerate() {
            alike.entry(next).or_default().push(position);
        }
        let meets = |sources: usize, targets: usize| sources * targets > sources + targets + 2;
        let arrows = |sources, targets| if meets(sources, targets) { sources + targets } else { sources * targets };
        let arrows: usize = alike.iter().map(|(next, sources)| arrows(sources.len(), next.len())).sum();
        if arrows > ARROWS_PER_STATE * self.labels.len() {
            self.list_next_states(&mut graph);
            return graph;
        }
        for (next, sources) in alike {
            let lead_on = |graph: &mut Graph, node: usize, after: usize| {
                for &target in next {
                    graph.link(node, target + 1, if target > after { EdgeKind::Forward } else { EdgeKind::Back });
                }
            };
            if meets(sources.len(), next.len()) {
                let junction = graph.add(Shape::Junction, String::new());
                sources.iter().for_each(|source| graph.link(source + 1, junction, EdgeKind::Forward));
                lead_on(&mut graph, junction, sources[sources.len() - 1]);
            } else {
                sources.iter().for_each(|&source| lead_on(&mut graph, source + 1, source));
            }
        }
        graph
    }

    fn list_next_states(&self, graph: &mut Graph) {
        graph.caption += " (too many arrows to draw them all; each state lists the next ones)";
        graph.edges.truncate(1);
        graph.nodes[0].lines.push((format!("then {}", numbers(self.nfa.first.iter().copied())), String::new()));
        for (position, next) in self.nfa.follow.iter().enumerate().filter(|(_, next)| !next.is_empty()) {
            graph.nodes[position + 1].lines.push((format!("then {}", numbers(next.iter().copied())), String::new()));
            if let Some(nearest) = next.range(position + 1..).next() {
                graph.link(position + 1, nearest + 1, EdgeKind::Forward);
            }
        }
    }
}
