//! Ordered values as 64-bit keys, in the same order and with no gaps: the next key is the next value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type, TimeUnit};
use datafusion::common::Result;

use crate::columns::members::retyped;
use crate::columns::numbers::without_point;

pub(crate) fn is_ordered(data_type: &DataType) -> bool {
    use DataType::{Date32, Date64, Duration, Float16, Time32, Time64, Timestamp};
    (data_type.is_numeric() && *data_type != Float16)
        || matches!(data_type, Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_))
}

/// The keys of a timestamp's type that make a second.
pub(crate) fn ticks_per_second(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// Reverses the order of negative floats' bits, and undoes that.
fn flip_64(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

fn flip_32(bits: i32) -> i32 {
    bits ^ (((bits >> 31) as u32) >> 1) as i32
}

/// The integer type that has the same bits, where a cast would do something else.
fn storage(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Date32 | DataType::Time32(_) => DataType::Int32,
        _ if data_type.is_temporal() => DataType::Int64,
        _ => without_point(data_type),
    }
}

fn cast(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Fails for an integer or a decimal of more than 63 bits.
pub(crate) fn to_keys(values: &ArrayRef) -> Result<Int64Array> {
    Ok(match values.data_type() {
        DataType::Float64 => values.as_primitive::<Float64Type>().unary(|x| flip_64(x.to_bits() as i64)),
        DataType::Float32 => {
            values.as_primitive::<Float32Type>().unary(|x| i64::from(flip_32(x.to_bits() as i32)))
        }
        other => {
            cast(&retyped(values, &storage(other))?, &DataType::Int64)?.as_primitive::<Int64Type>().clone()
        }
    })
}

pub(crate) fn from_keys(keys: &Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(match data_type {
        DataType::Float64 => Arc::new(keys.unary::<_, Float64Type>(|key| number(key, data_type))),
        DataType::Float32 => {
            Arc::new(keys.unary::<_, Float32Type>(|key| f32::from_bits(flip_32(key as i32) as u32)))
        }
        _ => retyped(&cast(keys, &storage(data_type))?, data_type)?,
    })
}

/// A key's value, in units of the type's last digit.
pub(crate) fn number(key: i64, data_type: &DataType) -> f64 {
    match data_type {
        DataType::Float64 => f64::from_bits(flip_64(key) as u64),
        DataType::Float32 => f64::from(f32::from_bits(flip_32(key as i32) as u32)),
        _ => key as f64,
    }
}

/// The key that is nearest to a [`number`], or for whole numbers the next above it.
pub(crate) fn key_of(number: f64, data_type: &DataType) -> i64 {
    match data_type {
        DataType::Float64 => flip_64(number.to_bits() as i64),
        DataType::Float32 => i64::from(flip_32((number as f32).to_bits() as i32)),
        _ => number.ceil() as i64,
    }
}

/// How much of the line lies from one key to another, both included.
pub(crate) fn width(low: i64, high: i64, data_type: &DataType) -> f64 {
    match data_type.is_floating() {
        true => number(high, data_type) - number(low, data_type),
        false => high.abs_diff(low) as f64 + 1.0,
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Float32Array, Float64Array, TimestampSecondArray, UInt8Array};

    use super::*;

    #[test]
    fn keys_keep_the_order_and_read_back() {
        let ascending: [ArrayRef; 5] = [
            Arc::new(Float64Array::from(vec![
                f64::NEG_INFINITY,
                -1.5,
                -0.0,
                0.0,
                1e-300,
                f64::INFINITY,
                f64::NAN,
            ])),
            Arc::new(Float32Array::from(vec![-2.0, -0.0, 0.0, 0.1])),
            Arc::new(UInt8Array::from(vec![0, 255])),
            Arc::new(Decimal128Array::from(vec![-150, 1, 2]).with_precision_and_scale(38, 2).unwrap()),
            Arc::new(TimestampSecondArray::from(vec![-1, 5]).with_timezone("+05:30")),
        ];
        for values in ascending {
            let keys = to_keys(&values).unwrap();
            assert!(keys.values().is_sorted_by(|a, b| a < b));
            assert_eq!(from_keys(&keys, values.data_type()).unwrap().to_data(), values.to_data());
        }
    }
}
