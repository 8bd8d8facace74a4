//! Estimates a margin that is not stored from those that are, by a log-linear model of its own.
//!
//! 1. A large dimension may bring in some of its [`Proxies`].
//! 2. The stored margins are cut down to those and the wanted dimensions.
//! 3. For a few dimensions, all those parts are the model's terms, and a few sweeps of IPF fit it.
//! 4. For more, or where that is too much work, the model is a junction tree of the parts. The tree grows by
//!    the dimension that shares the most information with one of its cliques.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::proxies::Proxies;
use crate::models::clusters::{Clusters, large};
use crate::models::loglinear::{self, LogLinear};
use crate::synopsis::Synopsis;
use crate::table::{Axis, Dims, Margin, Request, maximal};
use crate::{Error, Result};

/// The most dimensions that IPF joins.
const WIDEST_CYCLE: usize = 4;
/// The trees that are tried for a margin, times its dimensions.
const EFFORT: usize = 32;
/// All joins are forgotten once their margins hold this many values between them.
const REMEMBERED_VALUES: usize = 1 << 23;
/// What a table costs to keep, in rows.
const UPKEEP: usize = 64;

/// The joins of one cube's margins, made on first use.
#[derive(Debug, Default)]
pub(crate) struct Joins {
    clusters: OnceLock<Option<Clusters>>,
    proxies: OnceLock<Proxies>,
    memory: Mutex<Memory>,
}

#[derive(Debug, Default)]
struct Memory {
    joins: FxHashMap<Dims, Arc<Join>>,
    values: usize,
}

#[derive(Debug)]
pub(crate) struct Join {
    dims: Dims,
    pub terms: Vec<Dims>,
    /// Over the joined dimensions only, numbered from 0.
    pub model: LogLinear,
}

impl Synopsis {
    /// The clusters that `cube_fit` stored as the cube's NMF, if it did.
    pub(crate) fn clusters(&self) -> Option<&Clusters> {
        let nmf =
            self.fit.model.nmf().filter(|_| self.allowance.is_some() && self.shape.len() < Dims::CAPACITY);
        cached(&self.joins.clusters, || Clusters::of(nmf?, &self.margins, &self.scales)).as_ref()
    }

    pub(crate) fn join(&self, wanted: Dims) -> Result<Arc<Join>> {
        let Self { joins, margins, shape, .. } = self;
        if let Some(join) = joins.memory().joins.get(&wanted) {
            return Ok(Arc::clone(join));
        }
        // Without the lock, since a thread that waits for parallel work may take up another request.
        let proxies = cached(&joins.proxies, || Proxies::new(margins, self.clusters(), shape));
        let join = Arc::new(Join::new(wanted, margins, proxies, &self.scales)?);
        let mut memory = joins.memory();
        if memory.values > REMEMBERED_VALUES {
            *memory = Memory::default();
        }
        for Margin { cells, .. } in &join.model.parts().margins {
            memory.values += (cells.len() + UPKEEP) * (cells.shape.len() + 2 * cells.measures.len() + 1);
        }
        memory.joins.insert(wanted, Arc::clone(&join));
        Ok(join)
    }
}

/// Unlike `get_or_init`, this cannot wait for itself when `make` waits for parallel work.
fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = make();
        cell.get_or_init(|| value)
    })
}

impl Joins {
    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Join {
    fn new(wanted: Dims, margins: &[Margin], proxies: &Proxies, scales: &[bool]) -> Result<Self> {
        let dims = proxies.widened(wanted, margins);
        let of_terms = |terms: Vec<Dims>| {
            let term = |&term: &Dims| {
                let dimensions = term.iter().map(|d| dims.position(d)).collect();
                Margin { dimensions, cells: proxies.cells(term, margins) }
            };
            let shape = dims.iter().map(|d| proxies.shape[d]).collect_vec();
            let model = loglinear::fit_roughly(&shape, terms.iter().map(term).collect(), scales.to_vec())?;
            Ok(Self { dims, terms, model })
        };
        let parts = maximal(proxies.known(margins).map(|(known, _)| known & dims).unique());
        // Cycles between two large dimensions would have queries multiply them before either is pooled.
        if wanted.len() <= WIDEST_CYCLE
            && (dims == wanted || large(&proxies.shape).filter(|&d| wanted.has(d)).count() == 1)
        {
            match of_terms(parts.clone()) {
                Err(Error::TooLarge(_)) => (),
                join => return join,
            }
        }
        let mut entropies = FxHashMap::default();
        let mut entropy =
            |dims: Dims| *entropies.entry(dims).or_insert_with(|| proxies.cells(dims, margins).entropy());
        let starts = parts.iter().take((EFFORT / dims.len()).max(1));
        let trees = starts.map(|&start| grow(start, dims, &parts, &mut entropy));
        of_terms(trees.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a margin").0)
    }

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
