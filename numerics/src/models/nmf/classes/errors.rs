//! Standard errors from the empirical information: the sum over people of the outer product of their score.
//!
//! The parameters are the regression's coefficients, then the log-odds of each answer in each class against the
//! likeliest one. The delta method carries their covariance over to the probabilities. A probability of 0 lies on
//! the edge of its range, where no standard error applies, so it is taken as known.

use std::ops::Range;

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, Par};
use itertools::{Itertools, iproduct, izip};
use rayon::prelude::*;

use super::membership::Membership;
use super::survey::Survey;
use crate::base::information::Information;
use crate::models::nmf::model::Nmf;
use crate::models::nmf::round::likeliest;
use crate::{Control, Result};

/// A probability is 0 if the class is expected to have this share of the lightest person with that answer.
const EDGE: f64 = 1e-3;
/// The limits on the parameters, and on cells × parameters², which take a few seconds of one core.
const MOST_PARAMETERS: usize = 3000;
const MOST_WORK: f64 = 1e11;
/// The cells whose scores are multiplied at a time, and the sums that are kept apart. Neither depends on the threads.
const CHUNK: usize = 512;
const PARTS: usize = 4;

/// The covariance of the parameters.
pub(super) struct Covariance {
    matrix: Mat<f64>,
    /// For each item and class: the first of its parameters, and their answers.
    free: Vec<Vec<(usize, Vec<usize>)>>,
}

pub(super) enum Errors {
    Known(Covariance),
    TooCostly,
    /// Other parameters fit as well.
    NotIdentified,
}

/// A fitted model, and what it says of each person.
pub(super) struct Scores<'a> {
    pub survey: &'a Survey,
    pub membership: &'a Membership,
    /// The mixture of the answers.
    pub answers: &'a Nmf,
    /// Strata × classes.
    pub priors: &'a [f64],
    /// Cells × classes.
    pub posteriors: &'a [f64],
}

impl Scores<'_> {
    /// For each item and class, the answers that have a parameter: those that are neither at 0 nor the likeliest.
    fn free_answers(&self) -> Vec<Vec<Vec<usize>>> {
        let cells = &self.survey.cells;
        let least = EDGE * cells.facts.iter().copied().fold(f64::INFINITY, f64::min) / cells.total();
        let of_class = |item: usize, (class, weight): (usize, &f64)| {
            let mut profile = self.answers.profile(item).column(class).to_owned();
            self.survey.missing[item].into_iter().for_each(|member| profile[member as usize] = 0.0);
            let reference = likeliest(profile.view());
            (0..profile.len())
                .filter(|&answer| answer != reference && profile[answer] * weight > least)
                .collect()
        };
        let of_item =
            |item| self.answers.weights().iter().enumerate().map(|class| of_class(item, class)).collect();
        (0..self.survey.missing.len()).map(of_item).collect()
    }

    /// The free parameters that are not at 0.
    pub fn nonzero_parameters(&self) -> usize {
        self.coefficients() + self.free_answers().iter().flatten().map(Vec::len).sum::<usize>()
    }

    fn coefficients(&self) -> usize {
        (self.answers.components() - 1) * self.membership.width()
    }

    pub fn errors(&self, control: &Control) -> Result<Errors> {
        let (cells, mut size) = (&self.survey.cells, self.coefficients());
        let mut place = |answers: Vec<usize>| {
            size += answers.len();
            (size - answers.len(), answers)
        };
        let free = self.free_answers().into_iter().map(|item| item.into_iter().map(&mut place).collect_vec());
        let free = free.collect_vec();
        if size > MOST_PARAMETERS || cells.len() as f64 * (size as f64).powi(2) > MOST_WORK {
            return Ok(Errors::TooCostly);
        }

        let _memory = control.hold(PARTS * size * (size + CHUNK) * size_of::<f64>())?;
        let part = |part: usize| {
            let mut sum = Mat::<f64>::zeros(size, size);
            for start in (part * CHUNK..cells.len()).step_by(PARTS * CHUNK) {
                control.check()?;
                let scores = self.scores(start..cells.len().min(start + CHUNK), &free, size);
                let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
                matmul(&mut sum, lower, Accum::Add, scores.transpose(), full, &scores, full, 1.0, Par::Seq);
            }
            Ok(sum)
        };
        let parts: Vec<Mat<f64>> = (0..PARTS).into_par_iter().map(part).collect::<Result<_>>()?;
        let information = Information::new(parts.into_iter().reduce(|a, b| a + b).expect("there are parts"));
        Ok(match information.redundant() {
            Some(_) => Errors::NotIdentified,
            None => Errors::Known(Covariance { matrix: information.inverse(), free }),
        })
    }

    /// Cells × parameters: each cell's score, times the root of its people.
    fn scores(&self, rows: Range<usize>, free: &[Vec<(usize, Vec<usize>)>], size: usize) -> Mat<f64> {
        let (classes, width) = (self.answers.components(), self.membership.width());
        let roots = self.survey.cells.facts[rows.clone()].iter().map(|people| people.sqrt()).collect_vec();
        let strata = &self.survey.cells.codes[0][rows.clone()];
        let mut scores = Mat::<f64>::zeros(rows.len(), size);
        for class in 0..classes {
            let posteriors = self.posteriors[rows.start * classes + class..].iter().step_by(classes);
            let weighted = izip!(&roots, posteriors).map(|(root, posterior)| root * posterior).collect_vec();
            for column in (0..width).filter(|_| class > 0) {
                let scores = scores.col_as_slice_mut((class - 1) * width + column);
                for (score, weighted, root, &stratum) in izip!(scores, &weighted, &roots, strata) {
                    let prior = self.priors[stratum as usize * classes + class];
                    *score = (weighted - root * prior) * self.membership.row(stratum as usize)[column];
                }
            }
            for (item, (codes, free)) in izip!(self.survey.answers(), free).enumerate() {
                let (missing, (first, answers)) =
                    (self.survey.missing[item].unwrap_or(u32::MAX), &free[class]);
                for (parameter, &answer) in izip!(*first.., answers) {
                    let (probability, answer) = (self.answers.profile(item)[[answer, class]], answer as u32);
                    for (score, weighted, &code) in
                        izip!(scores.col_as_slice_mut(parameter), &weighted, &codes[rows.clone()])
                    {
                        *score =
                            weighted * (f64::from(code == answer) - f64::from(code != missing) * probability);
                    }
                }
            }
        }
        scores
    }
}

impl Covariance {
    /// The standard error of a function of the parameters from `first` on, given its gradient.
    pub fn std_error(&self, first: usize, gradient: &[f64]) -> f64 {
        let pairs = iproduct!(izip!(first.., gradient), izip!(first.., gradient));
        pairs.map(|((i, a), (j, b))| a * self.matrix[(i, j)] * b).sum::<f64>().max(0.0).sqrt()
    }

    /// The standard error of P(answer | class); NaN if that is 0 or 1.
    pub fn answer_error(&self, answers: &Nmf, item: usize, answer: usize, class: usize) -> f64 {
        let (profile, (first, free)) = (answers.profile(item), &self.free[item][class]);
        let probability = profile[[answer, class]];
        // The reference answer is the only one that is inside its range and has no parameter.
        let is_reference = free.iter().all(|&other| probability >= profile[[other, class]]);
        if free.is_empty() || !(is_reference || free.contains(&answer)) {
            return f64::NAN;
        }
        let slope = |&other: &usize| probability * (f64::from(other == answer) - profile[[other, class]]);
        self.std_error(*first, &free.iter().map(slope).collect_vec())
    }
}
