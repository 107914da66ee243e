//! Waiting for an operation with the GIL released, while answering Ctrl-C and running its tasks.

use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use operations::api::{Cancellation, Error, ErrorKind, Executor, Result, Settings};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tokio::runtime::Runtime;

/// How soon Ctrl-C is noticed.
const POLL: Duration = Duration::from_millis(20);

static RUNTIME: LazyLock<(u32, std::io::Result<Runtime>)> = LazyLock::new(|| (std::process::id(), Runtime::new()));

/// A forked child has none of its parent's threads, and would wait for them for ever.
pub(crate) fn runtime() -> Result<&'static Runtime> {
    match &*RUNTIME {
        (process, runtime) if *process == std::process::id() => runtime.as_ref().map_err(Error::internal),
        _ => Err(Error::unsupported(
            "lakeskip cannot run in a fork of a process that used it; start workers with 'spawn'",
        )),
    }
}

/// The exception of `lakeskip.errors` for an error's kind.
pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let made = py
        .import("lakeskip.errors")
        .and_then(|errors| errors.getattr(format!("{:?}Error", error.kind()))?.call1((error.to_string(),)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// Waits for a future that needs no time to clean up.
pub(crate) fn wait_or_drop<T: Send>(py: Python<'_>, future: impl Future<Output = T> + Send) -> PyResult<T> {
    let runtime = runtime().map_err(|error| exception(py, &error))?;
    let mut future = std::pin::pin!(future);
    loop {
        match py.detach(|| runtime.block_on(async { tokio::time::timeout(POLL, &mut future).await })) {
            Ok(outcome) => return Ok(outcome),
            Err(_) => py.check_signals()?,
        }
    }
}

/// A Python function from a list of tasks to a list of results, and how many it runs at once.
pub(crate) type Mapper<'py> = (Bound<'py, PyAny>, usize);

type Tasks = Vec<Vec<u8>>;

/// Hands tasks to the calling thread, where Spark has its job group and where Ctrl-C arrives.
struct ToCaller {
    requests: tokio::sync::mpsc::UnboundedSender<(Tasks, mpsc::Sender<Tasks>)>,
    slots: usize,
}

impl Executor for ToCaller {
    fn map(&self, tasks: Tasks) -> Result<Tasks> {
        let (reply, results) = mpsc::channel();
        drop(self.requests.send((tasks, reply)));
        loop {
            match results.recv_timeout(POLL) {
                Err(mpsc::RecvTimeoutError::Timeout) if !self.requests.is_closed() => {}
                outcome => return outcome.map_err(|_| Error::new(ErrorKind::Cancelled, "the tasks were not run")),
            }
        }
    }

    fn slots(&self) -> usize {
        self.slots
    }
}

/// Runs an operation. After Ctrl-C or a failure of `mapper`, it removes its uncommitted files before the
/// exception is raised; a second Ctrl-C does not wait for that.
pub(crate) fn call<T: Send, F: Future<Output = Result<T>> + Send>(
    py: Python<'_>,
    settings: &Settings,
    mapper: Option<Mapper<'_>>,
    operation: impl FnOnce(Settings) -> F,
) -> PyResult<T> {
    let (requests, mut requested) = tokio::sync::mpsc::unbounded_channel();
    let cancellation = Cancellation::default();
    let executor = mapper.as_ref().map(|&(_, slots)| Arc::new(ToCaller { requests, slots }) as _);
    let mut future =
        std::pin::pin!(operation(settings.clone().with_cancellation(cancellation.clone()).with_executor(executor)));
    let raised = loop {
        let next = async {
            tokio::select! {
                outcome = &mut future => Ok(outcome),
                Some(request) = requested.recv() => Err(request),
            }
        };
        let served = match wait_or_drop(py, next) {
            Ok(Ok(outcome)) => {
                py.check_signals().map_err(|raised| with_fate(py, raised, Some(&outcome)))?;
                return outcome.map_err(|error| exception(py, &error));
            }
            Ok(Err((tasks, reply))) => run_tasks(py, mapper.as_ref(), &tasks).map(|results| drop(reply.send(results))),
            Err(raised) => Err(raised),
        };
        if let Err(raised) = served {
            break raised;
        }
    };
    cancellation.cancel();
    drop(requested);
    Err(with_fate(py, raised, wait_or_drop(py, future).ok().as_ref()))
}

/// Whoever catches the exception must not take an append that got through for one that did not.
fn with_fate<T>(py: Python<'_>, raised: PyErr, outcome: Option<&Result<T>>) -> PyErr {
    let note = match outcome {
        Some(Ok(_)) => "The operation had already finished, and whatever it changed is committed.",
        Some(Err(error)) if error.kind() != ErrorKind::CommitUnknown => return raised,
        _ => "The operation may or may not have committed. Look at the table's history before running it again.",
    };
    drop(raised.value(py).setattr("__notes__", [note]));
    raised
}

fn run_tasks(py: Python<'_>, mapper: Option<&Mapper<'_>>, tasks: &Tasks) -> PyResult<Tasks> {
    let Some((map, _)) = mapper else { return Ok(Vec::new()) };
    map.call1((tasks.iter().map(|task| PyBytes::new(py, task)).collect::<Vec<_>>(),))?.extract()
}
