//! The queries that a cube is fitted for.

use itertools::iproduct;
use rand::Rng;
use rand::seq::{IndexedRandom, index};

use crate::Result;
use crate::base::error::require;
use crate::table::Dims;

/// The numbers of dimensions that ad hoc queries group by and filter on, all equally likely.
const GROUPED: [usize; 2] = [1, 2];
const FILTERED: [usize; 3] = [0, 1, 2];
/// A margin is worth this share of its gain to a query that touches further dimensions.
const WIDER_QUERIES: f64 = 0.5;

/// The dimensions that a query touches. The members that it keeps are taken to vary.
#[derive(Debug, Clone, PartialEq)]
pub struct QueryShape {
    pub grouped: Vec<usize>,
    /// Those that it only filters on.
    pub filtered: Vec<usize>,
    /// How much it matters, beside the others.
    pub weight: f64,
}

/// Decides which margins are worth their bytes, and which candidate model wins.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Workload {
    /// Queries that group by any 1 or 2 dimensions, and filter on up to 2 others.
    #[default]
    AdHoc,
    Queries(Vec<QueryShape>),
}

impl QueryShape {
    fn touched(&self) -> Vec<usize> {
        [&self.grouped[..], &self.filtered].concat()
    }
}

impl Workload {
    pub(crate) fn validate(&self, width: usize) -> Result<()> {
        let Self::Queries(shapes) = self else { return Ok(()) };
        let sound = |shape: &QueryShape| {
            let touched = shape.touched();
            touched.iter().all(|&d| d < width)
                && Dims::of(touched.iter().copied()).len() == touched.len()
                && shape.weight > 0.0
        };
        let total: f64 = shapes.iter().map(|shape| shape.weight).sum();
        require(
            total.is_normal() && shapes.iter().all(sound),
            "a workload needs queries of positive weight, each over distinct dimensions of the cube",
        )
    }

    /// The most dimensions that a query touches.
    pub(crate) fn widest(&self) -> usize {
        match self {
            Self::AdHoc => GROUPED[1] + FILTERED[2],
            Self::Queries(shapes) => shapes.iter().map(|shape| shape.touched().len()).max().unwrap_or(0),
        }
    }

    /// The share of the queries that touch just `dims`, and that of those which touch more, in a cube of `width`.
    pub(crate) fn shares(&self, dims: Dims, width: usize) -> [f64; 2] {
        let mut shares = [0.0; 2];
        match self {
            Self::AdHoc => {
                for touched in
                    iproduct!(GROUPED, FILTERED).map(|(a, b)| (a + b).min(width)).filter(|&n| n >= dims.len())
                {
                    let chance: f64 =
                        (0..dims.len()).map(|i| (touched - i) as f64 / (width - i) as f64).product();
                    shares[usize::from(touched > dims.len())] +=
                        chance / (GROUPED.len() * FILTERED.len()) as f64;
                }
            }
            Self::Queries(shapes) => {
                let total: f64 = shapes.iter().map(|shape| shape.weight).sum();
                for (touched, weight) in shapes.iter().map(|shape| (Dims::of(shape.touched()), shape.weight))
                {
                    shares[usize::from(touched != dims)] +=
                        if touched.covers(dims) { weight / total } else { 0.0 };
                }
            }
        }
        shares
    }

    /// How much the queries care for a margin.
    pub(crate) fn demand(&self, dims: Dims, width: usize) -> f64 {
        let [own, wider] = self.shares(dims, width);
        own + WIDER_QUERIES * wider
    }

    /// The dimensions that the query of this number touches, and how many of those, from the first, it groups by.
    pub(crate) fn draw(&self, number: usize, width: usize, rng: &mut impl Rng) -> (Vec<usize>, usize) {
        match self {
            Self::AdHoc => {
                let (grouped, filtered) =
                    (GROUPED[number % GROUPED.len()], FILTERED[number % FILTERED.len()]);
                (index::sample(rng, width, width.min(grouped + filtered)).into_vec(), grouped)
            }
            Self::Queries(shapes) => {
                let shape = shapes.choose_weighted(rng, |shape| shape.weight).expect("the workload is valid");
                (shape.touched(), shape.grouped.len())
            }
        }
    }
}
