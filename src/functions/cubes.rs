//! `cubes()`: a row for each cube, with its size and how well it fits.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use synopsis_numerics::inference::Statistics;
use synopsis_numerics::{Caveat, Criterion, Family, Fitted, Synopsis};

use super::framework::call::{Rows, one_batch};
use super::framework::fit::is_fresh;
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::catalog::all_cubes;
use crate::cube::Cube;
use crate::exec::{PassContext, compute};

pub(super) const FUNCTION: Function =
    Function { name: "cubes", example: "cubes()", positional: &[], options: &[], plan };

struct Row {
    name: Option<String>,
    cube: Arc<Cube>,
    statistics: Statistics,
    bytes: usize,
    fresh: bool,
}

impl Row {
    fn synopsis(&self) -> &Synopsis {
        &self.cube.synopsis
    }

    fn fit(&self) -> &Fitted<Family> {
        self.synopsis().fit()
    }

    fn penalized(&self, criterion: Criterion) -> f64 {
        self.statistics.penalized(self.fit().log_likelihood, self.fit().score, criterion)
    }
}

fn note(caveat: Caveat) -> &'static str {
    match caveat {
        Caveat::NotIdentified => "not identified: other parameters fit as well, so do not interpret them",
        Caveat::Separation => "no finite estimate: a covariate rules out a class for some people",
        Caveat::ZeroMargins => "zero margins: combinations that never occur have no finite effect",
        Caveat::VanishingCells => {
            "no finite estimate: the likelihood keeps rising as some empty cells go to 0"
        }
    }
}

fn report() -> Report<Row> {
    use Cell::{Count, Flag, Number, Text};
    Report(vec![
        ("name", Text(|row| row.name.clone())),
        ("kind", Text(|row| Some(row.statistics.kind().to_string()))),
        ("model", Text(|row| Some(row.fit().description.clone()))),
        ("source", Text(|row| Some(row.cube.source.sql.clone()))),
        (
            "dimensions",
            Text(|row| Some(row.cube.columns.dimensions.iter().map(|d| d.field.name()).join(", "))),
        ),
        ("measures", Text(|row| Some(row.cube.columns.measures.iter().map(|field| field.name()).join(", ")))),
        ("facts", Number(|row| Some(row.synopsis().facts()))),
        ("cells", Number(|row| Some(row.synopsis().cells()))),
        ("components", Count(|row| Some(row.cube.nmf().ok()?.components()))),
        ("parameters", Number(|row| Some(row.fit().score.parameters))),
        ("nonzero_parameters", Number(|row| Some(row.fit().nonzero_parameters))),
        ("df", Number(|row| Some(row.statistics.df(row.fit().score)))),
        ("log_likelihood", Number(|row| Some(row.fit().log_likelihood))),
        ("g2", Number(|row| Some(row.fit().score.g2))),
        ("p_value", Number(|row| row.statistics.p_value())),
        ("aic", Number(|row| Some(row.statistics.information(row.fit().score, Criterion::Aic)))),
        ("bic", Number(|row| Some(row.statistics.information(row.fit().score, Criterion::Bic)))),
        // df / cells, in a form that survives an infinite number of cells.
        (
            "compression",
            Number(|row| Some(1.0 - (1.0 + row.fit().score.parameters) / row.synopsis().cells())),
        ),
        ("bytes", Count(|row| Some(row.bytes))),
        ("converged", Flag(|row| Some(row.fit().converged))),
        ("fresh", Flag(|row| Some(row.fresh))),
        ("ll_aic", Number(|row| Some(row.penalized(Criterion::Aic)))),
        ("ll_bic", Number(|row| Some(row.penalized(Criterion::Bic)))),
        ("x2", Number(|row| row.statistics.x2())),
        ("adjusted_df", Number(|row| row.statistics.adjusted_df())),
        ("entropy", Number(|row| row.statistics.entropy())),
        ("intercept", Number(|row| row.statistics.intercept())),
        ("note", Text(|row| row.statistics.caveat().map(|caveat| note(caveat).to_string()))),
        ("checked", Count(|row| Some(row.cube.synopsis.checked()))),
        ("left_out", Text(|row| row.cube.columns.left_out.clone())),
    ])
}

fn plan(_: &mut Arguments) -> Result<Call> {
    Ok(Call::new(schema(), (), |(), context| async move {
        let tables = all_cubes(context.state().catalog_list().as_ref());
        rows(tables.iter().map(|table| (Some(table.name().to_string()), table.cube())).collect(), &context)
            .await
    }))
}

pub(super) fn schema() -> Schema {
    report().schema()
}

pub(super) async fn rows(cubes: Vec<(Option<String>, Arc<Cube>)>, context: &PassContext) -> Result<Rows> {
    let row = |(name, cube): (Option<String>, Arc<Cube>)| async move {
        let measured = Arc::clone(&cube);
        let bytes = compute(move |_| measured.file_size()).await?;
        let fresh = is_fresh(&cube, context).await;
        Result::<_>::Ok(Row { name, statistics: cube.statistics()?, cube, bytes, fresh })
    };
    let threads = context.state().config().target_partitions();
    let rows: Vec<Row> = stream::iter(cubes).map(row).buffered(threads).try_collect().await?;
    Ok(one_batch(report().columns(&rows)))
}
