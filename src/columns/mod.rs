//! Users' columns as the numerics take them: member codes, checked numbers, and the terms of a formula.

pub(crate) mod covariates;
pub(crate) mod formula;
pub(crate) mod members;
pub(crate) mod numbers;
