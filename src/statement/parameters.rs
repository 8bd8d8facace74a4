//! The parameters of prepared statements: `$1`, `$2` or, as JDBC writes them, `?`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, Statement, cast};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub(crate) type Row = Vec<ScalarValue>;

/// Turns each `?` into the next `$n`, which is all that DataFusion knows.
pub(crate) fn number_question_marks(tokens: &mut [TokenWithSpan]) -> Result<()> {
    let mut placeholders: Vec<_> = tokens
        .iter_mut()
        .filter_map(|token| match &mut token.token {
            Token::Placeholder(name) => Some(name),
            _ => None,
        })
        .collect();
    let marks = placeholders.iter().filter(|name| name.as_str() == "?").count();
    if marks > 0 && marks < placeholders.len() {
        return plan_err!("the statement mixes ? with numbered parameters. Use one kind");
    }
    for (index, name) in placeholders[..marks].iter_mut().enumerate() {
        **name = format!("${}", index + 1);
    }
    Ok(())
}

/// Each parameter's type, where the statement shows it.
pub(crate) fn types(plan: &LogicalPlan) -> Result<Vec<Option<DataType>>> {
    // The parameters of a PREPARE are filled by its EXECUTE.
    if matches!(plan, LogicalPlan::Statement(Statement::Prepare(_))) {
        return Ok(vec![]);
    }
    let types = plan.get_parameter_types()?;
    let type_of = |n| match types.get(&format!("${n}")) {
        Some(data_type) => Ok(data_type.clone()),
        None => plan_err!("${n} is missing. Number the statement's parameters from $1 to ${}", types.len()),
    };
    (1..=types.len()).map(type_of).collect()
}

/// Values keep their own types, as literals would: 2.5 is not cut to 2 beside an integer column.
pub(crate) fn bind(plan: LogicalPlan, values: Row) -> Result<LogicalPlan> {
    let types = types(&plan)?;
    if values.len() != types.len() {
        return plan_err!("the statement has {} parameters, but {} are bound", types.len(), values.len());
    }
    if values.is_empty() {
        return Ok(plan);
    }
    let typed = |(value, data_type): (ScalarValue, Option<DataType>)| match data_type {
        Some(data_type) if value.is_null() => ScalarValue::try_new_null(&data_type),
        _ => Ok(value),
    };
    let values = values.into_iter().zip(types).map(typed).collect::<Result<Row>>()?;
    match plan {
        LogicalPlan::Dml(mut write) => {
            keep_column_types(Arc::make_mut(&mut write.input));
            LogicalPlan::Dml(write).with_param_values(values)
        }
        _ => plan.with_param_values(values),
    }
}

/// The planner assumes that a parameter has the type of the column that it is written to, and a `MemTable`
/// stores what it gets. So each written value is cast to its column's type.
fn keep_column_types(rows: &mut LogicalPlan) {
    let cast_all = |row: &mut [Expr], schema: &DFSchema| {
        for (expr, field) in
            row.iter_mut().zip(schema.fields()).filter(|(_, field)| !field.data_type().is_null())
        {
            *expr = cast(std::mem::take(expr).unalias(), field.data_type().clone());
        }
    };
    if let LogicalPlan::Projection(projection) = rows {
        cast_all(&mut projection.expr, &projection.schema);
        for (expr, field) in projection.expr.iter_mut().zip(projection.schema.fields()) {
            *expr = std::mem::take(expr).alias(field.name());
        }
        if let LogicalPlan::Values(values) = Arc::make_mut(&mut projection.input) {
            values.values.iter_mut().for_each(|row| cast_all(row, &values.schema));
        }
    }
}
