//! The threads that decode, route and encode rows.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, OnceLock, PoisonError};

use rayon::prelude::*;
use skipping_core::error::Result;
use tracing::Span;

use super::memory::MemoryBudget;
use super::ordered::OrderedBatches;
use super::stop::StopSignal;
use super::{Sink, lock};

/// The threads of one operation. Their requests to the store are traced as part of it.
pub struct CpuPool {
    thread_count: usize,
    /// Started when first needed, which a scan never does.
    threads: OnceLock<Option<rayon::ThreadPool>>,
    stop: StopSignal,
    /// How many batches a producer of [`Self::in_order`] may be ahead: a quarter of a thread's memory.
    batches_ahead: usize,
}

impl CpuPool {
    pub(super) fn new(memory: &MemoryBudget, stop: StopSignal) -> Self {
        Self {
            thread_count: memory.threads(),
            threads: OnceLock::new(),
            stop,
            batches_ahead: (memory.per_thread() / 4 / memory.batch_bytes()).max(1),
        }
    }

    /// The number of threads.
    pub fn threads(&self) -> usize {
        self.thread_count
    }

    /// Runs `work` so that its parallel iterators use these threads.
    pub fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let start = || rayon::ThreadPoolBuilder::new().num_threads(self.thread_count).stack_size(8 << 20).build().ok();
        match self.threads.get_or_init(start) {
            Some(threads) => threads.install(work),
            None => work(),
        }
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

    /// Produces the batches of `lanes` items at a time, ahead of `consume`, which sees them in order and may stop
    /// early. For each lane, `ahead` batches may wait, or as many as the memory allows.
    pub fn in_order<T, B: Send, U>(
        &self,
        lanes: usize,
        ahead: usize,
        items: impl Iterator<Item = T> + Send,
        produce: impl Fn(T, Sink<B>) -> Result<()> + Sync,
        consume: impl FnOnce(&mut dyn Iterator<Item = Result<B>>) -> Result<U>,
    ) -> Result<U> {
        let batches = OrderedBatches::new(lanes, lanes * ahead.min(self.batches_ahead));
        let items = Mutex::new(Some(items));
        let span = Span::current();
        let next_item = || {
            // Numbering under the lock keeps the numbers in the items' order.
            let mut items = lock(&items);
            let item = items.as_mut()?.next()?;
            Some((batches.begin()?, item))
        };
        let run_lane = || {
            let _entered = span.enter();
            while let Some((number, item)) = next_item() {
                if let Err(error) = produce(item, &mut |batch| batches.put(number, Ok(batch))) {
                    *lock(&items) = None;
                    drop(batches.put(number, Err(error)));
                }
                batches.complete(number);
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..lanes {
                scope.spawn(|| {
                    if let Err(panic) = catch_unwind(AssertUnwindSafe(run_lane)) {
                        batches.close();
                        resume_unwind(panic);
                    }
                    batches.end_producer();
                });
            }
            let mut in_order = std::iter::from_fn(|| batches.take()).map(|batch| self.stop.check().and(batch));
            let consumed = catch_unwind(AssertUnwindSafe(|| consume(&mut in_order)));
            batches.close();
            consumed.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}
