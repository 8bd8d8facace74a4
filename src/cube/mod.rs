//! A cube: a model over member codes, and the columns that give the codes their meaning.

mod choose_columns;
mod columns;
mod columns_file;
mod count_margins;
mod details_file;
mod file;
mod fitted;
mod location;
mod method;
mod read_cells;
mod row_batches;
mod sample_cells;
mod shape_cells;
mod study;
mod survey;
mod table;

pub(crate) use columns::{Columns, Dimension};
pub(crate) use fitted::Cube;
pub(crate) use location::{CubeFactory, CubeFile};
pub use method::Method;
pub(crate) use method::inputs;
pub(crate) use read_cells::{Allowance, CellQuery, Detail};
pub(crate) use study::{Evidence, Study};
pub(crate) use table::CubeTable;

#[cfg(feature = "cluster")]
use crate::exec::portable::Portable;

/// This module's passes, for a cluster's processes to recognize.
#[cfg(feature = "cluster")]
pub(crate) const PASSES: &[Portable] = &[
    Portable::of::<survey::Survey>(),
    Portable::of::<sample_cells::SampleCells>(),
    Portable::of::<count_margins::CountMargins>(),
];
