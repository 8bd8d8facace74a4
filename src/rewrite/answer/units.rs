//! The numbers that sums are worked out in. Either way they count units of the argument's last digit.

use std::sync::Arc;

use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, i256};
use arrow::util::display::FormatOptions;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, cast, lit};

use crate::columns::members::retyped;
use crate::columns::numbers::{scale, value_type, without_point};
use crate::rewrite::kernel::{Kernel, floats, nullable};
use crate::util::refusal::refuse;

pub(super) const STRICT: CastOptions = CastOptions { safe: false, format_options: FormatOptions::new() };

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Units {
    Float,
    /// A decimal type with no digits after the point, for an exact sum that must keep every digit.
    Whole(DataType),
}

impl Units {
    pub fn whole_for(result: &DataType) -> Self {
        Self::Whole(match result {
            DataType::Decimal256(..) => DataType::Decimal256(76, 0),
            _ => DataType::Decimal128(38, 0),
        })
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Float => DataType::Float64,
            Self::Whole(data_type) => data_type.clone(),
        }
    }

    pub fn number(&self, number: i128) -> Expr {
        lit(match self {
            Self::Float => ScalarValue::from(number as f64),
            Self::Whole(DataType::Decimal256(digits, _)) => {
                ScalarValue::Decimal256(Some(i256::from_i128(number)), *digits, 0)
            }
            Self::Whole(_) => ScalarValue::Decimal128(Some(number), 38, 0),
        })
    }

    pub fn one(&self) -> Expr {
        self.number(1)
    }

    pub fn power_of_ten(&self, digits: i32) -> Result<Expr> {
        match (self, u32::try_from(digits).ok().and_then(|digits| 10_i128.checked_pow(digits))) {
            (Self::Float, _) => Ok(lit(10_f64.powi(digits))),
            (_, Some(power)) => Ok(self.number(power)),
            _ => refuse!("the sum has more digits than it can keep", "Cast the measure to DOUBLE"),
        }
    }

    /// One of the marginal's columns.
    pub fn total(&self, total: Expr) -> Expr {
        if *self == Self::Float { total } else { cast(total, self.data_type()) }
    }

    /// A value that involves no measure.
    pub fn of(&self, value: &Expr, schema: &DFSchema) -> Result<Expr> {
        let (data_type, wanted) = (value.get_type(schema)?, self.data_type());
        if !value_type(&data_type).is_numeric() {
            // Such a value can only be counted.
            return Ok(lit(ScalarValue::try_from(&wanted)?));
        }
        if scale(&data_type) == 0 {
            return Ok(cast(value.clone(), wanted));
        }
        let plain = value_type(&data_type).clone();
        Ok(Kernel::call("units", vec![value.clone()], nullable(wanted.clone()), move |values| {
            Ok(cast_with_options(
                &retyped(&cast_with_options(&values[0], &plain, &STRICT)?, &without_point(&plain))?,
                &wanted,
                &STRICT,
            )?)
        }))
    }

    pub fn product(&self, a: Expr, b: Expr) -> Expr {
        match (a == self.one(), b == self.one()) {
            (true, _) => b,
            (_, true) => a,
            _ => a * b,
        }
    }

    /// A measure's coefficient. Infinity times a sum is not the sum of the products, which may have either sign.
    pub fn finite(&self, coefficient: Expr) -> Expr {
        if *self != Self::Float || coefficient == self.one() {
            return coefficient;
        }
        Kernel::call("finite", vec![coefficient], nullable(DataType::Float64), |values| {
            let values = floats(&values[0])?;
            if let Some(value) = values.iter().flatten().find(|value| !value.is_finite()) {
                refuse!(
                    "a cube keeps only the sums of a measure, and here they are multiplied by {value}",
                    "Leave out the rows that divide by zero, or query the table"
                );
            }
            Ok(Arc::new(values))
        })
    }
}

/// A `DOUBLE`, or 0 where the condition does not hold.
pub(super) fn only_if(condition: Expr, value: Expr) -> Expr {
    Expr::Case(Case::new(None, vec![(Box::new(condition), Box::new(value))], Some(Box::new(lit(0.0)))))
}

/// Whether a cast between numbers can neither round nor fail, and so commutes with sums.
pub(super) fn keeps_digits(from: &DataType, to: &DataType) -> bool {
    let (from, to) = (value_type(from), value_type(to));
    // The bits or the decimal digits before the point.
    let bits = |of: &DataType| {
        of.primitive_width().map_or(0, |bytes| 8 * bytes as i32) - i32::from(of.is_signed_integer())
    };
    let digits = |of: &DataType| match *of {
        DataType::Decimal32(digits, _)
        | DataType::Decimal64(digits, _)
        | DataType::Decimal128(digits, _)
        | DataType::Decimal256(digits, _) => i32::from(digits) - scale(of),
        _ => (f64::from(bits(of)) * 2_f64.log10()).ceil() as i32,
    };
    match (from, to) {
        _ if from == to || *to == DataType::Float64 => true,
        _ if from.is_floating() || to.is_floating() || !to.is_numeric() => false,
        _ if to.is_integer() => {
            from.is_integer()
                && bits(to) >= bits(from)
                && (to.is_signed_integer() || from.is_unsigned_integer())
        }
        // Type coercion stops at 38 digits, and leaves at least 15 before the point: as many as a cube's sums have.
        _ => scale(to) >= scale(from) && digits(to) >= digits(from).min(15),
    }
}
