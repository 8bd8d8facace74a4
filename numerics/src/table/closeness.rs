//! How close a request is to one that a stored margin answers exactly.
//!
//! A margin at a coarser level than a request leaves only the members that the request cuts to be estimated. Errors
//! grow about as the root of those members' share of a group.

use itertools::{Itertools, izip};

use super::group_ids::sum_by;
use super::margin_set::{Entry, MarginSet};
use super::request::{Axis, Request};
use super::schema::Role;
use super::values::Value;
use crate::Result;
use crate::base::float::ratio;

/// The most halvings of that share that count, since a filter on another dimension can concentrate it.
const MOST_HALVINGS: u8 = 6;
const EXACT: u8 = u8::MAX;
/// A level of n members leaves about this over n of a measure's variation to its members' means.
const SPREAD_IN_MEMBERS: f64 = 4.0;

/// The halvings for the facts, and then for each measure. The default is as far as can be.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Closeness(Vec<u8>);

impl Closeness {
    pub fn of(request: &Request, margins: &MarginSet) -> Result<Self> {
        let schema = &margins.schema;
        if schema.is_flat() {
            return Ok(Self::default());
        }
        let mut cut = vec![None; schema.shape.len()];
        for axis in &request.axes {
            let one_way = margins.one_way(axis.dimension, &[])?;
            let facts = sum_by(&one_way.codes[0], one_way.shape[0], &one_way.facts);
            schema
                .attributes(axis.dimension)
                .for_each(|a| cut[a] = Some(cut_share(axis, &facts, &schema.of_member(a), schema.shape[a])));
        }
        let share = |entry: &Entry| {
            let shares = entry.dimensions.iter().filter_map(|&attribute| cut[attribute]);
            (shares.clone().count() == request.axes.len()).then(|| shares.sum::<f64>())
        };
        let near = margins.iter().filter_map(|entry| Some((entry, share(entry)?))).collect_vec();
        let halvings = |value: Option<Value>| {
            let of_entry = |&(entry, share): &(&Entry, f64)| match value
                .filter(|&value| !margins.knows(entry, value))
            {
                None => Some(share),
                Some(value) => {
                    let role = schema.roles[value.measure()];
                    let own =
                        entry.dimensions.iter().find(|&&a| role == Role::OfDimension(schema.dimension(a)))?;
                    Some(share + SPREAD_IN_MEMBERS / schema.shape[*own] as f64)
                }
            };
            match near.iter().filter_map(of_entry).fold(1.0, f64::min) {
                0.0 => EXACT,
                share => (-share.log2() as u8).min(MOST_HALVINGS),
            }
        };
        Ok(Self(
            [None]
                .into_iter()
                .chain((0..schema.roles.len()).map(|m| Some(Value::Sum(m))))
                .map(halvings)
                .collect(),
        ))
    }

    /// What the errors of the facts, or of a measure, are scaled by: 0 if they are exact, and at most 1.
    pub fn factor(&self, measure: Option<usize>) -> f64 {
        match self.0.get(measure.map_or(0, |measure| measure + 1)) {
            None => 1.0,
            Some(&EXACT) => 0.0,
            Some(&halvings) => 0.5_f64.powi(halvings.into()).sqrt(),
        }
    }

    /// Leaves out all measures but one, which becomes the first.
    pub fn only(&self, measure: Option<usize>) -> Self {
        Self(
            [Some(0), measure.map(|measure| measure + 1)]
                .into_iter()
                .filter_map(|at| self.0.get(at?).copied())
                .collect(),
        )
    }
}

/// The greatest share of a class's facts that lies in members of a level that have other classes too.
fn cut_share(axis: &Axis, facts: &[f64], of_member: &[u32], members: usize) -> f64 {
    let (mut first, mut is_cut) = (vec![None; members], vec![false; members]);
    for (&member, &class) in izip!(of_member, &axis.class_of) {
        is_cut[member as usize] |= *first[member as usize].get_or_insert(class) != class;
    }
    let (mut all, mut cut) = (vec![0.0; axis.classes], vec![0.0; axis.classes]);
    for (member, class) in axis.kept() {
        all[class] += facts[member];
        cut[class] += facts[member] * f64::from(is_cut[of_member[member] as usize]);
    }
    let least = if is_cut.contains(&true) { f64::MIN_POSITIVE } else { 0.0 };
    izip!(cut, all).map(|(cut, all)| ratio(cut, all)).fold(least, f64::max)
}
