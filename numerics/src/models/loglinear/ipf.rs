//! Fits a component that has no closed form.
//!
//! 1. Weights: iterative proportional fitting scales each term's factor in turn to meet its margin.
//! 2. Sums: backfitting shifts each term's additive effects in turn to meet its margin of sums.
//! 3. After either, the one-way margins and the separators alone are met to full precision, so that
//!    totals are right and components agree with each other however early the first stage stopped.
//!
//! A sweep's *deviation* is the total by which it had to move margins, as a share of their size. It
//! bounds the total error of each margin after the sweep.

use std::ops::{AddAssign, Mul, Range};

use itertools::{Itertools, izip};

use super::factor::Factor;
use super::network::{Network, Value};
use crate::base::anderson::{Convergence, iterate};
use crate::table::{Dims, GroupIds};
use crate::{Control, Result};

/// The deviation that counts as full precision: well above rounding, well below what tests can see.
const PRECISE: f64 = 1e-11;
/// The default tolerance: over all margins together, one fact in 10,000 is out of place.
const TOLERANCE: f64 = 1e-4;
const MAX_SWEEPS: usize = 10_000;
/// By default, sweeps stop after this much work (about a minute's), but not before `MIN_SWEEPS`.
const MAX_WORK: usize = 20_000_000_000;
const MIN_SWEEPS: usize = 100;
/// By default, a fit goes on from its tolerance to full precision while it has cost less than this.
const CHEAP_WORK: usize = 150_000_000;
/// The deviation at which the third stage stops.
const SETTLED: f64 = 1e-9;

/// When to stop; `None` takes the default.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stop {
    pub tolerance: Option<f64>,
    pub max_sweeps: Option<usize>,
    /// Whether there is a third stage.
    pub settle: bool,
}

pub(crate) struct Solution {
    /// For each term, a value for each row of its margin.
    pub factors: Vec<Vec<f64>>,
    pub converged: bool,
    pub work: usize,
}

/// For each term, the groupings of its rows whose totals are to be met.
type Targets = Vec<Vec<GroupIds>>;

pub(crate) struct Ipf<'a> {
    margins: &'a [Factor<'a>],
    network: Network,
    /// Where each term's rows lie among the unknowns.
    ranges: Vec<Range<usize>>,
    whole: Targets,
    essential: Targets,
    control: &'a Control,
}

impl<'a> Ipf<'a> {
    /// `essential` lists the sets of dimensions, each inside a term, of the third stage.
    pub fn new(margins: &'a [Factor], network: Network, essential: &[Dims], control: &'a Control) -> Self {
        let ends = margins.iter().scan(0, |end, margin| {
            *end += margin.len();
            Some(*end - margin.len()..*end)
        });
        let rows =
            |margin: &Factor| GroupIds { of_row: (0..margin.len() as u32).collect(), bound: margin.len() };
        let whole = margins.iter().map(|margin| vec![rows(margin)]).collect();
        let essential = targets(margins, essential.iter().copied());
        Self { margins, network, ranges: ends.collect(), whole, essential, control }
    }

    /// Takes the last of the margins for a starting table: a factor that stays as it is.
    pub fn with_start(mut self) -> Self {
        self.whole.last_mut().into_iter().for_each(Vec::clear);
        self
    }

    /// Factors whose product has the margins of a weight lane.
    pub fn weights(&self, lane: usize, stop: Stop) -> Result<Solution> {
        let observed = self.stacked(lane);
        let total: f64 = self.margins[0].lanes[lane].iter().sum();
        let factors = |logs: &[f64]| {
            self.split(izip!(logs, &observed).map(|(log, &x)| if x > 0.0 { log.exp() } else { 0.0 }))
        };
        let sweep = |logs: &mut [f64], targets: &Targets| {
            let mut deviation = 0.0;
            self.network.sweep(factors(logs), self.control, &mut |term, up, down| {
                for keys in &targets[term] {
                    let fitted = keys.sum(&izip!(&*up, down).map(|(up, down)| up * down).collect_vec());
                    let wanted = keys.sum(&self.margins[term].lanes[lane]);
                    deviation += izip!(&fitted, &wanted).map(|(f, w)| (f - w).abs()).sum::<f64>() / total;
                    let rows = izip!(&mut *up, &mut logs[self.ranges[term].clone()], &keys.of_row);
                    for (up, log, &key) in rows.filter(|(up, ..)| **up != 0.0) {
                        *up *= wanted[key as usize] / fitted[key as usize];
                        *log = up.ln();
                    }
                }
            })?;
            // The log-likelihood, up to a constant: every sweep leaves the same total.
            Ok(Convergence { deviation, objective: izip!(&*logs, &observed).map(|(log, x)| log * x).sum() })
        };
        let mut logs = self.independence(lane, total);
        for (range, _) in izip!(&self.ranges, &self.whole).filter(|(_, targets)| targets.is_empty()) {
            range.clone().for_each(|row| logs[row] = observed[row].ln());
        }
        self.solve(logs, &observed, stop, sweep, factors)
    }

    /// The sum lanes that go with fitted `weights`, so that their product has the margins of `lane`.
    pub fn sums(
        &self,
        lane: usize,
        weight_lane: usize,
        weights: &[Vec<f64>],
        stop: Stop,
    ) -> Result<Solution> {
        let sizes = self.margins.iter().map(|margin| margin.lanes[lane].iter().map(|x| x.abs()).sum());
        let size = sizes.fold(f64::MIN_POSITIVE, f64::max);
        let weights = weights.concat();
        let sweep = |means: &mut [f64], targets: &Targets| {
            let mut deviation = 0.0;
            let factors =
                izip!(&weights, &*means).map(|(&weight, mean)| Summed { weight, sum: weight * mean });
            self.network.sweep(self.split(factors), self.control, &mut |term, up, down| {
                for keys in &targets[term] {
                    let rows = izip!(&*up, down, &*self.margins[term].lanes[lane]);
                    let (weights, errors): (Vec<_>, Vec<_>) =
                        rows.map(|(&up, &down, x)| ((up * down).weight, x - (up * down).sum)).unzip();
                    let (weights, errors) = (keys.sum(&weights), keys.sum(&errors));
                    deviation += errors.iter().map(|error| error.abs()).sum::<f64>() / size;
                    let rows = izip!(&mut *up, &mut means[self.ranges[term].clone()], &keys.of_row);
                    for (up, mean, &key) in rows.filter(|(.., key)| weights[**key as usize] > 0.0) {
                        *mean += errors[key as usize] / weights[key as usize];
                        up.sum = up.weight * *mean;
                    }
                }
            })?;
            Ok(Convergence { deviation, objective: 0.0 })
        };
        let factors = |means: &[f64]| self.split(izip!(&weights, means).map(|(weight, mean)| weight * mean));
        self.solve(vec![0.0; weights.len()], &self.stacked(weight_lane), stop, sweep, factors)
    }

    fn solve(
        &self,
        mut x: Vec<f64>,
        importance: &[f64],
        stop: Stop,
        sweep: impl Fn(&mut [f64], &Targets) -> Result<Convergence>,
        factors: impl Fn(&[f64]) -> Vec<Vec<f64>>,
    ) -> Result<Solution> {
        if importance.iter().all(|&weight| weight == 0.0) {
            return Ok(Solution { factors: factors(&x), converged: true, work: 0 });
        }
        // In units of about a nanosecond: three passes over the pairs, and the upkeep of the unknowns.
        let sweep_work = 3 * self.network.pairs + 40 * x.len() + 1000 * self.margins.len();
        let default_sweeps = (MAX_WORK / sweep_work).clamp(MIN_SWEEPS, MAX_SWEEPS);
        let tolerance = stop.tolerance.unwrap_or(TOLERANCE);
        let max_sweeps = stop.max_sweeps.unwrap_or(default_sweeps);
        let lane = self.control.part(1.0 / self.margins[0].lanes.len() as f64);
        let done = |sweeps: usize, deviation: f64| {
            // The deviation falls about geometrically. The last fifth is for the third stage.
            let reached = (deviation.ln() / tolerance.ln()).max(sweeps as f64 / max_sweeps as f64);
            lane.advance(0.8 * reached.min(1.0) - lane.done());
            let refine = stop.tolerance.is_none() && sweeps * sweep_work < CHEAP_WORK;
            deviation <= if refine { PRECISE } else { tolerance } || sweeps >= max_sweeps
        };
        let (mut sweeps, deviation) = iterate(&mut x, importance, &done, &mut |x| sweep(x, &self.whole))?;
        if stop.settle && deviation > SETTLED && self.essential.iter().any(|targets| !targets.is_empty()) {
            let done = |sweeps: usize, deviation: f64| deviation <= SETTLED || sweeps >= default_sweeps;
            sweeps += iterate(&mut x, importance, &done, &mut |x| sweep(x, &self.essential))?.0;
        }
        Ok(Solution { factors: factors(&x), converged: deviation <= tolerance, work: sweeps * sweep_work })
    }

    /// The logarithms of factors that make all dimensions independent. No product of them overflows.
    fn independence(&self, lane: usize, total: f64) -> Vec<f64> {
        let dims = Dims::union(self.margins.iter().map(|margin| margin.dims));
        let mut logs = vec![];
        for (margin, one_way) in izip!(self.margins, targets(self.margins, dims.iter().map(Dims::one))) {
            let start = logs.len();
            logs.resize(start + margin.len(), if start == 0 && total > 0.0 { total.ln() } else { 0.0 });
            for keys in one_way {
                let log_share = |x: f64| if x > 0.0 { (x / total).ln() } else { 0.0 };
                let shares = keys.sum(&margin.lanes[lane]).into_iter().map(log_share).collect_vec();
                izip!(&mut logs[start..], keys.of_row).for_each(|(log, key)| *log += shares[key as usize]);
            }
        }
        logs
    }

    fn stacked(&self, lane: usize) -> Vec<f64> {
        self.margins.iter().flat_map(|margin| margin.lanes[lane].iter().copied()).collect()
    }

    fn split<V>(&self, mut values: impl Iterator<Item = V>) -> Vec<Vec<V>> {
        self.ranges.iter().map(|range| values.by_ref().take(range.len()).collect()).collect()
    }
}

/// Gives each set of dimensions to the first term that holds it, if any does.
fn targets(margins: &[Factor], sets: impl Iterator<Item = Dims>) -> Targets {
    let mut targets: Targets = margins.iter().map(|_| vec![]).collect();
    for set in sets {
        if let Some(term) = margins.iter().position(|margin| margin.dims.covers(set)) {
            targets[term].push(margins[term].keys(set));
        }
    }
    targets
}

/// A weight, and the sum of a measure over it.
#[derive(Debug, Clone, Copy, Default)]
struct Summed {
    weight: f64,
    sum: f64,
}

impl Value for Summed {
    const ONE: Self = Self { weight: 1.0, sum: 0.0 };
}

impl Mul for Summed {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        Self { weight: self.weight * other.weight, sum: self.sum * other.weight + self.weight * other.sum }
    }
}

impl AddAssign for Summed {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.sum += other.sum;
    }
}
