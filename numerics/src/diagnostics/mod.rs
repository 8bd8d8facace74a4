//! Compares a model with a table.

pub mod check;
pub mod outliers;
