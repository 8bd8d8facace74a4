//! The structure of a hierarchical model, apart from any data.

use std::cmp::Reverse;
use std::ops::{BitAnd, BitOr, Sub};

use itertools::Itertools;
use rustc_hash::FxHashMap;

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

pub(crate) fn describe(terms: &[Dims], names: &[String]) -> String {
    terms.iter().map(|term| term.describe(names)).join(", ")
}

/// The free parameters: Π (members − 1) for each non-empty subset of a term.
pub(crate) fn parameters(terms: &[Dims], shape: &[usize]) -> f64 {
    // Splits the subsets by whether they hold one dimension, since there are too many to list.
    fn count(terms: Vec<Dims>, shape: &[usize], known: &mut FxHashMap<Vec<Dims>, f64>) -> f64 {
        if let [term] = terms[..] {
            return term.cells(shape);
        }
        if let Some(&count) = known.get(&terms) {
            return count;
        }
        let d = Dims::union(terms.iter().copied()).iter().next().expect("two maximal terms are not empty");
        let remove = |term: &Dims| *term - Dims::one(d);
        let without = count(maximal(terms.iter().map(remove)), shape, known);
        let with = count(maximal(terms.iter().filter(|term| term.has(d)).map(remove)), shape, known);
        *known.entry(terms).or_insert(without + (shape[d] as f64 - 1.0) * with)
    }
    count(terms.to_vec(), shape, &mut FxHashMap::default()) - 1.0
}

/// A model cut at every separator that lies inside a term.
///
/// Its fit is the product of the components' own fits, divided by the separators' observed margins.
/// A component of one term is fitted by its margin; a model with no other kind is decomposable.
#[derive(Debug, Clone, Default)]
pub(crate) struct Decomposition {
    /// Each component's terms, in canonical form.
    pub components: Vec<Vec<Dims>>,
    /// One fewer than the components.
    pub separators: Vec<Dims>,
}

impl Decomposition {
    pub fn new(terms: &[Dims]) -> Self {
        let mut done = Self::default();
        let mut pending = vec![terms.to_vec()];
        while let Some(terms) = pending.pop() {
            match cut(&terms) {
                Some(sides) => {
                    done.separators.push(sides[0] & sides[1]);
                    pending.extend(sides.map(|side| maximal(terms.iter().map(|&term| term & side))));
                }
                None => done.components.push(terms),
            }
        }
        // A cut that was wider than it had to be leaves a component that only cancels its separator.
        done.components.retain(|terms| {
            let same = done.separators.iter().position(|&separator| terms[..] == [separator]);
            same.map(|separator| done.separators.remove(separator)).is_none()
        });
        done
    }
}

/// Two smaller sets of dimensions that hold every term between them, and overlap inside one term.
fn cut(terms: &[Dims]) -> Option<[Dims; 2]> {
    let all = Dims::union(terms.iter().copied());
    let neighbours = neighbours(terms);
    terms.iter().find_map(|&term| {
        let mut rest = all - term;
        while let Some(start) = rest.iter().next() {
            let side = reach(&neighbours, start, term);
            if side != all {
                return Some([side, (all - side) | (term & side)]);
            }
            rest = rest - side;
        }
        None
    })
}

/// For each dimension, the dimensions that share a term with it, itself included.
pub(crate) fn neighbours(terms: &[Dims]) -> Vec<Dims> {
    let width = Dims::union(terms.iter().copied()).iter().last().map_or(0, |last| last + 1);
    let mut neighbours = vec![Dims::NONE; width];
    for &term in terms {
        term.iter().for_each(|d| neighbours[d] = neighbours[d] | term);
    }
    neighbours
}

/// The dimensions reached from `start` by paths that may end in `wall`, but not cross it.
pub(crate) fn reach(neighbours: &[Dims], start: usize, wall: Dims) -> Dims {
    let (mut reached, mut frontier) = (Dims::one(start), Dims::one(start));
    while !frontier.is_empty() {
        let next = Dims::union(frontier.iter().map(|d| neighbours[d]));
        frontier = next - reached - wall;
        reached = reached | next;
    }
    reached
}

#[cfg(test)]
mod tests {
    use super::*;

    fn model(terms: &[&[usize]]) -> Vec<Dims> {
        maximal(terms.iter().map(|term| Dims::of(term.iter().copied())))
    }

    #[test]
    fn parameters_are_counted_without_listing_subsets() {
        assert_eq!(parameters(&model(&[&[0, 2, 3], &[0, 1]]), &[3, 2, 4, 2]), 26.0);
        let all_but_the_highest = maximal(Dims::of(0..40).faces());
        assert_eq!(parameters(&all_but_the_highest, &[2; 40]), 2_f64.powi(40) - 2.0);
    }

    #[test]
    fn only_cycles_stay_together() {
        let parts = Decomposition::new(&model(&[&[0, 1, 4], &[1, 2], &[0, 2], &[2, 3], &[5]]));
        let cycles = parts.components.iter().filter(|terms| terms.len() > 1).collect_vec();
        assert_eq!(cycles, [&model(&[&[0, 1], &[0, 2], &[1, 2]])]);
        assert_eq!(parts.separators.iter().map(|s| s.len()).sorted().collect_vec(), [0, 1, 2]);
    }
}
