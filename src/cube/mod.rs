//! A cube: a model over member codes, and the columns that give the codes their meaning.

mod choose_columns;
mod columns;
mod columns_file;
mod details_file;
mod file;
mod fitted;
mod location;
mod method;
mod read_cells;
mod shape_cells;
mod study;
mod survey;
mod table;

pub(crate) use columns::{Columns, Dimension};
pub(crate) use fitted::Cube;
pub(crate) use location::{CubeFactory, CubeFile};
pub use method::Method;
pub(crate) use read_cells::{Allowance, CellQuery, Detail};
pub(crate) use study::Study;
pub(crate) use table::CubeTable;

/// This module's passes, for a cluster's processes to recognize.
#[cfg(feature = "cluster")]
pub(crate) const PASSES: &[crate::exec::portable::Portable] =
    &[crate::exec::portable::Portable::of::<survey::Survey>()];
