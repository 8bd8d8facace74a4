//! Random queries, and how a cube's answers and error bars fare against the exact ones.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use itertools::Itertools;
use rand::distr::weighted::WeightedIndex;
use rand::seq::index;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::{Axis, Cells, Control, Estimator, Request, Synopsis};

pub struct Query {
    /// The first axes are grouped by, and the others are filters.
    pub grouped: usize,
    pub request: Request,
    pub exact: Cells,
}

/// Queries that group by 1 or 2 dimensions and filter on up to 2 others.
pub fn workload(cells: &Cells, queries: usize, seed: u64) -> Vec<Query> {
    queries_of(cells, 1..=2, 0..=2, queries, seed)
}

/// A filter keeps the member of a random fact, and half of the time some more.
pub fn queries_of(
    cells: &Cells,
    grouped: RangeInclusive<usize>,
    filtered: RangeInclusive<usize>,
    queries: usize,
    seed: u64,
) -> Vec<Query> {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let (facts, width) = (WeightedIndex::new(&cells.facts).unwrap(), cells.shape.len());
    let query = |_| {
        let grouped = rng.random_range(grouped.clone()).min(width);
        let touched = (grouped + rng.random_range(filtered.clone())).min(width);
        let mut request = Request::margin(&cells.shape, &index::sample(rng, width, touched).into_vec());
        let fact = rng.sample(&facts);
        for axis in &mut request.axes[grouped..] {
            let (codes, members) = (&cells.codes[axis.dimension], axis.classes as u32);
            let kept = match (rng.random(), members < 30) {
                (false, _) => vec![codes[fact]],
                (true, true) => (codes[fact]..=codes[fact] + members / 3).collect(),
                (true, false) => (0..3).map(|_| codes[rng.sample(&facts)]).chain([codes[fact]]).collect(),
            };
            axis.class_of =
                (0..members).map(|m| if kept.contains(&m) { 0 } else { Axis::EXCLUDED }).collect();
            axis.classes = 1;
        }
        let request = request.with_measures(0..cells.measures());
        Query { grouped, exact: cells.marginal(&request), request }
    };
    (0..queries).map(query).collect()
}

#[derive(Debug, Clone, Copy)]
pub enum Aggregate {
    Facts,
    Count(usize),
    Sum(usize),
    Average(usize),
}

impl Aggregate {
    pub fn all(measures: usize) -> impl Iterator<Item = Self> {
        let of_measures = (0..measures).flat_map(|m| [Self::Count(m), Self::Sum(m), Self::Average(m)]);
        [Self::Facts].into_iter().chain(of_measures)
    }

    /// The row's count and sum.
    fn totals(self, cells: &Cells, row: usize) -> (f64, f64) {
        match self {
            Self::Facts => (cells.facts[row], 0.0),
            Self::Count(m) | Self::Sum(m) | Self::Average(m) => (cells.count(m)[row], cells.sum(m)[row]),
        }
    }

    fn value(self, (count, sum): (f64, f64)) -> f64 {
        match self {
            Self::Facts | Self::Count(_) => count,
            Self::Sum(_) => sum,
            Self::Average(_) => sum / count,
        }
    }

    /// Averages count by their facts.
    fn weight(self, (count, _): (f64, f64)) -> f64 {
        if matches!(self, Self::Average(_)) { count } else { 1.0 }
    }
}

/// Except for `error`, these are over the inexact answers.
#[derive(Debug, Default)]
pub struct Report {
    /// The mean of Σ |estimate − exact| / Σ |exact|, missed groups included.
    pub error: f64,
    /// The share of all groups whose interval holds the exact value.
    pub by_group: f64,
    /// The mean of that share in each query.
    pub by_query: f64,
    /// The mean half-width over the mean error.
    pub width: f64,
    /// The share of queries whose Σ half-width / Σ |estimate| is at least their error. The groups
    /// that are too small to show add their whole estimate to the half-widths.
    pub bounded: f64,
}

pub fn assess(cube: &Synopsis, queries: &[Query], aggregate: Aggregate) -> Report {
    let mut report = Report::default();
    let (mut inexact, mut shown, mut all_groups, mut all_errors) = (0.0, 0.0, 0.0, 0.0);
    for Query { grouped, request, exact } in queries.iter().filter(|query| !cube.is_exact(&query.request)) {
        let dimensions = request.dimensions();
        let intervals = cube.intervals_for(request, &dimensions[..*grouped]);
        let key = |cells: &Cells, row: usize| cells.codes.iter().map(|codes| codes[row]).collect_vec();
        let mut unseen: HashMap<_, _> =
            (0..exact.len()).map(|r| (key(exact, r), aggregate.totals(exact, r))).collect();
        let size = |totals| (aggregate.weight(totals) * aggregate.value(totals)).abs().max(0.0);
        let exact_size: f64 = unseen.values().map(|&totals| size(totals)).sum();

        let (mut groups, mut covered, mut error, mut widths, mut estimated_size) = (0.0, 0.0, 0.0, 0.0, 0.0);
        let answer = cube.marginal(request, &Control::default()).unwrap();
        for row in 0..answer.len() {
            let estimate @ (count, sum) = aggregate.totals(&answer, row);
            if answer.facts[row] < 0.5 {
                widths += if matches!(aggregate, Aggregate::Facts | Aggregate::Count(_)) {
                    count
                } else {
                    sum.abs()
                };
                continue;
            }
            let truth = unseen.remove(&key(&answer, row)).unwrap_or_default();
            let width = match aggregate {
                Aggregate::Facts => intervals.count(count),
                Aggregate::Count(m) => intervals.measure_count(m, count),
                Aggregate::Sum(m) => intervals.sum(m, count, sum),
                Aggregate::Average(m) => intervals.average(m, count, sum),
            };
            assert!(width.is_finite() && width >= 0.0);
            widths += aggregate.weight(estimate) * width;
            estimated_size += size(estimate);
            let count_shown = if matches!(aggregate, Aggregate::Average(_)) { count } else { count.round() };
            let miss = (aggregate.value((count_shown, sum)) - aggregate.value(truth)).abs();
            if miss.is_finite() {
                groups += 1.0;
                covered += f64::from(miss <= width);
                error += aggregate.weight(truth) * miss;
                report.width += width;
                all_errors += miss;
            }
        }
        let error = (error + unseen.into_values().map(size).sum::<f64>()) / exact_size.max(f64::MIN_POSITIVE);
        report.error += error.min(10.0) / queries.len() as f64;
        report.bounded += f64::from(widths >= error * estimated_size);
        report.by_group += covered;
        report.by_query += covered / f64::max(groups, 1.0);
        (inexact, shown, all_groups) = (inexact + 1.0, shown + f64::from(groups > 0.0), all_groups + groups);
    }
    Report {
        error: report.error,
        by_group: report.by_group / all_groups,
        by_query: report.by_query / shown,
        width: report.width / all_errors,
        bounded: report.bounded / inexact,
    }
}
