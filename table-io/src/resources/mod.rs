//! What one operation may use: threads, memory, the way to the store, and feedback to its caller.

mod ahead;
mod bridge;
mod memory;
mod ordered;
mod pool;
mod progress;
mod settings;
mod stop;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use skipping_core::backend::TableInfo;
use skipping_core::error::Result;
use tracing::Span;

pub(crate) use ahead::{Reach, Ticket, Turn, read_ahead};
pub use bridge::{IoBridge, METADATA_REQUESTS, Request};
use memory::MemoryBudget;
pub(crate) use memory::{COLUMN_MEMORY, DecodeBudget};
use pool::CpuPool;
pub use progress::Progress;
use progress::ProgressMeter;
pub use settings::{Executor, Settings};
pub use stop::Cancellation;
pub(crate) use stop::StopSignal;

/// Takes the batches that a step produces.
pub type Sink<'a, T = RecordBatch> = &'a mut dyn FnMut(T) -> Result<()>;

/// The resources of one operation, shared by all its steps.
pub struct Resources {
    /// Runs row work.
    pub pool: CpuPool,
    /// Lets that work wait for the store.
    pub io: IoBridge,
    /// Divides the memory limit.
    pub memory: MemoryBudget,
    /// Tells the caller how far the work has come.
    pub progress: ProgressMeter,
    /// Tells the work that the caller no longer wants it.
    pub stop: StopSignal,
    /// See [`Settings::executor`].
    pub executor: Option<Arc<dyn Executor>>,
    /// See [`Settings::records_use`].
    pub records_use: bool,
}

impl Resources {
    /// Runs an operation on a thread of its own, so that it never blocks the caller's async runtime.
    /// Dropping the future stops it as a cancellation does.
    pub async fn run<T: Send + 'static>(
        settings: &Settings,
        table: &TableInfo,
        operation: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let memory = MemoryBudget::new(settings, table.schema.columns().len())?;
        let stop = StopSignal::new(settings.cancellation.clone());
        let _stop_when_dropped = stop.guard();
        let resources = Self {
            pool: CpuPool::new(&memory, stop.clone()),
            io: IoBridge::with_most_requests(tokio::runtime::Handle::current(), settings.max_requests),
            memory,
            progress: ProgressMeter::new(settings.progress.clone()),
            stop,
            executor: settings.executor.clone(),
            records_use: settings.records_use,
        };
        let span = Span::current();
        tokio::task::spawn_blocking(move || span.in_scope(|| operation(&resources))).await?
    }
}

/// Locks a mutex even if its holder panicked. That panic fails the whole operation anyway.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
