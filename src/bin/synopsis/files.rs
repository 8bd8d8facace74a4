//! `FROM 'file'`.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{TableProvider, UrlTableFactory};
use datafusion::common::{DFSchema, Result, TableReference};
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;

use crate::csv::first_file;

/// Extensions that DataFusion does not know or would misread, and the format of each.
const FORMATS: [(&str, &str); 5] =
    [(".csv", "CSV"), (".tsv", "CSV"), (".ndjson", "JSON"), (".jsonl", "JSON"), (".cube", "CUBE")];

#[derive(Debug, Default)]
pub struct Files(pub DynamicListTableFactory);

#[async_trait]
impl UrlTableFactory for Files {
    async fn try_new(&self, location: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        // Answered without waiting, so that a mistyped name among a function's arguments gets a suggestion.
        if !location.contains(['.', '/']) && !Path::new(location).exists() {
            return Ok(None);
        }
        if let Some(&(_, format)) =
            FORMATS.iter().find(|(extension, _)| location.to_lowercase().ends_with(extension))
            && let Some(session) = self.0.session_store().get_session().upgrade()
            && let Some(state) = { session.read().as_any().downcast_ref::<SessionState>().cloned() }
            && first_file(location, "", &state).await?.is_some()
        {
            let name = TableReference::bare(location);
            let command = CreateExternalTable::builder(name, location, format, DFSchema::empty().into());
            return state.table_factories()[format].create(&state, &command.build()).await.map(Some);
        }
        self.0.try_new(location).await
    }
}
