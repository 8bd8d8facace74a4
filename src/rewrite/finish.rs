//! The last step of an answer: from a group's unrounded totals to the exact query's result type.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowNativeTypeOp, AsArray, Decimal256Array, Float64Array, Int64Array, UInt64Array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, FieldRef, Float64Type, i256};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{
    AggregateUDF, ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};

use crate::columns::numbers::{WHOLE_LIMIT, scale};

/// Fewer facts than this round to none: the group is left out, and its sums are NULL.
pub(super) const HALF_A_FACT: f64 = 0.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Statistic {
    Count,
    Sum,
    Average,
    /// The count, unrounded. Asking for it also keeps the groups that round to nothing.
    Facts,
}

impl Statistic {
    /// Goes by the implementation, since a host may have given these names to other functions.
    pub fn of(function: &AggregateUDF) -> Option<Self> {
        let function = function.inner();
        let known = [
            (function.is::<Count>(), Self::Count),
            (function.is::<Sum>(), Self::Sum),
            (function.is::<Avg>(), Self::Average),
        ];
        known.into_iter().find_map(|(matches, statistic)| matches.then_some(statistic))
    }
}

/// Takes a count. For a count there may follow the facts that it must not pass. Otherwise there follows
/// a sum, and perhaps a bound on the size of what went into it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Finish {
    statistic: Statistic,
    /// The decimal digits of the sum's units.
    digits: i32,
    result: FieldRef,
    signature: Signature,
}

impl Finish {
    pub fn call(statistic: Statistic, digits: i32, result: &FieldRef, totals: Vec<Expr>) -> Expr {
        let signature = Signature::any(totals.len(), Volatility::Immutable);
        ScalarUDF::new_from_impl(Self { statistic, digits, result: Arc::clone(result), signature })
            .call(totals)
    }

    fn finish(&self, counts: &Float64Array, sums: &Float64Array) -> Result<ArrayRef> {
        if self.statistic == Statistic::Count {
            let [counts, facts] = [counts, sums].map(|totals| totals.iter().map(Option::unwrap_or_default));
            return Ok(Arc::new(Int64Array::from_iter_values(
                counts.zip(facts).map(|(a, b)| rounded(a.min(b))),
            )));
        }
        let result = self.result.data_type();
        let average = self.statistic == Statistic::Average;
        let groups = counts.iter().zip(sums).map(|(count, sum)| count.filter(|&n| n >= HALF_A_FACT).zip(sum));
        let finished: ArrayRef = if result.is_floating() {
            let unit = 10_f64.powi(self.digits);
            let value = |(count, sum): (f64, f64)| if average { sum / unit / count } else { sum / unit };
            Arc::new(groups.map(|group| group.map(value)).collect::<Float64Array>())
        } else if result.is_integer() {
            let sums: Float64Array = groups.map(|group| group.map(|(_, sum)| sum.round())).collect();
            match result {
                // An estimate may dip below zero where no value can.
                DataType::UInt64 => {
                    Arc::new(sums.iter().map(|sum| Some(sum? as u64)).collect::<UInt64Array>())
                }
                _ => Arc::new(sums),
            }
        } else {
            let shift = 10_f64.powi(scale(result) - self.digits);
            let whole = |x: f64| {
                i256::from_f64(x.round()).ok_or_else(|| exec_datafusion_err!("{x} overflows {result}"))
            };
            let units = |(count, sum): (f64, f64)| match average {
                // DataFusion divides decimals as integers.
                true if count.fract() == 0.0 => Ok(whole(sum)?.mul_checked(whole(shift)?)? / whole(count)?),
                true => whole(sum * shift / count),
                false => whole(sum * shift),
            };
            let decimals =
                groups.map(|group| group.map(units).transpose()).collect::<Result<Decimal256Array>>()?;
            Arc::new(decimals.with_precision_and_scale(DECIMAL256_MAX_PRECISION, scale(result) as i8)?)
        };
        Ok(cast_with_options(&finished, result, &CastOptions { safe: false, ..CastOptions::default() })?)
    }
}

impl ScalarUDFImpl for Finish {
    fn name(&self) -> &str {
        match self.statistic {
            Statistic::Count | Statistic::Facts => "finish_count",
            Statistic::Sum => "finish_sum",
            Statistic::Average => "finish_avg",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::clone(&self.result))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let totals = totals(&args)?;
        if totals.get(2).is_some_and(|sizes| sizes.iter().flatten().any(|size| size >= WHOLE_LIMIT)) {
            return exec_err!("{}", too_many_digits(self.result.name()));
        }
        self.finish(&totals[0], totals.get(1).unwrap_or(&totals[0])).map(ColumnarValue::Array)
    }
}

/// `f64::round` is a call into the C library on the baseline x86-64, which is slow over millions of groups.
fn rounded(count: f64) -> i64 {
    let whole = count as i64;
    whole.saturating_add(i64::from(count - whole as f64 >= HALF_A_FACT))
}

/// A function's arguments as `DOUBLE`. The optimizer may have put an untyped NULL in their place.
pub(super) fn totals(args: &ScalarFunctionArgs) -> Result<Vec<Float64Array>> {
    let total = |argument: &ColumnarValue| {
        let array = argument.cast_to(&DataType::Float64, None)?.into_array(args.number_rows)?;
        Ok(array.as_primitive::<Float64Type>().clone())
    };
    args.args.iter().map(total).collect()
}

pub(super) fn too_many_digits(aggregate: &str) -> String {
    format!(
        "{aggregate} has more digits than the 15 that a cube keeps exactly. Cast its argument to DOUBLE, or \
         query the table"
    )
}
