//! `squash(table, order)`: far fewer rows, with weights, that have the table's moments.

mod refusals;
mod roles;

use std::collections::HashMap;

use arrow::compute::cast;
use datafusion::common::{DFSchema, Result, resources_err};
use itertools::{Itertools, chain};
use synopsis_numerics::glm::Family;
use synopsis_numerics::squash::{Basis, Method, Need, Options, Regions, Transform};
use synopsis_numerics::{DEFAULT_SEED, Error};

use super::call::{Rows, one_batch};
use super::glm_fit::is_number;
use super::tables::Table;
use super::{Arguments, Call, Function};
use crate::numbers::value_type;
use crate::session::{Caller, from_numerics};
use crate::squash::{Source, Squash, WEIGHT, by_name};
use refusals::Written;
pub(super) use roles::Roles;

pub(super) const FUNCTION: Function = Function {
    name: "squash",
    example: "squash(flights, 3, columns => [delay, distance, hour], points => 3000)",
    positional: &["table", "order"],
    options: &[
        "columns",
        "strata",
        "points",
        "method",
        "exact",
        "regions",
        "basis",
        "transform",
        "response",
        "family",
        "weight",
        "seed",
    ],
    plan,
};

const METHODS: [(&str, Method); 7] = [
    ("moments", Method::Moments),
    ("subset", Method::Subset),
    ("reweighted", Method::Reweighted),
    ("empirical_likelihood", Method::EmpiricalLikelihood),
    ("likelihood", Method::Likelihood(Family::Gaussian)),
    ("random", Method::Random),
    ("stratified", Method::Stratified),
];
const REGIONS: [(&str, Regions); 4] = [
    ("adaptive", Regions::Adaptive),
    ("rectangles", Regions::Rectangles),
    ("spheres", Regions::Spheres),
    ("none", Regions::None),
];
const BASES: [(&str, Basis); 3] =
    [("taylor", Basis::Taylor), ("fourier", Basis::Fourier), ("lags", Basis::Lags)];
const TRANSFORMS: [(&str, Transform); 3] =
    [("none", Transform::None), ("log", Transform::Log), ("rank", Transform::Rank)];

#[derive(Clone)]
struct Request {
    source: Source,
    roles: Roles,
    response: Option<String>,
    options: Options,
    written: Written,
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let written = Written(arguments.as_written());
    let table = arguments.required("table", Arguments::table)?;
    let options = options(arguments)?;
    let weight = arguments.weight(table.schema())?.map(|column| column.name);
    let response = match options.method {
        Method::Likelihood(_) => Some(response(arguments, table.schema())?),
        _ => None,
    };
    let roles = roles(arguments, &written, &table, &options, weight.as_ref(), response.as_ref())?;
    let schema = roles.schema(options.method.returns_real_rows());
    Ok(Call::new(
        schema,
        Request { source: Source { plan: table.plan, weight }, roles, response, options, written },
        run,
    ))
}

/// An option that the method has no use for stays unread, which makes it an error.
fn options(arguments: &mut Arguments) -> Result<Options> {
    let mut options = Options::new(arguments.required("order", Arguments::count)?);
    options.points = arguments.count("points")?;
    options.seed = arguments.whole("seed")?.unwrap_or(DEFAULT_SEED);
    options.method = arguments.choice("method", &METHODS)?.unwrap_or_default();
    match options.method {
        Method::Random => options.regions = Regions::None,
        Method::Likelihood(_) => options.method = Method::Likelihood(arguments.family()?),
        _ => options.regions = arguments.choice("regions", &REGIONS)?.unwrap_or_default(),
    }
    if options.method.matches_sums() {
        options.basis = arguments.choice("basis", &BASES)?.unwrap_or_default();
        options.transform = arguments.choice("transform", &TRANSFORMS)?.unwrap_or_default();
        match (arguments.flag("exact")?, options.method) {
            (Some(true), Method::Reweighted) => {
                return Err(
                    arguments.error("'reweighted' comes close; 'empirical_likelihood' is exact or fails")
                );
            }
            (Some(false), Method::Subset | Method::EmpiricalLikelihood) => {
                return Err(arguments
                    .error("this method is always exact; 'reweighted' gives real rows that come close"));
            }
            (exact, _) => options.exact = exact.unwrap_or(true),
        }
    }
    Ok(options)
}

fn response(arguments: &mut Arguments, schema: &DFSchema) -> Result<String> {
    let column = arguments.required("response", |arguments, name| arguments.column(name, schema))?;
    if !is_number(schema.qualified_field_from_column(&column)?.1.data_type()) {
        arguments.expect_numeric("response", std::slice::from_ref(&column), schema)?;
    }
    Ok(column.name)
}

fn roles(
    arguments: &mut Arguments,
    written: &Written,
    table: &Table,
    options: &Options,
    weight: Option<&String>,
    response: Option<&String>,
) -> Result<Roles> {
    let schema = table.schema();
    let mut continuous = arguments.continuous(schema)?;
    let strata =
        arguments.columns("strata", schema)?.map(|list| list.into_iter().map(|c| c.name).collect_vec());
    let is_numeric = |name: &String| {
        schema.fields().find(name).is_some_and(|(_, f)| value_type(f.data_type()).is_numeric())
    };
    let unlisted = schema.fields().iter().map(|field| field.name()).filter(|&name| Some(name) != weight);
    let mut names = match (&strata, &continuous) {
        (_, Some(continuous)) => chain!(strata.iter().flatten(), continuous).cloned().collect_vec(),
        (Some(strata), None) => {
            chain!(strata, unlisted.filter(|n| is_numeric(n) && !strata.contains(n))).cloned().collect()
        }
        (None, None) => unlisted.cloned().collect(),
    };
    for name in &names {
        arguments.find_column("the result", name, schema)?;
    }
    if let Some(name) = names.iter().duplicates().next() {
        return Err(arguments.error(format!("{name} is in both columns and strata. Choose one")));
    }
    if names.is_empty() {
        return Err(arguments.misuse("there are no columns to squash"));
    }
    if chain!(&names, response).any(|name| name == WEIGHT) {
        let read = chain!(&names, response, weight).unique().cloned().collect_vec();
        let lists = [("columns", continuous.as_deref()), ("strata", strata.as_deref())];
        return Err(arguments.error(written.weight_clash(&table.sql, &read, lists)));
    }
    if let Some(response) = response.filter(|response| !names.contains(response)) {
        names.push(response.clone());
        if is_numeric(response) && options.method != Method::Likelihood(Family::Binomial) {
            continuous.iter_mut().for_each(|continuous| continuous.push(response.clone()));
        }
    }
    Roles::new(names.into_iter(), schema, continuous, strata.as_deref())
}

async fn run(request: Request, caller: Caller) -> Result<Rows> {
    let Request { source, roles, response, options, written } = request;
    let settings = caller.settings();
    if options.points.is_some_and(|points| points > settings.max_points) {
        return resources_err!(
            "squash: points cannot be more than {}, or raise synopsis.max_points",
            settings.max_points
        );
    }
    let schema = roles.schema(options.method.returns_real_rows());
    let source = source.select(&caller, by_name(roles.names())).await?;
    let (continuous, strata) = roles.settle(&caller, &source).await?;
    let squash = Squash { source, continuous, strata, response, options };
    written.check_order(&squash, settings.max_moments)?;
    let survey = written.check_strata(&caller, &squash, squash.survey(&caller).await?).await?;

    let sure = Need::of(&survey, &squash.options).sure;
    let columns = squash.solve(&caller, survey).await?.map_err(|error| match error {
        Error::TooLarge(message) => written.too_few_points(&message, squash.options.method, sure),
        other => from_numerics(other),
    })?;

    let columns: HashMap<_, _> = squash.names().zip(columns).collect();
    let in_order =
        schema.fields().iter().map(|field| cast(&columns[field.name().as_str()], field.data_type()));
    Ok(one_batch(in_order.try_collect()?))
}
