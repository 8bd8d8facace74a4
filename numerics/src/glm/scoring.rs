//! Fisher scoring with step halving: each pass's sums give the next trial, and the last the fit.

use faer::Mat;
use itertools::{Itertools, izip};

use super::family::Family;
use super::fit::{Fit, Layout, Solution};
use super::link::Link;
use super::specification::{ResponseModel, Specification};
use super::summary::Summary;
use super::sums::{Stage, Sums, Trial};
use crate::{Control, Error, Result};

const MAX_PASSES: usize = 100;
/// The fit has converged when no coefficient moves by more than this share of its unit plus its size.
const STEP_TOLERANCE: f64 = 1e-9;
/// A column adds nothing when the earlier ones leave this share of its information.
const SINGULAR: f64 = 1e-12;
/// Coefficients diverge when a large step gains less likelihood than this share of one row's.
const NO_GAIN: f64 = 1e-9;

/// The fit so far, between two passes.
#[derive(Debug)]
pub struct Scoring {
    summary: Summary,
    trial: Trial,
    layout: Layout,
    null_deviance: f64,
    /// The last trial that lowered the deviance.
    accepted: Option<Solution>,
    passes: usize,
}

impl Scoring {
    /// `levels` has each factor's number of levels.
    pub fn new(model: Specification, summary: Summary, levels: Vec<usize>) -> Result<Self> {
        if summary.rows == 0 {
            return Err(Error::Invalid("no row has a response, all predictors and a positive weight".into()));
        }
        if !summary.is_finite() {
            return Err(overflow());
        }
        let (ResponseModel { family, link, .. }, mean) = (model.response, summary.mean());
        if !link.linear(family.start(mean)).is_finite() {
            return Err(Error::Invalid(format!(
                "the link cannot give the response's mean, {mean}; use another"
            )));
        }

        let unit = link.unit(summary.response_total / summary.facts);
        let dense = 1 + model.products.len() - summary.squares.len();
        let (mut columns, mut units, mut spares) = (vec![0], vec![unit; dense], Vec::new());
        for (position, product) in model.products.iter().enumerate() {
            if product.is_dense() {
                columns.push(1 + position - spares.len());
                continue;
            }
            let (spare, size) = (units.len(), (summary.squares[spares.len()] / summary.facts).sqrt());
            units.resize(spare + 1 + product.width(&levels), unit / size);
            columns.extend(spare + 1..units.len());
            spares.push(spare);
        }
        let (dropped, coefficients) = (vec![false; units.len()], vec![0.0; units.len()]);
        let (whitening, stage) = (summary.whitening(&dropped), Stage::Start { mean });
        let trial = Trial { model, levels, whitening, spares, coefficients, stage };
        let layout = Layout { columns, dropped, units };
        Ok(Self { summary, trial, layout, null_deviance: f64::NAN, accepted: None, passes: 0 })
    }

    /// Where the next pass takes its sums.
    pub fn trial(&self) -> &Trial {
        &self.trial
    }

    /// Takes the sums at [`Scoring::trial`]. Gives the fit, or `None` if it needs another pass.
    pub fn advance(&mut self, sums: &Sums, control: &Control) -> Result<Option<Fit>> {
        // Totals differ between passes by rounding alone, unless the rows do.
        let drift = (sums.response_total - self.summary.response_total).abs();
        if sums.rows != self.summary.rows || drift > 1e-9 * self.summary.response_total {
            return Err(Error::changed_rows());
        }
        self.passes += 1;
        let finished = match self.trial.stage {
            Stage::Start { .. } => self.start(sums, control).map(|()| false)?,
            Stage::Scoring => self.step(sums, control)?,
            Stage::Sandwich { .. } => true,
        };
        let (true, Some(solution)) = (finished, &mut self.accepted) else { return Ok(None) };
        if self.trial.model.response.robust {
            if self.trial.stage == Stage::Scoring {
                self.trial.coefficients.clone_from(&solution.coefficients);
                self.trial.stage = Stage::Sandwich { grouped: self.summary.grouped };
                return Ok(None);
            }
            let (bread, size) = (&solution.covariance, sums.score.len());
            solution.covariance = bread * Mat::from_fn(size, size, |i, j| sums.information(i, j)) * bread;
        }
        Ok(Some(solution.fit(&self.trial, &self.layout, &self.summary, self.null_deviance)))
    }

    /// Finds the collinear columns, and the first coefficients by weighted least squares.
    fn start(&mut self, sums: &Sums, control: &Control) -> Result<()> {
        let (solution, collinear) = self.solve(sums, control)?;
        collinear.iter().for_each(|&column| self.layout.dropped[column] = true);
        let whitened =
            |&column: &usize| self.trial.whitening.get(column).is_some_and(|own| own[column] != 0.0);
        if collinear.iter().any(whitened) {
            // It is collinear with indicators, and later whitened columns must not contain it.
            self.trial.whitening = self.summary.whitening(&self.layout.dropped);
        } else {
            (self.trial.coefficients, self.trial.stage) = (solution.step, Stage::Scoring);
            self.null_deviance = sums.deviance;
        }
        Ok(())
    }

    /// Whether the search is over.
    fn step(&mut self, sums: &Sums, control: &Control) -> Result<bool> {
        let Summary { facts, rows, response_total, .. } = self.summary;
        let ResponseModel { family, link, .. } = self.trial.model.response;
        if self.passes >= MAX_PASSES {
            let outside =
                "no coefficients were found that keep every mean in the family's range; use another link";
            return if self.accepted.is_some() { Ok(true) } else { Err(Error::Invalid(outside.into())) };
        }
        let linear_model = (family, link) == (Family::Gaussian, Link::Identity);
        let rounding = 1e-13 * facts * family.deviance_scale(response_total / facts);
        let ceiling = self.accepted.as_ref().map_or(f64::MAX, |last| last.deviance * (1.0 + 1e-9) + rounding);
        if !linear_model && (sums.deviance.is_nan() || sums.deviance > ceiling) {
            self.retreat();
            return Ok(false);
        }

        let (mut solution, singular) = self.solve(sums, control)?;
        if let (Some(last), false) = (&mut self.accepted, singular.is_empty()) {
            // Only fitted values at the edge of their range take information away.
            last.diverging = true;
            return Ok(true);
        }
        let gain: f64 = izip!(&solution.step, &sums.score).map(|(step, score)| step * score).sum();
        let settled = izip!(&solution.step, &solution.coefficients, &self.layout.units)
            .all(|(step, coefficient, unit)| step.abs() <= STEP_TOLERANCE * (unit + coefficient.abs()));
        let large =
            solution.step.iter().enumerate().any(|(column, &step)| self.layout.is_large(column, step));
        let one_row = if family.has_dispersion() { sums.deviance } else { facts } / rows as f64;
        izip!(&mut self.trial.coefficients, &solution.step)
            .for_each(|(coefficient, step)| *coefficient += step);

        // A linear model is solved by its first step, and the second only mends rounding.
        solution.converged = singular.is_empty() && (settled || linear_model);
        solution.diverging = !solution.converged && large && gain < NO_GAIN * one_row;
        let finished = solution.converged || solution.diverging;
        if finished {
            solution.coefficients.clone_from(&self.trial.coefficients);
            solution.deviance -= gain;
            solution.pearson -= gain;
        }
        self.accepted = Some(solution);
        Ok(finished)
    }

    /// Halves a step that overshot. The first step is drawn back toward the model of the overall mean.
    fn retreat(&mut self) {
        let ResponseModel { family, link, .. } = self.trial.model.response;
        let overall = [link.linear(family.start(self.summary.mean()))];
        let anchor = self.accepted.as_ref().map_or(&overall[..], |last| &last.coefficients);
        for (column, coefficient) in self.trial.coefficients.iter_mut().enumerate() {
            *coefficient = coefficient.midpoint(anchor.get(column).copied().unwrap_or(0.0));
        }
    }

    /// The step from the trial, and the columns that have no information of their own.
    fn solve(&self, sums: &Sums, control: &Control) -> Result<(Solution, Vec<usize>)> {
        let (inverse, singular) = self.invert(sums, control)?;
        let times_score = |row: &Vec<f64>| izip!(row, &sums.score).map(|(c, score)| c * score).sum::<f64>();
        let step = inverse.iter().map(times_score).collect_vec();
        if !sums.deviance.is_finite() || step.iter().any(|step| !step.is_finite()) {
            return Err(overflow());
        }
        let solution = Solution {
            coefficients: self.trial.coefficients.clone(),
            deviance: sums.deviance,
            pearson: sums.pearson,
            covariance: Mat::from_fn(step.len(), step.len(), |i, j| inverse[i][j]),
            step,
            converged: false,
            diverging: false,
        };
        Ok((solution, singular))
    }

    /// Inverts the information by Goodnight's sweep operator, term by term, so that of collinear terms the last
    /// gives way. Also returns the columns that did, whose rows of the inverse are zero.
    fn invert(&self, sums: &Sums, control: &Control) -> Result<(Vec<Vec<f64>>, Vec<usize>)> {
        let size = sums.score.len();
        let mut matrix =
            (0..size).map(|i| (0..size).map(|j| sums.information(i, j)).collect_vec()).collect_vec();
        let (mut swept, mut singular) = (vec![false; size], Vec::new());
        for k in self.layout.estimated() {
            control.check()?;
            let pivot = matrix[k][k];
            if pivot <= SINGULAR * sums.information(k, k) {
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
}

fn overflow() -> Error {
    Error::Invalid("the fit overflowed; rescale the response or the predictors".into())
}
