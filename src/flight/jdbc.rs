//! Parameter types through which Arrow's JDBC driver sends a value unchanged.
//!
//! The driver converts each value to the type that the server announced, without a check: 2.5 becomes the integer
//! 2, 300 wraps around in a byte, and a timestamp is written in milliseconds whatever the unit. So it is told a
//! wider type. A field's metadata, which the driver sends back, says what the value is to become again.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::columns::numbers::WHOLE_LIMIT;

const STANDS_FOR: &str = "synopsis.stands_for";
const INTEGER: &str = "integer";
const DECIMAL: &str = "decimal";

/// `parameters` are those of `plan`, with the types that the statement gives them.
pub(super) fn announce(parameters: &Schema, plan: &LogicalPlan) -> Result<Schema> {
    let converted = converted_parameters(plan)?;
    let widen = |field: &Field| {
        let target = converted.get(field.name());
        let (data_type, stands_for) = match target.and_then(Option::as_ref).unwrap_or(field.data_type()) {
            whole if whole.is_integer() && target.is_some() => (DataType::Int64, None),
            whole if whole.is_integer() => (DataType::Float64, Some(INTEGER)),
            real if real.is_floating() => (DataType::Float64, None),
            // The driver takes a decimal only at exactly the announced scale.
            DataType::Decimal128(digits, _) if u32::from(*digits) <= f64::DIGITS => {
                (DataType::Float64, Some(DECIMAL))
            }
            DataType::Timestamp(_, zone) => (DataType::Timestamp(TimeUnit::Millisecond, zone.clone()), None),
            DataType::Time32(_) | DataType::Time64(_) => (DataType::Time32(TimeUnit::Millisecond), None),
            DataType::Date64 => (DataType::Date32, None),
            text if text.is_string() => (DataType::Utf8, None),
            other => (other.clone(), None),
        };
        let metadata = stands_for.map(|kind| (STANDS_FOR.to_string(), kind.to_string()));
        Field::new(field.name(), data_type, true).with_metadata(HashMap::from_iter(metadata))
    };
    Ok(Schema::new(parameters.fields().iter().map(|field| widen(field)).collect::<Vec<_>>()))
}

/// The parameters that the statement itself converts: those that are cast, written to a column, or count rows.
/// Each comes with its type where DataFusion does not infer that.
fn converted_parameters(plan: &LogicalPlan) -> Result<HashMap<String, Option<DataType>>> {
    let mut names = HashMap::new();
    let mut note = |expr: &Expr, target: Option<&DataType>| {
        if let Expr::Placeholder(parameter) = expr.clone().unalias() {
            names.insert(parameter.id, target.cloned());
        }
    };
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::Limit(_) => {
                node.expressions().iter().for_each(|expr| note(expr, Some(&DataType::Int64)))
            }
            LogicalPlan::Values(_) => node.expressions().iter().for_each(|expr| note(expr, None)),
            LogicalPlan::Dml(write) if matches!(*write.input, LogicalPlan::Projection(_)) => {
                write.input.expressions().iter().for_each(|expr| note(expr, None));
            }
            _ => {}
        }
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::Cast(cast) = expr {
                    note(&cast.expr, Some(cast.field.data_type()));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(names)
}

/// A value as the client bound it.
pub(super) fn restore(value: ScalarValue, field: &Field) -> Result<ScalarValue> {
    let (ScalarValue::Float64(Some(number)), Some(kind)) = (&value, field.metadata().get(STANDS_FOR)) else {
        return Ok(value);
    };
    if number.abs() >= WHOLE_LIMIT {
        return plan_err!(
            "the parameter {} is 2^53 or more, so the JDBC driver may have rounded it. Write CAST(? AS BIGINT)",
            field.name()
        );
    }
    // A double prints as the shortest decimal that gives it back, which is the one that was bound.
    let text = number.to_string();
    match text.split_once('.').map(|(_, fraction)| fraction.len()) {
        None if kind == INTEGER && number.is_finite() => Ok(ScalarValue::Int64(Some(*number as i64))),
        scale @ (None | Some(..=20)) if kind == DECIMAL && number.is_finite() => {
            ScalarValue::from(text).cast_to(&DataType::Decimal128(38, scale.unwrap_or(0) as i8))
        }
        _ => Ok(value),
    }
}
