//! `cube_fit(table [, dims])`: picks and combines models to meet a size or an error, and returns the cube's row
//! of `cubes()`.

use datafusion::common::{Column, ExprSchema, Result};
use itertools::Itertools;
use synopsis_numerics::DEFAULT_SEED;
use synopsis_numerics::fit::{Goal, Options};

use super::cubes;
use super::framework::arguments::string_literal;
use super::framework::fit::FitArguments;
use super::framework::{Arguments, Call, Function};
use crate::cube::{CellQuery, Method};
use crate::ordered::bins::Period;
use crate::ordered::levels::has_calendar;

pub(super) const FUNCTION: Function = Function {
    name: "cube_fit",
    example: "cube_fit(flights, [origin, month, hour], max_bytes => 100000, exact => [[origin, hour]], \
              name => 'flights_cube')",
    positional: &["table", "dims"],
    options: &[
        "measures",
        "weight",
        "name",
        "replace",
        "seed",
        "max_bytes",
        "max_error",
        "exact",
        "spread",
        "periods",
    ],
    plan,
};

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let mut fit = FitArguments::with_optional_dims(arguments)?;
    fit.keeps_spread = arguments.flag("spread")?.unwrap_or(true);
    fit.periods = periods(arguments, &fit.cells)?;
    let goal = match (arguments.count("max_bytes")?, arguments.number("max_error")?) {
        (None, None) => Goal::Default,
        (Some(bytes), None) => Goal::Bytes(bytes),
        (None, Some(error)) => Goal::Error(error),
        _ => return Err(arguments.error("max_bytes and max_error each set the cube's size. Give one")),
    };
    let exact = exact(arguments, &fit.cells)?;
    let options = Options { goal, exact, seed: arguments.whole("seed")?.unwrap_or(DEFAULT_SEED) };
    Ok(fit.call(Method::Auto(options), cubes::schema(), |name, cube, context| {
        Box::pin(async move { cubes::rows(vec![(name, cube)], &context).await })
    }))
}

/// Each exact margin, as places in `dims`.
fn exact(arguments: &mut Arguments, cells: &CellQuery) -> Result<Vec<Vec<usize>>> {
    let Some(written) = arguments.take("exact") else { return Ok(vec![]) };
    let margin = |margin| {
        if arguments.list("exact", margin).is_err() {
            return Err(arguments.misuse(format!("exact takes a list of lists of dimensions, not {written}")));
        }
        let place = |column| {
            let place = cells.dimensions.iter().position(|dimension| *dimension == column);
            place.ok_or_else(|| arguments.error(format!("{} is in exact, so add it to dims", column.name)))
        };
        arguments.resolve_columns("exact", margin, cells.table.schema())?.into_iter().map(place).try_collect()
    };
    arguments.list("exact", written)?.iter().map(margin).collect()
}

fn periods(arguments: &mut Arguments, cells: &CellQuery) -> Result<Vec<(Column, Period)>> {
    let Some(written) = arguments.take("periods") else { return Ok(vec![]) };
    let pair = |pair| {
        let Ok([column, period]) = arguments.list("periods", pair) else {
            return Err(
                arguments.error(format!("periods takes pairs such as [[sold_at, 'month']], not {written}"))
            );
        };
        let column = arguments.resolve_column("periods", column, cells.table.schema())?;
        if !cells.dimensions.contains(&column) || !has_calendar(cells.table.schema().data_type(&column)?) {
            return Err(arguments.error(format!(
                "{} is in periods, so it must be a date or a timestamp among dims",
                column.name
            )));
        }
        let named = Period::ALL
            .into_iter()
            .find(|own| string_literal(period).is_some_and(|name| name.eq_ignore_ascii_case(own.name)));
        let names = || Period::ALL.iter().map(|own| format!("'{}'", own.name)).join(", ");
        Ok((
            column,
            named.ok_or_else(|| arguments.error(format!("a period is one of {}, not {period}", names())))?,
        ))
    };
    arguments.list("periods", written)?.iter().map(pair).collect()
}
