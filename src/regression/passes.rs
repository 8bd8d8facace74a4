//! A regression's passes. Each reads the weights, the response, the numbers and then the factors.

use std::collections::BTreeSet;

use arrow::array::ArrayRef;
use datafusion::common::Result;
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};
use synopsis_numerics::Error;
use synopsis_numerics::glm::{Observations, Specification, Summary, Sums, Trial};
use synopsis_numerics::squash::Key;

use crate::exec::from_numerics;
use crate::exec::pass::Pass;
use crate::rows::floats;
use crate::rows::keys::{Distinct, Groups};

/// Calls `add` with the observations in `dense`: the weights, the response, then the numbers.
fn observe<T>(dense: &[ArrayRef], levels: &[Vec<usize>], add: impl FnOnce(&Observations) -> T) -> T {
    let dense = dense.iter().map(floats).collect_vec();
    let numbers = dense[2..].iter().map(AsRef::as_ref).collect();
    let levels = levels.iter().map(Vec::as_slice).collect();
    add(&Observations { weights: &dense[0], response: &dense[1], numbers, levels })
}

#[derive(Serialize, Deserialize)]
pub(super) struct SummaryPass {
    pub model: Specification,
    pub factors: Distinct,
}

impl Pass for SummaryPass {
    const NAME: &str = "synopsis_glm_summary";
    type State = (Summary, Vec<BTreeSet<Key>>);
    type Scratch = Vec<Groups>;

    fn start(&self) -> Self::State {
        (Summary::new(&self.model), self.factors.start())
    }

    fn add(&self, state: &mut Self::State, groups: &mut Vec<Groups>, columns: &[ArrayRef]) -> Result<()> {
        let (dense, factors) = columns.split_at(columns.len() - self.factors.columns);
        observe(dense, &[], |observations| state.0.add(&self.model, observations)).map_err(from_numerics)?;
        self.factors.add(&mut state.1, groups, factors)
    }

    fn merge(&self, state: &mut Self::State, other: Self::State) {
        state.0.merge(other.0);
        self.factors.merge(&mut state.1, other.1);
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SumsPass {
    pub trial: Trial,
    /// For each factor, in order.
    pub levels: Vec<Vec<Key>>,
}

impl Pass for SumsPass {
    const NAME: &str = "synopsis_glm_sums";
    type State = Sums;
    /// For each factor, its groups and the level of each.
    type Scratch = Vec<(Groups, Vec<usize>)>;

    fn start(&self) -> Sums {
        Sums::new(&self.trial)
    }

    fn add(&self, sums: &mut Sums, scratch: &mut Self::Scratch, columns: &[ArrayRef]) -> Result<()> {
        let (dense, factors) = columns.split_at(columns.len() - self.levels.len());
        scratch.resize_with(factors.len(), Default::default);
        let mut levels = vec![];
        for (factor, keys, (groups, level_of)) in izip!(factors, &self.levels, scratch) {
            let numbers = groups.number(std::slice::from_ref(factor), factor.len())?;
            for key in &groups.keys[level_of.len()..] {
                level_of.push(keys.binary_search(key).map_err(|_| from_numerics(Error::changed_rows()))?);
            }
            levels.push(numbers.into_iter().map(|number| level_of[number]).collect());
        }
        observe(dense, &levels, |observations| sums.add(&self.trial, observations));
        Ok(())
    }

    fn merge(&self, sums: &mut Sums, other: Sums) {
        sums.merge(&other);
    }

    fn bytes(sums: &Sums) -> usize {
        sums.bytes()
    }
}
