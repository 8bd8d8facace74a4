//! `nmf_fit(table, dims [, M])`: models a table as a mixture of M components, and returns their profiles.

use datafusion::common::Result;
use synopsis_numerics::nmf::{Components, Options};
use synopsis_numerics::{Criterion, DEFAULT_SEED};

use super::cube_profiles;
use super::framework::fit::{CRITERIA, FitArguments};
use super::framework::{Arguments, Call, Function};
use crate::cube::Method;

pub(super) const FUNCTION: Function = Function {
    name: "nmf_fit",
    example: "nmf_fit(flights, [origin, month, hour], 16, measures => [delay], name => 'flights_cube')",
    positional: &["table", "dims", "M"],
    options: &[
        "measures",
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
    let fit = FitArguments::new(arguments)?;
    let components =
        (arguments.count("M")?, arguments.choice("criterion", &CRITERIA)?, arguments.number("max_g2")?);
    let components = match components {
        (Some(m), None, None) => Components::Fixed(m),
        (None, None, Some(g2)) => Components::WithinG2(g2),
        (None, criterion, None) => Components::Best(criterion.unwrap_or(Criterion::Aic)),
        _ => {
            return Err(
                arguments.error("M, criterion and max_g2 each set the number of components. Give one")
            );
        }
    };
    let options = Options {
        components,
        seed: arguments.whole("seed")?.unwrap_or(DEFAULT_SEED),
        restarts: arguments.count("restarts")?,
        tolerance: arguments.number("tolerance")?,
        max_iterations: arguments.count("max_iterations")?,
        ..Options::default()
    };
    Ok(fit.call(Method::Nmf(options), cube_profiles::schema(), |_, cube, _| {
        Box::pin(async { cube_profiles::rows(cube) })
    }))
}
