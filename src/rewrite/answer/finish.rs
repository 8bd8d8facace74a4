//! The last step of an answer: from a group's unrounded totals to the exact query's result type.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowNativeTypeOp, AsArray, Decimal256Array, Float64Array, Int64Array, UInt64Array,
};
use arrow::compute::{cast, cast_with_options};
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, Decimal256Type, FieldRef, Float64Type, i256};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::{Expr, lit};

use super::units::STRICT;
use crate::columns::numbers::{WHOLE_LIMIT, scale};
use crate::rewrite::error_functions::Statistic;
use crate::rewrite::kernel::{Kernel, floats, nullable};
use crate::util::refusal::refuse;

/// Fewer facts than this round to none: the group is left out, and its sums are NULL.
pub(in crate::rewrite) const HALF_A_FACT: f64 = 0.5;

/// A count, which must not pass `most`. A model fits a measure's count apart from the facts, and may put it above them.
pub(super) fn count(count: Expr, most: Option<Expr>, result: &FieldRef) -> Expr {
    Kernel::call("finish_count", [count].into_iter().chain(most).collect(), Arc::clone(result), |totals| {
        let (counts, most) = (floats(&totals[0])?, floats(&totals[totals.len() - 1])?);
        let count = |(count, most): (Option<f64>, Option<f64>)| {
            rounded(count.unwrap_or(0.0).min(most.unwrap_or(0.0)))
        };
        Ok(Arc::new(Int64Array::from_iter_values(counts.iter().zip(&most).map(count))))
    })
}

/// `f64::round` is a call into the C library on the baseline x86-64, which is slow over millions of groups.
fn rounded(count: f64) -> i64 {
    let whole = count as i64;
    whole.saturating_add(i64::from(count - whole as f64 >= HALF_A_FACT))
}

/// A sum or an average, from a `sum` in units of 10^-`digits`.
pub(super) fn sum(statistic: Statistic, count: Expr, sum: Expr, digits: i32, result: &FieldRef) -> Expr {
    let (average, wanted) = (statistic == Statistic::Average, result.data_type().clone());
    let name = if average { "finish_avg" } else { "finish_sum" };
    Kernel::call(name, vec![count, sum], Arc::clone(result), move |totals| {
        let counts = floats(&totals[0])?;
        let counts = counts.iter().map(|count| count.filter(|&count| count >= HALF_A_FACT));
        let is_whole = totals[1].data_type().is_decimal();
        let finished: ArrayRef = if wanted.is_floating() {
            let unit = 10_f64.powi(digits);
            let value = |(count, sum): (Option<f64>, Option<f64>)| {
                Some(sum? / unit / if average { count? } else { count.map(|_| 1.0)? })
            };
            Arc::new(counts.zip(&floats(&totals[1])?).map(value).collect::<Float64Array>())
        } else if wanted.is_integer() && !is_whole {
            let sums = floats(&totals[1])?;
            let sums = counts.zip(&sums).map(|(count, sum)| count.and(sum).map(f64::round));
            match wanted {
                // An estimate may dip below zero where no value can.
                DataType::UInt64 => Arc::new(sums.map(|sum| Some(sum? as u64)).collect::<UInt64Array>()),
                _ => Arc::new(sums.collect::<Float64Array>()),
            }
        } else {
            decimals(counts, &totals[1], average, scale(&wanted) - digits, scale(&wanted))?
        };
        Ok(cast_with_options(&finished, &wanted, &STRICT)?)
    })
}

/// A statistic that is already worked out as a `DOUBLE`.
pub(super) fn value(count: Expr, value: Expr, result: &FieldRef) -> Expr {
    let digits = scale(result.data_type());
    sum(Statistic::Sum, count, value * lit(10_f64.powi(digits)), digits, result)
}

/// A measure's least or greatest value, in units of 10^-`digits`.
pub(super) fn extreme(value: Expr, digits: i32, result: &FieldRef) -> Expr {
    let has_digits = !result.data_type().is_floating();
    let values = Kernel::call("values", vec![value.clone()], nullable(DataType::Float64), move |values| {
        let values = floats(&values[0])?;
        if has_digits && values.iter().flatten().any(|value| value.abs() >= WHOLE_LIMIT) {
            refuse!("the value has more digits than the 15 that a cube keeps", "Query the table");
        }
        Ok(Arc::new(values.unary::<_, Float64Type>(|_| 1.0)))
    });
    sum(Statistic::Sum, values, value, digits, result)
}

/// An extreme of a dimension in bins, from those of the bins' lower and upper ends.
pub(super) fn agreed(low: Expr, high: Expr, result: &FieldRef) -> Expr {
    let name = result.name().clone();
    Kernel::call("agreed", vec![low, high], Arc::clone(result), move |ends| {
        if ends[0].to_data() != ends[1].to_data() {
            refuse!(
                "the cube knows only the bin in which {name} lies",
                "Fit it with that column in exact => [[…]], or query the table"
            );
        }
        Ok(Arc::clone(&ends[0]))
    })
}

/// The sums or averages, with `shift` more digits, which makes `scale` in all.
fn decimals(
    counts: impl Iterator<Item = Option<f64>>,
    sums: &ArrayRef,
    average: bool,
    shift: i32,
    scale: i32,
) -> Result<ArrayRef> {
    let whole =
        |x: f64| i256::from_f64(x.round()).ok_or_else(|| exec_datafusion_err!("{x} overflows a decimal"));
    let (factor, rough) = (i256::from_i128(10).pow_checked(shift.max(0) as u32)?, floats(sums)?);
    let exact = cast(sums, &DataType::Decimal256(DECIMAL256_MAX_PRECISION, 0))?;
    let units = |((count, rough), exact): ((Option<f64>, Option<f64>), Option<i256>)| {
        let Some((count, rough)) = count.zip(rough) else { return Ok(None) };
        let divisor = if average { count } else { 1.0 };
        Ok(Some(match exact {
            // DataFusion divides decimals as integers.
            Some(sum) if divisor.fract() == 0.0 && shift >= 0 => sum.mul_checked(factor)? / whole(divisor)?,
            _ => whole(rough * 10_f64.powi(shift) / divisor)?,
        }))
    };
    let groups = counts.zip(&rough).zip(exact.as_primitive::<Decimal256Type>());
    let decimals = groups.map(units).collect::<Result<Decimal256Array>>()?;
    Ok(Arc::new(decimals.with_precision_and_scale(DECIMAL256_MAX_PRECISION, scale as i8)?))
}
