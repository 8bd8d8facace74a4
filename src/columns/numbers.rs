//! Numeric columns: their units, and the check that no bad value goes unnoticed.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Column, DFSchema, Result, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
};
use serde::{Deserialize, Serialize};

/// The type of the values, seen through a dictionary.
pub(crate) fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}

/// `argument` names the list of `columns` in the error.
pub(crate) fn expect_numeric(argument: &str, columns: &[Column], schema: &DFSchema) -> Result<()> {
    for column in columns {
        let data_type = schema.qualified_field_from_column(column)?.1.data_type();
        if !value_type(data_type).is_numeric() {
            let column = quote_identifier(&column.name);
            return plan_err!(
                "{argument} must be numeric, but {column} is {data_type}. Convert it in a subquery: \
                 CAST({column} AS DOUBLE), which names the first value that is not a number"
            );
        }
    }
    Ok(())
}

/// The digits after a decimal's point; 0 for other types.
///
/// Sums are kept as `f64` in units of the last digit, so that sums of decimals are as exact as
/// sums of integers.
pub(crate) fn scale(data_type: &DataType) -> i32 {
    match value_type(data_type) {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => i32::from(*scale),
        _ => 0,
    }
}

/// The values as a column, with NULL for any that is not finite.
pub(crate) fn finite_numbers(values: impl IntoIterator<Item = f64>) -> ArrayRef {
    Arc::new(values.into_iter().map(|value| value.is_finite().then_some(value)).collect::<Float64Array>())
}

/// The type whose whole numbers have the same bits as this one's decimals.
pub(crate) fn without_point(data_type: &DataType) -> DataType {
    match *data_type {
        DataType::Decimal32(digits, _) => DataType::Decimal32(digits, 0),
        DataType::Decimal64(digits, _) => DataType::Decimal64(digits, 0),
        DataType::Decimal128(digits, _) => DataType::Decimal128(digits, 0),
        DataType::Decimal256(digits, _) => DataType::Decimal256(digits, 0),
        ref other => other.clone(),
    }
}

/// From here on, `f64` skips whole numbers.
pub(crate) const WHOLE_LIMIT: f64 = (1_u64 << 53) as f64;

/// The column as `DOUBLE`. The query fails, naming the value, at a NaN or an infinity.
pub(crate) fn checked_number(column: &Column) -> Expr {
    checked(column, Rule::Finite)
}

/// The column as `DOUBLE`. The query fails, naming the value, unless each is a valid weight.
pub(crate) fn checked_weight(column: &Column) -> Expr {
    checked(column, Rule::Weight)
}

fn checked(column: &Column, rule: Rule) -> Expr {
    Checked::udf(column.name.clone(), rule).call(vec![cast(Expr::Column(column.clone()), DataType::Float64)])
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Rule {
    Finite,
    Weight,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Checked {
    pub column: String,
    pub rule: Rule,
    signature: Signature,
}

impl Checked {
    pub fn udf(column: String, rule: Rule) -> ScalarUDF {
        Self { column, rule, signature: Signature::exact(vec![DataType::Float64], Volatility::Immutable) }
            .into()
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.rule {
            Rule::Finite => "checked_number",
            Rule::Weight => "checked_weight",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let array = args.args[0].to_array(args.number_rows)?;
        let values = array.as_primitive::<Float64Type>();
        let least = if self.rule == Rule::Weight { 0.0 } else { f64::MIN };
        let valid = |value: &f64| (least..=f64::MAX).contains(value);
        // The first test vectorizes, but also sees whatever lies under NULLs.
        let bad = match values.values().iter().fold(true, |all, value| all & valid(value)) {
            true => None,
            false => values.iter().flatten().find(|value| !valid(value)).map(|value| value.to_string()),
        };
        let column = &self.column;
        match (
            &self.rule,
            bad.or_else(|| (self.rule == Rule::Weight && values.null_count() > 0).then(|| "NULL".into())),
        ) {
            (_, None) => Ok(ColumnarValue::Array(Arc::clone(&array))),
            (Rule::Weight, Some(value)) => exec_err!(
                "the weight column {column} holds {value}, but weights must be finite, and not negative or \
                 NULL. Leave such rows out in a subquery"
            ),
            (Rule::Finite, Some(value)) => exec_err!(
                "column {column} holds {value}, but its values must be finite. Leave such rows out, or make \
                 the value NULL, in a subquery"
            ),
        }
    }
}
