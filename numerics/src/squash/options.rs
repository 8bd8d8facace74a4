//! What the caller may choose, and which choices go together.

use super::basis::Basis;
use super::transform::Transform;
use crate::DEFAULT_SEED;
use crate::glm::Family;

/// Without `points`, a hundredth of the rows are returned, up to this many.
pub(super) const DEFAULT_MAX_POINTS: usize = 10_000;
/// Higher powers are lost to rounding beside the lower ones.
const MAX_DEGREE: usize = 12;

/// By default, the sums of each degree count this much less than those of the degree below, where the match
/// is by least squares. A steep fall keeps the means and variances right, which most statistics rest on.
const WEIGHT_PER_DEGREE: f64 = 1e-3;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Regions {
    /// Cut where the moments leave the most unsaid: a wide, full region, at its mean.
    #[default]
    Adaptive,
    /// Cut the columns in turn at their medians.
    Rectangles,
    /// Shells around a stratum's centre, cut by the column in which a row lies farthest out.
    Spheres,
    /// Halve wherever a Haar coefficient of the rows' density passes a threshold.
    Wavelet,
    None,
}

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

    pub fn samples(self) -> bool {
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
    /// For [`Regions::Wavelet`], the standard errors by which a coefficient must stand out to be kept.
    pub threshold: Option<f64>,
    pub basis: Basis,
    /// The weight of each degree's squared errors, from degree 1, where the match is by least squares.
    pub moment_weights: Option<Vec<f64>>,
    /// For every column that `column_transforms` does not reach.
    pub transform: Transform,
    /// For the continuous columns, in their order.
    pub column_transforms: Vec<Transform>,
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
            threshold: None,
            basis: Basis::default(),
            moment_weights: None,
            column_transforms: Vec::new(),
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

    /// Whether the result may miss the sums, and then comes as close as it can by least squares.
    pub fn accepts_closest(&self) -> bool {
        self.method == Method::Reweighted || !self.exact
    }

    /// The highest degree among the basis functions. Lags of any length are products of two columns.
    pub fn highest_degree(&self) -> usize {
        if self.basis == Basis::Lags { 2 } else { self.order }
    }

    /// The weight of a squared error in a sum of this degree. The greatest is 1, which the total has too.
    pub(super) fn weight_of_degree(&self, degree: usize) -> f64 {
        match (degree.checked_sub(1), &self.moment_weights) {
            (None, _) => 1.0,
            (Some(above), None) => WEIGHT_PER_DEGREE.powi(above as i32),
            (Some(above), Some(weights)) => weights[above] / weights.iter().copied().fold(0.0, f64::max),
        }
    }

    pub(super) fn transform_of(&self, column: usize) -> Transform {
        self.column_transforms.get(column).copied().unwrap_or(self.transform)
    }

    /// Whether the survey's sample must be large enough to cut regions on, or to estimate ranks.
    pub(super) fn needs_large_sample(&self) -> bool {
        let draws = self.method.samples() && self.method != Method::Random;
        let ranks = self.transform == Transform::Rank || self.column_transforms.contains(&Transform::Rank);
        draws || ranks || self.regions != Regions::None
    }

    /// The order whose sums the second pass keeps.
    pub(super) fn kept_order(&self) -> usize {
        if self.method.matches_sums() { self.order } else { 0 }
    }
}
