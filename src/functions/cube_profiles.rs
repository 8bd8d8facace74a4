//! `cube_profiles(cube)`: P(member | component) for every component, dimension and member of a mixture.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use futures::{StreamExt, stream};
use itertools::{Itertools, iproduct};

use super::framework::call::Rows;
use super::framework::{Arguments, Call, Function};
use crate::columns::members::{as_text, decode};
use crate::columns::numbers::finite_numbers;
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
    let with_errors = table.cube().statistics()?.classes().is_some();
    Ok(Call::new(schema(with_errors), (table, with_errors), |(table, with_errors), _| async move {
        rows(table.cube(), with_errors)
    }))
}

/// Latent classes come `with_errors`.
pub(super) fn schema(with_errors: bool) -> Schema {
    let mut fields = vec![
        Field::new("component", DataType::Int64, false),
        Field::new("weight", DataType::Float64, false),
        Field::new("dimension", DataType::Utf8, false),
        Field::new("member", DataType::Utf8, true),
        Field::new("probability", DataType::Float64, false),
    ];
    if with_errors {
        fields
            .extend(["std_error", "weight_std_error"].map(|name| Field::new(name, DataType::Float64, true)));
    }
    Schema::new(fields)
}

pub(super) fn rows(cube: Arc<Cube>, with_errors: bool) -> Result<Rows> {
    let dimensions = &cube.columns.dimensions;
    let members: Vec<ArrayRef> = dimensions.iter().map(|d| as_text(&d.members)).try_collect()?;
    let statistics = cube.statistics()?;
    let answers =
        statistics.classes().map(|classes| cube.nmf().map(|nmf| classes.answers(nmf))).transpose()?;
    let profiles = iproduct!(0..cube.nmf()?.components(), 0..dimensions.len());
    let profile = move |(component, dimension): (usize, usize)| {
        let (nmf, classes) = (answers.as_ref().map_or_else(|| cube.nmf(), Ok)?, statistics.classes());
        // A missing answer is no member of a class's profile.
        let missing = classes.and_then(|classes| classes.missing[dimension]);
        let listed =
            (0..members[dimension].len() as u32).filter(|&member| Some(member) != missing).collect_vec();
        let (rows, profile) = (listed.len(), nmf.profile(dimension));
        let name = cube.columns.dimensions[dimension].field.name();
        let mut columns = vec![
            Arc::new(Int64Array::from_value(component as i64 + 1, rows)) as ArrayRef,
            Arc::new(Float64Array::from_value(nmf.weights()[component], rows)),
            Arc::new(StringArray::new_repeated(name, rows)),
            decode(&members[dimension], listed.clone())?,
            Arc::new(Float64Array::from_iter_values(
                listed.iter().map(|&m| profile[[m as usize, component]]),
            )),
        ];
        if with_errors {
            let at = |member: &u32| *member as usize * nmf.components() + component;
            let own = listed
                .iter()
                .map(|member| classes.map_or(f64::NAN, |c| c.answer_errors[dimension][at(member)]));
            let of_weight = classes.map_or(f64::NAN, |classes| classes.weight_errors[component]);
            columns.extend([finite_numbers(own), finite_numbers(repeat_n(of_weight, rows))]);
        }
        Ok(columns)
    };
    Ok(stream::iter(profiles.map(profile)).boxed())
}
