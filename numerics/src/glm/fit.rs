//! The result of a regression: estimates in the predictors' own units, their errors, and the goodness of fit.

use faer::Mat;
use itertools::Itertools;
use statrs::distribution::{ChiSquared, ContinuousCDF, Normal, StudentsT};

use super::family::Family;
use super::specification::ResponseModel;
use super::summary::Summary;
use super::sums::Trial;

/// A coefficient that still moves by this share of its unit has not settled.
const LARGE_STEP: f64 = 1e-2;
/// Overdispersion is plain when Pearson's X² is this many times its degrees of freedom, which makes standard
/// errors a fifth too small, and so large an X² has less than this chance.
const PLAIN_DISPERSION: f64 = 1.5;
const PLAIN_CHANCE: f64 = 1e-3;

#[derive(Debug, Clone, PartialEq)]
pub struct Fit {
    /// The intercept, then the columns of each product in their order.
    pub terms: Vec<Term>,
    /// The total weight.
    pub facts: f64,
    pub converged: bool,
    pub deviance: f64,
    /// The deviance of the response's mean. It takes no notice of an offset.
    pub null_deviance: f64,
    pub df_residual: f64,
    /// A quasi-likelihood has none.
    pub aic: Option<f64>,
    /// 1 where the family fixes it, and otherwise Pearson's X² over `df_residual`.
    pub dispersion: Option<f64>,
    /// X² over `df_residual`, if the standard errors take that to be 1 and it is plainly more.
    pub overdispersion: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Term {
    pub estimate: Option<f64>,
    pub std_error: Option<f64>,
    pub p_value: Option<f64>,
    pub flaw: Option<Flaw>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    /// A combination of earlier terms, so it has no estimate.
    Collinear,
    /// The likelihood keeps rising as the estimate grows: the predictors separate the responses.
    Diverging,
}

/// How the result's terms lie among the columns of a [`Trial`].
#[derive(Debug)]
pub(super) struct Layout {
    /// The column of each term, in the order of the result.
    pub columns: Vec<usize>,
    /// By column: whether it is collinear, and so has no coefficient.
    pub dropped: Vec<bool>,
    /// By column: a change of its coefficient that matters to the fitted means.
    pub units: Vec<f64>,
}

impl Layout {
    /// The columns that have a coefficient.
    pub fn estimated(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().copied().filter(|&column| !self.dropped[column])
    }

    pub fn is_large(&self, column: usize, step: f64) -> bool {
        step.abs() > LARGE_STEP * self.units[column]
    }
}

/// Coefficients of a trial's columns, and what a pass found there.
#[derive(Debug)]
pub(super) struct Solution {
    pub coefficients: Vec<f64>,
    pub deviance: f64,
    pub pearson: f64,
    pub step: Vec<f64>,
    /// The inverse of the information, or the sandwich.
    pub covariance: Mat<f64>,
    pub converged: bool,
    pub diverging: bool,
}

impl Solution {
    pub fn fit(&self, trial: &Trial, layout: &Layout, summary: &Summary, null_deviance: f64) -> Fit {
        let ResponseModel { family, quasi, robust, .. } = trial.model.response;
        let rank = layout.estimated().count() as f64;
        let (deviance, df) = (self.deviance.max(0.0), (summary.observations() - rank).max(0.0));
        let spread = (df > 0.0).then(|| self.pearson.max(0.0) / df);
        let estimated_dispersion = quasi || family.has_dispersion();
        let dispersion = if estimated_dispersion { spread } else { Some(1.0) };
        // With no residuals left, the sandwich is empty too.
        let variance_factor = if robust { spread.and(Some(1.0)) } else { dispersion };

        let tail = |statistic: f64| match StudentsT::new(0.0, 1.0, df) {
            _ if statistic.is_nan() => None,
            // Past this, Student's distribution is the normal one to more digits than it can be computed.
            Ok(student) if estimated_dispersion && df < 1e9 => Some(student.sf(statistic)),
            _ => Some(Normal::standard().sf(statistic)),
        };
        let term = |&column: &usize| {
            if layout.dropped[column] {
                return Term { estimate: None, std_error: None, p_value: None, flaw: Some(Flaw::Collinear) };
            }
            // The term's coefficient, as a combination of those of the trial's columns.
            let whitening = &trial.whitening;
            let parts = match column < whitening.len() {
                true => (column..whitening.len()).map(|later| (later, whitening[later][column])).collect(),
                false => vec![(column, 1.0)],
            };
            let combine = |values: &[f64]| parts.iter().map(|&(i, factor)| factor * values[i]).sum::<f64>();
            let estimate = combine(&self.coefficients);
            let variance: f64 =
                parts.iter().map(|&(i, f)| f * combine(self.covariance.col_as_slice(i))).sum();
            let std_error = variance_factor.map(|f| (f * variance).sqrt()).filter(|error| error.is_finite());
            let p_value = std_error.and_then(|error| tail((estimate / error).abs())).map(|tail| 2.0 * tail);
            let moving = layout.is_large(column, combine(&self.step) / parts[0].1);
            let flaw = (self.diverging && moving).then_some(Flaw::Diverging);
            Term { estimate: Some(estimate), std_error, p_value, flaw }
        };

        let parameters = rank + f64::from(family.has_dispersion());
        let aic = 2.0 * (parameters - family.log_likelihood(deviance, summary.facts, summary.constant));
        // The variance of single trials follows from their mean, so they cannot be overdispersed.
        let trusts_variance = !quasi && !robust && (family == Family::Poisson || summary.grouped);
        // The tail's series is slow for huge df, and far below `PLAIN_CHANCE` by then.
        let unlikely = || df > 1e3 || ChiSquared::new(df).is_ok_and(|x2| x2.sf(self.pearson) < PLAIN_CHANCE);
        Fit {
            terms: layout.columns.iter().map(term).collect_vec(),
            facts: summary.facts,
            converged: self.converged,
            deviance,
            null_deviance: null_deviance.max(0.0),
            df_residual: df,
            aic: (!quasi && aic.is_finite()).then_some(aic),
            dispersion,
            overdispersion: spread
                .filter(|&x| trusts_variance && self.converged && x > PLAIN_DISPERSION && unlikely()),
        }
    }
}
