//! The balanced design: real rows, with nearly even weights, that match margins rather than every region.
//!
//! 1. [`Plan::new`] chooses the functions whose sums must match: the basis over the whole table, each level's
//!    total and means, and as many more as the points allow.
//! 2. A pass fills a [`Pool`] with those sums, and with a sample in which unusual rows are far more likely:
//!    those of high leverage. If the sample cannot express the sums, the pass is repeated with better leverages.
//! 3. The pool is dealt into as many groups of similar rows as there are points, and one row is picked from
//!    each. Picks are exchanged until the sums nearly match, and so do the histograms of all pairs of columns.
//!    This is balanced sampling, by local search.
//! 4. Calibration then makes the sums exact, and has to move the weights only a little.

mod design;
mod grouping;
mod histograms;
mod margins;
mod plan;
mod pool;
mod select;
mod slots;
mod solve;

pub use design::Design;
pub use plan::{Factor, Plan};
pub use pool::Pool;
pub use solve::Outcome;
