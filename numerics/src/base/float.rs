//! Small facts about floating-point numbers.

/// The decimal units of a column: 1, 0.1, and so on.
pub(crate) const UNITS_PER_ONE: [f64; 7] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6];

/// The power of two at or below the value's size; −1023 for zero.
pub(crate) fn exponent(value: f64) -> i64 {
    (value.abs().to_bits() >> (f64::MANTISSA_DIGITS - 1)) as i64 - 1023
}

/// A part of nothing is 0.
pub(crate) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
