//! `lca_fit(table, items [, classes])`: latent class analysis of a survey, in which NULL is a missing answer.

use datafusion::common::{Column, Result};

use super::cube_profiles;
use super::framework::fit::FitArguments;
use super::framework::predictors::is_number;
use super::framework::{Arguments, Call, Function};
use crate::columns::numbers::value_type;
use crate::cube::{CellQuery, Method, Study};

pub(super) const FUNCTION: Function = Function {
    name: "lca_fit",
    example: "lca_fit(survey, [q1, q2, q3, q4], 2, covariates => [age], name => 'classes')",
    positional: &["table", "items", "classes"],
    options: &[
        "covariates",
        "weight",
        "name",
        "replace",
        "seed",
        "restarts",
        "tolerance",
        "max_iterations",
        "criterion",
        "max_g2",
    ],
    plan,
};

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let fit = FitArguments::over("items", arguments)?;
    let study = Study::LatentClasses { covariates: covariates(arguments, &fit.cells)? };
    let method = Method::Nmf(arguments.mixture_options("classes")?);
    Ok(fit.with_study(study).call(method, cube_profiles::schema(true), |_, cube, _| {
        Box::pin(async { cube_profiles::rows(cube, true) })
    }))
}

fn covariates(arguments: &mut Arguments, cells: &CellQuery) -> Result<Vec<Column>> {
    let schema = cells.table.schema();
    let covariates = arguments.columns("covariates", schema)?.unwrap_or_default();
    for covariate in &covariates {
        let (name, data_type) =
            (&covariate.name, schema.qualified_field_from_column(covariate)?.1.data_type());
        if cells.dimensions.contains(covariate) {
            return Err(
                arguments.error(format!("{name} is in both items and covariates. Leave it out of one"))
            );
        }
        if !is_number(data_type) && !value_type(data_type).is_string() {
            return Err(arguments.error(format!(
                "a covariate must be a number, a condition or text, but {name} is {data_type}. Convert it in a subquery"
            )));
        }
    }
    Ok(covariates)
}
