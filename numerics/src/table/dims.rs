//! Sets of dimensions.

use std::cmp::Reverse;
use std::ops::{BitAnd, BitOr, Sub};

use itertools::Itertools;

/// A set of dimensions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Dims(u128);

impl Dims {
    pub const CAPACITY: usize = u128::BITS as usize;
    pub const NONE: Self = Self(0);

    pub fn one(dimension: usize) -> Self {
        Self(1 << dimension)
    }

    pub fn of(dimensions: impl IntoIterator<Item = usize>) -> Self {
        Self::union(dimensions.into_iter().map(Self::one))
    }

    pub fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        sets.into_iter().fold(Self::NONE, BitOr::bitor)
    }

    /// The dimensions that are in more than one of the sets.
    pub fn shared(sets: impl IntoIterator<Item = Self>) -> Self {
        let add = |(seen, shared): (Self, Self), set| (seen | set, shared | (seen & set));
        sets.into_iter().fold((Self::NONE, Self::NONE), add).1
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn has(self, dimension: usize) -> bool {
        self.meets(Self::one(dimension))
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn covers(self, other: Self) -> bool {
        (other - self).is_empty()
    }

    /// The dimensions in increasing order, which is also the order of a table's columns.
    pub fn iter(mut self) -> impl Iterator<Item = usize> + Clone {
        std::iter::from_fn(move || {
            let first = (!self.is_empty()).then(|| self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(first)
        })
    }

    /// The column that holds `dimension` in a table over these dimensions.
    pub fn position(self, dimension: usize) -> usize {
        Self(self.0 & ((1 << dimension) - 1)).len()
    }

    /// The subsets that lack one dimension.
    pub fn faces(self) -> impl Iterator<Item = Self> {
        self.iter().map(move |d| self - Self::one(d))
    }

    /// The size of the dense table.
    pub fn cells(self, shape: &[usize]) -> f64 {
        self.iter().map(|d| shape[d] as f64).product()
    }

    /// Sorts sets of one size as a dictionary would.
    pub fn alphabetical(self) -> impl Ord {
        Reverse(self.0.reverse_bits())
    }

    pub fn describe(self, names: &[String]) -> String {
        self.iter().map(|d| &names[d]).join("*")
    }
}

impl BitOr for Dims {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Dims {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Dims {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// The canonical form of a model: the terms that lie in no other, largest first.
pub(crate) fn maximal(terms: impl IntoIterator<Item = Dims>) -> Vec<Dims> {
    let mut kept: Vec<Dims> = vec![];
    for term in terms.into_iter().sorted_unstable_by_key(|term| (Reverse(term.len()), term.alphabetical())) {
        if !kept.iter().any(|larger| larger.covers(term)) {
            kept.push(term);
        }
    }
    kept
}

/// Terms as a formula, such as `a*b, c`.
pub(crate) fn formula(terms: &[Dims], names: &[String]) -> String {
    terms.iter().map(|term| term.describe(names)).join(", ")
}
