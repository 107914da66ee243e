//! The threads that decode, route and encode rows.

use std::sync::mpsc::sync_channel;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use skipping_core::error::{Error, ErrorKind, Result};
use tracing::Span;

use super::memory::MemoryBudget;
use super::stop::StopSignal;
use super::{Sink, lock};

/// The threads of one operation. Their requests to the store are traced as part of it.
pub struct CpuPool {
    threads: rayon::ThreadPool,
    stop: StopSignal,
    /// How many batches a producer of [`Self::in_order`] may be ahead: a quarter of a thread's memory.
    batches_ahead: usize,
}

impl CpuPool {
    pub(super) fn new(memory: &MemoryBudget, stop: StopSignal) -> Result<Self> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(memory.threads()).stack_size(8 << 20);
        Ok(Self {
            threads: builder.build().map_err(Error::internal)?,
            stop,
            batches_ahead: (memory.per_thread() / 4 / memory.batch_bytes()).clamp(1, 16),
        })
    }

    /// The number of threads.
    pub fn threads(&self) -> usize {
        self.threads.current_num_threads()
    }

    /// Runs `work` so that its parallel iterators use these threads.
    pub fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.threads.install(work)
    }

    /// Runs `work` on every item, `lanes` at a time, and gives the results in order. No item is
    /// started after one has failed.
    pub fn map<T, U: Send>(
        &self,
        lanes: usize,
        items: impl Iterator<Item = T> + Send,
        work: impl Fn(T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let queue = Mutex::new(Some(items.enumerate()));
        let results = Mutex::new(Vec::new());
        let span = Span::current();
        let next_item = || lock(&queue).as_mut()?.next();
        let run_lane = |_| {
            let _entered = span.enter();
            while let Some((place, item)) = next_item() {
                match self.stop.check().and_then(|()| work(item)) {
                    Ok(result) => lock(&results).push((place, result)),
                    Err(error) => {
                        *lock(&queue) = None;
                        return Err(error);
                    }
                }
            }
            Ok(())
        };
        self.install(|| (0..lanes).into_par_iter().try_for_each(run_lane))?;
        let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
        results.sort_by_key(|(place, _)| *place);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Produces the batches of `lanes` items at a time, a bounded way ahead of `consume`, which sees
    /// them in order and may stop early.
    ///
    /// Each item gets a channel for its batches. The consumer is sent those channels, and drains them one by one.
    pub fn in_order<T, B: Send, U>(
        &self,
        lanes: usize,
        items: impl Iterator<Item = T> + Send,
        produce: impl Fn(T, Sink<B>) -> Result<()> + Sync,
        consume: impl FnOnce(&mut dyn Iterator<Item = Result<B>>) -> Result<U>,
    ) -> Result<U> {
        let (announce, announced) = sync_channel(lanes - 1);
        let items = &Mutex::new(items);
        let produce = &produce;
        let span = &Span::current();
        std::thread::scope(|scope| {
            for announce in vec![announce; lanes] {
                let next_item = move || {
                    // Announcing under the lock keeps the channels in the items' order.
                    let mut items = lock(items);
                    let item = items.next()?;
                    let (send, receive) = sync_channel(self.batches_ahead);
                    announce.send(receive).ok()?;
                    Some((item, send))
                };
                scope.spawn(move || {
                    let _entered = span.enter();
                    while let Some((item, send)) = next_item() {
                        let unwanted = |_| Error::new(ErrorKind::Cancelled, "the reader has stopped");
                        if let Err(error) = produce(item, &mut |batch| send.send(Ok(batch)).map_err(unwanted)) {
                            drop(send.send(Err(error)));
                            return;
                        }
                    }
                });
            }
            // A producer that panics ends its items early, but the scope then panics too.
            consume(&mut announced.into_iter().flatten().map(|batch| self.stop.check().and(batch)))
        })
    }
}
