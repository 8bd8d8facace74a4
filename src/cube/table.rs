//! A cube as a table of the catalog.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::default_table_source::DefaultTableSource;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::RwLock;

use super::fitted::Cube;

/// A handle on a cube. Views and prepared statements keep the provider that they saw, so a refit
/// swaps the cube inside the handle.
#[derive(Debug, Clone)]
pub(crate) struct CubeTable {
    name: String,
    /// Plans refer to columns by position, so this never changes.
    schema: SchemaRef,
    current: Arc<RwLock<Arc<Cube>>>,
}

impl CubeTable {
    pub fn new(name: &str, cube: Arc<Cube>) -> Self {
        Self { name: name.to_string(), schema: cube.columns.schema(), current: Arc::new(RwLock::new(cube)) }
    }

    pub fn scanned_by(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    pub fn is_handle_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.current, &other.current)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cube(&self) -> Arc<Cube> {
        Arc::clone(&self.current.read())
    }

    /// The cube, unless it was replaced by one whose columns differ from this table's.
    pub fn cube_with_same_columns(&self) -> Result<Arc<Cube>> {
        let cube = self.cube();
        if cube.columns.schema() != self.schema {
            return plan_err!(
                "{} was replaced by a cube with other columns. Create the view or prepared statement again",
                self.name
            );
        }
        Ok(cube)
    }

    /// Swaps the cube. If its columns differ, gives the handle that the catalog must hold from now on.
    pub fn swap(&self, cube: Arc<Cube>) -> Option<Self> {
        let schema = cube.columns.schema();
        *self.current.write() = cube;
        (schema != self.schema).then(|| Self { schema, ..self.clone() })
    }
}

#[async_trait]
impl TableProvider for CubeTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Only a scan that no aggregate has claimed comes this far.
    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let name = quote_identifier(&self.name);
        plan_err!(
            "{name} is a cube, and has no rows to list. Aggregate it (count, sum, avg, or DISTINCT on one \
             dimension), or list its estimated cells: SELECT * FROM cube_cells({name})"
        )
    }
}
