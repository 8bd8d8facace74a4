//! Random queries, by whose errors candidates are compared.
//!
//! Each groups by 1 or 2 dimensions and filters on up to 2 others. A filter keeps the member of a random
//! fact, and half of the time more: the next third of a few members, or three more facts' members.

use std::sync::OnceLock;

use itertools::{iproduct, izip};
use rand::seq::index;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use crate::keys::Keys;
use crate::{Axis, Cells, Control, Estimator, Measure, Request, Result, Synopsis};

/// Queries are made until their exact answers have read this many cells, within the range that follows.
const CELLS_READ: usize = 200_000_000;
const QUERIES: [usize; 2] = [150, 600];
/// In groups.
const SMALL_ANSWER: usize = 10_000;
const HUGE_ANSWER: usize = 1_000_000;
/// A dimension with fewer members is filtered by a range.
const FEW_MEMBERS: usize = 30;
/// The numbers of dimensions that queries group by and filter on, all equally likely.
const GROUPED: [usize; 2] = [1, 2];
const FILTERED: [usize; 3] = [0, 1, 2];
/// The most dimensions that a query touches.
pub(super) const WIDEST: usize = 4;

/// The share of the queries that touch exactly `touched` of a cube's dimensions.
pub(super) fn share(touched: usize, dimensions: usize) -> f64 {
    let forms = iproduct!(GROUPED, FILTERED).filter(|(a, b)| (a + b).min(dimensions) == touched);
    forms.count() as f64 / (GROUPED.len() * FILTERED.len()) as f64
}

pub(super) struct Workload<'a> {
    cells: &'a Cells,
    seed: u64,
    /// The facts up to and including each cell.
    ends: Vec<f64>,
    /// Each query's exact answer, if it was needed and is small.
    answers: Vec<OnceLock<Cells>>,
}

/// Of the mean errors of the counts and of each measure's average, as shares of the exact answers.
#[derive(Debug, Clone, Copy)]
pub(super) struct Errors {
    pub total: f64,
    /// The largest, raised by twice its standard error so that other queries hold it too.
    pub bound: f64,
}

impl<'a> Workload<'a> {
    pub fn new(cells: &'a Cells, seed: u64) -> Self {
        let ends =
            cells.facts.iter().scan(0.0, |end, facts| Some(std::mem::replace(end, *end + facts) + facts));
        let queries = (CELLS_READ / cells.len()).clamp(QUERIES[0], QUERIES[1]);
        Self { cells, seed, ends: ends.collect(), answers: vec![OnceLock::new(); queries] }
    }

    fn query(&self, number: usize) -> Request {
        let Self { cells, ends, .. } = self;
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(self.seed.rotate_left(32) ^ number as u64);
        let fact = |rng: &mut Xoshiro256PlusPlus| {
            let at = rng.random::<f64>() * ends[ends.len() - 1];
            ends.partition_point(|&end| end < at)
        };
        let (grouped, filtered) = (GROUPED[number % GROUPED.len()], FILTERED[number % FILTERED.len()]);
        let width = cells.shape.len();
        let (touched, cell) = (index::sample(rng, width, width.min(grouped + filtered)), fact(rng));
        let axis = |(place, dimension): (usize, usize)| {
            let (members, codes) = (cells.shape[dimension], &cells.codes[dimension]);
            if place < grouped {
                return Axis::whole(dimension, members);
            }
            let (mut class_of, member) = (vec![Axis::EXCLUDED; members], codes[cell] as usize);
            class_of[member] = 0;
            match rng.random() {
                true if members < FEW_MEMBERS => {
                    class_of[member..members.min(member + 1 + members / 3)].fill(0)
                }
                true => (0..3).for_each(|_| class_of[codes[fact(rng)] as usize] = 0),
                false => (),
            }
            Axis { dimension, class_of, classes: 1 }
        };
        let axes = touched.into_iter().enumerate().map(axis).collect();
        // Groups that round to no facts are not shown.
        let floor = 0.5 / super::facts_per_weight(cells.len(), ends[ends.len() - 1]);
        Request { axes, measures: (0..cells.measures.len()).collect(), floor }
    }

    pub fn errors(&self, synopsis: &Synopsis, control: &Control) -> Result<Errors> {
        let columns = 1 + self.cells.measures.len();
        let errors = |(number, answer): (usize, &OnceLock<Cells>)| {
            control.check()?;
            control.advance(1.0 / self.answers.len() as f64);
            let request = self.query(number);
            if synopsis.is_exact(&request) {
                return Ok(vec![0.0; columns]);
            }
            // An answer with many more groups than there are cells is all wrong, and slow to make.
            let rows = synopsis.rows_at_most(&Request { floor: 0.0, ..request.clone() });
            if rows > (HUGE_ANSWER + 4 * self.cells.len()) as f64 {
                return Ok(vec![1.0; columns]);
            }
            let exact = answer.get().cloned().unwrap_or_else(|| self.cells.marginal(&request));
            let errors = compare(&synopsis.marginal(&request)?, &exact);
            if exact.len() <= SMALL_ANSWER {
                answer.get_or_init(|| exact);
            }
            Ok(errors)
        };
        let errors: Vec<Vec<f64>> = self.answers.par_iter().enumerate().map(errors).collect::<Result<_>>()?;
        let count = errors.len() as f64;
        let (mut total, mut bound) = (0.0, 0.0_f64);
        for column in 0..columns {
            let mean = errors.iter().map(|errors| errors[column]).sum::<f64>() / count;
            let squares: f64 = errors.iter().map(|errors| (errors[column] - mean).powi(2)).sum();
            total += mean;
            bound = bound.max(mean + 2.0 * squares.sqrt() / count);
        }
        Ok(Errors { total, bound })
    }
}

/// Σ |estimate − exact| / Σ |exact|, for the counts and then for each average, weighted by the exact counts.
fn compare(estimate: &Cells, exact: &Cells) -> Vec<f64> {
    let [own, theirs] = [estimate, exact].map(|cells| cells.columns(0..cells.shape.len()));
    let [own, theirs] = Keys::shared((estimate.len(), &own), (exact.len(), &theirs));
    let missed = izip!(own.sum(&estimate.facts), theirs.sum(&exact.facts)).map(|(a, b)| (a - b).abs());
    let average = |(estimate, exact): (&Measure, &Measure)| {
        let groups = izip!(
            own.sum(&estimate.count),
            own.sum(&estimate.sum),
            theirs.sum(&exact.count),
            theirs.sum(&exact.sum)
        );
        let error = |(n, sum, true_n, true_sum): (f64, f64, f64, f64)| {
            (if n > 0.0 { sum / n * true_n } else { 0.0 } - true_sum).abs()
        };
        let size = exact.magnitude();
        if size > 0.0 { groups.map(error).sum::<f64>() / size } else { 0.0 }
    };
    // A filter on the members of a fact always keeps that fact.
    let counts = missed.sum::<f64>() / exact.total();
    [counts].into_iter().chain(izip!(&estimate.measures, &exact.measures).map(average)).collect()
}
