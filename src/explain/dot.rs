//! Graphs in Graphviz's language, as clusters of one graph.

use std::fmt::Write;

use super::graph::{EdgeKind, Graph, Node, Shape};

/// Graphviz reads entities and backslashes in a label.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

fn attributes(id: usize, node: &Node) -> String {
    let (shape, title) = match node.shape {
        Shape::Junction => return "shape=point".into(),
        Shape::Start => ("plaintext", node.title.clone()),
        Shape::State => ("ellipse", format!("{id} {}", node.title)),
        Shape::Accepting => ("ellipse, peripheries=2", format!("{id} {}", node.title)),
        Shape::Input | Shape::Stream => ("ellipse", node.title.clone()),
        Shape::Output => ("ellipse, style=bold", node.title.clone()),
        Shape::Table => ("cylinder", node.title.clone()),
        Shape::Block => ("box", node.title.clone()),
    };
    let meters = node.meters.iter().map(|meter| format!("{}: {}", meter.name, meter.amount()));
    let lines = node.lines.iter().map(|(line, remark)| match remark.as_str() {
        "" => line.clone(),
        _ => format!("{line}: {remark}"),
    });
    let lines = String::from_iter(meters.chain(lines).map(|line| escaped(&line) + "\\l"));
    format!("shape={shape}, label=\"{}{}{lines}\"", escaped(&title), if lines.is_empty() { "" } else { "\\n" })
}

pub(super) fn document(graphs: &[Graph]) -> String {
    let mut dot = "digraph query {\n  graph [fontname=monospace];\n  node [fontname=monospace];\n".to_owned();
    for Graph { id, title, nodes, edges, .. } in graphs {
        let _ = writeln!(dot, "  subgraph cluster_{id} {{\n    label=\"{}\";", escaped(title));
        for (index, node) in nodes.iter().enumerate() {
            let _ = writeln!(dot, "    {id}_{index} [{}];", attributes(index, node));
        }
        for edge in edges {
            let style = match edge.kind {
                EdgeKind::Forward => "",
                EdgeKind::LookUp => " [style=dashed]",
                EdgeKind::Back => " [constraint=false]",
            };
            let _ = writeln!(dot, "    {id}_{} -> {id}_{}{style};", edge.from, edge.to);
        }
        dot += "  }\n";
    }
    dot + "}\n"
}
