//! Turns each pass's sums into the next trial, and the last into the fit.

use itertools::{Itertools, izip};
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::{Family, Fit, Flaw, Predictor, Summary, Sums, Term, Trial};
use crate::{Control, Error, Result};

const MAX_PASSES: usize = 100;
/// The fit has converged when no whitened coefficient moves by more than this share of 1 + its size.
const STEP_TOLERANCE: f64 = 1e-9;
/// A column adds nothing when the earlier ones leave this share of its information.
const SINGULAR: f64 = 1e-12;
/// Coefficients diverge when a step of `LARGE_STEP` gains less likelihood than `NO_GAIN` of one row.
const LARGE_STEP: f64 = 1e-2;
const NO_GAIN: f64 = 1e-9;

/// Newton's method, one pass at a time.
#[derive(Debug)]
pub struct Newton {
    summary: Summary,
    trial: Trial,
    /// The column of each term, in the order of the result.
    columns: Vec<usize>,
    /// By column: whether it has no coefficient.
    dropped: Vec<bool>,
    /// The last trial that lowered the loss.
    accepted: Option<Accepted>,
    passes: usize,
}

#[derive(Debug)]
struct Accepted {
    coefficients: Vec<f64>,
    loss: f64,
    step: Vec<f64>,
    /// The inverse of the information.
    covariance: Vec<Vec<f64>>,
}

impl Newton {
    pub fn new(summary: Summary, predictors: &[Predictor]) -> Result<Self> {
        if summary.rows == 0 {
            return Err(Error::Invalid("no row has a response, all predictors and a positive weight".into()));
        }
        let dense = 1 + predictors.iter().filter(|&&predictor| predictor == Predictor::Number).count();
        let (mut columns, mut first_levels) = (vec![0], Vec::new());
        let (mut number, mut size) = (0, dense);
        for predictor in predictors {
            match predictor {
                Predictor::Number => {
                    number += 1;
                    columns.push(number);
                }
                Predictor::Factor { levels } => {
                    first_levels.push(size);
                    columns.extend(size + 1..size + levels);
                    size += levels;
                }
            }
        }
        let dropped = vec![false; size];
        let (whitening, coefficients) = (summary.whitening(&dropped), vec![0.0; size]);
        let trial = Trial { family: summary.family, whitening, first_levels, coefficients, starting: true };
        Ok(Self { summary, trial, columns, dropped, accepted: None, passes: 0 })
    }

    /// Where the next pass takes its sums.
    pub fn trial(&self) -> &Trial {
        &self.trial
    }

    /// Takes the sums at [`Newton::trial`]. Gives the fit, or `None` if it needs another pass.
    pub fn advance(&mut self, sums: &Sums, control: &Control) -> Result<Option<Fit>> {
        // Totals differ between passes by rounding alone, unless the rows do.
        let drift = (sums.response_total - self.summary.response_total).abs();
        if sums.rows != self.summary.rows || drift > 1e-9 * self.summary.response_total {
            return Err(Error::changed_rows());
        }
        self.passes += 1;
        if let Some(accepted) = &self.accepted {
            if self.passes >= MAX_PASSES {
                return Ok(Some(self.fit(accepted, false)));
            }
            // A rise beyond rounding means that the step overshot.
            if !sums.loss.is_finite() || sums.loss > accepted.loss + 1e-9 * accepted.loss.abs() {
                let halfway = izip!(&mut self.trial.coefficients, &accepted.coefficients);
                halfway.for_each(|(trial, accepted)| *trial = (*trial + accepted) / 2.0);
                return Ok(None);
            }
        }
        let (covariance, singular) = self.invert(sums, control)?;
        let row_times_score =
            |row: &Vec<f64>| izip!(row, &sums.score).map(|(c, score)| c * score).sum::<f64>();
        let step = covariance.iter().map(row_times_score).collect_vec();
        if !sums.loss.is_finite() || step.iter().any(|step| !step.is_finite()) {
            return Err(Error::Invalid("the fit overflowed; rescale the response or the predictors".into()));
        }
        if self.trial.starting {
            self.start(step, &singular);
            return Ok(None);
        }
        if let (Some(accepted), false) = (&self.accepted, singular.is_empty()) {
            // Only fitted values at the edge of their range take information away.
            return Ok(Some(self.fit(accepted, false)));
        }

        let gain: f64 = izip!(&step, &sums.score).map(|(step, score)| step * score).sum();
        let coefficients = self.trial.coefficients.clone();
        let settled = izip!(&step, &coefficients).all(|(s, c)| s.abs() <= STEP_TOLERANCE * (1.0 + c.abs()));
        let row_weight = self.summary.facts / self.summary.rows as f64;
        let large = step.iter().any(|step| step.abs() > LARGE_STEP);
        izip!(&mut self.trial.coefficients, &step).for_each(|(coefficient, step)| *coefficient += step);
        let mut accepted = Accepted { coefficients, loss: sums.loss, step, covariance };
        // A linear model is solved by its first step, and the second only mends rounding.
        let converged = singular.is_empty() && (settled || self.trial.family == Family::Gaussian);
        if converged || (large && gain < NO_GAIN * row_weight) {
            accepted.coefficients.clone_from(&self.trial.coefficients);
            accepted.loss -= gain;
            return Ok(Some(self.fit(&accepted, converged)));
        }
        self.accepted = Some(accepted);
        Ok(None)
    }

    fn start(&mut self, coefficients: Vec<f64>, collinear: &[usize]) {
        collinear.iter().for_each(|&column| self.dropped[column] = true);
        let whitened =
            |&column: &usize| self.trial.whitening.get(column).is_some_and(|own| own[column] != 0.0);
        if collinear.iter().any(whitened) {
            // It is collinear with indicators, and later whitened columns must not contain it.
            self.trial.whitening = self.summary.whitening(&self.dropped);
        } else {
            (self.trial.coefficients, self.trial.starting) = (coefficients, false);
        }
    }

    /// Inverts the information by sweeping the terms in order, so that of collinear terms the last
    /// gives way. Also returns the columns that did, whose rows of the inverse are zero.
    fn invert(&self, sums: &Sums, control: &Control) -> Result<(Vec<Vec<f64>>, Vec<usize>)> {
        let size = sums.score.len();
        let entry = |i: usize, j: usize| sums.information[i.max(j) * size + i.min(j)];
        let mut matrix = (0..size).map(|i| (0..size).map(|j| entry(i, j)).collect_vec()).collect_vec();
        let (mut swept, mut singular) = (vec![false; size], Vec::new());
        for &k in self.columns.iter().filter(|&&column| !self.dropped[column]) {
            control.check()?;
            let pivot = matrix[k][k];
            if pivot <= SINGULAR * entry(k, k) {
                singular.push(k);
                continue;
            }
            swept[k] = true;
            matrix[k][k] = 1.0;
            let pivot_row = matrix[k].iter().map(|value| value / pivot).collect_vec();
            for row in &mut matrix {
                let factor = std::mem::take(&mut row[k]);
                izip!(row, &pivot_row).for_each(|(value, pivot)| *value -= factor * pivot);
            }
            matrix[k] = pivot_row;
        }
        for (row, &kept) in izip!(&mut matrix, &swept) {
            izip!(row, &swept).filter(|&(_, &other)| !(kept && other)).for_each(|(value, _)| *value = 0.0);
        }
        Ok((matrix, singular))
    }

    fn fit(&self, accepted: &Accepted, converged: bool) -> Fit {
        let rank = self.columns.iter().filter(|&&column| !self.dropped[column]).count();
        let freedom = self.summary.facts - rank as f64;
        let gaussian = self.trial.family == Family::Gaussian;
        let dispersion = if gaussian { accepted.loss.max(0.0) / freedom.max(0.0) } else { 1.0 };
        let tail = |statistic: f64| match StudentsT::new(0.0, 1.0, freedom) {
            _ if statistic.is_nan() => None,
            // Past this, Student's distribution is the normal one to more digits than it can be computed.
            Ok(student) if gaussian && freedom < 1e9 => Some(student.sf(statistic)),
            _ => Some(Normal::standard().sf(statistic)),
        };
        let term = |&column: &usize| {
            if self.dropped[column] {
                return Term { estimate: None, std_error: None, p_value: None, flaw: Some(Flaw::Collinear) };
            }
            // The term's coefficient, as a combination of those of the trial's columns.
            let whitening = &self.trial.whitening;
            let parts = match column < whitening.len() {
                true => (column..whitening.len()).map(|later| (later, whitening[later][column])).collect(),
                false => vec![(column, 1.0)],
            };
            let combine = |values: &[f64]| parts.iter().map(|&(i, factor)| factor * values[i]).sum::<f64>();
            let estimate = combine(&accepted.coefficients);
            let variance: f64 =
                parts.iter().map(|&(i, factor)| factor * combine(&accepted.covariance[i])).sum();
            let std_error = Some((dispersion * variance).sqrt()).filter(|error| error.is_finite());
            let p_value = std_error.and_then(|error| tail((estimate / error).abs())).map(|tail| 2.0 * tail);
            let moving = combine(&accepted.step).abs() > LARGE_STEP * parts[0].1.abs();
            let flaw = (!converged && moving).then_some(Flaw::Diverging);
            Term { estimate: Some(estimate), std_error, p_value, flaw }
        };
        Fit { terms: self.columns.iter().map(term).collect(), facts: self.summary.facts, converged }
    }
}
