//! What a caller may ask of a fit, and the limits of it.

use crate::selection::Criterion;
use crate::table::Cells;
use crate::{DEFAULT_SEED, Error, Result};

const MOST_RESTARTS: usize = 100_000;
/// The limit on M × non-empty cells, at which an iteration takes some ten seconds of one core.
const MOST_PAIRS: usize = 100_000_000_000;

/// How M, the number of components, is chosen.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Components {
    /// This many, or one for each non-empty cell if those are fewer.
    Fixed(usize),
    /// The best by a criterion.
    Best(Criterion),
    /// The fewest whose G² is at most this.
    WithinG2(f64),
}

/// The options of [`fit`](super::fit).
#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    pub components: Components,
    pub seed: u64,
    /// The starts to race. By default from 512 on a small cube to 1 on a large one.
    pub restarts: Option<usize>,
    /// The gain in log-likelihood per fact and iteration at which a fit has converged. By default 2·10⁻⁴,
    /// but the fit goes on to 10⁻¹² while that is cheap.
    pub tolerance: Option<f64>,
    /// The most iterations of one start. By default 10,000.
    pub max_iterations: Option<usize>,
    /// The limit on M × the members of all dimensions.
    pub max_parameters: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            components: Components::Best(Criterion::Aic),
            seed: DEFAULT_SEED,
            restarts: None,
            tolerance: None,
            max_iterations: None,
            max_parameters: 50_000_000,
        }
    }
}

impl Options {
    /// Refuses options that make no sense for any cube. [`fit`](super::fit) does so too.
    pub fn validate(&self) -> Result<()> {
        let problem = match *self {
            Self { components: Components::Fixed(0), .. } => {
                "the number of components must be at least 1".into()
            }
            Self { components: Components::WithinG2(g2), .. } if !(g2.is_finite() && g2 >= 0.0) => {
                format!("max_g2 must be a finite number of at least 0, not {g2}")
            }
            Self { restarts: Some(restarts), .. } if !(1..=MOST_RESTARTS).contains(&restarts) => {
                format!("restarts must be between 1 and {MOST_RESTARTS}, not {restarts}")
            }
            Self { tolerance: Some(tolerance), .. } if !(tolerance.is_finite() && tolerance >= 0.0) => {
                format!("tolerance must be a finite number of at least 0, not {tolerance}")
            }
            Self { max_iterations: Some(0), .. } => "max_iterations must be at least 1".into(),
            _ => return Ok(()),
        };
        Err(Error::Invalid(problem))
    }

    /// The most components that the limits allow for `cells`, or an error if that is fewer than `needed`.
    pub(super) fn most_components(&self, cells: &Cells, needed: usize) -> Result<usize> {
        let members: usize = cells.shape.iter().sum();
        let (by_size, by_work) = (self.max_parameters / members, MOST_PAIRS / cells.len());
        if needed > by_size {
            return Err(Error::TooLarge(format!(
                "M = {needed} over {members} members makes {} parameters, above the limit of {}; use fewer \
                 components or coarser dimensions, or raise synopsis.max_parameters",
                needed.saturating_mul(members),
                self.max_parameters
            )));
        }
        if needed > by_work {
            return Err(Error::TooLarge(format!(
                "M = {needed} is too much work for {} non-empty cells; use at most {by_work} components, or \
                 fewer dimensions",
                cells.len()
            )));
        }
        Ok(by_size.min(by_work).min(cells.len()))
    }
}
