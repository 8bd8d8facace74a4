//! `cube_search(cube)`: each model that selection tried.

use datafusion::common::Result;
use synopsis_numerics::inference::Statistics;
use synopsis_numerics::{Candidate, Criterion};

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

struct Row<'a> {
    statistics: &'a Statistics,
    candidate: &'a Candidate,
    log_likelihood: Option<f64>,
}

impl Row<'_> {
    fn penalized(&self, criterion: Criterion) -> Option<f64> {
        Some(self.statistics.penalized(self.log_likelihood?, self.candidate.score, criterion))
    }
}

fn report<'a>() -> Report<Row<'a>> {
    use Cell::{Flag, Number, Text};
    Report(vec![
        ("model", Text(|row| Some(row.candidate.model.clone()))),
        ("parameters", Number(|row| Some(row.candidate.score.parameters))),
        ("df", Number(|row| Some(row.statistics.df(row.candidate.score)))),
        ("g2", Number(|row| Some(row.candidate.score.g2))),
        ("aic", Number(|row| Some(row.statistics.information(row.candidate.score, Criterion::Aic)))),
        ("bic", Number(|row| Some(row.statistics.information(row.candidate.score, Criterion::Bic)))),
        ("chosen", Flag(|row| Some(row.candidate.chosen))),
        ("log_likelihood", Number(|row| row.log_likelihood)),
        ("ll_aic", Number(|row| row.penalized(Criterion::Aic))),
        ("ll_bic", Number(|row| row.penalized(Criterion::Bic))),
    ])
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("cube", Arguments::cube)?;
    Ok(Call::new(report().schema(), table, |table, _| async move {
        let cube = table.cube();
        let statistics = &cube.statistics()?;
        let row = |(position, candidate)| Row {
            statistics,
            candidate,
            log_likelihood: statistics.log_likelihood(position),
        };
        let rows: Vec<_> = cube.synopsis.fit().search.iter().enumerate().map(row).collect();
        Ok(one_batch(report().columns(&rows)))
    }))
}
