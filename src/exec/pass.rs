//! A pass over source rows that folds them into one value, as an ordinary aggregate.
//!
//! 1. Each partition folds its rows into a state of its own, and hands it on as bytes.
//! 2. The final aggregate merges those states, in an order that does not depend on which came first.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LogicalPlan, LogicalPlanBuilder, Signature, Volatility,
};
use futures::TryStreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pass_context::PassContext;

/// The most states that wait to be merged.
const MOST_PENDING: usize = 64;

/// What a pass computes. It serializes, so that a cluster can run it once it is in its module's `PASSES`.
pub(crate) trait Pass: Serialize + Send + Sync + 'static {
    const NAME: &str;
    type State: Serialize + DeserializeOwned + Send + Sync;
    /// What a partition remembers between batches, and does not hand on.
    type Scratch: Default + Send + Sync;

    fn start(&self) -> Self::State;

    fn add(&self, state: &mut Self::State, scratch: &mut Self::Scratch, columns: &[ArrayRef]) -> Result<()>;

    /// Makes a state as small as it can be, before it is handed on.
    fn shrink(&self, _: &mut Self::State) -> Result<()> {
        Ok(())
    }

    /// `state` has had no rows added but by merging.
    fn merge(&self, state: &mut Self::State, other: Self::State);

    /// The memory that a state holds, if it can be much.
    fn bytes(_: &Self::State) -> usize {
        0
    }
}

/// Folds `columns` of all rows of `table`.
pub(crate) async fn fold<F: Pass>(
    context: &PassContext,
    table: &LogicalPlan,
    columns: Vec<Expr>,
    fold: F,
) -> Result<F::State> {
    let call = Function::udaf(fold).call(columns).alias("state");
    let plan = LogicalPlanBuilder::from(table.clone()).aggregate(Vec::<Expr>::new(), [call])?.build()?;
    let batches: Vec<_> = context.run(&plan).await?.try_collect().await?;
    let state = batches.iter().flat_map(|batch| batch.column(0).as_binary::<i64>()).flatten().next();
    decode(state.unwrap_or_default())
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| exec_datafusion_err!("cannot read a pass's state: {error}"))
}

pub(crate) fn encode(state: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(state).map_err(|error| exec_datafusion_err!("cannot write a pass's state: {error}"))
}

pub(crate) struct Function<F> {
    pub fold: Arc<F>,
    signature: Signature,
}

impl<F: Pass> Function<F> {
    pub fn udaf(fold: F) -> AggregateUDF {
        Self { fold: Arc::new(fold), signature: Signature::variadic_any(Volatility::Immutable) }.into()
    }
}

impl<F> PartialEq for Function<F> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.fold, &other.fold)
    }
}

impl<F> Eq for Function<F> {}

impl<F> Hash for Function<F> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.fold).hash(state);
    }
}

impl<F: Pass> fmt::Debug for Function<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(F::NAME)
    }
}

impl<F: Pass> AggregateUDFImpl for Function<F> {
    fn name(&self) -> &str {
        F::NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::LargeBinary)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[partial]", args.name), DataType::LargeBinary, true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Folder { fold: Arc::clone(&self.fold), own: None, pending: vec![] }))
    }
}

struct Folder<F: Pass> {
    fold: Arc<F>,
    /// The rows given to this accumulator itself.
    own: Option<(F::State, F::Scratch)>,
    pending: Vec<Vec<u8>>,
}

impl<F: Pass> fmt::Debug for Folder<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(F::NAME)
    }
}

impl<F: Pass> Folder<F> {
    /// Takes out all that this accumulator holds, as one state.
    fn drain(&mut self) -> Result<Vec<u8>> {
        let mut merged = self.fold.start();
        if let Some((mut state, _)) = self.own.take() {
            self.fold.shrink(&mut state)?;
            self.fold.merge(&mut merged, state);
        }
        self.pending.sort_unstable();
        for bytes in self.pending.drain(..) {
            self.fold.merge(&mut merged, decode(&bytes)?);
        }
        encode(&merged)
    }
}

impl<F: Pass> Accumulator for Folder<F> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        if columns[0].is_empty() {
            return Ok(());
        }
        let (state, scratch) = self.own.get_or_insert_with(|| (self.fold.start(), F::Scratch::default()));
        self.fold.add(state, scratch, columns)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.pending.extend(states[0].as_binary::<i64>().iter().flatten().map(<[u8]>::to_vec));
        if self.pending.len() > MOST_PENDING {
            let merged = self.drain()?;
            self.pending.push(merged);
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::LargeBinary(Some(self.drain()?)))
    }

    fn size(&self) -> usize {
        let own = self.own.as_ref().map_or(0, |(state, _)| F::bytes(state));
        size_of_val(self) + own + self.pending.iter().map(Vec::len).sum::<usize>()
    }
}
