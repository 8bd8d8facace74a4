//! Learns the probability of each binary decision from the decisions before it.
//!
//! 1. A decision has a few *contexts*, and each hashes to a counter of how often the answer was yes there.
//! 2. The counters' log-odds are mixed by weights that follow the gradient of the code length.
//!
//! Files must open on every platform, so nothing here uses more than IEEE 754's basic operations.

use std::sync::LazyLock;

/// Probabilities are whole numbers out of 2 to this power.
pub(super) const PRECISION: usize = 16;
const ONE: f32 = (1 << PRECISION) as f32;
const SLOT_BITS: u32 = 17;
const MIXER_BITS: u32 = 10;
/// A counter forgets at the rate of one in this many decisions.
const MEMORY: u16 = 500;
const LEARNING_RATE: f32 = 0.012;
/// Log-odds are tabulated in steps of 1 / `STEPS_PER_UNIT`, up to `STEPS` either side of zero.
const STEPS: i32 = 1400;
const STEPS_PER_UNIT: f32 = 128.0;
/// e^(1 / `STEPS_PER_UNIT`).
const GROWTH: f64 = 1.007_843_097_206_448;

/// What is known about a value before it is coded. The first context also picks the mixing weights.
#[derive(Debug, Clone, Copy)]
pub(super) struct Contexts([u64; 4]);

impl Contexts {
    /// `kind` tells apart the sorts of value. Each of the other contexts is a few small numbers.
    pub fn new(kind: Kind, contexts: [&[u64]; 3]) -> Self {
        let context = |place: usize| {
            let parts = place.checked_sub(1).map_or(&[][..], |place| contexts[place]);
            parts.iter().fold(hash(place as u64, kind as u64), |seed, &part| hash(seed, part))
        };
        Self(std::array::from_fn(context))
    }

    /// For a value about which nothing is known.
    pub fn plain(kind: Kind) -> Self {
        Self::new(kind, [&[]; 3])
    }

    /// The contexts of one part of the value.
    pub fn part(self, part: u64) -> Self {
        Self(self.0.map(|context| hash(context, part)))
    }
}

/// The sorts of value in a file.
#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    Structure,
    Text,
    Float,
    Precision,
    Member,
    Facts,
    Measure,
    Determined,
    Probability,
    Offset,
}

fn hash(seed: u64, value: u64) -> u64 {
    (seed.rotate_left(26) ^ value.wrapping_add(1)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A positive number's logarithm in whole steps of about half an octave, as a context.
pub(super) fn scale(value: f64) -> u64 {
    // NaN has no one bit pattern.
    if value > 0.0 { value.to_bits() >> 51 } else { 0 }
}

struct Tables {
    /// The probability at each step of log-odds.
    probability: Vec<u16>,
    /// The log-odds of a probability, by its 12 highest bits.
    log_odds: Vec<f32>,
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let least = (0..STEPS).fold(1.0, |odds, _| odds / GROWTH);
    let odds = std::iter::successors(Some(least), |odds| Some(odds * GROWTH)).take(2 * STEPS as usize + 1);
    let probability: Vec<u16> = odds.map(|odds| (odds / (1.0 + odds) * f64::from(ONE)) as u16).collect();
    let step = |high: u16| probability.partition_point(|&p| p < high << 4 | 8) as i32 - STEPS;
    Tables { log_odds: (0..1 << 12).map(|high| step(high) as f32 / STEPS_PER_UNIT).collect(), probability }
});

#[derive(Clone, Copy)]
struct Counter {
    yes: u16,
    seen: u16,
}

#[derive(Clone)]
pub(super) struct ContextMixer {
    counters: Vec<Counter>,
    mixers: Vec<[f32; 4]>,
}

impl ContextMixer {
    pub fn new() -> Self {
        Self {
            counters: vec![Counter { yes: 1 << (PRECISION - 1), seen: 0 }; 1 << SLOT_BITS],
            mixers: vec![[0.1, 0.3, 0.3, 0.3]; 1 << MIXER_BITS],
        }
    }

    /// Hands `code` the probability of yes, which is neither 0 nor 1, and learns from its answer.
    #[inline]
    pub fn decide(&mut self, contexts: Contexts, code: impl FnOnce(u16) -> bool) -> bool {
        let tables = &*TABLES;
        let slots = contexts.0.map(|context| (context >> (64 - SLOT_BITS)) as usize);
        let inputs = slots.map(|slot| tables.log_odds[usize::from(self.counters[slot].yes >> 4)]);
        let weights = &mut self.mixers[(contexts.0[0] >> (64 - MIXER_BITS)) as usize];
        let mixed = inputs.iter().zip(&*weights).fold(0.0, |sum, (input, weight)| sum + input * weight);
        let step = ((mixed * STEPS_PER_UNIT) as i32).clamp(-STEPS, STEPS);
        let probability = tables.probability[(step + STEPS) as usize];

        let yes = code(probability);
        let error = (f32::from(yes) - f32::from(probability) / ONE) * LEARNING_RATE;
        weights.iter_mut().zip(inputs).for_each(|(weight, input)| *weight += error * input);
        for slot in slots {
            let counter = &mut self.counters[slot];
            let (now, target) = (f32::from(counter.yes), if yes { ONE } else { 0.0 });
            counter.yes = (now + (target - now) / (f32::from(counter.seen) + 2.0) + 0.5) as u16;
            counter.seen = MEMORY.min(counter.seen + 1);
        }
        yes
    }
}
