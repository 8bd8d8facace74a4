//! Keeps the operators above a marginal out of the optimizers' sight.
//!
//! Filtering and grouping a few hundred rows takes less time than optimizing the plan that does it. A plan
//! that needs nothing but the cube is therefore sealed in a table, which plans it as it stands. If the
//! marginal is small, it also runs it, and the query's own plan has one leaf in its place.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, Projection, TableType};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_plan::{ExecutionPlan, collect};

use super::needs::is_bound_later;
use super::plan::{number, stand_in};
use super::scan::{PLANNED_ROWS, needs_simplifying};
use crate::exec::SourceExec;
use crate::util::walk::{has_node, node_has_expr};

/// What replaces a node with `schema`: `outputs`, computed from the `groups` of a cube's marginal.
pub(super) fn seal(
    name: &str,
    exact: bool,
    groups: LogicalPlan,
    outputs: Vec<Expr>,
    schema: &DFSchema,
) -> Result<LogicalPlan> {
    let outputs = outputs.into_iter().enumerate().map(|(column, output)| output.alias(number(column)));
    let answer = Projection::try_new(outputs.collect(), Arc::new(groups))?;
    stand_in(name, Arc::new(Sealed { exact, answer }), schema)
}

/// A join needs the optimizer, and parameters and subqueries are bound by walks that do not look inside a table.
pub(super) fn can_be_sealed(groups: &LogicalPlan) -> Result<bool> {
    let reaches_out =
        |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Join(_)) || node_has_expr(node, is_bound_later)?);
    Ok(!has_node(groups, reaches_out)?)
}

#[derive(Debug)]
pub(super) struct Sealed {
    pub exact: bool,
    answer: Projection,
}

#[async_trait]
impl TableProvider for Sealed {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.answer.schema.inner())
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Projection { expr, input, .. } = &self.answer;
        let wanted = projection
            .map_or_else(|| expr.clone(), |wanted| wanted.iter().map(|&i| expr[i].clone()).collect());
        let plan = LogicalPlan::Projection(Projection::try_new(wanted, Arc::clone(input))?);

        let mut rules: Vec<Arc<dyn OptimizerRule + Send + Sync>> = vec![];
        if has_node(&plan, |node| node_has_expr(node, needs_simplifying))? {
            rules.push(Arc::new(SimplifyExpressions::new()));
        }
        let bare = SessionStateBuilder::new()
            .with_session_id(session.session_id().to_string())
            .with_config(session.config().clone())
            .with_runtime_env(Arc::clone(session.runtime_env()))
            .with_execution_props(session.execution_props().clone())
            .with_analyzer_rules(vec![])
            .with_optimizer_rules(rules)
            .with_physical_optimizer_rules(vec![])
            .build();
        let operators = bare.create_physical_plan(&plan).await?;

        let most_rows = PLANNED_ROWS / grouping_sets(&plan);
        let Some(marginal) = leaf(operators.as_ref()).filter(|leaf| leaf.has_at_most(most_rows)) else {
            return Ok(operators);
        };
        let combined =
            CombinePartialFinalAggregate::new().optimize(Arc::clone(&operators), session.config_options())?;
        Ok(Arc::new(marginal.giving(operators.schema(), collect(combined, bare.task_ctx()).await?)))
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
