//! Calibration, as in survey sampling: the weights nearest to some prior ones that give functions their means.
//!
//! The problem has a convex dual with one multiplier per function, which damped Newton steps minimize.

use faer::linalg::solvers::Llt;
use faer::{Mat, Side};
use itertools::{Itertools, izip};

use super::features::Features;
use super::gram::solve;
use super::options::{Method, Options};
use crate::{Control, Error, Result};

/// The steps that a calibration usually takes, for the progress bar, and those after which it is given up.
const USUAL_STEPS: f64 = 10.0;
const MAX_STEPS: usize = 100;
/// The steps stop when each mean is this close, in units of its function's root mean square.
const TOLERANCE: f64 = 1e-12;
/// If they stall before that, this still matches. They do where columns are dependent but for their rounding,
/// as a total in single precision is on its parts, and then the error is about that rounding.
const STALLED_TOLERANCE: f64 = 5e-7;
/// The share of a Gram matrix's diagonal that is added to it, so that dependent functions can be factorized.
const DAMPING: f64 = 1e-13;
/// Least squares: the cost of unequal weights beside a squared error in a mean. Without it, sums out of the
/// rows' reach would leave only a few rows with any weight.
const RIDGE: f64 = 1e-8;
/// A function of weight 0 gets this one, which leaves it as good as free.
const LEAST_WEIGHT: f64 = 1e-20;

/// What "nearest" means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Distance {
    /// The least relative entropy, which is raking.
    Entropy,
    /// The greatest Σ log(weight).
    EmpiricalLikelihood,
}

impl Distance {
    pub fn of(method: Method) -> Self {
        if method == Method::EmpiricalLikelihood { Self::EmpiricalLikelihood } else { Self::Entropy }
    }

    /// A row's term of the dual, the factor for its weight, and the term's curvature.
    pub fn at(self, score: f64) -> [f64; 3] {
        match self {
            Self::Entropy => [score.exp(); 3],
            Self::EmpiricalLikelihood if score >= 1.0 => [f64::INFINITY; 3],
            Self::EmpiricalLikelihood => [-(-score).ln_1p(), (1.0 - score).recip(), (1.0 - score).powi(-2)],
        }
    }
}

/// The slack that turns a calibration into least squares, for a function of this degree.
pub(super) fn least_squares_slack(options: &Options, degree: usize) -> f64 {
    RIDGE / options.weight_of_degree(degree).max(LEAST_WEIGHT)
}

pub(super) struct Calibration<'a> {
    /// The means wanted. The first function is the constant.
    pub means: &'a [f64],
    /// Each function's root mean square.
    pub scales: &'a [f64],
    /// How far each mean gives way. Those of 0 must match.
    pub slack: &'a [f64],
    pub distance: Distance,
    /// The steps that may pass without halving the error.
    pub patience: usize,
}

pub(super) struct Calibrated {
    /// For each row, the factor for its prior weight.
    pub factors: Vec<f64>,
    /// A row's inner product with these is its score, from which [`Distance::at`] makes its factor.
    pub multipliers: Vec<f64>,
    pub matched: bool,
}

impl Calibration<'_> {
    /// `priors` add up to about 1.
    pub fn solve(&self, features: &Features, priors: &[f64], control: &Control) -> Result<Calibrated> {
        let _memory = control.hold(bytes_of_factorization(features.functions))?;
        let ridges = izip!(self.slack, self.scales).map(|(slack, scale)| slack * scale * scale).collect_vec();
        let dual = |multipliers: &[f64]| {
            let term = |row| self.distance.at(features.dot(row, multipliers));
            let terms = (0..priors.len()).map(term).collect_vec();
            let rows: f64 = izip!(&terms, priors).map(|(term, prior)| term[0] * prior).sum();
            let means: f64 =
                izip!(multipliers, self.means, &ridges).map(|(m, mean, r)| m * (r * m / 2.0 - mean)).sum();
            (rows + means, terms)
        };
        let mut multipliers = vec![0.0; features.functions];
        let (mut value, mut terms) = dual(&multipliers);
        let (mut error, mut last_halving) = (f64::INFINITY, (0, f64::INFINITY));
        for steps in 0..=MAX_STEPS {
            control.check()?;
            control.advance((1.0 - control.done()) / USUAL_STEPS);
            let weighted =
                |part: usize| izip!(&terms, priors).map(|(term, prior)| term[part] * prior).collect_vec();
            let gradient = izip!(features.sums(&weighted(1)), self.means, &ridges, &multipliers)
                .map(|(sum, mean, ridge, multiplier)| sum - mean + ridge * multiplier)
                .collect_vec();
            error =
                izip!(&gradient, self.scales).map(|(slope, scale)| slope.abs() / scale).fold(0.0, f64::max);
            let halved = error < last_halving.1 / 2.0;
            if halved {
                last_halving = (steps, error);
            }
            let stalled = !halved && (error <= STALLED_TOLERANCE || steps - last_halving.0 >= self.patience);
            if error <= TOLERANCE || stalled || steps == MAX_STEPS {
                break;
            }
            let step = solve(&factorize(features.gram(&weighted(2)), &ridges, self.scales)?, &gradient);
            let trials = (0..40).map(|halvings| {
                let trial =
                    izip!(&multipliers, &step).map(|(m, s)| m - s / f64::from(halvings).exp2()).collect_vec();
                (dual(&trial), trial)
            });
            // Near the optimum, the gain is below the rounding of the dual's value.
            let mut better = trials.filter(|((trial, _), _)| *trial <= value + 1e-12 * (1.0 + value.abs()));
            let Some(found) = better.next() else { break };
            ((value, terms), multipliers) = found;
        }
        let factors = terms.iter().map(|term| term[1]).collect();
        Ok(Calibrated { factors, multipliers, matched: error <= STALLED_TOLERANCE })
    }
}

/// The memory of a Gram matrix, the columns that it is summed in, and its factor.
pub(super) fn bytes_of_factorization(functions: usize) -> usize {
    3 * functions * functions * size_of::<f64>()
}

/// The Cholesky factor of the lower triangle `gram`, with `ridges` and the least damping that works added to
/// its diagonal. A function that is 0 in every row is damped by its scale.
pub(super) fn factorize(mut gram: Mat<f64>, ridges: &[f64], scales: &[f64]) -> Result<Llt<f64>> {
    let sizes =
        scales.iter().enumerate().map(|(i, scale)| gram[(i, i)] + scale * scale / 100.0).collect_vec();
    ridges.iter().enumerate().for_each(|(i, ridge)| gram[(i, i)] += ridge);
    let mut dampings =
        std::iter::successors(Some(DAMPING), |damping| Some(damping * 30.0)).take_while(|&d| d < 1.0);
    let factor = dampings.find_map(|damping| {
        sizes.iter().enumerate().for_each(|(i, size)| gram[(i, i)] += damping * size);
        gram.llt(Side::Lower).ok()
    });
    factor.ok_or_else(|| {
        Error::Invalid("the moments overflow; use a lower order, or transform => 'log'".into())
    })
}
