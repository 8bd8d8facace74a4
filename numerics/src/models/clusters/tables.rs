//! The clusters' two-way tables, and their rounded form.

use itertools::{Itertools, izip};
use ndarray::Array2;

use crate::base::float::ratio;
use crate::models::nmf::{Effects, Factors, Nmf};
use crate::table::{Axis, Cells, Link, Request, sum_by};

/// The tables are rounded to this many standard deviations of a count, which is as good as their noise.
const STEP: f64 = 1.0;

#[derive(Debug, Clone)]
pub(crate) struct ClusterTables {
    /// Its classes are the clusters. It excludes only members without facts.
    pub axis: Axis,
    /// For each other dimension in turn, the cells of its members by cluster.
    pub tables: Vec<Cells>,
}

impl ClusterTables {
    pub fn observed(axis: Axis, cells: &Cells) -> Self {
        let tables = requests(&axis, &cells.shape, cells.measures()).map(|r| cells.marginal(&r)).collect();
        Self { axis, tables }
    }

    /// The tables as an NMF of the cube with the cluster in place of the large dimension. A unit of weight counts
    /// for `unit` facts.
    pub fn patterns(&self, unit: f64) -> Nmf {
        let totals = self.tables[0].margin(&[1]);
        let by_cluster = |column: &[f64]| sum_by(&totals.codes[0], self.axis.classes, column);
        let factors = |column: &dyn Fn(&Cells) -> &[f64]| {
            let sizes = by_cluster(column(&totals));
            let total: f64 = sizes.iter().sum();
            let profile = |table| dense(table, |row, cluster| ratio(column(table)[row], sizes[cluster]));
            let profiles = self.tables.iter().map(profile).collect();
            Factors { total, weights: sizes.iter().map(|&size| ratio(size, total)).collect(), profiles }
        };
        let effects = |m: usize| {
            let averages =
                |cells: &Cells| izip!(cells.sum(m), cells.count(m)).map(|(&s, &n)| ratio(s, n)).collect_vec();
            let means = by_cluster(&averages(&totals));
            let offsets = |table| {
                let averages = averages(table);
                dense(table, |row, cluster| averages[row] - means[cluster])
            };
            let counts = totals.has_nulls(m).then(|| factors(&|cells| cells.count(m)));
            // Only two-way tables are read from it, and those are the same under either link.
            Effects {
                counts,
                offsets: self.tables.iter().map(offsets).collect(),
                means,
                link: Link::Identity,
            }
        };
        let nmf = Nmf {
            facts: factors(&|cells| &cells.facts),
            measures: (0..totals.measures()).map(effects).collect(),
        };
        // No observed cell may become impossible.
        let needed = nmf.facts.profiles.iter().map(|profile| profile.mapv(|p| p > 0.0)).collect_vec();
        let mut nmf = nmf.pruned(STEP, unit, &needed);
        nmf.insert_components_as_dimension(self.axis.dimension);
        nmf
    }
}

/// The requests for [`ClusterTables::tables`].
pub(super) fn requests(axis: &Axis, shape: &[usize], measures: usize) -> impl Iterator<Item = Request> {
    (0..shape.len()).filter(|&d| d != axis.dimension).map(move |d| Request {
        axes: vec![Axis::whole(d, shape[d]), axis.clone()],
        measures: (0..measures).collect(),
        extremes: vec![],
        floor: 0.0,
    })
}

/// Members × clusters, with a `value` for each of the table's rows and its cluster.
fn dense(table: &Cells, value: impl Fn(usize, usize) -> f64) -> Array2<f64> {
    let mut matrix = Array2::zeros((table.shape[0], table.shape[1]));
    for (row, (&member, &cluster)) in izip!(&table.codes[0], &table.codes[1]).enumerate() {
        matrix[[member as usize, cluster as usize]] = value(row, cluster as usize);
    }
    matrix
}
