//! Link functions, which tie a response's mean to the linear predictor.

use serde::{Deserialize, Serialize};
use statrs::distribution::{Continuous, ContinuousCDF, Normal};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    Identity,
    Log,
    Inverse,
    Sqrt,
    Logit,
    Probit,
    /// The complementary log-log, ln(−ln(1 − mean)).
    Cloglog,
}

/// A fitted mean.
#[derive(Debug, Clone, Copy)]
pub(super) struct Mean {
    pub value: f64,
    /// 1 − `value`, which keeps its digits when a probability is close to 1.
    pub complement: f64,
    /// The derivative of `value` by the linear predictor.
    pub slope: f64,
}

impl Mean {
    pub fn new(value: f64, slope: f64) -> Self {
        Self { value, complement: 1.0 - value, slope }
    }
}

impl Link {
    /// The linear predictor that gives `mean`. It is not finite if none does.
    pub(super) fn linear(self, mean: f64) -> f64 {
        match self {
            Self::Identity => mean,
            Self::Log => mean.ln(),
            Self::Inverse => mean.recip(),
            Self::Sqrt => mean.sqrt(),
            Self::Logit => (mean / (1.0 - mean)).ln(),
            Self::Probit => Normal::standard().inverse_cdf(mean.clamp(0.0, 1.0)),
            Self::Cloglog => (-(-mean).ln_1p()).ln(),
        }
    }

    /// The inverse of the link. The bounds on `linear` keep variances from underflowing to zero.
    #[inline]
    pub(super) fn mean(self, linear: f64) -> Mean {
        let symmetric = |tail: f64, slope: f64| {
            let (value, complement) = if linear > 0.0 { (1.0 - tail, tail) } else { (tail, 1.0 - tail) };
            Mean { value, complement, slope }
        };
        match self {
            Self::Identity => Mean::new(linear, 1.0),
            Self::Log => {
                let value = linear.max(-350.0).exp();
                Mean::new(value, value)
            }
            Self::Inverse => Mean::new(linear.recip(), -linear.powi(-2)),
            Self::Sqrt => Mean::new(linear * linear.abs(), 2.0 * linear),
            Self::Logit => {
                let odds = (-linear.abs().min(700.0)).exp();
                let tail = odds / (1.0 + odds);
                symmetric(tail, tail * (1.0 - tail))
            }
            Self::Probit => {
                let (normal, distance) = (Normal::standard(), linear.abs().min(37.0));
                symmetric(normal.sf(distance), normal.pdf(distance))
            }
            Self::Cloglog => {
                let hazard = linear.clamp(-700.0, 6.5).exp();
                let complement = (-hazard).exp();
                Mean { value: -(-hazard).exp_m1(), complement, slope: hazard * complement }
            }
        }
    }

    /// A change of the linear predictor that matters, for responses of about this `size`.
    pub(super) fn unit(self, size: f64) -> f64 {
        match self {
            Self::Identity | Self::Inverse | Self::Sqrt if size > 0.0 => self.linear(size),
            _ => 1.0,
        }
    }
}
