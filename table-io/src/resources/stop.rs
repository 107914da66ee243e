//! Stopping an operation early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use skipping_core::error::{Error, ErrorKind, Result};

/// A switch that makes running operations remove what they have not committed, and fail.
#[derive(Debug, Clone, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// Stops every operation that uses this switch or a clone of it.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Says whether one operation is to stop.
#[derive(Clone)]
pub struct StopSignal {
    /// The caller's switch, which other operations may share.
    cancellation: Cancellation,
    /// Set when the future that awaits this operation is dropped.
    abandoned: Cancellation,
}

/// Stops an operation when it is dropped.
pub(super) struct StopGuard(Cancellation);

impl StopSignal {
    pub(super) fn new(cancellation: Cancellation) -> Self {
        Self { cancellation, abandoned: Cancellation::default() }
    }

    pub(super) fn guard(&self) -> StopGuard {
        StopGuard(self.abandoned.clone())
    }

    /// Fails with [`ErrorKind::Cancelled`] if the operation is to stop.
    pub fn check(&self) -> Result<()> {
        if self.cancellation.is_cancelled() || self.abandoned.is_cancelled() {
            return Err(Error::new(ErrorKind::Cancelled, "the operation was stopped"));
        }
        Ok(())
    }
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
