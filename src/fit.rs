//! The way from a table's rows to a cube, for SQL and for Rust callers alike.

use std::sync::Arc;

use datafusion::common::Result;

use crate::cube::{CellQuery, Cube, Method, Study};
use crate::exec::PassContext;
use crate::lineage::{Fingerprint, Source, plan_hash};
use crate::rewrite::definitions;

#[derive(Debug, Clone)]
pub(crate) struct Fit {
    pub cells: CellQuery,
    pub method: Method,
    pub study: Option<Study>,
    /// The table, as SQL.
    pub table: String,
    /// A call in SQL that makes this fit again.
    pub call: Option<String>,
}

impl Fit {
    pub async fn run(self, context: &PassContext) -> Result<Arc<Cube>> {
        let before = Fingerprint::all(&self.cells.table, context.state()).await?;
        let (columns, cells, evidence) = Study::read(self.study.as_ref(), &self.cells, context).await?;
        let (source, settings) = (self.source(before, context).await?, context.settings());
        context
            .compute_on(cells, move |cells, control| {
                let synopsis = self.method.fit(&columns, &source, &cells, evidence, settings, control)?;
                Ok(Arc::new(Cube::new(columns, synopsis, source)))
            })
            .await
    }

    /// The record of a source that has just been read, and was stamped `before` that.
    pub async fn source(&self, before: Option<Vec<Fingerprint>>, context: &PassContext) -> Result<Source> {
        let CellQuery { table, dimensions, measures, weight } = &self.cells;
        let after = Fingerprint::all(table, context.state()).await?;
        Ok(Source {
            sql: self.table.clone(),
            weight: weight.as_ref().map(|column| column.name.clone()),
            call: self.call.clone(),
            plan: plan_hash(table),
            stamps: after.filter(|after| before.as_ref() == Some(after)),
            definitions: definitions(table, dimensions.iter().chain(measures)).filter(|_| weight.is_none()),
        })
    }
}
