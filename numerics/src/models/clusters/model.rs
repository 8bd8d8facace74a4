//! Clusters as a model of the whole cube.

use std::sync::{Arc, OnceLock};

use itertools::{Itertools, izip};
use ndarray::Array2;

use super::tables::{ClusterTables, requests};
use crate::base::float::ratio;
use crate::estimator::Estimator;
use crate::models::maxent::{Hidden, MaxEnt, Settings};
use crate::models::nmf::Nmf;
use crate::table::rake::{self, Target};
use crate::table::{Axis, Cells, GroupIds, Link, Margin, MarginSet, Request, Value, sum_by, take};
use crate::{Control, Result};

// A file's answers depend on these two, so they are part of its format.
/// The sweeps that undo what rounding did to the tables' totals.
const SWEEPS: usize = 20;
/// Scaling cannot bring back an average that was rounded to zero, so each starts at this share of the whole table's.
const LEAST_AVERAGE: f64 = 0.01;

/// Exact margins, and clusters of one dimension's members.
#[derive(Debug, Clone)]
pub struct Clusters {
    /// See [`ClusterTables::patterns`].
    pub(crate) patterns: Nmf,
    /// The patterns, raked to the exact margins.
    pub(crate) raked: ClusterTables,
    pub(crate) maxent: MaxEnt,
    /// The large dimension's exact totals, with each member's cluster.
    members: Cells,
    mixture: Arc<OnceLock<Nmf>>,
}

impl Clusters {
    pub(crate) fn new(
        axis: Axis,
        patterns: Nmf,
        margins: &MarginSet,
        links: &[Link],
        settings: Settings,
    ) -> Result<Self> {
        let (Axis { dimension: child, classes, .. }, width) = (&axis, margins.schema.shape.len());
        let modelled = margins.schema.modelled();
        let one_way =
            |d| margins.one_way(d, &Value::totals(modelled.clone())).map(|cells| cells.with_only(&modelled));
        let own_links = modelled.iter().map(|&measure| links[measure]).collect_vec();
        // Any cluster will do for a member without facts.
        let of_member = axis.class_of.iter().map(|&class| class.min(*classes as u32 - 1)).collect_vec();
        let mut members = one_way(*child)?;
        members.codes.push(take(&of_member, &members.codes[0]));
        members.shape.push(*classes);

        let (totals, mut tables, mut hidden) = (members.margin(&[1]), vec![], vec![]);
        for request in requests(&Axis::whole(*child, *classes), margins.shape(), modelled.len()) {
            let (other, mut cells) =
                (request.axes[0].dimension, patterns.marginal(&request, &Control::default())?.merged());
            rake_to(&mut cells, [&one_way(other)?, &totals], &own_links);
            hidden
                .push(Margin { dimensions: vec![other, width], cells: cells.clone().renumbered(&modelled) });
            tables.push(cells);
        }

        let hidden = Hidden { child: *child, of_member, members: *classes, margins: hidden };
        let maxent = MaxEnt::new(margins, links, settings, Some(hidden));
        Ok(Self { patterns, raked: ClusterTables { axis, tables }, maxent, members, mixture: Arc::default() })
    }

    /// The facts as a mixture in which each member of the large dimension has one component.
    pub(crate) fn as_nmf(&self) -> &Nmf {
        self.mixture.get_or_init(|| {
            let Cells { shape, codes, facts, .. } = &self.members;
            let (sizes, mut shares) =
                (sum_by(&codes[1], shape[1], facts), Array2::zeros((shape[0], shape[1])));
            for (&member, &cluster, facts) in izip!(&codes[0], &codes[1], facts) {
                shares[[member as usize, cluster as usize]] = facts / sizes[cluster as usize];
            }
            let mut facts = self.patterns.facts.clone();
            facts.profiles[self.raked.axis.dimension] = shares;
            Nmf { facts, measures: vec![] }
        })
    }
}

impl Estimator for Clusters {
    fn marginal(&self, request: &Request, control: &Control) -> Result<Cells> {
        self.maxent.marginal(request, control)
    }

    fn rows_at_most(&self, request: &Request, control: &Control) -> f64 {
        self.maxent.rows_at_most(request, control)
    }

    fn is_exact(&self, request: &Request) -> bool {
        self.maxent.is_exact(request)
    }

    fn expected(&self, codes: &[Vec<u32>], control: &Control) -> Result<Vec<f64>> {
        self.maxent.expected(codes, control)
    }
}

/// Makes a two-way table meet the one-way `margins`, without which IPF would chase a fit that does not exist.
fn rake_to(table: &mut Cells, margins: [&Cells; 2], links: &[Link]) {
    let sides = [0, 1].map(|side| GroupIds { of_row: table.codes[side].clone(), bound: table.shape[side] });
    let targets = |column: &dyn Fn(&Cells) -> &[f64]| {
        [0, 1].map(|side| Target {
            groups: &sides[side],
            totals: sum_by(&margins[side].codes[0], sides[side].bound, column(margins[side])),
        })
    };
    rake::scale(&mut table.facts, &targets(&|cells| &cells.facts), SWEEPS);
    let rounded = Cells { values: std::mem::take(&mut table.values), ..Cells::default() };
    for (m, link) in links.iter().enumerate() {
        let mut count = rounded.count(m).to_vec();
        rake::scale(&mut count, &targets(&|cells| cells.count(m)), SWEEPS);
        let overall = ratio(margins[0].sum(m).iter().sum(), margins[0].count(m).iter().sum());
        let least = if link.multiplies() { LEAST_AVERAGE * overall } else { f64::NEG_INFINITY };
        let means = izip!(rounded.sum(m), rounded.count(m)).map(|(&sum, &n)| ratio(sum, n).max(least));
        let mut sum = izip!(means, &count).map(|(mean, n)| mean * n).collect_vec();
        match link {
            Link::Log => rake::scale(&mut sum, &targets(&|cells| cells.sum(m)), SWEEPS),
            Link::Identity => rake::shift(&mut sum, &count, &targets(&|cells| cells.sum(m)), SWEEPS),
        }
        table.push_measure(m, count, sum);
    }
}
