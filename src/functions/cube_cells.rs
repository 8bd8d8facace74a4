//! `cube_cells(cube [, dims])`: the cube's estimated cells, unrounded, as a stream.

use std::sync::Arc;

use arrow::array::Float64Array;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use synopsis_numerics::{Cells, Pieces, Request};

use super::framework::call::{Rows, result_schema};
use super::framework::{Arguments, Call, Function};
use crate::columns::members::decode;
use crate::columns::numbers::scale;
use crate::cube::CubeTable;
use crate::exec::{PassContext, answer_pieces, from_numerics};

pub(super) const FUNCTION: Function = Function {
    name: "cube_cells",
    example: "cube_cells(flights_cube, [origin, hour])",
    positional: &["cube", "dims"],
    options: &["measures"],
    plan,
};

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("cube", Arguments::cube)?;
    let columns = &table.cube().columns;
    let all = columns.dimension_fields();
    let dimensions = arguments.fields("dims", &all)?.unwrap_or_else(|| (0..all.len()).collect());
    let measures = arguments.fields("measures", &columns.measures)?.unwrap_or_default();

    let members: Vec<FieldRef> = dimensions.iter().map(|&d| Arc::clone(&all[d])).collect();
    let names = measures.iter().map(|&m| columns.measures[m].name());
    let totals = names.flat_map(|name| [format!("{name}_count"), format!("{name}_sum")]);
    let added = ["estimate".to_string()].into_iter().chain(totals);
    let schema = result_schema(&members, added.map(|name| Field::new(name, DataType::Float64, false)));
    Ok(Call::new(schema, (table, dimensions, measures), run))
}

async fn run(
    (table, dimensions, measures): (CubeTable, Vec<usize>, Vec<usize>),
    context: PassContext,
) -> Result<Rows> {
    let cube = table.cube_with_same_columns()?;
    let unit = |&m: &usize| 10_f64.powi(scale(cube.columns.measures[m].data_type()));
    let units: Vec<f64> = measures.iter().map(unit).collect();
    let request = Request::margin(cube.synopsis.shape(), &dimensions).with_measures(measures);

    let pieces = Pieces::new(Arc::clone(&cube.synopsis), request, context.settings().max_cells)
        .under(context.control());
    // Under a LIMIT, the first cells of any cube can be listed.
    if context.limit.is_none() {
        pieces.check_size().map_err(from_numerics)?;
    }
    let columns = move |cells: Cells| {
        let members = dimensions.iter().map(|&d| &cube.columns.dimensions[d].members);
        let mut columns =
            members.zip(cells.codes).map(|(m, codes)| decode(m, codes)).collect::<Result<Vec<_>>>()?;
        columns.push(Arc::new(Float64Array::from(cells.facts)));
        for (column, units) in cells.values.into_iter().zip(units.iter().flat_map(|&units| [1.0, units])) {
            columns.push(Arc::new(Float64Array::from_iter_values(column.data.iter().map(|x| x / units))));
        }
        Ok(columns)
    };
    Ok(answer_pieces(pieces, context.state().config().target_partitions(), columns))
}
