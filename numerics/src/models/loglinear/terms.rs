//! The structure of a hierarchical model, apart from any data.

use rustc_hash::FxHashMap;

use crate::table::{Dims, maximal};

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
    use itertools::Itertools;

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
