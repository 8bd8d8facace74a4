//! The statements and settings that a client is refused.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, TableReference};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, ResetVariable, SetVariable, Statement};
use tonic::Status;

use super::files::Folders;
use super::wire::external;

/// Settings of DataFusion by which one client could take all of the memory or stack, and what it may ask
/// for even if the operator's value is lower.
const ENGINE_LIMITS: [(&str, f64); 3] = [
    ("datafusion.execution.batch_size", 1_048_576.0),
    ("datafusion.execution.target_partitions", 256.0),
    ("datafusion.sql_parser.recursion_limit", 0.0),
];

pub(super) const READ_ONLY: &str = "this server is read-only: it creates, changes and drops nothing";

pub(super) fn deny<T>(reason: impl Into<String>) -> Result<T> {
    Err(external(Status::permission_denied(reason)))
}

/// Refuses a file in `FROM` that is outside the folders, be it the file of a declared table.
pub(super) fn check_tables(tables: &[TableReference], state: &SessionState, folders: &Folders) -> Result<()> {
    for table in tables.iter().filter(|table| table.table().contains(['/', '\\', '.', '*', '?', '['])) {
        if !state.schema_for_ref(table.clone()).is_ok_and(|schema| schema.table_exist(table.table())) {
            folders.check(table.table())?;
        }
    }
    Ok(())
}

pub(super) fn check_plan(plan: &LogicalPlan, read_only: bool, folders: &Folders) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_) if read_only => {
                return deny(READ_ONLY);
            }
            // These open their file themselves, not through an object store.
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) if table.unbounded => {
                return deny(
                    "clients cannot create UNBOUNDED tables. The operator can declare one in --init",
                );
            }
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => {
                table.locations.iter().try_for_each(|location| folders.check(location))?;
            }
            LogicalPlan::Dml(write) => {
                if let Some(table) = source_as_provider(&write.target)?.downcast_ref::<ListingTable>() {
                    table.table_paths().iter().try_for_each(|url| folders.check(url.as_str()))?;
                }
            }
            LogicalPlan::Copy(copy) => folders.check(&copy.output_url)?,
            LogicalPlan::Statement(
                Statement::SetVariable(SetVariable { variable, .. })
                | Statement::ResetVariable(ResetVariable { variable }),
            ) if variable.starts_with("datafusion.runtime.") => {
                return deny(format!("{variable} is for the server's operator to set, in --init"));
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

/// A client may lower a limit, and put it back, but not raise it above the operator's.
pub(super) fn check_limits(clients: &ConfigOptions, operators: &ConfigOptions) -> Result<()> {
    let number = |value: &Option<String>| value.as_ref().and_then(|value| value.parse::<f64>().ok());
    for (asked, given) in clients.entries().iter().zip(operators.entries()) {
        let Some(always_allowed) = limit(&given.key) else { continue };
        let most = number(&given.value).unwrap_or_default().max(always_allowed);
        if asked.value != given.value && !number(&asked.value).is_some_and(|n| n > 0.0 && n <= most) {
            return deny(format!(
                "{} is limited to {most} on this server. Its operator can raise that in --init",
                given.key
            ));
        }
    }
    Ok(())
}

/// If the setting is a limit, the value up to which it is always allowed.
fn limit(key: &str) -> Option<f64> {
    if key.starts_with("synopsis.max_") && !["synopsis.max_error", "synopsis.max_staleness"].contains(&key) {
        return Some(0.0);
    }
    ENGINE_LIMITS.iter().find(|(name, _)| *name == key).map(|(_, allowed)| *allowed)
}
