//! Feedback on a running operation.

use std::sync::Arc;

/// Receives the progress of an operation, from any thread.
pub trait Progress: Send + Sync {
    /// A step begins, which will handle `total` rows if that is known.
    fn begin(&self, step: &str, total: Option<u64>);

    /// The current step has handled this many more rows.
    fn advance(&self, rows: u64);
}

/// Passes an operation's progress to the caller's [`Progress`], if there is one.
pub struct ProgressMeter(Option<Arc<dyn Progress>>);

impl ProgressMeter {
    pub(super) fn new(progress: Option<Arc<dyn Progress>>) -> Self {
        Self(progress)
    }

    /// See [`Progress::begin`].
    pub fn begin(&self, step: &str, total: Option<u64>) {
        if let Some(progress) = &self.0 {
            progress.begin(step, total);
        }
    }

    /// See [`Progress::advance`].
    pub fn advance(&self, rows: usize) {
        if let Some(progress) = &self.0 {
            progress.advance(rows as u64);
        }
    }
}
