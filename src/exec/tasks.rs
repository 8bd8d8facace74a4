//! Runs the numerics and blocking work beside tokio, and stops them when their query is dropped.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use futures::stream::{self, BoxStream, StreamExt};
use synopsis_numerics::{Cells, Control, Error, Piece, Pieces};

/// Does CPU-bound work away from tokio's workers, and cancels it if the future is dropped.
pub(crate) async fn compute<T: Send + 'static>(
    work: impl FnOnce(&Control) -> Result<T> + Send + 'static,
) -> Result<T> {
    compute_under(Control::default(), work).await
}

pub(crate) struct CancelOnDrop(pub Control);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

pub(super) async fn compute_under<T: Send + 'static>(
    control: Control,
    work: impl FnOnce(&Control) -> Result<T> + Send + 'static,
) -> Result<T> {
    let _guard = CancelOnDrop(control.clone());
    let task = SpawnedTask::spawn_blocking(move || work(&control));
    task.await.map_err(|error| exec_datafusion_err!("the computation did not finish: {error}"))?
}

/// Runs `work` as a task of its own, which is aborted if the future is dropped.
pub(crate) async fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let joined = SpawnedTask::spawn(work).join_unwind().await;
    joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

/// What `convert` makes of each piece of a marginal, in order. As many as there are `threads` are under way at once.
pub(crate) fn answer_pieces<T: Send + 'static>(
    pieces: Pieces,
    threads: usize,
    convert: impl Fn(Cells) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let (convert, guard) = (Arc::new(convert), CancelOnDrop(pieces.control().detached()));
    let pieces = pieces.under(guard.0.clone());
    let answer = move |piece: Result<Piece, Error>| {
        let (convert, _lasts_as_long_as_the_stream) = (Arc::clone(&convert), &guard);
        spawn(async move { convert(piece.and_then(Piece::cells).map_err(from_numerics)?) })
    };
    stream::iter(pieces).map(answer).buffered(threads).boxed()
}

/// Waits for I/O in code that cannot be async. It takes a thread and a runtime of its own, because
/// the caller may be the only thread of the host's runtime.
pub(crate) fn block_on<T: Send>(work: impl Future<Output = Result<T>> + Send) -> Result<T> {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work);
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// For `map_err` on the numerics' results.
pub(crate) fn from_numerics(error: Error) -> DataFusionError {
    match error {
        Error::TooLarge(message) | Error::OutOfMemory(message) => {
            DataFusionError::ResourcesExhausted(message)
        }
        Error::Invalid(_) | Error::Cancelled => DataFusionError::Execution(error.to_string()),
    }
}
