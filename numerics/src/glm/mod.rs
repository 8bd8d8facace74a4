//! Generalized linear models with frequency weights, from sums that merge.
//!
//! 1. A first pass fills a [`Summary`], from which the numeric predictors are whitened. Their
//!    cross-products then lose no precision, whatever their offsets and scales.
//! 2. Each later pass fills [`Sums`] at a [`Trial`]. A factor costs the same however many levels it has.
//! 3. [`Newton`] solves for the next trial, until the coefficients settle or are seen to diverge.

mod family;
mod newton;
mod summary;
mod sums;

pub use family::Family;
pub use newton::Newton;
pub use summary::Summary;
pub use sums::{Sums, Trial};

use crate::{Control, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Predictor {
    Number,
    /// Each level but the first gets a term.
    Factor {
        levels: usize,
    },
}

/// Complete rows of finite values, column by column.
#[derive(Debug, Clone)]
pub struct Observations<'a> {
    pub response: &'a [f64],
    /// Positive.
    pub weights: &'a [f64],
    pub numbers: Vec<&'a [f64]>,
    /// For each factor, each row's level.
    pub levels: Vec<&'a [usize]>,
}

impl Observations<'_> {
    /// A checksum that tells whether two passes saw the same rows.
    fn response_total(&self) -> f64 {
        self.response.iter().zip(self.weights).map(|(response, weight)| response.abs() * weight).sum()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Fit {
    /// The intercept, then the predictors' terms in their order.
    pub terms: Vec<Term>,
    /// The total weight.
    pub facts: f64,
    pub converged: bool,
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

/// Fits rows that are in memory and have no factors.
pub(crate) fn fit_numbers(family: Family, observations: &Observations, control: &Control) -> Result<Fit> {
    let mut summary = Summary::new(family, observations.numbers.len());
    summary.add(observations)?;
    let mut newton = Newton::new(summary, &vec![Predictor::Number; observations.numbers.len()])?;
    loop {
        let mut sums = Sums::new(newton.trial());
        sums.add(newton.trial(), observations);
        if let Some(fit) = newton.advance(&sums, control)? {
            return Ok(fit);
        }
    }
}
