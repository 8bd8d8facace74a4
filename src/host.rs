//! What the host decided when it installed the extension. `SET` cannot reach any of it.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};

use crate::store::StoredSchema;

/// Tells the extension when one of the host's own tables has changed.
///
/// A cube answers for its source only while that is known to be unchanged. The extension can check
/// files and `MemTable`s by itself; for a Delta or Iceberg table, give its snapshot id here.
#[async_trait]
pub trait Freshness: Debug + Send + Sync {
    /// Any text that differs whenever the table's rows do, or `None` for a table that is not yours.
    ///
    /// It must describe what a scan of this very provider would read now, and must not recur if the
    /// table is dropped and made again.
    async fn version(&self, table: &dyn TableProvider) -> Result<Option<String>>;
}

#[derive(Debug, Default)]
pub(crate) struct Host {
    pub read_only: bool,
    pub freshness: Option<Arc<dyn Freshness>>,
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
