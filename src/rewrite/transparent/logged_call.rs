//! Fills the log of queries. Only a front end has their text, so it makes these calls.

use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use parking_lot::Mutex;

use super::outcome::Outcome;
use super::query_log::QueryLog;
use crate::config::Settings;

const MOST_QUERIES: usize = 1000;
const MOST_QUERY_BYTES: usize = 20_000;

impl QueryLog {
    pub fn open() -> Arc<Self> {
        Arc::new(Self(Some(Mutex::default())))
    }
}

/// One call of a query. It enters the log when it is dropped.
pub(crate) struct LoggedCall {
    log: Arc<QueryLog>,
    sql: String,
    started: Instant,
    outcome: Outcome,
}

impl LoggedCall {
    /// Gives `None` for a query that is not to be logged.
    pub fn new(
        sql: impl FnOnce() -> String,
        started: Instant,
        plan: &dyn ExecutionPlan,
        state: &SessionState,
    ) -> Option<Self> {
        let log = state
            .config()
            .get_extension()
            .filter(|_| Settings::of(state.config_options()).max_error > 0.0)?;
        let outcome = Outcome::of(plan);
        let sql = (outcome.cube.is_some() || aggregates(plan))
            .then(sql)
            .filter(|sql| sql.len() <= MOST_QUERY_BYTES)?;
        Some(Self { log, sql, started, outcome })
    }

    pub fn until_the_end_of(
        call: Option<Self>,
        batches: SendableRecordBatchStream,
    ) -> SendableRecordBatchStream {
        let Some(call) = call else { return batches };
        let schema = batches.schema();
        let batches = batches.inspect(move |_| {
            let _lasts_as_long_as_the_stream = &call;
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }
}

impl Drop for LoggedCall {
    fn drop(&mut self) {
        let Some(mut entries) = self.log.0.as_ref().map(Mutex::lock) else { return };
        // A full log gives up the query that a cube would gain least for.
        if entries.len() >= MOST_QUERIES && !entries.contains_key(&self.sql) {
            let quickest =
                entries.iter().min_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds)).map(|(sql, _)| sql.clone());
            entries.remove(&quickest.unwrap_or_default());
        }
        let entry = entries.entry(std::mem::take(&mut self.sql)).or_default();
        entry.calls += 1;
        entry.seconds += self.started.elapsed().as_secs_f64();
        entry.outcome = std::mem::take(&mut self.outcome);
    }
}

fn aggregates(plan: &dyn ExecutionPlan) -> bool {
    plan.is::<AggregateExec>() || plan.children().into_iter().any(|child| aggregates(child.as_ref()))
}
