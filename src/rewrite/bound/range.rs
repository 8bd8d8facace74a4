//! Interval arithmetic with SQL's NULL. A Boolean is a number, 0 or 1.

/// A comparison or a ranking picks the extremes of many groups, among which one in twenty is outside its bar. So it
/// is only sure where ranges this many times as wide agree, which is the bars' hard limit.
const WIDENING: f64 = 3.0;

/// The values that the exact query may give.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Range {
    /// Above `high` if the value is surely NULL.
    pub low: f64,
    pub high: f64,
    pub may_be_null: bool,
}

impl Range {
    pub const NULL: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY, may_be_null: true };
    pub const NOTHING: Self = Self { may_be_null: false, ..Self::NULL };
    pub const ANY: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY, may_be_null: true };

    /// From one end to the other, in either order.
    pub fn between(a: f64, b: f64) -> Self {
        if a.is_nan() || b.is_nan() {
            Self::ANY
        } else {
            Self { low: a.min(b), high: a.max(b), may_be_null: false }
        }
    }

    pub fn exactly(value: Option<f64>) -> Self {
        value.map_or(Self::NULL, |value| Self::between(value, value))
    }

    pub fn boolean(may_be_false: bool, may_be_true: bool, may_be_null: bool) -> Self {
        let values = [(may_be_false, 0.0), (may_be_true, 1.0)].into_iter().filter(|(may_be, _)| *may_be);
        values.fold(Self::NOTHING, |range, (_, value)| range.or_value(value)).or_null(may_be_null)
    }

    pub fn has_values(self) -> bool {
        self.low <= self.high
    }

    pub fn may_be_true(self) -> bool {
        self.high >= 1.0
    }

    pub fn may_be_false(self) -> bool {
        self.low <= 0.0
    }

    pub fn is_true(self) -> bool {
        !self.may_be_false() && !self.may_be_null
    }

    pub fn or(self, other: Self) -> Self {
        let may_be_null = self.may_be_null || other.may_be_null;
        Self { low: self.low.min(other.low), high: self.high.max(other.high), may_be_null }
    }

    pub fn or_value(self, value: f64) -> Self {
        self.or(Self::between(value, value))
    }

    pub fn or_null(self, may_be_null: bool) -> Self {
        Self { may_be_null: self.may_be_null || may_be_null, ..self }
    }

    pub fn without_null(self) -> Self {
        Self { may_be_null: false, ..self }
    }

    /// With 0 in the place of NULL, as a sum or an error counts it.
    pub fn null_as_zero(self) -> Self {
        if self.may_be_null { self.without_null().or_value(0.0) } else { self }
    }

    /// The furthest that a value in the range is from this one.
    pub fn distance(self, value: f64) -> f64 {
        (value - self.low).max(self.high - value)
    }

    pub fn widened(self) -> Self {
        let more = (WIDENING - 1.0) / 2.0 * (self.high - self.low);
        if more > 0.0 { Self { low: self.low - more, high: self.high + more, ..self } } else { self }
    }

    /// Under a function that only rises or only falls.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        if self.has_values() {
            Self::between(function(self.low), function(self.high)).or_null(self.may_be_null)
        } else {
            self
        }
    }

    /// Under a function whose extremes lie at the corners.
    pub fn combine(self, other: Self, function: impl Fn(f64, f64) -> f64) -> Self {
        if !self.has_values() || !other.has_values() {
            return Self::NULL;
        }
        let edge = |a: f64| Self::between(function(a, other.low), function(a, other.high));
        edge(self.low).or(edge(self.high)).or_null(self.may_be_null || other.may_be_null)
    }

    pub fn divide(self, divisor: Self) -> Self {
        if self.has_values() && divisor.low <= 0.0 && divisor.high >= 0.0 {
            Self::ANY
        } else {
            self.combine(divisor, |a, b| a / b)
        }
    }

    pub fn abs(self) -> Self {
        if self.low < 0.0 && self.high > 0.0 { self.map(f64::abs).or_value(0.0) } else { self.map(f64::abs) }
    }

    pub fn is_below(self, other: Self) -> Self {
        self.compare(other, |a, b| (a.high >= b.low, a.low < b.high))
    }

    pub fn equals(self, other: Self) -> Self {
        self.compare(other, |a, b| (a.low != b.high || a.high != b.low, a.low <= b.high && b.low <= a.high))
    }

    /// `outcomes` tells whether the comparison may be false, and whether it may be true.
    fn compare(self, other: Self, outcomes: impl Fn(Self, Self) -> (bool, bool)) -> Self {
        if !self.has_values() || !other.has_values() {
            return Self::NULL;
        }
        let (may_be_false, may_be_true) = outcomes(self.widened(), other.widened());
        Self::boolean(may_be_false, may_be_true, self.may_be_null || other.may_be_null)
    }

    pub fn negated(self) -> Self {
        self.map(|truth| 1.0 - truth)
    }

    pub fn and(self, other: Self) -> Self {
        let gives_null = |a: Self, b: Self| a.may_be_null && (b.may_be_null || b.may_be_true());
        Self::boolean(
            self.may_be_false() || other.may_be_false(),
            self.may_be_true() && other.may_be_true(),
            gives_null(self, other) || gives_null(other, self),
        )
    }

    pub fn either(self, other: Self) -> Self {
        self.negated().and(other.negated()).negated()
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn a_result_holds_those_of_all_values_in_the_operands() {
        let ends = [-3.0, -0.5, 0.0, 2.0];
        let ranges = || iproduct!(ends, ends).map(|(a, b)| Range::between(a, b));
        let inside = |range: Range| [range.low, range.low.midpoint(range.high), range.high];
        let holds = |range: Range, value: f64| value.is_nan() || (range.low..=range.high).contains(&value);
        for (a, b) in iproduct!(ranges(), ranges()) {
            for (x, y) in iproduct!(inside(a), inside(b)) {
                assert!(
                    holds(a.combine(b, |a, b| a * b), x * y)
                        && holds(a.divide(b), x / y)
                        && holds(a.abs(), x.abs())
                );
                assert!(holds(a.is_below(b), f64::from(x < y)) && holds(a.equals(b), f64::from(x == y)));
            }
        }
    }

    #[test]
    fn and_follows_three_valued_logic() {
        let [no, yes, null] = [Some(0.0), Some(1.0), None].map(Range::exactly);
        assert_eq!([no.and(null), yes.and(null), yes.and(yes), yes.either(null)], [no, null, yes, yes]);
        assert_eq!(no.or(yes).and(null), no.or(null));
    }
}
