//! `count_error` and its kin: the half-width of the 95% interval around an estimate.
//!
//! As plain aggregates they give 0, which is right for any exact answer. Over a cube, the rule puts
//! the error that the fit measured in their place.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::approx_median::ApproxMedian;
use datafusion::functions_aggregate::approx_percentile_cont::ApproxPercentileCont;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::median::Median;
use datafusion::functions_aggregate::percentile_cont::PercentileCont;
use datafusion::functions_aggregate::stddev::{Stddev, StddevPop};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::functions_aggregate::variance::{VariancePopulation, VarianceSample};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LogicalPlan, Signature, Volatility,
    WindowFunctionDefinition, lit,
};

use crate::columns::numbers::value_type;
use crate::exec::OwnTable;
use crate::util::refusal::refuse;
use crate::util::walk::reads;

/// What a cube can estimate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Statistic {
    Count,
    Sum,
    Average,
    /// Or its root, the standard deviation.
    Variance {
        of_sample: bool,
        is_root: bool,
    },
    Quantile,
}

const STDDEV: Statistic = Statistic::Variance { of_sample: true, is_root: true };

impl Statistic {
    /// Goes by the implementation, since a host may have given these names to other functions.
    pub fn of(function: &AggregateUDF) -> Option<Self> {
        let function = function.inner();
        let known = [
            (function.is::<Count>(), Self::Count),
            (function.is::<Sum>(), Self::Sum),
            (function.is::<Avg>(), Self::Average),
            (function.is::<VarianceSample>(), Self::Variance { of_sample: true, is_root: false }),
            (function.is::<VariancePopulation>(), Self::Variance { of_sample: false, is_root: false }),
            (function.is::<Stddev>(), STDDEV),
            (function.is::<StddevPop>(), Self::Variance { of_sample: false, is_root: true }),
            (function.is::<Median>() || function.is::<ApproxMedian>(), Self::Quantile),
            (function.is::<PercentileCont>() || function.is::<ApproxPercentileCont>(), Self::Quantile),
        ];
        known.into_iter().find_map(|(matches, statistic)| matches.then_some(statistic))
    }
}

/// The share of the values that lie below a quantile.
pub(super) fn quantile_share(call: &AggregateFunction) -> Result<f64> {
    fn constant(expr: &Expr) -> Option<f64> {
        match expr {
            Expr::Cast(cast) => constant(&cast.expr),
            _ => expr.as_literal()?.cast_to(&DataType::Float64).ok()?.try_into().ok(),
        }
    }
    match call.params.args.get(1).map_or(Some(0.5), constant).filter(|share| (0.0..=1.0).contains(share)) {
        Some(share) if call.params.order_by.first().is_some_and(|order| !order.asc) => Ok(1.0 - share),
        Some(share) => Ok(share),
        None => refuse!("a percentile is not a number from 0 to 1", "Write it as one, such as 0.95"),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ErrorOf {
    pub(super) statistic: Statistic,
    signature: Signature,
}

impl ErrorOf {
    pub fn functions() -> [Arc<AggregateUDF>; 5] {
        [Statistic::Count, Statistic::Sum, Statistic::Average, STDDEV, Statistic::Quantile]
            .map(Self::function)
    }

    fn function(statistic: Statistic) -> Arc<AggregateUDF> {
        let signature =
            Signature::any(if statistic == Statistic::Quantile { 2 } else { 1 }, Volatility::Immutable);
        Arc::new(AggregateUDF::from(Self { statistic, signature }))
    }
}

impl AggregateUDFImpl for ErrorOf {
    fn name(&self) -> &str {
        match self.statistic {
            Statistic::Count => "count_error",
            Statistic::Sum => "sum_error",
            Statistic::Average => "avg_error",
            Statistic::Variance { .. } => "stddev_error",
            Statistic::Quantile => "quantile_error",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let is_number = |argument: &DataType| value_type(argument).is_numeric() || argument.is_null();
        match arguments.iter().find(|argument| self.statistic != Statistic::Count && !is_number(argument)) {
            Some(argument) => plan_err!("{} takes a number, not a {argument}", self.name()),
            None => Ok(DataType::Float64),
        }
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(NoError))
    }

    fn default_value(&self, _: &DataType) -> Result<ScalarValue> {
        NoError.evaluate()
    }
}

#[derive(Debug)]
struct NoError;

impl Accumulator for NoError {
    fn update_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        Ok(())
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::from(0.0))
    }

    fn size(&self) -> usize {
        0
    }
}

/// The first `_error` function that the node calls.
pub(super) fn error_function(node: &LogicalPlan) -> Option<&str> {
    fn called(expr: &Expr) -> Option<&AggregateUDF> {
        match expr {
            Expr::Alias(alias) => called(&alias.expr),
            Expr::AggregateFunction(call) => Some(&call.func),
            Expr::WindowFunction(call) => match &call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => Some(function),
                WindowFunctionDefinition::WindowUDF(_) => None,
            },
            _ => None,
        }
    }
    let calls = match node {
        LogicalPlan::Aggregate(aggregate) => &aggregate.aggr_expr,
        LogicalPlan::Window(window) => &window.window_expr,
        _ => return None,
    };
    calls.iter().filter_map(called).find(|function| function.inner().is::<ErrorOf>()).map(AggregateUDF::name)
}

/// Fails where an `_error` function would give 0 without knowing. The node's inputs are already rewritten.
pub(super) fn check_knowable(node: &LogicalPlan) -> Result<()> {
    match (error_function(node), node) {
        (Some(name), LogicalPlan::Window(_)) => {
            plan_err!("{name} is not a window function. Use it as an aggregate, with GROUP BY")
        }
        (Some(name), _) if reads(node, OwnTable::may_be_estimate)? => plan_err!(
            "{name} cannot know the error of what is computed from another estimate. Use it beside the \
             aggregate that reads the cube"
        ),
        _ => Ok(()),
    }
}

/// Reads `count_error(*)` as `count_error(1)`.
#[derive(Debug)]
pub(crate) struct CountErrorOfRows;

impl ExprPlanner for CountErrorOfRows {
    #[expect(deprecated, reason = "the SQL planner still hands over `*` as a wildcard expression")]
    fn plan_aggregate(&self, call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        let counts =
            call.func.inner().downcast_ref::<ErrorOf>().is_some_and(|of| of.statistic == Statistic::Count);
        if !counts || !matches!(call.args.as_slice(), [Expr::Wildcard { .. }]) {
            return Ok(PlannerResult::Original(call));
        }
        let RawAggregateExpr { func, args, distinct, filter, order_by, null_treatment } = call;
        let with = |args| {
            let (func, filter, order_by) = (Arc::clone(&func), filter.clone(), order_by.clone());
            Expr::AggregateFunction(AggregateFunction::new_udf(
                func,
                args,
                distinct,
                filter,
                order_by,
                null_treatment,
            ))
        };
        Ok(PlannerResult::Planned(with(vec![lit(1_i64)]).alias(with(args).schema_name().to_string())))
    }
}
