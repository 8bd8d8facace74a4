//! The way from a table's rows to a cube, for SQL and for Rust callers alike.

use std::sync::Arc;

use datafusion::common::Result;
use synopsis_numerics::{Cells, Control, Model, Synopsis, budget, loglinear, nmf};

use crate::config::Settings;
use crate::cube::{CellQuery, Columns, Cube, Source, Stamp, bytes_beside_model, plan_hash};
use crate::functions::spelled;
use crate::rewrite::definitions;
use crate::session::{Caller, from_numerics};

/// The share of the progress bar that a model takes. Its error bars take the rest.
const FITTING: f64 = 0.85;

/// Which model to fit, with its options. The session's limits hold whatever these say.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Method {
    /// As `nmf_fit`.
    Nmf(nmf::Options),
    /// As `loglinear_fit`.
    LogLinear(loglinear::Options),
    /// As `cube_fit`.
    Auto(budget::Options),
}

impl Method {
    fn fit(
        self,
        columns: &Columns,
        source: &Source,
        cells: &Cells,
        settings: Settings,
        control: &Control,
    ) -> Result<Synopsis> {
        let names: Vec<_> = columns.dimensions.iter().map(|d| spelled(d.field.name())).collect();
        let calibrated = |fit| Synopsis::new(cells, fit, &control.part(1.0 - FITTING));
        let synopsis = match self {
            Self::Nmf(options) => {
                let options = nmf::Options { max_parameters: settings.max_parameters, ..options };
                let fit = nmf::fit(cells, &options, &control.part(FITTING));
                fit.and_then(|fit| calibrated(fit.map(Model::Nmf)))
            }
            Self::LogLinear(options) => {
                let options = loglinear::Options { max_cells: settings.max_cells, ..options };
                let fit = loglinear::fit(cells, &names, &options, &control.part(FITTING));
                fit.and_then(|fit| calibrated(fit.map(Model::LogLinear)))
            }
            Self::Auto(options) => {
                budget::fit(cells, &names, bytes_beside_model(columns, source)?, &options, control)
            }
        };
        synopsis.map_err(from_numerics)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Fit {
    pub cells: CellQuery,
    pub method: Method,
    /// The table, as SQL.
    pub table: String,
    /// A call in SQL that makes this fit again.
    pub call: Option<String>,
}

impl Fit {
    pub async fn run(self, caller: &Caller) -> Result<Arc<Cube>> {
        let before = Stamp::all(&self.cells.table, caller.state()).await?;
        let (columns, cells) = self.cells.read_facts(caller).await?;
        let (source, settings) = (self.source(before, caller).await?, caller.settings());
        caller
            .compute_on(cells, move |cells, control| {
                let synopsis = self.method.fit(&columns, &source, &cells, settings, control)?;
                Ok(Arc::new(Cube::new(columns, synopsis, source)))
            })
            .await
    }

    /// The record of a source that has just been read, and was stamped `before` that.
    pub async fn source(&self, before: Option<Vec<Stamp>>, caller: &Caller) -> Result<Source> {
        let CellQuery { table, dimensions, measures, weight } = &self.cells;
        let after = Stamp::all(table, caller.state()).await?;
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
