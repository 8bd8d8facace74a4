//! The distributions of a response: their variances, deviances and likelihoods.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};
use statrs::function::gamma::ln_gamma;

use super::link::{Link, Mean};
use crate::{Error, Result};

/// A distribution of the response.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    #[default]
    Gaussian,
    Binomial,
    Poisson,
    Gamma,
}

impl Family {
    /// The links that suit the family, its canonical one first.
    pub fn links(self) -> &'static [Link] {
        match self {
            Self::Gaussian => &[Link::Identity, Link::Log, Link::Inverse],
            Self::Binomial => &[Link::Logit, Link::Probit, Link::Cloglog, Link::Log, Link::Identity],
            Self::Poisson => &[Link::Log, Link::Identity, Link::Sqrt],
            Self::Gamma => &[Link::Inverse, Link::Log, Link::Identity],
        }
    }

    /// Whether the variance has a free factor, the dispersion, besides what the mean implies.
    pub(super) fn has_dispersion(self) -> bool {
        matches!(self, Self::Gaussian | Self::Gamma)
    }

    pub(super) fn check(self, response: &[f64]) -> Result<()> {
        let (allowed, rule) = match self {
            Self::Gaussian => return Ok(()),
            Self::Binomial => (0.0..=1.0, "a binomial response must be true, false or from 0 to 1"),
            Self::Poisson => (0.0..=f64::MAX, "a poisson response cannot be negative"),
            Self::Gamma => (f64::MIN_POSITIVE..=f64::MAX, "a gamma response must be positive"),
        };
        match response.iter().find(|value| !allowed.contains(value)) {
            Some(value) => Err(Error::Invalid(format!("{rule}, but one is {value}"))),
            None => Ok(()),
        }
    }

    /// A mean to start from, which is near the response but off the edges of its range.
    pub(super) fn start(self, response: f64) -> f64 {
        match self {
            Self::Gaussian | Self::Gamma => response,
            Self::Binomial => (response + 0.5) / 2.0,
            Self::Poisson => response + 0.1,
        }
    }

    /// Under the canonical link. The variance leaves out the dispersion.
    #[inline]
    pub(crate) fn mean_and_variance(self, linear: f64) -> (f64, f64) {
        let mean = self.links()[0].mean(linear);
        (mean.value, self.variance(mean))
    }

    /// Without the dispersion.
    #[inline]
    pub(super) fn variance(self, mean: Mean) -> f64 {
        match self {
            Self::Gaussian => 1.0,
            Self::Binomial => mean.value * mean.complement,
            Self::Poisson => mean.value,
            Self::Gamma => mean.value * mean.value,
        }
    }

    /// Whether the distribution can have this mean. Some links lead outside its range.
    #[inline]
    pub(super) fn allows(self, mean: Mean) -> bool {
        self == Self::Gaussian || (mean.value > 0.0 && self.variance(mean) > 0.0)
    }

    /// The deviance of one observation.
    #[inline]
    pub(super) fn deviance(self, y: f64, mean: Mean) -> f64 {
        let Mean { value, complement, .. } = mean;
        match self {
            Self::Gaussian => (y - value).powi(2),
            // One logarithm does for 0 and for 1, with no branch between them to mispredict.
            Self::Binomial if y * (1.0 - y) == 0.0 => -2.0 * (y * value + (1.0 - y) * complement).ln(),
            Self::Binomial => 2.0 * (log_ratio(y, value) + log_ratio(1.0 - y, complement)),
            Self::Poisson => 2.0 * (log_ratio(y, value) - (y - value)),
            Self::Gamma => 2.0 * ((y - value) / value - (y / value).ln()),
        }
    }

    /// The part of a row's log-likelihood that no coefficient changes. A proportion is of `weight` trials.
    pub(super) fn constant(self, y: f64, weight: f64) -> f64 {
        let at_own_mean = |count: f64| log_ratio(count, 1.0) - count - ln_gamma(count + 1.0);
        match self {
            Self::Poisson if y > 0.0 => weight * at_own_mean(y),
            Self::Binomial if y * (1.0 - y) > 0.0 => {
                at_own_mean(weight * y) + at_own_mean(weight * (1.0 - y)) - at_own_mean(weight)
            }
            Self::Gamma => -weight * y.ln(),
            _ => 0.0,
        }
    }

    /// From the sum of the rows' [`Self::constant`]s. Any dispersion is taken as `deviance` / `facts`.
    pub(super) fn log_likelihood(self, deviance: f64, facts: f64, constant: f64) -> f64 {
        let shape = facts / deviance;
        match self {
            Self::Gaussian => -facts / 2.0 * ((TAU / shape).ln() + 1.0),
            Self::Binomial | Self::Poisson => constant - deviance / 2.0,
            Self::Gamma => constant + facts * (shape * shape.ln() - ln_gamma(shape) - shape - 0.5),
        }
    }

    /// The size of the terms that cancel in the deviance of a response of this `size`.
    pub(super) fn deviance_scale(self, size: f64) -> f64 {
        match self {
            Self::Gaussian => size * size,
            Self::Poisson => size,
            Self::Binomial | Self::Gamma => 1.0,
        }
    }
}

/// x ln(x / y), which is 0 at x = 0.
#[inline]
fn log_ratio(x: f64, y: f64) -> f64 {
    if x > 0.0 { x * (x / y).ln() } else { 0.0 }
}
