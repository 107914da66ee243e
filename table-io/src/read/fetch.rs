//! Byte ranges of a file in a store, for Parquet's synchronous reader.

use std::io::Read;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use skipping_core::error::{Error, Result};

use crate::resources::{IoBridge, lock};
use crate::storage::Storage;

/// What is read for a header of unknown length outside the planned ranges.
const UNPLANNED_BYTES: u64 = 4096;

/// A file in a store.
#[derive(Clone)]
pub(super) struct Remote {
    storage: Storage,
    io: IoBridge,
    path: Path,
    pub(super) size: u64,
}

impl Remote {
    pub(super) fn new(storage: &Storage, io: &IoBridge, location: &str, size: u64) -> Result<Self> {
        Ok(Self { storage: storage.clone(), io: io.clone(), path: storage.path(location)?, size })
    }

    /// The same file, with the size that the store reports.
    pub(super) fn measured(&self) -> Result<Self> {
        Ok(Self { size: self.io.wait(self.storage.store().head(&self.path))?.size, ..self.clone() })
    }

    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.is_empty() || range.end > self.size) {
            return Err(Error::corrupt("its metadata points past its end"));
        }
        let parts = self.io.wait(self.storage.store().get_ranges(&self.path, ranges))?;
        self.storage.count_read(parts.iter().map(Bytes::len).sum());
        if parts.iter().zip(ranges).any(|(part, range)| part.len() as u64 != range.end - range.start) {
            return Err(Error::corrupt("it is shorter than its metadata says"));
        }
        Ok(parts)
    }

    /// A reader that will be asked for about these ranges, each from front to back. It fetches them
    /// together, and holds a window of each if they exceed `budget`.
    pub(super) fn plan(&self, mut ranges: Vec<Range<u64>>, budget: u64) -> Result<Fetched> {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by_key(|range| range.start);
        let window = widest_window(&ranges, budget);
        let firsts: Vec<_> = ranges.iter().map(|range| range.start..range.end.min(range.start + window)).collect();
        let parts = if firsts.is_empty() { Vec::new() } else { self.fetch(&firsts)? };
        let windows =
            ranges.into_iter().zip(parts).map(|(range, bytes)| (range.clone(), Mutex::new((range.start, bytes))));
        Ok(Fetched(Arc::new(Windows { remote: self.clone(), window, windows: windows.collect() })))
    }
}

/// Small ranges are held whole, and the large ones share what they leave of the budget.
fn widest_window(ranges: &[Range<u64>], mut budget: u64) -> u64 {
    let mut lengths: Vec<u64> = ranges.iter().map(|range| range.end - range.start).collect();
    lengths.sort_unstable();
    for (place, &length) in lengths.iter().enumerate() {
        let share = budget / (lengths.len() - place) as u64;
        if length > share {
            return share.max(UNPLANNED_BYTES);
        }
        budget -= length;
    }
    lengths.pop().unwrap_or(0)
}

#[derive(Clone)]
pub(super) struct Fetched(Arc<Windows>);

struct Windows {
    remote: Remote,
    window: u64,
    /// Each planned range, and the part of it that is held.
    windows: Vec<(Range<u64>, Mutex<Window>)>,
}

/// Bytes, and their offset in the file.
type Window = (u64, Bytes);

impl Fetched {
    /// At least `length` bytes from `start`. Bytes outside the plan are fetched as `unplanned` says.
    fn at_least(&self, start: u64, length: u64, unplanned: u64) -> Result<Bytes> {
        let Windows { remote, window, windows } = &*self.0;
        let one = |range: Range<u64>| Ok::<_, Error>(remote.fetch(&[range])?.remove(0));
        let end = start.saturating_add(length);
        let planned = windows[..windows.partition_point(|(range, _)| range.start <= start)].last();
        let Some((range, held)) = planned.filter(|(range, _)| end <= range.end) else {
            return one(start..end.max(start.saturating_add(unplanned).min(remote.size)));
        };
        let (offset, bytes) = &mut *lock(held);
        if start < *offset || end > *offset + bytes.len() as u64 {
            *bytes = one(start..end.max(range.end.min(start + window)))?;
            *offset = start;
        }
        Ok(bytes.slice((start - *offset) as usize..))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.remote.size
    }
}

impl ChunkReader for Fetched {
    type T = Cursor;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Cursor> {
        Ok(Cursor { file: self.clone(), position: start, held: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if length == 0 {
            return Ok(Bytes::new());
        }
        let bytes = self.at_least(start, length as u64, 0).map_err(|error| ParquetError::External(error.into()))?;
        Ok(bytes.slice(..length))
    }
}

pub(super) struct Cursor {
    file: Fetched,
    position: u64,
    held: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.held.is_empty() && self.position < self.file.len() {
            self.held = self.file.at_least(self.position, 1, UNPLANNED_BYTES).map_err(std::io::Error::other)?;
        }
        let given = self.held.split_to(buffer.len().min(self.held.len()));
        buffer[..given.len()].copy_from_slice(&given);
        self.position += given.len() as u64;
        Ok(given.len())
    }
}
