//! `count_error`, `sum_error` and `avg_error`: the half-width of the 95% interval around an estimate.
//!
//! As plain aggregates they give 0, which is right for any exact answer. Over a cube, the rule puts
//! [`HalfWidth`] in their place, which scales the errors that the fit measured.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array};
use arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions::math::expr_fn::abs;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, WindowFunctionDefinition, lit,
};
use synopsis_numerics::Intervals;

use super::additive::{Linear, only_if, product};
use super::finish::{HALF_A_FACT, Statistic, totals};
use super::needs::Needs;
use super::scan::CubeScan;
use super::sealed::Sealed;
use crate::columns::numbers::value_type;
use crate::functions::CallTable;
use crate::util::walk::{node_has_expr, reads};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ErrorOf {
    pub(super) statistic: Statistic,
    signature: Signature,
}

impl ErrorOf {
    pub fn functions() -> [Arc<AggregateUDF>; 3] {
        [Statistic::Count, Statistic::Sum, Statistic::Average].map(Self::function)
    }

    pub(super) fn function(statistic: Statistic) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::from(Self { statistic, signature: Signature::any(1, Volatility::Immutable) }))
    }
}

impl AggregateUDFImpl for ErrorOf {
    fn name(&self) -> &str {
        match self.statistic {
            Statistic::Count => "count_error",
            Statistic::Sum => "sum_error",
            Statistic::Average => "avg_error",
            Statistic::Facts => "unrounded_count",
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

/// Whether a table's values may differ from what the source rows would give.
pub(super) fn is_estimate(table: &dyn TableProvider) -> bool {
    table.downcast_ref::<CubeScan>().is_some_and(|scan| !scan.exact)
        || table.downcast_ref::<Sealed>().is_some_and(|sealed| !sealed.exact)
        || table.is::<CallTable>()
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

/// Whether the node calls an `_error` function, or what the rule has put in the place of one.
pub(super) fn reports_error(node: &LogicalPlan) -> Result<bool> {
    let is_half_width =
        |expr: &Expr| matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<HalfWidth>());
    Ok(node_has_expr(node, is_half_width)? || error_function(node).is_some())
}

/// Fails where an `_error` function would give 0 without knowing. The node's inputs are already rewritten.
pub(super) fn check_knowable(node: &LogicalPlan) -> Result<()> {
    match (error_function(node), node) {
        (Some(name), LogicalPlan::Window(_)) => {
            plan_err!("{name} is not a window function. Use it as an aggregate, with GROUP BY")
        }
        (Some(name), _) if reads(node, is_estimate)? => plan_err!(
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

/// The additive columns from which [`HalfWidth`] works out a group's error.
///
/// A term `c · measure` counts as `scale` times the plain measure over `n` facts, where
/// `scale = Σc² / Σ|c|` and `n = Σ|c| / scale`. For a `CASE` that gives 1 or 0, those are the facts it picks.
pub(super) fn parts(statistic: Statistic, linear: &Linear, needs: &mut Needs) -> Vec<Expr> {
    let mut parts = vec![linear.count.clone()];
    if statistic == Statistic::Count {
        return parts;
    }
    let sum = linear.sum(needs);
    let squares =
        only_if(linear.count.clone().gt(lit(0.0)), sum.clone() * sum.clone() / linear.count.clone());
    parts.extend([sum, squares]);
    for (&key, coefficient) in &linear.terms {
        let size = if *coefficient == lit(1.0) { lit(1.0) } else { abs(coefficient.clone()) };
        let weighted = product(size.clone(), linear.count.clone());
        parts.extend([
            weighted.clone(),
            product(size.clone(), weighted),
            product(size, linear.total(key, needs)),
        ]);
    }
    parts
}

/// Takes a group's sums of the [`parts`].
#[derive(Debug)]
pub(super) struct HalfWidth {
    statistic: Statistic,
    /// The measure of each term, or `None` for the constant.
    terms: Vec<Option<usize>>,
    digits: i32,
    intervals: Arc<Intervals>,
    signature: Signature,
}

impl HalfWidth {
    pub fn call(
        statistic: Statistic,
        terms: Vec<Option<usize>>,
        digits: i32,
        intervals: &Arc<Intervals>,
        totals: Vec<Expr>,
    ) -> Expr {
        let signature = Signature::any(totals.len(), Volatility::Immutable);
        ScalarUDF::new_from_impl(Self {
            statistic,
            terms,
            digits,
            intervals: Arc::clone(intervals),
            signature,
        })
        .call(totals)
    }

    fn of_group(&self, totals: &[f64]) -> Option<f64> {
        let (intervals, count) = (&self.intervals, totals[0]);
        if self.statistic == Statistic::Count {
            let of_measures =
                self.terms.iter().flatten().map(|&measure| intervals.measure_count(measure, count));
            return Some(of_measures.reduce(f64::max).unwrap_or_else(|| intervals.count(count)));
        }
        if count < HALF_A_FACT {
            return None;
        }
        let term = |(key, totals): (&Option<usize>, &[f64])| {
            let (sizes, squares, sum) = (totals[0], totals[1], totals[2]);
            let scale = squares / sizes;
            match (key, self.statistic) {
                _ if sizes <= 0.0 => 0.0,
                (Some(measure), Statistic::Sum) => {
                    scale * intervals.sum(*measure, sizes / scale, sum / scale)
                }
                (Some(measure), _) => sizes / count * intervals.average(*measure, sizes / scale, sum / scale),
                (None, Statistic::Sum) => scale * intervals.count(sizes / scale),
                (None, _) => 0.0,
            }
        };
        let mut error: f64 = self.terms.iter().zip(totals[3..].chunks(3)).map(term).sum();
        if self.statistic == Statistic::Average {
            // An average also moves when facts are misplaced between rows of high and of low values.
            let spread = (totals[2] / count - (totals[1] / count).powi(2)).max(0.0).sqrt();
            error += spread * intervals.count(count / 2.0) / (count / 2.0);
        }
        Some(error / 10_f64.powi(self.digits))
    }

    fn key(&self) -> impl Eq + Hash {
        (self.statistic, &self.terms, self.digits, Arc::as_ptr(&self.intervals))
    }
}

impl PartialEq for HalfWidth {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for HalfWidth {}

impl Hash for HalfWidth {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl ScalarUDFImpl for HalfWidth {
    fn name(&self) -> &str {
        "half_width"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = totals(&args)?;
        let mut group = vec![];
        let half_width = |row: usize| {
            group.clear();
            group.extend(
                columns.iter().map(|column| if column.is_valid(row) { column.value(row) } else { 0.0 }),
            );
            self.of_group(&group)
        };
        Ok(ColumnarValue::Array(Arc::new((0..args.number_rows).map(half_width).collect::<Float64Array>())))
    }
}
