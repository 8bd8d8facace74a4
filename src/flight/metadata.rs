//! What tools ask before any query: catalogs, schemas, tables and keys.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::sql::{Command, CommandGetTables};
use datafusion::catalog::SchemaProvider;
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use itertools::Itertools;

use super::abilities;
use super::wire::{external, plain_schema};

/// Every schema, after its catalog's name and its own.
pub(super) fn schemas(state: &SessionState) -> Vec<(String, String, Arc<dyn SchemaProvider>)> {
    let catalogs = state.catalog_list();
    let mut schemas = vec![];
    for catalog_name in catalogs.catalog_names() {
        let Some(catalog) = catalogs.catalog(&catalog_name) else { continue };
        for name in catalog.schema_names() {
            schemas.extend(catalog.schema(&name).map(|schema| (catalog_name.clone(), name, schema)));
        }
    }
    schemas
}

pub(super) async fn answer(command: Command, state: &SessionState) -> Result<RecordBatch> {
    let batch = match command {
        Command::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            state.catalog_list().catalog_names().into_iter().for_each(|name| builder.append(name));
            builder.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let mut builder = command.into_builder();
            schemas(state).into_iter().for_each(|(catalog, name, _)| builder.append(catalog, name));
            builder.build()
        }
        Command::CommandGetTables(command) => return tables(command, state).await,
        Command::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            [TableType::Base, TableType::View].into_iter().for_each(|kind| builder.append(type_name(kind)));
            builder.build()
        }
        Command::CommandGetSqlInfo(command) => abilities::sql_info(command, state),
        Command::CommandGetXdbcTypeInfo(command) => abilities::type_info(command),
        Command::CommandGetPrimaryKeys(_) => return Ok(no_rows(PRIMARY_KEYS)),
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => return Ok(no_rows(FOREIGN_KEYS)),
        other => return not_impl_err!("this server does not take {}", other.type_url()),
    };
    batch.map_err(external)
}

/// The names that JDBC tools filter by.
fn type_name(kind: TableType) -> &'static str {
    match kind {
        TableType::Base | TableType::Temporary => "TABLE",
        TableType::View => "VIEW",
    }
}

async fn tables(command: CommandGetTables, state: &SessionState) -> Result<RecordBatch> {
    let mut builder = command.into_builder();
    for (catalog, schema_name, schema) in schemas(state) {
        for name in schema.table_names() {
            let Some(table) = schema.table(&name).await? else { continue };
            let (kind, columns) = (type_name(table.table_type()), plain_schema(&table.schema()));
            builder.append(&catalog, &schema_name, name, kind, &columns).map_err(external)?;
        }
    }
    builder.build().map_err(external)
}

/// A column's name, type and whether it is nullable.
type Column = (&'static str, DataType, bool);

// DataFusion enforces no keys, so there are none to report. Tools ask anyway, and expect these columns.
const PRIMARY_KEYS: &[Column] = &[
    ("catalog_name", DataType::Utf8, true),
    ("db_schema_name", DataType::Utf8, true),
    ("table_name", DataType::Utf8, false),
    ("column_name", DataType::Utf8, false),
    ("key_name", DataType::Utf8, true),
    ("key_sequence", DataType::Int32, false),
];
const FOREIGN_KEYS: &[Column] = &[
    ("pk_catalog_name", DataType::Utf8, true),
    ("pk_db_schema_name", DataType::Utf8, true),
    ("pk_table_name", DataType::Utf8, false),
    ("pk_column_name", DataType::Utf8, false),
    ("fk_catalog_name", DataType::Utf8, true),
    ("fk_db_schema_name", DataType::Utf8, true),
    ("fk_table_name", DataType::Utf8, false),
    ("fk_column_name", DataType::Utf8, false),
    ("key_sequence", DataType::Int32, false),
    ("fk_key_name", DataType::Utf8, true),
    ("pk_key_name", DataType::Utf8, true),
    ("update_rule", DataType::UInt8, false),
    ("delete_rule", DataType::UInt8, false),
];

fn no_rows(columns: &[Column]) -> RecordBatch {
    let fields = columns.iter().map(|(name, kind, nullable)| Field::new(*name, kind.clone(), *nullable));
    RecordBatch::new_empty(Arc::new(Schema::new(fields.collect_vec())))
}
