//! A log-linear model of some dimensions, whose terms are the parts of the stored margins over them.
//!
//! 1. For a few dimensions, all those parts are the model's terms, and a few sweeps of IPF fit it.
//! 2. For more, or where that is too much work, the model is a junction tree of the parts. The tree grows by
//!    the dimension that shares the most information with one of its cliques.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::proxies::Proxies;
use super::settings::Settings;
use crate::models::loglinear;
use crate::models::loglinear::LogLinear;
use crate::table::{Axis, Dims, Link, Margin, Request, maximal};
use crate::{Control, Error, Result};

#[derive(Debug)]
pub(super) struct LocalFit {
    pub dims: Dims,
    pub terms: Vec<Dims>,
    /// Over its own dimensions only, numbered from 0.
    pub model: LogLinear,
}

impl LocalFit {
    pub fn new(
        wanted: Dims,
        proxies: &Proxies,
        links: &[Link],
        settings: Settings,
        control: &Control,
    ) -> Result<Self> {
        let (dims, shape) = (proxies.widened(wanted), &proxies.margins.shape);
        let of_terms = |terms: Vec<Dims>| {
            let term = |&term: &Dims| {
                let dimensions = term.iter().map(|d| dims.position(d)).collect();
                Ok(Margin { dimensions, cells: proxies.cells(term)? })
            };
            let (shape, margins) =
                (dims.iter().map(|d| shape[d]).collect_vec(), terms.iter().map(term).collect::<Result<_>>()?);
            let stop = (settings.tolerance, settings.sweeps);
            let model =
                loglinear::fit_roughly(&shape, margins, links.to_vec(), stop, settings.most_cells, control)?;
            Ok(Self { dims, terms, model })
        };
        let parts = maximal(proxies.known().map(|(known, _)| known & dims).unique());
        // Cycles between two large dimensions would have queries multiply them before either is pooled.
        if wanted.len() <= settings.widest_cycle
            && (dims == wanted || settings.large(shape).filter(|&d| wanted.has(d)).count() == 1)
        {
            match of_terms(parts.clone()) {
                Err(Error::TooLarge(_)) => (),
                fit => return fit,
            }
        }
        let mut entropies = FxHashMap::default();
        let mut entropy = |dims: Dims| match entropies.get(&dims) {
            Some(&entropy) => Ok(entropy),
            None => control
                .check()
                .and_then(|()| Ok(*entropies.entry(dims).or_insert(proxies.cells(dims)?.entropy()))),
        };
        let starts = parts.iter().take((settings.tree_effort / dims.len()).max(1));
        let trees: Vec<_> = starts.map(|&start| grow(start, dims, &parts, &mut entropy)).try_collect()?;
        of_terms(trees.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a margin").0)
    }

    /// A request to the cube as one to the model.
    pub fn translate(&self, request: &Request) -> Request {
        let own = |axis: &Axis| Axis { dimension: self.dims.position(axis.dimension), ..axis.clone() };
        Request {
            axes: request.axes.iter().map(own).collect(),
            measures: request.measures.clone(),
            extremes: vec![],
            floor: request.floor,
        }
    }
}

/// The cliques of a tree over `dims`, each inside one of `parts`, and its entropy.
fn grow(
    start: Dims,
    dims: Dims,
    parts: &[Dims],
    entropy: &mut impl FnMut(Dims) -> Result<f64>,
) -> Result<(Vec<Dims>, f64)> {
    let (mut cliques, mut total) = (vec![start], entropy(start)?);
    // Each dimension still to come, with its best parents so far and the entropy that they leave it.
    let alone = |d| entropy(Dims::one(d)).map(|entropy| (Dims::one(d), Dims::NONE, entropy));
    let mut waiting: Vec<_> = (dims - start).iter().map(alone).try_collect()?;
    while !waiting.is_empty() {
        let newest = cliques[cliques.len() - 1];
        for &part in parts.iter().filter(|part| part.meets(newest)) {
            for (dimension, parents, left) in waiting.iter_mut().filter(|waiting| part.covers(waiting.0)) {
                let unexplained = entropy(part & newest | *dimension)? - entropy(part & newest)?;
                if unexplained < *left {
                    (*parents, *left) = (part & newest, unexplained);
                }
            }
        }
        let information: Vec<f64> =
            waiting.iter().map(|&(d, _, left)| entropy(d).map(|all| all - left)).try_collect()?;
        let next = information.into_iter().position_max_by(f64::total_cmp).expect("a dimension is waiting");
        let (dimension, parents, left) = waiting.remove(next);
        cliques.push(parents | dimension);
        total += left;
    }
    Ok((maximal(cliques), total))
}
