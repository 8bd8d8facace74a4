//! A log-linear model of some attributes, whose terms are the parts of the stored margins over them.
//!
//! 1. For a few dimensions, all those parts are the model's terms, and a few sweeps of IPF fit it.
//! 2. For more, or where that is too much work, the model is a junction tree of the parts. The tree grows by
//!    the dimension that shares the most information with one of its cliques.
//! 3. The attributes of one dimension are its *group*, and its one-way margin is the term that links them.

use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::proxies::Proxies;
use super::settings::Settings;
use crate::base::float::ratio;
use crate::models::loglinear;
use crate::models::loglinear::LogLinear;
use crate::table::{Axis, Cells, Dims, GroupIds, Link, Margin, Request, Value, ValueColumn, maximal};
use crate::{Control, Error, Result};

/// With more dimensions than this, even a request that only filters has too many rows to rake.
const WIDEST_RAKED: usize = 12;

#[derive(Debug)]
pub(super) struct LocalFit {
    pub dims: Dims,
    pub terms: Vec<Dims>,
    /// All the parts, with their facts, if the terms leave some out.
    pub parts: Vec<(Dims, Cells)>,
    /// Over its own attributes and measures only, each numbered from 0.
    pub model: LogLinear,
}

impl LocalFit {
    /// `measures` are those that the model is to have, with their links. It uses the margins that have them.
    pub fn new(
        wanted: Dims,
        measures: &[(usize, Link)],
        proxies: &Proxies,
        settings: Settings,
        control: &Control,
    ) -> Result<Self> {
        let (schema, widened) = (&proxies.margins.schema, proxies.widened(wanted));
        let (measures, links): (Vec<_>, Vec<_>) = measures.iter().copied().unzip();
        let (values, view) = (Value::totals(measures.iter().copied()), schema.closure(widened));
        let held = maximal(proxies.known(&values).map(|(known, _)| known & view).unique());
        let dims = widened | Dims::union(held.iter().map(|&part| schema.finest(part)));
        let group = |d: usize| dims & Dims::of(schema.attributes(d));
        let groups = schema.dimensions(dims).iter().map(group).collect_vec();
        let parts = maximal(held.iter().map(|&part| part & dims).chain(groups.iter().copied()));

        let facts = |dims: Dims| {
            control.check().and_then(|()| Ok(proxies.cells(dims, &[])?.expect("a margin holds them")))
        };
        let of_terms = |terms: Vec<Dims>| {
            let term = |&term: &Dims| {
                let cells = match proxies.cells(term, &values)? {
                    Some(cells) => cells,
                    None => shared_out(facts(term)?, term, &values, proxies)?,
                };
                Ok(Margin {
                    dimensions: term.iter().map(|d| dims.position(d)).collect(),
                    cells: cells.with_only(&measures),
                })
            };
            let (shape, margins) = (
                dims.iter().map(|d| proxies.shape[d]).collect_vec(),
                terms.iter().map(term).collect::<Result<_>>()?,
            );
            let stop = (settings.tolerance, settings.sweeps);
            let model =
                loglinear::fit_roughly(&shape, margins, links.clone(), stop, settings.most_cells, control)?;
            Ok(Self { dims, terms, parts: vec![], model })
        };
        // Cycles between two large dimensions would have queries multiply them before either is pooled.
        let large = settings.large_in(schema).filter(|&d| wanted.has(d)).count();
        if wanted.len() <= settings.widest_cycle && (widened == wanted || large == 1) {
            match of_terms(parts.clone()) {
                Err(Error::TooLarge(_)) => (),
                fit => return fit,
            }
        }
        let mut entropies = FxHashMap::default();
        let mut entropy = |dims: Dims| match entropies.get(&schema.finest(dims)) {
            Some(&entropy) => Ok(entropy),
            None => {
                Ok(*entropies.entry(schema.finest(dims)).or_insert(facts(schema.finest(dims))?.entropy()))
            }
        };
        let starts = parts.iter().take((settings.tree_effort / dims.len()).max(1));
        let trees: Vec<_> =
            starts.map(|&start| grow(start, &groups, &parts, &mut entropy)).collect::<Result<_>>()?;
        let tree =
            of_terms(trees.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a margin").0)?;
        if tree.terms == parts || settings.most_raked == 0 || wanted.len() > WIDEST_RAKED {
            return Ok(tree);
        }
        let parts = maximal(parts.iter().map(|&part| part & schema.closure(wanted)))
            .into_iter()
            .map(|part| schema.finest(part));
        Ok(Self { parts: parts.map(|part| Ok((part, facts(part)?))).collect::<Result<_>>()?, ..tree })
    }

    /// A request for the model's measures, whose axes are over some of its attributes.
    pub fn request(&self, axes: &[Axis], measures: &[usize], floor: f64) -> Request {
        let own = |axis: &Axis| Axis { dimension: self.dims.position(axis.dimension), ..axis.clone() };
        Request { axes: axes.iter().map(own).collect(), measures: measures.to_vec(), extremes: vec![], floor }
    }
}

/// Gives a group's cells the values per fact of the finest of its attributes that has them, or else of the whole cube.
fn shared_out(mut cells: Cells, group: Dims, values: &[Value], proxies: &Proxies) -> Result<Cells> {
    let has_values = |&a: &usize| proxies.known(values).any(|(known, _)| known.has(a));
    let source = Dims::of(group.iter().filter(has_values).max_by_key(|&a| proxies.shape[a]));
    let known = proxies
        .cells(source, values)?
        .ok_or_else(|| Error::damaged("no margin has all the modelled measures"))?;
    let ours = cells.columns(source.iter().map(|a| group.position(a)));
    let [ours, theirs] =
        GroupIds::shared((cells.len(), &ours), (known.len(), &known.columns(0..source.len())));
    let facts = theirs.sum(&known.facts);
    for ValueColumn { value, data } in &known.values {
        let totals = theirs.sum(data);
        let share = |(&id, n): (&u32, &f64)| n * ratio(totals[id as usize], facts[id as usize]);
        cells.values.push(ValueColumn {
            value: *value,
            data: izip!(&ours.of_row, &cells.facts).map(share).collect(),
        });
    }
    Ok(cells)
}

/// A dimension that is still to join a tree: its best clique so far, and the entropy that this leaves its group.
struct Waiting {
    group: Dims,
    clique: Dims,
    left: f64,
}

/// The cliques of a tree over the `groups`, each inside one of `parts`, and its entropy.
fn grow(
    start: Dims,
    groups: &[Dims],
    parts: &[Dims],
    entropy: &mut impl FnMut(Dims) -> Result<f64>,
) -> Result<(Vec<Dims>, f64)> {
    let (mut cliques, mut total, mut waiting) = (vec![start], entropy(start)?, vec![]);
    for &group in groups {
        if !group.meets(start) {
            waiting.push(Waiting { group, clique: group, left: entropy(group)? });
        } else if !start.covers(group) {
            total += entropy(group)? - entropy(group & start)?;
            cliques.push(group);
        }
    }
    let mut seen = 0;
    while !waiting.is_empty() {
        for (&newest, &part) in
            cliques[seen..].iter().cartesian_product(parts).filter(|(newest, part)| part.meets(**newest))
        {
            for waiting in waiting.iter_mut().filter(|waiting| part.meets(waiting.group)) {
                let (given, own) = (part & newest, part & waiting.group);
                let left =
                    entropy(given | own)? - entropy(given)? + (entropy(waiting.group)? - entropy(own)?);
                if left < waiting.left {
                    (waiting.clique, waiting.left) = (given | own, left);
                }
            }
        }
        let information: Vec<f64> = waiting
            .iter()
            .map(|waiting| Ok(entropy(waiting.group)? - waiting.left))
            .collect::<Result<_>>()?;
        let next = information.into_iter().position_max_by(f64::total_cmp).expect("a dimension is waiting");
        let Waiting { group, clique, left } = waiting.remove(next);
        seen = cliques.len();
        cliques.extend([clique].into_iter().chain((!clique.covers(group)).then_some(group)));
        total += left;
    }
    Ok((maximal(cliques), total))
}
