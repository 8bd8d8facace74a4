//! Puts one of the extension's own tables in the place of a node.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::physical_plan::ExecutionPlan;

use crate::exec::{OwnTable, Scan, SourceExec};

/// A name for a column that needs no qualifier to be unique.
pub(super) fn number(column: usize) -> String {
    format!("#{column}")
}

/// The fields, each under its [`number`].
pub(super) fn numbered<'a>(fields: impl IntoIterator<Item = &'a FieldRef>) -> SchemaRef {
    let field = |(index, field): (usize, &FieldRef)| field.as_ref().clone().with_name(number(index));
    Arc::new(Schema::new(fields.into_iter().enumerate().map(field).collect::<Vec<Field>>()))
}

/// A scan of `table` that has the columns of `schema`, by position.
pub(super) fn stand_in(name: &str, table: impl Scan, schema: &DFSchema) -> Result<LogicalPlan> {
    renamed(OwnTable::plan_apart(name, table)?, schema)
}

pub(super) fn renamed(input: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    let columns = input.schema().columns().into_iter().zip(schema.iter());
    let exprs = columns
        .map(|(column, (table, field))| Expr::Column(column).alias_qualified(table.cloned(), field.name()));
    Ok(LogicalPlan::Projection(Projection::try_new(exprs.collect(), Arc::new(input))?))
}

/// Rows that are already there.
#[derive(Debug)]
pub(super) struct Given(pub RecordBatch);

#[async_trait]
impl Scan for Given {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn is_exact(&self) -> bool {
        true
    }

    async fn scan(
        &self,
        _: &dyn Session,
        columns: Vec<usize>,
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let batch = self.0.project(&columns)?;
        Ok(Arc::new(SourceExec::of_batches("Rows", batch.schema(), Vec::new, vec![batch])))
    }
}
