//! `squash(table, order)`: far fewer rows, with weights, that have the table's moments.

mod refusals;
mod roles;

use std::collections::HashMap;

use arrow::compute::cast;
use datafusion::common::{Column, Result, plan_err, resources_err};
use datafusion::dataframe::DataFrame;
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use itertools::{Itertools, chain};
use synopsis_numerics::DEFAULT_SEED;
use synopsis_numerics::glm::Family;
use synopsis_numerics::squash::{Basis, Method, Need, Options, Regions, Transform};

use super::call::{Rows, one_batch};
use super::glm_fit::is_number;
use super::tables::Table;
use super::{Arguments, Call, Function};
use crate::numbers::{expect_numeric, value_type};
use crate::session::Caller;
use crate::squash::{Source, Squash, WEIGHT, by_name};
use refusals::{Written, list};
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

/// The columns of a table to squash. Names are exact, and the defaults are those of `squash` in SQL.
#[derive(Debug, Clone, Default)]
pub struct SquashColumns {
    /// The columns whose moments are matched.
    pub continuous: Option<Vec<String>>,
    /// The categorical columns.
    pub strata: Option<Vec<String>>,
    /// The number of rows that each row stands for.
    pub weight: Option<String>,
    /// What the likelihood method's regression predicts.
    pub response: Option<String>,
}

/// `squash` without SQL. The work is done each time the result is executed.
pub fn squash(table: DataFrame, columns: SquashColumns, options: Options) -> Result<DataFrame> {
    let (state, plan) = table.into_parts();
    let table =
        Table { plan: TypeCoercion::new().analyze(plan, state.config_options())?, sql: "frame".to_string() };
    let lists = [("columns", &columns.continuous), ("strata", &columns.strata)];
    let lists = lists.into_iter().filter_map(|(option, names)| Some((option, list(names.as_ref()?))));
    let written = Written(
        chain!([("table", table.sql.clone()), ("order", options.order.to_string())], lists).collect(),
    );
    Ok(DataFrame::new(state, call(table, columns, options, written)?.into_scan(FUNCTION.name)?))
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let written = Written(arguments.as_written());
    let table = arguments.required("table", Arguments::table)?;
    let (options, schema) = (options(arguments)?, table.schema());
    let columns = SquashColumns {
        continuous: arguments.continuous(schema)?,
        strata: arguments.columns("strata", schema)?.map(|list| list.into_iter().map(|c| c.name).collect()),
        weight: arguments.weight(schema)?.map(|column| column.name),
        response: match options.method {
            Method::Likelihood(_) => {
                Some(arguments.required("response", |a, name| a.column(name, schema))?.name)
            }
            _ => None,
        },
    };
    call(table, columns, options, written).map_err(|error| arguments.error(error.message()))
}

fn call(table: Table, columns: SquashColumns, options: Options, written: Written) -> Result<Call> {
    if options.order == 0 || options.points == Some(0) {
        return plan_err!("order and points must be at least 1");
    }
    if matches!(options.method, Method::Likelihood(_)) != columns.response.is_some() {
        return plan_err!("a response goes with the likelihood method, and only with that");
    }
    let roles = roles(&columns, &written, &table, &options)?;
    let schema = roles.schema(options.method.returns_real_rows());
    let source = Source { plan: table.plan, weight: columns.weight };
    Ok(Call::new(schema, Request { source, roles, response: columns.response, options, written }, run))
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

fn roles(columns: &SquashColumns, written: &Written, table: &Table, options: &Options) -> Result<Roles> {
    let schema = table.schema();
    let (mut continuous, strata) = (columns.continuous.clone(), &columns.strata);
    let (weight, response) = (columns.weight.as_ref(), columns.response.as_ref());
    let not_boolean =
        |name: &&String| schema.fields().find(name).is_none_or(|(_, field)| !is_number(field.data_type()));
    let numbers = chain!(continuous.iter().flatten(), weight, response.filter(not_boolean));
    expect_numeric("columns, weight and response", &numbers.map(Column::from_name).collect_vec(), schema)?;
    let is_numeric = |name: &String| {
        schema.fields().find(name).is_some_and(|(_, f)| value_type(f.data_type()).is_numeric())
    };
    let unlisted = schema.fields().iter().map(|field| field.name()).filter(|&name| Some(name) != weight);
    let mut names = match (strata, &continuous) {
        (_, Some(continuous)) => chain!(strata.iter().flatten(), continuous).cloned().collect_vec(),
        (Some(strata), None) => {
            chain!(strata, unlisted.filter(|n| is_numeric(n) && !strata.contains(n))).cloned().collect()
        }
        (None, None) => unlisted.cloned().collect(),
    };
    if let Some(name) =
        names.iter().find(|name| schema.qualified_fields_with_unqualified_name(name).len() > 1)
    {
        return plan_err!("several columns are called {name}. Rename all but one with AS");
    }
    if let Some(name) = names.iter().duplicates().next() {
        return plan_err!("{name} is in both columns and strata. Choose one");
    }
    if names.is_empty() {
        return plan_err!("there are no columns to squash. List some in columns");
    }
    if chain!(&names, response).any(|name| name == WEIGHT) {
        let read = chain!(&names, response, weight).unique().cloned().collect_vec();
        let lists = [("columns", continuous.as_deref()), ("strata", strata.as_deref())];
        return plan_err!("{}", written.weight_clash(&table.sql, &read, lists));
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
    written.check_text_strata(&caller, &squash).await?;
    written.check_order(&squash, settings.max_moments)?;
    let survey = written.check_strata(&caller, &squash, squash.survey(&caller).await?).await?;

    let (strata, sure) = (survey.keys().len(), Need::of(&survey, &squash.options).sure);
    let Some(columns) = squash.solve(&caller, survey).await? else {
        return Err(written.too_few_points(&squash.options, strata, sure));
    };

    let columns: HashMap<_, _> = squash.names().zip(columns).collect();
    let in_order =
        schema.fields().iter().map(|field| cast(&columns[field.name().as_str()], field.data_type()));
    Ok(one_batch(in_order.try_collect()?))
}
