//! Cuts strata into regions, by binary trees grown on the sample.
//!
//! A scheme is a choice of coordinates and a rule for the next cut. Cuts are made in order of merit
//! until the regions need all the points there are, so undoing the last cuts gives the best smaller set.

use std::borrow::Cow;
use std::collections::BinaryHeap;

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::pilot::Pilot;
use super::rows::{Rows, Standard, mean_and_variance, standard};
use super::transform::Map;
use crate::{Control, Result};

/// The standard deviations of a likelihood coordinate that count as one unit of log-odds. With fewer, the
/// few rows that a sharp boundary misclassifies would draw all the cuts.
const LIKELIHOOD_DEVIATIONS: f64 = 10.0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Regions {
    /// Cut where the moments leave the most unsaid: a wide, full region, at its mean.
    #[default]
    Adaptive,
    /// Cut the columns in turn at their medians.
    Rectangles,
    /// Shells around a stratum's centre, cut by the column in which a row lies farthest out.
    Spheres,
    None,
}

/// The coordinates that trees cut.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum View {
    /// The columns, and the log-odds of some two-valued strata columns. Any model that relates such a
    /// column to the others bends at its boundary, however sharp and oblique that is.
    Columns(Vec<Pilot>),
    /// Distance from the centre, and direction. Holds each stratum's standard for each column.
    Spheres(Vec<Vec<Standard>>),
    Likelihood(Pilot),
}

impl View {
    /// The coordinates of rows, whose continuous columns come first in `columns`.
    pub fn coordinates<'a>(
        &self,
        maps: &[Map],
        columns: &[&'a [f64]],
        strata: &[usize],
    ) -> Vec<Cow<'a, [f64]>> {
        let mapped = izip!(maps, columns).map(|(map, &column)| match map {
            Map::Identity => Cow::Borrowed(column),
            _ => column.iter().map(|&value| map.apply(value)).collect(),
        });
        match self {
            Self::Columns(pilots) => mapped
                .chain(pilots.iter().map(|pilot| pilot.boundary(columns, strata.len()).into()))
                .collect(),
            Self::Spheres(standards) => {
                let [mut radii, mut farthest, mut directions] = [(); 3].map(|()| vec![0.0; strata.len()]);
                for (column, values) in mapped.enumerate() {
                    for (row, &value) in values.iter().enumerate() {
                        let z = standards[strata[row]][column].score(value);
                        radii[row] += z * z;
                        if z.abs() > farthest[row] {
                            (farthest[row], directions[row]) = (z.abs(), ((column + 1) as f64).copysign(z));
                        }
                    }
                }
                vec![radii.into(), directions.into()]
            }
            Self::Likelihood(pilot) => {
                pilot.likelihood(columns, strata).into_iter().map(Cow::Owned).collect()
            }
        }
    }

    /// The length that counts as 1 along each coordinate of `samples`.
    pub fn units(&self, samples: &[Rows]) -> Vec<f64> {
        let width = samples[0].width();
        // Log-odds stay as they are: a weak boundary deserves few cuts.
        let (log_odds, deviations) = match self {
            Self::Columns(pilots) => (pilots.len(), 1.0),
            Self::Spheres(_) => (0, 1.0),
            Self::Likelihood(pilot) => (usize::from(pilot.has_boundary()), LIKELIHOOD_DEVIATIONS),
        };
        let pooled = |c| standard(samples.iter().flat_map(|rows| rows.weighted(c))).deviation;
        (0..width - log_odds).map(|c| deviations * pooled(c)).pad_using(width, |_| 1.0).collect()
    }
}

/// Rows above `threshold` go to node `left + 1`, and others to `left`. A leaf leads to itself.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Node {
    coordinate: u32,
    left: u32,
    threshold: f64,
}

/// A tree for each stratum. Node `s` is the root of stratum `s`, and each cut adds the next two nodes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Forest {
    nodes: Vec<Node>,
    /// The node that each cut divided.
    pub cuts: Vec<usize>,
}

impl Forest {
    pub fn new(strata: usize) -> Self {
        Self { nodes: (0..strata).map(Self::leaf).collect(), cuts: Vec::new() }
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

    /// The stratum of each node.
    pub fn strata(&self) -> Vec<usize> {
        let mut strata = Vec::from_iter(0..self.len() - 2 * self.cuts.len());
        self.cuts.iter().for_each(|&parent| strata.extend([strata[parent]; 2]));
        strata
    }

    /// Moves each row from its stratum's root down to its leaf.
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

/// The points that a region takes, given its sample rows and the coordinates that vary among them.
pub(super) type Cost<'a> = &'a dyn Fn(usize, &[usize]) -> usize;

/// Grows trees on `samples`, which hold coordinates, until the leaves cost `budget` or number `most`.
pub(super) fn grow(
    scheme: Regions,
    samples: Vec<Rows>,
    units: &[f64],
    cost: Cost,
    (budget, most): (usize, usize),
    control: &Control,
) -> Result<Forest> {
    let mut forest = Forest::new(samples.len());
    let leaf = |rows, depth| Leaf::new(scheme, rows, depth, units, cost);
    let mut leaves = samples.into_iter().map(|rows| leaf(rows, 0)).collect_vec();
    let mut total: usize = leaves.iter().map(|leaf| leaf.cost).sum();
    // The bits of floats that are not negative sort as the floats do.
    let entry = |node: usize, leaf: &Leaf| (leaf.merit.to_bits(), std::cmp::Reverse(node));
    let mut queue: BinaryHeap<_> = leaves.iter().enumerate().map(|(node, leaf)| entry(node, leaf)).collect();
    while total < budget && forest.len() - forest.cuts.len() < most {
        control.check()?;
        let Some((_, std::cmp::Reverse(node))) = queue.pop() else { break };
        let Some((coordinate, threshold)) = leaves[node].cut else { continue };
        let rows = std::mem::take(&mut leaves[node].rows);
        forest.nodes[node] = Node { coordinate: coordinate as u32, left: forest.len() as u32, threshold };
        forest.cuts.push(node);
        total -= leaves[node].cost;
        for above in [false, true] {
            let side = rows.column(coordinate).positions(|value| (value > threshold) == above);
            let child = leaf(rows.select(side), leaves[node].depth + 1);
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
    merit: f64,
    /// A coordinate and a threshold with sample rows on both sides.
    cut: Option<(usize, f64)>,
}

impl Leaf {
    fn new(scheme: Regions, rows: Rows, depth: usize, units: &[f64], cost: Cost) -> Self {
        let spreads = (0..rows.width()).map(|c| mean_and_variance(rows.weighted(c))).collect_vec();
        let variances = izip!(&spreads, units).map(|(spread, d)| spread.1 / (d * d)).collect_vec();
        let varying = variances.iter().positions(|&variance| variance > 0.0).collect_vec();
        let (merit, cut) = if varying.is_empty() {
            (0.0, None)
        } else if scheme == Regions::Adaptive {
            let widest = variances.iter().position_max_by(|a, b| a.total_cmp(b));
            // The error of a series grows with a high power of the width, so width counts more than rows.
            (rows.total_weight() * variances.iter().sum::<f64>().powf(1.5), widest.map(|c| (c, spreads[c].0)))
        } else {
            let coordinate = varying[depth % varying.len()];
            let mut values = rows.column(coordinate).collect_vec();
            let median = *values.select_nth_unstable_by((rows.len() - 1) / 2, f64::total_cmp).1;
            // With ties, the median may be the greatest value.
            let threshold =
                if values.iter().any(|&value| value > median) { median } else { median.next_down() };
            (rows.total_weight(), Some((coordinate, threshold)))
        };
        let cut = cut.filter(|&(c, threshold)| !rows.column(c).map(|value| value > threshold).all_equal());
        Self { cost: cost(rows.len(), &varying), rows, depth, merit, cut }
    }
}
