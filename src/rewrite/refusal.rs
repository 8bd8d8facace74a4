//! A query that a cube cannot answer.
//!
//! The matcher reports why as a planning error. An error from the rule itself would come wrapped in
//! the rule's name and be hidden by `EXPLAIN`, so it goes into a table that fails when it is scanned.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, DataFusionError, Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::plan::{numbered, stand_in};

/// Leaves the matcher with a reason, which follows "… cannot answer this query:", and a remedy.
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err(datafusion::common::DataFusionError::Plan(format!($($message)+)))
    };
}
pub(super) use refuse;

pub(super) fn plan(cube: &str, reason: &DataFusionError, schema: &DFSchema) -> Result<LogicalPlan> {
    let message = format!("the cube {cube} cannot answer this query: {}", reason.message());
    stand_in(cube, Arc::new(Refusal { message, schema: numbered(schema) }), schema)
}

#[derive(Debug)]
struct Refusal {
    message: String,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for Refusal {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("{}", self.message)
    }
}
