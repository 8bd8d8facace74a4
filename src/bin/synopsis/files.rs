//! `FROM 'file'`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{TableProvider, UrlTableFactory};
use datafusion::common::{DFSchema, Result, TableReference, plan_err};
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;

use crate::csv::first_file;

/// Extensions that DataFusion does not know or would misread, and the format of each.
const FORMATS: [(&str, &str); 5] =
    [(".csv", "CSV"), (".tsv", "CSV"), (".ndjson", "JSON"), (".jsonl", "JSON"), (".cube", "CUBE")];
const LEFT_TO_DATAFUSION: [&str; 3] = [".parquet", ".json", ".arrow"];

#[derive(Debug, Default)]
pub struct Files(pub DynamicListTableFactory);

#[async_trait]
impl UrlTableFactory for Files {
    async fn try_new(&self, location: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let ends_in = |extension: &str| location.to_lowercase().ends_with(extension);
        let format = FORMATS.iter().find(|(extension, _)| ends_in(extension));
        if (format.is_some() || LEFT_TO_DATAFUSION.into_iter().any(ends_in))
            && let Some(session) = self.0.session_store().get_session().upgrade()
            && let Some(state) = { session.read().as_any().downcast_ref::<SessionState>().cloned() }
        {
            if first_file(location, "", &state).await?.is_none() {
                return plan_err!("there is no file {location}, or it is empty");
            }
            if let Some(&(_, format)) = format {
                let name = TableReference::bare(location);
                let command = CreateExternalTable::builder(name, location, format, DFSchema::empty().into());
                return state.table_factories()[format].create(&state, &command.build()).await.map(Some);
            }
        }
        self.0.try_new(location).await
    }
}
