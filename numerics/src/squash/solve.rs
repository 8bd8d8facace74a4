//! After the passes: turns the regions' recombined rows into the result.

use std::collections::BinaryHeap;

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::options::Method;
use super::plan::{DRAWS, Need, Plan, TOTAL_WORK, too_few};
use super::pseudo_points::{self, Effort};
use super::recombine::Region;
use super::reduction::Reduction;
use super::reweight::{Criterion, reweight};
use super::rows::Rows;
use super::survey::Survey;
use crate::{Control, Error, Result};

/// How often a whole stratum tries for one point less, when every point counts.
const RETRIES: usize = 8;

impl Plan {
    /// The rows of each of the survey's strata.
    pub fn solve(&self, survey: &Survey, reduction: Reduction, control: &Control) -> Result<Vec<Rows>> {
        let mut regions = reduction.regions;
        regions.par_iter_mut().try_for_each(|region| region.finish(&self.layout.space, control))?;
        let mut by_stratum = match self.options.method.samples() {
            true => self.sample(survey, regions, control)?,
            false => self.gather(self.reduce(regions, control)?),
        };
        for (rows, stratum) in izip!(&mut by_stratum, &survey.strata) {
            match (rows.total_weight() / stratum.weight - 1.0).abs() {
                // This is the solvers' rounding, and a count should be a count.
                0.0..1e-10 => rows.scale_to(stratum.weight),
                // This is the survey's, after adding up billions of fractions.
                1e-10..1e-5 => {}
                _ => return Err(Error::changed_rows()),
            }
        }
        Ok(by_stratum)
    }

    /// Joins the rows of each stratum's nodes.
    fn gather(&self, by_node: Vec<Rows>) -> Vec<Rows> {
        let mut by_stratum = vec![Rows::new(self.layout.width); self.layout.keys.len()];
        izip!(self.layout.forest.strata(), by_node)
            .for_each(|(stratum, rows)| by_stratum[stratum].append(&rows));
        by_stratum
    }

    /// Solves every region, and undoes the last cuts until the points are few enough.
    fn reduce(&self, mut regions: Vec<Region>, control: &Control) -> Result<Vec<Rows>> {
        let (space, forest) = (&self.layout.space, &self.layout.forest);
        let strata = self.layout.keys.len();
        let pseudo = !self.options.method.returns_real_rows();
        let work = if pseudo { 2.0 * TOTAL_WORK / (strata + forest.cuts.len()) as f64 } else { 0.0 };
        let solve = |region: &mut Region, retries| {
            region.finish(space, control)?;
            if !pseudo {
                return Ok(region.rows.clone());
            }
            pseudo_points::matching(space, region, Effort { work, retries, enough: 1 }, control)
        };
        let total = |solved: &[Option<Rows>]| solved.iter().flatten().map(Rows::len).sum::<usize>();
        let mut solved: Vec<Option<Rows>> = vec![None; regions.len()];
        let mut cuts = forest.cuts.len();
        loop {
            // A stratum that stays whole cannot spend spare points on regions, so it saves what it can.
            let retries = if cuts == 0 && strata == 1 { RETRIES } else { 0 };
            let unsolved = solved.par_iter_mut().zip(&mut regions).filter(|(rows, _)| rows.is_none());
            unsolved
                .try_for_each(|(rows, region)| solve(region, retries).map(|found| *rows = Some(found)))?;
            if total(&solved) <= self.budget || cuts == 0 {
                break;
            }
            let mut sizes = solved.iter().map(|rows| rows.as_ref().map_or(0, Rows::len)).collect_vec();
            let mut expected: usize = sizes.iter().sum();
            while expected > self.budget && cuts > 0 {
                cuts -= 1;
                let (parent, [left, right]) = (forest.cuts[cuts], forest.children(cuts));
                for child in [left, right] {
                    let region =
                        std::mem::replace(&mut regions[child], Region::new(space, self.layout.width));
                    regions[parent].merge(&region);
                    solved[child] = None;
                }
                solved[parent] = None;
                // A hopeful guess, since a cut undone in vain is lost.
                sizes[parent] = sizes[left].min(sizes[right]);
                expected -= sizes[left].max(sizes[right]);
            }
        }
        let too_many = |solved: &[Option<Rows>]| self.options.points.is_some() && total(solved) > self.budget;
        if too_many(&solved) && pseudo && strata > 1 {
            let each = solved.par_iter_mut().zip(&mut regions);
            each.try_for_each(|(rows, region)| solve(region, RETRIES).map(|found| *rows = Some(found)))?;
        }
        if !too_many(&solved) {
            return Ok(solved.into_iter().flatten().collect());
        }
        if self.options.exact {
            return Err(too_few(self.budget, strata, &self.options));
        }
        let matched = solved.into_iter().flatten().take(strata).collect_vec();
        let claims =
            matched.iter().map(|rows| Claim { least: 1, most: rows.len(), weight: rows.total_weight() });
        let counts = apportion(self.budget, &claims.collect_vec());
        let closest = |((rows, count), region): ((Rows, usize), &Region)| match rows.len() == count {
            true => Ok(rows),
            false => pseudo_points::closest(space, region, count, work, control),
        };
        matched.into_par_iter().zip(counts).zip(&regions).map(closest).collect()
    }

    /// Samples every region, and gives each stratum's sample the stratum's sums.
    fn sample(&self, survey: &Survey, regions: Vec<Region>, control: &Control) -> Result<Vec<Rows>> {
        let criterion = match self.options.method {
            Method::EmpiricalLikelihood => Criterion::EmpiricalLikelihood,
            _ => Criterion::LeastSquares,
        };
        let samples = self.gather(self.draw(survey, &regions));
        let targets = self.gather(regions.into_iter().map(|region| region.rows).collect());
        let solve = |(target, sample)| reweight(&self.layout.space, target, sample, criterion, control);
        let solved: Vec<_> = targets.par_iter().zip(&samples).map(solve).collect::<Result<_>>()?;
        solved.into_iter().collect::<Option<_>>().ok_or_else(|| {
            Error::Invalid(format!(
                "no positive weights give a sample of {} rows the moments up to order {}; \
                 use more points, a lower order, or method => 'subset', which always matches",
                self.budget, self.options.order
            ))
        })
    }

    /// For each node, its share of the budget from the survey's sample, with the node's weight.
    fn draw(&self, survey: &Survey, regions: &[Region]) -> Vec<Rows> {
        let mut candidates = vec![Vec::new(); regions.len()];
        for (number, stratum) in survey.strata.iter().enumerate() {
            let columns = stratum.sample.columns();
            let columns = columns.iter().map(Vec::as_slice).collect_vec();
            let leaves = self.layout.leaves(&columns, vec![number; stratum.sample.len()]);
            for row in
                (0..leaves.len()).sorted_by(|&a, &b| stratum.priorities[a].total_cmp(&stratum.priorities[b]))
            {
                candidates[leaves[row]].push(row);
            }
        }
        let strata = self.layout.forest.strata();
        let leaves =
            izip!(&strata, &candidates).filter(|(_, rows)| !rows.is_empty()).map(|(s, _)| s).counts();
        let claim = |(rows, region, stratum): (&Vec<usize>, &Region, &usize)| {
            let need = Need::of_stratum(&survey.strata[*stratum], &self.options).usual;
            let most = if region.ranges.iter().any(|range| range.varies()) {
                rows.len()
            } else {
                rows.len().min(region.rows.len())
            };
            let least = need.div_ceil(*leaves.get(stratum).unwrap_or(&1)).max(DRAWS);
            Claim { least, most, weight: region.rows.total_weight() }
        };
        let counts = apportion(self.budget, &izip!(&candidates, regions, &strata).map(claim).collect_vec());
        let drawn = |(rows, count, region, stratum): (Vec<usize>, usize, &Region, usize)| {
            let stratum = &survey.strata[stratum];
            let threshold = rows.get(count).map_or(stratum.threshold, |&row| stratum.priorities[row]);
            let mut sample = stratum.sample.select(rows[..count].iter().copied());
            sample.weights.iter_mut().for_each(|weight| *weight = weight.max(threshold.recip()));
            sample.scale_to(region.rows.total_weight());
            sample
        };
        izip!(candidates, counts, regions, strata.iter().copied()).map(drawn).collect()
    }
}

struct Claim {
    least: usize,
    most: usize,
    weight: f64,
}

/// Deals out `points` one by one: first evenly until each claim has its least, then by weight.
fn apportion(points: usize, claims: &[Claim]) -> Vec<usize> {
    let mut counts = vec![0; claims.len()];
    let urgency = |number: usize, count: usize| {
        let claim = &claims[number];
        let shortage = if count < claim.least { usize::MAX - count } else { 0 };
        (count < claim.most).then(|| (shortage, (claim.weight / (count as f64 + 0.5)).to_bits(), number))
    };
    let mut queue: BinaryHeap<_> = (0..claims.len()).filter_map(|number| urgency(number, 0)).collect();
    for _ in 0..points {
        let Some((_, _, number)) = queue.pop() else { break };
        counts[number] += 1;
        queue.extend(urgency(number, counts[number]));
    }
    counts
}
