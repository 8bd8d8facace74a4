//! What a table holds for each cell beside its facts.

use super::group_ids::{GroupIds, take};

/// An aggregate of the measure with this number. Groups of cells have it too, by merging their cells'.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
#[derive(Debug, Clone, PartialEq)]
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
        let fold = |none: f64, pick: fn(f64, f64) -> f64| {
            let mut picked = vec![none; groups.bound];
            groups
                .of_row
                .iter()
                .zip(&self.data)
                .for_each(|(&group, &x)| picked[group as usize] = pick(picked[group as usize], x));
            picked
        };
        let data = match self.value {
            Value::Count(_) | Value::Sum(_) => groups.sum(&self.data),
            Value::Min(_) => fold(f64::INFINITY, f64::min),
            Value::Max(_) => fold(f64::NEG_INFINITY, f64::max),
        };
        Self { value: self.value, data }
    }
}

/// How the effects of several dimensions on a measure's mean combine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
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
