//! The pass that turns a table's rows into cells: one `GROUP BY` over all dimensions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast as cast_array;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, FieldRef, Float64Type};
use datafusion::common::{Column, Result, exec_err, plan_err, resources_err};
use datafusion::functions::math::expr_fn::round;
use datafusion::functions_aggregate::expr_fn::{count, max, min, sum};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit, when};
use futures::TryStreamExt;
use itertools::{Itertools, izip};
use rayon::prelude::*;
use synopsis_numerics::{Cells, Totals};

use super::columns::{Columns, Dimension};
use crate::columns::members::{Encoder, sort_members};
use crate::columns::numbers::{checked_number, checked_weight, expect_numeric, scale, value_type};
use crate::exec::{PassContext, WORKING_COPIES, compute, from_numerics};
use crate::ordered::bins::{Bins, Period};

/// Which cells to read.
#[derive(Debug, Clone)]
pub(crate) struct CellQuery {
    pub table: LogicalPlan,
    pub dimensions: Vec<Column>,
    pub measures: Vec<Column>,
    pub weight: Option<Column>,
    pub detail: Detail,
}

/// How finely the cells keep the columns.
#[derive(Debug, Clone)]
pub(crate) enum Detail {
    EveryValue,
    /// As a cube of these columns does.
    Like(Columns),
}

#[derive(Debug, Clone)]
pub(crate) struct Allowance {
    /// About the size of the cube.
    pub bytes: f64,
    /// Whether the query's dimensions are only candidates.
    pub picks_dimensions: bool,
    pub picks_measures: bool,
    /// Whether measures may have squares and extremes.
    pub keeps_spread: bool,
    /// The dimensions that keep every value.
    pub exact: Vec<Column>,
    /// The times that are kept to a period of the calendar, whatever their size.
    pub periods: Vec<(Column, Period)>,
    /// Whether a sample of the cells will do, if they are too many to hold.
    pub may_sample: bool,
}

/// The aggregate's rows in the order in which they came, with members numbered likewise.
struct Codes {
    encoders: Vec<Encoder>,
    members: Vec<Vec<u32>>,
    /// The totals of [`CellQuery::plan`].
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
        if let Some(twice) = dimensions.iter().duplicates().chain(measures.iter().duplicates()).next() {
            return plan_err!("{} is listed twice", twice.name);
        }
        expect_numeric("measures", &measures, table.schema())?;
        expect_numeric("weight", weight.as_slice(), table.schema())?;
        Ok(Self { table, dimensions, measures, weight, detail: Detail::EveryValue })
    }

    /// The table's non-empty cells, with each dimension in its `bins` if it has any, and with the measures' squares
    /// and extremes if they have `centres`. Each dimension's members are in sort order.
    pub(super) async fn read_cells(
        &self,
        bins: &[Option<Bins>],
        centres: &[f64],
        context: &PassContext,
    ) -> Result<(Columns, Cells)> {
        let bins = self.keyed(bins)?;
        let plan = self.plan(&bins, centres)?;
        let control = context.control();
        let mut memory = control.hold(0).map_err(from_numerics)?;
        let mut codes = self.collect(&plan, context, |bytes| memory.grow(bytes).is_ok()).await?;
        if codes.was_refused {
            // The aggregate held the pool, and may do with less. Now that the whole need is known, either that is
            // refused by its size, or the cells claim their part before the aggregate can.
            drop(memory);
            drop(control.hold(WORKING_COPIES * codes.bytes).map_err(from_numerics)?);
            memory = control.hold(codes.bytes).map_err(from_numerics)?;
            codes = self.collect(&plan, context, |_| true).await?;
        }
        // For the sorted copy.
        memory.grow(codes.bytes).map_err(from_numerics)?;
        let (query, centres) = (self.clone(), centres.to_vec());
        compute(move |_| query.sorted(codes, &bins, centres)).await
    }

    /// `GROUP BY` takes -0 for 0, but a query may not. So floats go by their keys, as bins do.
    pub(super) fn keyed(&self, bins: &[Option<Bins>]) -> Result<Vec<Option<Bins>>> {
        let keying = |(dimension, column): (usize, &Column)| {
            let is_float = matches!(self.field(column)?.data_type(), DataType::Float32 | DataType::Float64);
            Ok(bins.get(dimension).cloned().flatten().or_else(|| is_float.then(Bins::of_each_value)))
        };
        self.dimensions.iter().enumerate().map(keying).collect()
    }

    /// What tells a row's member of each dimension.
    pub(super) fn keys(&self, bins: &[Option<Bins>]) -> Vec<Expr> {
        let key = |(index, (column, bins)): (usize, (&Column, &Option<Bins>))| match (
            bins,
            Expr::Column(column.clone()),
        ) {
            (Some(bins), values) => bins.clone().udf().call(vec![values]).alias(format!("__bin_{index}")),
            (None, values) => values,
        };
        self.dimensions.iter().zip(bins).enumerate().map(key).collect()
    }

    /// A measure as a `DOUBLE`, in units of its last digit.
    pub(super) fn units(&self, measure: &Column) -> Result<Expr> {
        Ok(match scale(self.field(measure)?.data_type()) {
            0 => checked_number(measure),
            scale => round(vec![checked_number(measure) * lit(10_f64.powi(scale))]),
        })
    }

    /// The cube's columns, given each dimension's distinct [`keys`](Self::keys) in order.
    pub(super) fn columns(
        &self,
        keys: Vec<ArrayRef>,
        bins: &[Option<Bins>],
        centres: Vec<f64>,
    ) -> Result<Columns> {
        let dimension = |(column, keys, bins): (&Column, ArrayRef, &Option<Bins>)| -> Result<Dimension> {
            let field = self.field(column)?;
            let Some(bins) = bins else { return Ok(Dimension::new(field, keys)) };
            let (lowest, highest) = bins.ends(&keys, field.data_type())?;
            Ok(Dimension { highest, ..Dimension::new(field, lowest) })
        };
        Ok(Columns {
            dimensions: izip!(&self.dimensions, keys, bins).map(dimension).try_collect()?,
            measures: self.measures.iter().map(|column| self.field(column)).try_collect()?,
            centres,
            left_out: None,
        })
    }

    /// Runs the aggregate, and asks to `claim` the bytes of each batch's codes. Once that fails, it only counts them.
    async fn collect(
        &self,
        plan: &LogicalPlan,
        context: &PassContext,
        mut claim: impl FnMut(usize) -> bool,
    ) -> Result<Codes> {
        let (width, max_cells) = (self.dimensions.len(), context.settings().max_cells);
        let (keys, totals) = plan.schema().fields().split_at(width);
        let encoders = keys.iter().map(|field| Encoder::new(field.data_type())).try_collect()?;
        let (members, numbers) = (vec![vec![]; width], vec![vec![]; totals.len()]);
        let mut codes = Codes { encoders, members, numbers, bytes: 0, was_refused: false };
        let (mut stream, mut rows) = (context.run(plan).await?, 0);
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
    pub(super) fn field(&self, column: &Column) -> Result<FieldRef> {
        let (_, field) = self.table.schema().qualified_field_from_column(column)?;
        Ok(Arc::new(field.as_ref().clone().with_nullable(true)))
    }

    /// Its columns: the dimensions, the facts, a count and a sum for each measure, and then the squares, the least
    /// and the greatest value of each that has a centre.
    fn plan(&self, bins: &[Option<Bins>], centres: &[f64]) -> Result<LogicalPlan> {
        let weight = self.weight.as_ref().map(checked_weight);
        let (mut aggregates, mut spreads) = (vec![weight.clone().map_or_else(|| count(lit(1)), sum)], vec![]);
        for (measure, column) in self.measures.iter().enumerate() {
            let (field, value) = (self.field(column)?, Expr::Column(column.clone()));
            let units = self.units(column)?;
            aggregates.extend(match &weight {
                None => [count(value), sum(summable(column, field.data_type()))],
                Some(weight) => [
                    sum(when(value.is_not_null(), weight.clone()).end()?),
                    sum(units.clone() * weight.clone()),
                ],
            });
            if let Some(&centre) = centres.get(measure) {
                let square = (units.clone() - lit(centre)) * (units.clone() - lit(centre));
                let (square, counted) = match &weight {
                    None => (square, units),
                    Some(weight) => {
                        (square * weight.clone(), when(weight.clone().gt(lit(0.0)), units).end()?)
                    }
                };
                spreads.extend([sum(square), min(counted.clone()), max(counted)]);
            }
        }
        let aggregates = aggregates
            .into_iter()
            .chain(spreads)
            .enumerate()
            .map(|(i, expr)| expr.alias(format!("__cell_{i}")));
        LogicalPlanBuilder::from(self.table.clone()).aggregate(self.keys(bins), aggregates)?.build()
    }

    fn sorted(&self, codes: Codes, bins: &[Option<Bins>], centres: Vec<f64>) -> Result<(Columns, Cells)> {
        let Codes { encoders, mut members, mut numbers, .. } = codes;
        let keys = (encoders, &mut members)
            .into_par_iter()
            .map(|(encoder, codes)| sort_members(&encoder.finish()?, codes));
        let columns = self.columns(keys.collect::<Result<_>>()?, bins, centres)?;

        let (measures, spreads) = (self.measures.len(), numbers.split_off(1 + 2 * self.measures.len()));
        let (shape, mut numbers) = (
            columns.dimensions.iter().map(|dimension| dimension.members.len()).collect(),
            numbers.into_iter(),
        );
        let mut unsorted =
            Cells { shape, codes: members, facts: numbers.next().unwrap_or_default(), values: vec![] };
        numbers.tuples().enumerate().for_each(|(m, (count, sum))| unsorted.push_measure(m, count, sum));
        let mut extremes = vec![];
        for (measure, (squares, least, greatest)) in spreads.into_iter().tuples().enumerate() {
            let counts = unsorted.count(measure).to_vec();
            let or_none = |values: Vec<f64>, none: f64| {
                izip!(values, &counts).map(|(x, &n)| if n > 0.0 { x + 0.0 } else { none }).collect()
            };
            extremes.push((or_none(least, f64::INFINITY), or_none(greatest, f64::NEG_INFINITY)));
            unsorted.push_measure(measures + measure, counts, squares);
        }
        extremes
            .into_iter()
            .enumerate()
            .for_each(|(measure, (least, greatest))| unsorted.push_extremes(measure, least, greatest));

        let cells = unsorted.merged();
        check_totals(&columns, &Totals::of(&cells))?;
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

pub(super) fn check_totals(columns: &Columns, totals: &Totals) -> Result<()> {
    let facts = totals.facts;
    if facts >= i64::MAX as f64 {
        return exec_err!("the weights add up to {facts:e}, which overflows a count. Scale them down");
    }
    for (measure, field) in columns.measures.iter().enumerate() {
        let (most, remedy) = match value_type(field.data_type()) {
            signed if signed.is_signed_integer() => (i64::MAX as f64, "Cast it to DOUBLE"),
            unsigned if unsigned.is_unsigned_integer() => (u64::MAX as f64, "Cast it to DOUBLE"),
            _ => (f64::MAX, "Scale it down"),
        };
        let magnitude = totals.magnitudes[measure];
        if magnitude.is_nan() || magnitude >= most {
            return exec_err!(
                "the measure {} overflows: its values add up to {magnitude:e} in size. {remedy} in a subquery",
                field.name()
            );
        }
    }
    Ok(())
}
