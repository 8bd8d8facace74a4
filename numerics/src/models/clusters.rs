//! A large dimension's members in a few clusters, which stand in for its margins with the other dimensions.
//!
//! 1. They are stored as an NMF in which each of those members has one component. That takes a few bits a member.
//! 2. They answer as a hidden dimension of the joins, after the cube's own. So they add to the exact margins,
//!    and the members' exact totals replace their roughly stored shares.

use itertools::{Itertools, izip};
use ndarray::Array2;

use crate::Result;
use crate::base::float::{exponent, ratio};
use crate::estimator::Estimator;
use crate::models::nmf::{Effects, Factors, Nmf};
use crate::table::{Axis, Cells, GroupIds, Margin, Measure, Request, holder, sum_by, take};

/// A dimension of this many members is large: its margins with the others may be out of reach.
pub(crate) const LARGE: usize = 500;
/// The clusters' tables are rounded to this many standard deviations of a count.
const STEP: f64 = 1.0;
/// The sweeps that undo what rounding did to their totals.
const SWEEPS: usize = 20;
/// Scaling cannot bring back an average that was rounded to zero, so each starts at this share of the whole table's.
const LEAST_AVERAGE: f64 = 0.01;

#[derive(Debug)]
pub(crate) struct Clusters {
    /// Its classes are the clusters. It excludes only members without facts.
    pub axis: Axis,
    /// For each other dimension in turn, the cells of its members by cluster.
    pub tables: Vec<Cells>,
}

impl Clusters {
    pub fn observed(axis: Axis, cells: &Cells) -> Self {
        let tables =
            requests(&axis, &cells.shape, cells.measures.len()).map(|r| cells.marginal(&r)).collect();
        Self { axis, tables }
    }

    /// The clusters that an NMF stores, if it stores any. Their tables agree with the exact `margins`.
    pub fn of(nmf: &Nmf, margins: &[Margin], scales: &[bool]) -> Option<Self> {
        let shape = nmf.facts.profiles.iter().map(Array2::nrows).collect_vec();
        let partition = |dimension: usize| {
            let cluster = |row: ndarray::ArrayView1<f64>| {
                let only = row.iter().positions(|&p| p > 0.0).at_most_one().ok()?;
                Some(only.map_or(Axis::EXCLUDED, |cluster| cluster as u32))
            };
            let class_of = nmf.profile(dimension).rows().into_iter().map(cluster).collect::<Option<_>>()?;
            Some(Axis { dimension, class_of, classes: nmf.components() })
        };
        let axis = large(&shape).find_map(partition).filter(|_| shape.len() > 1)?;
        let tables =
            requests(&axis, &shape, nmf.measures.len()).map(|request| Ok(nmf.marginal(&request)?.merged()));
        let mut clusters = Self { tables: tables.collect::<Result<_>>().ok()?, axis };
        let totals = clusters.members(holder(margins, clusters.axis.dimension)).margin(&[1]);
        for (d, table) in izip!(clusters.others(), &mut clusters.tables) {
            rake(table, [&holder(margins, d).part(&[d]).cells, &totals], scales);
        }
        Some(clusters)
    }

    /// The dimensions of the tables.
    pub fn others(&self) -> Vec<usize> {
        (0..=self.tables.len()).filter(|&d| d != self.axis.dimension).collect()
    }

    /// Each member's cluster. Any will do for one without facts.
    pub fn labels(&self) -> Vec<u32> {
        let Axis { class_of, classes, .. } = &self.axis;
        class_of.iter().map(|&class| class.min(*classes as u32 - 1)).collect()
    }

    /// The large dimension's exact totals, with each member's cluster.
    fn members(&self, own: &Margin) -> Cells {
        let Axis { dimension, classes, .. } = self.axis;
        let mut cells = own.part(&[dimension]).into_owned().cells;
        cells.codes.push(take(&self.labels(), &cells.codes[0]));
        cells.shape.push(classes);
        cells
    }

    /// The form that is stored, given the large dimension's `own` margin. A unit of weight counts for `unit` facts.
    pub fn to_nmf(&self, own: &Margin, unit: f64) -> Nmf {
        let (members, totals) = (self.members(own), self.tables[0].margin(&[1]));
        let by_cluster = |column: &[f64]| sum_by(&totals.codes[0], self.axis.classes, column);
        let factors = |column: &dyn Fn(&Cells) -> &Vec<f64>| {
            let sizes = by_cluster(column(&totals));
            let total: f64 = sizes.iter().sum();
            let profile = |table| dense(table, |row, cluster| ratio(column(table)[row], sizes[cluster]));
            let profiles = self.tables.iter().map(profile).collect();
            Factors { total, weights: sizes.iter().map(|&size| ratio(size, total)).collect(), profiles }
        };
        let effects = |m: usize| {
            let averages = |cells: &Cells| {
                izip!(&cells.measures[m].sum, &cells.measures[m].count)
                    .map(|(&s, &n)| ratio(s, n))
                    .collect_vec()
            };
            let means = by_cluster(&averages(&totals));
            let offsets = |table| {
                let averages = averages(table);
                dense(table, |row, cluster| averages[row] - means[cluster])
            };
            let has_nulls = totals.measures[m].count != totals.facts;
            let counts = has_nulls.then(|| factors(&|cells| &cells.measures[m].count));
            // Only two-way tables are read from it, and those are the same whether effects scale or add.
            Effects { counts, offsets: self.tables.iter().map(offsets).collect(), means, scales: false }
        };
        let nmf = Nmf {
            facts: factors(&|cells| &cells.facts),
            measures: (0..totals.measures.len()).map(effects).collect(),
        };
        // No observed cell may become impossible.
        let needed = nmf.facts.profiles.iter().map(|profile| profile.mapv(|p| p > 0.0)).collect_vec();
        let mut nmf = nmf.pruned(STEP, unit, &needed);

        let (at, shares) = (self.axis.dimension, rough_shares(&members));
        for Effects { counts, offsets, .. } in &mut nmf.measures {
            counts.iter_mut().for_each(|counts| counts.profiles.insert(at, shares.clone()));
            offsets.insert(at, Array2::zeros(shares.dim()));
        }
        nmf.facts.profiles.insert(at, shares);
        nmf
    }
}

/// The large dimensions, largest first.
pub(crate) fn large(shape: &[usize]) -> impl Iterator<Item = usize> {
    (0..shape.len()).filter(|&d| shape[d] >= LARGE).sorted_by_key(|&d| std::cmp::Reverse(shape[d]))
}

/// The requests for [`Clusters::tables`].
fn requests(axis: &Axis, shape: &[usize], measures: usize) -> impl Iterator<Item = Request> {
    (0..shape.len()).filter(|&d| d != axis.dimension).map(move |d| Request {
        axes: vec![Axis::whole(d, shape[d]), axis.clone()],
        measures: (0..measures).collect(),
        floor: 0.0,
    })
}

/// Makes a two-way table meet the one-way `margins`, without which joins would chase a fit that does not exist.
fn rake(table: &mut Cells, margins: [&Cells; 2], scales: &[bool]) {
    let Cells { shape, codes, facts, measures } = table;
    let keys = |codes: &Vec<u32>, side: usize| GroupIds { of_row: codes.clone(), bound: shape[side] };
    let sides =
        [0, 1].map(|side| (keys(&codes[side], side), keys(&margins[side].codes[0], side), margins[side]));
    let scale = |values: &mut Vec<f64>, column: &dyn Fn(&Cells) -> &Vec<f64>| {
        for (rows, theirs, margin) in sides.iter().cycle().take(2 * SWEEPS) {
            let ratios =
                izip!(theirs.sum(column(margin)), rows.sum(values)).map(|(a, b)| ratio(a, b)).collect_vec();
            izip!(&mut *values, &rows.of_row).for_each(|(x, &key)| *x *= ratios[key as usize]);
        }
    };
    scale(facts, &|cells| &cells.facts);
    for (m, Measure { count, sum }) in measures.iter_mut().enumerate() {
        izip!(&mut *sum, &*count).for_each(|(sum, &count)| *sum = ratio(*sum, count));
        scale(count, &|cells| &cells.measures[m].count);
        if scales[m] {
            let Measure { count: counts, sum: sums } = &margins[0].measures[m];
            let least = LEAST_AVERAGE * ratio(sums.iter().sum(), counts.iter().sum());
            izip!(&mut *sum, &*count).for_each(|(mean, count)| *mean = mean.max(least) * count);
            scale(sum, &|cells| &cells.measures[m].sum);
            continue;
        }
        izip!(&mut *sum, &*count).for_each(|(mean, count)| *mean *= count);
        for (rows, theirs, margin) in sides.iter().cycle().take(2 * SWEEPS) {
            let sums = izip!(theirs.sum(&margin.measures[m].sum), rows.sum(sum), rows.sum(count));
            let shifts = sums.map(|(wanted, sum, count)| ratio(wanted - sum, count)).collect_vec();
            izip!(&mut *sum, &*count, &rows.of_row)
                .for_each(|(sum, n, &key)| *sum += n * shifts[key as usize]);
        }
    }
}

/// Members × clusters, with a `value` for each of the table's rows and its cluster.
fn dense(table: &Cells, mut value: impl FnMut(usize, usize) -> f64) -> Array2<f64> {
    let mut matrix = Array2::zeros((table.shape[0], table.shape[1]));
    for (row, (&member, &cluster)) in izip!(&table.codes[0], &table.codes[1]).enumerate() {
        matrix[[member as usize, cluster as usize]] = value(row, cluster as usize);
    }
    matrix
}

/// Each member's share of its cluster as a power of two, except that the last one takes what is left.
fn rough_shares(members: &Cells) -> Array2<f64> {
    let by_cluster = |values: &[f64]| sum_by(&members.codes[1], members.shape[1], values);
    let (sizes, mut to_come) = (by_cluster(&members.facts), by_cluster(&vec![1.0; members.len()]));
    let mut owed = vec![0.0; sizes.len()];
    dense(members, |row, key| {
        let share = (members.facts[row] / sizes[key]).max(f64::MIN_POSITIVE);
        let (below, due) = (2_f64.powi(exponent(share) as i32), share + owed[key]);
        to_come[key] -= 1.0;
        let rough = if to_come[key] == 0.0 {
            due
        } else if due >= 2.0 * below {
            2.0 * below
        } else {
            below
        };
        owed[key] = due - rough;
        rough
    })
}
