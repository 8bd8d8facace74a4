//! The pass that turns a table's rows into cells: one `GROUP BY` over all dimensions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast as cast_array;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, FieldRef, Float64Type};
use datafusion::common::{Column, Result, exec_err, plan_err, resources_err};
use datafusion::functions::math::expr_fn::round;
use datafusion::functions_aggregate::expr_fn::{count, sum};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit, when};
use futures::TryStreamExt;
use itertools::Itertools;
use rayon::prelude::*;
use synopsis_numerics::{Cells, Control, Measure};

use super::{Columns, Dimension};
use crate::columns::members::{Encoder, sort_members};
use crate::columns::numbers::{checked_number, checked_weight, expect_numeric, scale, value_type};
use crate::exec::{PassContext, compute, from_numerics};

/// Which cells to read.
#[derive(Debug, Clone)]
pub(crate) struct CellQuery {
    pub table: LogicalPlan,
    pub dimensions: Vec<Column>,
    pub measures: Vec<Column>,
    pub weight: Option<Column>,
}

impl CellQuery {
    pub fn new(
        table: LogicalPlan,
        dimensions: Vec<Column>,
        measures: Vec<Column>,
        weight: Option<Column>,
    ) -> Result<Self> {
        if dimensions.is_empty() {
            return plan_err!("dims needs at least one column");
        }
        if let Some(both) = dimensions.iter().chain(&measures).duplicates().next() {
            return plan_err!(
                "{} is in both dims and measures, or twice in one. sum and avg work on dimensions too",
                both.name
            );
        }
        expect_numeric("measures", &measures, table.schema())?;
        expect_numeric("weight", weight.as_slice(), table.schema())?;
        Ok(Self { table, dimensions, measures, weight })
    }

    /// As [`Self::read`], but a table of no facts is an error.
    pub async fn read_facts(&self, context: &PassContext) -> Result<(Columns, Cells)> {
        let (columns, cells) = self.read(context).await?;
        if cells.is_empty() {
            return exec_err!("the table has no facts: it has no rows, or all its weights are 0");
        }
        Ok((columns, cells))
    }

    /// The table's non-empty cells. Each dimension's members are in sort order.
    pub async fn read(&self, context: &PassContext) -> Result<(Columns, Cells)> {
        let max_cells = context.settings().max_cells;
        let mut stream = context.run(&self.plan()?).await?;
        let (mut batches, mut rows) = (vec![], 0);
        let mut memory = context.control().hold(0).map_err(from_numerics)?;
        while let Some(batch) = stream.try_next().await? {
            // The batches are slices of larger arrays. Their codes and the sorted copy are no larger again.
            let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
            memory.grow(2 * sizes.sum::<Result<usize, _>>()?).map_err(from_numerics)?;
            rows += batch.num_rows();
            if rows > max_cells {
                return resources_err!(
                    "the table has more than {max_cells} non-empty cells. Use fewer or coarser dimensions, \
                     or raise synopsis.max_cells"
                );
            }
            batches.push(batch);
        }
        let query = self.clone();
        compute(move |control| query.encode(batches, control)).await
    }

    /// Nullable whatever the table says, since rows added later may have NULLs.
    fn field(&self, column: &Column) -> Result<FieldRef> {
        let (_, field) = self.table.schema().qualified_field_from_column(column)?;
        Ok(Arc::new(field.as_ref().clone().with_nullable(true)))
    }

    /// Its columns: the dimensions, the facts, then a count and a sum for each measure.
    fn plan(&self) -> Result<LogicalPlan> {
        let weight = self.weight.as_ref().map(checked_weight);
        let mut aggregates = vec![weight.clone().map_or_else(|| count(lit(1)), sum)];
        for column in &self.measures {
            let field = self.field(column)?;
            let value = Expr::Column(column.clone());
            aggregates.extend(match &weight {
                None => [count(value), sum(summable(column, field.data_type()))],
                Some(weight) => {
                    let units = match scale(field.data_type()) {
                        0 => checked_number(column),
                        scale => round(vec![checked_number(column) * lit(10_f64.powi(scale))]),
                    };
                    [sum(when(value.is_not_null(), weight.clone()).end()?), sum(units * weight.clone())]
                }
            });
        }
        let aggregates =
            aggregates.into_iter().enumerate().map(|(i, expr)| expr.alias(format!("__cell_{i}")));
        let groups = self.dimensions.iter().cloned().map(Expr::Column);
        LogicalPlanBuilder::from(self.table.clone()).aggregate(groups, aggregates)?.build()
    }

    fn encode(&self, batches: Vec<RecordBatch>, control: &Control) -> Result<(Columns, Cells)> {
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let column = |index: usize| batches.iter().map(move |batch| batch.column(index));
        let dimension = |(index, name): (usize, &Column)| {
            let field = self.field(name)?;
            let (mut encoder, mut codes) = (Encoder::new(field.data_type())?, Vec::with_capacity(rows));
            for values in column(index) {
                control.check().map_err(from_numerics)?;
                encoder.encode(values, &mut codes)?;
            }
            let members = sort_members(&encoder.finish()?, &mut codes)?;
            Ok((Dimension { field, members }, codes))
        };
        let (dimensions, codes): (Vec<_>, _) =
            self.dimensions.par_iter().enumerate().map(dimension).collect::<Result<(_, _)>>()?;

        let numbers = |index: usize| -> Result<Vec<f64>> {
            let mut numbers = Vec::with_capacity(rows);
            column(dimensions.len() + index).try_for_each(|values| append_units(values, &mut numbers))?;
            Ok(numbers)
        };
        let measure = |m: usize| Ok(Measure { count: numbers(2 * m + 1)?, sum: numbers(2 * m + 2)? });
        let unsorted = Cells {
            shape: dimensions.iter().map(|dimension| dimension.members.len()).collect(),
            codes,
            facts: numbers(0)?,
            measures: (0..self.measures.len()).map(measure).collect::<Result<_>>()?,
        };
        drop(batches);
        let measures = self.measures.iter().map(|column| self.field(column)).try_collect()?;
        let (columns, cells) = (Columns { dimensions, measures }, unsorted.merged());
        check_totals(&columns, &cells)?;
        Ok((columns, cells))
    }
}

/// The measure in a type whose `sum` neither wraps around nor swallows a NaN.
fn summable(column: &Column, data_type: &DataType) -> Expr {
    let value = Expr::Column(column.clone());
    match *value_type(data_type) {
        DataType::Int64 | DataType::UInt64 => cast(value, DataType::Decimal128(20, 0)),
        DataType::Decimal128(29.., scale) => cast(value, DataType::Decimal256(48, scale)),
        DataType::Decimal32(digits, scale) | DataType::Decimal64(digits, scale) => {
            cast(value, DataType::Decimal128(digits, scale))
        }
        ref other if other.is_floating() => checked_number(column),
        ref other => cast(value, other.clone()),
    }
}

/// Appends sums in units of their last digit. A NULL is the sum of nothing.
fn append_units(sums: &ArrayRef, numbers: &mut Vec<f64>) -> Result<()> {
    match sums.data_type() {
        DataType::Decimal128(..) => {
            numbers.extend(sums.as_primitive::<Decimal128Type>().iter().map(|sum| sum.unwrap_or(0) as f64));
        }
        DataType::Decimal256(digits, _) => {
            let units = sums.as_primitive::<Decimal256Type>().clone().with_precision_and_scale(*digits, 0)?;
            return append_units(&cast_array(&units, &DataType::Float64)?, numbers);
        }
        _ => {
            let sums = cast_array(sums, &DataType::Float64)?;
            numbers.extend(sums.as_primitive::<Float64Type>().iter().map(|sum| sum.unwrap_or(0.0)));
        }
    }
    Ok(())
}

fn check_totals(columns: &Columns, cells: &Cells) -> Result<()> {
    let facts = cells.total();
    if facts >= i64::MAX as f64 {
        return exec_err!("the weights add up to {facts:e}, which overflows a count. Scale them down");
    }
    for (field, measure) in columns.measures.iter().zip(&cells.measures) {
        let (most, remedy) = match value_type(field.data_type()) {
            signed if signed.is_signed_integer() => (i64::MAX as f64, "Cast it to DOUBLE"),
            unsigned if unsigned.is_unsigned_integer() => (u64::MAX as f64, "Cast it to DOUBLE"),
            _ => (f64::MAX, "Scale it down"),
        };
        let magnitude = measure.magnitude();
        if magnitude.is_nan() || magnitude >= most {
            return exec_err!(
                "the measure {} overflows: its values add up to {magnitude:e} in size. {remedy} in a subquery",
                field.name()
            );
        }
    }
    Ok(())
}
