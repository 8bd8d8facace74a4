//! The columns that give a cube's member codes their meaning.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use synopsis_numerics::{Cells, CubeLayout};

use crate::columns::formula::spelled;
use crate::columns::members::Encoder;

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

    pub fn layout(&self) -> CubeLayout {
        CubeLayout::plain(self.dimensions.iter().map(|d| spelled(d.field.name())), self.measures.len())
    }

    pub fn dimension_fields(&self) -> Vec<FieldRef> {
        self.dimensions.iter().map(|dimension| Arc::clone(&dimension.field)).collect()
    }
}
