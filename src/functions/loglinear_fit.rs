//! `loglinear_fit(table, dims [, formula])`: fits a hierarchical log-linear model, and returns its effects.

use datafusion::common::Result;
use itertools::Itertools;
use synopsis_numerics::Criterion;
use synopsis_numerics::loglinear::{Direction, Options, Rule, Terms};

use super::cube_effects;
use super::framework::fit::FitArguments;
use super::framework::{Arguments, Call, Function};
use crate::columns::formula;
use crate::cube::{Method, Study};

pub(super) const FUNCTION: Function = Function {
    name: "loglinear_fit",
    example: "loglinear_fit(flights, [origin, month, hour], 'origin*hour, month*hour', name => 'flights_cube')",
    positional: &["table", "dims", "formula"],
    options: &[
        "measures",
        "weight",
        "name",
        "replace",
        "tolerance",
        "max_iterations",
        "search",
        "criterion",
        "alpha",
        "zeros",
        "offset",
    ],
    plan,
};

const DIRECTIONS: [(&str, Direction); 2] =
    [("backward", Direction::Backward), ("forward", Direction::Forward)];
const RULES: [(&str, Rule); 3] = [
    ("aic", Rule::Criterion(Criterion::Aic)),
    ("bic", Rule::Criterion(Criterion::Bic)),
    ("test", Rule::Test { alpha: 0.05 }),
];

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let mut fit = FitArguments::new(arguments)?;
    if let Some(study) = listed_cells(arguments, &fit)? {
        fit = fit.with_study(study);
    }
    let terms = match arguments.text("formula")? {
        Some(formula) => {
            let names = fit.cells.dimensions.iter().map(|column| column.name.as_str()).collect_vec();
            Terms::Given(formula::parse(&formula, &names).map_err(|problem| arguments.error(problem))?)
        }
        None => Terms::Search {
            direction: arguments.choice("search", &DIRECTIONS)?.unwrap_or(Direction::Backward),
            rule: match arguments.choice("criterion", &RULES)?.unwrap_or(RULES[0].1) {
                Rule::Test { alpha } => Rule::Test { alpha: arguments.number("alpha")?.unwrap_or(alpha) },
                _ if arguments.has("alpha") => return Err(arguments.error("alpha needs criterion => 'test'")),
                criterion => criterion,
            },
        },
    };
    let options = Options {
        terms,
        tolerance: arguments.number("tolerance")?,
        max_iterations: arguments.count("max_iterations")?,
        ..Options::default()
    };
    Ok(fit.call(Method::LogLinear(options), cube_effects::schema(), |_, cube, _| {
        Box::pin(cube_effects::rows(cube))
    }))
}

/// Reads `zeros` and `offset`, before the formula.
fn listed_cells(arguments: &mut Arguments, fit: &FitArguments) -> Result<Option<Study>> {
    let schema = fit.cells.table.schema();
    let structural = arguments.choice("zeros", &[("sampling", false), ("structural", true)])?;
    let offset = arguments.column("offset", schema)?;
    arguments.expect_numeric("offset", offset.as_slice(), schema)?;
    let problem = match (structural, &offset) {
        (None | Some(false), None) => return Ok(None),
        (Some(false), Some(_)) => "a cell with no row has no offset, so it cannot occur. Leave zeros out",
        _ if !arguments.has("formula") => "structural zeros and offsets need a formula, such as 'a*b, c'",
        _ if !fit.cells.measures.is_empty() => {
            "structural zeros and offsets take no measures. Leave measures out"
        }
        _ => return Ok(Some(Study::ListedCells { offset })),
    };
    Err(arguments.error(problem))
}
