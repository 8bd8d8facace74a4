//! Each client's settings. All clients share one session until they change something in it.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use tonic::Status;

use super::expiring::{Expiring, Id};
use super::guard;
use super::wire::external;
use crate::rewrite::QueryLog;

const MAX_SESSIONS: usize = 4096;
/// Clients whose sessions are gone are remembered this long, to be told so.
const REMEMBERED: (usize, Duration) = (100_000, Duration::from_secs(30 * 24 * 3600));
const MAX_SPARE_STATES: usize = 4;

/// Settings that never change: `SET` makes a new session.
pub(super) struct Session {
    pub state: SessionState,
    pub task: Arc<TaskContext>,
    /// Each query needs a state with its own `now()`, and copying one takes as long as a query on a cube.
    spare: Mutex<Vec<SessionState>>,
}

impl Session {
    fn of(ctx: &SessionContext) -> Arc<Self> {
        Arc::new(Self { state: ctx.state(), task: ctx.task_ctx(), spare: Mutex::default() })
    }

    /// A state for planning one query.
    pub fn lend(&self) -> Lent<'_> {
        let spare = self.spare.lock().pop();
        let mut state = spare.unwrap_or_else(|| self.state.clone());
        state.mark_start_execution();
        Lent { state: Some(state), session: self }
    }

    /// A copy that can run DDL and session statements.
    pub fn context(&self) -> SessionContext {
        let mut state = self.state.clone();
        state.mark_start_execution();
        SessionContext::new_with_state(state)
    }
}

pub(super) struct Lent<'a> {
    state: Option<SessionState>,
    session: &'a Session,
}

impl Deref for Lent<'_> {
    type Target = SessionState;

    fn deref(&self) -> &SessionState {
        self.state.as_ref().expect("the state is only taken on drop")
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        let mut spare = self.session.spare.lock();
        if spare.len() < MAX_SPARE_STATES {
            spare.extend(self.state.take());
        }
    }
}

pub(super) struct Clients {
    pub defaults: Arc<Session>,
    own: Expiring<Arc<Session>>,
    /// Whether a client has changed its session, where that is known.
    changed: Expiring<bool>,
    /// Keeps two statements of one client from undoing each other.
    changing: tokio::sync::Mutex<()>,
}

impl Clients {
    pub fn new(ctx: &SessionContext, idle_timeout: Duration) -> Self {
        // All clients share the defaults, and none may see another's queries.
        let mut state = ctx.state();
        state.config_mut().set_extension(Arc::new(QueryLog::default()));
        Self {
            defaults: Session::of(&SessionContext::new_with_state(state)),
            own: Expiring::new(MAX_SESSIONS, idle_timeout),
            changed: Expiring::new(REMEMBERED.0, REMEMBERED.1),
            changing: tokio::sync::Mutex::default(),
        }
    }

    /// Fails once if the client's settings were lost, or may have been in an earlier run of the server.
    pub fn session(&self, client: Id, of_this_run: bool) -> Result<Arc<Session>> {
        let changed = self.changed.get(client);
        if let Some(session) = self.own.get(client) {
            return Ok(session);
        }
        if changed.unwrap_or(!of_this_run) {
            self.changed.insert(client, false);
            return Err(external(Status::failed_precondition(
                "this session expired, because it was idle or the server restarted. Its settings are the \
                 defaults again: repeat any SET and PREPARE, then this statement",
            )));
        }
        Ok(Arc::clone(&self.defaults))
    }

    /// Runs a statement such as `SET` for one client.
    pub async fn change(&self, client: Option<Id>, statement: LogicalPlan) -> Result<()> {
        let Some(client) = client else {
            return Err(external(Status::failed_precondition(
                "this statement would have no effect, because the client keeps no session. Connect with a user \
                 name and password (any, if the server has no token), or turn on cookies",
            )));
        };
        let _changing = self.changing.lock().await;
        let ctx = self.own.get(client).map(|own| own.context()).unwrap_or_else(|| {
            let ctx = self.defaults.context();
            ctx.state_ref().write().config_mut().set_extension(QueryLog::open());
            ctx
        });
        ctx.execute_logical_plan(statement).await?;
        let session = Session::of(&ctx);
        guard::check_limits(session.state.config_options(), self.defaults.state.config_options())?;
        self.own.insert(client, session);
        self.changed.insert(client, true);
        Ok(())
    }

    pub fn close(&self, client: Id) {
        self.changed.take(client);
        self.own.take(client);
    }

    pub fn sweep(&self) {
        self.own.sweep();
        self.changed.sweep();
    }
}
