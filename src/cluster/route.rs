//! Decides which parts of a plan the cluster runs.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use ballista_core::extension::SessionConfigExt;
use ballista_core::planner::BallistaQueryPlanner;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScanBuilder, TableType, WriteOp};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::protobuf::LogicalPlanNode;

use super::address::Address;
use super::job::Job;
use crate::csv::CsvFiles;
use crate::cube::CubeTable;
use crate::exec::{RunsPasses, state_of};
use crate::rewrite::ErrorOf;
use crate::util::walk::{has_node, node_has_expr, reads};

type Planner = Arc<dyn QueryPlanner + Send + Sync>;

#[derive(Debug)]
pub(super) struct Router {
    pub scheduler: Address,
    local: Planner,
    /// The planner of a host that already runs Ballista.
    host: Option<Planner>,
}

impl Router {
    pub fn new(scheduler: Address, state: &SessionState) -> Self {
        let planner = Arc::clone(state.query_planner());
        let known: &dyn Any = planner.as_ref();
        if let Some(earlier) = known.downcast_ref::<Self>() {
            Self { scheduler, local: Arc::clone(&earlier.local), host: earlier.host.clone() }
        } else if known.is::<BallistaQueryPlanner<LogicalPlanNode>>()
            || state.config().ballista_query_planner().is_some()
        {
            let local = Arc::clone(SessionStateBuilder::new().build().query_planner());
            Self { scheduler, local, host: Some(planner) }
        } else {
            Self { scheduler, local: planner, host: None }
        }
    }

    /// A host has its own timeouts and credentials, and its cluster may start executors only on demand.
    pub fn is_sole_client(&self) -> bool {
        self.host.is_none()
    }

    /// The largest parts of `plan` that the cluster can run, each with its job.
    async fn jobs<'a>(
        &self,
        plan: &'a LogicalPlan,
        state: &SessionState,
    ) -> Result<Vec<(&'a LogicalPlan, Arc<dyn ExecutionPlan>)>> {
        let (mut open, mut jobs) = (vec![(plan, true)], vec![]);
        while let Some((node, is_result)) = open.pop() {
            match node {
                // The input of `DELETE` or `UPDATE` is never run: it only says which rows are meant.
                LogicalPlan::Dml(dml) if !matches!(dml.op, WriteOp::Insert(_)) => {}
                LogicalPlan::Dml(_)
                | LogicalPlan::Copy(_)
                | LogicalPlan::Explain(_)
                | LogicalPlan::Analyze(_) => {
                    open.extend(node.inputs().into_iter().map(|input| (input, true)));
                }
                _ => {
                    // Below a step that the client takes, anything but an aggregate would send it source rows.
                    if (is_result || matches!(node, LogicalPlan::Aggregate(_)))
                        && suits_cluster(node)?
                        && let Some(job) = Job::plan(node, state, &self.local, &self.scheduler).await?
                    {
                        jobs.push((node, job.into_exec(self.is_sole_client())));
                    } else {
                        open.extend(node.inputs().into_iter().map(|input| (input, false)));
                    }
                }
            }
        }
        Ok(jobs)
    }
}

#[async_trait]
impl QueryPlanner for Router {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(host) = &self.host
            && session.config().get_extension::<RunsPasses>().is_none()
            && !reads(plan, lives_in_client)?
            && !has_expr(plan, is_error_bar)?
        {
            return host.create_physical_plan(plan, session).await;
        }
        let jobs = self.jobs(plan, state_of(session)?).await?;
        if jobs.is_empty() {
            return self.local.create_physical_plan(plan, session).await;
        }
        let replace = |node: LogicalPlan| {
            let Some((_, job)) = jobs.iter().find(|(part, _)| **part == node) else {
                return Ok(Transformed::no(node));
            };
            let source = provider_as_source(Arc::new(Planned(Arc::clone(job))));
            let mut scan = TableScanBuilder::new("cluster", source).build()?;
            scan.projected_schema = Arc::clone(node.schema());
            Ok(Transformed::new(LogicalPlan::TableScan(scan), true, TreeNodeRecursion::Jump))
        };
        self.local.create_physical_plan(&plan.clone().transform_down(replace).data()?, session).await
    }
}

fn lives_in_client(table: &dyn TableProvider) -> bool {
    table.table_type() != TableType::Base || table.is::<MemTable>() || table.is::<CubeTable>()
}

fn suits_cluster(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::{Limit, Projection, SubqueryAlias, TableScan, Union};
    // A plan that only lists rows is quicker where they are wanted, and need not be stored in between.
    let works = |node: &LogicalPlan| {
        Ok(!matches!(node, TableScan(_) | Projection(_) | SubqueryAlias(_) | Limit(_) | Union(_)))
    };
    Ok(!reads(plan, |table| lives_in_client(table) || loses_options(table))?
        && plan.exists(works)?
        && !has_expr(plan, may_have_several_rows)?)
}

/// DataFusion leaves some of a file format's options out of a serialized plan, and executors would misread the files.
fn loses_options(table: &dyn TableProvider) -> bool {
    let Some(table) = table.downcast_ref::<ListingTable>() else { return false };
    let format = table.options().format.as_ref();
    (!format.is::<CsvFiles>() && format.compression_type().is_some_and(|kind| kind.is_compressed()))
        || format.downcast_ref::<CsvFormat>().is_some_and(|csv| csv.options().terminator.is_some())
        || format.downcast_ref::<JsonFormat>().is_some_and(|json| !json.options().newline_delimited)
        // Whether a file is in the stream format.
        || format.is::<ArrowFormat>()
}

/// Ballista needs scalar subqueries as joins, which would not fail on a second row.
fn may_have_several_rows(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(query) if query.subquery.max_rows().is_none_or(|rows| rows > 1))
}

fn is_error_bar(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(call) if call.func.inner().is::<ErrorOf>())
}

fn has_expr(plan: &LogicalPlan, matches: fn(&Expr) -> bool) -> Result<bool> {
    has_node(plan, |node| node_has_expr(node, matches))
}

/// A table that hands the local planner an operator that is already planned. It is scanned whole.
#[derive(Debug)]
struct Planned(Arc<dyn ExecutionPlan>);

#[async_trait]
impl TableProvider for Planned {
    /// The scan is given its columns afterwards, since those of a join need not have distinct names.
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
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
        Ok(Arc::clone(&self.0))
    }
}
