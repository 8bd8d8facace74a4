//! The way from a table's rows to a cube, for SQL and for Rust callers alike.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::{Column, Result, exec_err};
use synopsis_numerics::fit::{Goal, Outline};

use crate::cube::{Allowance, CellQuery, Columns, Cube, Detail, Evidence, Method, Study, inputs};
use crate::exec::{PassContext, from_numerics};
use crate::lineage::{Call, Source};
use crate::ordered::bins::Period;

#[derive(Debug, Clone)]
pub(crate) struct Fit {
    pub cells: CellQuery,
    /// Whether the dimensions are all of the table's columns, for the fit to pick from.
    pub picks_columns: bool,
    /// Whether a fit to a size may keep the squares and extremes of its measures.
    pub keeps_spread: bool,
    /// The times that such a fit keeps to a period.
    pub periods: Vec<(Column, Period)>,
    pub method: Method,
    pub study: Option<Study>,
    /// The table, as SQL.
    pub table: String,
    /// A call in SQL that makes this fit again.
    pub call: Option<Call>,
}

impl Fit {
    pub async fn run(mut self, context: &PassContext) -> Result<Arc<Cube>> {
        let before = self.source_now(context).await?;
        if let (Method::Auto(options), Some(bytes)) = (&self.method, self.method.bytes(&before)) {
            let exact = options
                .exact
                .iter()
                .flatten()
                .filter_map(|&d| self.cells.dimensions.get(d))
                .cloned()
                .collect();
            let picks_measures = self.picks_columns && self.cells.measures.is_empty();
            self.study = Some(Study::Within(Allowance {
                bytes,
                picks_dimensions: self.picks_columns,
                picks_measures,
                keeps_spread: self.keeps_spread,
                exact,
                periods: self.periods.clone(),
                may_sample: !matches!(options.goal, Goal::Error(_)),
            }));
        }
        let (columns, cells, evidence) = Study::read(self.study.as_ref(), &self.cells, context).await?;
        if let Method::Auto(options) = &mut self.method {
            // Columns that were left out have moved the others up.
            for position in options.exact.iter_mut().flatten() {
                *position = self
                    .cells
                    .dimensions
                    .get(*position)
                    .and_then(|own| columns.dimension(&own.name))
                    .unwrap_or(usize::MAX);
            }
        }
        let settings = context.settings();
        let evidence = match (evidence, &self.method) {
            (Evidence::Sampled(rows), Method::Auto(options)) => {
                let (given, options) = (inputs(&columns, cells.total(), &before, settings)?, options.clone());
                let outline = move |sample, control: &_| {
                    Outline::new(sample, &given, &options, control).map_err(from_numerics)
                };
                let outline = context.compute_on(cells, outline).await?;
                let (counts, totals) = rows.count(outline.tallies(), &columns, context).await?;
                let source = self.source_read(before, &columns, totals.facts, context).await?;
                return context
                    .compute(move |control| {
                        let synopsis = outline.complete(
                            counts,
                            &totals,
                            &inputs(&columns, totals.facts, &source, settings)?,
                            control,
                        );
                        Ok(Arc::new(Cube::new(columns, synopsis.map_err(from_numerics)?, source)))
                    })
                    .await;
            }
            (evidence, _) => evidence,
        };
        let source = self.source_read(before, &columns, cells.total(), context).await?;
        context
            .compute_on(cells, move |cells, control| {
                let synopsis = self.method.fit(&columns, &source, &cells, evidence, settings, control)?;
                Ok(Arc::new(Cube::new(columns, synopsis, source)))
            })
            .await
    }

    /// The record of the source as it is before it is read.
    pub async fn source_now(&self, context: &PassContext) -> Result<Source> {
        let weight = self.cells.weight.as_ref().map(|column| column.name.clone());
        Source::new(self.table.clone(), &self.cells.table, weight, self.call.clone(), context.state()).await
    }

    /// Completes that record, once the source has been read into these `columns` and had this many `facts`.
    pub async fn source_read(
        &self,
        before: Source,
        columns: &Columns,
        facts: f64,
        context: &PassContext,
    ) -> Result<Source> {
        let own = self.in_table(columns.schema().fields())?;
        before.read(&self.cells.table, &own, facts, context).await
    }

    /// The query that reads the source as an earlier fit of it chose to.
    pub fn cells_like(&self, columns: &Columns) -> Result<CellQuery> {
        let (dimensions, measures) =
            (self.in_table(&columns.dimension_fields())?, self.in_table(&columns.measures)?);
        Ok(CellQuery { dimensions, measures, detail: Detail::Like(columns.clone()), ..self.cells.clone() })
    }

    fn in_table(&self, fields: &[FieldRef]) -> Result<Vec<Column>> {
        let listed = self.cells.dimensions.iter().chain(&self.cells.measures);
        let column = |field: &FieldRef| match listed.clone().find(|column| column.name == *field.name()) {
            Some(column) => Ok(column.clone()),
            None => exec_err!("the source no longer has the column {}. Fit the cube again", field.name()),
        };
        fields.iter().map(column).collect()
    }
}
