//! Groups that a model gets far wrong, with what must be added to make them right.
//!
//! While a fit has the true cells, it checks every group of as many margins as it can afford, narrowest first. In those,
//! no group is then further from the truth than [`BARS`] times its error bar, or [`FACTS`] facts.

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::calibration::Calibration;
use super::earlier::known_part;
use super::subject::Subject;
use crate::base::float::ratio;
use crate::table::{
    Axis, Cells, Closeness, Dims, GroupIds, Margin, MarginSet, Request, Schema, maximal, select, sum_by, take,
};
use crate::{Control, Result};

const BARS: f64 = 3.0;
const FACTS: f64 = 10.0;
/// Margins are checked until that has read this many cells and groups, which takes a second or two.
const MOST_WORK: f64 = 150e6;
/// An update has to be quicker than a fit, so it does one in this many parts of that.
const UPDATE_PART: f64 = 8.0;
/// What a group costs, in cells read, and what the fit of a margin's estimate does.
const GROUP_WORK: f64 = 15.0;
const MARGIN_WORK: f64 = 200_000.0;
/// The most groups of one margin, which bounds the memory of its check.
const MOST_GROUPS: f64 = 4e6;
const WIDEST: usize = 4;
/// Margins over levels are checked if they have at most this many dimensions, as there are very many wider ones.
const WIDEST_WITH_LEVELS: usize = 2;

#[derive(Debug, Clone, Default)]
pub(crate) struct Exceptions {
    /// All margins of up to this many dimensions were checked.
    pub checked: usize,
    /// For each margin that has any, the truth less the estimate.
    pub corrections: Vec<Margin>,
}

impl Exceptions {
    /// Checks margins for as long as `fits` accepts the result. An `earlier` cube's estimates stand in for the cells
    /// that are gone. That keeps its exceptions and finds those among the added `cells`, but vouches for no margin.
    pub fn find(
        (cells, earlier): (&Cells, Option<&Subject>),
        subject: &Subject,
        bars: &Calibration,
        fits: impl Fn(&Self) -> Result<bool>,
        control: &Control,
    ) -> Result<Self> {
        let (schema, mut found, mut work) =
            (&subject.margins.schema, Self { checked: 1, corrections: vec![] }, 0.0);
        let (width, mut is_complete) = (schema.width(), earlier.is_none());
        let most_work = if earlier.is_some() { MOST_WORK / UPDATE_PART } else { MOST_WORK };
        for size in 2..=width.min(WIDEST) {
            let sets = (0..size).map(|taken| (width - taken) as f64 / (taken + 1) as f64).product::<f64>();
            if work + sets * MARGIN_WORK > 4.0 * most_work {
                break;
            }
            let attributes =
                |d: usize| schema.attributes(d).filter(move |&a| a == d || size <= WIDEST_WITH_LEVELS);
            let margins = (0..width)
                .combinations(size)
                .flat_map(|set| set.into_iter().map(attributes).multi_cartesian_product());
            let margins =
                margins.map(Dims::of).filter(|&margin| subject.margins.holder(margin, &[]).is_none());
            let mut affordable = vec![];
            for margin in margins.sorted_by(|a, b| a.cells(&schema.shape).total_cmp(&b.cells(&schema.shape)))
            {
                let request = request(schema, margin);
                // A level that estimates are not made over is corrected through a finer one.
                if (subject.resolve)(&request) != margin {
                    continue;
                }
                let groups = if work > most_work {
                    f64::INFINITY
                } else {
                    subject.model.rows_at_most(&request, control)
                };
                work += MARGIN_WORK
                    + if groups <= MOST_GROUPS { cells.len() as f64 + GROUP_WORK * groups } else { 0.0 };
                is_complete &= groups <= MOST_GROUPS;
                affordable.extend((groups <= MOST_GROUPS).then_some((margin, request)));
            }
            let check = |(margin, request): &(Dims, Request)| {
                check((cells, earlier), subject, bars, *margin, request, control)
            };
            let corrections: Vec<_> = affordable.par_iter().map(check).collect::<Result<_>>()?;
            for correction in corrections
                .into_iter()
                .filter(|correction| !correction.cells.is_empty())
                .sorted_by_key(|correction| correction.cells.len())
            {
                found.corrections.push(correction);
                if !fits(&found)? {
                    found.corrections.pop();
                    return Ok(found);
                }
            }
            found.checked += usize::from(is_complete);
        }
        Ok(found)
    }

    /// What to add to the estimate of a request, whose axes each come with the attribute that it is made over.
    ///
    /// What a group lacks, the others in its cell of an exact margin have too much. So a correction counts only as far
    /// as the request leaves those others out.
    pub fn for_request(&self, margins: &MarginSet, axes: &[(&Axis, usize)]) -> Result<Option<Cells>> {
        let (schema, margin) = (&margins.schema, Dims::of(axes.iter().map(|axis| axis.1)));
        let Some(Margin { cells, .. }) =
            self.corrections.iter().find(|correction| correction.dims() == margin)
        else {
            return Ok(None);
        };
        let over = axes.iter().map(|&(axis, attribute)| schema.axis_over(axis, attribute)).collect_vec();
        let facts = |axis: &Axis| {
            let dimension = schema.dimension(axis.dimension);
            let one_way = margins.one_way(dimension, &[])?;
            Ok(sum_by(
                &take(&schema.of_member(axis.dimension), &one_way.codes[0]),
                axis.class_of.len(),
                &one_way.facts,
            ))
        };
        let facts: Vec<_> = over.iter().map(facts).collect::<Result<_>>()?;
        let mut counted = vec![1.0_f64; cells.len()];
        for part in maximal(margins.closures().map(|held| held & schema.closure(margin)).unique()) {
            let mut shares = vec![[1.0; 2]; cells.len()];
            for (axis, facts) in izip!(&over, &facts) {
                let of_members = shares_within(schema, axis, facts, part);
                for (shares, &member) in izip!(&mut shares, &cells.codes[margin.position(axis.dimension)]) {
                    *shares = [0, 1].map(|kind| shares[kind] * of_members[member as usize][kind]);
                }
            }
            for (counted, [own, with_others]) in
                izip!(&mut counted, shares).filter(|(_, [own, with_others])| own < with_others)
            {
                *counted = counted.min((1.0 - with_others) / (1.0 - own));
            }
        }
        let scaled = Cells {
            facts: izip!(&cells.facts, counted).map(|(added, share)| added * share).collect(),
            ..cells.clone()
        };
        let own = |axis: Axis| Axis { dimension: margin.position(axis.dimension), ..axis };
        Ok(Some(scaled.pooled(&over.into_iter().map(own).collect_vec(), &[]))
            .filter(|cells| !cells.is_empty()))
    }

    /// An estimate with a correction added to its facts. Its measures keep their means.
    pub fn apply(mut estimate: Cells, correction: &Cells) -> Cells {
        let [ours, theirs] = estimate.shared_ids(correction);
        let added = take(&theirs.sum(&correction.facts), &ours.of_row);
        let growth = izip!(&estimate.facts, added).map(|(facts, added)| 1.0 + added / facts).collect_vec();
        estimate.numbers_mut().for_each(|column| izip!(column, &growth).for_each(|(x, growth)| *x *= growth));
        estimate.take(&select(0..estimate.len() as u32, |row| estimate.facts[row as usize] > 0.0))
    }
}

/// For each member of an axis over an attribute: its share of its member of the `part`, and that of its whole class.
fn shares_within(schema: &Schema, axis: &Axis, facts: &[f64], part: Dims) -> Vec<[f64; 2]> {
    let (attribute, members) = (axis.dimension, axis.class_of.len());
    let level = (part & schema.closure(Dims::one(attribute))).iter().max_by_key(|&level| schema.shape[level]);
    let parents =
        level.map_or_else(|| vec![0; members], |level| schema.lift(&schema.of_member(level), attribute));
    let classes = axis.class_of.iter().map(|&class| class.min(axis.classes as u32)).collect_vec();
    let alike = GroupIds::ranked(members, [(&parents[..], members), (&classes[..], axis.classes + 1)]);
    let (of_parents, of_alike) = (sum_by(&parents, members, facts), alike.sum(facts));
    let shares = |(&own, parent, &alike): (&f64, u32, &u32)| {
        [own, of_alike[alike as usize]].map(|facts| ratio(facts, of_parents[parent as usize]))
    };
    izip!(facts, parents, &alike.of_row).map(shares).collect()
}

/// For every group of a margin.
fn request(schema: &Schema, margin: Dims) -> Request {
    Request { axes: margin.iter().map(|a| schema.axis(a)).collect(), ..Request::default() }
}

fn check(
    (cells, earlier): (&Cells, Option<&Subject>),
    subject: &Subject,
    bars: &Calibration,
    margin: Dims,
    request: &Request,
    control: &Control,
) -> Result<Margin> {
    control.check()?;
    let (schema, dimensions) = (&subject.margins.schema, margin.iter().collect_vec());
    let mut truth = schema.margin(cells, &Vec::from_iter(0..schema.width()), &dimensions, &[]);
    if let Some(cube) = earlier {
        truth = cube.model.marginal(&known_part(cube, request), control)?.plus(&truth);
    }
    let estimate = subject.model.marginal(request, control)?;
    let [ours, theirs] = estimate.shared_ids(&truth);
    let errors = izip!(take(&theirs.sum(&truth.facts), &ours.of_row), &estimate.facts)
        .map(|(truth, estimate)| truth - estimate)
        .collect_vec();

    // A query may group by any of the dimensions and filter on the others, so the narrowest of those bars counts.
    let (touched, closeness) = (request.dimensions(), Closeness::of(request, subject.margins)?);
    let intervals = |grouped: Vec<usize>| {
        bars.intervals(
            &grouped,
            &touched.iter().copied().filter(|d| !grouped.contains(d)).collect_vec(),
            &closeness,
        )
    };
    let intervals = touched.iter().copied().powerset().map(intervals).collect_vec();
    let is_far = |row: u32| {
        // Rounding may add half a fact.
        let (facts, error) = (estimate.facts[row as usize], errors[row as usize].abs() + 0.5);
        error > FACTS && intervals.iter().any(|intervals| error > BARS * intervals.count(facts))
    };
    let rows = select(0..estimate.len() as u32, is_far);
    // Whole corrections are cheap to store. Rounding down leaves nothing of a group that has no facts.
    let facts = rows.iter().map(|&row| errors[row as usize]).zip(take(&estimate.facts, &rows));
    let facts = facts
        .map(|(error, estimate)| if error + estimate < 0.5 { error.floor() } else { error.round() })
        .collect();
    Ok(Margin { dimensions, cells: Cells { facts, ..estimate.take(&rows) }.merged() })
}
