//! Takes a rough maximum to full precision, by EM with Anderson acceleration.
//!
//! The unknowns are the regression's coefficients and the square roots of the items' expected counts. In those
//! roots every entry is equally well determined, and one that heads for zero converges like any other.

use itertools::{Itertools, chain, izip};
use ndarray::{Array2, s};

use super::membership::Membership;
use crate::base::anderson::{Convergence, iterate};
use crate::models::nmf::expected_counts::{ExpectedCounts, by_weight, columns, totals};
use crate::models::nmf::kernel::Kernel;
use crate::models::nmf::layout::Layout;
use crate::models::nmf::options::Options;
use crate::{Control, Result};

/// The gain in log-likelihood per person and iteration below which a fit has converged, by default.
const TOLERANCE: f64 = 1e-12;
/// While the [`Layout::work`] spent is below `CHEAP_WORK`, a fit goes on to this gain: estimates have 8 digits.
const FINE_TOLERANCE: f64 = 1e-20;
const CHEAP_WORK: f64 = 1e8;
const MAX_ITERATIONS: usize = 10_000;
/// A class keeps this share of the people with every answer, so that it can win the answer back.
const LEAST_COUNT: f64 = 1e-14;
/// A count that grows is judged as if it were at least this. Otherwise one that is leaving zero would go unseen.
const GROWING_COUNT: f64 = 1e-6;
/// The information on a coefficient, beside that on the root of a count.
const COEFFICIENT_WEIGHT: f64 = 0.05;

/// A maximum of the likelihood, with the heaviest class first.
pub(super) struct Maximum {
    /// A row for each member of each item.
    pub counts: ExpectedCounts,
    pub coefficients: Vec<f64>,
    /// Per person.
    pub log_likelihood: f64,
    pub converged: bool,
}

pub(super) struct Refinement<'a> {
    /// The strata, then the items.
    pub layout: &'a Layout,
    pub membership: &'a Membership,
    pub options: &'a Options,
    pub control: &'a Control,
}

impl Refinement<'_> {
    /// `start` is a model without covariates: a row of weights, then the items' rows.
    pub fn run(&self, start: &ExpectedCounts) -> Result<Maximum> {
        let (strata, classes) = (self.membership.shares.len(), start.ncols());
        let start = start.mapv(|count| count.max(LEAST_COUNT));
        let (entries, coefficients) =
            (start.len() - classes, self.membership.constant(&start.row(0).to_vec()));
        let weights = chain!(vec![1.0; entries], vec![COEFFICIENT_WEIGHT; coefficients.len()]).collect_vec();
        let mut unknowns =
            chain!(start.iter().skip(classes).map(|count| count.sqrt()), coefficients).collect_vec();
        let squares = |roots: &[f64]| roots.iter().map(|root| (root * root).max(LEAST_COUNT)).collect_vec();

        let tolerance = self.options.tolerance.unwrap_or(TOLERANCE);
        let done = |iterations: usize, gain: f64| {
            let cheap = self.options.tolerance.is_none()
                && iterations as f64 * self.layout.work(classes) < CHEAP_WORK;
            gain <= if cheap { FINE_TOLERANCE } else { tolerance }
                || iterations >= self.options.max_iterations.unwrap_or(MAX_ITERATIONS)
        };
        let (_, gain) = iterate(&mut unknowns, &weights, &done, &mut |unknowns| {
            let (roots, coefficients) = unknowns.split_at_mut(entries);
            let (before, priors) = (squares(roots), self.membership.priors(coefficients));
            let (counts, objective) = self.expect(&priors, &before)?;
            let (of_strata, of_items) = counts.as_slice().expect("row-major").split_at(strata * classes);
            let mut deviation = self.membership.improve(coefficients, &priors, of_strata);
            for (root, before, &after) in izip!(roots, before, of_items) {
                let after = after.max(LEAST_COUNT);
                let size = if after > before { after.max(GROWING_COUNT) } else { after };
                deviation += size * ((after - before) / (after + before)).powi(2);
                *root = after.sqrt().copysign(*root);
            }
            Ok(Convergence { deviation, objective })
        })?;

        // A last step shares out every answer in full, so that the one-way margins are exact.
        let (roots, coefficients) = unknowns.split_at(entries);
        let priors = self.membership.priors(coefficients);
        let (counts, _) = self.expect(&priors, &squares(roots))?;
        let order = by_weight(&totals(&counts, &self.layout.dimensions[0]));
        let counts = counts.slice(s![strata.., ..]).to_owned();
        let (_, log_likelihood) = self.expect(&priors, &counts.iter().copied().collect_vec())?;
        Ok(Maximum {
            counts: columns(&counts, &order),
            coefficients: self.membership.reordered(coefficients, &order),
            log_likelihood,
            converged: gain <= tolerance,
        })
    }

    /// EM's E-step: the expected counts of the strata and the items, and the log-likelihood per person.
    ///
    /// To the kernel the stratum is one more dimension, as P(class) · P(stratum | class) is
    /// P(stratum) · P(class | stratum). The first factor of that is taken out of the likelihood again.
    fn expect(&self, priors: &[f64], item_counts: &[f64]) -> Result<(ExpectedCounts, f64)> {
        let shares = &self.membership.shares;
        let classes = priors.len() / shares.len();
        let joint = izip!(priors.chunks_exact(classes), shares)
            .flat_map(|(row, share)| row.iter().map(move |p| p * share));
        let entries = chain!(joint, item_counts.iter().copied()).collect();
        let model =
            Array2::from_shape_vec((self.layout.margins.len(), classes), entries).expect("a row per member");
        let (counts, joint) =
            Kernel::new(self.layout, &model, self.control).share_out(&self.layout.shares)?;
        Ok((counts, joint + self.membership.entropy))
    }
}
