//! The pass that turns a table's rows into cells: one `GROUP BY` over all dimensions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast as cast_array;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, FieldRef, Float64Type};
use datafusion::common::{Column, Result, exec_err, plan_err, resources_err};
use datafusion::functions::math::expr_fn::round;
use datafusion::functions_aggregate::expr_fn::{count, sum};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit, when};
use futures::TryStreamExt;
use itertools::{Itertools, izip};
use rayon::prelude::*;
use synopsis_numerics::Cells;

use super::columns::{Columns, Dimension};
use crate::columns::members::{Encoder, sort_members};
use crate::columns::numbers::{checked_number, checked_weight, expect_numeric, scale, value_type};
use crate::exec::{PassContext, WORKING_COPIES, compute, from_numerics};

/// Which cells to read.
#[derive(Debug, Clone)]
pub(crate) struct CellQuery {
    pub table: LogicalPlan,
    pub dimensions: Vec<Column>,
    pub measures: Vec<Column>,
    pub weight: Option<Column>,
}

/// The aggregate's rows in the order in which they came, with members numbered likewise.
struct Codes {
    encoders: Vec<Encoder>,
    members: Vec<Vec<u32>>,
    /// The facts, then a count and a sum for each measure.
    numbers: Vec<Vec<f64>>,
    /// The memory that all the rows take.
    bytes: usize,
    /// Whether the pool refused some of that, so that rows are missing here.
    was_refused: bool,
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
        let control = context.control();
        let mut memory = control.hold(0).map_err(from_numerics)?;
        let mut codes = self.collect(context, |bytes| memory.grow(bytes).is_ok()).await?;
        if codes.was_refused {
            // The aggregate held the pool, and may do with less. Now that the whole need is known, either that is
            // refused by its size, or the cells claim their part before the aggregate can.
            drop(memory);
            drop(control.hold(WORKING_COPIES * codes.bytes).map_err(from_numerics)?);
            memory = control.hold(codes.bytes).map_err(from_numerics)?;
            codes = self.collect(context, |_| true).await?;
        }
        // For the sorted copy.
        memory.grow(codes.bytes).map_err(from_numerics)?;
        let query = self.clone();
        compute(move |_| query.sorted(codes)).await
    }

    /// Runs the aggregate, and asks to `claim` the bytes of each batch's codes. Once that fails, it only counts them.
    async fn collect(&self, context: &PassContext, mut claim: impl FnMut(usize) -> bool) -> Result<Codes> {
        let (width, max_cells) = (self.dimensions.len(), context.settings().max_cells);
        let encoders = self
            .dimensions
            .iter()
            .map(|column| Encoder::new(self.field(column)?.data_type()))
            .try_collect()?;
        let (members, numbers) = (vec![vec![]; width], vec![vec![]; 1 + 2 * self.measures.len()]);
        let mut codes = Codes { encoders, members, numbers, bytes: 0, was_refused: false };
        let (mut stream, mut rows) = (context.run(&self.plan()?).await?, 0);
        while let Some(batch) = stream.try_next().await? {
            rows += batch.num_rows();
            if rows > max_cells {
                return resources_err!(
                    "the table has more than {max_cells} non-empty cells. Use fewer or coarser dimensions, \
                     or raise synopsis.max_cells"
                );
            }
            if !codes.was_refused {
                for (encoder, members, values) in
                    izip!(&mut codes.encoders, &mut codes.members, batch.columns())
                {
                    encoder.encode(values, members)?;
                }
                izip!(&batch.columns()[width..], &mut codes.numbers)
                    .try_for_each(|(sums, numbers)| append_units(sums, numbers))?;
            }
            let bytes = rows * (4 * width + 8 * codes.numbers.len())
                + codes.encoders.iter().map(Encoder::bytes).sum::<usize>();
            codes.was_refused = codes.was_refused || !claim(bytes.saturating_sub(codes.bytes));
            codes.bytes = codes.bytes.max(bytes);
        }
        Ok(codes)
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

    fn sorted(&self, Codes { encoders, mut members, numbers, .. }: Codes) -> Result<(Columns, Cells)> {
        let dimension = |((name, encoder), codes): ((&Column, Encoder), &mut Vec<u32>)| {
            Ok(Dimension { field: self.field(name)?, members: sort_members(&encoder.finish()?, codes)? })
        };
        let dimensions: Vec<_> = self
            .dimensions
            .par_iter()
            .zip(encoders)
            .zip(&mut members)
            .map(dimension)
            .collect::<Result<_>>()?;
        let (shape, mut numbers) =
            (dimensions.iter().map(|dimension| dimension.members.len()).collect(), numbers.into_iter());
        let mut unsorted =
            Cells { shape, codes: members, facts: numbers.next().unwrap_or_default(), values: vec![] };
        numbers.tuples().enumerate().for_each(|(m, (count, sum))| unsorted.push_measure(m, count, sum));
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
    for (measure, field) in columns.measures.iter().enumerate() {
        let (most, remedy) = match value_type(field.data_type()) {
            signed if signed.is_signed_integer() => (i64::MAX as f64, "Cast it to DOUBLE"),
            unsigned if unsigned.is_unsigned_integer() => (u64::MAX as f64, "Cast it to DOUBLE"),
            _ => (f64::MAX, "Scale it down"),
        };
        let magnitude = cells.magnitude(measure);
        if magnitude.is_nan() || magnitude >= most {
            return exec_err!(
                "the measure {} overflows: its values add up to {magnitude:e} in size. {remedy} in a subquery",
                field.name()
            );
        }
    }
    Ok(())
}
