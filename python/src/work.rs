//! Runs async work for a Python thread, which meanwhile releases the GIL and stays open to Ctrl-C.

use std::fmt::Display;
use std::pin::pin;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use datafusion_synopsis::STACK_BYTES;
use datafusion_synopsis::session::with_advice;
use futures::future::{Either, select};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

pyo3::create_exception!(
    datafusion_synopsis,
    Error,
    PyException,
    "A statement or a file was refused, or failed."
);

const BETWEEN_TICKS: Duration = Duration::from_millis(50);

/// The runtime, and the process that has its threads.
static RUNTIME: LazyLock<(std::io::Result<Runtime>, u32)> = LazyLock::new(|| {
    (Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build(), std::process::id())
});

pub fn error(cause: impl Display) -> PyErr {
    Error::new_err(with_advice(cause))
}

/// Calls `tick` now and then while it waits. An exception from it, or from a signal, cancels the work.
pub fn wait<T: Send + 'static, E: Display + Send + 'static>(
    py: Python,
    work: impl AsyncFnOnce() -> Result<T, E> + Send + 'static,
    tick: impl Fn() -> PyResult<()>,
) -> PyResult<T> {
    let (runtime, process) = &*RUNTIME;
    if *process != std::process::id() {
        return Err(error(
            "a forked process lacks the engine's threads. Use multiprocessing's start method 'spawn'",
        ));
    }
    let (sender, receiver) = sync_channel(1);
    let (receiver, runtime) = (Mutex::new(receiver), runtime.as_ref().map_err(error)?);
    let (_cancels_when_dropped, cancelled) = oneshot::channel::<()>();
    // Planning needs a deeper stack than Python's threads have.
    runtime.spawn_blocking(move || {
        runtime.block_on(async {
            if let Either::Left((result, _)) = select(pin!(work()), cancelled).await {
                sender.send(result).ok();
            }
        })
    });
    loop {
        match py.detach(|| {
            receiver.lock().map_or(Err(RecvTimeoutError::Disconnected), |own| own.recv_timeout(BETWEEN_TICKS))
        }) {
            Ok(result) => return result.map_err(error),
            Err(RecvTimeoutError::Timeout) => py.check_signals().and_then(|()| tick())?,
            Err(RecvTimeoutError::Disconnected) => return Err(error("the engine panicked, as stderr shows")),
        }
    }
}
