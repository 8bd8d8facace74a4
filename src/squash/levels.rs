//! The values of categorical columns, and the weight of each.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::logical_expr::ident;
use itertools::{Itertools, chain, izip};
use serde::{Deserialize, Serialize};
use synopsis_numerics::squash::Key;

use crate::exec::PassContext;
use crate::exec::pass::Pass;
use crate::rows::keys::Groups;
use crate::rows::{Source, floats};

/// One column's values, NULL included, with their weights, heaviest first. A value's position is its code.
#[derive(Debug, Clone)]
pub(super) struct Levels(Vec<(Key, f64)>);

impl Levels {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn key(&self, code: usize) -> &Key {
        &self.0[code].0
    }

    pub fn shares(&self) -> impl Iterator<Item = (&Key, f64)> {
        let total: f64 = self.0.iter().map(|(_, weight)| weight).sum();
        self.0.iter().map(move |(key, weight)| (key, weight / total))
    }
}

/// The levels of each of `columns`, or `None` for one that has more than `most`.
pub(super) async fn count(
    context: &PassContext,
    source: &Source,
    columns: &[String],
    most: usize,
) -> Result<Vec<Option<Levels>>> {
    if columns.is_empty() {
        return Ok(vec![]);
    }
    let inputs = chain!([source.weights()], columns.iter().map(ident)).collect();
    let found = source.fold(context, inputs, LevelsPass { columns: columns.len(), most }).await?;
    let heaviest_first =
        |weights: Weights| Levels(weights.into_iter().sorted_by(|a, b| b.1.total_cmp(&a.1)).collect());
    Ok(found.into_iter().map(|weights| weights.map(heaviest_first)).collect())
}

type Weights = BTreeMap<Key, f64>;

/// Reads the weights, and then the columns.
#[derive(Serialize, Deserialize)]
pub(super) struct LevelsPass {
    columns: usize,
    most: usize,
}

impl LevelsPass {
    fn add_weights(&self, state: &mut Option<Weights>, more: impl Iterator<Item = (Key, f64)>) {
        if let Some(weights) = state {
            more.for_each(|(key, weight)| *weights.entry(key).or_default() += weight);
        }
        state.take_if(|weights| weights.len() > self.most);
    }
}

impl Pass for LevelsPass {
    const NAME: &str = "synopsis_levels";
    type State = Vec<Option<Weights>>;
    type Scratch = Vec<Groups>;

    fn start(&self) -> Self::State {
        vec![Some(Weights::new()); self.columns]
    }

    fn add(&self, state: &mut Self::State, groups: &mut Vec<Groups>, columns: &[ArrayRef]) -> Result<()> {
        groups.resize_with(self.columns, Groups::default);
        let weights = floats(&columns[0]);
        for (state, groups, column) in
            izip!(state, groups, &columns[1..]).filter(|(state, ..)| state.is_some())
        {
            let numbers = groups.number(std::slice::from_ref(column), weights.len())?;
            let mut totals = vec![0.0; groups.keys.len()];
            izip!(numbers, &*weights).for_each(|(number, weight)| totals[number] += weight);
            let seen = izip!(&groups.keys, totals).filter(|&(_, total)| total > 0.0);
            self.add_weights(state, seen.map(|(key, total)| (key.clone(), total)));
        }
        Ok(())
    }

    fn merge(&self, state: &mut Self::State, other: Self::State) {
        for (state, other) in izip!(state, other) {
            match other {
                Some(weights) => self.add_weights(state, weights.into_iter()),
                None => *state = None,
            }
        }
    }

    fn bytes(state: &Self::State) -> usize {
        // A key is in the map and among the scratch's groups, each time with a header and a short allocation.
        state.iter().flatten().map(|weights| 4 * weights.len() * size_of::<(Key, f64)>()).sum()
    }
}
