//! The cube that would answer an aggregate, whatever the literals in its filters.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;

use crate::ordered::bins::Period;
use crate::ordered::levels::has_calendar;

#[derive(Debug, Clone, Default)]
pub(crate) struct Demand {
    /// The `FROM` and `WHERE` clauses.
    pub source: String,
    /// The rows of the largest table.
    pub facts: usize,
    /// By their SQL.
    pub dimensions: BTreeMap<String, Dimension>,
    pub measures: BTreeMap<String, DataType>,
    /// Whether the measures need their squares and extremes.
    pub needs_spread: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Dimension {
    pub data_type: DataType,
    /// The `FROM` clause of its table, if it reads just one.
    pub table: Option<String>,
    /// Whether it is only compared, so that ranges of its values may do.
    pub is_only_tested: bool,
}

impl Dimension {
    pub fn has_periods(&self) -> bool {
        self.is_only_tested && has_calendar(&self.data_type)
    }

    /// Whether a period holds at most one of its values.
    pub fn is_whole_at(&self, period: Period) -> bool {
        self.data_type == DataType::Date32 && [Period::DAY, Period::HOUR].contains(&period)
    }

    /// Whether `cube_fit` would put its values in bins if they were many, though they have been counted.
    pub fn may_be_binned(&self) -> bool {
        self.data_type.is_decimal() || matches!(self.data_type, DataType::Timestamp(..))
    }
}

impl Demand {
    fn has_dimensions_of(&self, other: &Self) -> bool {
        let has = |(sql, theirs): (&String, &Dimension)| {
            self.dimensions.get(sql).is_some_and(|ours| ours.has_periods() == theirs.has_periods())
        };
        self.source == other.source && other.dimensions.iter().all(has)
    }

    pub(super) fn has_cells_of(&self, other: &Self) -> bool {
        self.dimensions.len() == other.dimensions.len() && self.has_dimensions_of(other)
    }

    pub(super) fn add_measures(&mut self, other: Self) {
        self.measures.extend(other.measures);
        self.needs_spread |= other.needs_spread;
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.has_dimensions_of(other)
            && other.measures.keys().all(|measure| self.measures.contains_key(measure))
            && (self.needs_spread || !other.needs_spread)
    }
}
