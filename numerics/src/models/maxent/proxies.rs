//! What links a large dimension to those that it shares no margin with.
//!
//! 1. Its *proxies* are the smaller dimensions that it predicts, as a zip code does its state, and the cube's
//!    clusters. A join over the proxies too gives each zip code what is known of its state.
//! 2. A proxy with one member for each of the large dimension's is a *parent*. Every margin of a dimension is
//!    also one of its parents, so joins need only one large table for them all.

use itertools::{Itertools, izip};

use crate::models::clusters::{Clusters, large};
use crate::table::{Cells, Dims, Margin, smallest, take};

/// A dimension is a proxy if a large one tells this share of its entropy. The most telling few are used.
const PREDICTED: f64 = 0.25;
const MOST_PROXIES: usize = 3;

#[derive(Debug)]
pub(crate) struct Proxies {
    /// The cube's. Clusters are one more dimension.
    pub shape: Vec<usize>,
    /// The margins of the clusters.
    hidden: Vec<Margin>,
    /// Each large dimension and its proxies, largest first.
    of_large: Vec<(usize, Dims)>,
    parents: Vec<Parent>,
}

#[derive(Debug)]
struct Parent {
    dimension: usize,
    child: usize,
    /// For each of the child's members.
    members: Vec<u32>,
}

impl Proxies {
    pub fn new(margins: &[Margin], clusters: Option<&Clusters>, shape: &[usize]) -> Self {
        let mut proxies = Self { shape: shape.to_vec(), hidden: vec![], of_large: vec![], parents: vec![] };
        let hidden = shape.len();
        if let Some(clusters @ Clusters { axis, tables }) = clusters {
            let others = izip!(clusters.others(), tables.clone());
            proxies.hidden.extend(others.map(|(d, cells)| Margin { dimensions: vec![d, hidden], cells }));
            proxies.shape.push(axis.classes);
            proxies.parents.push(Parent {
                dimension: hidden,
                child: axis.dimension,
                members: clusters.labels(),
            });
        }
        for child in large(shape) {
            let mut predicted = vec![];
            for dimension in (0..hidden).filter(|&d| (shape[d], d) < (shape[child], child)) {
                let dimensions = Dims::of([child, dimension]).iter().collect_vec();
                let Some(pair) = smallest(margins, &dimensions).map(|m| m.part(&dimensions)) else {
                    continue;
                };
                let (pair, columns) = (&pair.cells, [child > dimension, child < dimension].map(usize::from));
                let [own, other] = columns.map(|column| pair.margin(&[column]));
                let information = own.entropy() + other.entropy() - pair.entropy();
                predicted
                    .extend((information > PREDICTED * other.entropy()).then_some((information, dimension)));
                // A map is as long as the child has members, which must not be far more than the file has rows.
                if own.len() == pair.len() && shape[child] <= 2 * pair.len() {
                    let mut members = vec![0; shape[child]];
                    let [children, parents] = columns.map(|column| &pair.codes[column]);
                    izip!(children, parents).for_each(|(&child, &parent)| members[child as usize] = parent);
                    proxies.parents.push(Parent { dimension, child, members });
                }
            }
            predicted.sort_by(|a, b| b.0.total_cmp(&a.0));
            let best = predicted.into_iter().take(MOST_PROXIES).map(|(_, dimension)| dimension);
            proxies.of_large.push((child, Dims::of(best.chain(clusters.map(|_| hidden)))));
        }
        proxies
    }

    /// With the proxies of each large dimension that lacks a margin with a wanted one.
    pub fn widened(&self, wanted: Dims, margins: &[Margin]) -> Dims {
        self.of_large.iter().fold(wanted, |dims, &(d, proxies)| {
            let linked = Dims::union(margins.iter().map(Margin::dims).filter(|margin| margin.has(d)));
            if dims.has(d) && !linked.covers(wanted) { dims | proxies } else { dims }
        })
    }

    /// The cube's `margins` and the hidden ones, each with its dimensions and their parents.
    pub fn known<'a>(&'a self, margins: &'a [Margin]) -> impl Iterator<Item = (Dims, &'a Margin)> {
        margins.iter().chain(&self.hidden).map(|margin| {
            let dims = margin.dims();
            (dims | Dims::of(self.parents.iter().filter(|p| dims.has(p.child)).map(|p| p.dimension)), margin)
        })
    }

    /// The margin over a part of some [known](Self::known) dimensions.
    pub fn cells(&self, dims: Dims, margins: &[Margin]) -> Cells {
        let holders = self.known(margins).filter(|(known, _)| known.covers(dims));
        let (_, margin) = holders.min_by_key(|(_, margin)| margin.cells.len()).expect("a margin holds them");
        let own = margin.dims();
        if own.covers(dims) {
            return margin.part(&dims.iter().collect_vec()).into_owned().cells;
        }
        let mut cells = margin.cells.clone();
        let column = |d: usize| match self.parents.iter().find(|p| p.dimension == d && own.has(p.child)) {
            Some(Parent { child, members, .. }) if !own.has(d) => {
                cells.codes.push(take(members, &cells.codes[own.position(*child)]));
                cells.shape.push(self.shape[d]);
                cells.shape.len() - 1
            }
            _ => own.position(d),
        };
        let columns = dims.iter().map(column).collect_vec();
        cells.margin(&columns)
    }
}
