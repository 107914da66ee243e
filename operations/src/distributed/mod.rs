//! OPTIMIZE and ANALYZE past one machine. The driver plans and commits; an [`Executor`] maps tasks.
//!
//! A task only reads the table and writes files under names of its own, which nothing refers to until the
//! driver takes its result. The driver takes one result for each task, so running a task twice is harmless.

mod driver;
mod large;
mod staging;
mod task;

pub(crate) use driver::Driver;
pub use task::Task;
