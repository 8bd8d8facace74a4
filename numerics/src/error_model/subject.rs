//! What calibration knows of the cube whose errors it measures.

use crate::estimator::Estimator;
use crate::table::{Dims, MarginSet, Request};

/// The share of a group's errors that its interval is fitted to hold. It is above 95% since it is fitted to them.
pub(super) const COVERAGE: f64 = 0.96;

pub(crate) struct Subject<'a> {
    pub model: &'a dyn Estimator,
    pub shape: &'a [usize],
    pub margins: &'a MarginSet,
    /// The attributes that a request's estimate is made over.
    pub resolve: Box<dyn Fn(&Request) -> Dims + Sync + 'a>,
    pub facts: f64,
    /// Whether all answers are sums of one table.
    pub adds_up: bool,
    /// A multiple of the blocks to probe.
    pub effort: usize,
}
