//! Learns the probability of each yes-or-no decision from those before it, by online Bayesian logistic regression.
//!
//! 1. A decision comes with prior log-odds, so that a short stream need not pay to learn the obvious.
//! 2. Each of its *contexts* hashes to a weight, which corrects them.
//! 3. A weight has a variance, as in a Kalman filter: it moves quickly while little is known of it.
//!
//! Files must open on every platform, so nothing here uses more than IEEE 754's basic operations.

use std::sync::LazyLock;

/// Probabilities are whole numbers out of 2 to this power.
pub(super) const PRECISION: usize = 16;
const ONE: f32 = (1 << PRECISION) as f32;
/// Log-odds are tabulated in steps of 1 / `STEPS_PER_UNIT`, up to `STEPS` either side of zero.
const STEPS: i32 = 350;
const STEPS_PER_UNIT: f32 = 32.0;
/// e^(1 / `STEPS_PER_UNIT`).
const GROWTH: f64 = 1.031_743_407_499_102_8;
/// A weight's variance at first, and what each use adds so that it can follow a change.
const FIRST_VARIANCE: f32 = 0.3;
const DRIFT: f32 = 5e-5;

/// The sorts of value in a file.
#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    Structure,
    Float,
    Precision,
    Member,
    Cell,
    Determined,
    Probability,
    Offset,
}

/// What is known about a value before it is coded.
#[derive(Debug, Clone, Copy)]
pub(super) struct Contexts([u64; 4]);

impl Contexts {
    /// The kind is one context, and each of the others is a few small numbers.
    #[inline(always)]
    pub fn new(kind: Kind, [a, b, c]: [&[i64]; 3]) -> Self {
        let context = |place, parts: &[i64]| {
            parts.iter().fold(hash(place, kind as i64), |seed, &part| hash(seed, part))
        };
        Self([context(0, &[]), context(1, a), context(2, b), context(3, c)])
    }

    /// For a value about which nothing is known.
    pub fn plain(kind: Kind) -> Self {
        Self::new(kind, [&[]; 3])
    }

    /// The contexts of one part of the value.
    #[inline(always)]
    pub fn part(self, part: i64) -> Self {
        Self(self.0.map(|context| hash(context, part)))
    }
}

fn hash(seed: u64, value: i64) -> u64 {
    (seed.rotate_left(26) ^ (value as u64).wrapping_add(1)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// About twice the binary logarithm of a positive number, as a context.
pub(super) fn half_octaves(value: f64) -> i64 {
    // NaN has no one bit pattern.
    (if value > 0.0 { (value.to_bits() >> 51) as i64 } else { 0 }) - 2046
}

/// The natural logarithm to within 0.06, and the same on every platform.
pub(super) fn rough_ln(value: f64) -> f32 {
    let bits = if value > 0.0 { (value.to_bits() >> 32) as i32 } else { 0 };
    (bits - (1023 << 20)) as f32 * (std::f32::consts::LN_2 / (1 << 20) as f32)
}

/// The probability at each step of log-odds.
static PROBABILITIES: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let least = (0..STEPS).fold(1.0, |odds, _| odds / GROWTH);
    let odds = std::iter::successors(Some(least), |odds| Some(odds * GROWTH)).take(2 * STEPS as usize + 1);
    odds.map(|odds| (odds / (1.0 + odds) * f64::from(ONE)) as u16).collect()
});

#[derive(Clone, Copy)]
struct Weight {
    mean: f32,
    variance: f32,
}

pub(super) struct Predictor {
    weights: Vec<Weight>,
    probabilities: &'static [u16],
}

impl Predictor {
    /// With room for the contexts of about this many values.
    pub fn new(values: usize) -> Self {
        let slots = 64 * values.clamp(16, 2048).next_power_of_two();
        Self {
            weights: vec![Weight { mean: 0.0, variance: FIRST_VARIANCE }; slots],
            probabilities: &PROBABILITIES,
        }
    }

    /// Hands `code` the probability of yes, which is neither 0 nor 1, and learns from its answer. The `step` tells
    /// apart the decisions of one value, whose weights then share a cache line.
    #[inline(always)]
    pub fn decide(
        &mut self,
        contexts: Contexts,
        step: u32,
        prior: f32,
        code: impl FnOnce(u16) -> bool,
    ) -> bool {
        let mask = self.weights.len() - 1;
        let slots = contexts.0.map(|context| ((context >> 40) as usize + step as usize) & mask);
        let [a, b, c, d] = slots.map(|slot| self.weights[slot]);
        let log_odds = prior + ((a.mean + b.mean) + (c.mean + d.mean));
        let at = ((log_odds * STEPS_PER_UNIT) as i32).clamp(-STEPS, STEPS);
        let probability = self.probabilities[(at + STEPS) as usize];

        let p = f32::from(probability) / ONE;
        let gain = 1.0 / (1.0 + p * (1.0 - p) * ((a.variance + b.variance) + (c.variance + d.variance)));
        let yes = code(probability);
        let (shift, shrink) = ((f32::from(yes) - p) * gain, p * (1.0 - p) * gain);
        for (slot, Weight { mean, variance }) in slots.into_iter().zip([a, b, c, d]) {
            self.weights[slot] = Weight {
                mean: mean + variance * shift,
                variance: variance - variance * variance * shrink + DRIFT,
            };
        }
        yes
    }
}
