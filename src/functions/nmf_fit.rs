//! `nmf_fit(table, dims [, M])`: models a table as a mixture of M components, and returns their profiles.

use datafusion::common::Result;
use synopsis_numerics::nmf::{self, Components, Options};
use synopsis_numerics::{Criterion, DEFAULT_SEED, Model, Synopsis};

use super::call::Rows;
use super::fit::{CRITERIA, Fit};
use super::{Arguments, Call, Function, cube_profiles};
use crate::session::Caller;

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
    let fit = Fit::new(arguments)?;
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
    Ok(Call::new(cube_profiles::schema(), (fit, options), run))
}

async fn run((fit, options): (Fit, Options), caller: Caller) -> Result<Rows> {
    let options = Options { max_parameters: caller.settings().max_parameters, ..options };
    let cube = fit.run(&caller, move |_, cells, control| {
        Synopsis::new(cells, nmf::fit(cells, &options, control)?.map(Model::Nmf), control)
    });
    cube_profiles::rows(cube.await?)
}
