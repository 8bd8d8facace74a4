//! `cube_advise(queries)`: the cubes that `cube_build` would fit, as statements.

use datafusion::common::Result;
use itertools::Itertools;

use super::framework::call::{Rows, one_batch};
use super::framework::queries::Queries;
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::advice::{Bounds, advise};
use crate::exec::PassContext;

pub(super) const FUNCTION: Function = Function {
    name: "cube_advise",
    example: "cube_advise('dashboard.sql', max_bytes => 5000000)",
    positional: &["queries"],
    options: &["max_bytes"],
    plan,
};

fn report() -> Report<(String, String, usize)> {
    Report(vec![
        ("statement", Cell::Text(|row| Some(row.0.clone()))),
        ("queries", Cell::Text(|row| Some(row.1.clone()))),
        ("bytes", Cell::Count(|row| Some(row.2))),
    ])
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    Ok(Call::new(report().schema(), arguments.workload()?, run))
}

async fn run((queries, bounds): (Queries, Bounds), context: PassContext) -> Result<Rows> {
    let queries = queries.read(&context).await?;
    let (cubes, _) = advise(&queries, bounds, &context).await?;
    let spare =
        (bounds.max_bytes - cubes.iter().map(|cube| cube.max_bytes).sum::<usize>()) / cubes.len().max(1);
    let rows = cubes.iter().zip(1_usize..).map(|(cube, number)| {
        let statement = format!("SELECT * FROM cube_fit({}, name => 'cube_{number}')", cube.arguments(spare));
        (statement, cube.queries.iter().map(|&query| &queries[query]).join(";\n"), cube.max_bytes)
    });
    Ok(one_batch(report().columns(&rows.collect_vec())))
}
