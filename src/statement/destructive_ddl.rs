//! Statements with which DataFusion would destroy more than was asked.

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, DmlStatement, LogicalPlan, WriteOp};

use crate::catalog::Host;

/// Fails for a statement that could lose data by accident. Call it before executing a plan, since no
/// rule sees these in time. The command line and the Flight server do.
///
/// - `CREATE OR REPLACE` drops the old table first, and with it a stored cube's file, even if it then fails.
/// - `EXPLAIN` of a `DELETE` or an `UPDATE` changes a table in memory.
pub fn check_loses_nothing(plan: &LogicalPlan, state: &SessionState) -> Result<()> {
    let replaced = match plan {
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) if table.or_replace => &table.name,
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) if table.or_replace => &table.name,
        LogicalPlan::Ddl(DdlStatement::CreateView(view)) if view.or_replace => &view.name,
        LogicalPlan::Explain(explain) => match explain.plan.as_ref() {
            LogicalPlan::Dml(DmlStatement { op: WriteOp::Delete | WriteOp::Update, .. }) => {
                return plan_err!(
                    "DataFusion would change the rows while explaining this. Explain a SELECT with the same WHERE"
                );
            }
            _ => return Ok(()),
        },
        _ => return Ok(()),
    };
    let catalog = &state.config_options().catalog;
    let name = replaced.clone().resolve(&catalog.default_catalog, &catalog.default_schema);
    if let Some(stored) = &Host::of(state).store
        && stored.place == (name.catalog.to_string(), name.schema.to_string())
        && stored.store.has_file(&name.table)
    {
        return plan_err!(
            "{replaced} is a stored cube, and OR REPLACE would remove its file even if the statement then failed. \
             Use DROP TABLE first, or a fit with replace => true"
        );
    }
    Ok(())
}
