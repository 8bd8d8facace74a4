//! Error bars, from a model's errors against the exact cells.
//!
//! 1. `block` picks a few dozen small marginals. Each costs one pass over the cells and one request to the model.
//! 2. `probe` answers hundreds of random queries from them, both ways.
//! 3. `regression` fits a high quantile of the errors as a `surface`: a function of the dimensions that a
//!    query groups by and filters on, and of the group's estimated size.
//! 4. `intervals` reads half-widths off the surfaces. That of a sum corrects what its count and average imply.
//! 5. `exceptions` finds the groups that are far outside their intervals.
//!
//! Once rows are added to a cube, `earlier` stands in for the cells that are gone.

mod block;
mod calibration;
mod earlier;
mod exceptions;
mod intervals;
mod probe;
mod regression;
mod subject;
mod surface;

pub(crate) use calibration::Calibration;
pub(crate) use exceptions::Exceptions;
pub use intervals::Intervals;
pub(crate) use intervals::{Bars, MeasureBars};
pub(crate) use probe::{SHOWN, Truth, blocks_to_count};
pub(crate) use subject::Subject;
pub(crate) use surface::{Layout, Surface};
