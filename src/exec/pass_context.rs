//! What a running table function may ask of its caller's session.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use synopsis_numerics::{Cells, Control};

use super::memory::pooled_control;
use super::progress::{Progress, Step};
use super::tasks::{compute_under, from_numerics};
use crate::config::Settings;

/// How many times their own size cells take while they are sorted, fitted or checked.
pub(crate) const WORKING_COPIES: usize = 3;

/// The calling session, as it was when the query was planned.
#[derive(Debug, Clone)]
pub(crate) struct PassContext {
    state: Arc<SessionState>,
    /// The most rows that the query will read, if it says.
    pub limit: Option<usize>,
}

impl PassContext {
    pub fn new(session: &dyn Session, limit: Option<usize>) -> Result<Self> {
        Ok(Self { state: Arc::new(exact_state(session)?), limit })
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    pub fn settings(&self) -> Settings {
        Settings::of(self.state.config_options())
    }

    /// A [`Control`] that takes memory from the session's pool.
    pub fn control(&self) -> Control {
        pooled_control(self.state.runtime_env())
    }

    /// As [`compute`](super::compute), under [`Self::control`], and followed by the session's [`Progress`].
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Control) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let control = self.control();
        let _step = Step::Computing(control.clone()).begin(self.state.config());
        compute_under(control, work).await
    }

    /// As [`Self::compute`], for work on `cells`, of which it makes a few copies at most.
    pub async fn compute_on<T: Send + 'static>(
        &self,
        cells: Cells,
        work: impl FnOnce(Cells, &Control) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.compute(|control| {
            let _memory = control.hold(WORKING_COPIES * cells.bytes()).map_err(from_numerics)?;
            work(cells, control)
        })
        .await
    }

    /// Runs a pass over source rows. Every pass goes through here, and reads its input exactly.
    pub async fn run(&self, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        Progress::execute(self.state.create_physical_plan(plan).await?, self.state.task_ctx())
    }
}

pub(crate) fn state_of(session: &dyn Session) -> Result<&SessionState> {
    let state = session.as_any().downcast_ref();
    state.ok_or_else(|| {
        plan_datafusion_err!("datafusion-synopsis needs its queries planned by a SessionState")
    })
}

/// Marks the configuration of a session that plans the extension's own passes.
#[cfg(feature = "cluster")]
pub(crate) struct RunsPasses;

/// The session with `max_error` off.
pub(crate) fn exact_state(session: &dyn Session) -> Result<SessionState> {
    let mut state = state_of(session)?.clone();
    if let Some(settings) = state.config_mut().options_mut().extensions.get_mut::<Settings>() {
        settings.max_error = 0.0;
    }
    #[cfg(feature = "cluster")]
    state.config_mut().set_extension(Arc::new(RunsPasses));
    Ok(state)
}
