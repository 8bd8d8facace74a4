use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A distribution of the response, with its canonical link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    #[default]
    Gaussian,
    Binomial,
    Poisson,
}

impl Family {
    pub(super) fn check(self, response: &[f64]) -> Result<()> {
        let (allowed, rule) = match self {
            Self::Gaussian => return Ok(()),
            Self::Binomial => (0.0..=1.0, "a binomial response must be true, false or from 0 to 1"),
            Self::Poisson => (0.0..=f64::MAX, "a poisson response cannot be negative"),
        };
        match response.iter().find(|value| !allowed.contains(value)) {
            Some(value) => Err(Error::Invalid(format!("{rule}, but one is {value}"))),
            None => Ok(()),
        }
    }

    /// The linear predictor to start from, which is near the response but finite.
    pub(super) fn start(self, response: f64) -> f64 {
        match self {
            Self::Gaussian => response,
            Self::Binomial => ((response + 0.5) / (1.5 - response)).ln(),
            Self::Poisson => (response + 0.1).ln(),
        }
    }

    /// The variance leaves out the dispersion.
    #[inline]
    pub(crate) fn mean_and_variance(self, linear: f64) -> (f64, f64) {
        match self {
            Self::Gaussian => (linear, 1.0),
            Self::Binomial => {
                let odds = (-linear.abs()).exp();
                let likelier = (1.0 + odds).recip();
                (if linear > 0.0 { likelier } else { odds * likelier }, odds * likelier * likelier)
            }
            Self::Poisson => (linear.exp(), linear.exp()),
        }
    }

    /// The deviance of one observation, but for a part that depends on the response alone.
    #[inline]
    pub(super) fn loss(self, response: f64, linear: f64, mean: f64) -> f64 {
        match self {
            Self::Gaussian => (response - mean).powi(2),
            Self::Binomial => 2.0 * (linear.max(0.0) - response * linear - mean.max(1.0 - mean).ln()),
            Self::Poisson => 2.0 * (mean - response * linear),
        }
    }
}
