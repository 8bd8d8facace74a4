//! A cube: a model over member codes, and the columns that give the codes their meaning.

mod catalog;
mod cells;
mod file;
mod source;
mod table;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, exec_datafusion_err};
use synopsis_numerics::Synopsis;
use synopsis_numerics::nmf::Nmf;

pub(crate) use catalog::{COMMITS, Destination, all_cubes};
pub(crate) use cells::CellQuery;
pub(crate) use file::{CubeFactory, CubeFile, bytes_beside_model};
pub(crate) use source::{Identity, Source, Stamp, plan_hash};
pub(crate) use table::CubeTable;

#[derive(Debug)]
pub(crate) struct Cube {
    pub columns: Columns,
    pub synopsis: Arc<Synopsis>,
    pub source: Source,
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

    pub fn dimension_fields(&self) -> Vec<FieldRef> {
        self.dimensions.iter().map(|dimension| Arc::clone(&dimension.field)).collect()
    }
}
