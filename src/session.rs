//! What a running table function may ask of its caller's session.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation, human_readable_size};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use futures::stream::{self, BoxStream, StreamExt};
use synopsis_numerics::{Cells, Control, Error, Memory, Piece, Pieces};

use crate::config::Settings;
use crate::progress::{Progress, Step};

/// How many times their own size cells take while they are sorted, fitted or checked.
const WORKING_COPIES: usize = 3;

/// The calling session, as it was when the query was planned.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    state: Arc<SessionState>,
    /// The most rows that the query will read, if it says.
    pub limit: Option<usize>,
}

impl Caller {
    pub fn new(session: &dyn Session, limit: Option<usize>) -> Result<Self> {
        Ok(Self { state: Arc::new(exact_state(session)?), limit })
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    pub fn settings(&self) -> Settings {
        Settings::of(self.state.config_options())
    }

    /// A [`Control`] that takes memory from the session's pool.
    pub fn control(&self) -> Control {
        let reservation = MemoryConsumer::new("synopsis").register(&self.state.runtime_env().memory_pool);
        Control::with_memory(Arc::new(Pool(reservation)))
    }

    /// As [`compute`], under [`Self::control`], and followed by the session's [`Progress`].
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Control) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let control = self.control();
        let _step = Step::Computing(control.clone()).begin(self.state.config());
        compute_under(control, work).await
    }

    /// As [`Self::compute`], for work on `cells`, of which it makes a few copies at most.
    pub async fn compute_on<T: Send + 'static>(
        &self,
        cells: Cells,
        work: impl FnOnce(Cells, &Control) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.compute(|control| {
            let _memory = control.hold(WORKING_COPIES * cells.bytes()).map_err(from_numerics)?;
            work(cells, control)
        })
        .await
    }

    /// Runs a pass over source rows. Every pass goes through here, and reads its input exactly.
    pub async fn run(&self, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        Progress::execute(self.state.create_physical_plan(plan).await?, self.state.task_ctx())
    }
}

pub(crate) fn state_of(session: &dyn Session) -> Result<&SessionState> {
    let state = session.as_any().downcast_ref();
    state.ok_or_else(|| {
        plan_datafusion_err!("datafusion-synopsis needs its queries planned by a SessionState")
    })
}

/// The session with `max_error` off.
pub(crate) fn exact_state(session: &dyn Session) -> Result<SessionState> {
    let mut state = state_of(session)?.clone();
    if let Some(settings) = state.config_mut().options_mut().extensions.get_mut::<Settings>() {
        settings.max_error = 0.0;
    }
    #[cfg(feature = "cluster")]
    state.config_mut().set_extension(Arc::new(crate::cluster::Pass));
    Ok(state)
}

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

async fn compute_under<T: Send + 'static>(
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
    let convert = Arc::new(convert);
    let answer = move |piece: Result<Piece, Error>| {
        let convert = Arc::clone(&convert);
        spawn(async move { convert(piece.and_then(Piece::cells).map_err(from_numerics)?) })
    };
    stream::iter(pieces).map(answer).buffered(threads).boxed()
}

/// A share of the session's memory pool.
#[derive(Debug)]
struct Pool(MemoryReservation);

impl Memory for Pool {
    fn take(&self, bytes: usize) -> Result<(), Error> {
        self.0.try_grow(bytes).map_err(|_| {
            Error::TooLarge(format!(
                "the work needs at least {} of memory, more than the memory limit leaves. Use fewer or coarser \
                 columns, a smaller model or fewer points, or raise the limit (--memory-limit)",
                human_readable_size(self.0.size() + bytes)
            ))
        })
    }

    fn give_back(&self, bytes: usize) {
        self.0.shrink(bytes);
    }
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
        Error::TooLarge(message) => DataFusionError::ResourcesExhausted(message),
        Error::Invalid(_) | Error::Cancelled => DataFusionError::Execution(error.to_string()),
    }
}
