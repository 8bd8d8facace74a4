//! After the second pass: picks rows from the pool, and weights them so that the sums match.

use faer::Mat;
use faer::linalg::solvers::{DenseSolveCore, Llt};
use itertools::{Itertools, izip};

use super::design::Sketch;
use super::histograms::Binned;
use super::margins::POINTS_PER_FUNCTION;
use super::plan::{MOST_RECOMBINED, Plan, RARITY};
use super::pool::{Candidates, Pool};
use super::select::Search;
use super::slots;
use crate::base::simd::LANES;
use crate::squash::calibration::{
    Calibrated, Calibration, Distance, bytes_of_factorization, factorize, least_squares_slack,
};
use crate::squash::caratheodory::sparse_factors;
use crate::squash::features::Features;
use crate::squash::gram::solve;
use crate::squash::options::{Method, Regions};
use crate::squash::rows::Rows;
use crate::squash::survey::Survey;
use crate::{Control, Error, Result};

/// The pass is repeated at most this often, each time for rows that are this many times rarer still.
const MOST_REPEATS: i32 = 4;
const RARER: f64 = 16.0;
/// A pool is too thin where a row that was drawn by chance has more leverage than this: its like are missing.
const MOST_LEVERAGE_BY_CHANCE: f64 = 0.9;
/// A mean is out of the pool's reach if a linear fit misses it by this much of its function's scale.
const OUT_OF_REACH: f64 = 1e-7;
/// The search leaves directions to calibration in which the functions vary by less than this share.
const SEARCH_RIDGE: f64 = 1e-9;
/// One point for this many functions is kept back for rows that calibration turns out to need.
const FUNCTIONS_PER_SPARE_POINT: usize = 16;
/// How often such rows are added. Two or three times nearly always do.
const MOST_REPAIRS: usize = 8;
/// A row is needed if calibration, having failed, would multiply its weight by this.
const NEEDED_FACTOR: f64 = 20.0;
/// Rows whose features have a larger cosine than this would repair the same lack.
const ALIKE: f64 = 0.3;
/// Enough slack for the other sums to absorb what a stalled match left, and too little to undo the match.
const SLACK_BESIDE_TOTALS: f64 = 1e-6;
/// From balanced picks Newton's steps converge at once, so these few without progress mean that they cannot.
const PATIENCE: usize = 3;
/// From anywhere else, the first steps may be short.
const LONG_PATIENCE: usize = 30;

#[derive(Debug)]
pub enum Outcome {
    /// The rows of each of the survey's strata.
    Done(Vec<Rows>),
    /// The pool lacks some kinds of row. This plan has learnt which, and wants another pass.
    Repeat(Box<Plan>),
    TooFewPoints,
}

/// Some of the candidates, each with its share of the table.
type Picks = Vec<(usize, f64)>;

struct Problem<'a> {
    plan: &'a Plan,
    features: Features,
    binned: Binned,
    /// The candidates' shares of the table, and their leverages.
    shares: Vec<f64>,
    leverages: Vec<f64>,
    /// The table's mean of each function, and its share in each cell of the histograms.
    means: Vec<f64>,
    cells: Vec<f64>,
    scales: Vec<f64>,
    control: &'a Control,
}

impl Plan {
    pub fn solve(mut self, survey: &Survey, pool: &Pool, control: &Control) -> Result<Outcome> {
        let (design, total) = (&self.design, pool.sums[0]);
        if (total / survey.total_weight() - 1.0).abs() > 1e-5 {
            return Err(Error::changed_rows());
        }
        let Candidates { rows, strata, certain } = pool.candidates();
        let (chart, functions) = (design.chart(), design.margins.functions);
        let _memory = control.hold(chart.bytes_of_values(rows.len()) + bytes_of_factorization(functions))?;
        let (features, binned) = rows.as_batch(|batch| {
            (
                design.features(&chart, batch, &strata),
                design.histograms.bin(&design.space, &batch.columns, &strata),
            )
        });
        let [shares, means, cells] = [&rows.weights, &pool.sums, &pool.cells]
            .map(|sums| sums.iter().map(|sum| sum / total).collect_vec());
        let scales = features.scales(&shares, &means);
        let factor = factorize(features.gram(&shares), &[], &scales)?;
        control.check()?;
        let leverage = |(form, share): (f64, &f64)| (form * share).clamp(0.0, 1.0);
        let leverages =
            izip!(features.quadratic_forms(&factor.inverse()), &shares).map(leverage).collect_vec();
        let problem =
            Problem { plan: &self, features, binned, shares, leverages, means, cells, scales, control };

        control.advance(0.2);

        let may_repeat = self.repeats < MOST_REPEATS && certain.contains(&false);
        let thin =
            izip!(&problem.leverages, &certain).any(|(&l, certain)| !certain && l > MOST_LEVERAGE_BY_CHANCE);
        let degrees = design.margins.degrees(&chart.functions.degrees);
        let out_of_reach = may_repeat && !problem.reaches_means(&factor);
        let picks = match if out_of_reach { None } else { problem.balanced(&degrees)? } {
            Some(picks) => picks,
            None if out_of_reach || (may_repeat && thin) => {
                self.repeats += 1;
                self.design.seed = self.design.seed.wrapping_add(1);
                let ceiling = RARITY * rows.len() as f64 * RARER.powi(self.repeats);
                self.design.sketch = Some(Sketch::new(&factor, ceiling, self.design.seed));
                return Ok(Outcome::Repeat(Box::new(self)));
            }
            None => match if self.can_match() { problem.anchored()? } else { None } {
                Some(picks) => picks,
                None if self.options.accepts_closest() => problem.closest(&degrees)?,
                None => return Ok(Outcome::TooFewPoints),
            },
        };
        let picks =
            if self.options.accepts_closest() { picks } else { problem.settle_totals(picks, &degrees)? };
        let picked: f64 = picks.iter().map(|(_, share)| share).sum();
        let mut by_stratum = vec![Rows::new(design.width); design.keys.len()];
        for (row, share) in picks.into_iter().filter(|&(_, share)| share > 0.0) {
            by_stratum[strata[row]].push(rows.row(row).iter().copied(), total * share / picked);
        }
        Ok(Outcome::Done(by_stratum))
    }
}

impl Problem<'_> {
    /// Whether any weights on the pool, of either sign, give the means.
    fn reaches_means(&self, factor: &Llt<f64>) -> bool {
        let errors =
            |shares: &[f64]| izip!(&self.means, self.features.sums(shares)).map(|(m, s)| m - s).collect_vec();
        let multipliers = solve(factor, &errors(&self.shares));
        let moved = |(row, share): (usize, &f64)| share * (1.0 + self.features.dot(row, &multipliers));
        let errors = errors(&self.shares.iter().enumerate().map(moved).collect_vec());
        izip!(errors, &self.scales).all(|(error, scale)| error.abs() <= OUT_OF_REACH * scale)
    }

    /// The usual way to the result, which may fail. `degrees` are those of the functions.
    fn balanced(&self, degrees: &[usize]) -> Result<Option<Picks>> {
        let Plan { options, points, design, .. } = self.plan;
        let (all, required) = (design.margins.functions, design.margins.required);
        if options.regions == Regions::None && !options.method.samples() && self.plan.can_match() {
            // Without regions, the fewest rows are wanted.
            if let Some(picks) = self.recombined()? {
                return Ok(Some(picks));
            }
        }
        if options.method == Method::Reweighted {
            return self.closest(degrees).map(Some);
        }
        if required as f64 * POINTS_PER_FUNCTION <= *points as f64 {
            let (mut picks, precision) = self.pick(points - all.div_ceil(FUNCTIONS_PER_SPARE_POINT))?;
            for functions in [all, required].into_iter().dedup() {
                if let Some(matched) = self.repair(&mut picks, functions, &precision)? {
                    return Ok(Some(matched));
                }
            }
        }
        Ok(None)
    }

    /// So many balanced picks, and the precision that they were balanced under.
    fn pick(&self, points: usize) -> Result<(Picks, Mat<f64>)> {
        let Self { features, binned, means, cells, .. } = self;
        let histograms = &self.plan.design.histograms;
        let chances = &slots::chances(&self.shares, &self.leverages, points);
        let weights = &izip!(&self.shares, chances).map(|(share, chance)| share / chance).collect_vec();
        let slots = slots::deal(binned, histograms.columns, chances, weights, points);

        let variances = izip!(&self.shares, weights).map(|(share, weight)| share * weight).collect_vec();
        let scales = features.scales(&variances, &[]);
        let ridges = scales.iter().map(|scale| SEARCH_RIDGE * scale * scale).collect_vec();
        let precision = factorize(features.gram(&variances), &ridges, &scales)?.inverse();
        let search =
            Search { features, means, precision: &precision, histograms, binned, cells, chances, weights };
        let picks = search.pick(&slots, self.plan.design.seed, &self.control.part(0.5))?;
        Ok((picks.into_iter().map(|row| (row, weights[row])).collect(), precision))
    }

    /// Calibrates `picks` to as many functions as there is `slack` for.
    fn calibrate(&self, picks: &Picks, slack: &[f64], patience: usize) -> Result<(Picks, Calibrated)> {
        let (rows, priors): (Vec<usize>, Vec<f64>) = picks.iter().copied().unzip();
        let (means, scales) = (&self.means[..slack.len()], &self.scales[..slack.len()]);
        let calibration = Calibration { means, scales, slack, distance: self.distance(), patience };
        let control = &self.control.part(0.5 * (1.0 - self.control.done()));
        let calibrated = calibration.solve(&self.features.select(&rows, slack.len()), &priors, control)?;
        Ok((
            izip!(rows, priors, &calibrated.factors).map(|(row, prior, f)| (row, prior * f)).collect(),
            calibrated,
        ))
    }

    /// A match that stalled leaves a trace of error in every sum. This moves it out of the totals, since a
    /// count should be a count. It does nothing to any other match.
    fn settle_totals(&self, picks: Picks, degrees: &[usize]) -> Result<Picks> {
        let promised = &degrees[..self.plan.design.margins.required];
        let slack =
            promised.iter().map(|&degree| if degree == 0 { 0.0 } else { SLACK_BESIDE_TOTALS }).collect_vec();
        let (settled, calibrated) = self.calibrate(&picks, &slack, PATIENCE)?;
        Ok(if calibrated.matched { settled } else { picks })
    }

    fn distance(&self) -> Distance {
        Distance::of(self.plan.options.method)
    }

    fn closest(&self, degrees: &[usize]) -> Result<Picks> {
        let slack =
            degrees.iter().map(|&degree| least_squares_slack(&self.plan.options, degree)).collect_vec();
        Ok(self.calibrate(&self.pick(self.plan.points)?.0, &slack, LONG_PATIENCE)?.0)
    }

    /// Calibrates to the first `functions` functions, by column generation: when the picks do not surround the
    /// means, the multipliers point to the candidates that are missing, and those join the picks.
    fn repair(&self, picks: &mut Picks, functions: usize, precision: &Mat<f64>) -> Result<Option<Picks>> {
        for _ in 0..MOST_REPAIRS {
            let (weighted, Calibrated { mut multipliers, matched, .. }) =
                self.calibrate(picks, &vec![0.0; functions], PATIENCE)?;
            if matched {
                return Ok(Some(weighted));
            }
            multipliers.resize(self.features.functions, 0.0);
            let mut scores =
                (0..self.shares.len()).map(|row| self.features.dot(row, &multipliers)).collect_vec();
            picks.iter().for_each(|&(row, _)| scores[row] = 0.0);
            let needed = scores.iter().positions(|&score| self.distance().at(score)[1] > NEEDED_FACTOR);
            let mut needed = needed.sorted_by(|&a, &b| scores[a].total_cmp(&scores[b])).collect_vec();
            let lengths = self.features.select(&needed, self.features.functions).quadratic_forms(precision);
            let mut needed = izip!(needed.drain(..), lengths).collect_vec();
            let before = picks.len();
            while let Some((row, length)) = needed.pop().filter(|_| picks.len() < self.plan.points) {
                picks.push((row, self.shares[row]));
                let product = self.features.product(precision, row);
                needed.retain(|&(other, its)| {
                    self.features.dot(other, &product) < ALIKE * (length * its).sqrt()
                });
            }
            if picks.len() == before {
                let (weighted, calibrated) =
                    self.calibrate(picks, &vec![0.0; functions], LONG_PATIENCE / 3)?;
                return Ok(calibrated.matched.then_some(weighted));
            }
        }
        Ok(None)
    }

    /// The sure way: recombined rows, which surround the means by themselves, among as many picks as fit.
    fn anchored(&self) -> Result<Option<Picks>> {
        let Some(anchors) = self.recombined()?.filter(|rows| rows.len() <= self.plan.points) else {
            return Ok(None);
        };
        let others = self.plan.points - anchors.len();
        if others == 0 {
            return Ok(Some(anchors));
        }
        let share = others as f64 / self.plan.points as f64;
        let picks = self.pick(others)?.0.into_iter().map(|(row, weight)| (row, weight * share));
        let priors = anchors.iter().map(|&(row, weight)| (row, weight * (1.0 - share))).chain(picks);
        let priors = priors.into_grouping_map().sum().into_iter().sorted_by_key(|&(row, _)| row).collect();
        let (weighted, calibrated) =
            self.calibrate(&priors, &vec![0.0; self.plan.design.margins.required], LONG_PATIENCE)?;
        Ok(Some(if calibrated.matched { weighted } else { anchors }))
    }

    /// At most one row for each promised function: the whole pool is calibrated, and halved by Carathéodory's
    /// theorem until its rows are independent.
    fn recombined(&self) -> Result<Option<Picks>> {
        let functions = self.plan.design.margins.required;
        if functions > MOST_RECOMBINED {
            return Ok(None);
        }
        let pool = self.shares.iter().copied().enumerate().collect();
        let (mut picks, calibrated) = self.calibrate(&pool, &vec![0.0; functions], LONG_PATIENCE)?;
        if !calibrated.matched {
            return Ok(None);
        }
        loop {
            self.control.check()?;
            let blocks = picks.len().min(2 * functions);
            let stride = blocks.next_multiple_of(LANES);
            let mut matrix = vec![0.0; functions * stride];
            for block in 0..blocks {
                let mut sums = vec![0.0; self.features.functions];
                picks[block..]
                    .iter()
                    .step_by(blocks)
                    .for_each(|&(row, w)| self.features.add_row(row, w, &mut sums));
                izip!(matrix[block..].iter_mut().step_by(stride), sums).for_each(|(entry, sum)| *entry = sum);
            }
            let (factors, last) = (sparse_factors(matrix, stride, blocks), blocks == picks.len());
            izip!(&mut picks, factors.iter().cycle()).for_each(|((_, weight), factor)| *weight *= factor);
            picks.retain(|&(_, weight)| weight > 0.0);
            if last {
                return Ok(Some(picks));
            }
        }
    }
}
