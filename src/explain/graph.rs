//! What is drawn, apart from where and in which format. All of its text is printable.

#[derive(Default)]
pub(super) struct Graph {
    /// Begins the ids of the nodes, in a document with several graphs.
    pub id: String,
    pub title: String,
    pub caption: String,
    /// Otherwise it runs from top to bottom.
    pub left_to_right: bool,
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Start,
    State,
    Accepting,
    /// Where the arrows of several states meet, on their way to the same states.
    Junction,
    Input,
    Stream,
    Output,
    Table,
    Block,
}

pub(super) struct Node {
    pub shape: Shape,
    pub title: String,
    /// Each with a remark that stands at its right.
    pub lines: Vec<(String, String)>,
    pub meters: Vec<Meter>,
}

pub(super) struct Meter {
    pub name: String,
    pub used: u64,
    pub capacity: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Edge {
    pub from: usize,
    pub to: usize,
    pub kind: EdgeKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum EdgeKind {
    Forward,
    /// Brings values, and not rows.
    LookUp,
    /// Leads to the same node or an earlier one. The graph has no cycle once these are turned round.
    Back,
}

impl Graph {
    pub(super) fn add(&mut self, shape: Shape, title: String) -> usize {
        self.nodes.push(Node { shape, title, lines: Vec::new(), meters: Vec::new() });
        self.nodes.len() - 1
    }

    pub(super) fn link(&mut self, from: usize, to: usize, kind: EdgeKind) {
        self.edges.push(Edge { from, to, kind });
    }
}

impl Meter {
    pub(super) fn amount(&self) -> String {
        format!("{} of {}", self.used, self.capacity)
    }
}
