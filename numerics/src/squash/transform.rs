//! Increasing maps that a column goes through before its moments are taken.

use serde::{Deserialize, Serialize};

use super::rows::{Range, sorted};

/// Ranks are interpolated between knots this far apart.
const KNOT_STEP: f64 = 1e-3;
/// In the tails, where values spread out, a step is at most this share of the way to the end.
const TAIL_STEP: f64 = 0.05;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Transform {
    #[default]
    None,
    /// sign(x) ln(1 + |x|).
    Log,
    /// The share of the table that lies below a value, ties counting half.
    Rank,
}

/// A [`Transform`] of one column.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Map {
    Identity,
    Log,
    Rank { values: Vec<f64>, ranks: Vec<f64> },
}

impl Map {
    /// `sample` holds weighted values of a column whose whole range is `range`.
    pub fn new(transform: Transform, sample: impl Iterator<Item = (f64, f64)>, range: Range) -> Self {
        match transform {
            Transform::Log => Self::Log,
            Transform::Rank if range.varies() => Self::rank(sample, range),
            _ => Self::Identity,
        }
    }

    fn rank(sample: impl Iterator<Item = (f64, f64)>, range: Range) -> Self {
        let sample = sorted(sample);
        let total: f64 = sample.iter().map(|(_, weight)| weight).sum();
        let (mut values, mut ranks) = (vec![range.low], vec![0.0]);
        let (mut below, mut highest) = (0.0, 1.0);
        for ties in sample.chunk_by(|a, b| a.0 == b.0) {
            let share = ties.iter().map(|(_, weight)| weight).sum::<f64>() / total;
            let (value, rank) = (ties[0].0, below + share / 2.0);
            below += share;
            if value == range.low {
                ranks[0] = rank;
            } else if value == range.high {
                highest = rank;
            } else if rank - ranks[ranks.len() - 1] > KNOT_STEP.min(TAIL_STEP * rank.min(1.0 - rank))
                && rank < 1.0
            {
                values.push(value);
                ranks.push(rank);
            }
        }
        values.push(range.high);
        ranks.push(highest);
        Self::Rank { values, ranks }
    }

    pub fn apply(&self, value: f64) -> f64 {
        match self {
            Self::Identity => value,
            Self::Log => value.abs().ln_1p().copysign(value),
            Self::Rank { values, ranks } => interpolate(values, ranks, value),
        }
    }

    pub fn invert(&self, image: f64) -> f64 {
        match self {
            Self::Identity => image,
            Self::Log => image.abs().exp_m1().copysign(image),
            Self::Rank { values, ranks } => interpolate(ranks, values, image),
        }
    }
}

fn interpolate(from: &[f64], to: &[f64], at: f64) -> f64 {
    let right = from.partition_point(|&knot| knot <= at).clamp(1, from.len() - 1);
    let share = (at - from[right - 1]) / (from[right] - from[right - 1]);
    to[right - 1] + share * (to[right] - to[right - 1])
}
