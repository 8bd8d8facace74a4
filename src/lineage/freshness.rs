//! The hook by which a host vouches for its own kinds of table.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;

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

/// The session's hook, as an extension of its configuration.
pub(crate) struct FreshnessHook(pub Option<Arc<dyn Freshness>>);
