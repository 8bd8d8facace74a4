//! Pseudo-points: free positions and weights with a region's basis sums, inside its range.
//!
//! 1. Start from the recombined rows, which already match.
//! 2. Join the nearest points (Ward's criterion) until as few are left as usually suffice.
//! 3. Restore the sums by Levenberg-Marquardt steps on positions and weights, holding a coordinate
//!    at its bound while the step pushes it outward.
//! 4. If that fails, join fewer. If it works, try one point less. The last match is the result, so
//!    running out of effort costs points and never accuracy.

use itertools::{Itertools, izip};

use super::recombine::Region;
use crate::squash::chart::{Chart, Space};
use crate::squash::gram::{combine_rows, solve_damped, squared_length};
use crate::squash::options::Options;
use crate::squash::rows::{Rows, mean_and_variance};
use crate::{Control, Result};

/// Sums match when each is this close, relative to the sum of its function's absolute values.
const TOLERANCE: f64 = 1e-11;
/// The mismatch allowed once the points are rounded to the columns' own units.
const ROUNDED_TOLERANCE: f64 = 5e-10;

/// The steps that one region's search usually takes.
pub(super) const USUAL_STEPS: f64 = 60.0;

/// The work of one step, for `functions` functions of `points` points in `columns` columns.
pub(super) fn step_work(functions: usize, columns: usize, points: usize) -> f64 {
    let (k, unknowns) = (functions as f64, (points * (columns + 1)) as f64);
    // The constant stands for the bookkeeping, which dominates small systems.
    k * k * (unknowns + k / 3.0) + 40.0 * k * unknowns + 2e4
}

/// The fewest points found that match the finished `region`, within about `work` multiplications. An
/// attempt at one point less than the best so far may fail `retries` times.
pub(super) fn matching(
    space: &Space,
    region: &Region,
    work: f64,
    retries: usize,
    control: &Control,
) -> Result<Rows> {
    if region.rows.len() <= 1 {
        return Ok(region.rows.clone());
    }
    let mut problem = Problem::new(space, region, work, control)?;
    let columns = problem.chart.axes.len();
    let fewest = space.basis.fewest_points(columns, space.order);
    // Fewer rows than functions mean dependent functions, which need fewer points too.
    let by_rank = region.rows.len().div_ceil(2);
    let mut goal = space.basis.usual_points(columns, space.order).min(by_rank.max(fewest));
    let mut best = (problem.start(), region.rows.clone());
    let mut failures = 0;
    while problem.work > 0.0 && best.1.len() > 1 {
        goal = goal.min(best.1.len() - 1);
        let last_step = goal + 1 == best.1.len();
        let mut points = best.0.clone();
        problem.join(&mut points, goal, failures);
        let matched = problem.descend(&mut points, None)?;
        if let Some(rows) = matched.then(|| problem.checked_rows(&points)).flatten() {
            (best, failures) = ((points, rows), 0);
            if retries == 0 {
                break;
            }
        } else if !last_step {
            goal += (goal / 6).max(1);
        } else if failures + 1 >= retries || goal < fewest {
            break;
        } else {
            failures += 1;
        }
    }
    Ok(best.1)
}

/// The `count` points whose sums are closest to those of the finished `region`, by the options' weight for
/// each degree.
pub(super) fn closest(
    space: &Space,
    options: &Options,
    region: &Region,
    count: usize,
    work: f64,
    control: &Control,
) -> Result<Rows> {
    let mut problem = Problem::new(space, region, work, control)?;
    let mut points = problem.start();
    problem.join(&mut points, count, 0);
    let degrees = problem.chart.functions.degrees.clone();
    let graded = degrees.iter().map(|&degree| options.weight_of_degree(degree).sqrt()).collect_vec();
    problem.descend(&mut points, Some(&graded))?;
    if options.moment_weights.is_none() {
        // Any number of points can have the right means, so finish with those.
        problem.work = work;
        let means = degrees.iter().map(|&degree| f64::from(degree <= 1)).collect_vec();
        problem.descend(&mut points, Some(&means))?;
    }
    Ok(problem.rows(&points))
}

#[derive(Debug, Clone)]
struct Points {
    /// They add up to about 1.
    weights: Vec<f64>,
    coordinates: Vec<Vec<f64>>,
}

struct Problem<'a> {
    region: &'a Region,
    chart: Chart<'a>,
    targets: Vec<f64>,
    /// For each function, the inverse of its mean absolute value.
    scales: Vec<f64>,
    /// For each axis, its standard deviation and its bounds.
    deviations: Vec<f64>,
    bounds: Vec<(f64, f64)>,
    work: f64,
    control: &'a Control,
}

impl<'a> Problem<'a> {
    fn new(space: &'a Space, region: &'a Region, work: f64, control: &'a Control) -> Result<Self> {
        let chart = Chart::new(space, &region.rows);
        let _memory = control.hold(chart.bytes_of_values(region.rows.len()))?;
        let total = region.rows.total_weight();
        let weights = region.rows.weights.iter().map(|weight| weight / total).collect_vec();
        let deviation =
            |values: &Vec<f64>| mean_and_variance(izip!(values, &weights).map(|(&v, &w)| (v, w))).1.sqrt();
        let deviations = chart.coordinates.iter().map(deviation).collect_vec();
        let values = chart.values(chart.coordinates.clone(), weights.len());
        let targets = combine_rows(&values, &weights);
        // A product of columns that are never off centre together has no size of its own.
        let typical = chart.sums(deviations.iter().map(|&deviation| vec![deviation]).collect(), &[1.0]);
        let sizes = combine_rows(&values.iter().map(|value| value.abs()).collect_vec(), &weights);
        let scales = izip!(sizes, typical).map(|(size, typical)| size.max(typical).recip()).collect();
        let ranges = chart.axes.iter().map(|axis| (axis, region.ranges[axis.column]));
        let bounds = ranges.map(|(axis, r)| (axis.coordinate(r.low), axis.coordinate(r.high))).collect();
        Ok(Self { region, chart, targets, scales, deviations, bounds, work, control })
    }

    fn start(&self) -> Points {
        let total = self.region.rows.total_weight();
        let weights = self.region.rows.weights.iter().map(|weight| weight / total).collect();
        Points { weights, coordinates: self.chart.coordinates.clone() }
    }

    /// Replaces pairs by their centres of mass until `count` points are left. The last pair is the
    /// best but `skip`, which gives a retry another start.
    fn join(&self, points: &mut Points, count: usize, skip: usize) {
        let cost = |points: &Points, a: usize, b: usize| {
            let gaps = izip!(&points.coordinates, &self.deviations).map(|(x, d)| ((x[a] - x[b]) / d).powi(2));
            let (v, w) = (points.weights[a], points.weights[b]);
            v * w / (v + w) * gaps.sum::<f64>()
        };
        let nearest = |points: &Points, a: usize| {
            let others = (0..points.weights.len()).filter(|&b| b != a).map(|b| (cost(points, a, b), b));
            others.min_by(|x, y| x.0.total_cmp(&y.0)).unwrap_or((0.0, a))
        };
        let mut partners = (0..points.weights.len()).map(|a| nearest(points, a)).collect_vec();
        while partners.len() > count {
            let skip = if partners.len() == count + 1 { skip.min(count) } else { 0 };
            let mut by_cost = (0..partners.len()).collect_vec();
            let first =
                *by_cost.select_nth_unstable_by(skip, |&a, &b| partners[a].0.total_cmp(&partners[b].0)).1;
            let (a, b) = (first.min(partners[first].1), first.max(partners[first].1));
            let share = points.weights[b] / (points.weights[a] + points.weights[b]);
            for x in &mut points.coordinates {
                x[a] += share * (x[b] - x[a]);
                x.swap_remove(b);
            }
            points.weights[a] += points.weights[b];
            points.weights.swap_remove(b);
            partners.swap_remove(b);
            let moved = partners.len();
            for (point, partner) in partners.iter_mut().enumerate() {
                if point == a || partner.1 == a || partner.1 == b {
                    *partner = nearest(points, point);
                } else if partner.1 == moved {
                    partner.1 = b;
                }
            }
        }
    }

    fn residuals(&self, points: &Points, scales: &[f64]) -> Vec<f64> {
        let sums = self.chart.sums(points.coordinates.clone(), &points.weights);
        izip!(&self.targets, sums, scales).map(|(target, sum, scale)| (target - sum) * scale).collect()
    }

    /// The derivatives of the scaled sums: a row per function, with a block of columns for the weights
    /// and one for each axis. A unit step changes a weight w by √w, or a coordinate by its deviation
    /// over √w, so that the shortest step moves the least mass.
    fn jacobian(&self, points: &Points, scales: &[f64]) -> Vec<f64> {
        let (functions, count) = (&self.chart.functions, points.weights.len());
        let width = count * (self.chart.axes.len() + 1);
        let variables = self.chart.variables(points.coordinates.clone());
        let tiled = variables.iter().map(|variable| variable.repeat(width / count)).collect_vec();
        let slopes = (0..variables.len()).map(|v| self.chart.derivative(&variables, v, count)).collect_vec();
        // The products that are parents are functions too, under the same number.
        let mut rows = vec![0.0; functions.len() * width];
        izip!(&mut rows, &points.weights).for_each(|(entry, weight)| *entry = weight.sqrt());
        for product in &functions.products {
            let (earlier, later) = rows.split_at_mut(product.function * width);
            let (parent, row) = (&earlier[product.parent * width..][..width], &mut later[..width]);
            izip!(&mut *row, parent, &tiled[product.variable]).for_each(|(entry, a, b)| *entry += a * b);
            let (axis, slopes) = &slopes[product.variable];
            for (entry, value, slope) in izip!(&mut row[(axis + 1) * count..], parent, slopes) {
                *entry += value * slope * self.deviations[*axis];
            }
        }
        for (row, scale) in rows.chunks_exact_mut(width).zip(scales) {
            row.iter_mut().for_each(|entry| *entry *= scale);
        }
        rows
    }

    /// The unknowns that `step` would push through a bound that they are on.
    fn blocked(&self, points: &Points, step: &[f64]) -> Vec<usize> {
        let count = points.weights.len();
        let bounded =
            izip!(&points.coordinates, &self.bounds).flat_map(|(x, b)| x.iter().map(move |x| (x, b)));
        let outward = |&(unknown, (&x, &(low, high))): &(usize, _)| {
            (x <= low && step[unknown] < 0.0) || (x >= high && step[unknown] > 0.0)
        };
        (count..).zip(bounded).filter(outward).map(|(unknown, _)| unknown).collect()
    }

    fn moved(&self, points: &Points, step: &[f64]) -> Points {
        let mut moved = points.clone();
        let mut steps = step.chunks_exact(points.weights.len());
        for (weight, step) in izip!(&mut moved.weights, steps.next().unwrap_or_default()) {
            // A weight stays positive by losing at most nine tenths in a step.
            *weight = (*weight + step * weight.sqrt()).max(*weight / 10.0);
        }
        for (x, steps, deviation, bounds) in
            izip!(&mut moved.coordinates, steps, &self.deviations, &self.bounds)
        {
            for (x, step, weight) in izip!(x, steps, &points.weights) {
                *x = (*x + step * deviation / weight.sqrt()).clamp(bounds.0, bounds.1);
            }
        }
        moved
    }

    /// Moves `points` until their sums match, which it reports, or stop improving. With `priorities`
    /// for the functions, the least error is wanted even if it is not zero.
    fn descend(&mut self, points: &mut Points, priorities: Option<&[f64]>) -> Result<bool> {
        // Every `WINDOW` steps, the squared error must have shrunk by the factor `progress`.
        const WINDOW: usize = 8;
        let (scales, progress) = match priorities {
            Some(priorities) => (izip!(&self.scales, priorities).map(|(s, p)| s * p).collect(), 0.999),
            None => (self.scales.clone(), 0.5),
        };
        let work = step_work(scales.len(), self.chart.axes.len(), points.weights.len());
        // The Jacobian, its Gram matrix, and the factor of that.
        let unknowns = points.weights.len() * (self.chart.axes.len() + 1);
        let _memory = self.control.hold(scales.len() * (unknowns + 2 * scales.len()) * size_of::<f64>())?;
        let mut residuals = self.residuals(points, &scales);
        let mut multipliers = residuals.clone();
        let (mut caution, mut earlier_error) = (0.1, f64::INFINITY);
        for steps in 0.. {
            let error = squared_length(&residuals);
            if residuals.iter().all(|residual| residual.abs() <= TOLERANCE) {
                return Ok(true);
            }
            if steps % WINDOW == 0 {
                if !error.is_finite() || error > progress * earlier_error || self.work <= 0.0 {
                    break;
                }
                earlier_error = error;
                self.control.advance((1.0 - self.control.done()) * WINDOW as f64 / USUAL_STEPS);
            }
            let mut jacobian = self.jacobian(points, &scales);
            let mut step = combine_rows(&jacobian, &multipliers);
            for attempt in 0..3 {
                let blocked = self.blocked(points, &step);
                if attempt > 0 && blocked.is_empty() {
                    break;
                }
                for row in jacobian.chunks_exact_mut(step.len()) {
                    blocked.iter().for_each(|&unknown| row[unknown] = 0.0);
                }
                self.control.check()?;
                self.work -= work;
                let Some(solved) = solve_damped(&jacobian, caution * error.sqrt(), &residuals) else { break };
                step = combine_rows(&jacobian, &solved);
                multipliers = solved;
            }
            let moved = self.moved(points, &step);
            let moved_residuals = self.residuals(&moved, &scales);
            if squared_length(&moved_residuals) < error {
                (*points, residuals) = (moved, moved_residuals);
                caution /= 3.0;
            } else {
                caution *= 6.0;
            }
        }
        Ok(false)
    }

    fn rows(&self, points: &Points) -> Rows {
        let mut rows = Rows::new(self.region.rows.width());
        for (point, &weight) in points.weights.iter().enumerate() {
            let mut row = self.region.rows.row(0).to_vec();
            for (axis, x, &(low, high)) in izip!(&self.chart.axes, &points.coordinates, &self.bounds) {
                let range = self.region.ranges[axis.column];
                row[axis.column] = match x[point] {
                    x if x <= low => range.low,
                    x if x >= high => range.high,
                    x => axis.value(x).clamp(range.low, range.high),
                };
            }
            rows.push(row, weight);
        }
        rows.scale_to(self.region.rows.total_weight());
        rows
    }

    /// The points as rows, unless the columns' units are too coarse to hold them, as when a column's
    /// spread is a billionth of its mean.
    fn checked_rows(&self, points: &Points) -> Option<Rows> {
        let rows = self.rows(points);
        let axes = self.chart.axes.iter();
        let coordinates =
            axes.map(|axis| rows.column(axis.column).map(|v| axis.coordinate(v)).collect()).collect();
        let rounded = Points { weights: points.weights.clone(), coordinates };
        let close = self.residuals(&rounded, &self.scales).iter().all(|r| r.abs() <= ROUNDED_TOLERANCE);
        (close && rows.weights.iter().all(|&weight| weight > 0.0)).then_some(rows)
    }
}
