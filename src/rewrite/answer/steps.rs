//! Finds the step functions of an ordered dimension through which an expression depends on it.
//!
//! A step function only rises or only falls, so where it has one value at both ends of a bin it has that value all
//! through. If all of an expression's are so, the expression is constant on the bin.
//!
//! | Expression | Its steps |
//! |---|---|
//! | `date_trunc('week', t)` | itself |
//! | `x BETWEEN 5 AND 9 OR x = 20` | `x >= 5`, `x <= 9`, `x < 20`, `x <= 20` |
//! | `extract(dow FROM t) IN (0, 6)` | `date_trunc('day', t)` |
//! | `x % 7` | `x` |

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::datetime::expr_fn::date_trunc;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Between, BinaryExpr, Expr, ExprSchemable, Operator, lit};

use crate::ordered::keys::is_ordered;

pub(super) fn steps<'a>(exprs: impl Iterator<Item = &'a Expr>, schema: &DFSchema) -> Result<Vec<Expr>> {
    let mut steps = vec![];
    for expr in exprs {
        expr.apply(|part| {
            let Some(own) = own_steps(part, schema) else { return Ok(TreeNodeRecursion::Continue) };
            for step in own {
                if !steps.contains(&step) {
                    steps.push(step);
                }
            }
            Ok(TreeNodeRecursion::Jump)
        })?;
    }
    Ok(steps)
}

/// `None` if the steps are those of the expression's operands.
fn own_steps(expr: &Expr, schema: &DFSchema) -> Option<Vec<Expr>> {
    let monotone = |operand: &Expr| is_monotone(operand).then(|| operand.clone());
    let constant = |operand: &Expr| (!operand.any_column_refs()).then(|| operand.clone());
    let equals = |value: Expr, constant: Expr| [value.clone().lt(constant.clone()), value.lt_eq(constant)];
    Some(match expr {
        _ if !expr.any_column_refs() => vec![],
        _ if is_monotone(expr) => vec![expr.clone()],
        Expr::IsNull(value) | Expr::IsNotNull(value) => monotone(value).map(|_| vec![])?,
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            use Operator::{Eq, IsDistinctFrom, IsNotDistinctFrom, NotEq};
            let (value, other) = if left.any_column_refs() { (left, right) } else { (right, left) };
            [Eq, NotEq, IsDistinctFrom, IsNotDistinctFrom].contains(op).then_some(())?;
            equals(monotone(value)?, constant(other)?).into()
        }
        Expr::Between(Between { expr, low, high, .. }) => {
            vec![monotone(expr)?.gt_eq(constant(low)?), monotone(expr)?.lt_eq(constant(high)?)]
        }
        Expr::InList(list) => {
            let each = list.list.iter().map(|item| Some(equals(monotone(&list.expr)?, constant(item)?)));
            each.collect::<Option<Vec<_>>>()?.concat()
        }
        Expr::ScalarFunction(call) => {
            let (time, grain) = match (call.name(), call.args.as_slice()) {
                ("date_part", [part, time]) => (time, grain_of_part(&text(part)?)?),
                ("to_char", [time, format]) => (time, grain_of_format(&text(format)?)?),
                _ => return None,
            };
            let is_timestamp = matches!(time.get_type(schema).ok()?, DataType::Timestamp(..));
            vec![if is_timestamp { date_trunc(lit(grain), monotone(time)?) } else { monotone(time)? }]
        }
        _ => return None,
    })
}

fn text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Cast(cast) => text(&cast.expr),
        _ => Some(expr.as_literal()?.try_as_str()??.to_string()),
    }
}

/// The longest periods within which a part of a date is constant.
fn grain_of_part(part: &str) -> Option<&'static str> {
    Some(match part.trim_matches('\'').to_lowercase().trim_end_matches('s') {
        "year" => "year",
        "quarter" => "quarter",
        "month" => "month",
        "week" => "week",
        "day" | "dow" | "isodow" | "doy" => "day",
        "hour" => "hour",
        "minute" => "minute",
        _ => return None,
    })
}

fn grain_of_format(format: &str) -> Option<&'static str> {
    let fields =
        format.split('%').skip(1).map(|field| field.trim_start_matches(['-', '_', '0']).chars().next());
    let grains = [("YymbBh", "month"), ("deaAwujDFUWVG", "day"), ("HkIlpP", "hour"), ("MR", "minute")];
    let rank = |field: Option<char>| {
        grains.iter().position(|(letters, _)| field.is_some_and(|field| letters.contains(field)))
    };
    Some(grains[fields.map(rank).collect::<Option<Vec<_>>>()?.into_iter().max()?].1)
}

/// Goes by the functions' names, and so trusts a host not to give them to functions that do something else.
fn is_monotone(expr: &Expr) -> bool {
    let is_constant = |operand: &Expr| !operand.any_column_refs();
    // A month after 30 January is later in the day than a month after 31 January may be.
    let has_months = |operand: &Expr| {
        let has = |part: &Expr| match part.as_literal() {
            Some(ScalarValue::IntervalMonthDayNano(Some(interval))) => interval.months != 0,
            other => {
                matches!(other, Some(ScalarValue::IntervalYearMonth(_)))
                    || matches!(part, Expr::Cast(cast) if !is_ordered(cast.field.data_type()))
            }
        };
        operand.exists(|part| Ok(has(part))).unwrap_or(true)
    };
    match expr {
        Expr::Column(_) => true,
        Expr::Negative(operand) => is_monotone(operand),
        Expr::Cast(cast) => {
            let to = cast.field.data_type();
            is_ordered(to)
                && !matches!(to, DataType::Time32(_) | DataType::Time64(_))
                && is_monotone(&cast.expr)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            use Operator::{Divide, Gt, GtEq, Lt, LtEq, Minus, Multiply, Plus};
            let (value, other) = if is_constant(left) { (right, left) } else { (left, right) };
            let keeps_order = match op {
                Lt | LtEq | Gt | GtEq | Multiply => true,
                Plus | Minus => !has_months(other),
                _ => *op == Divide && is_constant(right),
            };
            keeps_order && is_constant(other) && is_monotone(value)
        }
        Expr::ScalarFunction(ScalarFunction { func, args }) => {
            let position = match (func.name(), args.first().and_then(text).map(|part| part.to_lowercase())) {
                ("date_trunc" | "date_bin", _) => 1,
                ("date_part", Some(part)) if ["year", "epoch"].contains(&part.as_str()) => 1,
                (
                    "floor" | "ceil" | "round" | "trunc" | "signum" | "exp" | "coalesce" | "to_unixtime"
                    | "to_date",
                    _,
                ) => 0,
                _ => return false,
            };
            let fits = |(index, argument)| {
                if index == position { is_monotone(argument) } else { is_constant(argument) }
            };
            args.iter().enumerate().all(fits)
        }
        _ => false,
    }
}
