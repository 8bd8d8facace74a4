//! After the passes: turns the regions' recombined rows into the result.

use std::collections::BinaryHeap;

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::plan::{DRAWS, Plan, TOTAL_WORK};
use super::pseudo_points;
use super::recombine::Region;
use super::reduction::{Layout, Reduction};
use super::reweight::reweight;
use crate::squash::rows::Rows;
use crate::squash::survey::Survey;
use crate::{Control, Error, Result};

/// How often a whole stratum tries for one point less, when every point counts. Later tries seldom succeed.
const RETRIES: usize = 8;

impl Plan {
    /// The rows of each of the survey's strata, or `None` if the points asked for are too few.
    pub fn solve(
        &self,
        survey: &Survey,
        reduction: Reduction,
        control: &Control,
    ) -> Result<Option<Vec<Rows>>> {
        let _memory = control.hold(survey.bytes() + reduction.bytes())?;
        let Layout { roots, partition, .. } = &self.layout;
        let mut strata = partition.forest.inherit(roots.strata());
        strata.extend(reduction.unforeseen.keys().map(|&cell| roots.stratum_of(cell)));
        let mut regions = reduction.regions;
        regions.extend(reduction.unforeseen.into_values());
        let finishing = if self.pseudo_points || self.options.method.samples() { 0.1 } else { 0.5 };
        let finish = |region: &mut Region, control: &Control| region.finish(&self.layout.space, control);
        each_of(
            regions.iter_mut().map(|region| (region.rows.len(), region)),
            &control.part(finishing),
            finish,
        )?;
        let control = &control.part(1.0 - finishing);
        let by_stratum = match self.options.method.samples() {
            true => self.sample(survey, regions, &strata, control)?,
            false => self.reduce(regions, control)?.map(|by_node| self.gather(&strata, by_node)),
        };
        let Some(mut by_stratum) = by_stratum else { return Ok(None) };
        for (rows, stratum) in izip!(&mut by_stratum, &survey.strata) {
            match (rows.total_weight() / stratum.weight - 1.0).abs() {
                // This is the solvers' rounding, and a count should be a count.
                0.0..1e-10 => rows.scale_to(stratum.weight),
                // This is the survey's, after adding up billions of fractions.
                1e-10..1e-5 => {}
                _ => return Err(Error::changed_rows()),
            }
        }
        Ok(Some(by_stratum))
    }

    /// Joins the rows of the nodes, which lie in `strata`.
    fn gather(&self, strata: &[usize], by_node: Vec<Rows>) -> Vec<Rows> {
        let mut by_stratum = vec![Rows::new(self.layout.width); self.layout.keys.len()];
        izip!(strata, by_node).for_each(|(&stratum, rows)| by_stratum[stratum].append(&rows));
        by_stratum
    }

    /// Solves every region, and undoes the last cuts until the points are few enough.
    fn reduce(&self, mut regions: Vec<Region>, control: &Control) -> Result<Option<Vec<Rows>>> {
        let (space, forest) = (&self.layout.space, &self.layout.partition.forest);
        let (strata, pseudo) = (regions.len() - 2 * forest.cuts.len(), self.pseudo_points);
        let work = if pseudo { 2.0 * TOTAL_WORK / (strata + forest.cuts.len()) as f64 } else { 0.0 };
        // There is no telling how many rounds follow, so each counts for most of what is left.
        let round = || control.part(0.85 * (1.0 - control.done()));
        let solve_the_rest = |solved: &mut [Option<Rows>], regions: &mut [Region], retries| {
            let unsolved = izip!(solved, regions).filter(|(rows, _)| rows.is_none());
            each_of(unsolved.map(|job| (job.1.rows.len(), job)), &round(), |(rows, region), control| {
                region.finish(space, control)?;
                *rows = Some(match pseudo {
                    true if !self.layout.roots.masses.needs_real_rows(&region.ranges) => {
                        let mut points = pseudo_points::matching(space, region, work, retries, control)?;
                        self.layout.roots.masses.avoid(&mut points, &region.ranges);
                        points
                    }
                    _ => region.rows.clone(),
                });
                Ok(())
            })
        };
        let total = |solved: &[Option<Rows>]| solved.iter().flatten().map(Rows::len).sum::<usize>();
        let mut solved: Vec<Option<Rows>> = vec![None; regions.len()];
        let mut cuts = forest.cuts.len();
        loop {
            // A stratum that stays whole cannot spend spare points on regions, so it saves what it can.
            let retries = if cuts == 0 && strata == 1 { RETRIES } else { 0 };
            solve_the_rest(&mut solved, &mut regions, retries)?;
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
            solved.fill(None);
            solve_the_rest(&mut solved, &mut regions, RETRIES)?;
        }
        if !too_many(&solved) {
            return Ok(Some(solved.into_iter().flatten().collect()));
        }
        if self.options.exact || !pseudo || !self.layout.roots.masses.is_empty() {
            return Ok(None);
        }
        let matched = solved.into_iter().flatten().take(strata).collect_vec();
        let claims =
            matched.iter().map(|rows| Claim { least: 1, most: rows.len(), weight: rows.total_weight() });
        let counts = apportion(self.budget, &claims.collect_vec());
        let jobs = izip!(matched, counts, &regions).map(|job| (job.1, job));
        let closest = each_of(jobs, &round(), |(rows, count, region), control| match rows.len() == count {
            true => Ok(rows),
            false => pseudo_points::closest(space, &self.options, region, count, work, control),
        });
        closest.map(Some)
    }

    /// Samples every region, and gives each stratum's sample the stratum's sums. `strata` are the regions'.
    fn sample(
        &self,
        survey: &Survey,
        regions: Vec<Region>,
        strata: &[usize],
        control: &Control,
    ) -> Result<Option<Vec<Rows>>> {
        let samples = self.gather(strata, self.draw(survey, &regions, strata));
        let targets = self.gather(strata, regions.into_iter().map(|region| region.rows).collect());
        let jobs = izip!(&targets, &samples).map(|job| (job.1.len(), job));
        let solved = each_of(jobs, control, |(target, sample), control| {
            reweight(&self.layout.space, &self.options, target, sample, control)
        })?;
        Ok(solved.into_iter().collect())
    }

    /// For each node, its share of the budget from the survey's sample, with the node's weight.
    fn draw(&self, survey: &Survey, regions: &[Region], strata: &[usize]) -> Vec<Rows> {
        let mut candidates = vec![Vec::new(); regions.len()];
        for (number, stratum) in survey.strata.iter().enumerate() {
            let (numbers, Layout { space, partition, .. }) =
                (vec![number; stratum.sample.len()], &self.layout);
            let mut leaves = numbers.clone();
            stratum.sample.as_batch(|batch| partition.descend(space, &batch.columns, &numbers, &mut leaves));
            for row in
                (0..leaves.len()).sorted_by(|&a, &b| stratum.priorities[a].total_cmp(&stratum.priorities[b]))
            {
                candidates[leaves[row]].push(row);
            }
        }
        let leaves = izip!(strata, &candidates).filter(|(_, rows)| !rows.is_empty()).map(|(s, _)| s).counts();
        let claim = |(rows, region, stratum): (&Vec<usize>, &Region, &usize)| {
            let need = self.needs[*stratum].usual;
            let most = if region.ranges.iter().any(|range| range.varies()) {
                rows.len()
            } else {
                rows.len().min(region.rows.len())
            };
            let least = need.div_ceil(*leaves.get(stratum).unwrap_or(&1)).max(DRAWS);
            Claim { least, most, weight: region.rows.total_weight() }
        };
        let counts = apportion(self.budget, &izip!(&candidates, regions, strata).map(claim).collect_vec());
        let drawn = |(rows, count, region, stratum): (Vec<usize>, usize, &Region, usize)| {
            let stratum = &survey.strata[stratum];
            let threshold = rows.get(count).map_or(stratum.threshold, |&row| stratum.priorities[row]);
            let mut sample = stratum.sample.select(rows[..count].iter().copied());
            sample.stand_for_unsampled(threshold);
            sample.scale_to(region.rows.total_weight());
            sample
        };
        izip!(candidates, counts, regions, strata.iter().copied()).map(drawn).collect()
    }
}

/// Does jobs in parallel. Each comes after its size, which gives it its part of `control`.
fn each_of<J: Send, T: Send>(
    jobs: impl Iterator<Item = (usize, J)>,
    control: &Control,
    work: impl Fn(J, &Control) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let jobs = jobs.collect_vec();
    let total = jobs.iter().map(|(size, _)| size).sum::<usize>().max(1) as f64;
    jobs.into_par_iter().map(|(size, job)| work(job, &control.part(size as f64 / total))).collect()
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
