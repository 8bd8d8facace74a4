//! `cube_search(cube)`: each model that selection tried.

use datafusion::common::Result;
use synopsis_numerics::{Candidate, Criterion, Synopsis};

use super::framework::call::one_batch;
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};

pub(super) const FUNCTION: Function = Function {
    name: "cube_search",
    example: "cube_search(flights_cube)",
    positional: &["cube"],
    options: &[],
    plan,
};

fn report<'a>() -> Report<(&'a Synopsis, &'a Candidate)> {
    Report(vec![
        ("model", Cell::Text(|(_, candidate)| Some(candidate.model.clone()))),
        ("parameters", Cell::Number(|(_, candidate)| Some(candidate.score.parameters))),
        ("df", Cell::Number(|(cube, candidate)| Some(candidate.score.df(cube.cells())))),
        ("g2", Cell::Number(|(_, candidate)| Some(candidate.score.g2))),
        ("aic", Cell::Number(|(cube, candidate)| Some(cube.information(candidate.score, Criterion::Aic)))),
        ("bic", Cell::Number(|(cube, candidate)| Some(cube.information(candidate.score, Criterion::Bic)))),
        ("chosen", Cell::Flag(|(_, candidate)| Some(candidate.chosen))),
    ])
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("cube", Arguments::cube)?;
    Ok(Call::new(report().schema(), table, |table, _| async move {
        let cube = table.cube();
        let rows: Vec<_> = cube.synopsis.fit().search.iter().map(|tried| (&*cube.synopsis, tried)).collect();
        Ok(one_batch(report().columns(&rows)))
    }))
}
