//! What the caller may choose, and which choices go together.

use super::basis::Basis;
use super::regions::Regions;
use super::transform::Transform;
use crate::DEFAULT_SEED;
use crate::glm::Family;

/// Without `points`, a hundredth of the rows are returned, up to this many.
pub(super) const DEFAULT_MAX_POINTS: usize = 10_000;
/// Higher powers are lost to rounding beside the lower ones.
const MAX_DEGREE: usize = 12;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Method {
    /// Pseudo-points.
    #[default]
    Moments,
    /// Real rows, by recombination.
    Subset,
    /// A sample, with the weights that come closest.
    Reweighted,
    /// A sample, with the most even weights that match.
    EmpiricalLikelihood,
    /// Pseudo-points, in regions of rows that have a similar likelihood under a regression.
    Likelihood(Family),
    Random,
    /// A sample of each region, with the region's exact weight.
    Stratified,
}

impl Method {
    pub fn returns_real_rows(self) -> bool {
        !matches!(self, Self::Moments | Self::Likelihood(_))
    }

    pub(super) fn samples(self) -> bool {
        self.returns_real_rows() && self != Self::Subset
    }

    pub fn matches_sums(self) -> bool {
        !matches!(self, Self::Random | Self::Stratified)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    pub order: usize,
    pub points: Option<usize>,
    pub method: Method,
    /// Whether too few `points` are an error, or give the closest match.
    pub exact: bool,
    pub regions: Regions,
    pub basis: Basis,
    pub transform: Transform,
    pub seed: u64,
}

impl Options {
    pub fn new(order: usize) -> Self {
        Self {
            order,
            points: None,
            method: Method::default(),
            exact: true,
            regions: Regions::default(),
            basis: Basis::default(),
            transform: Transform::default(),
            seed: DEFAULT_SEED,
        }
    }

    /// The highest order that `columns` continuous columns allow.
    pub fn highest_order(&self, columns: usize, max_moments: usize) -> usize {
        if !self.method.matches_sums() {
            return usize::MAX;
        }
        let highest = if self.basis == Basis::Lags { columns.saturating_sub(1) } else { MAX_DEGREE };
        (1..=highest).take_while(|&order| self.basis.size(columns, order) <= max_moments).count()
    }

    /// Whether the survey must sample more rows than the points.
    pub(super) fn needs_sample(&self) -> bool {
        let draws = self.method.samples() && self.method != Method::Random;
        draws || self.regions != Regions::None || self.transform == Transform::Rank
    }

    /// The order whose sums the second pass keeps.
    pub(super) fn kept_order(&self) -> usize {
        if self.method.matches_sums() { self.order } else { 0 }
    }
}
