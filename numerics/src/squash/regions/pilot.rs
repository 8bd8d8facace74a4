//! A crude regression on the sample, which tells in what directions rows must be kept apart.

use std::borrow::Cow;

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use crate::glm::{self, Family, Observations};
use crate::squash::gram::squared_length;
use crate::squash::rows::{Batch, Rows, Standard, standard};
use crate::{Control, Result};

/// The rows that a pilot is fitted to, roughly. It only has to find a direction.
const PILOT_ROWS: usize = 1 << 14;
/// Past these log-odds a logistic likelihood is nearly straight, so few regions are needed.
const CURVED_LOG_ODDS: f64 = 6.0;

/// Where a regression finds a variable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Variable {
    /// In this column of the rows.
    Column(usize),
    /// In the strata: its value in each, or NaN for NULL.
    Strata(Vec<f64>),
    /// It is 1 where this column of the rows has this code, and 0 elsewhere.
    Level { column: usize, code: usize },
}

impl Variable {
    fn of<'a>(&self, columns: &[&'a [f64]], strata: &[usize]) -> Cow<'a, [f64]> {
        match self {
            Self::Column(column) => columns[*column].into(),
            Self::Strata(values) => strata.iter().map(|&stratum| values[stratum]).collect(),
            Self::Level { column, code } => {
                columns[*column].iter().map(|&v| f64::from(v == *code as f64)).collect()
            }
        }
    }
}

/// A regression that the result may be used for.
#[derive(Debug, Clone)]
pub struct PilotModel {
    pub response: Variable,
    pub predictors: Vec<Variable>,
}

/// A fitted [`PilotModel`]. NULL in a predictor counts as its mean.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::squash) struct Pilot {
    family: Family,
    response: Variable,
    predictors: Vec<(Variable, Standard)>,
    /// The intercept, then one for each standardized predictor.
    coefficients: Vec<f64>,
}

impl Pilot {
    pub fn fit(family: Family, model: &PilotModel, samples: &[Rows], control: &Control) -> Result<Self> {
        let (mut pooled, mut strata) = (Rows::new(samples[0].width()), Vec::new());
        let each = PILOT_ROWS.div_ceil(samples.len());
        for (stratum, sample) in samples.iter().enumerate() {
            let mut thinned = sample.select((0..sample.len()).step_by(sample.len().div_ceil(each).max(1)));
            thinned.scale_to(sample.total_weight());
            pooled.append(&thinned);
            strata.resize(pooled.len(), stratum);
        }
        pooled.as_batch(|Batch { columns, weights }| {
            let with_standard = |variable: &Variable| {
                let values = variable.of(columns, &strata);
                (variable.clone(), standard(izip!(values.iter().copied(), weights.iter().copied())))
            };
            let predictors = model.predictors.iter().map(with_standard).collect();
            let mut pilot =
                Self { family, predictors, response: model.response.clone(), coefficients: Vec::new() };

            let response = pilot.response.of(columns, &strata);
            let known = |values: &[f64]| {
                izip!(values, &*response).filter(|(_, y)| !y.is_nan()).map(|(&value, _)| value).collect_vec()
            };
            let numbers =
                (0..pilot.predictors.len()).map(|p| known(&pilot.scores(p, columns, &strata))).collect_vec();
            let observations = Observations {
                response: &known(&response),
                weights: &known(weights),
                numbers: numbers.iter().map(Vec::as_slice).collect(),
                levels: Vec::new(),
            };
            let fit = glm::fit_numbers(family, &observations, control)?;
            pilot.coefficients = fit.terms.iter().map(|term| term.estimate.unwrap_or(0.0)).collect();
            Ok(pilot)
        })
    }

    /// The squared length of the standardized coefficients.
    pub fn steepness(&self) -> f64 {
        squared_length(&self.coefficients[1..])
    }

    /// The standardized values of the predictor with this number.
    fn scores(&self, predictor: usize, columns: &[&[f64]], strata: &[usize]) -> Vec<f64> {
        let (variable, standard) = &self.predictors[predictor];
        variable.of(columns, strata).iter().map(|&value| standard.score(value)).collect()
    }

    fn linear(&self, columns: &[&[f64]], strata: &[usize]) -> Vec<f64> {
        let mut linear = vec![self.coefficients[0]; strata.len()];
        for ((variable, standard), coefficient) in izip!(&self.predictors, &self.coefficients[1..]) {
            let values = variable.of(columns, strata);
            izip!(&mut linear, &*values)
                .for_each(|(sum, &value)| *sum += coefficient * standard.score(value));
        }
        linear
    }

    pub fn has_boundary(&self) -> bool {
        self.family == Family::Binomial
    }

    /// Each row's log-odds, squeezed together far from the boundary between the two responses.
    pub fn boundary(&self, columns: &[&[f64]], strata: &[usize]) -> Vec<f64> {
        let mut log_odds = self.linear(columns, strata);
        log_odds.iter_mut().for_each(|x| *x /= (1.0 + (*x * CURVED_LOG_ODDS.recip()).powi(2)).sqrt());
        log_odds
    }

    /// The slope and the curvature of each row's log-likelihood along each coefficient. They take the
    /// place of its values at the design points of the paper's appendix B. Any boundary comes last.
    pub fn likelihood(&self, columns: &[&[f64]], strata: &[usize]) -> Vec<Vec<f64>> {
        let at = |(y, linear): (f64, f64)| {
            let (mean, variance) = self.family.mean_and_variance(linear);
            (if y.is_nan() { 0.0 } else { y - mean }, variance.sqrt())
        };
        let (slopes, curvatures): (Vec<f64>, Vec<f64>) =
            izip!(self.response.of(columns, strata).iter().copied(), self.linear(columns, strata))
                .map(at)
                .unzip();
        let mut coordinates = Vec::new();
        // Categories are kept apart by their strata or their margins, so only numbers need coordinates.
        let numbers =
            self.predictors.iter().positions(|(variable, _)| matches!(variable, Variable::Column(_)));
        for values in numbers.map(|predictor| self.scores(predictor, columns, strata)) {
            coordinates
                .extend([&slopes, &curvatures].map(|f| izip!(&values, f).map(|(x, f)| x * f).collect()));
        }
        coordinates.extend([slopes, curvatures]);
        // Rows predicted with certainty have neither, yet their pseudo-points must not stray over the boundary.
        coordinates.extend(self.has_boundary().then(|| self.boundary(columns, strata)));
        coordinates
    }
}
