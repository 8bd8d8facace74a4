//! Calls that would be too much work, or of no use. Each refusal ends with a call that works.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::common::utils::quote_identifier;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, resources_err};
use datafusion::logical_expr::{LogicalPlanBuilder, cast, ident};
use futures::TryStreamExt;
use itertools::Itertools;
use synopsis_numerics::squash::{Basis, Method, Need, Options, Survey};

use super::written::{Written, list};
use crate::exec::PassContext;
use crate::squash::Squash;

/// Below this many rows or strata, a table that hardly shrinks is no sign of a mistake.
const LARGE_TABLE: usize = 1000;
const MANY_STRATA: usize = 100;
/// So few whole numbers, with nothing else among them, are text on purpose.
const MOST_CODES: usize = 20;
/// The most strata that a suggested call has.
const SUGGESTED_STRATA: usize = 5000;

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
            format!("This works: {}", written.with(&[("order", Some(highest.to_string())), ("points", None)]))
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

/// A CSV column with decimal commas or an `NA` is read as text, and would be a stratum by default.
pub(super) async fn check_text_strata(
    written: &Written,
    context: &PassContext,
    squash: &Squash,
) -> Result<()> {
    let texts = squash.strata.iter().filter(|name| squash.source.is_text(name)).collect_vec();
    if texts.is_empty() || !written.has_default_strata() {
        return Ok(());
    }
    let columns = texts.iter().map(|&name| cast(ident(name), DataType::Utf8).alias(name));
    let first_rows = LogicalPlanBuilder::from(squash.source.plan.clone()).limit(0, Some(LARGE_TABLE))?;
    let batches: Vec<_> = context.run(&first_rows.project(columns)?.build()?).await?.try_collect().await?;
    for (column, name) in texts.iter().enumerate() {
        let values = batches.iter().flat_map(|batch| batch.column(column).as_string::<i32>()).flatten();
        if let Some(odd) = misread_numbers(&values.unique().collect_vec()) {
            let name = quote_identifier(name);
            return exec_err!(
                "squash: {name} holds numbers, but is text because of values such as {odd:?}. Convert it in a \
                 subquery: TRY_CAST(replace({name}, ',', '.') AS DOUBLE) reads decimal commas, and makes NA a \
                 NULL. If they are categories, say so: {}",
                written.with(&[("strata", Some(list(&squash.strata)))])
            );
        }
    }
    Ok(())
}

/// Passes on a `survey` that is worth solving.
pub(super) async fn check_strata(
    written: &Written,
    context: &PassContext,
    squash: &Squash,
    survey: Option<Survey>,
) -> Result<Survey> {
    let (settings, options) = (context.settings(), &squash.options);
    let (mut room, problem) = match survey {
        None => (
            settings.max_points,
            format!("there are more than {} strata (synopsis.max_strata)", settings.max_strata),
        ),
        Some(survey) => {
            let (rows, strata, need) =
                (survey.rows() as usize, survey.keys().len(), Need::of(&survey, options));
            let by_default = written.has_default_strata();
            let problem = if need.sure > settings.max_points {
                format!("{strata} strata may need {} points, more than synopsis.max_points", need.sure)
            } else if by_default && rows >= LARGE_TABLE && strata > MANY_STRATA && 2 * need.usual > rows {
                format!("{strata} strata would leave about {} of the {rows} rows", need.usual)
            } else {
                return Ok(survey);
            };
            (settings.max_points.min(rows / 4), problem)
        }
    };

    // The product of the columns' numbers of values, NULL included, bounds the strata whatever the data.
    room /= Need::of_region(options, usize::MAX, squash.continuous.len()).sure.max(1);
    room = room.min(SUGGESTED_STRATA).min(settings.max_strata);
    let counts = squash.source.variety(context, &squash.strata, room).await?;
    let (mut kept, mut dropped) = (vec![], vec![]);
    for (count, name) in counts.into_iter().zip(&squash.strata).sorted() {
        if count < room || Some(name) == squash.response.as_ref() {
            room /= count + 1;
            kept.push(name);
        } else {
            dropped.push(quote_identifier(name));
        }
    }
    if dropped.is_empty() {
        return resources_err!(
            "squash: {problem}, because each pattern of NULLs in the continuous columns is a stratum. \
             Fill them with coalesce in a subquery, or list fewer columns"
        );
    }
    let changes =
        [("columns", Some(list(&squash.continuous))), ("strata", Some(list(kept))), ("points", None)];
    resources_err!(
        "squash: {problem}, because of the many values of {}. Make them coarser or numeric in a subquery, \
         or leave them out: {}",
        dropped.join(", "),
        written.with(&changes)
    )
}

pub(super) fn too_few_points(
    written: &Written,
    options: &Options,
    strata: usize,
    sure: usize,
) -> DataFusionError {
    let mut changes = vec![("points", Some(sure.to_string()))];
    if options.method == Method::EmpiricalLikelihood {
        // No number of points is sure to work for it.
        changes.push(("method", Some("'subset'".to_string())));
    }
    let (points, order) = (options.points.unwrap_or_default(), options.order);
    let subject = if strata == 1 { "one stratum".to_string() } else { format!("{strata} strata") };
    let closest = !options.method.returns_real_rows() && points >= strata;
    exec_datafusion_err!(
        "squash: {points} points are too few for {subject} at order {order}{}. This works: {}",
        if closest { ", unless exact => false accepts the closest match" } else { "" },
        written.with(&changes)
    )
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
