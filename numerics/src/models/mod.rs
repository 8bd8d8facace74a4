//! The families of model. Each is an [`Estimator`](crate::Estimator).

pub(crate) mod clusters;
pub mod loglinear;
pub(crate) mod maxent;
mod model;
pub mod nmf;

pub use model::{Family, Model};
