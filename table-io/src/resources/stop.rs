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
    /// The caller's switch, which other operations may share, and those of the work that this is a part of.
    outer: Arc<[Cancellation]>,
    /// Set when nobody awaits this work any more.
    abandoned: Cancellation,
}

/// Stops an operation when it is dropped.
pub(super) struct StopGuard(Cancellation);

impl StopSignal {
    pub(super) fn new(cancellation: Cancellation) -> Self {
        Self { outer: [cancellation].into(), abandoned: Cancellation::default() }
    }

    /// A signal for a part of the operation, which can also be abandoned alone.
    pub(crate) fn for_a_part(&self) -> Self {
        let outer = self.outer.iter().chain([&self.abandoned]).cloned().collect();
        Self { outer, abandoned: Cancellation::default() }
    }

    pub(crate) fn abandon(&self) {
        self.abandoned.cancel();
    }

    pub(super) fn guard(&self) -> StopGuard {
        StopGuard(self.abandoned.clone())
    }

    /// Fails with [`ErrorKind::Cancelled`] if the operation is to stop.
    pub fn check(&self) -> Result<()> {
        if self.outer.iter().any(Cancellation::is_cancelled) || self.abandoned.is_cancelled() {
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
