//! The two passes of `squash`. Both read the weights, the continuous columns as `DOUBLE`, those columns
//! again in their own types if real rows are wanted, and the strata.

use std::borrow::Cow;
use std::collections::HashMap;

use arrow::array::{Array, ArrayRef};
use datafusion::common::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use synopsis_numerics::Control;
use synopsis_numerics::squash::{Batch, Key, Layout, Reduction, Survey};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::payload;
use crate::exec::from_numerics;
use crate::exec::pass::Pass;
use crate::rows::floats;
use crate::rows::keys::Groups;

/// With at most this many functions, the rows between two of DataFusion's yields take about a tenth of a second.
const QUICK_FUNCTIONS: usize = 32;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Shape {
    pub continuous: usize,
    pub real_rows: bool,
}

impl Shape {
    /// Calls `add` with a batch, the number of each row's stratum, and the strata's keys.
    fn read<T>(
        self,
        strata: &mut Strata,
        columns: &[ArrayRef],
        add: impl FnOnce(&Batch, &[usize], &[Key]) -> T,
    ) -> Result<T> {
        let weights = floats(&columns[0]);
        let (continuous, rest) = columns[1..].split_at(self.continuous);
        let (originals, categorical) = rest.split_at(if self.real_rows { self.continuous } else { 0 });
        let mut values = continuous.iter().map(floats).collect_vec();
        for original in originals {
            values.extend(payload::pack(original)?.into_iter().map(Cow::Owned));
        }
        let batch = Batch { columns: values.iter().map(AsRef::as_ref).collect(), weights: &weights };
        let numbers = strata.number(categorical, continuous, weights.len())?;
        Ok(add(&batch, &numbers, &strata.keys))
    }

    /// The part of a stratum's key that holds the values of its categorical columns.
    pub fn categories(self, key: &Key) -> &[u8] {
        &key[..key.len() - self.continuous]
    }
}

/// Numbers strata. A key is the categorical values, then a byte for each continuous column that is 1 for NULL.
#[derive(Default)]
pub(super) struct Strata {
    groups: Groups,
    keys: Vec<Key>,
    numbers: HashMap<Key, usize>,
    /// For each group, the stratum of its rows without NULL, once there is one.
    complete: Vec<Option<usize>>,
}

impl Strata {
    fn number(
        &mut self,
        categorical: &[ArrayRef],
        continuous: &[ArrayRef],
        rows: usize,
    ) -> Result<Vec<usize>> {
        let mut numbers = self.groups.number(categorical, rows)?;
        self.complete.resize(self.groups.keys.len(), None);
        let with_nulls = continuous.iter().filter_map(|column| column.nulls()).collect_vec();
        let mut key = Key::new();
        for (row, number) in numbers.iter_mut().enumerate() {
            let (group, complete) = (*number, with_nulls.iter().all(|nulls| nulls.is_valid(row)));
            *number = match self.complete[group] {
                Some(stratum) if complete => stratum,
                _ => {
                    key.clone_from(&self.groups.keys[group]);
                    key.extend(continuous.iter().map(|column| u8::from(column.is_null(row))));
                    let stratum = self.number_of(&key);
                    self.complete[group] = self.complete[group].or(complete.then_some(stratum));
                    stratum
                }
            };
        }
        Ok(numbers)
    }

    fn number_of(&mut self, key: &Key) -> usize {
        self.numbers.get(key).copied().unwrap_or_else(|| {
            self.numbers.insert(key.clone(), self.keys.len());
            self.keys.push(key.clone());
            self.keys.len() - 1
        })
    }
}

/// The first pass. It gives `None` for more than `max_strata` strata.
#[derive(Serialize, Deserialize)]
pub(super) struct SurveyPass {
    pub shape: Shape,
    pub empty: Survey,
    pub max_strata: usize,
}

impl SurveyPass {
    fn give_up_if_full(&self, state: &mut Option<Survey>) {
        state.take_if(|survey| survey.keys().len() > self.max_strata);
    }
}

impl Pass for SurveyPass {
    const NAME: &str = "synopsis_survey";
    type State = Option<Survey>;
    type Scratch = Strata;

    fn start(&self) -> Self::State {
        Some(self.empty.clone())
    }

    fn add(&self, state: &mut Self::State, strata: &mut Strata, columns: &[ArrayRef]) -> Result<()> {
        if let Some(survey) = state {
            self.shape.read(strata, columns, |batch, numbers, keys| survey.add(batch, numbers, keys))?;
        }
        self.give_up_if_full(state);
        Ok(())
    }

    fn merge(&self, state: &mut Self::State, other: Self::State) {
        match (state.as_mut(), other) {
            (Some(survey), Some(other)) => survey.merge(other),
            _ => *state = None,
        }
        self.give_up_if_full(state);
    }

    fn bytes(state: &Self::State) -> usize {
        state.as_ref().map_or(0, Survey::bytes)
    }
}

/// The second pass.
#[derive(Serialize, Deserialize)]
pub(super) struct ReductionPass {
    pub shape: Shape,
    pub layout: Layout,
    /// DataFusion stops an aggregate only between batches, and recombining many moments takes far longer.
    #[serde(skip)]
    pub control: Control,
}

impl Pass for ReductionPass {
    const NAME: &str = "synopsis_reduction";
    type State = Reduction;
    type Scratch = Strata;

    fn start(&self) -> Reduction {
        Reduction::new(&self.layout)
    }

    fn add(&self, state: &mut Reduction, strata: &mut Strata, columns: &[ArrayRef]) -> Result<()> {
        let mut add = || {
            self.shape.read(strata, columns, |batch, numbers, keys| {
                state.add(&self.layout, batch, numbers, keys, &self.control)
            })
        };
        let added = if self.layout.functions() > QUICK_FUNCTIONS { beside_the_runtime(add) } else { add() };
        added?.map_err(from_numerics)
    }

    fn shrink(&self, state: &mut Reduction) -> Result<()> {
        beside_the_runtime(|| state.compact(&self.layout, &self.control)).map_err(from_numerics)
    }

    fn merge(&self, state: &mut Reduction, other: Reduction) {
        // It fails only when cancelled, and then nobody reads the state.
        let _ = state.merge(&self.layout, &other, &self.control);
    }

    fn bytes(state: &Reduction) -> usize {
        state.bytes()
    }
}

/// Does slow work without holding up a worker of the runtime, which must stay free to notice a cancellation.
fn beside_the_runtime<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
