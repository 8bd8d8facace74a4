//! What a regression is to fit.

use serde::{Deserialize, Serialize};

use super::design::Product;
use super::family::Family;
use super::link::Link;

/// How the response varies around the linear predictor.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ResponseModel {
    pub family: Family,
    pub link: Link,
    /// Whether a binomial or Poisson variance is multiplied by an estimated dispersion.
    pub quasi: bool,
    /// Whether standard errors come from the sandwich estimator, HC0, which does not trust the variance.
    pub robust: bool,
}

impl From<Family> for ResponseModel {
    fn from(family: Family) -> Self {
        Self { family, link: family.links()[0], quasi: false, robust: false }
    }
}

/// A model. It always has an intercept.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Specification {
    pub response: ResponseModel,
    pub products: Vec<Product>,
    /// The number that is added to the linear predictor as it is.
    pub offset: Option<usize>,
}
