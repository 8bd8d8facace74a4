//! Random queries of a workload, by whose errors candidates are compared.
//!
//! A filter keeps the member of a random fact, and half of the time more: the next third of a few members, or three
//! more facts' members. A dimension with levels is grouped by one of them, or kept up to or from that member.

use std::borrow::Cow;
use std::f64::consts::FRAC_2_PI;
use std::ops::Range;
use std::sync::OnceLock;

use itertools::{Itertools, izip};
use rand::distr::weighted::WeightedIndex;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;
use statrs::statistics::Statistics;

use super::options::Inputs;
use super::tuning::trials::{
    CELLS_READ, CLEAR, FEW_MEMBERS, HUGE_ANSWER, JUDGED_MEMBERS, NEAR_NOISE, QUERIES, ROUND, SMALL_ANSWER,
};
use crate::base::float::ratio;
use crate::error_model::SHOWN;
use crate::estimator::Estimator;
use crate::table::{Axis, Cells, Request, Schema};
use crate::workload::Workload;
use crate::{Control, Result};

pub(super) struct Trials<'a> {
    cells: &'a Cells,
    schema: &'a Schema,
    workload: &'a Workload,
    /// Those whose averages are judged.
    measures: Vec<usize>,
    seed: u64,
    /// Draws the cell of a random fact.
    facts: WeightedIndex<f64>,
    /// Each query's exact answer, if it was needed and is small.
    answers: Vec<OnceLock<Cells>>,
}

impl<'a> Trials<'a> {
    pub fn new(cells: &'a Cells, schema: &'a Schema, inputs: &'a Inputs, seed: u64) -> Self {
        let facts = WeightedIndex::new(&cells.facts).expect("the cells' facts are positive and finite");
        let queries = (CELLS_READ / cells.len()).clamp(QUERIES[0], QUERIES[1]);
        let measures = inputs.layout.measures.iter().positions(|measure| !measure.is_squares).collect();
        Self {
            cells,
            schema,
            workload: &inputs.workload,
            measures,
            seed,
            facts,
            answers: vec![OnceLock::new(); queries],
        }
    }

    /// Weights that are shares rather than counts still stand for a fact in each cell.
    fn unit(&self) -> f64 {
        (self.cells.len() as f64 / self.facts.total_weight()).max(1.0)
    }

    fn query(&self, number: usize) -> Request {
        let Self { cells, facts, .. } = self;
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(self.seed.rotate_left(32) ^ number as u64);
        let ((touched, grouped), cell) =
            (self.workload.draw(number, cells.shape.len(), rng), rng.sample(facts));
        let axis = |(place, dimension): (usize, usize)| {
            let (members, codes) = (cells.shape[dimension], &cells.codes[dimension]);
            let levels = self.schema.attributes(dimension).skip(1).collect_vec();
            if let Some(&level) = levels.choose(rng).filter(|_| place < grouped) {
                return Axis {
                    dimension,
                    class_of: self.schema.of_member(level).into_owned(),
                    classes: self.schema.shape[level],
                };
            }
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
                true if !levels.is_empty() => class_of[member..].fill(0),
                false if !levels.is_empty() => class_of[..member].fill(0),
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
        Request { axes, measures: self.measures.clone(), extremes: vec![], floor }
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
    fn errors(&self, number: usize, synopsis: &dyn Estimator, control: &Control) -> Result<Vec<f64>> {
        let (request, columns) = (self.query(number), 1 + self.measures.len());
        if synopsis.is_exact(&request) {
            return Ok(vec![0.0; columns]);
        }
        // An answer with many more groups than there are cells is all wrong, and slow to make.
        let rows = synopsis.rows_at_most(&Request { floor: 0.0, ..request.clone() }, control);
        if rows > (HUGE_ANSWER + 4 * self.cells.len()) as f64 {
            return Ok(vec![1.0; columns]);
        }
        Ok(compare(&self.measures, &synopsis.marginal(&request, control)?, &self.exact(number, &request)))
    }

    /// The largest of the columns' mean errors, raised by twice its standard error so that other queries hold it too.
    pub fn error_bound(&self, synopsis: &dyn Estimator, control: &Control) -> Result<f64> {
        let errors = each(0..self.answers.len(), control, |number| self.errors(number, synopsis, control))?;
        let bound = |column: usize| {
            let (mean, doubt) =
                mean_and_standard_error(&errors.iter().map(|errors| errors[column]).collect_vec());
            mean + 2.0 * doubt
        };
        Ok((0..=self.measures.len()).map(bound).fold(0.0, f64::max))
    }

    /// Whether the `challenger` errs less, in all columns together. It asks only until that is clear.
    pub fn beats(
        &self,
        challenger: &dyn Estimator,
        holder: &dyn Estimator,
        control: &Control,
    ) -> Result<bool> {
        let total = |number, synopsis| {
            self.errors(number, synopsis, control).map(|errors| errors.iter().sum::<f64>())
        };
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
    pub fn is_within_noise(&self, synopsis: &dyn Estimator, control: &Control) -> Result<bool> {
        let unit = self.unit();
        let excess = |number| {
            let request = self.query(number);
            if request.axes.len() <= 2 && synopsis.is_exact(&request) {
                return Ok(0.0);
            }
            let exact = self.exact(number, &request);
            // The mean absolute deviation of a count x is about √(2x / π).
            let noise: f64 = exact.facts.iter().map(|x| (FRAC_2_PI * x / unit).sqrt().min(*x)).sum();
            Ok(self.errors(number, synopsis, control)?[0] - NEAR_NOISE * noise / exact.total())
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
fn compare(measures: &[usize], estimate: &Cells, exact: &Cells) -> Vec<f64> {
    let [own, theirs] = estimate.shared_ids(exact);
    let missed = izip!(own.sum(&estimate.facts), theirs.sum(&exact.facts)).map(|(a, b)| (a - b).abs());
    let average = |m: usize| {
        let groups = izip!(
            own.sum(estimate.count(m)),
            own.sum(estimate.sum(m)),
            theirs.sum(exact.count(m)),
            theirs.sum(exact.sum(m))
        );
        let error =
            |(n, sum, true_n, true_sum): (f64, f64, f64, f64)| (ratio(sum, n) * true_n - true_sum).abs();
        ratio(groups.map(error).sum(), exact.magnitude(m))
    };
    // Every query keeps the fact that it was drawn from.
    let counts = missed.sum::<f64>() / exact.total();
    [counts].into_iter().chain(measures.iter().copied().map(average)).collect()
}
