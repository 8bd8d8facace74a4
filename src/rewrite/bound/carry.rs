//! Walks the plan above the cubes' answers, and runs each operator on rows with ranges.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, SkipType};
use datafusion::physical_plan::execution_plan::Boundedness;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, StatisticsArgs, StatisticsContext};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::expr::{OnRows, not_carried};
use super::rows::{Presence, Rows};
use crate::exec::{OwnTable, Scan, SourceExec};
use crate::rewrite::answer::{OPERATOR, as_aggregate};
use crate::rewrite::evaluate::{Evaluator, is_bound_later};
use crate::rewrite::planner::Planner;
use crate::util::refusal::refuse;
use crate::util::walk::{has_node, node_has_expr};

/// Up to this many exact rows are finished here, which is quicker than optimizing a plan for them.
const QUICK_ROWS: usize = 20_000;

/// A cube's answer to one aggregate, as a table.
#[derive(Debug)]
pub(in crate::rewrite) struct Computed {
    pub cube: String,
    pub rows: Rows,
    pub is_exact: bool,
    pub schema: SchemaRef,
}

#[async_trait]
impl Scan for Computed {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// An estimate is never scanned: only [`Carrier`] may work on one.
    async fn scan(
        &self,
        _: &dyn Session,
        columns: Vec<usize>,
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !self.is_exact {
            return Err(not_carried("a subquery"));
        }
        let (batch, cube) = (self.rows.answer(&self.schema)?.project(&columns)?, self.cube.clone());
        let describe = move || vec![("cube", cube.clone()), ("exact", "true".to_string())];
        Ok(Arc::new(SourceExec::of_batches(OPERATOR, batch.schema(), describe, vec![batch])))
    }
}

pub(in crate::rewrite) fn has_estimate(plan: &LogicalPlan) -> Result<bool> {
    has_node(plan, |node| Ok(OwnTable::scanned_by::<Computed>(node).is_some_and(|answer| !answer.is_exact)))
}

/// Whether the plan only computes, filters and sorts the few rows of one answer.
pub(in crate::rewrite) fn is_quick(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::{Filter, Limit, Projection, Sort, SubqueryAlias};
    let is_slow = |node: &LogicalPlan| match node {
        Projection(_) | Filter(_) | Sort(_) | Limit(_) | SubqueryAlias(_) => {
            node_has_expr(node, |expr| is_bound_later(expr) || expr.is_volatile_node())
        }
        _ => Ok(OwnTable::scanned_by::<Computed>(node).is_none_or(|answer| answer.rows.len() > QUICK_ROWS)),
    };
    Ok(!has_node(plan, is_slow)?)
}

pub(in crate::rewrite) struct Carrier<'a> {
    pub planner: Planner<'a>,
    pub evaluator: Evaluator,
    /// The most rows that may be read from other tables. The work is wasted if the error then proves too large.
    pub most_rows: f64,
}

impl Carrier<'_> {
    pub async fn run(&self, plan: LogicalPlan) -> Result<RecordBatch> {
        let plan = self.planner.optimized(plan).await?;
        if plan.boundedness() != Boundedness::Bounded {
            refuse!("the query also reads an endless stream", "Aggregate the table by itself");
        }
        let mut rows = 0;
        plan.apply(|node| {
            if node.children().is_empty() && !node.is::<SourceExec>() {
                let statistics = StatisticsContext::new().compute(node.as_ref(), &StatisticsArgs::new())?;
                rows += statistics.num_rows.get_value().copied().unwrap_or(0);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if rows as f64 > self.most_rows {
            refuse!(
                "the query reads {rows} other rows, so an estimate would save little",
                "Fit a cube on the join"
            );
        }
        self.planner.collect(plan).await
    }

    pub fn carry<'p>(&'p self, plan: &'p LogicalPlan) -> BoxFuture<'p, Result<Rows>> {
        async move {
            if let Some(answer) = OwnTable::scanned_by::<Computed>(plan) {
                return Rows::new(plan.schema(), answer.rows.columns.clone(), answer.rows.presence.clone());
            }
            if !is_quick(plan)? && !has_estimate(plan)? {
                return Rows::exact(plan.schema(), &self.run(plan.clone()).await?);
            }
            let mut inputs = vec![];
            for input in plan.inputs() {
                inputs.push(self.carry(input).await?);
            }
            match plan {
                LogicalPlan::Projection(projection) => {
                    let (rows, exprs) =
                        self.with_subqueries(inputs.swap_remove(0), projection.expr.clone()).await?;
                    let columns = exprs.iter().map(|expr| self.on(&rows).values(expr)).try_collect()?;
                    Ok(Rows { order: rows.order, ..Rows::new(plan.schema(), columns, rows.presence)? })
                }
                LogicalPlan::Filter(filter) => {
                    let (rows, exprs) =
                        self.with_subqueries(inputs[0].clone(), vec![filter.predicate.clone()]).await?;
                    inputs.swap_remove(0).restricted(self.on(&rows).condition(&exprs[0])?)
                }
                _ if node_has_expr(plan, is_bound_later)? => Err(not_carried("a subquery")),
                _ => self.apply(plan, inputs).await,
            }
        }
        .boxed()
    }

    fn on<'r>(&'r self, rows: &'r Rows) -> OnRows<'r> {
        OnRows { rows, evaluator: &self.evaluator }
    }

    async fn apply(&self, plan: &LogicalPlan, mut inputs: Vec<Rows>) -> Result<Rows> {
        if let LogicalPlan::Union(union) = plan {
            return Rows::union(&union.schema, &inputs);
        }
        let Some(rows) = inputs.pop() else { return Err(not_carried("a subquery")) };
        if let Some(aggregate) = as_aggregate(plan)? {
            return self.aggregate(&aggregate, rows).await;
        }
        match plan {
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Repartition(_) => {
                Ok(Rows { order: rows.order, ..Rows::new(plan.schema(), rows.columns, rows.presence)? })
            }
            LogicalPlan::Sort(sort) => self.on(&rows).sorted(&sort.expr)?.limited(0, sort.fetch),
            LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => rows.limited(skip, fetch),
                _ => Err(not_carried("a LIMIT that is computed")),
            },
            LogicalPlan::Join(join) => self.join(join, inputs.swap_remove(0), rows).await,
            LogicalPlan::Window(window) => {
                let mut columns = rows.columns.clone();
                for call in &window.window_expr {
                    columns.push(self.window(call, &rows).await?);
                }
                Rows::new(plan.schema(), columns, rows.presence)
            }
            LogicalPlan::Distinct(_) => Err(not_carried("DISTINCT ON")),
            LogicalPlan::Unnest(_) => Err(not_carried("UNNEST")),
            _ => Err(not_carried("an operator of the query")),
        }
    }

    /// Gives the rows a column for each scalar subquery in `exprs`, and puts those columns in their places.
    async fn with_subqueries(&self, mut rows: Rows, exprs: Vec<Expr>) -> Result<(Rows, Vec<Expr>)> {
        let mut subqueries = vec![];
        let name = |index: usize| format!("__subquery_{index}");
        let mut replace = |expr: Expr| match expr {
            Expr::ScalarSubquery(subquery) if subquery.outer_ref_columns.is_empty() => {
                subqueries.push(subquery.subquery);
                Ok(Transformed::yes(Expr::Column(Column::new_unqualified(name(subqueries.len() - 1)))))
            }
            _ if is_bound_later(&expr) => Err(not_carried("IN, EXISTS or a correlated subquery")),
            _ => Ok(Transformed::no(expr)),
        };
        let exprs = exprs.into_iter().map(|expr| expr.transform_up(&mut replace).data()).try_collect()?;
        for (index, subquery) in subqueries.iter().enumerate() {
            let value = self.carry(subquery).await?;
            if value.presence != [Presence::SURE] {
                return Err(not_carried("a subquery that may not give one row"));
            }
            let values = value.columns[0].take(&UInt32Array::from_value(0, rows.len()))?;
            rows = rows.with(&name(index), values)?;
        }
        Ok((rows, exprs))
    }
}
