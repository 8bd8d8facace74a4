//! `cubes()`: a row for each cube, with its size and how well it fits.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use synopsis_numerics::{Criterion, Family, Fitted, Synopsis};

use super::framework::call::{Rows, one_batch};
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

    fn df(&self) -> f64 {
        self.fit().score.df(self.synopsis().cells())
    }
}

fn report() -> Report<Row> {
    use Cell::{Count, Flag, Number, Text};
    Report(vec![
        ("name", Text(|row| row.name.clone())),
        ("kind", Text(|row| Some(row.synopsis().kind().to_string()))),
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
        ("df", Number(|row| Some(row.df()))),
        ("log_likelihood", Number(|row| Some(row.fit().log_likelihood))),
        ("g2", Number(|row| Some(row.fit().score.g2))),
        ("p_value", Number(|row| row.fit().score.p_value(row.synopsis().cells()))),
        ("aic", Number(|row| Some(row.synopsis().information(row.fit().score, Criterion::Aic)))),
        ("bic", Number(|row| Some(row.synopsis().information(row.fit().score, Criterion::Bic)))),
        // df / cells, in a form that survives an infinite number of cells.
        (
            "compression",
            Number(|row| Some(1.0 - (1.0 + row.fit().score.parameters) / row.synopsis().cells())),
        ),
        ("bytes", Count(|row| Some(row.bytes))),
        ("converged", Flag(|row| Some(row.fit().converged))),
        ("fresh", Flag(|row| Some(row.fresh))),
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
        let fresh = cube.source.is_fresh(context.state()).await;
        Result::<_>::Ok(Row { name, cube, bytes, fresh })
    };
    let threads = context.state().config().target_partitions();
    let rows: Vec<Row> = stream::iter(cubes).map(row).buffered(threads).try_collect().await?;
    Ok(one_batch(report().columns(&rows)))
}
