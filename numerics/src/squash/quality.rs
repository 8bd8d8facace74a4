//! How far a small weighted table is from a large one: in its moments, its tails, its point masses and its
//! distributions.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::basis::{Basis, Functions};
use super::masses::ColumnMasses;
use super::rows::{Batch, Standard, quantile_edges, sorted, standard};
use crate::base::simd::add_all;

/// The quantiles that are compared.
pub const TAILS: [f64; 4] = [0.001, 0.01, 0.99, 0.999];
/// Fine bins are only needed near the tails' quantiles; a sample's may be off by this share of the rows.
const TAIL_SHARE: f64 = 0.02;
/// Between the tails, distributions are compared at this many quantiles: far finer than a sample is right.
const MIDDLE_BINS: usize = 1 << 10;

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
    /// Their upper edges, ascending. The last bin also takes whatever lies above.
    edges: Vec<f64>,
    /// The point masses. Each has a bin to itself.
    masses: Vec<f64>,
}

impl Bins {
    fn new(values: &[f64], weights: &[f64]) -> Self {
        let values = sorted(weighted(values, weights));
        let masses = ColumnMasses::find(&values, values.iter().map(|&(value, _)| value)).masses;
        // Adding 0 turns −0 into 0.
        let masses = masses.iter().map(|mass| mass.value + 0.0).collect_vec();
        let [low, high] = [TAIL_SHARE, 1.0 - TAIL_SHARE].map(|share| quantile(&values, share).unwrap_or(0.0));
        let tails = values.iter().map(|&(value, _)| value).filter(|&value| value <= low || value >= high);
        let around_masses = masses.iter().flat_map(|mass| [mass.next_down(), *mass]);
        let edges = tails.chain(quantile_edges(&values, MIDDLE_BINS)).chain(around_masses).chain([high]);
        Self { edges: edges.sorted_by(f64::total_cmp).dedup().collect(), masses }
    }

    fn bin(&self, value: f64) -> usize {
        self.edges.partition_point(|&edge| edge < value).min(self.edges.len() - 1)
    }

    /// `exact` and `found` are each bin's share of the two tables. `small` is the [`sorted`] small one.
    fn errors(&self, exact: &[f64], found: &[f64], small: &[(f64, f64)], deviation: f64) -> ColumnErrors {
        let large = weighted(&self.edges, exact).collect_vec();
        let tail = |share| Some((quantile(small, share)? - quantile(&large, share)?).abs() / deviation);
        let gaps = izip!(exact, found).scan(0.0, |gap: &mut f64, (exact, found)| {
            *gap += exact - found;
            Some(gap.abs())
        });
        // A point above every edge is in the last bin, but not on a mass there.
        let on = |mass: f64| small.iter().filter(|(value, _)| *value == mass).map(|(_, w)| w).sum::<f64>();
        let mass = |&mass: &f64| (mass, exact[self.bin(mass)], on(mass));
        ColumnErrors {
            quantiles: TAILS.map(tail),
            distance: gaps.fold(0.0, f64::max),
            masses: self.masses.iter().map(mass).collect(),
        }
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

#[derive(Debug, Clone, PartialEq)]
pub struct Errors {
    /// The largest among the moments of each degree, from 1, in standard deviations.
    pub moments: Vec<f64>,
    pub columns: Vec<ColumnErrors>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnErrors {
    /// At each of [`TAILS`], in standard deviations.
    pub quantiles: [Option<f64>; TAILS.len()],
    /// Kolmogorov and Smirnov's: the largest error in the share of rows up to any value.
    pub distance: f64,
    /// Each point mass, with its share of the large table and of the small one.
    pub masses: Vec<(f64, f64, f64)>,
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
        Functions::new(Basis::Taylor, &Vec::from_iter(0..self.standards.len()), 0, self.order)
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
            weighted(column, batch.weights).for_each(|(value, weight)| totals[bins.bin(value)] += weight);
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
        let of_column = |(column, bins): (usize, &Bins)| {
            let shares = |tally: &Tally| tally.bins[column].iter().map(|w| w / tally.weight).collect_vec();
            let values = weighted(small.columns[column], small.weights).map(|(v, w)| (v, w / tally.weight));
            bins.errors(&shares(large), &shares(&tally), &sorted(values), self.standards[column].deviation)
        };
        Errors {
            moments: moments.split_off(1),
            columns: self.bins.iter().enumerate().map(of_column).collect(),
        }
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
