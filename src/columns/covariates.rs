//! A latent class model's covariates as numbers: one term for a number or a condition, and indicators for text.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Result, exec_err};
use itertools::Itertools;
use synopsis_numerics::nmf::classes::Covariate;

use super::numbers::value_type;

/// The most values of a covariate of text. Each has a coefficient for each class.
const MOST_LEVELS: usize = 100;

/// The covariate with these `values`, all of which must be known and finite.
pub(crate) fn describe(name: &str, values: &ArrayRef) -> Result<Covariate> {
    let quoted = quote_identifier(name);
    if values.logical_null_count() > 0 {
        return exec_err!(
            "the covariate {quoted} holds NULL, but only answers may be missing. Leave such rows out in a subquery: \
             (SELECT * FROM … WHERE {quoted} IS NOT NULL)"
        );
    }
    if !value_type(values.data_type()).is_string() {
        return match numbers(values)?.into_iter().find(|value| !value.is_finite()) {
            Some(value) => {
                exec_err!("the covariate {quoted} holds {value}. Leave such rows out in a subquery")
            }
            None => Ok(Covariate { name: name.into(), levels: None }),
        };
    }
    let texts = cast(values, &DataType::Utf8View)?;
    let levels = texts.as_string_view().iter().flatten().unique().take(MOST_LEVELS + 1).map(String::from);
    let levels = levels.sorted().collect_vec();
    if levels.len() > MOST_LEVELS {
        return exec_err!(
            "the covariate {quoted} has more than {MOST_LEVELS} values. Group them in a subquery"
        );
    }
    Ok(Covariate { name: name.into(), levels: Some(levels) })
}

/// A column for each of the covariate's terms. NULL and text that it does not know give NaN.
pub(crate) fn terms(covariate: &Covariate, values: &ArrayRef) -> Result<Vec<Vec<f64>>> {
    let Some(levels) = &covariate.levels else { return Ok(vec![numbers(values)?]) };
    let texts = cast(values, &DataType::Utf8View)?;
    let level = |text: Option<&str>| levels.binary_search_by_key(&text?, String::as_str).ok();
    let own = texts.as_string_view().iter().map(level).collect_vec();
    let indicator =
        |level| own.iter().map(|own| own.map_or(f64::NAN, |own| f64::from(own == level))).collect();
    Ok((1..levels.len()).map(indicator).collect())
}

fn numbers(values: &ArrayRef) -> Result<Vec<f64>> {
    let values = cast(values, &DataType::Float64)?;
    Ok(values.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect())
}
