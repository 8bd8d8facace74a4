//! Codes a model of any family.

use super::coder::Coder;
use super::margins::{describe, margins, push};
use super::predictor::{Contexts, Kind};
use super::profiles;
use super::tables::table;
use crate::Result;
use crate::base::error::require;
use crate::models::clusters::Clusters;
use crate::models::loglinear::{LogLinear, Parts};
use crate::models::maxent::{MaxEnt, Settings};
use crate::models::nmf::Nmf;
use crate::models::{Family, Model};
use crate::table::{Axis, Dims, Entry, Link, Margin, MarginSet, Value};

/// The most clusters of a file.
const MOST_CLUSTERS: usize = 1024;

/// The model that goes with a cube's exact margins.
pub(super) fn model(
    coder: &mut Coder,
    family: Family,
    exact: &MarginSet,
    links: &[Link],
    maxent: &MaxEnt,
    given: Option<&Model>,
) -> Result<Model> {
    let (shape, measures) = (exact.shape(), exact.schema.modelled().len());
    Ok(match family {
        Family::MaxEnt => Model::MaxEnt(maxent.clone()),
        Family::Clusters => {
            require(exact.schema.shape.len() < Dims::CAPACITY, "its model has too many dimensions")?;
            let given = if let Some(Model::Clusters(model)) = given {
                Some((&model.raked.axis, &model.patterns))
            } else {
                None
            };
            let (axis, patterns) = clusters(coder, shape, measures, given)?;
            Model::Clusters(Box::new(Clusters::new(axis, patterns, exact, links, maxent.settings)?))
        }
        Family::Nmf => Model::Nmf(profiles::nmf(coder, shape, measures, given.and_then(Model::nmf))?),
        Family::LogLinear => {
            require(exact.schema.is_flat(), "its log-linear model has levels")?;
            Model::LogLinear(loglinear(coder, exact, links, given.and_then(Model::loglinear))?)
        }
    })
}

/// The bytes of an NMF in a file.
pub(crate) fn nmf_size(nmf: &Nmf) -> Result<usize> {
    let (mut coder, shape) =
        (Coder::writer(), Vec::from_iter(nmf.facts.profiles.iter().map(|profile| profile.nrows())));
    profiles::nmf(&mut coder, &shape, nmf.measures.len(), Some(nmf))?;
    Ok(coder.into_section().len())
}

/// The bytes of clusters in the file of a cube of this shape.
pub(crate) fn clusters_size(shape: &[usize], axis: &Axis, patterns: &Nmf) -> Result<usize> {
    let mut coder = Coder::writer();
    clusters(&mut coder, shape, patterns.measures.len(), Some((axis, patterns)))?;
    Ok(coder.into_section().len())
}

pub(super) fn settings(coder: &mut Coder, mut settings: Settings) -> Result<Settings> {
    let Settings {
        large_members,
        predicted_share,
        most_proxies,
        widest_cycle,
        tree_effort,
        tolerance,
        sweeps,
        most_cells,
        most_raked,
        fine_members,
    } = &mut settings;
    // The bounds keep a forged file from asking for endless work.
    let counts = [
        (large_members, 1 << 30),
        (most_proxies, 8),
        (widest_cycle, 16),
        (tree_effort, 1024),
        (sweeps, 100),
        (most_cells, 1 << 24),
        (most_raked, 1 << 24),
        (fine_members, 1 << 30),
    ];
    for (count, bound) in counts {
        *count = coder.index(*count, bound)?;
    }
    for share in [predicted_share, tolerance] {
        *share = coder.plain_float(*share)?;
    }
    Ok(settings)
}

fn clusters(
    coder: &mut Coder,
    shape: &[usize],
    measures: usize,
    given: Option<(&Axis, &Nmf)>,
) -> Result<(Axis, Nmf)> {
    let (axis, patterns) = given.unzip();
    let dimension = coder.index(axis.map_or(0, |axis| axis.dimension), shape.len())?;
    let classes = coder.index(axis.map_or(0, |axis| axis.classes), MOST_CLUSTERS + 1)?;
    coder.spend(shape[dimension], classes.max(1).div_ceil(16))?;
    coder.forget(shape[dimension]);
    let mut last = 0;
    let label = |member: usize| {
        // A member without facts has the label 0.
        let label = axis.map_or(0, |axis| axis.class_of[member].wrapping_add(1));
        last = coder.number(Contexts::new(Kind::Member, [&[], &[], &[last as i64]]), label.into());
        require(last <= classes as u64, "a cluster is out of range").map(|()| (last as u32).wrapping_sub(1))
    };
    let class_of = (0..shape[dimension]).map(label).collect::<Result<_>>()?;
    let mut shape = shape.to_vec();
    shape[dimension] = classes;
    require(classes > 0, "its model has no clusters")?;
    let patterns = profiles::nmf(coder, &shape, measures, patterns)?;
    require(patterns.components() == classes, "its clusters do not fit their patterns")?;
    Ok((Axis { dimension, class_of, classes }, patterns))
}

/// Its terms follow the exact margins, and are predicted as those are. Its factors are tables without faces.
fn loglinear(
    coder: &mut Coder,
    exact: &MarginSet,
    links: &[Link],
    given: Option<&LogLinear>,
) -> Result<LogLinear> {
    let (given, shape) = (given.map(LogLinear::parts), &exact.schema.shape);
    let max_cells = coder
        .index(given.map_or(0, |parts| parts.max_cells.min(u32::MAX as usize - 1)), u32::MAX as usize)?;
    let with_terms = given.map(|parts| {
        let mut set = exact.clone();
        parts.margins.iter().for_each(|term| push(&mut set, term.clone()));
        set
    });
    let set = margins(coder, exact.clone(), with_terms.as_ref())?;
    let set = with_terms.unwrap_or(set);
    let terms = set.iter().filter(|entry| entry.place >= exact.entries.len());
    coder.spend(terms.clone().count(), terms.clone().count())?;
    let margins = terms.map(|entry| set.read(entry).cloned()).collect::<Result<_>>()?;

    let all = Value::totals(0..links.len());
    let factor = |coder: &mut Coder, given: Option<&Margin>| {
        let entry = describe(coder, shape, links.len(), &all, given.map(Entry::describing).as_ref())?;
        let cells = table(coder, &entry, shape, &[], given.map(|factor| &factor.cells))?;
        Ok(Margin { dimensions: entry.dimensions, cells })
    };
    let factors = coder.list(given.map(|parts| &parts.factors[..]), |coder, factors| {
        coder.list(factors.map(Vec::as_slice), factor)
    })?;
    Parts { shape: shape.clone(), margins, factors, links: links.to_vec(), max_cells }.try_into()
}
