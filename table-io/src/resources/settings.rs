//! The resources that operations may use.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use skipping_core::error::Result;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::progress::Progress;
use super::stop::Cancellation;

pub(super) const DEFAULT_MAX_REQUESTS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// Threads, memory and feedback for the operations of a table.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The threads that decode, route and encode rows. By default, one for each core.
    pub threads: NonZeroUsize,
    /// The bytes that an operation's rows may take; the rest is spilled. By default 512 MiB for
    /// each thread and at least 2 GiB, but at most half of the machine's or container's memory.
    pub memory_limit: u64,
    /// How many requests for data an operation may have in flight, whatever its threads. By default 64.
    pub max_requests: NonZeroUsize,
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

    skipping_core::setters! {
        with_threads => threads: NonZeroUsize;
        with_memory_limit => memory_limit: u64;
        with_max_requests => max_requests: NonZeroUsize;
        with_spill_dir => spill_dir: PathBuf;
        with_progress => progress: Option<Arc<dyn Progress>>;
        with_cancellation => cancellation: Cancellation;
        with_records_use => records_use: bool;
        with_executor => executor: Option<Arc<dyn Executor>>;
    }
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
            max_requests: DEFAULT_MAX_REQUESTS,
            spill_dir: std::env::temp_dir(),
            progress: None,
            cancellation: Cancellation::default(),
            records_use: true,
            executor: None,
        }
    }
}

/// Runs tasks elsewhere: on Spark, Ray, or a pool of processes. Scheduling and retrying are its business.
pub trait Executor: Send + Sync {
    /// Gives what the backend's `run_task` gave for each task, in any order. Repeats are ignored.
    fn map(&self, tasks: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>>;

    /// About how many tasks run at once.
    fn slots(&self) -> usize;
}
