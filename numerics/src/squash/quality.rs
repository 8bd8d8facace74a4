//! How far a small weighted table is from a large one, in its moments and its tails.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::basis::{Basis, Functions};
use super::rows::{Batch, Standard, standard};
use crate::base::simd::add_all;

/// The quantiles that are compared.
pub const TAILS: [f64; 4] = [0.001, 0.01, 0.99, 0.999];
/// Bins are only needed near the tails' quantiles; a sample's may be off by this share of the rows.
const TAIL_SHARE: f64 = 0.02;

/// What to measure in a table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Yardstick {
    order: usize,
    standards: Vec<Standard>,
    bins: Vec<Bins>,
}

/// The bins of one column.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Bins {
    /// Their upper edges, at least one: the values in a sample's tails.
    edges: Vec<f64>,
    /// The bin between the tails, which takes nearly all values.
    middle: usize,
}

impl Bins {
    fn new(values: &[f64], weights: &[f64]) -> Self {
        let values = sorted(values, weights);
        let (Some(low), Some(high)) = (quantile(&values, TAIL_SHARE), quantile(&values, 1.0 - TAIL_SHARE))
        else {
            return Self { edges: vec![0.0], middle: 0 };
        };
        let edges =
            values.iter().map(|&(value, _)| value).filter(|&v| v <= low || v >= high).dedup().collect_vec();
        Self { middle: edges.partition_point(|&edge| edge < high), edges }
    }

    fn add(&self, totals: &mut [f64], values: &[f64], weights: &[f64]) {
        let low = self.edges[..self.middle].last().copied().unwrap_or(f64::NEG_INFINITY);
        let (high, mut between) = (self.edges[self.middle], 0.0);
        for (value, weight) in weighted(values, weights) {
            if low < value && value <= high {
                between += weight;
            } else {
                totals[self.edges.partition_point(|&edge| edge < value).min(self.edges.len() - 1)] += weight;
            }
        }
        totals[self.middle] += between;
    }
}

/// The measurements of a table. NULL adds to no sum and no bin.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tally {
    weight: f64,
    /// The sums of the standardized monomials.
    moments: Vec<f64>,
    /// For each column, the sums of its standardized values and of their squares.
    powers: Vec<[f64; 2]>,
    bins: Vec<Vec<f64>>,
}

/// Errors in standard deviations.
#[derive(Debug, Clone, PartialEq)]
pub struct Errors {
    /// The largest among the moments of each degree, from 1.
    pub moments: Vec<f64>,
    /// For each column, at each of [`TAILS`].
    pub quantiles: Vec<[Option<f64>; TAILS.len()]>,
}

impl Yardstick {
    /// From a random `sample` of the large table.
    pub fn new(sample: &Batch, order: usize) -> Self {
        let bins = sample.columns.iter().map(|column| Bins::new(column, sample.weights));
        let standards = sample.columns.iter().map(|column| standard(weighted(column, sample.weights)));
        Self { order, standards: standards.collect(), bins: bins.collect() }
    }

    /// Replaces the sample's means and deviations by those of the table that `tally` measured.
    pub fn calibrate(&mut self, tally: &Tally) {
        for (standard, [sum, squares], bins) in izip!(&mut self.standards, &tally.powers, &tally.bins) {
            let weight: f64 = bins.iter().sum();
            let variance = squares / weight - (sum / weight).powi(2);
            if variance > 0.0 {
                standard.mean += standard.deviation * sum / weight;
                standard.deviation *= variance.sqrt();
            }
        }
    }

    fn functions(&self) -> Functions {
        Functions::new(Basis::Taylor, &Vec::from_iter(0..self.standards.len()), self.order)
    }

    pub fn empty_tally(&self) -> Tally {
        Tally {
            weight: 0.0,
            moments: vec![0.0; self.functions().len()],
            powers: vec![[0.0; 2]; self.bins.len()],
            bins: self.bins.iter().map(|bins| vec![0.0; bins.edges.len()]).collect(),
        }
    }

    pub fn add(&self, tally: &mut Tally, batch: &Batch) {
        tally.weight += batch.weights.iter().sum::<f64>();
        let standardize = |(column, standard): (&&[f64], &Standard)| {
            column.iter().map(|&value| standard.score(value)).collect_vec()
        };
        let scores = izip!(&batch.columns, &self.standards).map(standardize).collect_vec();
        for (scores, powers) in izip!(&scores, &mut tally.powers) {
            let add = |[sum, squares]: [f64; 2], (score, weight): (&f64, &f64)| {
                [sum + weight * score, squares + weight * score * score]
            };
            *powers = izip!(scores, batch.weights).fold(*powers, add);
        }
        add_all(&mut tally.moments, &self.functions().sums(scores, batch.weights));
        for (column, bins, totals) in izip!(&batch.columns, &self.bins, &mut tally.bins) {
            bins.add(totals, column, batch.weights);
        }
    }

    /// The errors of `small`, given the tally of the large table.
    pub fn errors(&self, large: &Tally, small: &Batch) -> Errors {
        let mut tally = self.empty_tally();
        self.add(&mut tally, small);
        let mut moments = vec![0.0_f64; self.order + 1];
        for (&degree, exact, found) in izip!(&self.functions().degrees, &large.moments, &tally.moments) {
            moments[degree] = moments[degree].max((exact / large.weight - found / tally.weight).abs());
        }
        let tails = |(column, bins, totals, standard): (&&[f64], &Bins, &Vec<f64>, &Standard)| {
            let (exact, found) = (weighted(&bins.edges, totals).collect_vec(), sorted(column, small.weights));
            TAILS.map(|share| {
                Some((quantile(&found, share)? - quantile(&exact, share)?).abs() / standard.deviation)
            })
        };
        let quantiles = izip!(&small.columns, &self.bins, &large.bins, &self.standards).map(tails).collect();
        Errors { moments: moments.split_off(1), quantiles }
    }
}

impl Tally {
    pub fn merge(&mut self, other: &Self) {
        self.weight += other.weight;
        add_all(&mut self.moments, &other.moments);
        add_all(self.powers.as_flattened_mut(), other.powers.as_flattened());
        izip!(&mut self.bins, &other.bins).for_each(|(bins, more)| add_all(bins, more));
    }
}

fn weighted<'a>(values: &'a [f64], weights: &'a [f64]) -> impl Iterator<Item = (f64, f64)> + 'a {
    izip!(values, weights).filter(|(value, _)| !value.is_nan()).map(|(&value, &weight)| (value, weight))
}

fn sorted(values: &[f64], weights: &[f64]) -> Vec<(f64, f64)> {
    weighted(values, weights).sorted_unstable_by(|a, b| a.0.total_cmp(&b.0)).collect()
}

/// The first of the ascending `values` at which their weights add up to `share` of the total.
fn quantile(values: &[(f64, f64)], share: f64) -> Option<f64> {
    // The slack keeps rounding from deciding when the share falls exactly between two values.
    let mut left = (share - 1e-12) * values.iter().map(|(_, weight)| weight).sum::<f64>();
    let reached = |(_, weight): &&(f64, f64)| {
        left -= weight;
        left <= 0.0
    };
    values.iter().find(reached).map(|&(value, _)| value)
}
