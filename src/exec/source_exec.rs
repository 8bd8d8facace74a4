//! The extension's one physical operator: a leaf that makes its batches when it is executed.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Properties for `EXPLAIN`, worked out only if it asks.
type Describe = Arc<dyn Fn() -> Vec<(&'static str, String)> + Send + Sync>;

pub(crate) struct SourceExec {
    name: &'static str,
    describe: Describe,
    start: Box<dyn Fn() -> Batches + Send + Sync>,
    rows: Precision<usize>,
    /// The cubes whose estimates are in the batches.
    estimators: Vec<String>,
    properties: Arc<PlanProperties>,
}

impl SourceExec {
    pub fn new(
        name: &'static str,
        schema: SchemaRef,
        describe: impl Fn() -> Vec<(&'static str, String)> + Send + Sync + 'static,
        start: impl Fn() -> Batches + Send + Sync + 'static,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            name,
            describe: Arc::new(describe),
            start: Box::new(start),
            rows: Precision::Absent,
            estimators: vec![],
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
        }
    }

    /// A leaf whose batches are already there.
    pub fn of_batches(
        name: &'static str,
        schema: SchemaRef,
        describe: impl Fn() -> Vec<(&'static str, String)> + Send + Sync + 'static,
        batches: Vec<RecordBatch>,
    ) -> Self {
        let rows = Precision::Exact(batches.iter().map(RecordBatch::num_rows).sum());
        Self::new(name, schema, describe, move || stream::iter(batches.clone()).map(Ok).boxed())
            .with_rows(rows)
    }

    /// A leaf that `EXPLAIN` shows as this one, and that gives what was computed from this one.
    pub fn giving(&self, schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let describe = Arc::clone(&self.describe);
        Self::of_batches(self.name, schema, move || describe(), batches).estimated_by(self.estimators.clone())
    }

    /// One of the values that `EXPLAIN` shows.
    pub fn property(&self, name: &str) -> Option<String> {
        (self.describe)().into_iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn has_at_most(&self, most: f64) -> bool {
        matches!(self.rows, Precision::Exact(rows) if rows as f64 <= most)
    }

    pub fn with_rows(self, rows: Precision<usize>) -> Self {
        Self { rows, ..self }
    }

    pub fn estimated_by(self, cubes: impl IntoIterator<Item = String>) -> Self {
        Self { estimators: cubes.into_iter().collect(), ..self }
    }
}

/// The names of the cubes whose estimates a plan uses. It is empty if the plan's result is exact.
pub fn estimating_cubes(plan: &dyn ExecutionPlan) -> Vec<String> {
    let own = plan.downcast_ref::<SourceExec>().map(|leaf| leaf.estimators.clone()).unwrap_or_default();
    let below = plan.children().into_iter().flat_map(|child| estimating_cubes(child.as_ref()));
    own.into_iter().chain(below).unique().collect()
}

impl fmt::Debug for SourceExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for SourceExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let pairs: Vec<_> = (self.describe)().iter().map(|(key, value)| format!("{key}={value}")).collect();
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", pairs.join("\n")),
            _ => write!(f, "{}: {}", self.name, pairs.join(", ")),
        }
    }
}

impl ExecutionPlan for SourceExec {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let size = context.session_config().batch_size();
        let slices = move |batch: RecordBatch| {
            // An empty batch is passed on too, so that a long search for rows still yields to the runtime.
            let starts = (0..batch.num_rows().max(1)).step_by(size);
            stream::iter(starts.map(move |start| Ok(batch.slice(start, size.min(batch.num_rows() - start)))))
        };
        let batches = (self.start)().map_ok(slices).try_flatten();
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        // DataFusion would answer `count(*)` from an exact figure, and the plan would no longer show the cube.
        let rows = if self.schema().fields().is_empty() { self.rows.to_inexact() } else { self.rows };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}
