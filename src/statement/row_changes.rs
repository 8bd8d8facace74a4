//! Keeps `DELETE` and `UPDATE` on a table in memory to the rows that they name.
//!
//! DataFusion does not run the plan that picks the rows. It collects that plan's filters and hands them to the
//! table, so a condition that the optimizer has made into anything else is lost, and every row is changed.

use std::sync::Arc;

use datafusion::catalog::MemTable;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, Values, WriteOp, lit};
use datafusion::optimizer::{AnalyzerRule, Optimizer, OptimizerContext};

use crate::util::walk::has_node;

/// This is a rule, and no check of the SQL, because a bound parameter can still make a condition false.
#[derive(Debug)]
pub(crate) struct GuardRowChanges;

impl AnalyzerRule for GuardRowChanges {
    fn name(&self) -> &str {
        "guard_row_changes"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let LogicalPlan::Dml(DmlStatement {
            op: op @ (WriteOp::Delete | WriteOp::Update),
            target,
            input,
            ..
        }) = &plan
        else {
            return Ok(plan);
        };
        if !source_as_provider(target).is_ok_and(|table| table.is::<MemTable>()) {
            return Ok(plan);
        }
        let context = OptimizerContext::new_with_config_options(Arc::new(options.clone()));
        let rows = Optimizer::new().optimize(input.as_ref().clone(), &context, |_, _| {})?;
        if picks_no_row(&rows) {
            let schema = Arc::clone(plan.schema());
            return Ok(LogicalPlan::Values(Values { schema, values: vec![vec![lit(0_u64)]] }));
        }
        if has_node(&rows, |node| Ok(!is_understood(node)))? {
            return plan_err!(
                "{} takes no subquery, join or LIMIT on a table in memory. List the values in WHERE, or use \
                 CREATE OR REPLACE TABLE … AS SELECT",
                op.name().to_uppercase()
            );
        }
        Ok(plan)
    }
}

fn picks_no_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(empty) => !empty.produce_one_row,
        _ => is_understood(plan) && plan.inputs().into_iter().any(picks_no_row),
    }
}

fn is_understood(node: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Projection, SubqueryAlias, TableScan};
    match node {
        TableScan(scan) => scan.fetch.is_none(),
        _ => matches!(node, Filter(_) | Projection(_) | SubqueryAlias(_)),
    }
}
