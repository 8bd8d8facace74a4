//! The crossed design: every moment matches in every region, and no region spans two strata or point masses.
//!
//! 1. A [`Crossing`] divides the strata by their point masses, and says how many points that takes.
//! 2. [`Crossing::plan`] cuts those parts into as many regions as the points allow.
//! 3. A second pass fills a [`Reduction`]: for each region, a few real rows with its basis sums.
//! 4. [`Plan::solve`] turns those into pseudo-points, or into weights for a sample.

mod plan;
mod pseudo_points;
mod recombine;
mod reduction;
mod reweight;
mod roots;
mod solve;

pub use plan::{Crossing, Need, Plan};
pub use reduction::{Layout, Reduction};
