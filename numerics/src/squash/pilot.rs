//! A crude regression on the sample, which tells in what directions rows must be kept apart.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::gram::squared_length;
use super::rows::{Rows, Standard, standard};
use crate::glm::{self, Family, Observations};
use crate::{Control, Result};

/// The rows that a pilot is fitted to, roughly.
const PILOT_ROWS: usize = 1 << 14;
/// Past these log-odds a logistic likelihood is nearly straight, so few regions are needed.
const CURVED_LOG_ODDS: f64 = 6.0;

/// Where a regression finds its response.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Response {
    /// In this continuous column.
    Column(usize),
    /// In the strata: its value in each, or NaN for NULL.
    Strata(Vec<f64>),
}

impl Response {
    fn of(&self, columns: &[&[f64]], strata: &[usize]) -> Vec<f64> {
        match self {
            Self::Column(column) => columns[*column].to_vec(),
            Self::Strata(values) => strata.iter().map(|&stratum| values[stratum]).collect(),
        }
    }
}

/// A regression of the response on the other continuous columns. NULL in those counts as the mean.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Pilot {
    family: Family,
    response: Response,
    predictors: Vec<(usize, Standard)>,
    /// The intercept, then one for each standardized predictor.
    coefficients: Vec<f64>,
}

impl Pilot {
    pub fn fit(
        family: Family,
        response: Response,
        continuous: usize,
        samples: &[Rows],
        control: &Control,
    ) -> Result<Self> {
        let (mut pooled, mut strata) = (Rows::new(samples[0].width()), Vec::new());
        let each = PILOT_ROWS.div_ceil(samples.len());
        for (stratum, sample) in samples.iter().enumerate() {
            let mut thinned = sample.select((0..sample.len()).step_by(sample.len().div_ceil(each).max(1)));
            thinned.scale_to(sample.total_weight());
            pooled.append(&thinned);
            strata.resize(pooled.len(), stratum);
        }
        let columns = pooled.columns();
        let columns = columns.iter().map(Vec::as_slice).collect_vec();
        let predictors = (0..continuous).filter(|&column| response != Response::Column(column));
        let predictors = predictors.map(|column| (column, standard(pooled.weighted(column)))).collect();
        let mut pilot = Self { family, predictors, response, coefficients: Vec::new() };

        let response = pilot.response.of(&columns, &strata);
        let known = |values: &[f64]| {
            izip!(values, &response).filter(|(_, y)| !y.is_nan()).map(|(&value, _)| value).collect_vec()
        };
        let numbers = pilot.standardized(&columns).map(|values| known(&values.collect_vec())).collect_vec();
        let observations = Observations {
            response: &known(&response),
            weights: &known(&pooled.weights),
            numbers: numbers.iter().map(Vec::as_slice).collect(),
            levels: Vec::new(),
        };
        let fit = glm::fit_numbers(family, &observations, control)?;
        pilot.coefficients = fit.terms.iter().map(|term| term.estimate.unwrap_or(0.0)).collect();
        Ok(pilot)
    }

    /// The squared length of the standardized coefficients.
    pub fn steepness(&self) -> f64 {
        squared_length(&self.coefficients[1..])
    }

    fn standardized(&self, columns: &[&[f64]]) -> impl Iterator<Item = impl Iterator<Item = f64>> {
        self.predictors
            .iter()
            .map(|&(column, standard)| columns[column].iter().map(move |&v| standard.score(v)))
    }

    fn linear(&self, columns: &[&[f64]], rows: usize) -> Vec<f64> {
        let mut linear = vec![self.coefficients[0]; rows];
        for (values, coefficient) in self.standardized(columns).zip(&self.coefficients[1..]) {
            linear.iter_mut().zip(values).for_each(|(sum, value)| *sum += coefficient * value);
        }
        linear
    }

    pub fn has_boundary(&self) -> bool {
        self.family == Family::Binomial
    }

    /// Each row's log-odds, squeezed together far from the boundary between the two responses.
    pub fn boundary(&self, columns: &[&[f64]], rows: usize) -> Vec<f64> {
        let mut log_odds = self.linear(columns, rows);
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
            izip!(self.response.of(columns, strata), self.linear(columns, strata.len())).map(at).unzip();
        let mut coordinates = Vec::new();
        for values in self.standardized(columns).map(Itertools::collect_vec) {
            coordinates
                .extend([&slopes, &curvatures].map(|f| izip!(&values, f).map(|(x, f)| x * f).collect()));
        }
        coordinates.extend([slopes, curvatures]);
        // Rows predicted with certainty have neither, yet their pseudo-points must not stray over the boundary.
        coordinates.extend(self.has_boundary().then(|| self.boundary(columns, strata.len())));
        coordinates
    }
}
