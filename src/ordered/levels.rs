//! The coarser levels of an ordered dimension. Each is a rule, so that members which an update adds have theirs too.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{DatePart, date_part};
use arrow::datatypes::{DataType, Int32Type};
use datafusion::common::Result;
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use synopsis_numerics::Level;

use super::cut_points::cut_points;
use super::histogram::Bucket;
use super::keys::{is_ordered, to_keys};

/// A number's levels. Each has about four times the bins of the one before, which halves the error of a cut bin twice.
const BINS: [usize; 4] = [4, 16, 64, 256];
/// Fewer members cost little at their finest.
const FEWEST_MEMBERS: usize = 32;

/// The order of the variants is part of the cube file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum LevelRule {
    /// The first keys of all bins but the lowest.
    Cuts(Vec<i64>),
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    HourOfWeek,
    HourOfDay,
    DayOfWeek,
    MonthOfYear,
}

pub(crate) fn has_calendar(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

impl LevelRule {
    /// The levels that are worth having for `members` in ascending order, which reach up to `highest` and have these `facts`.
    pub fn all(members: &ArrayRef, highest: &ArrayRef, facts: &[f64]) -> Result<Vec<Self>> {
        let data_type = members.data_type();
        let keys = (is_ordered(data_type) && members.len() >= FEWEST_MEMBERS)
            .then(|| to_keys(members).ok().zip(to_keys(highest).ok()));
        let Some((low, high)) = keys.flatten() else { return Ok(vec![]) };
        if has_calendar(data_type) {
            use LevelRule::{
                Day, DayOfWeek, Hour, HourOfDay, HourOfWeek, Month, MonthOfYear, Quarter, Week, Year,
            };
            let rules =
                [Hour, Day, Week, Month, Quarter, Year, HourOfWeek, HourOfDay, DayOfWeek, MonthOfYear];
            // A level is of no use if it splits bins, or pools few members or all.
            let level = |rule: Self| {
                let [level, at_highest] = [members, highest].map(|values| rule.level(values).ok());
                level
                    .filter(|level| {
                        Some(level) == at_highest.as_ref() && (2..=members.len() / 2).contains(&level.members)
                    })
                    .map(|level| (rule, level))
            };
            let levels = rules.into_iter().filter_map(level).unique_by(|(_, level)| level.of_member.clone());
            return Ok(levels.map(|(rule, _)| rule).collect());
        }
        let bucket = |(low, high, &count): (Option<i64>, Option<i64>, &f64)| {
            Some(Bucket { low: low?, high: high?, count })
        };
        let buckets = izip!(&low, &high, facts).filter_map(bucket).collect_vec();
        // Each level has the cuts of the coarser ones too. Otherwise an estimate over it could not use their margins.
        let (mut cuts, mut rules) = (BTreeSet::new(), vec![]);
        for bins in BINS.into_iter().filter(|bins| 2 * bins <= buckets.len()) {
            cuts.extend(cut_points(&buckets, bins, data_type));
            rules.insert(0, Self::Cuts(cuts.iter().copied().collect()));
        }
        Ok(rules)
    }

    /// Its members are numbered as they first occur, so more `members` at the end change no earlier number.
    pub fn level(&self, members: &ArrayRef) -> Result<Level> {
        use DatePart::{DayOfWeekMonday0, DayOfYear, Hour, Month, Quarter, WeekISO, Year, YearISO};
        let parts: &[DatePart] = match self {
            Self::Cuts(cuts) => {
                return Ok(numbered(to_keys(members)?.iter().map(|key| {
                    Some(cuts.partition_point(|&cut| Some(cut) <= key) as i64).filter(|_| key.is_some())
                })));
            }
            Self::Hour => &[Year, DayOfYear, Hour],
            Self::Day => &[Year, DayOfYear],
            Self::Week => &[YearISO, WeekISO],
            Self::Month => &[Year, Month],
            Self::Quarter => &[Year, Quarter],
            Self::Year => &[Year],
            Self::HourOfWeek => &[DayOfWeekMonday0, Hour],
            Self::HourOfDay => &[Hour],
            Self::DayOfWeek => &[DayOfWeekMonday0],
            Self::MonthOfYear => &[Month],
        };
        let mut periods = vec![Some(0); members.len()];
        for &part in parts {
            let values = date_part(members, part)?;
            for (period, value) in periods.iter_mut().zip(values.as_primitive::<Int32Type>()) {
                // No part but the first reaches a thousand.
                *period =
                    period.zip(value).map(|(period, value): (i64, i32)| 1000 * period + i64::from(value));
            }
        }
        Ok(numbered(periods.into_iter()))
    }
}

fn numbered(labels: impl Iterator<Item = Option<i64>>) -> Level {
    let mut numbers = FxHashMap::default();
    let number = |label| {
        let next = numbers.len() as u32;
        *numbers.entry(label).or_insert(next)
    };
    let of_member = labels.map(number).collect();
    Level { of_member, members: numbers.len() }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn each_level_of_a_number_is_a_function_of_the_finer_ones() {
        let members: ArrayRef = Arc::new(Int64Array::from_iter_values((0..1100).map(|n| 21 + n * 3 + n % 3)));
        let facts = (0..1100).map(|n| f64::from(1 + n * n % 97)).collect_vec();
        let rules = LevelRule::all(&members, &members, &facts).unwrap();
        assert_eq!(rules.len(), BINS.len());
        for (finer, coarser) in rules.iter().map(|rule| rule.level(&members).unwrap()).tuple_windows() {
            assert_eq!(izip!(&finer.of_member, &coarser.of_member).unique().count(), finer.members);
        }
    }
}
