//! `cube_check(cube, table [, dims])`: how far a cube's margins are from a table's.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use rayon::prelude::*;
use synopsis_numerics::check::{Check, compare};

use super::framework::call::{Rows, one_batch};
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::cube::{CellQuery, CubeTable};
use crate::exec::{PassContext, from_numerics};

pub(super) const FUNCTION: Function = Function {
    name: "cube_check",
    example: "cube_check(flights_cube, flights, [origin, month, hour])",
    positional: &["cube", "table", "dims"],
    options: &["weight"],
    plan,
};

/// Each pair costs a pass over the cells.
const MOST_DIMENSIONS_TO_PAIR: usize = 100;

fn report() -> Report<(String, Check)> {
    use Cell::{Count, Number, Text};
    Report(vec![
        ("margin", Text(|(margin, _)| Some(margin.clone()))),
        ("cells", Number(|(_, check)| Some(check.all.cells))),
        ("error", Number(|(_, check)| Some(check.error))),
        ("mean_abs_error", Number(|(_, check)| check.all.mean)),
        ("sd_abs_error", Number(|(_, check)| check.all.deviation)),
        ("empty_cells", Number(|(_, check)| Some(check.empty.cells))),
        ("mean_abs_error_empty", Number(|(_, check)| check.empty.mean)),
        ("sd_abs_error_empty", Number(|(_, check)| check.empty.deviation)),
        ("invented", Count(|(_, check)| Some(check.invented))),
        ("missed", Count(|(_, check)| Some(check.missed))),
    ])
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("cube", Arguments::cube)?;
    let cells = arguments.cells_like(&table.cube(), false)?;
    let fields = table.cube().columns.dimension_fields();
    let margins = match arguments.take("dims") {
        Some(written) => {
            let lists = match arguments.list("dims", written)? {
                lists @ [ast::Expr::Array(_), ..] => lists,
                _ => std::slice::from_ref(written),
            };
            lists.iter().map(|list| arguments.resolve_fields("dims", list, &fields)).try_collect()?
        }
        None if fields.len() > MOST_DIMENSIONS_TO_PAIR => {
            return Err(arguments.error(format!(
                "the cube has over {MOST_DIMENSIONS_TO_PAIR} dimensions, too many to check in all pairs. \
                 List the margins: [[a, b], [a, c]]"
            )));
        }
        None => (0..fields.len()).combinations(fields.len().min(2)).collect(),
    };
    Ok(Call::new(report().schema(), (table, cells, margins), run))
}

async fn run(
    (table, cells, margins): (CubeTable, CellQuery, Vec<Vec<usize>>),
    context: PassContext,
) -> Result<Rows> {
    let cube = table.cube_with_same_columns()?;
    let ((theirs, cells), max_cells) = (cells.read_facts(&context).await?, context.settings().max_cells);
    context
        .compute_on(cells, move |cells, control| {
            let (columns, cells) = cube.columns.extended(theirs, cells)?;
            let check = |margin: &Vec<usize>| {
                let check = compare(
                    &cells,
                    cube.synopsis.as_ref(),
                    cube.synopsis.shape(),
                    margin,
                    max_cells,
                    control,
                );
                let names = margin.iter().map(|&d| columns.dimensions[d].field.name()).join(", ");
                Ok((names, check.map_err(from_numerics)?))
            };
            let rows: Vec<_> = margins.par_iter().map(check).collect::<Result<_>>()?;
            Ok(one_batch(report().columns(&rows)))
        })
        .await
}
