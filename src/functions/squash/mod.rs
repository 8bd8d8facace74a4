//! `squash(table, order)`: far fewer rows, with weights, that have the table's moments.

mod refusals;
mod roles;
mod written;

use std::collections::HashMap;

use arrow::compute::cast;
use datafusion::common::{Result, plan_err, resources_err};
use datafusion::dataframe::DataFrame;
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use itertools::{Itertools, chain};
use synopsis_numerics::DEFAULT_SEED;
use synopsis_numerics::glm::Family;
use synopsis_numerics::squash::{Basis, Method, Need, Options, Regions, Transform};

use super::framework::call::{Rows, one_batch};
use super::framework::tables::Table;
use super::framework::{Arguments, Call, Function};
use crate::exec::PassContext;
use crate::rows::{Source, by_name};
use crate::squash::Squash;
pub(super) use roles::Roles;
use written::{Written, list};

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
    let table = arguments.required("table", Arguments::rows)?;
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
    let roles = Roles::of_call(&columns, &written, &table, &options)?;
    let schema = roles.schema(options.method.returns_real_rows());
    let source = Source::new(table.plan, columns.weight);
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

async fn run(request: Request, context: PassContext) -> Result<Rows> {
    let Request { source, roles, response, options, written } = request;
    let settings = context.settings();
    if options.points.is_some_and(|points| points > settings.max_points) {
        return resources_err!(
            "squash: points cannot be more than {}, or raise synopsis.max_points",
            settings.max_points
        );
    }
    let schema = roles.schema(options.method.returns_real_rows());
    let source = source.select(&context, by_name(roles.names())).await?;
    let (continuous, strata) = roles.settle(&context, &source).await?;
    let squash = Squash { source, continuous, strata, response, options };
    refusals::check_text_strata(&written, &context, &squash).await?;
    refusals::check_order(&written, &squash, settings.max_moments)?;
    let survey = refusals::check_strata(&written, &context, &squash, squash.survey(&context).await?).await?;

    let (strata, sure) = (survey.keys().len(), Need::of(&survey, &squash.options).sure);
    let Some(columns) = squash.solve(&context, survey.into()).await? else {
        return Err(refusals::too_few_points(&written, &squash.options, strata, sure));
    };

    let columns: HashMap<_, _> = squash.names().zip(columns).collect();
    let in_order =
        schema.fields().iter().map(|field| cast(&columns[field.name().as_str()], field.data_type()));
    Ok(one_batch(in_order.try_collect()?))
}
