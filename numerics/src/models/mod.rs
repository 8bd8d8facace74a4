//! The families of model.

pub(crate) mod clusters;
pub mod loglinear;
pub(crate) mod maxent;
pub mod nmf;
