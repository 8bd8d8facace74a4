//! Error bars, from the model's errors against the exact cells.

use serde::{Deserialize, Serialize};

use crate::{Cells, Control, Estimator, Request, Result};

/// Errors of the facts and of each measure's sum, in units of the square root of the count.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Calibration {
    facts: f64,
    sums: Vec<f64>,
}

impl Calibration {
    pub fn new(cells: &Cells, model: &dyn Estimator, control: &Control) -> Result<Self> {
        let mut calibration = Self { facts: 2.0, sums: vec![0.0; cells.measures.len()] };
        for first in (1..cells.shape.len()).map(|d| d - 1).take(8) {
            control.check()?;
            let request = Request::margin(&cells.shape, &[first, first + 1]);
            if model.is_exact(&request) || model.rows_at_most(&request) > 1e5 {
                continue;
            }
            let (exact, mut errors) = (cells.marginal(&request), model.marginal(&request)?);
            errors.codes.iter_mut().zip(&exact.codes).for_each(|(codes, more)| codes.extend(more));
            errors.facts.extend(exact.facts.iter().map(|facts| -facts));
            let squares: f64 = errors.merged().facts.iter().map(|error| error * error).sum();
            calibration.facts = calibration.facts.max(2.0 * (squares / cells.total()).sqrt());
        }
        for (scale, measure) in calibration.sums.iter_mut().zip(&cells.measures) {
            *scale = calibration.facts * measure.magnitude() / cells.total();
        }
        Ok(calibration)
    }

    pub fn intervals(&self, _grouped: &[usize], _filtered: &[usize]) -> Intervals {
        Intervals(self.clone())
    }
}

/// Half-widths of the 95% intervals around the groups of one inexact answer.
#[derive(Debug, Clone)]
pub struct Intervals(Calibration);

impl Intervals {
    /// Around a group's estimated facts.
    pub fn count(&self, facts: f64) -> f64 {
        self.0.facts * facts.max(1.0).sqrt()
    }

    /// Around the estimated count of a measure's values.
    pub fn measure_count(&self, _measure: usize, count: f64) -> f64 {
        self.count(count)
    }

    /// Around the estimated `sum` of `count` values.
    pub fn sum(&self, measure: usize, count: f64, _sum: f64) -> f64 {
        self.0.sums.get(measure).map_or(0.0, |scale| scale * count.max(1.0).sqrt())
    }

    /// Around `sum / count`.
    pub fn average(&self, measure: usize, count: f64, sum: f64) -> f64 {
        self.sum(measure, count, sum) / count.max(1.0)
    }
}
