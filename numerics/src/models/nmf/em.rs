//! Maximizes the likelihood: EM with momentum, and successive halving among starts.
//!
//! 1. An iteration is one EM step, taken from a point ahead of the current model along its last move.
//! 2. The momentum grows as Nesterov's does. A step that lowers the likelihood is dropped, and the momentum too.
//! 3. Starts run in rounds, each longer than the last, after which the worse half is dropped.
//! 4. EM cannot move a spare component to two clusters that share one. So the winner gets a few split-merge moves:
//!    each component is split in two, and after some iterations the most similar ones are merged.
//! 5. Effort is bounded by counted work: a small cube gets hundreds of starts, a large one a single start.

use std::collections::VecDeque;

use itertools::izip;
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use super::expected_counts::{self, ExpectedCounts, row, row_mut};
use super::kernel::{Kernel, vectorized};
use super::layout::Layout;
use super::merge;
use super::options::Options;
use crate::{Control, Result};

/// The gain in log-likelihood per fact and iteration below which a fit has converged, by default.
const TOLERANCE: f64 = 2e-4;
/// While work is cheap, a fit goes on to this gain, at which G² has settled to many digits.
const FINE_TOLERANCE: f64 = 1e-12;
/// Single precision cannot see a smaller gain.
const SINGLE_TOLERANCE: f64 = 1e-6;
/// The gain is averaged over this many iterations, since momentum makes it uneven.
const WINDOW: usize = 8;
/// Weak structure takes a random start this many iterations to find, all of them with little gain.
const PATIENCE: usize = 100;
const MAX_ITERATIONS: usize = 10_000;
/// The iterations that follow a split, and a merge.
const SETTLING: usize = 12;
/// The [`Layout::work`] spent on successive halving, on split-merge moves, and on going beyond [`TOLERANCE`].
const HALVING_WORK: f64 = 6e8;
const SPLIT_MERGE_WORK: f64 = 2e8;
const POLISH_WORK: f64 = 1e8;
/// The work between two reports of progress, which threads would otherwise contend for.
const REPORTED_WORK: f64 = 1e6;
const MOST_STARTS: usize = 512;
/// The iterations of the first round of successive halving.
const FIRST_ROUND: usize = 24;
/// About what successive halving costs for each start, in iterations.
const ITERATIONS_PER_START: f64 = 100.0;
/// The most parameters that the starts of one heat hold between them.
const HEAT_PARAMETERS: usize = 1 << 22;
/// For each parameter: the memory of the kernel's tables and of split-merge moves, and that of a start in a heat.
const BYTES_PER_PARAMETER: usize = 80;
const BYTES_PER_START: usize = 16;
/// The least part of a member that a component keeps while climbing, so that it can win the member back.
const LEAST_PART: f64 = 1e-9;

/// The state of EM from one starting point.
struct Start {
    /// The result of the last good step.
    model: ExpectedCounts,
    /// Where the next step starts, if not at `model`.
    ahead: Option<ExpectedCounts>,
    /// Good steps since the momentum was dropped.
    streak: usize,
    iterations: usize,
    /// The log-likelihood per fact before each of the last good steps.
    history: VecDeque<f64>,
    /// Whether single precision has done all it can.
    double: bool,
}

impl Start {
    fn new(model: ExpectedCounts) -> Self {
        Self { model, ahead: None, streak: 0, iterations: 0, history: VecDeque::new(), double: false }
    }

    /// A lower bound on the model's log-likelihood per fact.
    fn log_likelihood(&self) -> f64 {
        self.history.back().copied().unwrap_or(f64::NEG_INFINITY)
    }

    fn gain(&self) -> f64 {
        if self.history.len() <= WINDOW {
            return f64::INFINITY;
        }
        (self.log_likelihood() - self.history[0]) / WINDOW as f64
    }
}

/// The starts that [`HALVING_WORK`] pays for.
pub(super) fn affordable_starts(layout: &Layout, components: usize) -> usize {
    ((HALVING_WORK / (ITERATIONS_PER_START * layout.work(components))) as usize).clamp(1, MOST_STARTS)
}

/// The search for a model of one size.
pub(super) struct Em<'a> {
    pub layout: &'a Layout,
    pub options: &'a Options,
    pub control: &'a Control,
    pub components: usize,
}

impl Em<'_> {
    /// The best model found, and whether it converged. Splitting a `smaller` model gives some of the starts.
    pub fn fit(&self, smaller: Option<&ExpectedCounts>) -> Result<(ExpectedCounts, bool)> {
        let components = self.components;
        let new_start = |index: usize| {
            let rng = &mut self.rng(index);
            Start::new(match smaller {
                Some(smaller) if index.is_multiple_of(8) => {
                    expected_counts::split(self.layout, smaller, components, rng)
                }
                _ => expected_counts::random(self.layout, components, rng),
            })
        };
        let (starts, parameters) = (self.starts(), components * self.layout.margins.len());
        let heat = (HEAT_PARAMETERS / parameters).max(1);
        let _memory =
            self.control.hold(parameters * (BYTES_PER_PARAMETER + starts.min(heat) * BYTES_PER_START))?;
        let mut winners = Vec::new();
        for first in (0..starts).step_by(heat) {
            winners
                .push(self.successive_halving((first..starts.min(first + heat)).map(new_start).collect())?);
            keep_best(&mut winners, 1);
        }
        let mut winner = self.split_merge(winners.swap_remove(0), &mut self.rng(starts))?;
        self.advance(&mut winner, usize::MAX)?;
        let converged = winner.gain() <= self.options.tolerance.unwrap_or(TOLERANCE);
        Ok((winner.model, converged))
    }

    fn starts(&self) -> usize {
        self.options.restarts.unwrap_or(affordable_starts(self.layout, self.components))
    }

    /// The [`Layout::work`] that the fit usually takes.
    pub fn usual_work(&self) -> f64 {
        let (racing, climbing) = (2 * FIRST_ROUND, PATIENCE + 2 * SETTLING);
        let iterations = (self.starts() - 1) * racing.min(self.max_iterations());
        (iterations + climbing.min(self.max_iterations())) as f64 * self.layout.work(self.components)
    }

    fn rng(&self, stream: usize) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(
            self.options.seed.wrapping_mul(1 << 32 | 1).wrapping_add(stream as u64),
        )
    }

    /// The most promising of `starts`.
    fn successive_halving(&self, mut starts: Vec<Start>) -> Result<Start> {
        let mut until = FIRST_ROUND;
        loop {
            starts.par_iter_mut().try_for_each(|start| self.advance(start, until))?;
            let half = starts.len().div_ceil(2);
            keep_best(&mut starts, half);
            if half == 1 {
                return Ok(starts.swap_remove(0));
            }
            until += until * 2 / 3;
        }
    }

    /// Moves components from where they are spare to where they are lacking, while that helps.
    fn split_merge(&self, mut best: Start, rng: &mut Xoshiro256PlusPlus) -> Result<Start> {
        let Self { layout, components, .. } = *self;
        let work = 3.0 * SETTLING as f64 * layout.work(components);
        if merge::work(layout, components) > 2.0 * work || 2 * best.model.len() > self.options.max_parameters
        {
            return Ok(best);
        }
        for _ in 0..((SPLIT_MERGE_WORK / work) as usize).clamp(2, 8) {
            if best.iterations + 3 * SETTLING > self.max_iterations() {
                break;
            }
            let mut wide = Start::new(expected_counts::split(layout, &best.model, 2 * components, rng));
            self.advance(&mut wide, SETTLING)?;
            wide.ahead = None;
            let mut start = Start::new(merge::merge(layout, wide.model, components, self.control)?);
            self.advance(&mut start, SETTLING)?;
            let gain = start.log_likelihood() - best.log_likelihood();
            if gain > SINGLE_TOLERANCE {
                best = Start { iterations: best.iterations + wide.iterations + start.iterations, ..start };
            }
            if gain < TOLERANCE {
                break;
            }
        }
        Ok(best)
    }

    fn max_iterations(&self) -> usize {
        self.options.max_iterations.unwrap_or(MAX_ITERATIONS)
    }

    /// Iterates until the start is done, or has had `until` iterations.
    fn advance(&self, start: &mut Start, until: usize) -> Result<()> {
        let until = until.min(self.max_iterations());
        let work = self.layout.work(start.model.ncols());
        let cheap_iterations = (POLISH_WORK / work) as usize;
        let mut unreported = 0.0;
        while start.iterations < until {
            let default = match start.iterations {
                done if done < cheap_iterations => FINE_TOLERANCE,
                done if done < PATIENCE => SINGLE_TOLERANCE,
                _ => TOLERANCE,
            };
            let tolerance = self.options.tolerance.unwrap_or(default);
            if !start.double && tolerance < SINGLE_TOLERANCE && start.gain() <= SINGLE_TOLERANCE {
                // Likelihoods in the two precisions are not comparable.
                start.double = true;
                start.history.clear();
            }
            if start.gain() <= tolerance {
                break;
            }
            self.step(start)?;
            unreported += work;
            if unreported > REPORTED_WORK {
                self.report(std::mem::take(&mut unreported));
            }
        }
        self.report(unreported);
        Ok(())
    }

    /// Progress slows in its last fifth, since a fit may take longer than usual.
    fn report(&self, work: f64) {
        self.control.advance(work / self.usual_work() * (5.0 * (1.0 - self.control.done())).min(1.0));
    }

    fn step(&self, start: &mut Start) -> Result<()> {
        let ahead = start.ahead.take();
        let from = ahead.as_ref().unwrap_or(&start.model);
        let Self { layout, control, .. } = *self;
        let (next, log_likelihood) = if start.double {
            Kernel::new(layout, from, control).share_out(&layout.shares)?
        } else {
            Kernel::new(layout, from, control).share_out(layout.single_shares())?
        };
        start.iterations += 1;
        if ahead.is_some() && log_likelihood < start.log_likelihood() {
            start.streak = 0;
            return Ok(());
        }
        if start.history.len() > WINDOW {
            start.history.pop_front();
        }
        start.history.push_back(log_likelihood);
        let mut previous = std::mem::replace(&mut start.model, next);
        let momentum = start.streak as f64 / (start.streak as f64 + 3.0);
        vectorized(
            #[inline(always)]
            || extrapolate(&layout.margins, &mut start.model, &mut previous, momentum),
        );
        start.ahead = (start.streak > 0).then_some(previous);
        start.streak += 1;
        Ok(())
    }
}

/// Turns `previous` into about model · (model / previous)^momentum, which stays positive.
#[inline(always)]
fn extrapolate(margins: &[f64], model: &mut ExpectedCounts, previous: &mut ExpectedCounts, momentum: f64) {
    let (more, less) = (1.0 + momentum, 1.0 - momentum);
    for (member, margin) in margins.iter().enumerate() {
        // A member with no cell must not give 0 / 0, nor denormals.
        let least = (LEAST_PART * margin).max(1e-290);
        row_mut(model, member).iter_mut().for_each(|share| *share = share.max(least));
        for (old, new) in izip!(row_mut(previous, member), row(model, member)) {
            // The power's Padé approximant costs one division, and bounds the leap.
            *old = new * ((more * new + less * *old) / (less * new + more * *old));
        }
    }
}

fn keep_best(starts: &mut Vec<Start>, count: usize) {
    starts.sort_by(|a, b| b.log_likelihood().total_cmp(&a.log_likelihood()));
    starts.truncate(count);
}
