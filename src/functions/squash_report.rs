//! `squash_report(table, squashed)`: what a squashed table gets wrong, beside samples of its size.

use datafusion::common::{Result, resources_err};
use datafusion::logical_expr::{Expr, cast, ident};
use itertools::Itertools;
use synopsis_numerics::DEFAULT_SEED;
use synopsis_numerics::squash::Options;

use super::framework::call::{Rows, one_batch};
use super::framework::predictors::is_number;
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use super::squash::{Roles, SquashColumns};
use crate::columns::numbers::value_type;
use crate::exec::PassContext;
use crate::regression::Regression;
use crate::rows::{Source, WEIGHT, by_name};
use crate::squash::{Comparison, Line};

pub(super) const FUNCTION: Function = Function {
    name: "squash_report",
    example: "squash_report(flights, flights_small, response => late, family => 'binomial')",
    positional: &["table", "squashed"],
    options: &["order", "columns", "weight", "seed", "response", "family", "predictors"],
    plan,
};

/// The order that suits most models, and so the one that most tables are squashed at.
const DEFAULT_ORDER: usize = 3;

#[derive(Clone)]
struct Request {
    table: Source,
    squashed: Source,
    roles: Roles,
    order: Option<usize>,
    seed: u64,
    regression: Option<Regression>,
}

fn report() -> Report<Line> {
    Report(vec![
        ("statistic", Cell::Text(|line| Some(line.statistic.clone()))),
        ("column_name", Cell::Text(|line| line.column.clone())),
        ("squashed", Cell::Number(|line| line.values[0])),
        ("random", Cell::Number(|line| line.values[1])),
        ("stratified", Cell::Number(|line| *line.values.get(2)?)),
        ("table_share", Cell::Number(|line| line.table_share)),
    ])
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("table", Arguments::rows)?;
    let squashed = arguments.required("squashed", Arguments::rows)?;
    let schema = squashed.schema();
    let weights = arguments.find_column("the squashed table's weights", WEIGHT, schema)?;
    arguments.expect_numeric(WEIGHT, &[weights], schema)?;
    let shared = schema.fields().iter().filter(|field| field.name() != WEIGHT).collect_vec();
    for field in &shared {
        arguments.find_column("the comparison", field.name(), table.schema())?;
    }

    let continuous = arguments.continuous(schema)?;
    let names = shared.iter().map(|field| field.name().clone());
    let roles = Roles::new(names, table.schema(), &SquashColumns { continuous, ..SquashColumns::default() })?;
    let regression = match arguments.response(schema)? {
        None => None,
        Some(response) => {
            let used = response.1.column_refs().into_iter().map(|column| &column.name).collect_vec();
            let usable =
                shared.iter().filter(|f| is_number(f.data_type()) || value_type(f.data_type()).is_string());
            let others = by_name(usable.map(|field| field.name()).filter(|name| !used.contains(name)));
            let predictors = arguments.predictors(schema)?.unwrap_or(others);
            Some(Regression::plain(arguments.family()?, response, predictors, table.schema())?)
        }
    };
    let weight = arguments.weight(table.schema())?.map(|column| column.name);
    let request = Request {
        order: arguments.count("order")?,
        seed: arguments.whole("seed")?.unwrap_or(DEFAULT_SEED),
        table: Source::new(table.plan, weight),
        squashed: Source::new(squashed.plan, Some(WEIGHT.to_string())),
        roles,
        regression,
    };
    Ok(Call::new(report().schema(), request, run))
}

async fn run(request: Request, context: PassContext) -> Result<Rows> {
    let Request { table, squashed, roles, order, seed, regression } = request;
    let table = table.select(&context, roles.values()).await?;
    let (continuous, categorical) = roles.settle(&context, &table).await?;
    // Categories are compared in the table's own types, and pseudo-points are left unrounded.
    let in_both = |(name, typed): (String, Expr)| match categorical.contains(&name) {
        true => table.data_type(&name).map(|data_type| (name, cast(typed, data_type))),
        false => Ok((name.clone(), ident(name))),
    };
    let squashed = squashed.select(&context, roles.values().into_iter().map(in_both).try_collect()?).await?;
    let highest = Options::new(1).highest_order(continuous.len(), context.settings().max_moments);
    if order.is_some_and(|order| order > highest) {
        return resources_err!("squash_report: these columns have too many moments. Use order => {highest}");
    }
    let order = order.unwrap_or(DEFAULT_ORDER.min(highest));
    let comparison = Comparison { table, squashed, continuous, categorical, order, seed, regression };
    Ok(one_batch(report().columns(&comparison.lines(&context).await?)))
}
