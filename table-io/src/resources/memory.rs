//! How the memory limit is divided.
//!
//! Take a limit of 2,048 MiB, 2 threads and 16 columns. Each thread's decoders take 16 × 128 KiB = 2 MiB, which leaves
//! 2,044 MiB. Rows that wait in cells get 30% of that, 613 MiB, and the two threads share 40%, 409 MiB each. Bytes
//! that are read ahead get 8%, 164 MiB, and those that wait to be uploaded 4%. The last 18% is for metadata, the
//! allocator and the program itself.

use std::path::{Path, PathBuf};

use skipping_core::error::{Error, Result};

use super::settings::Settings;

/// Below this much memory for each thread, fewer threads do better.
const MIN_THREAD_MEMORY: u64 = 32 << 20;

/// What a thread's codec and dictionary for one Parquet column take, before any row.
pub(crate) const COLUMN_MEMORY: usize = 128 << 10;

const CELLS_FRACTION: f64 = 0.3;
const THREADS_FRACTION: f64 = 0.4;
const READ_AHEAD_FRACTION: f64 = 0.08;
const UPLOADS_FRACTION: f64 = 0.04;

/// The memory of one operation, and where rows go that do not fit it.
pub struct MemoryBudget {
    limit: u64,
    /// What the threads' decoders leave of the limit, and at least half of it.
    for_rows: u64,
    threads: usize,
    columns: usize,
    spill_dir: PathBuf,
}

impl MemoryBudget {
    pub(super) fn new(settings: &Settings, columns: usize) -> Result<Self> {
        let limit = settings.memory_limit;
        if limit < Settings::MIN_MEMORY {
            let least = Settings::MIN_MEMORY >> 20;
            return Err(Error::invalid(format!("the memory limit is too low; allow at least {least} MiB")));
        }
        let decoders = (columns * COLUMN_MEMORY) as u64;
        let threads_that_fit = (limit / (MIN_THREAD_MEMORY + decoders)) as usize;
        let threads = threads_that_fit.clamp(1, settings.threads.get());
        let for_rows = limit.saturating_sub(threads as u64 * decoders).max(limit / 2);
        Ok(Self { limit, for_rows, threads, columns, spill_dir: settings.spill_dir.clone() })
    }

    /// The whole limit, in bytes.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Where rows are spilled.
    pub fn spill_dir(&self) -> &Path {
        &self.spill_dir
    }

    /// As many of the threads that were asked for as the limit can feed.
    pub(super) fn threads(&self) -> usize {
        self.threads
    }

    /// The bytes for rows that wait in cells.
    pub fn for_cells(&self) -> usize {
        (self.for_rows as f64 * CELLS_FRACTION) as usize
    }

    /// The bytes for the rows that one thread works on.
    pub fn per_thread(&self) -> usize {
        (self.for_rows as f64 * THREADS_FRACTION) as usize / self.threads
    }

    /// The bytes that may be fetched ahead for one thread.
    pub(crate) fn read_ahead_per_thread(&self) -> u64 {
        (self.for_rows as f64 * READ_AHEAD_FRACTION) as u64 / self.threads as u64
    }

    /// The bytes that may be on their way to the store.
    pub(crate) fn for_uploads(&self) -> usize {
        (self.for_rows as f64 * UPLOADS_FRACTION) as usize
    }

    /// The most that an open table keeps of its files' footers.
    pub(crate) fn for_footers(&self) -> u64 {
        (self.limit / 64).min(64 << 20)
    }

    /// About how large a batch of rows should be.
    pub fn batch_bytes(&self) -> usize {
        // Each array has its costs, so a wide table's batch still has thousands of rows where the memory allows it.
        let ample = (self.columns * (64 << 10)).max(4 << 20);
        (self.per_thread() / 16).min(ample)
    }

    pub(crate) fn decode_budget(&self) -> DecodeBudget {
        DecodeBudget {
            batch_bytes: self.batch_bytes(),
            stored_bytes: (self.per_thread() as u64 / 4).min(32 << 20),
            decoder_bytes: self.limit as usize / 6 / self.threads,
            spill_dir: self.spill_dir.clone(),
        }
    }

    /// A thread frees its rows after each file, and glibc would hand those pages back only to fault them in again.
    /// Once it has seen a large block freed, it keeps twice as much: see `M_MMAP_THRESHOLD` in mallopt(3).
    pub(crate) fn keep_freed_pages(&self) {
        drop(std::hint::black_box(Vec::<u8>::with_capacity((self.per_thread() / 8).min(16 << 20))));
    }
}

/// The memory for reading one row group.
#[derive(Clone)]
pub(crate) struct DecodeBudget {
    /// About how large a batch is.
    pub(crate) batch_bytes: usize,
    /// The most that is held of the file itself.
    pub(crate) stored_bytes: u64,
    /// What the decoders may take. Half as much again is for columns that are set aside, and the rest is spilled.
    pub(crate) decoder_bytes: usize,
    pub(crate) spill_dir: PathBuf,
}

impl DecodeBudget {
    /// For the files of a format's own, whose columns are few.
    pub(crate) fn of_batches(batch_bytes: usize) -> Self {
        Self { batch_bytes, stored_bytes: 4 * batch_bytes as u64, decoder_bytes: usize::MAX, spill_dir: PathBuf::new() }
    }
}
