//! Anderson acceleration of a fixed-point iteration.
//!
//! The next start is the mix of recent results whose changes cancel best. Where plain iteration
//! crawls, as IPF does towards a fit with zeros that no margin shows, this converges geometrically.

use std::collections::VecDeque;

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};

use crate::Result;

/// How many recent steps are mixed.
const MEMORY: usize = 8;
/// Keeps the mix tame when recent steps are nearly parallel.
const RIDGE: f64 = 1e-10;
/// The relative rounding error of an objective, which is a long sum.
const ROUNDING: f64 = 1e-13;

/// What one plain step reports.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Convergence {
    /// The distance from a solution.
    pub deviation: f64,
    /// What plain steps never lower. Linear problems need no such guard, and leave it at 0.
    pub objective: f64,
}

/// Applies `step` to `x` until `done(steps, deviation)`, and returns those two.
/// Changes are compared in the norm that `weights` give.
pub(crate) fn iterate(
    x: &mut Vec<f64>,
    weights: &[f64],
    done: &dyn Fn(usize, f64) -> bool,
    step: &mut dyn FnMut(&mut [f64]) -> Result<Convergence>,
) -> Result<(usize, f64)> {
    let heaviest = weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let scales = Col::from_fn(x.len(), |i| (weights[i] / heaviest).sqrt());
    let mut history = History::default();
    let mut best = Convergence { deviation: f64::INFINITY, objective: f64::NEG_INFINITY };
    let mut start = x.clone();
    for steps in 1.. {
        let mut result = start.clone();
        let progress = step(&mut result)?;
        let sound = progress.deviation.is_finite()
            && progress.objective.is_finite()
            && (history.steps.is_empty()
                || progress.objective >= best.objective - ROUNDING * best.objective.abs());
        if sound {
            let change = Col::from_fn(x.len(), |i| scales[i] * (result[i] - start[i]));
            history.push(change, Col::from_fn(x.len(), |i| result[i]));
            (*x, best) = (result, progress);
        } else {
            history = History::default();
        }
        if done(steps, best.deviation) {
            return Ok((steps, best.deviation));
        }
        start = history.mix().unwrap_or_else(|| x.clone());
    }
    unreachable!("the steps have no end")
}

#[derive(Default)]
struct History {
    /// The latest weighted change and result.
    last: Option<(Col<f64>, Col<f64>)>,
    /// Differences of successive changes and results, scaled so that the first has length 1.
    steps: VecDeque<(Col<f64>, Col<f64>)>,
    /// Each step's inner products with the steps before it, latest first.
    products: VecDeque<Vec<f64>>,
}

impl History {
    fn push(&mut self, change: Col<f64>, result: Col<f64>) {
        if let Some((last_change, last_result)) = &self.last {
            let difference = &change - last_change;
            let length = dot(&difference, &difference).sqrt();
            if length.is_normal() {
                self.steps.truncate(MEMORY - 1);
                self.products.truncate(MEMORY - 1);
                let difference = difference / length;
                self.products.push_front(self.steps.iter().map(|step| dot(&step.0, &difference)).collect());
                self.steps.push_front((difference, (&result - last_result) / length));
            }
        }
        self.last = Some((change, result));
    }

    fn mix(&self) -> Option<Vec<f64>> {
        let (change, result) = self.last.as_ref().filter(|_| !self.steps.is_empty())?;
        let count = self.steps.len();
        let product = |i: usize, j: usize| if i > j { self.products[j][i - j - 1] } else { 1.0 + RIDGE };
        let targets = Col::from_fn(count, |i| dot(&self.steps[i].0, change));
        let shares = Mat::from_fn(count, count, product).llt(Side::Lower).ok()?.solve(targets);
        let mut mixed: Vec<f64> = result.iter().copied().collect();
        for ((_, step), share) in self.steps.iter().zip(shares.iter()) {
            mixed.iter_mut().zip(step.iter()).for_each(|(x, step)| *x -= share * step);
        }
        Some(mixed)
    }
}

fn dot(a: &Col<f64>, b: &Col<f64>) -> f64 {
    a.transpose() * b
}
