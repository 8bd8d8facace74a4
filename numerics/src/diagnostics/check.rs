//! Compares a model's margin with the observed one.

use itertools::{Itertools, izip};

use crate::estimator::Estimator;
use crate::table::{Cells, GroupIds, Request};
use crate::{Control, Error, Result};

/// The absolute error by cell, over some of a margin's cells.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Errors {
    pub cells: f64,
    /// `None` without cells.
    pub mean: Option<f64>,
    /// The sample standard deviation; `None` with fewer than two cells.
    pub deviation: Option<f64>,
}

/// How far one margin of a model is from a table's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Check {
    /// Σ|estimate − observed| / Σ observed, on unrounded estimates.
    pub error: f64,
    /// Over the whole dense margin.
    pub all: Errors,
    /// Over the cells with no observed facts.
    pub empty: Errors,
    /// Groups whose estimate rounds to 1 or more, and that have no observed facts.
    pub invented: usize,
    /// Groups that have observed facts, and whose estimate rounds to 0.
    pub missed: usize,
}

/// Checks the margin over `dimensions`. Members of `observed` beyond `model_shape` are expected 0.
pub fn compare(
    observed: &Cells,
    model: &dyn Estimator,
    model_shape: &[usize],
    dimensions: &[usize],
    max_cells: usize,
    control: &Control,
) -> Result<Check> {
    if observed.is_empty() {
        return Err(Error::Invalid("the table has no facts to check the cube against".into()));
    }
    let request = Request::margin(model_shape, dimensions);
    let rows = model.rows_at_most(&request, control);
    if rows > max_cells as f64 {
        return Err(Error::TooLarge(format!(
            "the margin to check may have {rows:.3e} cells, more than {max_cells}; check fewer dimensions \
             at a time, or raise synopsis.max_cells"
        )));
    }
    control.check()?;
    let estimated = model.marginal(&request, control)?;
    control.check()?;

    let shape = dimensions.iter().map(|&d| observed.shape[d].max(model_shape[d])).collect_vec();
    let theirs = izip!(dimensions, &shape).map(|(&d, &size)| (&observed.codes[d][..], size)).collect_vec();
    let ours = izip!(&estimated.codes, &shape).map(|(codes, &size)| (&codes[..], size)).collect_vec();
    let [theirs, ours] = GroupIds::shared((observed.len(), &theirs), (estimated.len(), &ours));
    let (exact, estimates) = (theirs.sum(&observed.facts), ours.sum(&estimated.facts));
    let pairs = izip!(exact.iter().copied(), estimates.iter().copied());

    let cells: f64 = shape.iter().map(|&size| size as f64).product();
    let filled = exact.iter().filter(|&&x| x > 0.0).count() as f64;
    let error = |(x, estimate): (f64, f64)| (estimate - x).abs();
    let shown = |estimate: f64| estimate.round() >= 1.0;
    Ok(Check {
        error: pairs.clone().map(error).sum::<f64>() / observed.total(),
        all: Errors::new(cells, pairs.clone().map(error)),
        empty: Errors::new(cells - filled, pairs.clone().filter(|&(x, _)| x == 0.0).map(error)),
        invented: pairs.clone().filter(|&(x, estimate)| x == 0.0 && shown(estimate)).count(),
        missed: pairs.filter(|&(x, estimate)| x > 0.0 && !shown(estimate)).count(),
    })
}

impl Errors {
    /// Cells that `errors` leaves out have none.
    fn new(cells: f64, errors: impl Iterator<Item = f64> + Clone) -> Self {
        let errors = errors.filter(|&error| error > 0.0);
        let mean = errors.clone().fold(0.0, |sum, error| sum + error) / cells;
        let (listed, squares) =
            errors.fold((0.0, 0.0), |(n, sum), error| (n + 1.0, sum + (error - mean).powi(2)));
        let variance = (squares + (cells - listed) * mean * mean) / (cells - 1.0);
        Self { cells, mean: (cells > 0.0).then_some(mean), deviation: (cells > 1.0).then(|| variance.sqrt()) }
    }
}
