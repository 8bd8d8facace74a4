//! Calls that would be too much work, or of no use. Each refusal ends with a call that works.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::common::utils::quote_identifier;
use datafusion::common::{
    DataFusionError, Result, exec_datafusion_err, exec_err, resources_datafusion_err, resources_err,
};
use datafusion::logical_expr::{LogicalPlanBuilder, cast, ident};
use futures::TryStreamExt;
use itertools::{Itertools, chain};
use synopsis_numerics::squash::{Basis, Method};

use super::written::{Written, list};
use crate::exec::PassContext;
use crate::squash::{Refusal, Squash};

/// The rows in which text is looked at. Misread numbers show at once.
const FIRST_ROWS: usize = 1000;
/// So few whole numbers, with nothing else among them, are text on purpose.
const MOST_CODES: usize = 20;
/// A suggested call asks for an exact match only if it has this many points for each moment, since its
/// categories and point masses will want some too.
const POINTS_PER_MOMENT: usize = 2;

type Changes = Vec<(&'static str, Option<String>)>;

/// What makes a call accept the closest match, which any number of points has.
fn closest_match(squash: &Squash) -> Changes {
    match squash.options.method {
        Method::Moments | Method::Likelihood(_) => vec![("exact", Some("false".into()))],
        Method::Subset | Method::EmpiricalLikelihood => {
            vec![("method", Some("'reweighted'".into())), ("exact", None)]
        }
        _ => vec![],
    }
}

pub(super) fn check_order(written: &Written, squash: &Squash, max_moments: usize) -> Result<()> {
    let (options, columns) = (&squash.options, squash.continuous.len());
    let highest = options.highest_order(columns, max_moments);
    if options.order <= highest {
        return Ok(());
    }
    let (order, size) = (options.order, options.basis.size(columns, options.order));
    let remedy = match highest {
        0 if options.basis == Basis::Lags && columns < 2 => "List at least two columns".to_string(),
        0 => "List fewer columns".to_string(),
        _ => {
            let mut changes = vec![("order", Some(highest.to_string())), ("moment_weights", None)];
            if options
                .points
                .is_some_and(|points| points < POINTS_PER_MOMENT * options.basis.size(columns, highest))
            {
                changes.extend(closest_match(squash));
            }
            format!("This works: {}", written.with(&changes))
        }
    };
    if size > max_moments {
        return resources_err!(
            "squash: {columns} columns have {size} moments up to order {order}, and synopsis.max_moments \
             is {max_moments}. {remedy}"
        );
    }
    let subject = if options.basis == Basis::Lags { "lag between these columns" } else { "order" };
    exec_err!("squash: the highest {subject} is {highest}, not {order}. {remedy}")
}

/// A CSV column with decimal commas or an `NA` is read as text, and would be categorical by default.
pub(super) async fn check_text_strata(
    written: &Written,
    context: &PassContext,
    squash: &Squash,
) -> Result<()> {
    let texts = squash.undecided.iter().filter(|name| squash.source.is_text(name)).collect_vec();
    if texts.is_empty() || !written.has_default_strata() {
        return Ok(());
    }
    let columns = texts.iter().map(|&name| cast(ident(name), DataType::Utf8).alias(name));
    let first_rows = LogicalPlanBuilder::from(squash.source.plan.clone()).limit(0, Some(FIRST_ROWS))?;
    let batches: Vec<_> = context.run(&first_rows.project(columns)?.build()?).await?.try_collect().await?;
    for (column, name) in texts.iter().enumerate() {
        let values = batches.iter().flat_map(|batch| batch.column(column).as_string::<i32>()).flatten();
        if let Some(odd) = misread_numbers(&values.unique().collect_vec()) {
            let say_so = match squash.factors.is_empty() {
                true => ("strata", Some(list(&squash.undecided))),
                false => ("factors", Some(list(chain!(&squash.factors, [*name])))),
            };
            let name = quote_identifier(name);
            return exec_err!(
                "squash: {name} holds numbers, but is text because of values such as {odd:?}. Convert it in a \
                 subquery, after checking whether a comma in it is a decimal mark or separates thousands. \
                 If they are categories, say so: {}",
                written.with(&[say_so])
            );
        }
    }
    Ok(())
}

/// The error for a refusal. `from` is the call's table in SQL.
pub(super) fn explain(refusal: Refusal, written: &Written, from: &str, squash: &Squash) -> DataFusionError {
    let strata_as_factors = || {
        let factors = list(chain!(&squash.strata, &squash.factors));
        vec![("strata", Some("[]".to_string())), ("factors", Some(factors))]
    };
    match refusal {
        Refusal::TooManyValues(names) => {
            let kept = |columns: &[String]| {
                columns.iter().filter(|name| !names.contains(name)).cloned().collect_vec()
            };
            let mut changes = vec![];
            for (option, columns) in [("strata", &squash.strata), ("factors", &squash.factors)] {
                changes.extend(written.get(option).map(|_| (option, Some(list(&kept(columns))))));
            }
            if written.has_default_strata() {
                let schema = squash.source.plan.schema();
                let all = schema
                    .fields()
                    .iter()
                    .map(|field| field.name())
                    .filter(|n| !squash.own_functions.contains(n));
                let items = kept(&all.cloned().collect_vec());
                let items = items.iter().map(|name| quote_identifier(name).to_string());
                changes.push(("table", Some(written.subquery(from, items))));
            }
            resources_datafusion_err!(
                "squash: a small table cannot keep the many values of {}. Make them coarser or numeric in a \
                 subquery, or leave them out: {}",
                names.iter().map(|name| quote_identifier(name)).join(", "),
                written.with(&changes)
            )
        }
        Refusal::TooManyStrata { most } => resources_datafusion_err!(
            "squash: there are more than {most} strata, which is too many for the points or for \
             synopsis.max_strata. Factors are not crossed: {}",
            written.with(&[strata_as_factors(), closest_match(squash)].concat())
        ),
        Refusal::TooManySums { sums, most } => resources_datafusion_err!(
            "squash: the moments and the categories make {sums} sums to match, and synopsis.max_moments allows \
             {most}. This matches the commonest: {}",
            written.with(&closest_match(squash))
        ),
        Refusal::HardlySmaller { points, rows, suggested } => resources_datafusion_err!(
            "squash: an exact match would take about {points} points for {rows} rows. Use a lower order or fewer \
             columns, or accept the closest match: {}",
            written.with(&[vec![("points", Some(suggested.to_string()))], closest_match(squash)].concat())
        ),
        Refusal::TooFewPoints { points, enough, masses } => {
            let masses = match masses.is_empty() {
                true => String::new(),
                false => format!(
                    ", with the point masses of {}",
                    masses.iter().map(|n| quote_identifier(n)).join(", ")
                ),
            };
            let more = match squash.options.method {
                // No number of points is sure to work for it.
                Method::EmpiricalLikelihood => "more points".to_string(),
                _ => format!("points => {enough}"),
            };
            exec_datafusion_err!(
                "squash: {points} points are too few to match this table at order {}{masses}. Use {more}, or \
                 accept the closest match: {}",
                squash.options.order,
                written.with(&closest_match(squash))
            )
        }
    }
}

/// If most of a text column's distinct values are numbers, the one that best shows why it is text.
fn misread_numbers<'a>(values: &[&'a str]) -> Option<&'a str> {
    let is_numeral = |value: &&&str| {
        let digits = value.replace([',', '.', ' ', '\u{a0}', '\'', '%', '$', '€', '£'], "");
        digits.contains(|c: char| c.is_ascii_digit()) && digits.parse::<f64>().is_ok()
    };
    let numerals = values.iter().filter(is_numeral).count();
    let are_codes = values.len() <= MOST_CODES && values.iter().all(|value| value.parse::<u32>().is_ok());
    let odd = values.iter().find(|value| value.parse::<f64>().is_err()).or(values.first());
    odd.copied().filter(|_| numerals > 2 && 2 * numerals > values.len() && !are_codes)
}
