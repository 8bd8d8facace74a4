//! Sparse tables of cells, and requests for their marginals.

mod cells;
mod dims;
mod group_ids;
mod margin;
mod ranks;
mod request;

pub use cells::{Cells, Measure};
pub(crate) use cells::{select, take, unmasked};
pub(crate) use dims::{Dims, formula, maximal};
pub use group_ids::GroupIds;
pub(crate) use group_ids::{Buckets, CodeColumn, sum_by};
pub use margin::Margin;
pub(crate) use margin::{holder, smallest};
pub use ranks::Ranks;
pub use request::{Axis, Request};
