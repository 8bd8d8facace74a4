//! What is to be squashed.

use synopsis_numerics::squash::Options;

use crate::rows::Source;

/// A table, and the role of each of its columns.
#[derive(Debug, Clone)]
pub(crate) struct Squash {
    pub source: Source,
    pub continuous: Vec<String>,
    /// Columns that hold the values of the caller's own functions. They are not returned.
    pub own_functions: Vec<String>,
    pub strata: Vec<String>,
    pub factors: Vec<String>,
    /// The categorical columns that are strata if the points allow it, and otherwise factors.
    pub undecided: Vec<String>,
    /// For the likelihood method.
    pub regression: Option<RegressionColumns>,
    pub options: Options,
}

#[derive(Debug, Clone)]
pub(crate) struct RegressionColumns {
    /// A continuous column or a stratum.
    pub response: String,
    /// By default, the other continuous columns and the caller's own functions.
    pub predictors: Option<Vec<String>>,
}

impl Squash {
    /// The columns that have sums.
    pub fn numbers(&self) -> impl Iterator<Item = &String> {
        self.continuous.iter().chain(&self.own_functions)
    }
}
