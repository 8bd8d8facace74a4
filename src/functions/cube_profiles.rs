//! `cube_profiles(cube)`: P(member | component) for every component, dimension and member of an NMF cube.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use futures::{StreamExt, stream};
use itertools::{Itertools, iproduct};

use super::framework::call::Rows;
use super::framework::{Arguments, Call, Function};
use crate::columns::members::as_text;
use crate::cube::Cube;

pub(super) const FUNCTION: Function = Function {
    name: "cube_profiles",
    example: "cube_profiles(flights_cube)",
    positional: &["cube"],
    options: &[],
    plan,
};

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("cube", Arguments::cube)?;
    Ok(Call::new(schema(), table, |table, _| async move { rows(table.cube()) }))
}

pub(super) fn schema() -> Schema {
    Schema::new(vec![
        Field::new("component", DataType::Int64, false),
        Field::new("weight", DataType::Float64, false),
        Field::new("dimension", DataType::Utf8, false),
        Field::new("member", DataType::Utf8, true),
        Field::new("probability", DataType::Float64, false),
    ])
}

pub(super) fn rows(cube: Arc<Cube>) -> Result<Rows> {
    let dimensions = &cube.columns.dimensions;
    let members: Vec<ArrayRef> = dimensions.iter().map(|d| as_text(&d.members)).try_collect()?;
    let profiles = iproduct!(0..cube.nmf()?.components(), 0..dimensions.len());
    let profile = move |(component, dimension): (usize, usize)| {
        let nmf = cube.nmf()?;
        let rows = members[dimension].len();
        let name = cube.columns.dimensions[dimension].field.name();
        Ok(vec![
            Arc::new(Int64Array::from_value(component as i64 + 1, rows)) as ArrayRef,
            Arc::new(Float64Array::from_value(nmf.weights()[component], rows)),
            Arc::new(StringArray::new_repeated(name, rows)),
            Arc::clone(&members[dimension]),
            Arc::new(Float64Array::from(nmf.profile(dimension).column(component).to_vec())),
        ])
    };
    Ok(stream::iter(profiles.map(profile)).boxed())
}
