//! Point masses: single values that hold much of a continuous column, as 0 does of dividends.
//!
//! Moments cannot see them: points can have every moment of such a column and hardly a zero among them.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::rows::{Range, Rows, sorted};
use super::survey::Survey;

/// The rows in which masses are looked for. They tell a share of 2% to within a tenth of itself.
const SEARCHED_ROWS: usize = 1 << 13;
/// A value with fewer rows is no mass, whatever its share: in a tiny table every value has a large one.
const LEAST_ROWS: usize = 20;
/// Any value with this share is a mass. Hours of the day, at up to 7% each, stay continuous.
const LARGE_SHARE: f64 = 0.1;
/// So is a spike: a value with this share, and [`SPIKE_HEIGHT`] times that of the values next to it.
const SPIKE_SHARE: f64 = 0.02;
const SPIKE_HEIGHT: f64 = 3.0;
/// In a column with at most this many values, such as months or ratings, each value is a mass.
const FEW_VALUES: usize = 20;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mass {
    pub value: f64,
    /// Whether it stands out from its neighbours. Smooth points are then a poor stand-in for the column.
    pub spike: bool,
}

/// The point masses of one column, ascending.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct ColumnMasses {
    pub masses: Vec<Mass>,
    /// Whether the sample has no other value.
    complete: bool,
    /// The largest share among the values that are no masses, as the ties of whole numbers have.
    largest_tie: f64,
}

impl ColumnMasses {
    /// `sample` is random and [`sorted`]. `all_values` are those of every row that is at hand.
    pub fn find(sample: &[(f64, f64)], all_values: impl Iterator<Item = f64>) -> Self {
        let total: f64 = sample.iter().map(|(_, weight)| weight).sum();
        let ties = sample.chunk_by(|a, b| a.0 == b.0).collect_vec();
        let shares = ties.iter().map(|ties| ties.iter().map(|tie| tie.1).sum::<f64>() / total).collect_vec();
        let (mut masses, mut largest_tie) = (Vec::new(), 0.0_f64);
        for (at, (ties, &share)) in izip!(&ties, &shares).enumerate() {
            let beside = [at.wrapping_sub(1), at + 1].map(|other| shares.get(other).copied().unwrap_or(0.0));
            let value = ties[0].0;
            // Models treat "none" apart from any amount, so a common 0 among many values is a spike too.
            let none = value == 0.0 && share >= LARGE_SHARE && shares.len() > FEW_VALUES;
            let spike = none || share >= SPIKE_SHARE.max(SPIKE_HEIGHT * beside[0].max(beside[1]));
            // A table of counts has one row for a value, however common that is.
            let counted = share >= LARGE_SHARE && share * total >= LEAST_ROWS as f64;
            if (ties.len() >= LEAST_ROWS || counted) && (spike || share >= LARGE_SHARE) {
                masses.push(Mass { value, spike });
            } else if ties.len() >= LEAST_ROWS {
                largest_tie = largest_tie.max(share);
            }
        }
        match few_values(all_values) {
            Some(values) if values.len() < 2 => Self::default(),
            Some(values) if total.max(sample.len() as f64) >= (LEAST_ROWS * values.len()) as f64 => {
                let is_spike = |value| masses.iter().any(|mass| mass.value == value && mass.spike);
                let masses = values.into_iter().map(|value| Mass { value, spike: is_spike(value) }).collect();
                Self { masses, complete: true, largest_tie: 0.0 }
            }
            _ => Self { masses, complete: false, largest_tie },
        }
    }

    /// The number of the mass that has this value, from 1, or else 0.
    #[inline]
    pub fn code(&self, value: f64) -> usize {
        izip!(1.., &self.masses).map(|(code, mass)| code * usize::from(mass.value == value)).sum()
    }
}

/// The distinct values, ascending, unless they are more than [`FEW_VALUES`].
fn few_values(values: impl Iterator<Item = f64>) -> Option<Vec<f64>> {
    let mut distinct: Vec<f64> = Vec::new();
    for value in values.filter(|value| !value.is_nan()) {
        // Without an early exit, this search has no branch to mispredict.
        if !distinct.iter().fold(false, |found, &known| found | (known == value)) {
            if distinct.len() == FEW_VALUES {
                return None;
            }
            distinct.push(value);
        }
    }
    distinct.sort_by(f64::total_cmp);
    Some(distinct)
}

/// The point masses of each continuous column. The default has none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Masses(Vec<ColumnMasses>);

impl Masses {
    pub fn find(survey: &Survey) -> Self {
        let samples = survey.random_sample(SEARCHED_ROWS);
        let of_column = |column| {
            let sample = sorted(samples.iter().flat_map(|rows| rows.weighted(column)));
            ColumnMasses::find(&sample, survey.strata.iter().flat_map(|s| s.sample.column(column)))
        };
        Self((0..survey.shape.continuous).map(of_column).collect())
    }

    /// Only the masses that stand out from their neighbours, for when the points cannot keep them all.
    pub fn spikes(&self) -> Self {
        let spikes = |column: &ColumnMasses| {
            let masses = column.masses.iter().filter(|mass| mass.spike).copied().collect();
            ColumnMasses { masses, complete: false, ..*column }
        };
        Self(self.0.iter().map(spikes).collect())
    }

    /// Whether so many pseudo-points would do worse than a sample on a condition such as `hour >= 17`. They
    /// fall between the values, and so put half of a tie on the wrong side. A sample errs by 1 / (2 √points).
    pub fn has_ties_that_matter(&self, points: usize) -> bool {
        self.0.iter().any(|column| column.largest_tie * (points as f64).sqrt() > 0.5)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|column| column.masses.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The numbers of the columns that have masses.
    pub fn column_numbers(&self) -> impl Iterator<Item = usize> {
        self.columns().map(|(number, _)| number)
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = (usize, &ColumnMasses)> {
        self.0.iter().enumerate().filter(|(_, column)| !column.masses.is_empty())
    }

    /// Whether a column of few values varies within these ranges, by values too rare for the sample.
    /// Pseudo-points would fall between them.
    pub(super) fn needs_real_rows(&self, ranges: &[Range]) -> bool {
        self.columns().any(|(number, column)| column.complete && ranges[number].varies())
    }

    /// Moves the pseudo-points that happen to lie on a mass, as the mean of −1 and 1 does on 0, by the least
    /// step. They stand for rows within `ranges` that do not.
    pub(super) fn avoid(&self, points: &mut Rows, ranges: &[Range]) {
        for (number, column) in self.columns().filter(|&(number, _)| ranges[number].varies()) {
            points.column_mut(number).filter(|value| column.code(**value) > 0).for_each(|v| *v = v.next_up());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masses(value: impl Fn(u32) -> f64) -> Vec<(f64, bool)> {
        let sample = sorted((0..5000).map(|row| (value(row), 1.0)));
        let found = ColumnMasses::find(&sample, sample.iter().map(|&(value, _)| value));
        found.masses.iter().map(|mass| (mass.value, mass.spike)).collect()
    }

    #[test]
    fn spikes_and_few_values_are_masses_and_an_even_spread_is_not() {
        assert_eq!(masses(|row| f64::from(row % 24)), []);
        assert_eq!(masses(|_| 7.0), []);
        assert_eq!(masses(|row| f64::from(row % 3)), [(0.0, false), (1.0, false), (2.0, false)]);
        assert_eq!(masses(|row| f64::from(row.clamp(2500, 4800))), [(2500.0, true), (4800.0, true)]);
    }
}
