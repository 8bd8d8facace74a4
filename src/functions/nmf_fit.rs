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
    let method = Method::Nmf(arguments.mixture_options("M")?);
    Ok(fit.call(method, cube_profiles::schema(false), |_, cube, _| {
        Box::pin(async { cube_profiles::rows(cube, false) })
    }))
}

impl Arguments<'_> {
    /// The options of a mixture, whose number of components is the argument `size`.
    pub(super) fn mixture_options(&mut self, size: &str) -> Result<Options> {
        let components =
            match (self.count(size)?, self.choice("criterion", &CRITERIA)?, self.number("max_g2")?) {
                (Some(m), None, None) => Components::Fixed(m),
                (None, None, Some(g2)) => Components::WithinG2(g2),
                (None, criterion, None) => Components::Best(criterion.unwrap_or(Criterion::Aic)),
                _ => {
                    return Err(self.error(format!(
                        "{size}, criterion and max_g2 each set the number of components. Give one"
                    )));
                }
            };
        Ok(Options {
            components,
            seed: self.whole("seed")?.unwrap_or(DEFAULT_SEED),
            restarts: self.count("restarts")?,
            tolerance: self.number("tolerance")?,
            max_iterations: self.count("max_iterations")?,
            ..Options::default()
        })
    }
}
