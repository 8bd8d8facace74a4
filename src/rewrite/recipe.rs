//! How each of a query's aggregates is computed from the marginal.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::math::expr_fn::abs;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use synopsis_numerics::{Intervals, Synopsis};

use super::additive::{Linear, only_if, without_zero_for_null};
use super::errors::{self, ErrorOf, HalfWidth};
use super::finish::{Finish, Statistic, too_many_digits};
use super::needs::{Needs, Total};
use super::refusal::refuse;
use crate::columns::numbers::{WHOLE_LIMIT, scale};

/// Aggregates that give the same for a value seen once as for one seen many times.
const BLIND_TO_REPEATS: [&str; 7] =
    ["min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "approx_distinct"];

pub(super) struct Recipe {
    pub result: FieldRef,
    pub method: Method,
    /// The expressions over the marginal's rows whose sums the method takes.
    pub parts: Vec<Expr>,
    /// The decimal digits of the argument.
    digits: i32,
}

pub(super) enum Method {
    Estimate(Statistic),
    /// With the measure of each of the argument's terms.
    Error(Statistic, Vec<Option<usize>>),
    /// The aggregate itself, which only cares which members occur.
    Unchanged(AggregateFunction),
}

impl Recipe {
    pub fn new(call: &Expr, result: &FieldRef, needs: &mut Needs, roots: &DFSchema) -> Result<Self> {
        let Expr::AggregateFunction(function) = call else { refuse!("{call} is not an aggregate") };
        let (params, name, result) = (&function.params, function.func.name(), Arc::clone(result));
        if params.distinct || BLIND_TO_REPEATS.contains(&name) {
            let clause = if params.distinct { format!("{name}(DISTINCT …)") } else { format!("{name}()") };
            let order = params.order_by.iter().map(|sort| &sort.expr);
            let mut inputs = params.args.iter().chain(params.filter.as_deref()).chain(order);
            inputs.try_for_each(|input| needs.tell_apart(input, &clause))?;
            return Ok(Self {
                result,
                method: Method::Unchanged(function.clone()),
                parts: vec![],
                digits: 0,
            });
        }

        let error_of = function.func.inner().downcast_ref::<ErrorOf>().map(|error| error.statistic);
        let (Some(statistic), [argument]) =
            (error_of.or(Statistic::of(&function.func)), params.args.as_slice())
        else {
            refuse!(
                "{name}() needs the rows themselves. Use count, sum or avg of one value, or query the table"
            )
        };
        if !result.data_type().is_numeric() {
            refuse!(
                "{name}() of a {} is not a number. Convert the value, or query the table",
                result.data_type()
            );
        }
        let zero_filled = without_zero_for_null(argument).filter(|value| needs.uses_measure(value));
        let linear = Linear::new(zero_filled.as_ref().unwrap_or(argument), needs, roots)?;
        let (method, mut parts) = match (statistic, error_of) {
            // A model fits a measure's count apart from the facts, and may put it a little above them.
            (Statistic::Count, None) if needs.uses_measure(argument) => {
                (Method::Estimate(statistic), vec![linear.count.clone(), needs.total(Total::Facts)])
            }
            (Statistic::Facts, _) | (Statistic::Count, None) => {
                (Method::Estimate(statistic), vec![linear.count.clone()])
            }
            (_, None) => (Method::Estimate(statistic), vec![linear.count.clone(), linear.sum(needs)]),
            _ => (
                Method::Error(statistic, linear.terms.keys().copied().collect()),
                errors::parts(statistic, &linear, needs),
            ),
        };
        if zero_filled.is_some() {
            // The zeros add to the count, which comes first, and to no sum.
            let has_values = linear.count.gt(lit(0.0));
            let sums = parts.into_iter().skip(1).map(|part| match statistic {
                Statistic::Count => part,
                _ => only_if(has_values.clone(), part),
            });
            parts = [needs.total(Total::Facts)].into_iter().chain(sums).collect();
        }
        if let Some(filter) = &params.filter {
            needs.tell_apart(filter, "FILTER")?;
            parts = parts.into_iter().map(|part| only_if(*filter.clone(), part)).collect();
        }
        parts.iter().try_for_each(|part| needs.tell_apart(part, "a condition of CASE"))?;
        Ok(Self { result, method, parts, digits: scale(&argument.get_type(roots)?) })
    }

    /// An exact sum of integers or decimals must keep every digit, or fail.
    pub fn guard_digits(&mut self, needs: &Needs, synopsis: &Synopsis) -> Result<()> {
        if let (Method::Estimate(Statistic::Sum | Statistic::Average), [_, sum]) =
            (&self.method, self.parts.as_slice())
            && !self.result.data_type().is_floating()
        {
            if needs.measures_in(sum).any(|measure| synopsis.magnitude(measure) >= WHOLE_LIMIT) {
                refuse!("{}", too_many_digits(self.result.name()));
            }
            if !matches!(sum, Expr::Column(_)) {
                self.parts.push(abs(sum.clone()));
            }
        }
        Ok(())
    }

    /// The result column. `total` gives a group's value of a part or an aggregate. An exact answer has no `intervals`.
    pub fn finish(self, intervals: Option<&Arc<Intervals>>, mut total: impl FnMut(Expr) -> Expr) -> Expr {
        let mut totals = self.parts.into_iter().map(&mut total);
        match (self.method, intervals) {
            (Method::Estimate(Statistic::Facts), _) => totals.next().unwrap_or_default(),
            (Method::Estimate(statistic), _) => {
                Finish::call(statistic, self.digits, &self.result, totals.collect())
            }
            (Method::Error(statistic, terms), Some(intervals)) => {
                HalfWidth::call(statistic, terms, self.digits, intervals, totals.collect())
            }
            (Method::Error(..), None) => lit(0.0),
            (Method::Unchanged(function), _) => total(Expr::AggregateFunction(function)),
        }
    }
}
