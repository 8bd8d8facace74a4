//! Whether a table is too sparse for G² to follow the chi-squared distribution.
//!
//! That distribution takes each cell's Poisson deviance to have the mean 1. It has about 1.15 in a cell expected to
//! hold 1 to 3 facts, and far less in one expected to hold almost none. Over many cells, the differences add up.

use crate::estimator::Estimator;
use crate::table::Request;
use crate::{Control, Result};

/// The most cells that are looked at one by one.
const MOST_CELLS: f64 = 100_000.0;
/// Without that look, Cochran's rule of thumb asks for this many facts in the average cell.
const FACTS_PER_CELL: f64 = 5.0;
/// From this mean on, the excess of a cell's mean deviance is 1 / (6 · mean) to two digits.
const LARGE_MEAN: f64 = 20.0;

/// By the average cell alone.
pub(super) fn looks_sparse(facts: f64, cells: f64) -> bool {
    facts < FACTS_PER_CELL * cells
}

/// Whether the fitted counts move the mean of G² from `df` by more than its standard deviation.
pub(super) fn is_sparse(
    model: &dyn Estimator,
    shape: &[usize],
    facts: f64,
    df: f64,
    control: &Control,
) -> Result<bool> {
    let request = Request::margin(shape, &Vec::from_iter(0..shape.len()));
    let cells = model.rows_at_most(&request, control);
    if cells > MOST_CELLS {
        return Ok(looks_sparse(facts, cells));
    }
    // A model may refuse so large an answer under the limits that it was fitted with.
    let Ok(fitted) = model.marginal(&request, control) else {
        return control.check().map(|()| looks_sparse(facts, cells));
    };
    let k_ln_k: Vec<f64> =
        (0..4 * LARGE_MEAN as u32).map(|k| f64::from(k) * f64::from(k.max(1)).ln()).collect();
    let excess = |&mean: &f64| {
        if mean >= LARGE_MEAN {
            return (6.0 * mean).recip();
        }
        let (mut probability, mut sum) = ((-mean).exp(), 0.0);
        for (k, k_ln_k) in k_ln_k.iter().enumerate().take(10 + 3 * mean as usize) {
            sum += probability * k_ln_k;
            probability *= mean / (k + 1) as f64;
        }
        2.0 * (sum - mean * mean.max(f64::MIN_POSITIVE).ln()) - 1.0
    };
    // The parameters take their share of the excess with them.
    let shift = fitted.facts.iter().map(excess).sum::<f64>() * df / fitted.len() as f64;
    Ok(facts < fitted.len() as f64 || shift.abs() > (2.0 * df).sqrt())
}
