//! A physical plan for Ballista, and the operator that submits it and streams its result.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use ballista_core::extension::SessionConfigExt;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::{self, Column};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::{StreamExt, TryFutureExt};
use itertools::Itertools;
use object_store::ObjectStoreExt;
use prost::Message;

use super::address::Address;
use super::codec::Codec;
use super::submit::{MOST_MESSAGE_BYTES, Submission};
use crate::exec::SourceExec;
use crate::util::batches::cast_batch;

/// A client cannot ask how many cores the cluster has, so the partitions follow the size of the files.
const BYTES_PER_PARTITION: u64 = 256 << 20;
const FEWEST_PARTITIONS: usize = 16;
/// A shuffle has a piece for each pair of partitions, and the scheduler keeps track of them all.
const MOST_PARTITIONS: usize = 1024;

pub(super) struct Job {
    plan: Arc<dyn ExecutionPlan>,
    /// Of the result, as the client hands it on.
    schema: SchemaRef,
    serialized: Vec<u8>,
    submission: Submission,
}

impl Job {
    /// Gives `None` if the plan reads no files, or Ballista cannot be trusted with it.
    pub async fn plan(
        plan: &LogicalPlan,
        state: &SessionState,
        planner: &Arc<dyn QueryPlanner + Send + Sync>,
        scheduler: &Address,
    ) -> Result<Option<Self>> {
        let mut state = state.clone();
        let partitions = state.config().target_partitions().max(FEWEST_PARTITIONS);
        *state.config_mut() = (state.config().clone().upgrade_for_ballista())
            .with_ballista_grpc_client_max_message_size(MOST_MESSAGE_BYTES as usize)
            .with_target_partitions(partitions);
        // Ballista's settings turn scalar subqueries into joins.
        let logical = state.optimizer().optimize(plan.clone(), &state, |_, _| {})?;
        let mut plan = planner.create_physical_plan(&logical, &state).await?;

        let files = files(&plan)?;
        let bytes: u64 = files.iter().map(|(_, file)| file.effective_size()).sum();
        if bytes == 0 || plan.exists(|node| Ok(needs_one_process(node.as_ref())))? {
            return Ok(None);
        }
        check_access(&files, &state).await?;
        let wanted = MOST_PARTITIONS.min((bytes / BYTES_PER_PARTITION) as usize);
        if wanted > partitions {
            state.config_mut().options_mut().execution.target_partitions = wanted;
            plan = planner.create_physical_plan(&logical, &state).await?;
        }

        let mut config = state.config().clone();
        if let Some(tls) = &scheduler.tls {
            config = config.with_ballista_override_create_grpc_client_endpoint(tls.endpoints());
        }
        let codec = Codec::over(Some(config.ballista_physical_extension_codec()));
        let (schema, plan) = (plan.schema(), without_views(plan)?);
        let submission =
            Submission { scheduler: scheduler.clone(), config, session_id: state.session_id().to_string() };
        let message = PhysicalPlanNode::try_from_physical_plan(Arc::clone(&plan), codec.as_ref());
        Ok(message.ok().map(|message| Self { plan, schema, serialized: message.encode_to_vec(), submission }))
    }

    pub fn into_exec(self, watched: bool) -> Arc<dyn ExecutionPlan> {
        let (schema, plan) = (Arc::clone(&self.schema), Arc::clone(&self.plan));
        let name = self.submission.scheduler.to_string();
        let describe = move || {
            let plan = displayable(plan.as_ref()).indent(false).to_string();
            vec![
                ("scheduler", name.clone()),
                ("plan", plan.lines().map(|line| format!("\n    {line}")).join("")),
            ]
        };
        let job = Arc::new(self);
        let start = move || {
            let (job, schema) = (Arc::clone(&job), Arc::clone(&job.schema));
            let submitted = async move {
                let result = job.submission.clone().run(job.serialized.clone());
                if watched { job.submission.scheduler.watch(result).await } else { result.await }
            };
            let batches = submitted.try_flatten_stream();
            batches.map(move |batch| cast_batch(&batch?, &schema)).boxed()
        };
        Arc::new(SourceExec::new("ClusterJob", schema, describe, start))
    }
}

/// The files, or ranges of files, that the plan reads.
fn files(plan: &Arc<dyn ExecutionPlan>) -> Result<Vec<(ObjectStoreUrl, PartitionedFile)>> {
    let mut files = vec![];
    plan.apply(|node| {
        let source = node.downcast_ref::<DataSourceExec>();
        if let Some(scan) = source.and_then(|source| source.data_source().downcast_ref::<FileScanConfig>()) {
            let read = scan.file_groups.iter().flat_map(|group| group.iter());
            files.extend(read.map(|file| (scan.object_store_url.clone(), file.clone())));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(files)
}

/// Fails unless the session itself may open the local files. Its object store may keep it to some folders,
/// as a Flight server's does, while an executor would follow a symbolic link out of them.
async fn check_access(files: &[(ObjectStoreUrl, PartitionedFile)], state: &SessionState) -> Result<()> {
    for (url, file) in files.iter().filter(|(url, _)| url.as_str().starts_with("file")) {
        state.runtime_env().object_store(url)?.head(file.path()).await?;
    }
    Ok(())
}

/// Whether Ballista cannot divide the operator among tasks. These joins share what has matched so far.
fn needs_one_process(node: &dyn ExecutionPlan) -> bool {
    use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        return matches!(join.join_type(), Left | LeftSemi | LeftAnti | LeftMark | Full);
    }
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        return join.null_aware;
    }
    // Each task would read any other leaf whole, and a constant row under a union hangs the job.
    node.children().is_empty() && !node.is::<DataSourceExec>()
}

/// Each slice of a view array would be sent with the text of the whole array.
fn without_views(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = plan.schema();
    let compact = |data_type: &DataType| match data_type {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        other => other.clone(),
    };
    if schema.fields().iter().all(|field| compact(field.data_type()) == *field.data_type()) {
        return Ok(plan);
    }
    let columns = schema.fields().iter().enumerate().map(|(index, field)| {
        let column = Arc::new(Column::new(field.name(), index));
        Ok((expressions::cast(column, &schema, compact(field.data_type()))?, field.name().clone()))
    });
    Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, plan)?))
}
