//! Panics, reported as errors.

use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, PoisonError};

use futures::FutureExt;
use operations::api::{Error, ErrorKind, Result};

/// The first panic that has not been reported yet.
static PANIC: Mutex<Option<String>> = Mutex::new(None);

/// Makes a panic leave its message for [`without_panics`], rather than print it.
pub(crate) fn keep_messages() {
    std::panic::set_hook(Box::new(|panic| {
        PANIC.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic.to_string());
    }));
}

/// A library that panics on a damaged file gives an error like any other, once the operation has cleaned up.
pub(crate) async fn without_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(Error::internal("a panic")));
    match (outcome, PANIC.lock().unwrap_or_else(PoisonError::into_inner).take()) {
        (Err(error), Some(panic)) if error.kind() == ErrorKind::Internal => {
            Err(Error::internal(panic.replacen("panicked at", "at", 1)).hint("an input or data file may be damaged"))
        }
        (outcome, _) => outcome,
    }
}
