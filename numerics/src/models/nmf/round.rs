//! Rounds a model to few bits, which is what makes its file small.
//!
//! 1. An entry that stands for n facts is as uncertain as √n, so it is rounded to a *step* of that.
//! 2. Each column's likeliest entry takes what the others leave: profiles sum to 1, and offsets average 0.
//! 3. To keep the one-way margins too, the heaviest entries that link all members and components are left
//!    unrounded. They form a tree, so they can be solved for from its leaves inward.

use std::collections::BinaryHeap;

use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, ArrayView1, ArrayViewMut1, Zip};

use super::model::{Effects, Factors, Nmf};
use crate::base::float::exponent;

/// Keeping the margins moves an entry by the errors of many others, so none of those may be coarse.
const FINE_BITS: i64 = 4;
/// The precision of weights and means in a pruned model. They are few, and all else is relative to them.
const WEIGHT_BITS: i64 = 7;
const MEAN_BITS: i64 = 20;

/// The first of a column's largest entries.
pub(crate) fn likeliest(column: ArrayView1<f64>) -> usize {
    (1..column.len()).fold(0, |best, member| if column[member] > column[best] { member } else { best })
}

/// The entry at `top` with which a profile sums to 1, or offsets average 0 under a `profile`.
pub(crate) fn remainder(column: ArrayView1<f64>, profile: Option<ArrayView1<f64>>, top: usize) -> f64 {
    let others = (0..column.len()).filter(|&member| member != top);
    match profile {
        None => others.fold(1.0, |left, member| left - column[member]),
        Some(p) if p[top] > 0.0 => {
            others.fold(0.0, |left, member| left - p[member] * column[member]) / p[top]
        }
        Some(_) => 0.0,
    }
}

/// The nearest number with this many bits after its leading one.
fn shortened(value: f64, bits: i64) -> f64 {
    let dropped = 52 - bits.clamp(0, 52);
    let rounded = f64::from_bits((value.to_bits() + (1 << dropped >> 1)) >> dropped << dropped);
    if rounded.is_finite() { rounded } else { value }
}

#[derive(Clone, Copy)]
struct Rounding {
    step: f64,
    /// How many facts a unit of weight counts for.
    unit: f64,
    fewest_bits: i64,
}

impl Rounding {
    /// `facts` is the component's. Each error is carried on to the entries still to come.
    fn profile(self, mut column: ArrayViewMut1<f64>, facts: f64) {
        let top = likeliest(column.view());
        let (mut left, mut unrounded_left) = (1.0, column.sum());
        if unrounded_left == 0.0 {
            return;
        }
        let (size, least) = (exponent(facts), column[top]);
        let spare = self.unit.log2() / 2.0 - self.step.log2();
        for (_, p) in column.iter_mut().enumerate().filter(|(member, p)| *member != top && **p > 0.0) {
            let scaled = *p * left / unrounded_left.max(*p + least);
            let bits = ((exponent(scaled) + size) as f64 / 2.0 + spare).round() as i64;
            unrounded_left -= *p;
            *p = shortened(scaled, bits.max(self.fewest_bits));
            left -= *p;
        }
        column[top] = remainder(column.view(), None, top);
    }

    fn factors(self, factors: &mut Factors) {
        for profile in &mut factors.profiles {
            for (column, weight) in izip!(profile.columns_mut(), &factors.weights) {
                self.profile(column, weight * factors.total);
            }
        }
    }

    /// The size of a measure's offsets stands in for the spread of its values.
    fn offsets(self, all: &mut [Array2<f64>], base: &Factors) {
        let largest = all.iter().flatten().fold(f64::MIN_POSITIVE, |largest, x| largest.max(x.abs()));
        let squares = |(offsets, profile): (&Array2<f64>, &Array2<f64>)| {
            ((offsets / largest).pow2() * profile).dot(&ArrayView1::from(&base.weights)).sum()
        };
        let spread = largest * izip!(&*all, &base.profiles).map(squares).sum::<f64>().sqrt();
        let coarsest = exponent(2.0 * self.step * spread / self.unit.sqrt());
        for (offsets, profile) in izip!(all, &base.profiles) {
            Zip::from(&mut *offsets).and(profile).and_broadcast(&base.weights).for_each(|x, &p, weight| {
                let bits = exponent(*x) - coarsest + exponent(p * weight * base.total) / 2;
                *x = if p > 0.0 && bits >= -1 { shortened(*x, bits) } else { 0.0 };
            });
        }
    }

    /// The measure's counts were `earlier` before they, and the `facts`, were rounded.
    fn offsets_keeping_margins(self, effects: &mut Effects, earlier: &Factors, facts: &Factors) {
        let Effects { counts, means, offsets, link } = effects;
        let (base, means, unrounded) =
            (counts.as_ref().unwrap_or(facts), ArrayView1::from(&*means), offsets.clone());
        self.offsets(offsets, base);
        for (d, (offsets, unrounded)) in izip!(offsets, unrounded).enumerate() {
            let [before, shares] =
                [earlier, base].map(|counts| &counts.profiles[d] * &ArrayView1::from(&counts.weights));
            let wanted = (&unrounded + &means) * before;
            if link.multiplies() {
                // An average of zero stays so, and no other comes near it.
                Zip::from(&mut *offsets).and(&unrounded).and_broadcast(means).for_each(
                    |x, &unrounded, mean| {
                        if (*x - unrounded).abs() > (mean + unrounded) / 2.0 {
                            *x = unrounded;
                        }
                    },
                );
            } else {
                centre(offsets, &base.profiles[d]);
            }
            let errors = &wanted - (&*offsets + &means) * &shares;
            for (at, change) in corrections(if link.multiplies() { &wanted } else { &shares }, &errors) {
                offsets[at] += change / shares[at];
            }
            if link.multiplies() && (&*offsets + &means).iter().any(|&average| average < 0.0) {
                let exact =
                    |&sum: &f64, &share: &f64, mean: &f64| if share > 0.0 { sum / share - mean } else { 0.0 };
                *offsets = Zip::from(&wanted).and(&shares).and_broadcast(means).map_collect(exact);
            }
        }
    }
}

fn centre(offsets: &mut Array2<f64>, profile: &Array2<f64>) {
    for (mut column, p) in izip!(offsets.columns_mut(), profile.columns()) {
        let top = likeliest(p);
        column[top] = remainder(column.view(), Some(p), top);
    }
}

impl Nmf {
    /// Rounds so finely that G² rises by about `loss`. One-way margins and zeros stay as they are.
    pub(super) fn round(&mut self, loss: f64) {
        let entries = self.facts.profiles.iter().flatten().filter(|&&p| p > 0.0).count() as f64;
        // A uniform error has a twelfth of its step's square as variance.
        let step = (12.0 * loss / entries).sqrt();
        let rounding = Rounding { step, unit: 1.0, fewest_bits: FINE_BITS };
        let (facts, mut measures) = (self.facts.clone(), std::mem::take(&mut self.measures));
        let keeping_margins = |factors: &mut Factors| {
            let before = factors.profiles.clone();
            rounding.factors(factors);
            let weights = Array1::from(factors.weights.clone());
            for (profile, before) in izip!(&mut factors.profiles, before) {
                let mut shares = &*profile * &weights;
                let errors = &before * &weights - &shares;
                for (at, change) in corrections(&shares, &errors) {
                    shares[at] += change;
                    profile[at] = shares[at] / weights[at.1];
                }
                if Zip::from(&*profile).and(&before).any(|&p, &before| p < before / 2.0) {
                    *profile = before;
                }
            }
        };
        keeping_margins(&mut self.facts);
        for effects in &mut measures {
            let earlier = effects.counts.clone().unwrap_or_else(|| facts.clone());
            effects.counts.iter_mut().for_each(keeping_margins);
            rounding.offsets_keeping_margins(effects, &earlier, &self.facts);
        }
        self.measures = measures;
    }

    /// A coarse copy, without the entries below a quarter of `step` squared, unless they are `needed`.
    /// Its one-way margins are only near the observed ones. A unit of weight counts for `unit` facts.
    pub(crate) fn pruned(&self, step: f64, unit: f64, needed: &[Array2<bool>]) -> Self {
        let rounding = Rounding { step, unit, fewest_bits: 0 };
        let least = step * step / 4.0 / unit;
        let prune = |factors: &mut Factors| {
            factors.weights.iter_mut().for_each(|weight| *weight = shortened(*weight, WEIGHT_BITS));
            let sum: f64 = factors.weights.iter().sum();
            factors.total /= sum.max(f64::MIN_POSITIVE);
            for (profile, needed) in izip!(&mut factors.profiles, needed) {
                for (mut column, needed, weight) in
                    izip!(profile.columns_mut(), needed.columns(), &factors.weights)
                {
                    let least = (least / (weight * factors.total)).min(column[likeliest(column.view())]);
                    Zip::from(&mut column).and(needed).for_each(|p, &needed| match needed {
                        true => *p = p.max(least / 4.0),
                        false if *p < least => *p = 0.0,
                        false => (),
                    });
                }
            }
            rounding.factors(factors);
        };
        let mut model = self.clone();
        prune(&mut model.facts);
        for Effects { counts, means, offsets, .. } in &mut model.measures {
            counts.iter_mut().for_each(prune);
            let base = counts.as_ref().unwrap_or(&model.facts);
            // What pruning and rounding did to the offsets' averages belongs in the means.
            for (offsets, profile) in izip!(&mut *offsets, &base.profiles) {
                let averages = (&*offsets * profile).sum_axis(ndarray::Axis(0));
                *offsets -= &averages;
                izip!(&mut *means, averages).for_each(|(mean, average)| *mean += average);
            }
            means.iter_mut().for_each(|mean| *mean = shortened(*mean, MEAN_BITS));
            rounding.offsets(offsets, base);
            izip!(offsets, &base.profiles).for_each(|(offsets, profile)| centre(offsets, profile));
        }
        model
    }
}

/// Changes to entries that have `shares`, whose sums by row and by column are those of `errors`.
fn corrections(shares: &Array2<f64>, errors: &Array2<f64>) -> Vec<((usize, usize), f64)> {
    // Prim's algorithm. The nodes are the components, heaviest first, and then the members.
    let components = shares.ncols();
    let entry = |a: usize, b: usize| (a.max(b) - components, a.min(b));
    let mut owed = [0, 1].iter().flat_map(|&axis| errors.sum_axis(ndarray::Axis(axis))).collect_vec();
    let (mut reached, mut best_link) = (vec![false; owed.len()], vec![0.0; owed.len()]);
    let mut links: BinaryHeap<_> = (0..components).map(|root| (0, !root, root)).collect();
    let mut tree = vec![];
    while let Some((_, node, parent)) = links.pop() {
        let node = !node;
        if std::mem::replace(&mut reached[node], true) {
            continue;
        }
        tree.extend((node != parent).then_some((node, parent)));
        for other in if node < components { components..owed.len() } else { 0..components } {
            let share = shares[entry(node, other)];
            if !reached[other] && share > best_link[other] {
                best_link[other] = share;
                links.push((share.to_bits(), !other, node));
            }
        }
    }
    let settle = |(node, parent): (usize, usize)| {
        owed[parent] -= owed[node];
        (entry(node, parent), owed[node])
    };
    tree.into_iter().rev().map(settle).collect()
}
