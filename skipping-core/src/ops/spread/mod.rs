//! OPTIMIZE and ANALYZE past one machine. The driver plans and commits; an [`Executor`] maps tasks.
//!
//! A task only reads the table and writes files under names of its own, which nothing refers to until the
//! driver takes its result. The driver takes one result for each task, so running a task twice is harmless.

mod driver;
mod large;
mod staging;
mod task;

pub(super) use driver::Driver;
pub use task::Task;

use crate::Result;

/// Runs tasks elsewhere: on Spark, Ray, or a pool of processes. Scheduling and retrying are its business.
pub trait Executor: Send + Sync {
    /// Gives what the backend's `run_task` gave for each task, in any order. Repeats are ignored.
    fn map(&self, tasks: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>>;

    /// About how many tasks run at once.
    fn slots(&self) -> usize;
}
