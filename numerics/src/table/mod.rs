//! Sparse tables of cells, and requests for their marginals.

mod cells;
mod closeness;
mod dims;
mod group_ids;
mod layout;
mod margin;
mod margin_set;
mod product_rule;
pub(crate) mod rake;
mod request;
mod schema;
mod tally;
mod values;

pub use cells::Cells;
pub(crate) use cells::{select, unmasked};
pub(crate) use closeness::Closeness;
pub(crate) use dims::{Dims, formula, maximal};
pub use group_ids::GroupIds;
pub(crate) use group_ids::{Buckets, CodeColumn, sum_by, take};
pub use layout::{CubeLayout, DimensionKind, DimensionLayout, Level, MeasureLayout};
pub use margin::Margin;
pub(crate) use margin_set::{Entry, MarginSet};
pub(crate) use product_rule::{Form, ValueColumns};
pub use request::{Axis, Request};
pub(crate) use schema::{Role, Schema};
pub use tally::{Count, Tally};
pub use values::{Link, Value, ValueColumn};
