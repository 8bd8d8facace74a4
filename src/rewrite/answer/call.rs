//! One of a query's aggregate calls: its method, and the expressions that give its value and its error.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};

use super::distribution::summarize;
use super::error_bars::{Uncertainty, deviation_error, variance};
use super::finish::{self, HALF_A_FACT};
use super::marginal::{Marginal, Marginals};
use super::method::{Method, Methods};
use super::query::as_call;
use super::regroup::Totals;
use super::requirements::{Requirements, Total};
use crate::columns::numbers::{WHOLE_LIMIT, scale};
use crate::rewrite::error_functions::{ErrorOf, Statistic, quantile_share};
use crate::rewrite::kernel::Kernel;
use crate::util::refusal::{as_sql, refuse};

pub(super) struct Call<'a> {
    /// With those of the query's groups and filters.
    pub needs: Requirements<'a>,
    function: AggregateFunction,
    statistic: Option<Statistic>,
    pub asks_for_error: bool,
    result: FieldRef,
    /// The decimal digits of the column or the value that is aggregated.
    digits: i32,
    method: Method,
}

/// What a call's marginal is to the whole answer.
pub(super) struct Setting<'s, 'a> {
    pub marginal: &'s Marginal<'a>,
    pub uncertainty: &'s dyn Fn() -> Uncertainty,
    /// The group's facts, if they are exact while this marginal is not.
    pub exact_facts: Option<Expr>,
}

/// An estimate before it is rounded, with the half-widths of its 95% intervals.
pub(super) struct Unrounded {
    pub statistic: Statistic,
    /// The values that it is made of, and their half-width, then the estimate and its half-width.
    pub columns: [Expr; 4],
}

impl<'a> Call<'a> {
    /// Takes the first method that is exact, or else the first that can estimate.
    pub fn new(
        call: &Expr,
        result: &FieldRef,
        base: &Requirements<'a>,
        schema: &DFSchema,
        marginals: &Marginals,
    ) -> Result<Self> {
        let Some(function) = as_call(call) else {
            let call = as_sql(call);
            refuse!("{call} is not an aggregate", "Use count, sum or avg")
        };
        let error_of = function.func.inner().downcast_ref::<ErrorOf>().map(|error| error.statistic);
        let statistic = error_of.or(Statistic::of(&function.func));
        let methods = Methods { function, statistic, result: result.data_type(), base, schema }.all();
        let has_choice = methods.len() > 1;
        let (mut calls, mut refusal) = (vec![], None);
        for built in methods {
            let (method, needs) = match built {
                Ok(built) => built,
                Err(error) => {
                    refusal = refusal.or(Some(error));
                    continue;
                }
            };
            let digits = match (&method, function.params.args.first()) {
                (Method::Squares { measure, .. }, _) => {
                    scale(base.cube.columns.measures[*measure].data_type())
                }
                (_, argument) => {
                    argument.map_or(Ok(0), |argument| argument.get_type(schema).map(|own| scale(&own)))?
                }
            };
            let (function, result, asks_for_error) =
                (function.clone(), Arc::clone(result), error_of.is_some());
            let call = Self { needs, function, statistic, asks_for_error, result, digits, method };
            if !has_choice || (call.keeps_digits() && marginals.marginal(call.needs.clone())?.is_exact) {
                return Ok(call);
            }
            calls.push(call);
        }
        match (calls.into_iter().next(), refusal) {
            (Some(call), _) => Ok(call),
            (None, refusal) => Err(refusal.expect("every call has a method or a refusal")),
        }
    }

    /// Whether the scan can work it out from a row of the marginal alone.
    pub fn is_known_to_scan(&self) -> bool {
        match &self.method {
            Method::Additive { linear, .. } => linear.exprs().all(|expr| self.needs.is_known_to_scan(expr)),
            Method::Squares { totals, .. } => totals.iter().all(|expr| self.needs.is_known_to_scan(expr)),
            _ => false,
        }
    }

    /// Whether its value is the table's, given that its marginal is exact.
    pub fn keeps_digits(&self) -> bool {
        match &self.method {
            // A cube keeps 15 digits of a sum, so a longer one of integers or decimals is an estimate, however good.
            Method::Additive { linear, .. } => {
                let (cube, is_sum_error) =
                    (self.needs.cube, self.asks_for_error && self.statistic == Some(Statistic::Sum));
                let is_short = |measure: usize| {
                    cube.synopsis.magnitude(measure) < WHOLE_LIMIT
                        || (is_sum_error && cube.columns.measures[measure].data_type().is_floating())
                };
                self.statistic == Some(Statistic::Count)
                    || (self.result.data_type().is_floating() && !is_sum_error)
                    || linear.measures().all(is_short)
            }
            // On the table, an `approx_` function has an error of its own.
            Method::Distribution { is_in_bins, .. } => {
                !is_in_bins
                    && self.result.data_type().is_floating()
                    && !self.function.func.name().starts_with("approx_")
            }
            _ => true,
        }
    }

    /// The result's column.
    pub fn finish(&self, setting: &Setting, totals: &mut Totals) -> Result<Expr> {
        if self.asks_for_error {
            let Some(Unrounded { statistic, columns: [count, _, _, error] }) =
                self.unrounded(setting, totals)?
            else {
                return Ok(lit(0.0));
            };
            let least = if statistic == Statistic::Count { 0.0 } else { HALF_A_FACT };
            return Ok(Kernel::by_row("error", vec![count, error], move |row| {
                (row[0] >= least).then_some(row[1])
            }));
        }
        let of = |argument: &Expr| {
            let mut function = self.function.clone();
            function.params.args = vec![argument.clone()];
            function
        };
        match (&self.method, self.statistic) {
            (Method::Additive { linear, .. }, Some(Statistic::Count)) => {
                let own =
                    linear.measures().next().map(|_| totals.sum(self.needs.column(Total::Facts.name())));
                Ok(finish::count(
                    totals.sum(linear.count.clone()),
                    setting.exact_facts.clone().or(own),
                    &self.result,
                ))
            }
            (Method::Additive { linear, whole }, Some(statistic)) => {
                let sum =
                    whole.as_deref().filter(|_| setting.marginal.is_exact).unwrap_or(linear).sum(&self.needs);
                Ok(finish::sum(
                    statistic,
                    totals.sum(linear.count.clone()),
                    totals.sum(sum),
                    self.digits,
                    &self.result,
                ))
            }
            (Method::Squares { .. } | Method::Distribution { .. }, _) => {
                let [count, value] = self.count_and_value(totals)?;
                Ok(finish::value(count, value, &self.result))
            }
            _ if !setting.marginal.is_exact => Err(setting.marginal.must_be_exact(self.result.name()).into()),
            (Method::Extreme(column), _) => {
                // A row without values has an infinity, of which DataFusion's grouped `min` would make the greatest float.
                let present = Kernel::by_row("present", vec![column.clone()], |row| {
                    Some(row[0]).filter(|value| value.is_finite())
                });
                Ok(finish::extreme(totals.call(of(&present))?, self.digits, &self.result))
            }
            (Method::EndOfBins([low, high]), _) => {
                Ok(finish::agreed(totals.call(of(low))?, totals.call(of(high))?, &self.result))
            }
            _ => totals.call(self.function.clone()),
        }
    }

    /// How many values there are, and their statistic as a `DOUBLE`.
    fn count_and_value(&self, totals: &mut Totals) -> Result<[Expr; 2]> {
        let (statistic, unit) = (self.statistic, 10_f64.powi(self.digits));
        Ok(match &self.method {
            Method::Additive { linear, .. } => {
                let count = totals.sum(linear.count.clone());
                match statistic {
                    Some(Statistic::Count) => [count.clone(), count],
                    Some(Statistic::Sum) => [count, totals.sum(linear.sum(&self.needs)) / lit(unit)],
                    _ => [count.clone(), totals.sum(linear.sum(&self.needs)) / lit(unit) / count],
                }
            }
            Method::Squares { measure, totals: parts } => {
                let (sums, centre) =
                    (parts.clone().map(|part| totals.sum(part)), self.needs.cube.columns.centres[*measure]);
                let spread = move |sums: &[f64]| {
                    let around_mean = sums[2] - (sums[1] - sums[0] * centre).powi(2) / sums[0];
                    // What is left of equal values is only the rounding of that difference.
                    let squares = if around_mean > 1e-13 * sums[2] { around_mean } else { 0.0 };
                    variance(statistic, sums[0], squares / (unit * unit))
                };
                [sums[0].clone(), Kernel::by_row("spread", sums.into(), spread)]
            }
            Method::Distribution { masses, .. } => {
                let count = totals.call(summarize(masses.clone(), |all| all.count()))?;
                if statistic != Some(Statistic::Quantile) {
                    let squares = totals.call(summarize(masses.clone(), |all| all.squares()))?;
                    let spread = move |sums: &[f64]| variance(statistic, sums[0], sums[1]);
                    return Ok([count.clone(), Kernel::by_row("spread", vec![count, squares], spread)]);
                }
                let (share, is_median) =
                    (quantile_share(&self.function)?, self.function.params.args.len() == 1);
                [
                    count,
                    totals.call(summarize(masses.clone(), move |all| {
                        if is_median { all.median() } else { all.quantile(share) }
                    }))?,
                ]
            }
            _ => refuse!("it has no error bar for this aggregate", "Leave the bar out"),
        })
    }

    /// `None` if the call is exact.
    pub fn unrounded(&self, setting: &Setting, totals: &mut Totals) -> Result<Option<Unrounded>> {
        let is_estimate = !(setting.marginal.is_exact && self.keeps_digits());
        let can_estimate = matches!(
            self.method,
            Method::Additive { .. } | Method::Squares { .. } | Method::Distribution { .. }
        );
        let Some(statistic) = self.statistic.filter(|_| is_estimate && can_estimate) else { return Ok(None) };
        let ([count, value], unit, uncertainty) =
            (self.count_and_value(totals)?, 10_f64.powi(self.digits), (setting.uncertainty)());
        let (counted, measures) = match &self.method {
            Method::Additive { linear, .. } => (&linear.count, linear.measures().collect()),
            Method::Squares { measure, totals } => (&totals[0], vec![*measure]),
            Method::Distribution { masses, .. } => (&masses[2], vec![]),
            _ => return Ok(None),
        };
        let count_error = uncertainty.of_count(counted, measures, totals);
        let error = match &self.method {
            _ if statistic == Statistic::Count => count_error.clone(),
            Method::Additive { linear, .. } => {
                uncertainty.of_sum(statistic, linear, &self.needs, totals)? / lit(unit)
            }
            Method::Squares { measure, totals: parts } => {
                let of_variance =
                    uncertainty.of_variance(*measure, parts, &self.needs, totals)? / lit(unit * unit);
                Kernel::by_row("half_width", vec![value.clone(), of_variance], move |row| {
                    Some(deviation_error(statistic, row[0], row[1]))
                })
            }
            Method::Distribution { masses, .. } if statistic == Statistic::Quantile => {
                uncertainty.of_quantile(masses, quantile_share(&self.function)?, totals)?
            }
            Method::Distribution { masses, .. } => {
                uncertainty.of_spread(statistic, masses, [&count, &value], totals)?
            }
            _ => return Ok(None),
        };
        Ok(Some(Unrounded { statistic, columns: [count, count_error, value, error] }))
    }
}
