//! Bulk ingestion: a client's batches as a new table in memory, or as more rows of a table.

use std::sync::Arc;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::{
    Constraints, Result, ScalarValue, TableReference, not_impl_err, plan_datafusion_err, plan_err,
};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    CreateMemoryTable, DdlStatement, LogicalPlan, LogicalPlanBuilder, cast, ident, lit,
};
use futures::TryStreamExt;

use super::wire::slice_bytes;

/// The statement that stores the upload, and its number of rows. All rows arrive first, so an upload that
/// breaks off changes nothing.
pub(super) async fn plan(
    command: CommandStatementIngest,
    upload: FlightRecordBatchStream,
    state: &SessionState,
) -> Result<(LogicalPlan, usize)> {
    if command.temporary || command.transaction_id.is_some() || !command.options.is_empty() {
        return not_impl_err!("an upload can have no options, and be neither temporary nor in a transaction");
    }
    let defaults = &state.config_options().catalog;
    let name = TableReference::full(
        command.catalog.unwrap_or_else(|| defaults.default_catalog.clone()),
        command.schema.unwrap_or_else(|| defaults.default_schema.clone()),
        command.table,
    );
    let (schema, options) =
        (state.schema_for_ref(name.clone())?, command.table_definition_options.unwrap_or_default());
    let exists = schema.table_exist(name.table());
    let target = match (exists, options.if_exists(), options.if_not_exist()) {
        (true, TableExistsOption::Append, _) => schema.table(name.table()).await?,
        (true, TableExistsOption::Replace, _) | (false, _, TableNotExistOption::Create) => None,
        (true, ..) => return plan_err!("the table {name} exists. Upload in the mode append or replace"),
        (false, ..) => return plan_err!("there is no table {name}. Upload in a mode that creates it"),
    };

    let (table, count) = receive(upload, state).await?;
    let rows = LogicalPlanBuilder::scan("upload", provider_as_source(Arc::new(table)), None)?;
    let plan = match target {
        Some(target) => append(rows, name, target)?,
        None => LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(CreateMemoryTable {
            name,
            constraints: Constraints::default(),
            input: Arc::new(rows.build()?),
            if_not_exists: false,
            or_replace: exists,
            column_defaults: vec![],
            temporary: false,
        })),
    };
    Ok((plan, count))
}

async fn receive(mut upload: FlightRecordBatchStream, state: &SessionState) -> Result<(MemTable, usize)> {
    let memory = MemoryConsumer::new("upload").register(&state.runtime_env().memory_pool);
    let (mut batches, mut rows) = (vec![], 0);
    let unreadable = |error| plan_datafusion_err!("cannot read the upload: {error}");
    while let Some(batch) = upload.try_next().await.map_err(unreadable)? {
        memory.try_grow(slice_bytes(&batch))?;
        rows += batch.num_rows();
        batches.push(batch);
    }
    let Some(schema) = upload.schema() else { return plan_err!("the upload has no schema") };
    Ok((MemTable::try_new(Arc::clone(schema), vec![batches])?, rows))
}

/// Columns are matched by name. One that the upload lacks gets its default.
fn append(
    rows: LogicalPlanBuilder,
    name: TableReference,
    target: Arc<dyn TableProvider>,
) -> Result<LogicalPlan> {
    let (given, wanted) = (Arc::clone(rows.schema()), target.schema());
    if let Some(extra) = given.fields().iter().find(|field| wanted.index_of(field.name()).is_err()) {
        return plan_err!("the table {name} has no column {}. Leave it out of the upload", extra.name());
    }
    let columns = wanted.fields().iter().map(|field| {
        let value = match given.has_column_with_unqualified_name(field.name()) {
            true => ident(field.name()),
            false => target.get_column_default(field.name()).cloned().unwrap_or(lit(ScalarValue::Null)),
        };
        cast(value, field.data_type().clone()).alias(field.name())
    });
    let rows = rows.project(columns)?.build()?;
    LogicalPlanBuilder::insert_into(rows, name, provider_as_source(target), InsertOp::Append)?.build()
}
