//! Sorts a dimension's members into the classes that a query tells apart.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{DFSchema, DFSchemaRef, Result, TableReference};
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use synopsis_numerics::{Axis, GroupIds};

use super::requirements::DimensionUse;
use crate::columns::members::{Encoder, decode, has_negative_zero};
use crate::cube::Dimension;
use crate::rewrite::evaluate::Evaluator;

#[derive(Debug, Clone)]
pub(super) struct Classes {
    pub used: DimensionUse,
    pub axis: Axis,
    /// A value for each class that is whole, and then for each piece.
    pub examples: ArrayRef,
    /// The least and the greatest value of each of those, if the query wants them.
    pub ends: Option<[ArrayRef; 2]>,
    /// The last classes are bins that the query cuts, and these are the pieces that it keeps of each.
    pub pieces: Arc<Vec<Vec<Piece>>>,
    /// Whether the keys tell apart so many values within bins that their groups would be made up.
    pub is_finer_than_bins: bool,
    /// Whether no two classes have the same keys.
    pub are_distinct: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Piece {
    pub example: u32,
    /// Of the bin's facts.
    pub share: f64,
}

/// Evaluates expressions over one dimension.
pub(super) struct OnMembers<'a> {
    schema: DFSchemaRef,
    evaluator: &'a Evaluator,
}

impl<'a> OnMembers<'a> {
    pub fn new(column: &Dimension, facts: &TableReference, evaluator: &'a Evaluator) -> Result<Self> {
        let schema = DFSchema::try_from_qualified_schema(
            facts.clone(),
            &Schema::new(vec![Arc::clone(&column.field)]),
        )?;
        Ok(Self { schema: Arc::new(schema), evaluator })
    }

    pub fn schema(&self) -> &DFSchema {
        &self.schema
    }

    pub fn compile(&self, expr: &Expr) -> Result<impl Fn(&ArrayRef) -> Result<ArrayRef> + use<>> {
        let (compiled, schema) =
            (self.evaluator.compile(expr, &self.schema)?, Arc::clone(self.schema.inner()));
        Ok(move |members: &ArrayRef| {
            let batch = RecordBatch::try_new(Arc::clone(&schema), vec![Arc::clone(members)])?;
            compiled.evaluate(&batch)?.into_array(members.len())
        })
    }

    pub fn evaluate(&self, expr: &Expr, members: &ArrayRef) -> Result<ArrayRef> {
        self.compile(expr)?(members)
    }

    /// The positions of the members that pass all masks. Each sees only what earlier ones kept, as in
    /// `x <> 0 AND 1 / x > 2`.
    pub fn kept(&self, masks: &[Expr], members: &ArrayRef) -> Result<(Vec<u32>, ArrayRef)> {
        let (mut kept, mut values) = ((0..members.len() as u32).collect_vec(), Arc::clone(members));
        for mask in masks {
            let passed = cast(&self.evaluate(mask, &values)?, &DataType::Boolean)?;
            let passed =
                kept.into_iter().zip(passed.as_boolean()).filter(|(_, passed)| *passed == Some(true));
            kept = passed.map(|(member, _)| member).collect();
            values = decode(members, kept.clone())?;
        }
        Ok((kept, values))
    }

    /// Numbers the members by each key. Gives `None` where that cannot stand for the members themselves.
    pub fn codes<'k>(
        &self,
        keys: impl Iterator<Item = &'k Expr>,
        members: &ArrayRef,
    ) -> Option<Vec<Vec<u32>>> {
        let codes = |key: &Expr| {
            // A key may fail on members that another dimension's condition shields it from. And 0 and -0 are one
            // group, yet an expression around the key can tell them apart.
            let values = self.evaluate(key, members).ok().filter(|values| !has_negative_zero(values))?;
            let mut codes = vec![];
            Encoder::new(values.data_type()).ok()?.encode(&values, &mut codes).ok()?;
            Some(codes)
        };
        keys.map(codes).collect()
    }
}

pub(super) fn rank(rows: usize, keys: &[Vec<u32>]) -> GroupIds {
    let bound = |codes: &[u32]| codes.iter().max().map_or(0, |&last| last as usize + 1);
    GroupIds::ranked(rows, keys.iter().map(|codes| (codes.as_slice(), bound(codes))))
}

impl Classes {
    /// For a dimension that keeps every value.
    pub fn of_values(
        dimension: usize,
        column: &Dimension,
        used: &DimensionUse,
        on: &OnMembers,
    ) -> Result<Self> {
        let (kept, members) = on.kept(&used.masks, &column.members)?;
        let all_apart = || GroupIds { of_row: (0..kept.len() as u32).collect(), bound: kept.len() };
        let keys = || used.keys.iter().chain(used.lookups.iter().map(|lookup| &lookup.key));
        let (classes, are_distinct) = if keys().any(|key| matches!(key, Expr::Column(_))) {
            let is_plain =
                |key: &Expr| matches!(key, Expr::Column(_)) || !column.field.data_type().is_floating();
            (all_apart(), !has_negative_zero(&members) && keys().all(is_plain))
        } else {
            on.codes(keys(), &members)
                .map_or_else(|| (all_apart(), false), |codes| (rank(kept.len(), &codes), true))
        };
        let mut class_of = vec![Axis::EXCLUDED; column.members.len()];
        for (&member, &class) in kept.iter().zip(&classes.of_row) {
            class_of[member as usize] = class;
        }
        let examples = decode(&column.members, classes.pick(&kept))?;
        let axis = Axis { dimension, class_of, classes: classes.bound };
        Ok(Self {
            used: used.clone(),
            axis,
            examples,
            ends: None,
            pieces: Arc::default(),
            are_distinct,
            is_finer_than_bins: false,
        })
    }

    /// Whether the query only filters on the dimension, and every member passes.
    pub fn keeps_all(&self) -> bool {
        let is_read = self.used.is_shown() || self.used.wants_ends;
        !is_read && self.pieces.is_empty() && self.axis.class_of.iter().all(|&class| class == 0)
    }

    /// With the classes merged as `merged` ranks them.
    pub fn pooled(&self, merged: &GroupIds) -> Result<Self> {
        let class_of =
            self.axis.class_of.iter().map(|&class| *merged.of_row.get(class as usize).unwrap_or(&class));
        let axis = Axis { class_of: class_of.collect(), classes: merged.bound, ..self.axis };
        let examples = decode(&self.examples, merged.pick(&(0..self.axis.classes as u32).collect_vec()))?;
        Ok(Self { axis, examples, ..self.clone() })
    }
}
