//! A cube: a model over member codes, and the columns that give the codes their meaning.

mod file;
mod method;
mod read_cells;
mod table;

use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, exec_datafusion_err};
use synopsis_numerics::loglinear::LogLinear;
use synopsis_numerics::nmf::Nmf;
use synopsis_numerics::{Cells, Synopsis};

use crate::columns::members::Encoder;
use crate::lineage::Source;
pub(crate) use file::{CubeFactory, CubeFile};
pub use method::Method;
pub(crate) use read_cells::CellQuery;
pub(crate) use table::CubeTable;

#[derive(Debug)]
pub(crate) struct Cube {
    pub columns: Columns,
    pub synopsis: Arc<Synopsis>,
    pub source: Source,
    /// The size of its file, which takes a while to find out.
    file_size: OnceLock<usize>,
}

#[derive(Debug, Clone)]
pub(crate) struct Columns {
    pub dimensions: Vec<Dimension>,
    pub measures: Vec<FieldRef>,
}

#[derive(Debug, Clone)]
pub(crate) struct Dimension {
    pub field: FieldRef,
    /// The value of each member code.
    pub members: ArrayRef,
}

impl Cube {
    pub fn new(columns: Columns, synopsis: impl Into<Arc<Synopsis>>, source: Source) -> Self {
        Self { columns, synopsis: synopsis.into(), source, file_size: OnceLock::new() }
    }

    pub fn loglinear(&self) -> Result<&LogLinear> {
        self.synopsis.fit().model.loglinear().ok_or_else(|| {
            let kind = self.synopsis.kind();
            exec_datafusion_err!("this {kind} cube has no effects. loglinear_fit makes a cube that has")
        })
    }

    pub fn nmf(&self) -> Result<&Nmf> {
        let model = &self.synopsis.fit().model;
        model.nmf().ok_or_else(|| {
            exec_datafusion_err!(
                "this {} cube has no components. nmf_fit makes a cube that has",
                self.synopsis.kind()
            )
        })
    }
}

impl Columns {
    /// The cube as a table: its dimensions, then its measures.
    pub fn schema(&self) -> SchemaRef {
        let dimensions = self.dimensions.iter().map(|dimension| &dimension.field);
        Arc::new(Schema::new(dimensions.chain(&self.measures).cloned().collect::<Vec<_>>()))
    }

    pub fn dimension(&self, name: &str) -> Option<usize> {
        self.dimensions.iter().position(|dimension| dimension.field.name() == name)
    }

    pub fn measure(&self, name: &str) -> Option<usize> {
        self.measures.iter().position(|field| field.name() == name)
    }

    /// Renumbers another table's cells by these members. Members that are new get the codes after them.
    pub fn extended(&self, theirs: Self, mut cells: Cells) -> Result<(Self, Cells)> {
        let mut columns = self.clone();
        for (d, (ours, theirs)) in columns.dimensions.iter_mut().zip(&theirs.dimensions).enumerate() {
            let (mut encoder, mut renumbered) = (Encoder::knowing(&ours.members)?, vec![]);
            encoder.encode(&theirs.members, &mut renumbered)?;
            cells.codes[d].iter_mut().for_each(|code| *code = renumbered[*code as usize]);
            ours.members = encoder.finish()?;
            cells.shape[d] = ours.members.len();
        }
        Ok((columns, cells.merged()))
    }

    pub fn dimension_fields(&self) -> Vec<FieldRef> {
        self.dimensions.iter().map(|dimension| Arc::clone(&dimension.field)).collect()
    }
}
