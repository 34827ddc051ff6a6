//! Graphs as SVG. Text is set in a monospace font, so its width is known without one at hand.

use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use super::STYLE;
use super::graph::{Edge, EdgeKind, Graph, Node, Shape};
use super::layout::{Layout, Point};

const LETTER: f64 = 7.3;
const LINE: f64 = 17.0;
const PADDING: f64 = 10.0;
/// Leaves room for loops, and for the counts of the live page.
const MARGIN: f64 = 30.0;
const METER: f64 = 120.0;
const HEADING: f64 = 56.0;
/// How far from the middle an arrow that leads back meets a node, to keep it apart from those that lead on.
const BACK_OFFSET: f64 = 10.0;

fn width(text: &str) -> f64 {
    text.width() as f64 * LETTER
}

fn is_state(node: &Node) -> bool {
    matches!(node.shape, Shape::State | Shape::Accepting)
}

/// The width and the height.
fn size(id: usize, node: &Node) -> (f64, f64) {
    if node.shape == Shape::Junction {
        return (8.0, 8.0);
    }
    let title = width(&node.title) + if is_state(node) { width(&format!("{id} ")) } else { 0.0 };
    let pair = |left: &str, right: &str| width(left) + if right.is_empty() { 0.0 } else { width(right) + 3.0 * LETTER };
    let lines = node.lines.iter().map(|(left, right)| pair(left, right));
    let meters = node.meters.iter().map(|meter| pair(&meter.name, &meter.amount()) + METER + PADDING);
    let padding = if node.shape == Shape::Block { PADDING } else { PADDING + 4.0 };
    let rows = 1 + node.lines.len() + node.meters.len();
    (lines.chain(meters).fold(title, f64::max) + 2.0 * padding, rows as f64 * LINE + 2.0 * PADDING - 2.0)
}

struct Drawing<'a> {
    graph: &'a Graph,
    layout: Layout,
    svg: String,
}

impl<'a> Drawing<'a> {
    fn of(graph: &'a Graph) -> Self {
        let mut sizes = Vec::from_iter(graph.nodes.iter().enumerate().map(|(id, node)| size(id, node)));
        if graph.nodes.iter().all(|node| node.shape == Shape::Block) {
            let widest = sizes.iter().map(|size| size.0).fold(0.0, f64::max);
            sizes.iter_mut().for_each(|size| size.0 = widest);
        }
        let turned = sizes.into_iter().map(|(wide, high)| match graph.left_to_right {
            true => Point { along: wide, across: high },
            false => Point { along: high, across: wide },
        });
        let mut drawing = Self { graph, layout: Layout::of(graph, turned), svg: String::new() };
        let id = &graph.id;
        let _ = writeln!(
            drawing.svg,
            r#"<marker id="{id}-head" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto"><path class="head" d="M0,0 8,4 0,8z"/></marker>"#
        );
        graph.edges.iter().enumerate().for_each(|(index, edge)| drawing.edge(index, edge));
        graph.nodes.iter().enumerate().for_each(|(index, node)| drawing.node(index, node));
        drawing
    }

    fn xy(&self, point: Point) -> (f64, f64) {
        if self.graph.left_to_right { (point.along, point.across) } else { (point.across, point.along) }
    }

    fn at(&self, along: f64, across: f64) -> String {
        let (x, y) = self.xy(Point { along, across });
        format!("{:.1},{:.1}", x + MARGIN, y + MARGIN)
    }

    fn extent(&self) -> (f64, f64) {
        let (wide, high) = self.xy(self.layout.size);
        ((wide + 2.0 * MARGIN).ceil(), (high + 2.0 * MARGIN).ceil())
    }

    fn edge(&mut self, index: usize, edge: &Edge) {
        let route = &self.layout.routes[index];
        let class = match edge.kind {
            EdgeKind::Forward => "edge",
            EdgeKind::LookUp => "edge look-up",
            EdgeKind::Back => "edge back",
        };
        let has_head = route.last() == Some(&edge.to) && self.graph.nodes[edge.to].shape != Shape::Junction;
        let head = if has_head { format!(r#" marker-end="url(#{}-head)""#, self.graph.id) } else { String::new() };
        let path = if edge.from == edge.to { self.own_loop(edge.from) } else { self.path(route, edge.kind) };
        let _ = writeln!(self.svg, r#"<path class="{class}" d="{path}"{head}/>"#);
    }

    fn own_loop(&self, node: usize) -> String {
        let spot = &self.layout.spots[node];
        let (middle, side) = (spot.centre.along - 4.0, spot.centre.across - spot.size.across / 2.0);
        let [a, b, c, d] = [(8.0, 0.0), (14.0, 20.0), (-14.0, 20.0), (-8.0, 0.0)]
            .map(|(along, out)| self.at(middle + along, side - out));
        format!("M{a} C{b} {c} {d}")
    }

    /// Straight through each rank, and curved between them.
    fn path(&self, route: &[usize], kind: EdgeKind) -> String {
        let spots = &self.layout.spots;
        let is_node = |spot: usize| self.graph.nodes.get(spot).is_some_and(|node| node.shape != Shape::Junction);
        let across = |spot: usize| {
            spots[spot].centre.across + if kind == EdgeKind::Back && is_node(spot) { BACK_OFFSET } else { 0.0 }
        };
        let ahead = if spots[route[0]].centre.along <= spots[route[1]].centre.along { 1.0 } else { -1.0 };
        let edge = |spot: usize, side: f64| spots[spot].centre.along + side * ahead * spots[spot].size.along / 2.0;
        let mut path = format!("M{}", self.at(edge(route[0], 1.0), across(route[0])));
        for pair in route.windows(2) {
            let (from, to) = (&spots[pair[0]], &spots[pair[1]]);
            let (leaves, enters) = (from.centre.along + ahead * from.reach, to.centre.along - ahead * to.reach);
            // It arrives straight, so that its head points at the node.
            let (enters, middle) = (enters - ahead * 6.0, (leaves + enters) / 2.0);
            let (a, b) = (across(pair[0]), across(pair[1]));
            let points = [(leaves, a), (middle, a), (middle, b), (enters, b), (edge(pair[1], -1.0), b)];
            let [start, first, second, end, stop] = points.map(|(along, across)| self.at(along, across));
            let _ = write!(path, " L{start} C{first} {second} {end} L{stop}");
        }
        path
    }

    fn node(&mut self, id: usize, node: &Node) {
        let spot = &self.layout.spots[id];
        let ((x, y), (wide, high)) = (self.xy(spot.centre), self.xy(spot.size));
        let (left, top) = (x + MARGIN - wide / 2.0, y + MARGIN - high / 2.0);
        let (class, svg) = (format!("{:?}", node.shape).to_lowercase(), &mut self.svg);
        let _ = write!(
            svg,
            r#"<g id="{}-{id}" class="node {class}" transform="translate({left:.1} {top:.1})">"#,
            self.graph.id
        );
        let round = if matches!(node.shape, Shape::Block | Shape::Table) { 4.0 } else { 17.0 };
        let _ = write!(svg, r#"<rect width="{wide:.1}" height="{high}" rx="{round}"/>"#);
        if node.shape == Shape::Accepting {
            let _ = write!(svg, r#"<rect x="3" y="3" width="{:.1}" height="{}" rx="14"/>"#, wide - 6.0, high - 6.0);
        }
        let baseline = |row: usize| PADDING + 12.0 + row as f64 * LINE;
        let mut text = |class: &str, x: f64, row: usize, markup: &str| {
            if !markup.is_empty() {
                let _ = write!(svg, r#"<text class="{class}" x="{x:.1}" y="{}">{markup}</text>"#, baseline(row));
            }
        };
        let (align, x) = if node.shape == Shape::Block { ("left", PADDING) } else { ("middle", wide / 2.0) };
        let number = if is_state(node) { format!(r#"<tspan class="number">{id} </tspan>"#) } else { String::new() };
        text(&format!("name {align}"), x, 0, &(number + &escape_html(&node.title)));
        let meters = Vec::from_iter(node.meters.iter().map(|meter| (meter.name.clone(), meter.amount())));
        for (row, (line, remark)) in meters.iter().chain(&node.lines).enumerate() {
            text(align, x, row + 1, &escape_html(line));
            let end = wide - PADDING - if row < meters.len() { METER + PADDING } else { 0.0 };
            text("remark", end, row + 1, &escape_html(remark));
        }
        for (row, meter) in node.meters.iter().enumerate() {
            let (x, y) = (wide - PADDING - METER, baseline(row + 1) - 9.0);
            let full = METER * (meter.used as f64 / meter.capacity.max(1) as f64).min(1.0);
            let _ = write!(svg, r#"<path class="capacity" d="M{x:.1},{y} h{METER} v9 h-{METER}z"/>"#);
            let _ = write!(svg, r#"<path class="used" d="M{x:.1},{y} h{full:.1} v9 h-{full:.1}z"/>"#);
        }
        svg.push_str("</g>\n");
    }
}

/// For a page that has the style sheet.
pub(super) fn inline(graph: &Graph) -> String {
    let drawing = Drawing::of(graph);
    let ((wide, high), title) = (drawing.extent(), escape_html(&graph.title));
    format!(
        r#"<svg width="{wide}" height="{high}" viewBox="0 0 {wide} {high}" role="img" aria-label="{title}">{}</svg>"#,
        drawing.svg
    )
}

/// The graphs one below another.
pub(super) fn document(graphs: &[Graph]) -> String {
    let (mut body, mut wide, mut high) = (String::new(), 0f64, 0.0);
    for graph in graphs {
        let (drawing, title, caption) = (Drawing::of(graph), escape_html(&graph.title), escape_html(&graph.caption));
        let _ = writeln!(
            body,
            r#"<g transform="translate(0 {high})"><text class="heading" x="{MARGIN}" y="32">{title}</text>
<text class="caption" x="{MARGIN}" y="52">{caption}</text><g transform="translate(0 {HEADING})">
{}</g></g>"#,
            drawing.svg
        );
        let words = width(&graph.caption).max(1.4 * width(&graph.title)) + 2.0 * MARGIN;
        (wide, high) = (wide.max(drawing.extent().0).max(words.ceil()), high + HEADING + drawing.extent().1);
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{wide}" height="{high}" viewBox="0 0 {wide} {high}" xml:space="preserve">
<style>{STYLE}</style><rect class="paper" width="100%" height="100%"/>
{body}</svg>
"#
    )
}

fn escape_html(text: &str) -> String {
    let mut escaped = Vec::new();
    tera::escape_html(text, &mut escaped).expect("a vector takes any write");
    String::from_utf8(escaped).expect("escaping keeps text whole")
}
