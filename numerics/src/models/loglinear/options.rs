//! What a caller may ask of a fit, and the limits of it.

use crate::selection::Criterion;
use crate::table::{Cells, Dims};
use crate::{Error, Result};

/// The default of [`Options::max_cells`].
pub const DEFAULT_MAX_CELLS: usize = 50_000_000;
/// The most terms of a formula.
const MAX_TERMS: usize = 2000;

#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    pub terms: Terms,
    /// The share of the facts by which the fitted margins may differ from the observed ones, in total.
    /// By default 1e-4, and small tables go on to 1e-11.
    pub tolerance: Option<f64>,
    /// The most sweeps of IPF. By default 10,000, and down to 100 on the largest tables.
    pub max_iterations: Option<usize>,
    /// The most rows of a margin, of IPF's tables together, and of a table made to answer a request.
    pub max_cells: usize,
}

impl Default for Options {
    fn default() -> Self {
        let terms = Terms::Search { direction: Direction::Backward, rule: Rule::Criterion(Criterion::Aic) };
        Self { terms, tolerance: None, max_iterations: None, max_cells: DEFAULT_MAX_CELLS }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Terms {
    /// Each term's dimensions, in any order. Main effects are always included.
    Given(Vec<Vec<usize>>),
    Search {
        direction: Direction,
        rule: Rule,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Backward,
    Forward,
}

/// What decides whether a term is worth its parameters.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    Criterion(Criterion),
    /// The likelihood-ratio test at this level.
    Test {
        alpha: f64,
    },
}

pub(super) fn validate(cells: &Cells, options: &Options) -> Result<()> {
    let (width, most) = (cells.shape.len(), Dims::CAPACITY);
    if width > most {
        return Err(Error::TooLarge(format!(
            "a log-linear model takes at most {most} dimensions, not {width}"
        )));
    }
    let problem = match (&options.terms, options.tolerance) {
        _ if width == 0 => "a log-linear model needs at least one dimension".into(),
        _ if cells.is_empty() => "the table has no facts to fit".into(),
        _ if options.max_iterations == Some(0) => "max_iterations must be at least 1".into(),
        (_, Some(tolerance)) if !(tolerance > 0.0 && tolerance.is_finite()) => {
            format!("tolerance must be a positive number, not {tolerance}")
        }
        (&Terms::Search { rule: Rule::Test { alpha }, .. }, _) if !(alpha > 0.0 && alpha < 1.0) => {
            format!("alpha must lie between 0 and 1, not {alpha}")
        }
        (Terms::Given(terms), _) if terms.iter().flatten().any(|&d| d >= width) => {
            format!("a term names a dimension beyond the cube's {width}")
        }
        (Terms::Given(terms), _) if terms.len() > MAX_TERMS => {
            let count = terms.len();
            return Err(Error::TooLarge(format!("a formula takes at most {MAX_TERMS} terms, not {count}")));
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(problem))
}
