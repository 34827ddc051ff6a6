//! Places a graph in ranks, after Sugiyama: few crossings, and arrows that go round the nodes.
//!
//! "Along" is the direction in which the graph runs, and "across" the other.

use std::collections::HashMap;

use super::graph::{EdgeKind, Graph};

const RANK_GAP: f64 = 44.0;
const NODE_GAP: f64 = 18.0;
const LANE_WIDTH: f64 = 2.0;
const SWEEPS: usize = 8;
/// How much more a node's place counts than that of an arrow which passes by.
const NODE_WEIGHT: f64 = 10_000.0;
/// Bounds the work for a graph whose long arrows are too many to route. The rest go straight.
const MOST_WAYPOINTS: usize = 50_000;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    pub along: f64,
    pub across: f64,
}

/// A node, or a point that a long arrow passes.
#[derive(Clone, Default)]
pub(super) struct Spot {
    pub centre: Point,
    pub size: Point,
    /// How far its rank reaches on each side of the centre.
    pub reach: f64,
    rank: usize,
    /// Its neighbours in the rank before, and in the rank after.
    neighbours: [Vec<usize>; 2],
}

pub(super) struct Layout {
    /// The graph's nodes come first.
    pub spots: Vec<Spot>,
    /// By edge, the spots from its tail on. Arrows to one node merge, so a route may end at a waypoint of another.
    pub routes: Vec<Vec<usize>>,
    pub size: Point,
}

/// Each node comes after all that lead to it. One that nothing leads to comes as late as it can.
fn ranks(graph: &Graph) -> Vec<usize> {
    let count = graph.nodes.len();
    let (mut later, mut waits) = (vec![Vec::new(); count], vec![0; count]);
    for edge in graph.edges.iter().filter(|edge| edge.kind == EdgeKind::Forward || edge.kind == EdgeKind::LookUp) {
        later[edge.from].push(edge.to);
        waits[edge.to] += 1;
    }
    let roots = Vec::from_iter((0..count).filter(|&node| waits[node] == 0));
    let (mut ranks, mut ready) = (vec![0usize; count], roots.clone());
    while let Some(node) = ready.pop() {
        for &next in &later[node] {
            ranks[next] = ranks[next].max(ranks[node] + 1);
            waits[next] -= 1;
            ready.extend((waits[next] == 0).then_some(next));
        }
    }
    for root in roots {
        ranks[root] = later[root].iter().map(|&next| ranks[next].saturating_sub(1)).min().unwrap_or(0);
    }
    ranks
}

impl Layout {
    pub(super) fn of(graph: &Graph, sizes: impl Iterator<Item = Point>) -> Self {
        let spots = ranks(graph).into_iter().zip(sizes).map(|(rank, size)| Spot { rank, size, ..Spot::default() });
        let mut layout = Self { spots: spots.collect(), routes: Vec::new(), size: Point::default() };
        layout.route(graph);
        let mut rows = vec![Vec::new(); layout.spots.iter().map(|spot| spot.rank + 1).max().unwrap_or(0)];
        layout.spots.iter().enumerate().for_each(|(id, spot)| rows[spot.rank].push(id));
        for sweep in 0..=2 * SWEEPS {
            let side = sweep % 2;
            for step in 0..rows.len() {
                let rank = if side == 0 { step } else { rows.len() - 1 - step };
                layout.arrange(&mut rows[rank], side, graph.nodes.len(), sweep <= SWEEPS);
            }
        }
        layout.measure(&rows);
        layout
    }

    fn route(&mut self, graph: &Graph) {
        let mut waypoints = HashMap::new();
        for edge in &graph.edges {
            let (start, end) = (self.spots[edge.from].rank, self.spots[edge.to].rank);
            let (mut route, mut merged) = (vec![edge.from], false);
            let between = if waypoints.len() < MOST_WAYPOINTS { start.abs_diff(end) } else { 0 };
            for rank in (1..between).map(|step| if start < end { start + step } else { start - step }) {
                let fresh = self.spots.len();
                route.push(*waypoints.entry((edge.to, rank, edge.kind as u8)).or_insert(fresh));
                merged = route.last() != Some(&fresh);
                if merged {
                    break;
                }
                self.spots.push(Spot { rank, size: Point { along: 0.0, across: LANE_WIDTH }, ..Spot::default() });
            }
            route.extend((!merged).then_some(edge.to));
            for pair in route.windows(2) {
                let (a, b) = (self.spots[pair[0]].rank, self.spots[pair[1]].rank);
                if a.abs_diff(b) == 1 {
                    self.spots[pair[0]].neighbours[usize::from(a < b)].push(pair[1]);
                    self.spots[pair[1]].neighbours[usize::from(a > b)].push(pair[0]);
                }
            }
            self.routes.push(route);
        }
    }

    /// Moves a rank's spots as near as they can get to their neighbours on one side.
    fn arrange(&mut self, row: &mut [usize], side: usize, nodes: usize, reorder: bool) {
        let weight = |spot: usize| if spot < nodes { NODE_WEIGHT } else { 1.0 };
        let wish = |&spot: &usize| {
            let pulls = self.spots[spot].neighbours[side].iter();
            let (sum, total) = pulls.fold((0.0, 0.0), |(sum, total), &other| {
                (sum + weight(other) * self.spots[other].centre.across, total + weight(other))
            });
            (spot, if total > 0.0 { sum / total } else { self.spots[spot].centre.across })
        };
        let mut wishes = Vec::from_iter(row.iter().map(wish));
        if reorder {
            // Rounded, so that spots with the same neighbours keep their order.
            wishes.sort_by_key(|&(_, wish)| wish.round() as i64);
        }
        // With the room that those before it take subtracted, the places must only not fall: isotonic regression.
        let (mut offsets, mut taken, mut pools) = (Vec::new(), 0.0, Vec::<(f64, f64, usize)>::new());
        for &(spot, wish) in &wishes {
            let width = self.spots[spot].size.across;
            offsets.push(taken + width / 2.0);
            let mut pool = (weight(spot) * (wish - taken - width / 2.0), weight(spot), 1);
            while let Some(before) = pools.pop_if(|before| before.0 / before.1 > pool.0 / pool.1) {
                pool = (pool.0 + before.0, pool.1 + before.1, pool.2 + before.2);
            }
            pools.push(pool);
            taken += width + NODE_GAP;
        }
        let places = pools.into_iter().flat_map(|(sum, total, count)| std::iter::repeat_n(sum / total, count));
        for (index, place) in places.enumerate() {
            row[index] = wishes[index].0;
            self.spots[row[index]].centre.across = place + offsets[index];
        }
    }

    fn measure(&mut self, rows: &[Vec<usize>]) {
        let low = self.spots.iter().map(|spot| spot.centre.across - spot.size.across / 2.0).fold(f64::MAX, f64::min);
        let mut start = 0.0;
        for row in rows {
            let reach = row.iter().map(|&spot| self.spots[spot].size.along / 2.0).fold(0.0, f64::max);
            for &spot in row {
                let spot = &mut self.spots[spot];
                (spot.centre, spot.reach) = (Point { along: start + reach, across: spot.centre.across - low }, reach);
                self.size.across = self.size.across.max(spot.centre.across + spot.size.across / 2.0);
            }
            self.size.along = start + 2.0 * reach;
            start = self.size.along + RANK_GAP;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::graph::Shape;
    use super::*;

    #[test]
    fn no_spots_overlap_and_forward_arrows_run_forward() {
        for seed in 0..200 {
            let (mut random, mut graph) = (fastrand::Rng::with_seed(seed), Graph::default());
            let count = random.usize(1..30);
            (0..count).for_each(|_| _ = graph.add(Shape::State, String::new()));
            for _ in 0..random.usize(..3 * count) {
                let (from, to) = (random.usize(..count), random.usize(..count));
                graph.link(from, to, if from < to { EdgeKind::Forward } else { EdgeKind::Back });
            }
            let mut length = || f64::from(random.u8(10..));
            let Layout { spots, .. } = Layout::of(&graph, (0..).map(|_| Point { along: length(), across: length() }));
            for (a, b) in spots.iter().enumerate().flat_map(|(at, a)| spots[..at].iter().map(move |b| (a, b))) {
                let apart = |of: fn(Point) -> f64| (of(a.centre) - of(b.centre)).abs() * 2.0 > of(a.size) + of(b.size);
                assert!(apart(|point| point.along) || apart(|point| point.across), "seed {seed}");
            }
            let mut forward = graph.edges.iter().filter(|edge| edge.kind == EdgeKind::Forward);
            assert!(forward.all(|edge| spots[edge.from].centre.along < spots[edge.to].centre.along), "seed {seed}");
        }
    }
}
