//! Errors of a cube that has had rows added, and whose earlier cells are gone.
//!
//! 1. The earlier model stands in for those cells. Against it and the added cells, the new model has a *drift*.
//! 2. The earlier model had errors of its own. They are taken to fill its intervals, with exponential tails.
//! 3. The two are independent, except that the earlier bias may recur in proportion to the added facts.

use rand::Rng;
use rand::distr::weighted::WeightedIndex;

use super::subject::{COVERAGE, Subject};
use crate::table::Request;
use crate::{Control, Result};

/// Once a group has grown by more than this ratio, its drift shows what bias there is.
const MOST_GROWTH: f64 = 4.0;

/// The request without the members that the earlier cube lacks.
pub(super) fn known_part(earlier: &Subject, request: &Request) -> Request {
    let mut request = request.clone();
    request.axes.iter_mut().for_each(|axis| axis.class_of.truncate(earlier.shape[axis.dimension]));
    request
}

/// Random members, by the root of their earlier facts. That is about how common they were among the cells.
pub(super) fn members(
    earlier: &Subject,
    dimension: usize,
    draws: usize,
    rng: &mut impl Rng,
) -> Result<Vec<u32>> {
    let margin =
        earlier.model.marginal(&Request::margin(earlier.shape, &[dimension]), &Control::default())?;
    let rows = WeightedIndex::new(margin.facts.iter().map(|facts| facts.sqrt()));
    Ok(rows.map_or(vec![], |rows| (0..draws).map(|_| margin.codes[0][rng.sample(&rows)]).collect()))
}

/// What a half-width becomes when its group's facts grow by `added`. If the earlier error e recurs in a
/// growth by g, the whole error is e + g·e. The drift has g·e, so the square still lacks (1 + 2g)·e².
pub(super) fn grown(half_width: f64, facts: f64, added: f64) -> f64 {
    half_width * (1.0 + 2.0 * (added / facts).abs().min(MOST_GROWTH)).sqrt()
}

/// What is known of the size of a group's error.
#[derive(Debug, Clone, Copy)]
pub(super) struct Deviation {
    /// The whole error, if there is no earlier cube.
    pub drift: f64,
    /// The half-width for the earlier cube's error.
    pub inherited: f64,
}

impl Deviation {
    pub fn in_units_of(self, unit: f64) -> Self {
        Self { drift: self.drift / unit, inherited: self.inherited / unit }
    }

    /// The error, if the earlier one was this `share` of its half-width.
    pub fn given(self, share: f64) -> f64 {
        (self.drift.powi(2) + (share * self.inherited).powi(2)).sqrt()
    }

    /// The chance that the error is above `width`.
    pub fn chance_above(self, width: f64) -> f64 {
        if width < self.drift || self.inherited == 0.0 {
            return f64::from(width < self.drift);
        }
        let share = (width.powi(2) - self.drift.powi(2)).sqrt() / self.inherited;
        (share * (1.0 - COVERAGE).ln()).exp()
    }
}
