//! Evaluates an expression over estimates: its value in the answer, and the range of its exact value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Expr, ExprSchemable, Operator};
use itertools::{Itertools, izip};

use super::range::Range;
use super::rows::{Presence, Rows, Values};
use crate::columns::numbers::scale;
use crate::rewrite::evaluate::Evaluator;
use crate::rewrite::kernel::floats;
use crate::util::refusal::{Refusal, as_sql};

/// A function, applied to the ranges of its arguments.
type OnRanges = Box<dyn Fn(&[Range]) -> Range>;

pub(super) struct OnRows<'a> {
    pub rows: &'a Rows,
    pub evaluator: &'a Evaluator,
}

pub(super) fn not_carried(what: impl std::fmt::Display) -> DataFusionError {
    let reason = format!("its answer is an estimate, whose error cannot be carried through {what}");
    Refusal::new(reason, "Fit it with cube_fit, and these columns in exact => [[…]]").into()
}

impl OnRows<'_> {
    pub fn is_estimate(&self, expr: &Expr) -> bool {
        let position = |column| self.rows.schema.maybe_index_of_column(column);
        expr.column_refs()
            .into_iter()
            .filter_map(position)
            .any(|index| self.rows.columns[index].ranges.is_some())
    }

    /// The values of an expression that must not derive from an estimate, because it is `what`.
    pub fn exact(&self, expr: &Expr, what: &str) -> Result<ArrayRef> {
        if self.is_estimate(expr) { Err(not_carried(what)) } else { self.answer(expr) }
    }

    pub fn values(&self, expr: &Expr) -> Result<Values> {
        match expr {
            Expr::Alias(alias) => return self.values(&alias.expr),
            Expr::Column(column) => {
                return Ok(self.rows.columns[self.rows.schema.index_of_column(column)?].clone());
            }
            _ if !self.is_estimate(expr) => return self.answer(expr).map(Values::exact),
            _ => {}
        }
        let (ranges, answer) = (self.ranges(expr)?, self.answer(expr)?);
        // The answer has rounding errors of its own.
        let with_answer =
            |(range, answer): (&Range, Option<f64>)| answer.map_or(*range, |answer| range.or_value(answer));
        let ranges = ranges.iter().zip(&floats(&answer)?).map(with_answer).collect_vec();
        let weights = if let Expr::Cast(cast) = expr { self.values(&cast.expr)?.weights } else { None };
        Ok(Values { weights, ..Values::estimate(answer, ranges) })
    }

    /// What a filter makes of each row.
    pub fn condition(&self, expr: &Expr) -> Result<Vec<Presence>> {
        let values = self.values(expr)?;
        let holds = cast(&values.answer, &DataType::Boolean)?;
        let presence =
            |(holds, range): (Option<bool>, &Range)| Presence::of_condition(holds == Some(true), *range);
        Ok(holds
            .as_boolean()
            .iter()
            .zip(&*Values { answer: Arc::clone(&holds), ..values }.ranges()?)
            .map(presence)
            .collect())
    }

    /// An estimate is only worked out on the rows that are shown. On the others it may well divide by zero.
    fn answer(&self, expr: &Expr) -> Result<ArrayRef> {
        let (compiled, batch) = (self.evaluator.compile(expr, &self.rows.schema)?, self.rows.batch()?);
        let values = match self.is_estimate(expr) {
            true => compiled.evaluate_selection(&batch, &self.rows.shown())?,
            false => compiled.evaluate(&batch)?,
        };
        Ok(cast(&values.into_array(batch.num_rows())?, &expr.get_type(&self.rows.schema)?)?)
    }

    fn ranges(&self, expr: &Expr) -> Result<Arc<[Range]>> {
        if matches!(expr, Expr::Column(_) | Expr::Alias(_)) || !self.is_estimate(expr) {
            return self.values(expr)?.ranges();
        }
        let (data_type, unknown) = (expr.get_type(&self.rows.schema)?, || not_carried(as_sql(expr)));
        if !data_type.is_numeric() && data_type != DataType::Boolean {
            return Err(unknown());
        }
        let unary = |operand: &Expr, map: &dyn Fn(Range) -> Range| {
            Ok(self.ranges(operand)?.iter().copied().map(map).collect())
        };
        let test = |operand: &Expr, passes: fn(Range) -> (bool, bool), is_negated: bool| {
            unary(operand, &|range| {
                let (may_fail, may_pass) = passes(range);
                let outcome = Range::boolean(may_fail, may_pass, false);
                if is_negated { outcome.negated() } else { outcome }
            })
        };
        let is_null = |range: Range| (range.has_values(), range.may_be_null);
        let is_true = |range: Range| (!range.is_true(), range.may_be_true());
        match expr {
            Expr::Cast(cast) if data_type.is_numeric() => {
                unary(&cast.expr, &|range| in_steps_of(&data_type, range))
            }
            Expr::TryCast(cast) if data_type.is_numeric() => {
                unary(&cast.expr, &|range| in_steps_of(&data_type, range))
            }
            Expr::Negative(operand) => unary(operand, &|range| range.map(|x| -x)),
            Expr::Not(operand) => unary(operand, &Range::negated),
            Expr::IsNull(operand) => test(operand, is_null, false),
            Expr::IsNotNull(operand) => test(operand, is_null, true),
            Expr::IsTrue(operand) => test(operand, is_true, false),
            Expr::IsNotTrue(operand) => test(operand, is_true, true),
            Expr::Between(Between { expr, negated, low, high }) => {
                let inside = expr.clone().gt_eq(*low.clone()).and(expr.clone().lt_eq(*high.clone()));
                self.ranges(&if *negated { !inside } else { inside })
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let (apply, left, right) =
                    (operator(*op).ok_or_else(unknown)?, self.ranges(left)?, self.ranges(right)?);
                let is_rounded = *op == Operator::Divide;
                let range = |(a, b): (&Range, &Range)| {
                    if is_rounded { in_steps_of(&data_type, apply(*a, *b)) } else { apply(*a, *b) }
                };
                Ok(left.iter().zip(&*right).map(range).collect())
            }
            Expr::Case(case) => self.case(case),
            Expr::ScalarFunction(call) => self.function(call)?.ok_or_else(unknown),
            _ => Err(unknown()),
        }
    }

    /// Any branch that may be taken gives its values.
    fn case(&self, case: &Case) -> Result<Arc<[Range]>> {
        let mut result: Vec<Range> = match &case.else_expr {
            Some(otherwise) => self.ranges(otherwise)?.to_vec(),
            None => vec![Range::NULL; self.rows.len()],
        };
        for (when, then) in case.when_then_expr.iter().rev() {
            let when = case
                .expr
                .as_ref()
                .map_or_else(|| *when.clone(), |value| value.as_ref().clone().eq(*when.clone()));
            for (result, when, then) in izip!(&mut result, &*self.ranges(&when)?, &*self.ranges(then)?) {
                if when.may_be_true() {
                    *result = if when.is_true() { *then } else { result.or(*then) };
                }
            }
        }
        Ok(result.into())
    }

    /// Goes by name, and so trusts a host not to give these names to functions that do something else.
    fn function(&self, call: &ScalarFunction) -> Result<Option<Arc<[Range]>>> {
        let monotone = |function: fn(f64) -> f64| Box::new(move |x: &[Range]| x[0].map(function)) as OnRanges;
        let apply: OnRanges = match (call.name(), call.args.as_slice()) {
            ("abs", [_]) => Box::new(|x| x[0].abs()),
            ("floor", [_]) => monotone(f64::floor),
            ("ceil", [_]) => monotone(f64::ceil),
            ("round", [_]) => monotone(f64::round),
            ("trunc", [_]) => monotone(f64::trunc),
            ("sqrt", [_]) => monotone(f64::sqrt),
            ("exp", [_]) => monotone(f64::exp),
            ("ln", [_]) => monotone(f64::ln),
            ("log2", [_]) => monotone(f64::log2),
            ("log10", [_]) => monotone(f64::log10),
            ("round", [_, digits]) if !self.is_estimate(digits) => Box::new(|x| {
                x[0].combine(x[1], |x, digits| (x * 10_f64.powf(digits)).round() / 10_f64.powf(digits))
            }),
            ("coalesce" | "nvl", _) => Box::new(|x| {
                let first =
                    |rest: Range, x: &Range| if x.may_be_null { x.without_null().or(rest) } else { *x };
                x.iter().rev().fold(Range::NULL, first)
            }),
            ("nullif", [_, _]) => Box::new(|x| x[0].or_null(x[0].equals(x[1]).may_be_true())),
            ("greatest", _) => Box::new(|x| extreme(x, f64::max)),
            ("least", _) => Box::new(|x| extreme(x, f64::min)),
            _ => return Ok(None),
        };
        let (columns, mut row): (Vec<_>, _) =
            (call.args.iter().map(|argument| self.ranges(argument)).try_collect()?, vec![]);
        let range = |index: usize| {
            row.clear();
            row.extend(columns.iter().map(|column: &Arc<[Range]>| column[index]));
            apply(&row)
        };
        Ok(Some((0..self.rows.len()).map(range).collect()))
    }
}

/// The greatest or the least of values, which skips NULLs.
fn extreme(ranges: &[Range], pick: fn(f64, f64) -> f64) -> Range {
    ranges.iter().fold(Range::NULL, |a, &b| {
        let alone = |x: Range, other: Range| if other.may_be_null { x } else { Range::NOTHING };
        let values = a.combine(b, pick).or(alone(a, b)).or(alone(b, a));
        Range { may_be_null: a.may_be_null && b.may_be_null, ..values }
    })
}

fn operator(operator: Operator) -> Option<fn(Range, Range) -> Range> {
    Some(match operator {
        Operator::Plus => |a, b| a.combine(b, |a, b| a + b),
        Operator::Minus => |a, b| a.combine(b, |a, b| a - b),
        Operator::Multiply => |a, b| a.combine(b, |a, b| a * b),
        Operator::Divide => Range::divide,
        Operator::Lt => Range::is_below,
        Operator::Gt => |a, b| b.is_below(a),
        Operator::LtEq => |a, b| b.is_below(a).negated(),
        Operator::GtEq => |a, b| a.is_below(b).negated(),
        Operator::Eq => Range::equals,
        Operator::NotEq => |a, b| a.equals(b).negated(),
        Operator::And => Range::and,
        Operator::Or => Range::either,
        _ => return None,
    })
}

/// The range once its values are cut or rounded to the digits of a type.
fn in_steps_of(data_type: &DataType, range: Range) -> Range {
    let steps = 10_f64.powi(scale(data_type));
    match data_type {
        _ if data_type.is_floating() => range,
        _ if data_type.is_integer() => range.map(f64::trunc),
        _ => range.map(|x| (x * steps).trunc() / steps).or(range.map(|x| (x * steps).round() / steps)),
    }
}
