//! Data squashing: a few weighted points with the moments of many rows.
//!
//! A first pass fills a [`Survey`]: the strata, and a sample of each, in which [`Masses`] finds the point
//! masses. A second pass then serves one of two designs.
//!
//! - [`crossed`] gives each combination of categories and point masses regions of its own, and matches all
//!   moments in each region. It is by far the more accurate, but the combinations multiply.
//! - [`balanced`] picks real rows with nearly even weights, and matches margins: the moments of the whole
//!   table, and totals and means by category. Its needs add up over the columns.
//!
//! The states of all passes merge and serialize, and none grows with the rows. The scheme of [`Regions`],
//! the [`Basis`] and the solvers know nothing of each other.

pub mod balanced;
mod basis;
mod calibration;
mod caratheodory;
mod chart;
pub mod crossed;
mod features;
mod gram;
mod masses;
mod options;
mod quality;
mod regions;
mod rows;
mod survey;
mod transform;

pub use basis::Basis;
pub use masses::Masses;
pub use options::{Method, Options, Regions};
pub use quality::{ColumnErrors, Errors, TAILS, Tally, Yardstick};
pub use regions::{PilotModel, Variable};
pub use rows::{Batch, Rows, effective_size};
pub use survey::{Key, RowShape, Survey};
pub use transform::Transform;
