//! Haar wavelet shrinkage of the rows' density, which decides the cuts and their number.
//!
//! 1. Halve the box around the rows again and again. The weight of one half less that of the other is a Haar
//!    coefficient of the density, and where the density is flat it is only noise of a known size.
//! 2. Keep the coefficients that pass the threshold, in standard errors: hard thresholding.
//! 3. A cut stays if its coefficient is kept, or one below it is. The density is flat in each box left.

use itertools::Itertools;

use crate::squash::rows::{Rows, sorted};

/// A column is chosen by its coefficients down to this many parts, since a symmetric peak has none at the top.
const PARTS: usize = 8;
/// A box is halved at most this often. That resolves any feature of a few columns, and spares the stack.
const MOST_HALVINGS: usize = 200;
/// Columns are measured in at most this many steps, which is far finer than a sample can tell.
const MOST_STEPS: f64 = (1_u64 << 40) as f64;

/// A cut, and those that are planned on either side of it.
#[derive(Debug)]
pub(super) struct Split {
    pub coordinate: usize,
    pub threshold: f64,
    /// The largest kept coefficient at or below this cut, in standard errors.
    pub strength: f64,
    pub below: Option<Box<Split>>,
    pub above: Option<Box<Split>>,
}

impl Split {
    pub fn at(coordinate: usize, threshold: f64) -> Self {
        Self { coordinate, threshold, strength: 0.0, below: None, above: None }
    }
}

/// Donoho and Johnstone's √(2 ln n), which noise hardly ever passes in any of n coefficients.
pub(super) fn universal_threshold(samples: &[Rows]) -> f64 {
    let values: usize = samples.iter().map(|rows| rows.len() * rows.width()).sum();
    (2.0 * (values.max(2) as f64).ln()).sqrt()
}

/// The cuts that survive shrinkage, if any do.
pub(super) fn shrink(rows: &Rows, threshold: f64) -> Option<Split> {
    let grids = (0..rows.width()).filter_map(|coordinate| Grid::new(rows, coordinate)).collect_vec();
    let mut extents = grids.iter().map(|grid| (0, grid.steps)).collect_vec();
    let shrinkage = Shrinkage { weights: &rows.weights, grids, threshold };
    shrinkage.split(&mut (0..rows.len()).collect_vec(), &mut extents, 0).1
}

/// A coordinate in steps of its least gap. Whole numbers are then flat if each is as common as the next.
struct Grid {
    coordinate: usize,
    low: f64,
    step: f64,
    steps: u64,
    /// For each row. NULL is at the first step, since it goes below every cut.
    positions: Vec<u64>,
}

impl Grid {
    fn new(rows: &Rows, coordinate: usize) -> Option<Self> {
        let values = sorted(rows.weighted(coordinate));
        let gaps = values.iter().tuple_windows().map(|(a, b)| b.0 - a.0).filter(|&gap| gap > 0.0);
        let least_gap = gaps.reduce(f64::min)?;
        let (low, high) = (values[0].0, values[values.len() - 1].0);
        let step = least_gap.max((high - low) / MOST_STEPS);
        let position = |value: f64| ((value - low) / step).round() as u64;
        let positions = rows.column(coordinate).map(position).collect();
        Some(Self { coordinate, low, step, steps: position(high) + 1, positions })
    }
}

/// The steps of a grid that a box covers: from the first, to before the second.
type Extent = (u64, u64);

fn halves((start, end): Extent) -> [Extent; 2] {
    let middle = start + (end - start) / 2;
    [(start, middle), (middle, end)]
}

struct Shrinkage<'a> {
    weights: &'a [f64],
    grids: Vec<Grid>,
    threshold: f64,
}

impl Shrinkage<'_> {
    /// The largest coefficient in a box, and the cuts that it keeps.
    fn split(&self, rows: &mut [usize], extents: &mut [Extent], depth: usize) -> (f64, Option<Split>) {
        // Even with all of n rows in one half, a coefficient is only √n standard errors.
        if rows.len() < 2 || (rows.len() as f64).sqrt() <= self.threshold || depth == MOST_HALVINGS {
            return (0.0, None);
        }
        let open = (0..extents.len()).filter(|&axis| extents[axis].1 - extents[axis].0 > 1);
        let tested = open.map(|axis| (axis, self.coefficients(axis, rows, extents[axis])));
        // Where no column stands out alone, their combination may: go on with the one that was cut least.
        let rank = |&(axis, [_, largest]): &(usize, [f64; 2])| match largest > self.threshold {
            true => 1.0 + largest,
            false => (extents[axis].1 - extents[axis].0) as f64 / self.grids[axis].steps as f64,
        };
        let Some((axis, [own, _])) = tested.max_by(|a, b| rank(a).total_cmp(&rank(b))) else {
            return (0.0, None);
        };

        let (grid, whole) = (&self.grids[axis], extents[axis]);
        let [lower, upper] = halves(whole);
        let middle = itertools::partition(&mut *rows, |&row| grid.positions[row] < upper.0);
        let one_sided = middle == 0 || middle == rows.len();
        let (left, right) = rows.split_at_mut(middle);
        let [(in_below, below), (in_above, above)] = [(left, lower), (right, upper)].map(|(rows, extent)| {
            extents[axis] = extent;
            self.split(rows, extents, depth + 1)
        });
        extents[axis] = whole;
        let strength = own.max(in_below).max(in_above);
        if one_sided {
            // An empty half needs no region, but the gap that it leaves is a feature.
            return (strength, below.or(above));
        }
        let split = (strength > self.threshold).then(|| Split {
            coordinate: grid.coordinate,
            threshold: grid.low + (upper.0 as f64 - 0.5) * grid.step,
            strength,
            below: below.map(Box::new),
            above: above.map(Box::new),
        });
        (strength, split)
    }

    /// Along one axis, in standard errors: the coefficient of the box's halves, and the largest of any level.
    fn coefficients(&self, axis: usize, rows: &[usize], extent: Extent) -> [f64; 2] {
        // A binary heap of extents: the halves of node n are 2n and 2n + 1.
        let mut extents = [extent; 2 * PARTS];
        (1..PARTS).for_each(|node| [extents[2 * node], extents[2 * node + 1]] = halves(extents[node]));
        let (mut weights, mut squares) = ([0.0; 2 * PARTS], [0.0; 2 * PARTS]);
        for &row in rows {
            let (position, weight) = (self.grids[axis].positions[row], self.weights[row]);
            let part = PARTS + extents[PARTS..].iter().filter(|extent| extent.1 <= position).count();
            weights[part] += weight;
            squares[part] += weight * weight;
        }
        let (mut coefficient, mut largest) = (0.0, 0.0_f64);
        for node in (1..PARTS).rev() {
            let (lower, upper) = (2 * node, 2 * node + 1);
            (weights[node], squares[node]) =
                (weights[lower] + weights[upper], squares[lower] + squares[upper]);
            let length = |node: usize| (extents[node].1 - extents[node].0) as f64;
            let share = length(lower) / length(node);
            let error = (share * (1.0 - share) * squares[node]).sqrt();
            coefficient =
                if error > 0.0 { (weights[lower] - share * weights[node]).abs() / error } else { 0.0 };
            largest = largest.max(coefficient);
        }
        [coefficient, largest]
    }
}
