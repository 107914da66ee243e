//! Row work is synchronous and stores are asynchronous. This is the one place where the first waits for the second.

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tracing::Instrument;

/// Runs requests on the caller's runtime, for threads that are not part of it.
#[derive(Clone)]
pub struct IoBridge {
    runtime: Handle,
}

impl IoBridge {
    /// A bridge to a runtime.
    pub fn to(runtime: Handle) -> Self {
        Self { runtime }
    }

    /// A bridge to the runtime that the calling task runs on.
    pub fn current() -> Self {
        Self::to(Handle::current())
    }

    /// Blocks this thread until the future is done. It must not be called from async code.
    pub fn wait<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }

    /// Starts the future, and lets this thread go on.
    pub fn spawn<F: Future<Output: Send + 'static> + Send + 'static>(&self, future: F) -> JoinHandle<F::Output> {
        self.runtime.spawn(future.in_current_span())
    }
}
