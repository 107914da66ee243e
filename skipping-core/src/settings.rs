//! The resources that operations may use.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::Executor;

/// Threads, memory and feedback for the operations of a [`Table`](crate::Table).
#[derive(Clone)]
pub struct Settings {
    /// The threads that decode, route and encode rows. By default, one for each core.
    pub threads: NonZeroUsize,
    /// The bytes that an operation's rows may take; the rest is spilled. By default 512 MiB for
    /// each thread and at least 2 GiB, but at most half of the machine's or container's memory.
    pub memory_limit: u64,
    /// Where rows are spilled. By default, the system's temporary folder.
    pub spill_dir: PathBuf,
    /// Told how far an operation has come.
    pub progress: Option<Arc<dyn Progress>>,
    /// Stops operations from another thread.
    pub cancellation: Cancellation,
    /// Whether reads record their use of a table that has predictive optimization enabled. By default they do.
    pub records_use: bool,
    /// Runs the row work of OPTIMIZE and ANALYZE elsewhere. Each task may use the memory of one thread here.
    pub executor: Option<Arc<dyn Executor>>,
}

impl Settings {
    /// The least [`Self::memory_limit`] that operations accept.
    pub const MIN_MEMORY: u64 = 32 << 20;
}

impl Default for Settings {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let system =
            System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
        let installed = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        Self {
            threads,
            memory_limit: ((threads.get().max(4) as u64) << 29).min(installed / 2).max(Self::MIN_MEMORY),
            spill_dir: std::env::temp_dir(),
            progress: None,
            cancellation: Cancellation::default(),
            records_use: true,
            executor: None,
        }
    }
}

/// Receives the progress of an operation, from any thread.
pub trait Progress: Send + Sync {
    /// A step begins, which will handle `total` rows if that is known.
    fn begin(&self, step: &str, total: Option<u64>);

    /// The current step has handled this many more rows.
    fn advance(&self, rows: u64);
}

/// A switch that makes running operations remove what they have not committed, and fail.
#[derive(Debug, Clone, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// Stops every operation that uses this switch or a clone of it.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn check(&self) -> crate::Result<()> {
        if self.0.load(Ordering::Relaxed) {
            return Err(crate::Error::new(crate::ErrorKind::Cancelled, "the operation was stopped"));
        }
        Ok(())
    }
}
