//! The passes of `squash`, each a thin wrapper around a state of the numerics.

use arrow::array::ArrayRef;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};
use synopsis_numerics::Control;
use synopsis_numerics::squash::Survey;
use synopsis_numerics::squash::balanced::{Design, Pool};
use synopsis_numerics::squash::crossed::{Layout, Reduction};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::reader::{Numbering, Reader};
use crate::exec::from_numerics;
use crate::exec::pass::Pass;

/// With at most this many functions, the rows between two of DataFusion's yields take about a tenth of a second.
const QUICK_FUNCTIONS: usize = 32;

/// The first pass. It gives `None` for more than `max_strata` strata.
#[derive(Serialize, Deserialize)]
pub(super) struct SurveyPass {
    pub reader: Reader,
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
    type Scratch = Numbering;

    fn start(&self) -> Self::State {
        Some(self.empty.clone())
    }

    fn add(&self, state: &mut Self::State, numbering: &mut Numbering, columns: &[ArrayRef]) -> Result<()> {
        if let Some(survey) = state {
            self.reader.read(numbering, columns, |batch, numbers, keys| survey.add(batch, numbers, keys))?;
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

/// The second pass of the crossed design.
#[derive(Serialize, Deserialize)]
pub(super) struct ReductionPass {
    pub reader: Reader,
    pub layout: Layout,
    /// DataFusion stops an aggregate only between batches, and recombining many moments takes far longer.
    #[serde(skip)]
    pub control: Control,
}

impl Pass for ReductionPass {
    const NAME: &str = "synopsis_reduction";
    type State = Reduction;
    type Scratch = Numbering;

    fn start(&self) -> Reduction {
        Reduction::new(&self.layout)
    }

    fn add(&self, state: &mut Reduction, numbering: &mut Numbering, columns: &[ArrayRef]) -> Result<()> {
        let mut add = || {
            self.reader.read(numbering, columns, |batch, numbers, keys| {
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

/// The second pass of the balanced design.
#[derive(Serialize, Deserialize)]
pub(super) struct PoolPass {
    pub reader: Reader,
    pub design: Design,
    #[serde(skip)]
    pub control: Control,
}

impl Pass for PoolPass {
    const NAME: &str = "synopsis_pool";
    type State = Pool;
    type Scratch = Numbering;

    fn start(&self) -> Pool {
        Pool::new(&self.design)
    }

    fn add(&self, pool: &mut Pool, numbering: &mut Numbering, columns: &[ArrayRef]) -> Result<()> {
        let added = beside_the_runtime(|| {
            self.reader.read(numbering, columns, |batch, numbers, keys| {
                pool.add(&self.design, batch, numbers, keys, &self.control)
            })
        });
        added?.map_err(from_numerics)
    }

    fn merge(&self, pool: &mut Pool, other: Pool) {
        pool.merge(&self.design, other);
    }

    fn bytes(pool: &Pool) -> usize {
        pool.bytes()
    }
}

/// Does slow work without holding up a worker of the runtime, which must stay free to notice a cancellation.
fn beside_the_runtime<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
