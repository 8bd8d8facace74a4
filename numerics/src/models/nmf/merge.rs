//! Shrinks a model by merging, again and again, the two components whose profiles differ least.
//!
//! A pair's difference is the information that merging loses: the Jensen–Shannon divergence of their
//! profiles, times their weight.

use itertools::Itertools;
use ndarray::Array2;
use rayon::prelude::*;

use super::expected_counts::{ExpectedCounts, row};
use super::kernel::vectorized;
use super::layout::Layout;
use super::real::weighted_logs;
use crate::{Control, Result};

/// The work of merging twice `components` down to `components`, in the units of [`Layout::work`].
pub(super) fn work(layout: &Layout, components: usize) -> f64 {
    let components = components as f64;
    4.0 * components * components * (layout.margins.len() as f64 + 100.0 + components / 2.0)
}

struct Component {
    shares: Vec<f64>,
    /// Σ share · ln P(member | component).
    information: f64,
}

impl Component {
    fn new(shares: Vec<f64>, layout: &Layout) -> Self {
        let weight: f64 = shares[layout.dimensions[0].clone()].iter().sum();
        let logs = vectorized(
            #[inline(always)]
            || weighted_logs(&shares, &shares),
        );
        Self { information: logs - layout.dimensions.len() as f64 * weight * weight.ln(), shares }
    }

    fn join(&self, other: &Self, layout: &Layout) -> Self {
        Self::new(self.shares.iter().zip(&other.shares).map(|(a, b)| a + b).collect(), layout)
    }
}

/// `model`, whose entries must be positive, merged down to `components`.
pub(super) fn merge(
    layout: &Layout,
    model: ExpectedCounts,
    components: usize,
    control: &Control,
) -> Result<ExpectedCounts> {
    let mut all =
        model.columns().into_iter().map(|shares| Component::new(shares.to_vec(), layout)).collect_vec();
    drop(model);
    let losses_with = |all: &[Component], a: usize, others: &[usize]| -> Result<Vec<f64>> {
        let loss = |&b: &usize| {
            control.check()?;
            Ok(all[a].information + all[b].information - all[a].join(&all[b], layout).information)
        };
        others.par_iter().with_min_len((1 << 16) / layout.margins.len()).map(loss).collect()
    };
    let mut alive = Vec::new();
    let mut losses = Array2::zeros((all.len(), all.len()));
    let mut waiting = (0..all.len()).collect_vec();
    loop {
        for a in waiting.drain(..) {
            for (&b, loss) in alive.iter().zip(losses_with(&all, a, &alive)?) {
                losses[[b, a]] = loss;
            }
            alive.push(a);
        }
        if alive.len() <= components {
            return Ok(Array2::from_shape_fn((layout.margins.len(), components), |(r, m)| {
                all[alive[m]].shares[r]
            }));
        }
        let mut least = (f64::INFINITY, alive[0], alive[1]);
        for (place, &b) in alive.iter().enumerate() {
            let losses = row(&losses, b);
            for &a in &alive[place + 1..] {
                if losses[a] < least.0 {
                    least = (losses[a], b, a);
                }
            }
        }
        let (_, b, a) = least;
        all[a] = all[a].join(&all[b], layout);
        alive.retain(|&m| m != a && m != b);
        waiting.push(a);
    }
}
