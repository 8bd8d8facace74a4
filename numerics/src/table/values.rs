//! What a table holds for each cell beside its facts.

use serde::{Deserialize, Serialize};

use super::group_ids::{GroupIds, take};

/// An aggregate of the measure with this number. Groups of cells have it too, by merging their cells'.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    /// The facts whose measure is not NULL. A table that has a measure's sums has these before them.
    Count(usize),
    Sum(usize),
    /// +∞ for a cell without values.
    Min(usize),
    /// −∞ for a cell without values.
    Max(usize),
}

impl Value {
    pub fn measure(self) -> usize {
        let (Self::Count(measure) | Self::Sum(measure) | Self::Min(measure) | Self::Max(measure)) = self;
        measure
    }

    /// The same aggregate of another measure.
    pub(crate) fn of(mut self, other: usize) -> Self {
        let (Self::Count(measure) | Self::Sum(measure) | Self::Min(measure) | Self::Max(measure)) = &mut self;
        *measure = other;
        self
    }

    pub fn is_extreme(self) -> bool {
        matches!(self, Self::Min(_) | Self::Max(_))
    }

    /// What a cell without facts has.
    pub fn of_nothing(self) -> f64 {
        match self {
            Self::Count(_) | Self::Sum(_) => 0.0,
            Self::Min(_) => f64::INFINITY,
            Self::Max(_) => f64::NEG_INFINITY,
        }
    }

    /// Merges each of the `values` into the total of its group.
    pub fn merge_into(self, totals: &mut [f64], groups: &[u32], values: &[f64]) {
        fn merge(totals: &mut [f64], groups: &[u32], values: &[f64], both: impl Fn(f64, f64) -> f64) {
            for (&group, &value) in groups.iter().zip(values) {
                totals[group as usize] = both(totals[group as usize], value);
            }
        }
        match self {
            Self::Count(_) | Self::Sum(_) => merge(totals, groups, values, |a, b| a + b),
            Self::Min(_) => merge(totals, groups, values, f64::min),
            Self::Max(_) => merge(totals, groups, values, f64::max),
        }
    }

    /// The minimum and the maximum of each of the measures.
    pub fn extremes(measures: impl IntoIterator<Item = usize>) -> Vec<Self> {
        measures.into_iter().flat_map(|measure| [Self::Min(measure), Self::Max(measure)]).collect()
    }

    /// What sums and averages of the measures take.
    pub fn totals(measures: impl IntoIterator<Item = usize>) -> Vec<Self> {
        measures.into_iter().flat_map(|measure| [Self::Count(measure), Self::Sum(measure)]).collect()
    }
}

/// One value for each cell of a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ValueColumn {
    pub value: Value,
    pub data: Vec<f64>,
}

impl ValueColumn {
    pub(crate) fn take(&self, rows: &[u32]) -> Self {
        Self { value: self.value, data: take(&self.data, rows) }
    }

    /// The value of each group.
    pub(crate) fn merge(&self, groups: &GroupIds) -> Self {
        let mut data = vec![self.value.of_nothing(); groups.bound];
        self.value.merge_into(&mut data, &groups.of_row, &self.data);
        Self { value: self.value, data }
    }
}

/// How the effects of several dimensions on a measure's mean combine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    /// They add.
    #[default]
    Identity,
    /// They multiply, which suits a measure whose sums are never negative, and keeps its estimates so.
    Log,
}

impl Link {
    pub(crate) fn of(sums: &[f64]) -> Self {
        Self::log_if(sums.iter().all(|&sum| sum >= 0.0))
    }

    pub(crate) fn log_if(never_negative: bool) -> Self {
        if never_negative { Self::Log } else { Self::Identity }
    }

    /// The link of two tables' cells together.
    pub(crate) fn and(self, other: Self) -> Self {
        Self::log_if(self.multiplies() && other.multiplies())
    }

    pub(crate) fn multiplies(self) -> bool {
        self == Self::Log
    }
}
