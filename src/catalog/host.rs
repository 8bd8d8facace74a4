//! What the host decided when it installed the extension. `SET` cannot reach any of it.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};

use super::stored_schema::StoredSchema;

#[derive(Debug, Default)]
pub(crate) struct Host {
    pub read_only: bool,
    pub store: Option<Arc<StoredSchema>>,
}

impl Host {
    pub fn of(session: &dyn Session) -> Arc<Self> {
        session.config().get_extension().unwrap_or_default()
    }

    /// Fails if the session is read-only. `action` completes "it cannot …".
    pub fn allow(&self, action: &str) -> Result<()> {
        if self.read_only {
            return plan_err!("this session is read-only, so it cannot {action}");
        }
        Ok(())
    }
}
