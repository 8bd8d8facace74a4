//! What can be said of a fitted cube as a statistical model.
//!
//! 1. Right after a fit, `findings` works out what takes the observed cells, and stores it with the cube.
//! 2. [`Statistics`] reads that back, and adds what the model alone can tell.

mod findings;
mod sparsity;
mod statistics;

pub use findings::{assess_classes, assess_loglinear, assess_mixture};
pub use statistics::Statistics;
