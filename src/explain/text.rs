//! The pictures as text, for a terminal.

use std::collections::BTreeMap;
use std::fmt::Write;

use p4cep_compiler::Query;
use unicode_width::UnicodeWidthStr;

use super::graph::{EdgeKind, Graph, Node, Shape};
use super::machine::{Definitions, Machine, numbers};
use super::{operators, stages};

/// A machine that needs more has only its lists of next states.
const MOST_LANES: usize = 10;
/// Operators deeper than this are indented no further.
const DEEPEST_INDENT: usize = 40;
const METER_CELLS: u64 = 20;
const UP: usize = 1;
const DOWN: usize = 2;
const LEFT: usize = 4;
const RIGHT: usize = 8;
/// By the sides that a line reaches.
const LINES: [char; 16] = [' ', '│', '│', '│', '─', '╯', '╮', '┤', '─', '╰', '╭', '├', '─', '┴', '┬', '┼'];

fn padded(text: &str, width: usize) -> String {
    text.to_owned() + &" ".repeat(width.saturating_sub(text.width()))
}

pub(super) fn all(query: &Query, definitions: &Definitions, machines: &[Machine]) -> String {
    let mut parts = Vec::new();
    if !definitions.0.is_empty() {
        let widest = definitions.0.iter().map(|(name, _)| name.width()).max().unwrap_or(0).min(32);
        let lines = definitions.0.iter().map(|(name, test)| format!("  {}  {test}\n", padded(name, widest)));
        parts.push(format!("Predicates\n{}", String::from_iter(lines)));
    }
    parts.extend(machines.iter().map(machine));
    parts.extend([tree(&operators::graph(query)), chain(&stages::graph(query))]);
    parts.join("\n")
}

/// The start is on row 0, and each state on an even row. Arrows leave a state on its own row, and arrive on the row
/// above. Those to the same state share a lane at the left.
fn lanes(machine: &Machine) -> Option<Vec<Vec<usize>>> {
    let nfa = &machine.nfa;
    let mut rows_by_target = BTreeMap::<usize, Vec<usize>>::new();
    let starts = nfa.first.iter().map(|&to| (0, to));
    let steps = nfa.follow.iter().enumerate().flat_map(|(from, next)| next.iter().map(move |&to| (from + 1, to)));
    for (state, to) in starts.chain(steps).filter(|(state, to)| state != to) {
        rows_by_target.entry(to).or_insert_with(|| vec![2 * to + 1]).push(2 * state);
    }
    let mut bundles = Vec::from_iter(rows_by_target.into_values());
    bundles.iter_mut().for_each(|rows| rows.sort_unstable());
    bundles.sort_by_key(|rows| rows[rows.len() - 1] - rows[0]);
    // By row, from the lane that is nearest to the states.
    let mut grid = vec![Vec::new(); 2 * nfa.positions() + 1];
    let mut placed = Vec::new();
    for rows in bundles {
        let (top, bottom) = (rows[0], rows[rows.len() - 1]);
        let is_free = |lane: &usize| grid[top..=bottom].iter().all(|row| row.get(*lane).is_none_or(|&cell| cell == 0));
        let lane = (0..MOST_LANES).find(is_free)?;
        for (row, cells) in grid.iter_mut().enumerate().take(bottom + 1).skip(top) {
            cells.resize(cells.len().max(lane + 1), 0);
            cells[lane] = if row > top { UP } else { 0 } | if row < bottom { DOWN } else { 0 };
        }
        placed.extend(rows.into_iter().map(|row| (row, lane)));
    }
    placed.sort_unstable();
    for joins in placed.chunk_by(|a, b| a.0 == b.0) {
        let (row, outermost) = joins[joins.len() - 1];
        grid[row][..outermost].iter_mut().filter(|cell| **cell == 0).for_each(|cell| *cell = LEFT | RIGHT);
        joins.iter().for_each(|&(_, lane)| grid[row][lane] |= RIGHT | if lane < outermost { LEFT } else { 0 });
    }
    Some(grid)
}

fn machine(machine: &Machine) -> String {
    let (nfa, grid) = (&machine.nfa, lanes(machine));
    let lanes = grid.iter().flatten().map(Vec::len).max().unwrap_or(0);
    let margin = |row: usize| {
        let (mut text, mut joined) = (String::from("  "), false);
        for lane in (0..lanes).rev() {
            let cell = grid.as_ref().and_then(|grid| grid[row].get(lane).copied()).unwrap_or(0);
            joined |= cell & RIGHT != 0;
            text.extend([LINES[cell], if joined { '─' } else { ' ' }]);
        }
        (text, joined)
    };
    let names = Vec::from_iter(machine.labels.iter().enumerate().map(|(at, label)| format!("{} {label}", at + 1)));
    let widest = names.iter().map(|name| name.width()).fold("start".len(), usize::max);
    let mut text = format!("Pattern {}, {}\n", machine.name, machine.clause);
    let first = numbers(nfa.first.iter().copied());
    let _ = writeln!(text, "{}○ {}  then {first}", margin(0).0, padded("start", widest));
    for (position, name) in names.iter().enumerate() {
        let follows = match position {
            0 => nfa.first.contains(&0),
            _ => nfa.follow[position - 1].contains(&position),
        };
        if grid.is_some() {
            let (lanes, joined) = margin(2 * position + 1);
            let above = if joined && !follows { '╮' } else { '▼' };
            let _ = writeln!(text, "{lanes}{above}");
        }
        let (next, accepts) = (&nfa.follow[position], nfa.last.contains(&position));
        let then = (!next.is_empty()).then(|| format!("then {}", numbers(next.iter().copied())));
        let remarks = Vec::from_iter(accepts.then(|| "match".to_owned()).into_iter().chain(then)).join(", ");
        let mark = if accepts { '◉' } else { '○' };
        let _ = writeln!(text, "{}{mark} {}  {remarks}", margin(2 * position + 2).0, padded(name, widest));
    }
    text
}

/// Each stream that is read, with the blocks that its rows pass through on their way to other streams.
fn tree(graph: &Graph) -> String {
    let mut next = vec![Vec::new(); graph.nodes.len()];
    let forward = graph.edges.iter().filter(|edge| edge.kind == EdgeKind::Forward);
    forward.for_each(|edge| next[edge.from].push(edge.to));
    let stream = |node: &Node| match node.shape {
        Shape::Input => format!("{} (input)", node.title),
        Shape::Output => format!("{} (output)", node.title),
        _ => node.title.clone(),
    };
    let mut text = format!("{}\n", graph.title);
    let read = graph.nodes.iter().enumerate().filter(|(id, node)| node.shape != Shape::Block && !next[*id].is_empty());
    for (id, node) in read {
        let _ = writeln!(text, "  {}", stream(node));
        let branches = |of: usize, indent: &str| {
            Vec::from_iter(next[of].iter().rev().enumerate().map(|(at, &node)| (node, indent.to_owned(), at == 0)))
        };
        let mut pending = branches(id, "  ");
        while let Some((id, indent, is_last)) = pending.pop() {
            let (node, (fork, stem)) = (&graph.nodes[id], if is_last { ('└', "   ") } else { ('├', "│  ") });
            if node.shape != Shape::Block {
                let _ = writeln!(text, "{indent}{fork}▶ {}", stream(node));
                continue;
            }
            let inner = if indent.width() < DEEPEST_INDENT { indent.clone() + stem } else { indent.clone() };
            let _ = writeln!(text, "{indent}{fork}─ {}", node.title);
            node.lines.iter().for_each(|(line, _)| _ = writeln!(text, "{inner}{line}"));
            pending.extend(branches(id, &inner));
        }
    }
    text
}

fn chain(graph: &Graph) -> String {
    let lines = graph.nodes.iter().flat_map(|node| &node.lines).filter(|(_, remark)| !remark.is_empty());
    let widest = lines.map(|(line, _)| line.width()).max().unwrap_or(0).min(40);
    let mut text = format!("{}\n  {}\n", graph.title, graph.caption);
    for (at, node) in graph.nodes.iter().enumerate() {
        let stem = if at + 1 < graph.nodes.len() { '│' } else { ' ' };
        let _ = writeln!(text, "  ▼ {}", node.title);
        for meter in &node.meters {
            let full = (meter.used * METER_CELLS).div_ceil(meter.capacity.max(1)).min(METER_CELLS) as usize;
            let bar = "█".repeat(full) + &"░".repeat(METER_CELLS as usize - full);
            let _ = writeln!(text, "  {stem}   {}  {bar} {}", padded(&meter.name, widest), meter.amount());
        }
        for (line, remark) in &node.lines {
            let _ = writeln!(text, "{}", format!("  {stem}   {}  {remark}", padded(line, widest)).trim_end());
        }
    }
    text
}
