//! `cube_outliers(cube, table)`: the cells of a table that most surprise a cube.

use datafusion::common::Result;
use synopsis_numerics::outliers::{Outlier, find};

use super::framework::call::{Rows, one_batch, result_schema};
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::columns::members::decode;
use crate::cube::{CellQuery, CubeTable};
use crate::exec::{PassContext, from_numerics};

pub(super) const FUNCTION: Function = Function {
    name: "cube_outliers",
    example: "cube_outliers(flights_cube, flights, top => 20)",
    positional: &["cube", "table"],
    options: &["weight", "top"],
    plan,
};

const DEFAULT_TOP: usize = 10_000;

fn report() -> Report<Outlier> {
    Report(vec![
        ("observed", Cell::Number(|cell| Some(cell.observed))),
        ("expected", Cell::Number(|cell| Some(cell.expected))),
        ("residual", Cell::Number(|cell| Some(cell.residual))),
        ("p_value", Cell::Number(|cell| Some(cell.p_value))),
        ("std_residual", Cell::Number(|cell| cell.std_residual)),
    ])
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("cube", Arguments::cube)?;
    let cells = arguments.cells_like(&table.cube(), false)?;
    let added = report().schema();
    let added = added.fields().iter().map(|field| field.as_ref().clone());
    let schema = result_schema(&table.cube().columns.dimension_fields(), added);
    Ok(Call::new(schema, (table, cells, arguments.count("top")?), run))
}

async fn run(
    (table, cells, top): (CubeTable, CellQuery, Option<usize>),
    context: PassContext,
) -> Result<Rows> {
    let cube = table.cube_with_same_columns()?;
    let top =
        top.into_iter().chain(context.limit).min().unwrap_or(DEFAULT_TOP).min(context.settings().max_cells);
    let (theirs, cells) = cells.read_facts(&context).await?;
    context
        .compute_on(cells, move |cells, control| {
            let (known, cells) = cube.columns.extended(theirs, cells)?;
            let mut outliers = find(&cells, cube.synopsis.as_ref(), cube.synopsis.shape(), top, control)
                .map_err(from_numerics)?;
            cube.statistics()?.standardize(&mut outliers, &cells, control).map_err(from_numerics)?;
            let members = |d: usize| {
                decode(&known.dimensions[d].members, outliers.iter().map(|cell| cell.codes[d]).collect())
            };
            let mut columns = (0..known.dimensions.len()).map(members).collect::<Result<Vec<_>>>()?;
            columns.extend(report().columns(&outliers));
            Ok(one_batch(columns))
        })
        .await
}
