//! The columns that give a cube's member codes their meaning.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use itertools::Itertools;
use synopsis_numerics::{Cells, CubeLayout, DimensionKind, DimensionLayout, MeasureLayout};

use crate::columns::formula::spelled;
use crate::columns::members::{Encoder, decode};
use crate::ordered::levels::{LevelRule, has_calendar};

#[derive(Debug, Clone, Default)]
pub(crate) struct Columns {
    pub dimensions: Vec<Dimension>,
    /// A column may be among the dimensions too.
    pub measures: Vec<FieldRef>,
    /// For each measure, the value around which its squares are taken, or none if the cube has no squares and
    /// extremes. The model has each measure's squares as one more measure, after all of these.
    pub centres: Vec<f64>,
    /// The columns of the source that `cube_fit` did not pick, and why.
    pub left_out: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Dimension {
    pub field: FieldRef,
    /// The value of each member code, or the least value of its bin.
    pub members: ArrayRef,
    /// The greatest value of each member's bin, if the dimension is kept in bins.
    pub highest: Option<ArrayRef>,
    pub levels: Vec<LevelRule>,
}

impl Dimension {
    pub fn new(field: FieldRef, members: ArrayRef) -> Self {
        Self { field, members, highest: None, levels: vec![] }
    }
}

impl Columns {
    /// The cube as a table: its dimensions, then its other measures.
    pub fn schema(&self) -> SchemaRef {
        let dimensions = self.dimensions.iter().map(|dimension| &dimension.field);
        Arc::new(Schema::new(
            dimensions
                .chain(self.measures.iter().filter(|own| self.dimension(own.name()).is_none()))
                .cloned()
                .collect::<Vec<_>>(),
        ))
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
            if let Some((highest, added)) = ours.highest.as_mut().zip(theirs.highest.as_ref()) {
                let new = renumbered
                    .iter()
                    .positions(|&code| code as usize >= highest.len())
                    .map(|member| member as u32)
                    .collect();
                *highest = concat(&[highest.as_ref(), decode(added, new)?.as_ref()])?;
            }
            ours.members = encoder.finish()?;
            cells.shape[d] = ours.members.len();
        }
        Ok((columns, cells.merged()))
    }

    pub fn layout(&self) -> Result<CubeLayout> {
        let dimension = |dimension: &Dimension| {
            let kind = match dimension.levels.is_empty() {
                true => DimensionKind::Category,
                false if has_calendar(dimension.field.data_type()) => DimensionKind::Time,
                false => DimensionKind::Number,
            };
            let levels =
                dimension.levels.iter().map(|rule| rule.level(&dimension.members)).collect::<Result<_>>()?;
            Ok(DimensionLayout {
                name: spelled(dimension.field.name()),
                kind,
                levels,
                single_valued: dimension.highest.is_none(),
            })
        };
        let measures = |is_squares| {
            self.measures
                .iter()
                .map(move |own| MeasureLayout { dimension: self.dimension(own.name()), is_squares })
        };
        Ok(CubeLayout {
            dimensions: self.dimensions.iter().map(dimension).collect::<Result<_>>()?,
            measures: measures(false).chain(measures(true).take(self.centres.len())).collect(),
        })
    }

    pub fn dimension_fields(&self) -> Vec<FieldRef> {
        self.dimensions.iter().map(|dimension| Arc::clone(&dimension.field)).collect()
    }
}
