//! Row work is synchronous and stores are asynchronous. This is the one place where the first waits for the second.

use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use skipping_core::error::Result;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::settings::DEFAULT_MAX_REQUESTS;

/// How many files of a log, or manifests, are asked for at once.
pub const METADATA_REQUESTS: usize = 64;

/// Runs requests on the caller's runtime, for threads that are not part of it.
#[derive(Clone)]
pub struct IoBridge {
    runtime: Handle,
    most_requests: usize,
    free_requests: Arc<Semaphore>,
}

impl IoBridge {
    /// A bridge to a runtime.
    pub fn to(runtime: Handle) -> Self {
        Self::with_most_requests(runtime, DEFAULT_MAX_REQUESTS)
    }

    pub(super) fn with_most_requests(runtime: Handle, requests: NonZeroUsize) -> Self {
        let most_requests = requests.get().min(Semaphore::MAX_PERMITS);
        Self { runtime, most_requests, free_requests: Arc::new(Semaphore::new(most_requests)) }
    }

    /// How many requests may be in flight.
    pub fn most_requests(&self) -> usize {
        self.most_requests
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

    /// Sends a request as soon as few enough are in flight, whether or not it is awaited. Dropping it cancels it.
    pub fn request<T: Send + 'static>(&self, request: impl Future<Output = Result<T>> + Send + 'static) -> Request<T> {
        let free_requests = self.free_requests.clone();
        Request(AbortOnDropHandle::new(self.spawn(async move {
            let _permit = free_requests.acquire().await;
            request.await
        })))
    }
}

/// A request that is on its way.
pub struct Request<T>(AbortOnDropHandle<Result<T>>);

impl<T> Future for Request<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer?)
    }
}
