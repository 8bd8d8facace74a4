//! What links a large dimension to those that it shares no margin with.
//!
//! 1. Its *proxies* are the smaller dimensions that it predicts, as a zip code does its state, and the cube's
//!    clusters. A fit over the proxies too gives each zip code what is known of its state.
//! 2. A proxy with one member for each of the large dimension's is a *parent*. Every margin of a dimension is
//!    also one of its parents, so fits need only one large table for them all.

use itertools::{Itertools, izip};

use super::settings::Settings;
use crate::Result;
use crate::table::{Cells, Dims, Entry, Margin, MarginSet, Value, take};

/// One more attribute after the cube's own: a function of one of its dimensions, whose margins are known only roughly.
#[derive(Debug)]
pub(crate) struct Hidden {
    pub child: usize,
    /// For each of the child's members.
    pub of_member: Vec<u32>,
    pub members: usize,
    pub margins: Vec<Margin>,
}

#[derive(Debug)]
pub(super) struct Proxies {
    /// The cube's, and those of the hidden dimension.
    pub margins: MarginSet,
    pub shape: Vec<usize>,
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
    pub fn new(margins: &MarginSet, hidden: Option<&Hidden>, settings: Settings) -> Result<Self> {
        let (schema, shape) = (&margins.schema, margins.shape());
        let mut proxies =
            Self { margins: margins.clone(), shape: schema.shape.clone(), of_large: vec![], parents: vec![] };
        if let Some(Hidden { child, of_member, members, margins }) = hidden {
            proxies.shape.push(*members);
            margins.iter().for_each(|margin| proxies.margins.push(margin.clone(), false));
            proxies.parents.push(Parent {
                dimension: schema.shape.len(),
                child: *child,
                members: of_member.clone(),
            });
        }
        for child in settings.large_in(schema) {
            let mut predicted = vec![];
            for dimension in (0..shape.len()).filter(|&d| (shape[d], d) < (shape[child], child)) {
                let Some(holder) = margins.holder(Dims::of([child, dimension]), &[]) else { continue };
                let pair = &margins.part(holder, Dims::of([child, dimension]), &[])?;
                let columns = [child > dimension, child < dimension].map(usize::from);
                let [own, other] = columns.map(|column| pair.margin(&[column]));
                let information = own.entropy() + other.entropy() - pair.entropy();
                predicted.extend(
                    (information > settings.predicted_share * other.entropy())
                        .then_some((information, dimension)),
                );
                // A map is as long as the child has members, which must not be far more than the file has rows.
                if own.len() == pair.len() && shape[child] <= 2 * pair.len() {
                    let mut members = vec![0; shape[child]];
                    let [children, parents] = columns.map(|column| &pair.codes[column]);
                    izip!(children, parents).for_each(|(&child, &parent)| members[child as usize] = parent);
                    proxies.parents.push(Parent { dimension, child, members });
                }
            }
            predicted.sort_by(|a, b| b.0.total_cmp(&a.0));
            let best = predicted.into_iter().take(settings.most_proxies).map(|(_, dimension)| dimension);
            proxies.of_large.push((child, Dims::of(best.chain(hidden.map(|_| schema.shape.len())))));
        }
        Ok(proxies)
    }

    /// With the proxies of each large dimension that lacks a margin with a wanted one.
    pub fn widened(&self, wanted: Dims) -> Dims {
        self.of_large.iter().fold(wanted, |dims, &(d, proxies)| {
            let linked = Dims::union(self.margins.closures().filter(|margin| margin.has(d)));
            if dims.has(d) && !linked.covers(wanted) { dims | proxies } else { dims }
        })
    }

    /// Each margin that has the values, with the attributes that it holds and their parents.
    pub fn known(&self, values: &[Value]) -> impl Iterator<Item = (Dims, &Entry)> {
        self.margins.iter().filter(|entry| entry.has(values)).map(|entry| {
            let dims = self.margins.schema.closure(entry.dims());
            (dims | Dims::of(self.parents.iter().filter(|p| dims.has(p.child)).map(|p| p.dimension)), entry)
        })
    }

    /// The margin over a part of some [known](Self::known) attributes, unless none has the values.
    pub fn cells(&self, dims: Dims, values: &[Value]) -> Result<Option<Cells>> {
        let holders = self.known(values).filter(|(known, _)| known.covers(dims));
        let Some((_, holder)) = holders.min_by_key(|(_, entry)| entry.rows) else { return Ok(None) };
        let (cells, own, schema) = (&self.margins.read(holder)?.cells, holder.dims(), &self.margins.schema);
        let column = |d: usize| match self
            .parents
            .iter()
            .find(|p| p.dimension == d && own.has(p.child) && !own.has(d))
        {
            Some(Parent { child, members, .. }) => take(members, &cells.codes[own.position(*child)]).into(),
            None => schema.column(cells, &holder.dimensions, d),
        };
        let columns = dims.iter().map(|d| (column(d), self.shape[d])).collect_vec();
        Ok(Some(
            cells.grouped(
                &columns.iter().map(|(codes, members)| (&codes[..], *members)).collect_vec(),
                values,
            ),
        ))
    }
}
