//! `cube_update(cube, table)`: adds a table's rows to a cube.

use std::sync::Arc;

use datafusion::common::Result;
use synopsis_numerics::Cells;

use super::call::Rows;
use super::{Arguments, Call, Function, cubes};
use crate::cube::{CellQuery, Columns, Cube, CubeTable, Source};
use crate::host::Host;
use crate::session::{Caller, from_numerics};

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

async fn run((table, cells): (CubeTable, CellQuery), caller: Caller) -> Result<Rows> {
    Host::of(caller.state()).allow("update a cube")?;
    let added = cells.read_facts(&caller).await?;
    loop {
        let old = table.cube_with_same_columns()?;
        // No table holds the cube's rows any more, so it stands for none and cannot be fitted again.
        let source =
            Source { sql: old.source.sql.clone(), weight: old.source.weight.clone(), ..Source::default() };
        let new = with_cells(Arc::clone(&old), added.clone(), source, &caller).await?;
        if table.advance(caller.state(), old, Arc::clone(&new)).await? {
            return cubes::rows(vec![(Some(table.name().to_string()), new)], &caller).await;
        }
    }
}

pub(super) async fn with_cells(
    cube: Arc<Cube>,
    (theirs, cells): (Columns, Cells),
    source: Source,
    caller: &Caller,
) -> Result<Arc<Cube>> {
    let max_cells = caller.settings().max_cells;
    caller
        .compute_on(cells, move |cells, control| {
            let (columns, cells) = cube.columns.extended(theirs, cells)?;
            if cells.is_empty() {
                return Ok(Arc::new(Cube::new(cube.columns.clone(), Arc::clone(&cube.synopsis), source)));
            }
            let synopsis = cube.synopsis.updated(&cells, max_cells, control).map_err(from_numerics)?;
            Ok(Arc::new(Cube::new(columns, synopsis, source)))
        })
        .await
}
