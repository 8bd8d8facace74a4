//! A quicker way from a logical plan to a physical one.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_planner::DefaultPhysicalPlanner;

use super::answer::CubeScan;
use super::evaluate::is_bound_later;
use super::named::PrePlanned;
use super::planner::Planner;
use super::transparent::Deferred;
use crate::exec::{OwnTable, SourceExec};
use crate::util::walk::node_has_expr;

/// As [`SessionState::create_physical_plan`]. But a statement that is only a cube's answer skips DataFusion's
/// optimizers, which would find nothing to do, and take longer than the answer.
pub async fn physical_plan(plan: LogicalPlan, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
    if matches!(plan, LogicalPlan::Explain(_)) {
        return state.create_physical_plan(&plan).await;
    }
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    if !is_one_answer(&plan)? {
        let plan = state.optimizer().optimize(plan, state, |_, _| {})?;
        return state.query_planner().create_physical_plan(&plan, state).await;
    }
    let planner = Planner { state };
    let plan = planner.unoptimized(planner.under_host_rules(plan)?).await?;
    if is_finished(plan.as_ref()) {
        return Ok(plan);
    }
    DefaultPhysicalPlanner::default().optimize_physical_plan(plan, state, |_, _| {})
}

fn is_one_answer(plan: &LogicalPlan) -> Result<bool> {
    Ok(match plan {
        LogicalPlan::Projection(own) => !node_has_expr(plan, is_bound_later)? && is_one_answer(&own.input)?,
        _ => {
            OwnTable::scanned_by::<CubeScan>(plan).is_some()
                || OwnTable::scanned_by::<PrePlanned>(plan).is_some()
                || OwnTable::scanned_by::<Deferred>(plan).is_some()
        }
    })
}

fn is_finished(plan: &dyn ExecutionPlan) -> bool {
    plan.is::<SourceExec>()
        || plan.downcast_ref::<ProjectionExec>().is_some_and(|own| is_finished(own.input().as_ref()))
}
