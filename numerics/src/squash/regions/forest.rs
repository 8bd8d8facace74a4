//! Binary trees that are grown on the sample, and whose leaves are the regions.
//!
//! Cuts are made in order of merit until the regions need all the points there are, so undoing the last
//! cuts gives the best smaller set.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::wavelet::{self, Split};
use crate::squash::options::{Method, Options, Regions};
use crate::squash::rows::{Rows, mean_and_variance};
use crate::{Control, Result};

/// An adaptive region whose points would each weigh this many times the mean is cut before any other. Tails
/// gain from more than their share of points, but statistics that are not smooth need even weights.
const HEAVY: f64 = 4.0;

/// Rows above `threshold` go to node `left + 1`, and others to `left`. A leaf leads to itself.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Node {
    coordinate: u32,
    left: u32,
    threshold: f64,
}

/// The first nodes are the trees' roots, and each cut adds the next two nodes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::squash) struct Forest {
    nodes: Vec<Node>,
    /// The node that each cut divided.
    pub cuts: Vec<usize>,
}

impl Forest {
    pub fn new(roots: usize) -> Self {
        Self { nodes: (0..roots).map(Self::leaf).collect(), cuts: Vec::new() }
    }

    fn leaf(node: usize) -> Node {
        Node { coordinate: 0, left: node as u32, threshold: f64::INFINITY }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The two nodes that the cut with this number made.
    pub fn children(&self, cut: usize) -> [usize; 2] {
        let left = self.nodes[self.cuts[cut]].left as usize;
        [left, left + 1]
    }

    pub fn leaves(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(|&node| self.nodes[node].left as usize == node)
    }

    /// What `of_roots` has for the root of each node.
    pub fn inherit(&self, mut of_roots: Vec<usize>) -> Vec<usize> {
        self.cuts.iter().for_each(|&parent| of_roots.extend([of_roots[parent]; 2]));
        of_roots
    }

    /// Moves each row from its root down to its leaf.
    pub fn descend(&self, coordinates: &[&[f64]], nodes: &mut [usize]) {
        // Rows go down side by side and without branches, which hides the latency of each step.
        const TOGETHER: usize = 32;
        for (chunk, nodes) in nodes.chunks_mut(TOGETHER).enumerate() {
            let mut moving = !self.cuts.is_empty();
            while std::mem::take(&mut moving) {
                for (row, at) in (chunk * TOGETHER..).zip(nodes.iter_mut()) {
                    let node = self.nodes[*at];
                    let above = coordinates[node.coordinate as usize][row] > node.threshold;
                    moving |= node.left as usize != *at;
                    *at = node.left as usize + usize::from(above);
                }
            }
        }
    }
}

/// When trees stop growing.
pub(in crate::squash) struct Limits<'a> {
    /// The points that a region takes, given its sample rows and the coordinates that vary among them.
    pub cost: &'a dyn Fn(usize, &[usize]) -> usize,
    /// The points of all regions together.
    pub points: usize,
    pub regions: usize,
}

/// Grows a tree on each of `samples`, which hold coordinates. `units` count as 1 along each coordinate.
pub(super) fn grow(
    options: &Options,
    samples: Vec<Rows>,
    units: &[f64],
    limits: &Limits,
    control: &Control,
) -> Result<Forest> {
    let mut forest = Forest::new(samples.len());
    let total_weight: f64 = samples.iter().map(Rows::total_weight).sum();
    let threshold = options.threshold.unwrap_or_else(|| wavelet::universal_threshold(&samples));
    // The likelihood method serves one smooth regression, which has no use for even weights.
    let evens_weights =
        options.regions == Regions::Adaptive && !matches!(options.method, Method::Likelihood(_));
    let grower = Grower { scheme: options.regions, evens_weights, units, limits, total_weight };
    let root = |rows: Rows| {
        control.check()?;
        let split = (options.regions == Regions::Wavelet).then(|| wavelet::shrink(&rows, threshold));
        Ok(grower.leaf(rows, 0, split.flatten()))
    };
    let mut leaves: Vec<Leaf> = samples.into_iter().map(root).collect::<Result<_>>()?;
    let mut total: usize = leaves.iter().map(|leaf| leaf.cost).sum();
    // The bits of floats that are not negative sort as the floats do.
    let entry = |node: usize, leaf: &Leaf| (leaf.heavy, leaf.merit.to_bits(), Reverse(node));
    let mut queue: BinaryHeap<_> = leaves.iter().enumerate().map(|(node, leaf)| entry(node, leaf)).collect();
    while total < limits.points && forest.len() - forest.cuts.len() < limits.regions {
        control.check()?;
        let Some((.., Reverse(node))) = queue.pop() else { break };
        let Some(Split { coordinate, threshold, below, above, .. }) = leaves[node].split.take() else {
            continue;
        };
        let rows = std::mem::take(&mut leaves[node].rows);
        forest.nodes[node] = Node { coordinate: coordinate as u32, left: forest.len() as u32, threshold };
        forest.cuts.push(node);
        total -= leaves[node].cost;
        for (is_above, planned) in [(false, below), (true, above)] {
            let side = rows.column(coordinate).positions(|value| (value > threshold) == is_above);
            let child = grower.leaf(rows.select(side), leaves[node].depth + 1, planned.map(|split| *split));
            total += child.cost;
            queue.push(entry(forest.len(), &child));
            forest.nodes.push(Forest::leaf(forest.len()));
            leaves.push(child);
        }
    }
    Ok(forest)
}

struct Leaf {
    rows: Rows,
    depth: usize,
    cost: usize,
    /// See [`HEAVY`].
    heavy: bool,
    merit: f64,
    /// The next cut, which has sample rows on both sides.
    split: Option<Split>,
}

struct Grower<'a> {
    scheme: Regions,
    evens_weights: bool,
    units: &'a [f64],
    limits: &'a Limits<'a>,
    total_weight: f64,
}

impl Grower<'_> {
    /// A wavelet's cuts are `planned` from the root; the other schemes choose theirs here.
    fn leaf(&self, rows: Rows, depth: usize, planned: Option<Split>) -> Leaf {
        let spreads = (0..rows.width()).map(|c| mean_and_variance(rows.weighted(c))).collect_vec();
        let variances = izip!(&spreads, self.units).map(|(spread, d)| spread.1 / (d * d)).collect_vec();
        let varying = variances.iter().positions(|&variance| variance > 0.0).collect_vec();
        let (cost, weight) = ((self.limits.cost)(rows.len(), &varying), rows.total_weight());
        let fair_share = (cost as f64 / self.limits.points as f64).max(1.0 / self.limits.regions as f64);
        let heavy = self.evens_weights && weight > HEAVY * fair_share * self.total_weight;
        let (merit, split) = match self.scheme {
            _ if varying.is_empty() => (0.0, None),
            Regions::Wavelet => (planned.as_ref().map_or(0.0, |split| split.strength), planned),
            Regions::Adaptive => {
                let widest = variances.iter().position_max_by(|a, b| a.total_cmp(b));
                // The error of a series grows with a high power of the width, so width counts more than rows.
                (weight * variances.iter().sum::<f64>().powf(1.5), widest.map(|c| Split::at(c, spreads[c].0)))
            }
            _ => {
                let coordinate = varying[depth % varying.len()];
                let mut values = rows.column(coordinate).filter(|value| !value.is_nan()).collect_vec();
                let middle = (values.len() - 1) / 2;
                let median = *values.select_nth_unstable_by(middle, f64::total_cmp).1;
                // With ties, the median may be the greatest value.
                let threshold =
                    if values.iter().any(|&value| value > median) { median } else { median.next_down() };
                (weight, Some(Split::at(coordinate, threshold)))
            }
        };
        let divides = |split: &Split| !rows.column(split.coordinate).map(|v| v > split.threshold).all_equal();
        Leaf { split: split.filter(divides), cost, rows, depth, heavy, merit }
    }
}
