//! A cube: a model over member codes, and the columns that give the codes their meaning.

mod columns;
mod columns_file;
mod file;
mod fitted;
mod location;
mod method;
mod read_cells;
mod study;
mod table;

pub(crate) use columns::Columns;
pub(crate) use fitted::Cube;
pub(crate) use location::{CubeFactory, CubeFile};
pub use method::Method;
pub(crate) use read_cells::CellQuery;
pub(crate) use study::Study;
pub(crate) use table::CubeTable;
