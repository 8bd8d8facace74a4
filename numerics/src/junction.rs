//! Estimates a margin that is not stored from those that are, by a junction tree of its own.
//!
//! 1. The stored margins are cut down to the wanted dimensions.
//! 2. From one of them, the tree grows by the dimension that shares the most information with a clique.
//! 3. The likeliest such tree is a decomposable log-linear model, which answers the request.

use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::loglinear::terms::{Dims, maximal};
use crate::loglinear::{DEFAULT_MAX_CELLS, LogLinear, Parts};
use crate::margin::{Margin, smallest};
use crate::{Axis, Request, Result};

/// The trees that are tried for a margin, times its dimensions.
const EFFORT: usize = 32;
/// All trees are forgotten once they hold this many values between them.
const REMEMBERED_VALUES: usize = 1 << 22;

/// The trees of one set of margins, made on first use.
#[derive(Debug, Default)]
pub(crate) struct Trees(Mutex<Memory>);

#[derive(Debug, Default)]
struct Memory {
    entropies: FxHashMap<Dims, f64>,
    trees: FxHashMap<Dims, Arc<Tree>>,
    values: usize,
}

#[derive(Debug)]
pub(crate) struct Tree {
    dims: Dims,
    pub cliques: Vec<Dims>,
    /// Of the model, per fact.
    pub entropy: f64,
    /// Over the tree's dimensions only, numbered from 0.
    pub model: LogLinear,
}

impl Tree {
    /// A request to the cube as one to the model.
    pub fn translate(&self, request: &Request) -> Request {
        let own = |axis: &Axis| Axis { dimension: self.dims.position(axis.dimension), ..axis.clone() };
        Request {
            axes: request.axes.iter().map(own).collect(),
            measures: request.measures.clone(),
            ..*request
        }
    }
}

impl Trees {
    /// The margins must hold every dimension.
    pub fn over(&self, dims: Dims, margins: &[Margin], shape: &[usize]) -> Result<Arc<Tree>> {
        let memory = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tree) = memory.trees.get(&dims) {
            return Ok(Arc::clone(tree));
        }
        let part = |dims: Dims| {
            let dimensions = dims.iter().collect_vec();
            smallest(margins, &dimensions).expect("a part lies in a margin").part(&dimensions)
        };
        let mut entropy = |dims: Dims| match dims {
            Dims::NONE => 0.0,
            _ => *memory.entropies.entry(dims).or_insert_with(|| part(dims).cells.entropy()),
        };
        let parts = maximal(margins.iter().map(|margin| margin.dims() & dims).unique());
        let starts = parts.iter().take((EFFORT / dims.len()).max(1));
        let grown = starts.map(|&start| grow(start, dims, &parts, &mut entropy));
        let (cliques, entropy) = grown.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a margin");

        let term = |&clique: &Dims| {
            let dimensions = clique.iter().map(|d| dims.position(d)).collect();
            Margin { dimensions, cells: part(clique).into_owned().cells }
        };
        let margins = cliques.iter().map(term).collect_vec();
        let values =
            |cells: &crate::Cells| (cells.len() + 64) * (cells.shape.len() + 2 * cells.measures.len() + 1);
        if memory.values > REMEMBERED_VALUES {
            *memory = Memory::default();
        }
        memory.values += margins.iter().map(|margin| values(&margin.cells)).sum::<usize>();
        let shape = dims.iter().map(|d| shape[d]).collect();
        let model = Parts { shape, margins, factors: vec![], max_cells: DEFAULT_MAX_CELLS }.try_into()?;
        let tree = Arc::new(Tree { dims, cliques, entropy, model });
        memory.trees.insert(dims, Arc::clone(&tree));
        Ok(tree)
    }
}

/// The cliques of a tree over `dims`, each inside one of `parts`, and its entropy.
fn grow(start: Dims, dims: Dims, parts: &[Dims], entropy: &mut impl FnMut(Dims) -> f64) -> (Vec<Dims>, f64) {
    let (mut cliques, mut total) = (vec![start], entropy(start));
    // Each dimension still to come, with its best parents so far and the entropy that they leave it.
    let mut waiting =
        (dims - start).iter().map(|d| (Dims::one(d), Dims::NONE, entropy(Dims::one(d)))).collect_vec();
    while !waiting.is_empty() {
        let newest = cliques[cliques.len() - 1];
        for &part in parts.iter().filter(|part| part.meets(newest)) {
            for (dimension, parents, left) in waiting.iter_mut().filter(|waiting| part.covers(waiting.0)) {
                let unexplained = entropy(part & newest | *dimension) - entropy(part & newest);
                if unexplained < *left {
                    (*parents, *left) = (part & newest, unexplained);
                }
            }
        }
        let information = waiting.iter().map(|&(dimension, _, left)| entropy(dimension) - left);
        let next = information.position_max_by(f64::total_cmp).expect("a dimension is waiting");
        let (dimension, parents, left) = waiting.remove(next);
        cliques.push(parents | dimension);
        total += left;
    }
    (maximal(cliques), total)
}
