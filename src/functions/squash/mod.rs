//! `squash(table, order)`: far fewer rows, with weights, that have the table's moments.

mod options;
mod refusals;
mod roles;
mod written;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{DFSchema, Result, plan_err, resources_err};
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use futures::{StreamExt, stream};
use itertools::{Itertools, chain};
use synopsis_numerics::squash::{Method, Options};

use super::framework::call::Rows;
use super::framework::predictors::is_number;
use super::framework::tables::Table;
use super::framework::{Arguments, Call, Function};
use crate::exec::PassContext;
use crate::rows::Source;
use crate::squash::{RegressionColumns, Squash};
pub(super) use roles::Roles;
pub use roles::SquashColumns;
use written::{POSITIONAL, Written, list};

pub(super) const FUNCTION: Function = Function {
    name: "squash",
    example: "squash(flights, 3, columns => [delay, distance, hour], points => 3000)",
    positional: POSITIONAL,
    options: &[
        "columns",
        "strata",
        "factors",
        "points",
        "method",
        "exact",
        "regions",
        "threshold",
        "basis",
        "moment_weights",
        "transform",
        "response",
        "predictors",
        "family",
        "weight",
        "seed",
    ],
    plan,
};

#[derive(Clone)]
struct Request {
    table: Source,
    /// The table in SQL.
    from: String,
    columns: SquashColumns,
    roles: Roles,
    options: Options,
    written: Written,
}

/// `squash` without SQL. The work is done each time the result is executed.
pub fn squash(table: DataFrame, columns: SquashColumns, options: Options) -> Result<DataFrame> {
    let (state, plan) = table.into_parts();
    let table =
        Table { plan: TypeCoercion::new().analyze(plan, state.config_options())?, sql: "frame".to_string() };
    let factors = Some(columns.factors.clone()).filter(|factors| !factors.is_empty());
    let lists = [("columns", &columns.continuous), ("strata", &columns.strata), ("factors", &factors)];
    let lists = lists.into_iter().filter_map(|(option, names)| Some((option, list(names.as_ref()?))));
    let points = options.points.map(|points| ("points", points.to_string()));
    let written = Written(
        chain!([("table", table.sql.clone()), ("order", options.order.to_string())], lists, points).collect(),
    );
    Ok(DataFrame::new(state, call(table, columns, options, written)?.into_scan(FUNCTION.name)?))
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let written = Written(arguments.as_written());
    let table = arguments.required("table", Arguments::rows)?;
    let schema = table.schema();
    let basis = match arguments.has_list("basis") {
        true => {
            arguments.each("basis", |a, name| Ok(a.numeric_variable(name, schema)?.map(|(_, expr)| expr)))?
        }
        false => None,
    };
    let options = options::read(arguments)?;
    if basis.is_some() && !options.method.matches_sums() {
        return Err(arguments.error("basis has no effect with the other arguments. Leave it out"));
    }
    let mut names = |option| -> Result<Option<Vec<String>>> {
        Ok(arguments.columns(option, schema)?.map(|list| list.into_iter().map(|c| c.name).collect()))
    };
    let mut columns = SquashColumns {
        strata: names("strata")?,
        factors: names("factors")?.unwrap_or_default(),
        continuous: arguments.continuous(schema)?,
        basis: basis.unwrap_or_default(),
        weight: arguments.weight(schema)?.map(|column| column.name),
        ..SquashColumns::default()
    };
    if let Method::Likelihood(_) = options.method {
        columns.response = Some(arguments.required("response", |a, name| a.column(name, schema))?.name);
        columns.predictors = arguments.each("predictors", |a, name| predictor(a, name, schema))?;
    }
    call(table, columns, options, written).map_err(|error| arguments.error(error.message()))
}

fn predictor(arguments: &mut Arguments, name: &str, schema: &DFSchema) -> Result<Option<Expr>> {
    let Some(written) = arguments.take(name) else { return Ok(None) };
    let predictor = arguments.predictor(name, written, schema)?;
    if predictor.is_factor && is_number(&predictor.expr.get_type(schema)?) {
        return Err(
            arguments.error(format!("in place of {written}, list its column in strata or factors too"))
        );
    }
    Ok(Some(predictor.expr))
}

fn call(table: Table, mut columns: SquashColumns, options: Options, written: Written) -> Result<Call> {
    options::check(&options, &columns)?;
    for expr in chain!(&mut columns.basis, columns.predictors.iter_mut().flatten()) {
        *expr = unnormalize_col(expr.clone());
    }
    let computed = columns.predictors.iter().flatten().filter(|expr| expr.try_as_col().is_none());
    for expr in chain!(&columns.basis, computed) {
        let data_type = expr.get_type(table.schema())?;
        if !is_number(&data_type) {
            return plan_err!("{} must be a number or a condition, but is {data_type}", expr.human_display());
        }
    }
    let roles = Roles::of_call(&columns, &written, &table, &options)?;
    let schema = roles.schema(options.method.returns_real_rows());
    let (from, table) = (table.sql, Source::new(table.plan, columns.weight.clone()));
    Ok(Call::new(schema, Request { table, from, columns, roles, options, written }, run))
}

impl Request {
    /// Reads as much of the table as it takes to tell the columns' roles.
    async fn settle(&self, context: &PassContext) -> Result<Squash> {
        let Self { table, columns, roles, options, .. } = self;
        let mut selected = roles.values();
        let mut own_functions = vec![];
        let mut name_of = |expr: &Expr| {
            let mut name = expr.human_display().to_string();
            while selected.iter().any(|(taken, _)| *taken == name) {
                name.push(' ');
            }
            selected.push((name.clone(), expr.clone()));
            own_functions.push(name.clone());
            name
        };
        columns.basis.iter().for_each(|expr| drop(name_of(expr)));
        let predictor =
            |expr: &Expr| expr.try_as_col().map_or_else(|| name_of(expr), |column| column.name.clone());
        let predictors = columns.predictors.as_ref().map(|list| list.iter().map(predictor).collect());

        let source = table.select(context, selected).await?;
        let (continuous, categorical) = roles.settle(context, &source).await?;
        let is_stratum = |name: &String| {
            !columns.factors.contains(name)
                && chain!(columns.strata.iter().flatten(), &columns.response).contains(name)
        };
        let (strata, others): (Vec<_>, Vec<_>) = categorical.into_iter().partition(is_stratum);
        let (factors, undecided) = others.into_iter().partition(|name| columns.factors.contains(name));
        let regression = columns.response.clone().map(|response| RegressionColumns { response, predictors });
        Ok(Squash {
            source,
            continuous,
            own_functions,
            strata,
            factors,
            undecided,
            regression,
            options: options.clone(),
        })
    }
}

async fn run(request: Request, context: PassContext) -> Result<Rows> {
    let (settings, Request { options, written, .. }) = (context.settings(), &request);
    if options.points.is_some_and(|points| points > settings.max_points) {
        return resources_err!(
            "squash: points cannot be more than {}, or raise synopsis.max_points",
            settings.max_points
        );
    }
    let squash = request.settle(&context).await?;
    refusals::check_text_strata(written, &context, &squash).await?;
    refusals::check_order(written, &squash, settings.max_moments)?;
    match crate::squash::run(&squash, &context).await? {
        Ok(points) => Ok(in_batches(points, request.roles.schema(options.method.returns_real_rows()))),
        Err(refusal) => Err(refusals::explain(refusal, written, &request.from, &squash)),
    }
}

/// The columns of `points` in the order and the types of `schema`. A batch has no more rows than the
/// narrowest dictionary has keys.
fn in_batches(points: RecordBatch, schema: Schema) -> Rows {
    let keys = schema.fields().iter().filter_map(|field| match field.data_type() {
        DataType::Dictionary(key, _) => {
            key.primitive_width().map(|bytes| (1_usize << (8 * bytes.min(4) - 1)) - 1)
        }
        _ => None,
    });
    let (rows, most) = (points.num_rows(), keys.min().unwrap_or(usize::MAX));
    let batch = move |start: usize| {
        let part = points.slice(start, most.min(rows - start));
        let column = |name: &str| Result::<_>::Ok(part.column(part.schema().index_of(name)?));
        schema.fields().iter().map(|field| Ok(cast(column(field.name())?, field.data_type())?)).collect()
    };
    stream::iter((0..rows).step_by(most).map(batch)).boxed()
}
