//! A half-width as a function of the dimensions that a query touches and of a group's size.
//!
//! The constants here give a stored surface its meaning, so they are part of the file format.

use itertools::{Itertools, iproduct, izip};

use crate::table::Closeness;

/// A group is described by 1, x, x², x³ and a covariate, where x is its log size on a scale from −1 to 1.
pub(super) const BASIS: usize = 5;
const LEVEL: usize = 0;
const SLOPE: usize = 1;
/// Effects are stored in steps of this much of a logarithm.
pub(super) const STEP: f64 = 1.0 / 16.0;
/// Widens the interval of an answer with no `GROUP BY`. Few probed groups are of that kind, and no other
/// group's slack makes up for its miss.
const LONE_GROUP: f64 = 0.2;
/// The most dimensions of a query that count.
pub(super) const WIDEST: usize = 6;
/// The most dimensions that have an effect together.
const DEEPEST: usize = 4;

/// The logarithm of a half-width, over a baseline, is linear in a group's basis. The coefficients are
/// common ones plus effects of the query's shape.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Surface {
    pub layout: Layout,
    /// The logarithms of the smallest and largest size seen. Nothing is extrapolated beyond them.
    pub sizes: [f32; 2],
    pub common: [f32; BASIS],
    pub effects: Vec<i8>,
}

/// Which effects there are: of the number of dimensions touched, of each filter, and of each set of
/// dimensions up to the largest size that there is room for. Those of a query's [`Closeness`] come last.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Layout {
    pub dimensions: u32,
    /// The most effects of sets on the level. Their effects on the slope get a third as many.
    pub room: u8,
}

/// The dimensions that a query touches, each list in increasing order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub grouped: Vec<usize>,
    pub filtered: Vec<usize>,
    pub closeness: Closeness,
}

/// An effect that applies to a query.
pub(super) struct Term {
    pub effect: usize,
    pub basis: usize,
    pub weight: f64,
}

fn choose(n: usize, k: usize) -> usize {
    (0..k).fold(1, |ways, taken| ways * n.saturating_sub(taken) / (taken + 1))
}

impl Layout {
    /// The effect on the level that all answers without `GROUP BY` have, and no others.
    pub(super) fn lone_effect(self) -> usize {
        let plainest = Shape { grouped: vec![], filtered: vec![], closeness: Closeness::default() };
        self.terms(&plainest, None).iter().rfind(|term| term.basis == LEVEL).map_or(0, |term| term.effect)
    }

    /// For the facts, or for a measure.
    pub(super) fn terms(
        self,
        Shape { grouped, filtered, closeness }: &Shape,
        measure: Option<usize>,
    ) -> Vec<Term> {
        let dimensions = self.dimensions as usize;
        let known = |d: &usize| *d < dimensions;
        let touched =
            grouped.iter().chain(filtered).copied().filter(known).take(WIDEST).sorted().dedup().collect_vec();
        let order = touched.len().saturating_sub(2);
        let mut terms = Vec::with_capacity(32);
        terms.extend([LEVEL, SLOPE].map(|basis| Term { effect: 2 * order + basis, basis, weight: 1.0 }));
        let mut first = 2 * (WIDEST - 1);
        // A query of many dimensions has the mean effects of its parts, not their ever larger sum.
        let weight = |size: usize| {
            choose(touched.len().min(DEEPEST), size) as f64 / choose(touched.len(), size) as f64
        };

        if dimensions <= usize::from(self.room) / 3 {
            let filters = touched.iter().filter(|d| filtered.contains(d));
            terms.extend(filters.map(|d| Term { effect: first + d, basis: LEVEL, weight: weight(1) }));
            first += dimensions;
        }
        for (basis, mut room) in [(LEVEL, usize::from(self.room)), (SLOPE, usize::from(self.room) / 3)] {
            for size in 1..=DEEPEST {
                let sets = choose(dimensions, size);
                let Some(left) = room.checked_sub(sets) else { break };
                for bits in (1_u32..1 << touched.len()).filter(|bits| bits.count_ones() as usize == size) {
                    let set = touched.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1);
                    let rank: usize = izip!(set, 1..).map(|((_, &d), place)| choose(d, place)).sum();
                    terms.push(Term { effect: first + rank, basis, weight: weight(size) });
                }
                (first, room) = (first + sets, left);
            }
        }
        let halvings = f64::from(closeness.halvings(measure).unwrap_or(0));
        let [ordered, listed] = closeness.breadth.map(f64::from);
        let traits = [halvings / 2.0, halvings.min(1.0), ordered / 4.0, listed / 4.0];
        // Few of the probed groups are whole answers, so those get effects of their own.
        let of_lone = traits
            .into_iter()
            .chain([1.0, order as f64])
            .map(|weight| weight * f64::from(grouped.is_empty()));
        let traits = traits.into_iter().chain(of_lone);
        for (effect, (weight, basis)) in izip!(first.., iproduct!(traits, [LEVEL, SLOPE])) {
            terms.extend((weight > 0.0).then_some(Term { effect, basis, weight }));
        }
        terms
    }
}

impl Surface {
    pub(super) fn curve(&self, shape: &Shape, measure: Option<usize>) -> Curve {
        let mut coefficients = self.common.map(f64::from);
        for Term { effect, basis, weight } in self.layout.terms(shape, measure) {
            coefficients[basis] += weight * STEP * f64::from(self.effects.get(effect).copied().unwrap_or(0));
        }
        if shape.grouped.is_empty() {
            coefficients[LEVEL] += LONE_GROUP;
        }
        Curve {
            sizes: self.sizes,
            coefficients,
            scale: f64::from(shape.closeness.halvings(measure).is_some()),
        }
    }
}

/// What a surface needs to know of a group.
#[derive(Debug, Clone, Copy)]
pub(super) struct Point {
    /// The estimated count.
    pub size: f64,
    pub covariate: f64,
    /// The half-width if all coefficients are 0.
    pub baseline: f64,
}

impl Point {
    pub fn basis(self, sizes: [f32; 2]) -> [f64; BASIS] {
        let [low, high] = sizes.map(f64::from);
        // Unlike `clamp`, these take bounds that are out of order or not numbers.
        let log_size = self.size.ln().max(low).min(high);
        let x = (2.0 * log_size - low - high) / (high - low).max(1.0);
        // Legendre's polynomials are nearly uncorrelated, which speeds up the fit.
        [1.0, x, 1.5 * x * x - 0.5, (2.5 * x * x - 1.5) * x, self.covariate]
    }
}

/// A surface, for one shape of query.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Curve {
    sizes: [f32; 2],
    coefficients: [f64; BASIS],
    /// 0 if the answer is exact, and otherwise 1.
    pub(super) scale: f64,
}

impl Curve {
    pub(super) fn half_width(&self, point: Point) -> f64 {
        point.baseline * dot(&self.coefficients, &point.basis(self.sizes)).exp()
    }
}

pub(super) fn dot(a: &[f64; BASIS], b: &[f64; BASIS]) -> f64 {
    izip!(a, b).map(|(a, b)| a * b).sum()
}
