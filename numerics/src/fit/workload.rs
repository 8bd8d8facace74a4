//! Random queries, by whose errors candidates are compared.
//!
//! Each groups by 1 or 2 dimensions and filters on up to 2 others. A filter keeps the member of a random
//! fact, and half of the time more: the next third of a few members, or three more facts' members.

use std::borrow::Cow;
use std::f64::consts::FRAC_2_PI;
use std::ops::Range;
use std::sync::OnceLock;

use itertools::{Itertools, iproduct, izip};
use rand::distr::weighted::WeightedIndex;
use rand::seq::index;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;
use statrs::statistics::Statistics;

use crate::error_model::SHOWN;
use crate::estimator::Estimator;
use crate::synopsis::Synopsis;
use crate::table::{Axis, Cells, GroupIds, Measure, Request};
use crate::{Control, Result};

/// Queries are made until their exact answers have read this many cells, within the range that follows.
const CELLS_READ: usize = 200_000_000;
const QUERIES: [usize; 2] = [150, 600];
/// Two models are compared this many queries at a time, until one leads by this many standard errors.
const ROUND: usize = 24;
const CLEAR: f64 = 3.0;
/// A query that groups by a dimension of more members is judged on about this many of them.
const JUDGED_MEMBERS: usize = 4096;
/// No NMF gets down to the noise itself, so errors of up to this multiple leave it next to nothing to gain.
const NEAR_NOISE: f64 = 1.25;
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
    /// Draws the cell of a random fact.
    facts: WeightedIndex<f64>,
    /// Each query's exact answer, if it was needed and is small.
    answers: Vec<OnceLock<Cells>>,
}

impl<'a> Workload<'a> {
    pub fn new(cells: &'a Cells, seed: u64) -> Self {
        let facts = WeightedIndex::new(&cells.facts).expect("the cells' facts are positive and finite");
        let queries = (CELLS_READ / cells.len()).clamp(QUERIES[0], QUERIES[1]);
        Self { cells, seed, facts, answers: vec![OnceLock::new(); queries] }
    }

    fn unit(&self) -> f64 {
        super::facts_per_weight(self.cells.len(), self.facts.total_weight())
    }

    fn query(&self, number: usize) -> Request {
        let Self { cells, facts, .. } = self;
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(self.seed.rotate_left(32) ^ number as u64);
        let (grouped, filtered) = (GROUPED[number % GROUPED.len()], FILTERED[number % FILTERED.len()]);
        let width = cells.shape.len();
        let (touched, cell) = (index::sample(rng, width, width.min(grouped + filtered)), rng.sample(facts));
        let axis = |(place, dimension): (usize, usize)| {
            let (members, codes) = (cells.shape[dimension], &cells.codes[dimension]);
            if place < grouped {
                // The member of a fact stays, so that the answer is not empty.
                let (stride, kept) = (members.div_ceil(JUDGED_MEMBERS), codes[cell] as usize);
                let mut class_of = vec![Axis::EXCLUDED; members];
                let sample = class_of.iter_mut().skip(kept % stride).step_by(stride);
                izip!(sample, 0..).for_each(|(class, next)| *class = next);
                return Axis { dimension, class_of, classes: members.div_ceil(stride) };
            }
            let (mut class_of, member) = (vec![Axis::EXCLUDED; members], codes[cell] as usize);
            class_of[member] = 0;
            match rng.random() {
                true if members < FEW_MEMBERS => {
                    class_of[member..members.min(member + 1 + members / 3)].fill(0)
                }
                true => (0..3).for_each(|_| class_of[codes[rng.sample(facts)] as usize] = 0),
                false => (),
            }
            Axis { dimension, class_of, classes: 1 }
        };
        let axes = touched.into_iter().enumerate().map(axis).collect();
        let floor = SHOWN / self.unit();
        Request { axes, measures: (0..cells.measures.len()).collect(), floor }
    }

    fn exact(&self, number: usize, request: &Request) -> Cow<'_, Cells> {
        match self.answers[number].get() {
            Some(answer) => Cow::Borrowed(answer),
            None => match self.cells.marginal(request) {
                answer if answer.len() > SMALL_ANSWER => Cow::Owned(answer),
                answer => Cow::Borrowed(self.answers[number].get_or_init(|| answer)),
            },
        }
    }

    /// A query's errors, of the counts and of each measure's average.
    fn errors(&self, number: usize, synopsis: &Synopsis) -> Result<Vec<f64>> {
        let (request, columns) = (self.query(number), 1 + self.cells.measures.len());
        if synopsis.is_exact(&request) {
            return Ok(vec![0.0; columns]);
        }
        // An answer with many more groups than there are cells is all wrong, and slow to make.
        let rows = synopsis.rows_at_most(&Request { floor: 0.0, ..request.clone() });
        if rows > (HUGE_ANSWER + 4 * self.cells.len()) as f64 {
            return Ok(vec![1.0; columns]);
        }
        Ok(compare(&synopsis.marginal(&request)?, &self.exact(number, &request)))
    }

    /// The largest of the columns' mean errors, raised by twice its standard error so that other queries hold it too.
    pub fn error_bound(&self, synopsis: &Synopsis, control: &Control) -> Result<f64> {
        let errors = each(0..self.answers.len(), control, |number| self.errors(number, synopsis))?;
        let bound = |column: usize| {
            let (mean, doubt) =
                mean_and_standard_error(&errors.iter().map(|errors| errors[column]).collect_vec());
            mean + 2.0 * doubt
        };
        Ok((0..=self.cells.measures.len()).map(bound).fold(0.0, f64::max))
    }

    /// Whether the `challenger` errs less, in all columns together. It asks only until that is clear.
    pub fn beats(&self, challenger: &Synopsis, holder: &Synopsis, control: &Control) -> Result<bool> {
        let total = |number, synopsis| self.errors(number, synopsis).map(|errors| errors.iter().sum::<f64>());
        let mut leads = vec![];
        loop {
            let round = leads.len()..self.answers.len().min(leads.len() + ROUND);
            let control = &control.part((1.0 - control.done()) / 2.0);
            leads.extend(each(round, control, |number| {
                Ok(total(number, holder)? - total(number, challenger)?)
            })?);
            let (lead, doubt) = mean_and_standard_error(&leads);
            if lead.abs() > CLEAR * doubt || leads.len() == self.answers.len() {
                return Ok(lead > 0.0);
            }
        }
    }

    /// Whether the counts err about as little as Poisson noise allows a model that has exact pairs and no more.
    pub fn is_within_noise(&self, synopsis: &Synopsis, control: &Control) -> Result<bool> {
        let unit = self.unit();
        let excess = |number| {
            let request = self.query(number);
            if request.axes.len() <= 2 && synopsis.is_exact(&request) {
                return Ok(0.0);
            }
            let exact = self.exact(number, &request);
            // The mean absolute deviation of a count x is about √(2x / π).
            let noise: f64 = exact.facts.iter().map(|x| (FRAC_2_PI * x / unit).sqrt().min(*x)).sum();
            Ok(self.errors(number, synopsis)?[0] - NEAR_NOISE * noise / exact.total())
        };
        Ok(each(0..2 * ROUND, control, excess)?.iter().sum::<f64>() < 0.0)
    }
}

fn each<T: Send>(
    numbers: Range<usize>,
    control: &Control,
    query: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let share = 1.0 / numbers.len() as f64;
    let query = |number| control.check().and_then(|()| query(number)).inspect(|_| control.advance(share));
    numbers.into_par_iter().map(query).collect()
}

fn mean_and_standard_error(values: &[f64]) -> (f64, f64) {
    (values.mean(), (values.population_variance() / values.len() as f64).sqrt())
}

/// Σ |estimate − exact| / Σ |exact|, for the counts and then for each average, weighted by the exact counts.
fn compare(estimate: &Cells, exact: &Cells) -> Vec<f64> {
    let [own, theirs] = [estimate, exact].map(|cells| cells.columns(0..cells.shape.len()));
    let [own, theirs] = GroupIds::shared((estimate.len(), &own), (exact.len(), &theirs));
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
    // Every query keeps the fact that it was drawn from.
    let counts = missed.sum::<f64>() / exact.total();
    [counts].into_iter().chain(izip!(&estimate.measures, &exact.measures).map(average)).collect()
}
