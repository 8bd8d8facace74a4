//! A physical plan for Ballista, and the operator that submits it and streams its result.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, JoinType, Result, exec_datafusion_err};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::{self, Column};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec};
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use itertools::Itertools;

use super::codec::Codec;
use super::{Address, MOST_MESSAGE_BYTES};
use crate::leaf::LeafExec;

/// A client cannot ask how many cores the cluster has, so the partitions follow the size of the files.
const BYTES_PER_PARTITION: u64 = 256 << 20;
const FEWEST_PARTITIONS: usize = 16;
/// A shuffle has a piece for each pair of partitions, and the scheduler keeps track of them all.
const MOST_PARTITIONS: usize = 1024;

pub(super) struct Job {
    plan: Arc<dyn ExecutionPlan>,
    /// Of the result, as the client hands it on.
    schema: SchemaRef,
    config: SessionConfig,
    session_id: String,
    codec: Arc<dyn PhysicalExtensionCodec>,
}

impl Job {
    /// Gives `None` if the plan reads no files, or Ballista cannot be trusted with it.
    pub async fn plan(
        plan: &LogicalPlan,
        state: &SessionState,
        planner: &Arc<dyn QueryPlanner + Send + Sync>,
    ) -> Result<Option<Self>> {
        let mut state = state.clone();
        let partitions = state.config().target_partitions().max(FEWEST_PARTITIONS);
        *state.config_mut() = (state.config().clone().upgrade_for_ballista())
            .with_ballista_grpc_client_max_message_size(MOST_MESSAGE_BYTES as usize)
            .with_target_partitions(partitions);
        // Ballista's settings turn scalar subqueries into joins.
        let logical = state.optimizer().optimize(plan.clone(), &state, |_, _| {})?;
        let mut plan = planner.create_physical_plan(&logical, &state).await?;

        let bytes = file_bytes(&plan)?;
        if bytes == 0 || plan.exists(|node| Ok(needs_one_process(node.as_ref())))? {
            return Ok(None);
        }
        let wanted = MOST_PARTITIONS.min((bytes / BYTES_PER_PARTITION) as usize);
        if wanted > partitions {
            state.config_mut().options_mut().execution.target_partitions = wanted;
            plan = planner.create_physical_plan(&logical, &state).await?;
        }

        let config = state.config().clone();
        let codec = Codec::over(Some(config.ballista_physical_extension_codec()));
        let (schema, plan) = (plan.schema(), without_views(plan)?);
        let travels = PhysicalPlanNode::try_from_physical_plan(Arc::clone(&plan), codec.as_ref()).is_ok();
        Ok(travels.then(|| Self { plan, schema, config, session_id: state.session_id().to_string(), codec }))
    }

    pub fn into_exec(self, scheduler: Address, watched: bool) -> Arc<dyn ExecutionPlan> {
        let (schema, plan, name) = (Arc::clone(&self.schema), Arc::clone(&self.plan), scheduler.to_string());
        let describe = move || {
            let plan = displayable(plan.as_ref()).indent(false).to_string();
            vec![
                ("scheduler", name.clone()),
                ("plan", plan.lines().map(|line| format!("\n    {line}")).join("")),
            ]
        };
        let job = Arc::new(self);
        let start = move || {
            let (job, scheduler, schema) = (Arc::clone(&job), scheduler.clone(), Arc::clone(&job.schema));
            let submitted = async move {
                let result = job.submit(&scheduler);
                if watched { scheduler.watch(result).await } else { result.await }
            };
            let batches = submitted.map_ok(|batches| batches.map_err(failure)).try_flatten_stream();
            batches.map(move |batch| with_schema(&batch?, &schema)).boxed()
        };
        Arc::new(LeafExec::new("ClusterJob", schema, describe, start))
    }

    async fn submit(&self, scheduler: &Address) -> Result<SendableRecordBatchStream> {
        execute_physical_plan::<PhysicalPlanNode>(
            scheduler.url(),
            &self.config.ballista_config(),
            Arc::clone(&self.plan),
            self.codec.as_ref(),
            self.session_id.clone(),
            self.config.clone(),
        )
        .await
        .map_err(failure)
    }
}

fn failure(error: DataFusionError) -> DataFusionError {
    let message = error.message();
    // A task's own error arrives in its `Debug` form, inside those of the stage and the job.
    let own = message.split_once("runtime execution error: DataFusionError(").and_then(|(_, task)| {
        Some(task.split_once("Execution(\"")?.1.rsplit_once("\")")?.0.replace("\\\"", "\""))
    });
    match own {
        Some(own) => DataFusionError::Execution(own),
        None => exec_datafusion_err!("the cluster did not finish the job: {}", message.trim_end()),
    }
}

fn file_bytes(plan: &Arc<dyn ExecutionPlan>) -> Result<u64> {
    let mut bytes = 0;
    plan.apply(|node| {
        let source = node.downcast_ref::<DataSourceExec>();
        if let Some(scan) = source.and_then(|source| source.data_source().downcast_ref::<FileScanConfig>()) {
            let files = scan.file_groups.iter().flat_map(|group| group.iter());
            bytes += files.map(|file| file.effective_size()).sum::<u64>();
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(bytes)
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

fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast(column, field.data_type())).try_collect()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}
