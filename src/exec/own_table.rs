//! The extension's own tables. They let it plan a part of a statement by itself, without the host's
//! `QueryPlanner` slot.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::default_table_source::DefaultTableSource;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::ExecutionPlan;

#[async_trait]
pub(crate) trait Scan: Any + Debug + Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// Whether its values are known to be those that the source's rows would give.
    fn is_exact(&self) -> bool;

    /// Gives the `columns` at these positions. The query reads at most `limit` rows, if it says.
    async fn scan(
        &self,
        session: &dyn Session,
        columns: Vec<usize>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>>;
}

#[derive(Debug)]
pub(crate) struct OwnTable(Box<dyn Scan>);

impl OwnTable {
    pub fn plan(name: &str, table: impl Scan) -> Result<LogicalPlan> {
        let source = provider_as_source(Arc::new(Self(Box::new(table))));
        LogicalPlanBuilder::scan(TableReference::bare(name), source, None)?.build()
    }

    /// As [`Self::plan`], under a name that starts with `name` and that no other scan has. DataFusion takes scans with
    /// one name and the same columns to be the same, and would then run only one of two subqueries.
    pub fn plan_apart(name: &str, table: impl Scan) -> Result<LogicalPlan> {
        static SCANS: AtomicU64 = AtomicU64::new(0);
        Self::plan(&format!("{name}#{}", SCANS.fetch_add(1, Ordering::Relaxed)), table)
    }

    /// The table, if it is a `T`.
    pub fn of<T: Scan>(table: &dyn TableProvider) -> Option<&T> {
        (table.downcast_ref::<Self>()?.0.as_ref() as &dyn Any).downcast_ref()
    }

    /// The table that the node scans, if it is a `T`.
    pub fn scanned_by<T: Scan>(node: &LogicalPlan) -> Option<&T> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        Self::of(scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.as_ref())
    }

    /// Whether this is a cube's estimate, or the result of a table function.
    pub fn may_be_estimate(table: &dyn TableProvider) -> bool {
        table.downcast_ref::<Self>().is_some_and(|own| !own.0.is_exact())
    }
}

#[async_trait]
impl TableProvider for OwnTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.0.schema().fields().len()).collect());
        self.0.scan(session, columns, limit).await
    }
}
