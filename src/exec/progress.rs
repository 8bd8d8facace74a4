//! How far a statement has got, for a progress bar.

use std::sync::{Arc, Weak};

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use parking_lot::Mutex;
use synopsis_numerics::Control;

/// Follows the fits and squashes of a session that has it as a config extension.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::prelude::SessionConfig;
/// # use datafusion_synopsis::Progress;
/// let progress = Arc::new(Progress::default());
/// let config = SessionConfig::new().with_extension(Arc::clone(&progress));
/// // From a timer, while a statement runs:
/// assert_eq!(progress.stage(), None);
/// ```
#[derive(Debug, Default)]
pub struct Progress {
    /// The innermost comes last.
    steps: Mutex<Vec<Weak<Step>>>,
}

/// What a statement is doing. It may go through several stages, and each counts from its own start.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    /// A pass over rows.
    Reading {
        /// The rows that have been read.
        rows: usize,
        /// The rows of all the tables, if they tell.
        of: Option<usize>,
    },
    /// Work on what was read, with an estimate of the share that is done.
    Computing(f64),
}

#[derive(Debug)]
pub(crate) enum Step {
    Reading(Arc<dyn ExecutionPlan>),
    Computing(Control),
}

impl Progress {
    /// The stage that began last, of those that have not ended.
    pub fn stage(&self) -> Option<Stage> {
        let step = self.steps.lock().iter().rev().find_map(Weak::upgrade)?;
        Some(match step.as_ref() {
            Step::Reading(plan) => {
                let (rows, of) = rows_read(plan.as_ref());
                Stage::Reading { rows, of }
            }
            Step::Computing(control) => Stage::Computing(control.done()),
        })
    }

    /// As DataFusion's `execute_stream`, and the session's `Progress` follows the plan.
    pub fn execute(
        plan: Arc<dyn ExecutionPlan>,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let step = Step::Reading(Arc::clone(&plan)).begin(task.session_config());
        let batches = execute_stream(plan, task)?;
        let schema = batches.schema();
        let batches = batches.inspect(move |_| {
            let _lasts_as_long_as_the_stream = &step;
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}

impl Step {
    /// The step lasts until the result is dropped.
    pub fn begin(self, config: &SessionConfig) -> Option<Arc<Self>> {
        let (progress, step) = (config.get_extension::<Progress>()?, Arc::new(self));
        let mut steps = progress.steps.lock();
        steps.retain(|step| step.strong_count() > 0);
        steps.push(Arc::downgrade(&step));
        Some(step)
    }
}

/// The rows that the plan's leaves have given, and those that they expect to give.
fn rows_read(plan: &dyn ExecutionPlan) -> (usize, Option<usize>) {
    let add = |(a, of_a): (usize, Option<usize>), (b, of_b): (usize, Option<usize>)| {
        (a + b, of_a.zip(of_b).map(|(of_a, of_b)| of_a.saturating_add(of_b)))
    };
    plan.children().into_iter().map(|child| rows_read(child.as_ref())).reduce(add).unwrap_or_else(|| {
        let Some(rows) = plan.metrics().and_then(|metrics| metrics.output_rows()) else {
            return (0, Some(0));
        };
        let statistics = StatisticsContext::new().compute(plan, &StatisticsArgs::new());
        (rows, statistics.ok().and_then(|statistics| statistics.num_rows.get_value().copied()))
    })
}
