//! Data squashing: a few weighted points with the moments of many rows.
//!
//! 1. A first pass fills a [`Survey`]: the strata, and a sample of each.
//! 2. [`plan`] cuts the strata into as many regions as the points allow.
//! 3. A second pass fills a [`Reduction`]: for each region, a few real rows with its basis sums.
//! 4. [`Plan::solve`] turns those into pseudo-points, or into weights for a sample.
//!
//! The states of both passes merge and serialize, and neither grows with the rows. The scheme of
//! [`Regions`], the [`Basis`] and the solver know nothing of each other.

mod basis;
mod caratheodory;
mod chart;
mod gram;
mod options;
mod pilot;
mod plan;
mod pseudo_points;
mod quality;
mod recombine;
mod reduction;
mod regions;
mod reweight;
mod rows;
mod solve;
mod survey;
mod transform;

pub use basis::Basis;
pub use options::{Method, Options};
pub use pilot::Response;
pub use plan::{Need, Next, Plan, plan};
pub use quality::{Errors, TAILS, Tally, Yardstick};
pub use reduction::{Layout, Reduction};
pub use regions::Regions;
pub use rows::{Batch, Rows};
pub use survey::{Key, Survey};
pub use transform::Transform;
