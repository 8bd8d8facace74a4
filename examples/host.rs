//! An engine with its own table provider, optimizer rule and `QueryPlanner`, which hosts the extension.
//!
//! Run it with `cargo run --example host`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionContext;
use datafusion_synopsis::{Extension, Freshness, estimating_cubes};

/// An append-only table whose rows are made on demand.
#[derive(Debug)]
struct Readings {
    rows: AtomicUsize,
}

#[async_trait]
impl TableProvider for Readings {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(
            ["sensor", "hour"].map(|name| Field::new(name, DataType::Int64, false)).to_vec(),
        ))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = 0..self.rows.load(Ordering::SeqCst) as i64;
        let column = |members| {
            Arc::new(Int64Array::from_iter_values(rows.clone().map(|row| row % members))) as ArrayRef
        };
        let batch = RecordBatch::try_new(self.schema(), vec![column(5), column(24)])?;
        MemTable::try_new(self.schema(), vec![vec![batch]])?.scan(session, projection, filters, limit).await
    }
}

/// An append-only table's length is its version.
#[derive(Debug)]
struct ByLength;

#[async_trait]
impl Freshness for ByLength {
    async fn version(&self, table: &dyn TableProvider) -> Result<Option<String>> {
        Ok(table.downcast_ref::<Readings>().map(|table| table.rows.load(Ordering::SeqCst).to_string()))
    }
}

/// No sort returns more than three rows.
#[derive(Debug)]
struct TopThree;

impl OptimizerRule for TopThree {
    fn name(&self) -> &str {
        "top_three"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, mut plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match &mut plan {
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => sort.fetch = Some(3),
            _ => return Ok(Transformed::no(plan)),
        }
        Ok(Transformed::yes(plan))
    }
}

#[derive(Debug, Default)]
struct CountingPlanner {
    plans: AtomicUsize,
}

#[async_trait]
impl QueryPlanner for CountingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.plans.fetch_add(1, Ordering::SeqCst);
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let planner = Arc::new(CountingPlanner::default());
    let builder = SessionStateBuilder::new_with_default_features()
        .with_optimizer_rule(Arc::new(TopThree))
        .with_query_planner(planner.clone());
    let ctx =
        SessionContext::new_with_state(Extension::new().with_freshness(Arc::new(ByLength)).build(builder)?);
    let readings = Arc::new(Readings { rows: 120_000.into() });
    ctx.register_table("readings", readings.clone())?;

    ctx.sql("SELECT * FROM nmf_fit(readings, [sensor, hour], 1, name => 'model')").await?.collect().await?;
    ctx.sql("SET synopsis.max_error = 0.05").await?;

    // The cube answers while the table is unchanged, and the table itself once it has grown.
    for (added, cubes) in [(0, vec!["model"]), (120, vec![])] {
        readings.rows.fetch_add(added, Ordering::SeqCst);
        let query =
            ctx.sql("SELECT sensor, count(*) FROM readings WHERE hour < 6 GROUP BY 1 ORDER BY 1").await?;
        assert_eq!(estimating_cubes(query.clone().create_physical_plan().await?.as_ref()), cubes);
        assert_eq!(query.clone().collect().await?.iter().map(RecordBatch::num_rows).sum::<usize>(), 3);
        println!("Estimated by {cubes:?}:");
        query.show().await?;
    }
    assert!(planner.plans.load(Ordering::SeqCst) > 0);
    Ok(())
}

#[test]
fn the_host_and_the_extension_work_together() {
    main().unwrap();
}
