//! Puts the members of a large dimension into clusters that predict their other dimensions.
//!
//! This is k-means under the Kullback-Leibler divergence.
//!
//! 1. A cluster's *centre* is how its facts spread over the members of the other dimensions.
//! 2. Each round moves every member to the centre under which its facts are likeliest.
//! 3. The clusters double in number from round to round. New ones start at members that fit theirs badly.

use std::ops::Range;

use itertools::{Itertools, izip};
use ndarray::{Array1, Array2, s};
use rayon::prelude::*;

use super::tables::ClusterTables;
use crate::table::{Axis, Buckets, Cells, GroupIds, take};
use crate::{Control, Result};

/// The rounds after the clusters have reached their number.
const LAST_ROUNDS: usize = 4;
/// A centre starts with this many facts for each member of another dimension, so that it rules out none.
const PRIOR: f64 = 0.5;
/// Centres are padded to a multiple of this many, and scored that many at a time.
const LANES: usize = 16;
const MEMBERS_PER_TASK: usize = 1024;

/// At most `most` clusters of a dimension's members, by the dimensions in `features`.
pub(crate) fn fit(
    cells: &Cells,
    dimension: usize,
    features: &[usize],
    most: usize,
    control: &Control,
) -> Result<ClusterTables> {
    let members = Members::new(cells, dimension, features);
    let rounds = most.next_power_of_two().ilog2() as usize + LAST_ROUNDS;
    let mut labels = vec![0; cells.shape[dimension]];
    let mut centres = members.centres(members.tally(&labels, 1), None);
    let overall = centres.clone();
    let ceilings = members.ceilings();
    for round in 0..=rounds {
        let likelihoods;
        (labels, likelihoods) = members.assign(&centres, control)?;
        control.advance(1.0 / (rounds + 2) as f64);
        let clusters = renumber(&mut labels);
        if round == rounds {
            break;
        }
        centres = members.centres(members.tally(&labels, clusters), Some(&overall));
        let losses = izip!(&ceilings, likelihoods).map(|(best, own)| (best - own).max(0.0)).collect_vec();
        let wanted = if round + 2 < rounds { (most - clusters).min(clusters + 1) } else { 0 };
        for seed in spread(&losses, wanted) {
            let parent = centres.select(ndarray::Axis(1), &[labels[seed] as usize]);
            let mut tally = Array2::zeros(parent.dim());
            members.facts(seed).for_each(|(feature, facts)| tally[[feature, 0]] += f64::from(facts));
            let centre = members.centres(tally, Some(&parent));
            centres.push_column(centre.column(0)).expect("all centres are as long");
        }
    }
    let classes = renumber(&mut labels);
    Ok(ClusterTables::observed(Axis { dimension, class_of: labels, classes }, cells))
}

/// The clusters with the `added` cells. New members join their likeliest, and the others stay where they are.
pub(crate) fn extended(earlier: &ClusterTables, added: &Cells, control: &Control) -> Result<ClusterTables> {
    let Axis { dimension, ref class_of, classes } = earlier.axis;
    let members =
        Members::new(added, dimension, &(0..added.shape.len()).filter(|&d| d != dimension).collect_vec());
    let mut tally = Array2::zeros((members.features(), classes));
    for (table, range) in izip!(&earlier.tables, &members.ranges) {
        for (&member, &cluster, facts) in izip!(&table.codes[0], &table.codes[1], &table.facts) {
            tally[[range.start + member as usize, cluster as usize]] = facts * members.unit;
        }
    }
    let overall = members.centres(tally.sum_axis(ndarray::Axis(1)).insert_axis(ndarray::Axis(1)), None);
    let (mut labels, _) = members.assign(&members.centres(tally, Some(&overall)), control)?;
    izip!(&mut labels, class_of)
        .filter(|(_, known)| **known != Axis::EXCLUDED)
        .for_each(|(label, known)| *label = *known);
    let mut clusters = ClusterTables::observed(Axis { dimension, class_of: labels, classes }, added);
    izip!(&mut clusters.tables, &earlier.tables).for_each(|(table, earlier)| *table = earlier.plus(table));
    Ok(clusters)
}

/// Drops the clusters that have no members, and counts the others.
fn renumber(labels: &mut Vec<u32>) -> usize {
    let ranks = GroupIds::ranked(
        labels.len(),
        [(&labels[..], labels.iter().max().map_or(0, |&last| last as usize + 1))],
    );
    *labels = ranks.of_row;
    ranks.bound
}

/// At most `count` places, evenly spaced by their `weights`.
fn spread(weights: &[f64], count: usize) -> Vec<usize> {
    let gap = weights.iter().sum::<f64>() / count as f64;
    let mut owed = gap / 2.0;
    let is_due = |weight: &f64| {
        owed += weight;
        let due = owed > gap;
        owed %= gap;
        due
    };
    weights.iter().positions(is_due).take(count).collect()
}

/// Each member's facts by *feature*: a member of another dimension.
struct Members {
    buckets: Buckets,
    /// Features and their facts, in the order of the buckets.
    rows: Vec<(u32, f32)>,
    /// The features of each of the other dimensions.
    ranges: Vec<Range<usize>>,
    members: usize,
    /// The facts that a unit of weight counts for.
    unit: f64,
}

impl Members {
    fn new(cells: &Cells, dimension: usize, others: &[usize]) -> Self {
        let unit = cells.unit();
        let pair = |&other: &usize| {
            let keys = GroupIds::new(cells.len(), &cells.columns([dimension, other]));
            let rows = izip!(keys.examples(), keys.sum(&cells.facts)).filter(|(_, facts)| *facts > 0.0);
            let codes = |row: u32| [dimension, other].map(|d| cells.codes[d][row as usize]);
            rows.map(|(row, facts)| (codes(row), (facts * unit) as f32)).collect_vec()
        };
        let (mut owners, mut rows, mut ranges, mut start) = (vec![], vec![], vec![], 0);
        for (&other, pair) in izip!(others, others.par_iter().map(pair).collect::<Vec<_>>()) {
            owners.extend(pair.iter().map(|(codes, _)| codes[0]));
            rows.extend(pair.iter().map(|&(codes, facts)| (start as u32 + codes[1], facts)));
            ranges.push(start..start + cells.shape[other]);
            start += cells.shape[other];
        }
        let members = cells.shape[dimension];
        let buckets = GroupIds { of_row: owners, bound: members }.buckets();
        Self { rows: take(&rows, &buckets.rows), buckets, ranges, members, unit }
    }

    fn features(&self) -> usize {
        self.ranges.last().map_or(0, |range| range.end)
    }

    fn facts(&self, member: usize) -> impl Iterator<Item = (usize, f32)> {
        self.rows[self.buckets.range(member as u32)].iter().map(|&(feature, facts)| (feature as usize, facts))
    }

    /// Each member's log-likelihood in a cluster of its own.
    fn ceilings(&self) -> Vec<f64> {
        let ceiling = |member| {
            let total = self.facts(member).map(|(_, x)| x).sum::<f32>() / self.ranges.len() as f32;
            self.facts(member).filter(|&(_, x)| x > 0.0).map(|(_, x)| f64::from(x * (x / total).ln())).sum()
        };
        (0..self.members).into_par_iter().with_min_len(MEMBERS_PER_TASK).map(ceiling).collect()
    }

    /// The facts of each feature in each cluster.
    fn tally(&self, labels: &[u32], clusters: usize) -> Array2<f64> {
        let mut tally = Array2::zeros((self.features(), clusters));
        for (member, &label) in labels.iter().enumerate() {
            self.facts(member).for_each(|(feature, x)| tally[[feature, label as usize]] += f64::from(x));
        }
        tally
    }

    /// Turns a tally into probabilities, drawn towards those of one `prior` centre, or else towards even ones.
    fn centres(&self, mut tally: Array2<f64>, prior: Option<&Array2<f64>>) -> Array2<f64> {
        for range in &self.ranges {
            let mut part = tally.slice_mut(s![range.clone(), ..]);
            match prior {
                Some(prior) => {
                    part.scaled_add(PRIOR * range.len() as f64, &prior.slice(s![range.clone(), ..]))
                }
                None => part += PRIOR,
            }
            let totals: Array1<f64> = part.sum_axis(ndarray::Axis(0));
            part /= &totals;
        }
        tally
    }

    /// Each member's likeliest centre, and its log-likelihood there.
    fn assign(&self, centres: &Array2<f64>, control: &Control) -> Result<(Vec<u32>, Vec<f64>)> {
        let block = |centres: ndarray::ArrayView2<f64>| {
            // The padding is less likely than any centre.
            let log = |p: Option<&f64>| p.map_or(-1e3, |&p| (p as f32).max(f32::MIN_POSITIVE).ln());
            let logs = |row: ndarray::ArrayView1<f64>| std::array::from_fn(|lane| log(row.get(lane)));
            centres.rows().into_iter().map(logs).collect()
        };
        let blocks: Vec<Vec<[f32; LANES]>> =
            centres.axis_chunks_iter(ndarray::Axis(1), LANES).map(block).collect();
        let likeliest = |member: usize| {
            let mut best = (0, f32::NEG_INFINITY);
            for (first, logs) in izip!((0..).step_by(LANES), &blocks) {
                let mut sums = [0.0; LANES];
                for (feature, facts) in self.facts(member) {
                    izip!(&mut sums, &logs[feature]).for_each(|(sum, log)| *sum += facts * log);
                }
                best =
                    izip!(first.., sums).fold(best, |best, next| if next.1 > best.1 { next } else { best });
            }
            control.check().map(|()| (best.0, f64::from(best.1)))
        };
        let members = (0..self.members).into_par_iter().with_min_len(MEMBERS_PER_TASK);
        members.map(likeliest).collect()
    }
}
