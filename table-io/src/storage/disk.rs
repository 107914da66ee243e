//! Whether a local folder is fast enough to be read by the thread that wants the bytes.
//!
//! From the page cache, a read takes less time than handing it to another thread does. A cold or networked disk needs
//! many reads in flight, like a bucket. Only timing tells the two apart.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// After this many slow reads in a row, the disk counts as slow for good. One alone may just have been interrupted.
const SLOW_READS: u32 = 4;

#[derive(Default)]
pub(crate) struct DiskSpeed {
    slow_reads_in_a_row: AtomicU32,
}

impl DiskSpeed {
    pub(crate) fn is_fast(&self) -> bool {
        self.slow_reads_in_a_row.load(Ordering::Relaxed) < SLOW_READS
    }

    /// A read is slow if it takes longer than half a millisecond and 500 MB a second allow.
    pub(crate) fn note_read(&self, bytes: u64, time: Duration) {
        if time > Duration::from_nanos(500_000 + 2 * bytes) {
            self.slow_reads_in_a_row.fetch_add(1, Ordering::Relaxed);
        } else {
            self.slow_reads_in_a_row.store(0, Ordering::Relaxed);
        }
    }
}
