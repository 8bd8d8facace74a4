//! Writes an aggregate's argument in terms of the marginal's additive columns.
//!
//! A row of the marginal stands for many facts that agree on the dimensions. An argument can be
//! summed over them if it is linear in one measure there. With `f` facts, of which `n` have a delay
//! and those delays sum to `s`:
//!
//! | argument | its count | its sum |
//! |---|---|---|
//! | `hour` | `f` | `hour·f` |
//! | `delay` | `n` | `s` |
//! | `delay / 60.0 + hour` | `n` | `s / 60 + hour·n` |
//! | `CASE WHEN hour > 6 THEN delay END` | `n` or 0 | `s` or 0 |

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::core::coalesce::CoalesceFunc;
use datafusion::functions::core::nvl::NVLFunc;
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator, cast, lit};
use itertools::Itertools;

use super::needs::{Needs, Total};
use super::refusal::refuse;
use crate::columns::numbers::{scale, value_type};

/// An argument that is `constant + Σ coefficient · measure` on each fact for which it is not NULL.
/// Values are `DOUBLE`, in units of the argument's last digit.
pub(super) struct Linear {
    /// The facts for which the argument is not NULL.
    pub count: Expr,
    /// The coefficient of each measure. The constant is under `None`.
    pub terms: BTreeMap<Option<usize>, Expr>,
}

impl Linear {
    /// `roots` gives the types of the argument's columns.
    pub fn new(argument: &Expr, needs: &mut Needs, roots: &DFSchema) -> Result<Self> {
        if !needs.uses_measure(argument) {
            let terms = BTreeMap::from([(None, units(argument, roots)?)]);
            return Self { count: needs.total(Total::Facts), terms }.unless_null(argument, roots);
        }
        let result = argument.get_type(roots)?;
        // Brings an operand's units to those of the result.
        let rescale =
            |operand: &Expr| operand.get_type(roots).map(|operand| scale(&result) - scale(&operand));
        match argument {
            Expr::Column(column) => {
                if let Some(measure) = needs.measure(column) {
                    let terms = BTreeMap::from([(Some(measure), lit(1.0))]);
                    return Ok(Self { count: needs.total(Total::Count(measure)), terms });
                }
            }
            Expr::Cast(cast) if keeps_digits(&cast.expr.get_type(roots)?, &result) => {
                return Ok(Self::new(&cast.expr, needs, roots)?.shifted(rescale(&cast.expr)?));
            }
            Expr::Negative(inner) => return Ok(Self::new(inner, needs, roots)?.times(&lit(-1.0))),
            Expr::Case(case) => return Self::case(case, needs, roots),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if result.is_numeric() => {
                let measure_on_left = needs.uses_measure(left);
                let (measured, other) = if measure_on_left { (left, right) } else { (right, left) };
                let divides = *op == Operator::Divide && measure_on_left && result.is_floating();
                if *op == Operator::Divide && !result.is_floating() && !needs.uses_measure(right) {
                    refuse!(
                        "it keeps only counts and sums of its measures, and dividing a {result} rounds each row. \
                         Divide the aggregate instead, or cast the measure to DOUBLE"
                    );
                }
                let adds = matches!(op, Operator::Plus | Operator::Minus);
                if !needs.uses_measure(other) && (divides || adds || *op == Operator::Multiply) {
                    let linear = Self::new(measured, needs, roots)?.unless_null(other, roots)?;
                    let (value, shift) = (units(other, roots)?, rescale(measured)?);
                    return Ok(match op {
                        Operator::Divide => linear.times(&(lit(1.0) / value)),
                        Operator::Multiply => {
                            linear.times(&value).shifted(shift - scale(&other.get_type(roots)?))
                        }
                        _ => {
                            let (linear, value) = (linear.shifted(shift), shifted(value, rescale(other)?));
                            match (op, measure_on_left) {
                                (Operator::Plus, _) => linear.plus(value),
                                (_, true) => linear.plus(-value),
                                (_, false) => linear.times(&lit(-1.0)).plus(value),
                            }
                        }
                    });
                }
            }
            _ => {}
        }
        refuse!(
            "it keeps only counts and sums of its measures, which do not give {}. Compute that as a measure of \
             its own when you fit the cube, or query the table",
            unnormalize_col(argument.clone()).human_display()
        )
    }

    /// The conditions are checked with the rest of the plan's expressions.
    fn case(case: &Case, needs: &mut Needs, roots: &DFSchema) -> Result<Self> {
        let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
        let branches = results.map(|result| Self::new(result, needs, roots)).collect::<Result<Vec<_>>>()?;
        let choose = |of: &dyn Fn(&Self) -> Option<&Expr>| {
            let mut values = branches.iter().map(|branch| Box::new(of(branch).cloned().unwrap_or(lit(0.0))));
            let conditions = case.when_then_expr.iter().map(|(when, _)| when.clone());
            let arms = conditions.zip(values.by_ref()).collect();
            Expr::Case(Case::new(case.expr.clone(), arms, values.next().or(Some(Box::new(lit(0.0))))))
        };
        let keys = branches.iter().flat_map(|branch| branch.terms.keys());
        let terms = keys.map(|key| (*key, choose(&|branch| branch.terms.get(key)))).collect();
        Ok(Self { count: choose(&|branch| Some(&branch.count)), terms })
    }

    fn unless_null(self, value: &Expr, roots: &DFSchema) -> Result<Self> {
        // A lookup's column may be padded with NULLs, whatever its table says.
        let never_null = value.column_refs().is_empty() && !value.nullable(roots)?;
        Ok(if never_null {
            self
        } else {
            Self { count: only_if(value.clone().is_not_null(), self.count), ..self }
        })
    }

    fn times(self, factor: &Expr) -> Self {
        let terms =
            self.terms.into_iter().map(|(key, coefficient)| (key, product(coefficient, factor.clone())));
        Self { terms: terms.collect(), ..self }
    }

    fn shifted(self, digits: i32) -> Self {
        self.times(&shifted(lit(1.0), digits))
    }

    fn plus(mut self, value: Expr) -> Self {
        let constant = self.terms.remove(&None).into_iter().fold(value, |sum, constant| sum + constant);
        self.terms.insert(None, constant);
        self
    }

    /// What a term's coefficient multiplies.
    pub fn total(&self, key: Option<usize>, needs: &mut Needs) -> Expr {
        key.map_or_else(|| self.count.clone(), |measure| needs.total(Total::Sum(measure)))
    }

    /// The argument's sum over a row's facts.
    pub fn sum(&self, needs: &mut Needs) -> Expr {
        let term = |(&key, coefficient): (_, &Expr)| product(coefficient.clone(), self.total(key, needs));
        self.terms.iter().map(term).reduce(|a, b| a + b).unwrap_or(lit(0.0))
    }
}

/// `x`, if `argument` is `coalesce(x, 0)` under any casts, or the `CASE` that `PREPARE` makes of that.
pub(super) fn without_zero_for_null(argument: &Expr) -> Option<Expr> {
    fn uncast(expr: &Expr) -> &Expr {
        if let Expr::Cast(cast) = expr { uncast(&cast.expr) } else { expr }
    }
    let (value, otherwise) = match argument {
        Expr::Cast(outer) => {
            return Some(Expr::Cast(Cast {
                expr: Box::new(without_zero_for_null(&outer.expr)?),
                ..outer.clone()
            }));
        }
        Expr::ScalarFunction(call)
            if call.func.inner().is::<CoalesceFunc>() || call.func.inner().is::<NVLFunc>() =>
        {
            call.args.iter().collect_tuple()?
        }
        Expr::Case(Case { expr: None, when_then_expr, else_expr }) => match when_then_expr.as_slice() {
            [(when, then)] if matches!(when.as_ref(), Expr::IsNotNull(x) if uncast(x) == uncast(then)) => {
                (then.as_ref(), else_expr.as_deref()?)
            }
            _ => return None,
        },
        _ => return None,
    };
    let otherwise = uncast(otherwise).as_literal()?.cast_to(&DataType::Float64).ok()?;
    (otherwise == 0.0.into()).then(|| value.clone())
}

pub(super) fn only_if(condition: Expr, value: Expr) -> Expr {
    Expr::Case(Case::new(None, vec![(Box::new(condition), Box::new(value))], Some(Box::new(lit(0.0)))))
}

/// A value that involves no measure, in units of its last digit.
fn units(value: &Expr, roots: &DFSchema) -> Result<Expr> {
    let data_type = value.get_type(roots)?;
    if !value_type(&data_type).is_numeric() {
        // Such a value can only be counted.
        return Ok(lit(ScalarValue::Float64(None)));
    }
    let value = cast(value.clone(), DataType::Float64);
    Ok(match scale(&data_type) {
        0 => value,
        digits => round(vec![shifted(value, digits)]),
    })
}

fn shifted(value: Expr, digits: i32) -> Expr {
    product(value, lit(10_f64.powi(digits)))
}

pub(super) fn product(a: Expr, b: Expr) -> Expr {
    match (a == lit(1.0), b == lit(1.0)) {
        (true, _) => b,
        (_, true) => a,
        _ => a * b,
    }
}

/// Whether a cast between numbers rounds nothing away, and so commutes with sums.
fn keeps_digits(from: &DataType, to: &DataType) -> bool {
    let (from, to) = (value_type(from), value_type(to));
    to.is_floating() || (to.is_numeric() && !from.is_floating() && scale(to) >= scale(from))
}
