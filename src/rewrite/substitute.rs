//! Answers an aggregate over a source table from a cube, when `synopsis.max_error` allows it.
//!
//! The rule only notes that a cube might answer. Whether one does is settled each time the plan is
//! made physical, because only then can files be listed:
//!
//! 1. The query must read in terms of the cube's columns, and the table must be unchanged.
//! 2. The cube works out its answer with error bars, which costs about as much as planning does.
//! 3. If the bars add up to no more than `max_error` of the answer, that answer stands.
//!    Otherwise the original plan runs, and `EXPLAIN` says why.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, Result};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::execution_plan::Boundedness;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect};
use itertools::Itertools;

use super::as_aggregate;
use super::audit::{Audit, as_call};
use super::errors::{is_estimate, reports_error};
use super::needs::is_bound_later;
use super::note::NoteExec;
use super::plan::{self, lists_distinct_values, numbered, renamed, stand_in};
use super::query::{Query, find_scan};
use super::refusal::refuse;
use super::scan::CubeScan;
use crate::catalog::all_cubes;
use crate::config::Settings;
use crate::cube::{Cube, CubeTable};
use crate::exec::{SourceExec, exact_state};
use crate::lineage::{Fingerprint, Identity};
use crate::util::walk::reads;

/// Below this many cells, a cube is quick whatever the size of its table.
const CHEAP_CELLS: f64 = 65_536.0;

/// Defers the outermost aggregates over tables that `cubes` stand for.
pub(super) fn defer_all(plan: LogicalPlan, cubes: &[CubeTable]) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        let deferred = as_aggregate(&node)?.map(|aggregate| defer(&aggregate, cubes)).transpose()?.flatten();
        Ok(match deferred {
            Some(deferred) => Transformed::new(deferred, true, TreeNodeRecursion::Jump),
            // An error bar takes what lies below it to be exact.
            None if reports_error(&node)? => Transformed::new(node, false, TreeNodeRecursion::Jump),
            None => Transformed::no(node),
        })
    };
    plan.transform_down_with_subqueries(rewrite).data()
}

/// What replaces `aggregate`, if one of `cubes` stands for a table that it reads.
fn defer(aggregate: &Aggregate, cubes: &[CubeTable]) -> Result<Option<LogicalPlan>> {
    let standing = cubes.iter().filter(|table| source_of(&table.cube(), aggregate).is_some());
    let names = standing.map(CubeTable::name).join(", ");
    if names.is_empty() || !is_self_contained(&LogicalPlan::Aggregate(aggregate.clone()))? {
        return Ok(None);
    }
    let table = CubeOrTable { aggregate: aggregate.clone(), schema: numbered(&aggregate.schema) };
    stand_in(&format!("{names} or its source"), Arc::new(table), &aggregate.schema).map(Some)
}

/// Parameters and correlations are bound by walking the plan, and such walks do not look inside a table.
fn is_self_contained(plan: &LogicalPlan) -> Result<bool> {
    Ok(plan.all_out_ref_exprs().is_empty() && plan.get_parameter_names()?.is_empty())
}

#[derive(Debug)]
pub(super) struct CubeOrTable {
    aggregate: Aggregate,
    schema: SchemaRef,
}

/// A cube's answer, and the error that it is 95% sure to keep.
struct Answer {
    cube: String,
    batch: RecordBatch,
    error: f64,
}

#[async_trait]
impl TableProvider for CubeOrTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// Filters from above narrow the groups whose error counts, and keep the exact plan as quick as it was.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            let bound_later = filter.exists(|expr| Ok(is_bound_later(expr)))?;
            Ok(if bound_later {
                TableProviderFilterPushDown::Unsupported
            } else {
                TableProviderFilterPushDown::Exact
            })
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let max_error = Settings::of(session.config_options()).max_error;
        let state = exact_state(session)?;
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());

        let (mut best, mut reasons) = (None::<Answer>, vec![]);
        for table in all_cubes(state.catalog_list().as_ref()) {
            match self.try_cube(&table, &wanted, filters, &state).await {
                Ok(None) => {}
                Ok(Some(answer)) if answer.error <= max_error => {
                    best = best.into_iter().chain([answer]).min_by(|a, b| a.error.total_cmp(&b.error));
                }
                Ok(Some(Answer { cube, error, .. })) => {
                    reasons.push(format!(
                        "{cube} does not answer: its error may be {error:.3}, above max_error"
                    ));
                }
                Err(reason) => {
                    reasons.push(format!("{} does not answer: {}", table.name(), reason.message()))
                }
            }
            if best.as_ref().is_some_and(|answer| answer.error == 0.0) {
                break;
            }
        }

        if let Some(Answer { cube, batch, error }) = best {
            let estimator = (error > 0.0).then(|| cube.clone());
            let describe = move || vec![("cube", cube.clone()), ("error", format!("{error:.3}"))];
            let leaf = SourceExec::of_batches(CubeScan::NAME, batch.schema(), describe, vec![batch]);
            return Ok(Arc::new(leaf.estimated_by(estimator)));
        }
        let exact =
            narrowed(LogicalPlan::Aggregate(self.aggregate.clone()), filters)?.select(wanted)?.build()?;
        Ok(Arc::new(NoteExec::new(reasons.join("; "), state.create_physical_plan(&exact).await?)))
    }
}

impl CubeOrTable {
    /// Gives `None` if the cube has nothing to do with the query, and an error for why it cannot answer.
    async fn try_cube(
        &self,
        table: &CubeTable,
        wanted: &[usize],
        filters: &[Expr],
        state: &SessionState,
    ) -> Result<Option<Answer>> {
        let cube = table.cube();
        let Some((stamp, source)) = source_of(&cube, &self.aggregate) else { return Ok(None) };
        let distinct = |call: &Expr| as_call(call).is_some_and(|call| call.params.distinct);
        let keys = self.schema.fields().len() - self.aggregate.aggr_expr.len();
        let only_keys_used = filters.is_empty() && wanted.iter().all(|&column| column < keys);
        if only_keys_used
            || lists_distinct_values(&self.aggregate)
            || self.aggregate.aggr_expr.iter().any(distinct)
        {
            refuse!("DISTINCT, and a GROUP BY with no aggregate, stay exact");
        }
        // Its error would go uncounted, and working out the answer here must not run a fit.
        if reads(&LogicalPlan::Aggregate(self.aggregate.clone()), is_estimate)? {
            refuse!("the query also reads another estimate");
        }

        let audit = Audit::new(&self.aggregate)?;
        let is_source = |scan: &TableScan| Identity::of_scan(scan) == Some(stamp.identity());
        let mut query = Query::new(&audit.aggregate, &is_source, &AliasGenerator::new())?;
        query.move_to(&cube)?;
        let plan = narrowed(plan::answer(query, table.name(), Arc::clone(&cube))?, filters)?.build()?;
        if !stamp.matches(source_as_provider(&source.source)?.as_ref(), state).await {
            refuse!("it is stale. cube_refresh brings it up to date");
        }

        // A model is no use where it has more cells to work out than the table has rows.
        let mut state = state.clone();
        if let Some(settings) = state.config_mut().options_mut().extensions.get_mut::<Settings>() {
            settings.max_cells = settings.max_cells.min(cube.synopsis.facts().max(CHEAP_CELLS) as usize);
        }
        let plan = match state.create_physical_plan(&plan).await {
            Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                refuse!("it would take longer than the table")
            }
            plan => plan?,
        };
        if plan.boundedness() != Boundedness::Bounded {
            refuse!("the query also reads an endless stream");
        }
        let groups = concat_batches(&plan.schema(), &collect(plan, state.task_ctx()).await?)?;
        let (shown, error) = audit.judge(&groups)?;
        let columns = wanted.iter().map(|&column| Arc::clone(shown.column(column))).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(shown.num_rows()));
        let batch =
            RecordBatch::try_new_with_options(Arc::new(self.schema.project(wanted)?), columns, &options)?;
        Ok(Some(Answer { cube: table.name().to_string(), batch, error }))
    }
}

/// The scan, under `aggregate`, of the table that the cube stands for.
fn source_of<'a>(cube: &'a Cube, aggregate: &'a Aggregate) -> Option<(&'a Fingerprint, &'a TableScan)> {
    let stamp = cube.source.stands_for()?;
    Some((stamp, find_scan(&aggregate.input, &|scan| Identity::of_scan(scan) == Some(stamp.identity()))?))
}

/// `plan` with its columns [`numbered`], under the filters that were pushed down.
fn narrowed(plan: LogicalPlan, filters: &[Expr]) -> Result<LogicalPlanBuilder> {
    let (columns, schema) = (plan.schema().columns(), DFSchema::try_from(numbered(plan.schema()))?);
    let plan = LogicalPlanBuilder::from(renamed(plan, columns.into_iter().map(Expr::Column), &schema)?);
    match conjunction(filters.iter().cloned().map(unnormalize_col)) {
        Some(filter) => plan.filter(filter),
        None => Ok(plan),
    }
}
