//! `cube_update(cube, table)`: adds a table's rows to a cube.

use std::sync::Arc;

use datafusion::common::Result;
use synopsis_numerics::Cells;
use synopsis_numerics::fit::update;

use super::cubes;
use super::framework::call::Rows;
use super::framework::{Arguments, Call, Function};
use crate::catalog::Host;
use crate::cube::{CellQuery, Columns, Cube, CubeTable};
use crate::exec::{PassContext, from_numerics};
use crate::lineage::Source;

pub(super) const FUNCTION: Function = Function {
    name: "cube_update",
    example: "cube_update(flights_cube, (SELECT * FROM 'august.parquet'))",
    positional: &["cube", "table"],
    options: &["weight"],
    plan,
};

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("cube", Arguments::cube)?;
    let cells = arguments.cells_like(&table.cube(), true)?;
    Ok(Call::new(cubes::schema(), (table, cells), run))
}

async fn run((table, cells): (CubeTable, CellQuery), context: PassContext) -> Result<Rows> {
    Host::of(context.state()).allow("update a cube")?;
    let added = cells.read_facts(&context).await?;
    loop {
        let old = table.cube_with_same_columns()?;
        old.statistics()?.check_updatable().map_err(from_numerics)?;
        let new = with_cells(Arc::clone(&old), added.clone(), old.source.updated(), &context).await?;
        if table.advance(context.state(), old, Arc::clone(&new)).await? {
            return cubes::rows(vec![(Some(table.name().to_string()), new)], &context).await;
        }
    }
}

pub(super) async fn with_cells(
    cube: Arc<Cube>,
    (theirs, cells): (Columns, Cells),
    source: Source,
    context: &PassContext,
) -> Result<Arc<Cube>> {
    let limits = context.settings().limits();
    context
        .compute_on(cells, move |cells, control| {
            let (columns, cells) = cube.columns.extended(theirs, cells)?;
            if cells.is_empty() {
                return Ok(Arc::new(Cube::new(cube.columns.clone(), Arc::clone(&cube.synopsis), source)));
            }
            let synopsis =
                update(&cube.synopsis, &cells, &columns.layout()?, limits, control).map_err(from_numerics)?;
            Ok(Arc::new(Cube::new(columns, synopsis, source)))
        })
        .await
}
