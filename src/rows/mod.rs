//! The rows that several passes read.

pub(crate) mod keys;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, SchemaRef};
use datafusion::common::{Column, Result};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType, ident, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use futures::TryStreamExt;
use itertools::Itertools;
use synopsis_numerics::Held;

use crate::columns::numbers::{checked_number, checked_weight, value_type};
use crate::exec::pass::{Pass, fold};
#[cfg(feature = "cluster")]
use crate::exec::portable::Portable;
use crate::exec::{PassContext, from_numerics};
use crate::util::walk::{has_node, node_has_expr, reads};
use keys::Distinct;

/// This module's passes, for a cluster's processes to recognize.
#[cfg(feature = "cluster")]
pub(crate) const PASSES: &[Portable] = &[Portable::of::<Distinct>()];

/// The name of the last column of `squash`'s result.
pub(crate) const WEIGHT: &str = "weight";
/// A table that may give other rows each time is held in memory, up to this many bytes.
const MOST_HELD: usize = 256 << 20;
/// Most columns show their variety within this many rows.
const FIRST_ROWS: usize = 10_000;

/// A table whose columns are known by name alone, and whose rows have positive weights.
#[derive(Debug, Clone)]
pub(crate) struct Source {
    pub plan: LogicalPlan,
    pub weight: Option<String>,
    /// The memory of the rows, if they are held.
    _memory: Option<Arc<Held>>,
}

impl Source {
    pub fn new(plan: LogicalPlan, weight: Option<String>) -> Self {
        Self { plan, weight, _memory: None }
    }

    /// Reads the named `columns` of `self` from now on, the same in every pass.
    pub async fn select(&self, context: &PassContext, columns: Vec<(String, Expr)>) -> Result<Self> {
        let columns = columns.into_iter().chain(self.weight.iter().map(|name| (name.clone(), ident(name))));
        let columns = columns.unique_by(|(name, _)| name.clone()).map(|(name, expr)| expr.alias(name));
        let mut plan = LogicalPlanBuilder::from(self.plan.clone()).project(columns)?;
        if self.weight.is_some() {
            plan = plan.filter(self.weights().gt(lit(0.0)))?;
        }
        let plan = TypeCoercion::new().analyze(plan.build()?, context.state().config_options())?;
        let held = if may_vary(&plan)? { hold(context, &plan).await? } else { None };
        Ok(match held {
            Some((plan, memory)) => {
                Self { plan, weight: self.weight.clone(), _memory: Some(Arc::new(memory)) }
            }
            None => Self { plan, ..self.clone() },
        })
    }

    /// A result of `squash`.
    pub fn of_batch(batch: RecordBatch) -> Result<Self> {
        Ok(Self::new(scan(batch.schema(), vec![batch])?, Some(WEIGHT.to_string())))
    }

    pub fn data_type(&self, column: &str) -> Result<DataType> {
        Ok(self.plan.schema().field_with_unqualified_name(column)?.data_type().clone())
    }

    pub fn is_text(&self, column: &str) -> bool {
        self.data_type(column).is_ok_and(|data_type| value_type(&data_type).is_string())
    }

    /// Each row's weight, as a `DOUBLE`.
    pub fn weights(&self) -> Expr {
        self.weight.as_ref().map_or(lit(1.0), |name| checked_weight(&Column::from_name(name)))
    }

    pub async fn fold<F: Pass>(
        &self,
        context: &PassContext,
        columns: Vec<Expr>,
        pass: F,
    ) -> Result<F::State> {
        fold(context, &self.plan, columns, pass).await
    }

    /// The number of distinct values in each column, or some number above `most`.
    pub async fn variety(
        &self,
        context: &PassContext,
        columns: &[String],
        most: usize,
    ) -> Result<Vec<usize>> {
        let mut counts = vec![0; columns.len()];
        let first_rows = LogicalPlanBuilder::from(self.plan.clone()).limit(0, Some(FIRST_ROWS))?.build()?;
        for plan in [&first_rows, &self.plan] {
            let open = counts.iter().positions(|&count| count <= most).collect_vec();
            if !open.is_empty() {
                let exprs = open.iter().map(|&column| ident(&columns[column])).collect();
                let found = fold(context, plan, exprs, Distinct { columns: open.len(), most }).await?;
                open.iter().zip(found).for_each(|(&column, values)| counts[column] = values.len());
            }
        }
        Ok(counts)
    }
}

/// Pairs columns with their names, for [`Source::select`].
pub(crate) fn by_name<'a>(columns: impl IntoIterator<Item = &'a String>) -> Vec<(String, Expr)> {
    columns.into_iter().map(|name| (name.clone(), ident(name))).collect()
}

/// A column as a finite `DOUBLE`.
pub(crate) fn number(column: &String) -> Expr {
    checked_number(&Column::from_name(column))
}

/// The values of a `DOUBLE` column, with NaN for NULL.
pub(crate) fn floats(column: &ArrayRef) -> Cow<'_, [f64]> {
    let column = column.as_primitive::<Float64Type>();
    match column.null_count() {
        0 => Cow::Borrowed(column.values()),
        _ => column.iter().map(|value| value.unwrap_or(f64::NAN)).collect(),
    }
}

/// Whether the plan has a `LIMIT`, a volatile function or a table function such as `squash` itself.
fn may_vary(plan: &LogicalPlan) -> Result<bool> {
    has_node(plan, |node| match node {
        LogicalPlan::Limit(_) => Ok(true),
        LogicalPlan::TableScan(_) => reads(node, |table| table.table_type() == TableType::Temporary),
        _ => node_has_expr(node, Expr::is_volatile_node),
    })
}

/// The plan's rows in memory, unless they are too many. The passes then check that they see the same.
async fn hold(context: &PassContext, plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Held)>> {
    let mut stream = context.run(plan).await?;
    let mut memory = context.control().hold(0).map_err(from_numerics)?;
    let (mut batches, mut total) = (vec![], 0);
    while let Some(batch) = stream.try_next().await? {
        let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
        let bytes = sizes.sum::<Result<usize, _>>()?;
        total += bytes;
        if total > MOST_HELD || memory.grow(bytes).is_err() {
            return Ok(None);
        }
        batches.push(batch);
    }
    Ok(Some((scan(stream.schema(), batches)?, memory)))
}

fn scan(schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<LogicalPlan> {
    let table = provider_as_source(Arc::new(MemTable::try_new(schema, vec![batches])?));
    LogicalPlanBuilder::scan("rows", table, None)?.build()
}
