//! Answers the aggregates of a query that names a cube.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{JoinType, Result, plan_err};
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::physical_plan::ExecutionPlan;

use super::answer::{self, Answer, PLANNED_ROWS, Purpose, Query, Shape, as_aggregate, find_scan, obstacle};
use super::error_functions::{check_knowable, error_function};
use super::evaluate::Evaluator;
use super::planner::Planner;
use super::stand_in::{numbered, renamed, stand_in};
use crate::cube::CubeTable;
use crate::exec::{Scan, SourceExec};
use crate::lineage::Relation;
use crate::util::refusal::{Refusal, refuse};
use crate::util::walk::has_node;

pub(super) fn answer_all(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let concerns_us = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::TableScan(scan) if is_cube(scan)) || error_function(node).is_some())
    };
    if !has_node(&plan, concerns_us)? {
        return Ok(plan);
    }
    let (schema, aliases, evaluator) =
        (Arc::clone(plan.schema()), AliasGenerator::new(), Evaluator::new(options));
    let mut last = String::new();
    let rewrite = |node: LogicalPlan| {
        check_knowable(&node)?;
        let Some(aggregate) = as_aggregate(&node)? else { return Ok(Transformed::no(node)) };
        let Some(table) = find_scan(&aggregate.input, &is_cube).and_then(CubeTable::scanned_by) else {
            return Ok(Transformed::no(node));
        };
        table.name().clone_into(&mut last);
        answer_from(&aggregate, table, &aliases, &evaluator).map(Transformed::yes)
    };
    plan.transform_up_with_subqueries(rewrite).data().or_else(|error| {
        let Some(refusal) = Refusal::of(&error) else { return Err(error) };
        let message = format!("the cube {last} cannot answer this query: {refusal}, or query the table");
        stand_in(&last, Refused { message, schema: numbered(schema.fields()) }, &schema)
    })
}

fn is_cube(scan: &TableScan) -> bool {
    CubeTable::scanned_by(scan).is_some()
}

fn answer_from(
    aggregate: &Aggregate,
    table: &CubeTable,
    aliases: &AliasGenerator,
    evaluator: &Evaluator,
) -> Result<LogicalPlan> {
    let mut flat = Query::flatten(aggregate, aliases)?;
    let holds_cube = |relation: &Relation| find_scan(&relation.table.input, &is_cube).is_some();
    let cubes: Vec<_> = flat.steps.extract_if(.., |step| step.relation().is_some_and(holds_cube)).collect();
    let Some(facts) = cubes.first().and_then(|step| step.relation()).filter(|_| cubes.len() == 1) else {
        refuse!("it joins the rows of two cubes", "Aggregate each in a subquery, and join those");
    };
    if facts.join_type != JoinType::Inner || facts.scan().is_none() {
        return Err(obstacle(facts, &is_cube).into());
    }
    let query = Query { aggregate, facts: facts.table.alias.clone(), flat };
    let (name, cube) = (table.name(), table.cube_with_same_columns()?);
    let Answer { plan, shape, estimates, .. } =
        answer::plan(query, name, &cube, Purpose::Shown, aliases, evaluator)?;
    match shape {
        Shape::Grouped => {
            stand_in(name, PrePlanned { plan, is_exact: estimates.is_none() }, &aggregate.schema)
        }
        Shape::Scan | Shape::Open => renamed(plan, &aggregate.schema),
    }
}

/// A statement that fails when it is planned. An error from the rule itself would come wrapped in the rule's name,
/// and `EXPLAIN` would hide it.
#[derive(Debug)]
struct Refused {
    message: String,
    schema: SchemaRef,
}

#[async_trait]
impl Scan for Refused {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn is_exact(&self) -> bool {
        false
    }

    async fn scan(&self, _: &dyn Session, _: Vec<usize>, _: Option<usize>) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("{}", self.message)
    }
}

/// Keeps the operators above a marginal out of the optimizers' sight. If the marginal is small it also runs them,
/// and the query's own plan has one leaf in their place.
#[derive(Debug)]
pub(super) struct PrePlanned {
    plan: LogicalPlan,
    is_exact: bool,
}

#[async_trait]
impl Scan for PrePlanned {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.plan.schema().inner())
    }

    fn is_exact(&self) -> bool {
        self.is_exact
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Vec<usize>,
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = Planner::new(session)?;
        let plan = match columns.iter().copied().eq(0..self.plan.schema().fields().len()) {
            true => self.plan.clone(),
            false => LogicalPlanBuilder::from(self.plan.clone()).select(columns)?.build()?,
        };
        let operators = planner.unoptimized(plan).await?;
        let most_rows = PLANNED_ROWS / grouping_sets(&self.plan);
        let Some(marginal) = leaf(operators.as_ref()).filter(|leaf| leaf.has_at_most(most_rows)) else {
            return Ok(operators);
        };
        Ok(Arc::new(
            marginal.giving(operators.schema(), vec![planner.collect(Arc::clone(&operators)).await?]),
        ))
    }
}

fn leaf(plan: &dyn ExecutionPlan) -> Option<&SourceExec> {
    plan.downcast_ref().or_else(|| leaf(plan.children().pop()?.as_ref()))
}

/// Each row of the marginal is grouped this many times, at most.
fn grouping_sets(plan: &LogicalPlan) -> f64 {
    match plan {
        LogicalPlan::Aggregate(Aggregate { group_expr, .. }) => match group_expr.as_slice() {
            [Expr::GroupingSet(GroupingSet::Cube(exprs))] => 2_f64.powi(exprs.len() as i32),
            [Expr::GroupingSet(GroupingSet::Rollup(exprs))] => exprs.len() as f64 + 1.0,
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => sets.len() as f64,
            _ => 1.0,
        },
        _ => plan.inputs().into_iter().map(grouping_sets).product(),
    }
}
