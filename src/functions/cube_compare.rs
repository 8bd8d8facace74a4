//! `cube_compare(a, b)`: the likelihood-ratio test of two nested log-linear models.

use datafusion::common::{Result, exec_err};
use itertools::{Itertools, izip};
use synopsis_numerics::loglinear::Comparison;

use super::framework::call::{Rows, one_batch};
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::columns::members::as_text;
use crate::cube::{Cube, CubeTable};
use crate::exec::{PassContext, from_numerics};

pub(super) const FUNCTION: Function = Function {
    name: "cube_compare",
    example: "cube_compare(independence, all_pairs)",
    positional: &["a", "b"],
    options: &[],
    plan,
};

fn report() -> Report<Comparison> {
    Report(vec![
        ("g2", Cell::Number(|test| Some(test.g2))),
        ("df", Cell::Number(|test| test.df)),
        ("p_value", Cell::Number(|test| test.p_value)),
    ])
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let cubes = [arguments.required("a", Arguments::cube)?, arguments.required("b", Arguments::cube)?];
    Ok(Call::new(report().schema(), cubes, run))
}

async fn run(tables: [CubeTable; 2], context: PassContext) -> Result<Rows> {
    let [a, b] = [tables[0].cube(), tables[1].cube()];
    for (table, cube) in izip!(&tables, [&a, &b]) {
        let (name, kind) = (table.name(), cube.statistics()?.kind());
        if kind != "loglinear" {
            return exec_err!(
                "cube_compare tests log-linear models, but {name} is of the kind {kind}. Compare ll_aic or ll_bic in \
                 cubes() instead"
            );
        }
    }
    let names = |cube: &Cube| cube.columns.dimensions.iter().map(|d| d.field.name()).join(", ");
    if names(&a) != names(&b) {
        return exec_err!(
            "cube_compare needs the same dims in the same order, but got [{}] and [{}]. Fit one of the cubes again",
            names(&a),
            names(&b)
        );
    }
    for (ours, theirs) in izip!(&a.columns.dimensions, &b.columns.dimensions) {
        if as_text(&ours.members)? != as_text(&theirs.members)? {
            return exec_err!(
                "the cubes differ in their members of {}. Fit both on one table",
                ours.field.name()
            );
        }
    }
    let test = context
        .compute(move |control| a.statistics()?.compare(&b.statistics()?, control).map_err(from_numerics));
    Ok(one_batch(report().columns(&[test.await?])))
}
