//! What the fitting functions share: their common arguments, and the way from rows to a stored cube.

use std::sync::Arc;

use datafusion::common::Result;
use synopsis_numerics::{Cells, Control, Criterion, Synopsis};

use super::Arguments;
use crate::cube::{CellQuery, Columns, Cube, Destination, Source, Stamp};
use crate::rewrite::definitions;
use crate::session::{Caller, compute, from_numerics};

pub(super) const CRITERIA: [(&str, Criterion); 2] = [("aic", Criterion::Aic), ("bic", Criterion::Bic)];

#[derive(Debug, Clone)]
pub(super) struct Fit {
    pub cells: CellQuery,
    source: String,
    destination: Option<Destination>,
}

impl Fit {
    /// Reads `table`, `dims`, `measures`, `weight`, `name` and `replace`.
    pub fn new(arguments: &mut Arguments) -> Result<Self> {
        let table = arguments.required("table", Arguments::table)?;
        let schema = table.schema();
        let dimensions = arguments.required("dims", |arguments, name| arguments.columns(name, schema))?;
        if dimensions.is_empty() {
            return Err(arguments.misuse("dims needs at least one column"));
        }
        let measures = arguments.columns("measures", schema)?.unwrap_or_default();
        arguments.expect_numeric("measures", &measures, schema)?;
        if let Some(both) = measures.iter().find(|measure| dimensions.contains(measure)) {
            return Err(arguments.error(format!(
                "{} is in both dims and measures. Keep it in dims: sum and avg work on dimensions too",
                both.name
            )));
        }
        let weight = arguments.weight(schema)?;

        let destination = match arguments.text("name")? {
            Some(name) if name.is_empty() => return Err(arguments.error("name cannot be empty")),
            Some(name) => Some(Destination { name, replace: arguments.flag("replace")?.unwrap_or(false) }),
            None if arguments.has("replace") => return Err(arguments.error("replace needs name => '…'")),
            None => None,
        };
        let cells = CellQuery { table: table.plan, dimensions, measures, weight };
        Ok(Self { cells, source: table.sql, destination })
    }

    /// The cells, and a record of the source as it was while they were read.
    async fn read(&self, caller: &Caller) -> Result<(Source, Columns, Cells)> {
        let CellQuery { table, dimensions, measures, weight } = &self.cells;
        let before = Stamp::all(table, caller.state()).await?;
        let (columns, cells) = self.cells.read(caller).await?;
        let after = Stamp::all(table, caller.state()).await?;
        let source = Source {
            sql: self.source.clone(),
            stamps: after.filter(|after| before.as_ref() == Some(after)),
            definitions: definitions(table, dimensions.iter().chain(measures)).filter(|_| weight.is_none()),
        };
        Ok((source, columns, cells))
    }

    /// Reads the cells, fits them with `method`, and stores the cube if it has a name.
    pub async fn run(
        self,
        caller: &Caller,
        method: impl FnOnce(&Columns, &Cells, &Control) -> synopsis_numerics::Result<Synopsis> + Send + 'static,
    ) -> Result<Arc<Cube>> {
        if let Some(destination) = &self.destination {
            destination.check(caller).await?;
        }
        let (source, columns, cells) = self.read(caller).await?;
        let cube = compute(move |control| {
            let synopsis = method(&columns, &cells, control).map_err(from_numerics)?;
            Ok(Arc::new(Cube { columns, synopsis: Arc::new(synopsis), source }))
        })
        .await?;
        if let Some(destination) = &self.destination {
            destination.store(caller, Arc::clone(&cube)).await?;
        }
        Ok(cube)
    }
}
