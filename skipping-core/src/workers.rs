//! The threads of one operation. Row work is synchronous and waits for the store when it needs to,
//! so it never runs on, or blocks, the caller's async runtime.

use std::sync::mpsc::sync_channel;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use rayon::prelude::*;
use tokio::runtime::Handle;

use crate::parquet_io::DecodeBudget;
use crate::{Cancellation, Error, ErrorKind, Result, Settings, TableInfo};

/// Below this much memory for each thread, fewer threads do better.
const MIN_THREAD_MEMORY: u64 = 32 << 20;

/// What a thread's codec and dictionary for one Parquet column take, before any row.
pub(crate) const COLUMN_MEMORY: usize = 128 << 10;

pub(crate) type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

pub(crate) struct Workers {
    pub(crate) settings: Settings,
    pub(crate) runtime: Handle,
    pool: rayon::ThreadPool,
    /// What the threads' decoders leave of the memory limit.
    memory: u64,
    /// Set when the future that awaits the operation is dropped.
    abandoned: Cancellation,
}

struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Workers {
    /// Runs an operation. Dropping the future stops it as a cancellation does.
    pub(crate) async fn run<T: Send + 'static>(
        settings: &Settings,
        table: &TableInfo,
        operation: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if settings.memory_limit < Settings::MIN_MEMORY {
            return Err(Error::invalid(format!(
                "the memory limit is too low; allow at least {} MiB",
                Settings::MIN_MEMORY >> 20
            )));
        }
        let decoders = (table.schema.columns().len() * COLUMN_MEMORY) as u64;
        let threads =
            ((settings.memory_limit / (MIN_THREAD_MEMORY + decoders)) as usize).clamp(1, settings.threads.get());
        let memory = settings.memory_limit.saturating_sub(threads as u64 * decoders).max(settings.memory_limit / 2);
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .stack_size(8 << 20)
            .build()
            .map_err(Error::internal)?;
        let guard = CancelOnDrop(Cancellation::default());
        let workers =
            Self { settings: settings.clone(), runtime: Handle::current(), pool, memory, abandoned: guard.0.clone() };
        tokio::task::spawn_blocking(move || operation(&workers)).await?
    }

    /// A thread frees its rows after each file, and glibc would hand those pages back only to fault them in again.
    /// Once it has seen a large block freed, it keeps twice as much: see `M_MMAP_THRESHOLD` in mallopt(3).
    pub(crate) fn keep_freed_pages(&self) {
        drop(std::hint::black_box(Vec::<u8>::with_capacity((self.thread_memory() / 8).min(16 << 20))));
    }

    pub(crate) fn wait<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.settings.cancellation.check().and(self.abandoned.check())
    }

    pub(crate) fn begin(&self, step: &str, total: Option<u64>) {
        self.settings.progress.iter().for_each(|progress| progress.begin(step, total));
    }

    pub(crate) fn advance(&self, rows: usize) {
        self.settings.progress.iter().for_each(|progress| progress.advance(rows as u64));
    }

    pub(crate) fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    /// The memory for rows that wait in cells.
    pub(crate) fn cell_memory(&self) -> usize {
        (self.memory as f64 * 0.3) as usize
    }

    /// The memory for the rows that one thread works on. What these two shares leave is for
    /// metadata, the allocator and the program itself.
    pub(crate) fn thread_memory(&self) -> usize {
        (self.memory as f64 * 0.4) as usize / self.threads()
    }

    pub(crate) fn batch_bytes(&self) -> usize {
        (self.thread_memory() / 16).min(4 << 20)
    }

    pub(crate) fn decode_budget(&self) -> DecodeBudget {
        DecodeBudget {
            batch_bytes: self.batch_bytes(),
            decoder_bytes: self.settings.memory_limit as usize / 6 / self.threads(),
            spill_dir: self.settings.spill_dir.clone(),
        }
    }

    pub(crate) fn on_pool<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.pool.install(work)
    }

    /// Runs `work` on every item, `lanes` at a time, and gives the results in order. No item is
    /// started after one has failed.
    pub(crate) fn map<T, U: Send>(
        &self,
        lanes: usize,
        items: impl Iterator<Item = T> + Send,
        work: impl Fn(T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let (queue, results) = (Mutex::new(Some(items.enumerate())), Mutex::new(Vec::new()));
        let next = || lock(&queue).as_mut()?.next();
        let lane = |_| {
            while let Some((place, item)) = next() {
                let result = self.check().and_then(|()| work(item)).inspect_err(|_| *lock(&queue) = None)?;
                lock(&results).push((place, result));
            }
            Ok::<(), Error>(())
        };
        self.on_pool(|| (0..lanes).into_par_iter().try_for_each(lane))?;
        let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
        results.sort_by_key(|(place, _)| *place);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Produces the batches of `lanes` items at a time, a bounded way ahead of `consume`, which sees
    /// them in order and may stop early.
    pub(crate) fn in_order<T, U>(
        &self,
        lanes: usize,
        items: impl Iterator<Item = T> + Send,
        produce: impl Fn(T, Sink) -> Result<()> + Sync,
        consume: impl FnOnce(&mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<U>,
    ) -> Result<U> {
        let ahead = (self.thread_memory() / 4 / self.batch_bytes()).clamp(1, 16);
        let (announce, announced) = sync_channel(lanes - 1);
        let (items, produce) = (&Mutex::new(items), &produce);
        std::thread::scope(|scope| {
            for announce in vec![announce; lanes] {
                let next = move || {
                    // Announcing under the lock keeps the channels in the items' order.
                    let (mut items, (send, receive)) = (lock(items), sync_channel(ahead));
                    items.next().filter(|_| announce.send(receive).is_ok()).map(|item| (item, send))
                };
                scope.spawn(move || {
                    while let Some((item, send)) = next() {
                        let unwanted = |_| Error::new(ErrorKind::Cancelled, "the reader has stopped");
                        if let Err(error) = produce(item, &mut |batch| send.send(Ok(batch)).map_err(unwanted)) {
                            return drop(send.send(Err(error)));
                        }
                    }
                });
            }
            // A producer that panics ends its items early, but the scope then panics too.
            consume(&mut announced.into_iter().flatten().map(|batch| self.check().and(batch)))
        })
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
