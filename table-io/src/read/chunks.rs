//! A file's bytes as Parquet's decoders ask for them.
//!
//! Nearly always they have been fetched before. Only a row group that is too large to hold is fetched while it is
//! decoded, through a window on each column, with the next window already on its way. Parquet's push decoder cannot do
//! that: it wants all chosen pages of a row group before it gives a row.

use std::io::Read;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use skipping_core::error::Result;

use super::remote::{Remote, past_the_end};
use crate::resources::{Request, lock};
use crate::storage::{HeldBytes, merged, total_length};

/// What is read for a header of unknown length outside the planned ranges.
const UNPLANNED_BYTES: u64 = 4096;

#[derive(Clone)]
pub(super) struct Chunks(Arc<Sources>);

struct Sources {
    remote: Remote,
    held: HeldBytes,
    window_bytes: u64,
    /// The planned ranges that are not held, ascending.
    windows: Vec<(Range<u64>, Mutex<Window>)>,
}

/// The part of a range that is being read, and the request for the part after it. Each has its offset in the file.
struct Window {
    current: (u64, Bytes),
    next: Option<(u64, Request<Vec<Bytes>>)>,
}

impl Chunks {
    /// A reader that will be asked for about these ranges, each from front to back. Beside what is held, it takes
    /// `most_bytes`.
    pub(super) fn new(remote: &Remote, held: &HeldBytes, ranges: Vec<Range<u64>>, most_bytes: u64) -> Result<Self> {
        let mut held = held.clone();
        let missing: Vec<_> = ranges.into_iter().flat_map(|range| held.missing(vec![range])).collect();
        let window_bytes = widest_window(&missing, most_bytes / 2);
        let (mut long, short): (Vec<_>, Vec<_>) =
            missing.into_iter().partition(|range| range.end - range.start > window_bytes);
        long.sort_by_key(|range| range.start);
        let first_window = |range: Range<u64>| {
            let first = remote.request(vec![range.start..range.start + window_bytes]);
            (range.clone(), Mutex::new(Window { current: (0, Bytes::new()), next: Some((range.start, first)) }))
        };
        let windows = long.into_iter().map(first_window).collect();
        if !short.is_empty() {
            let room = total_length(&short).max(most_bytes / 2);
            let ranges = remote.plan(&held, short.clone(), room).unwrap_or_else(|| merged(short, 0));
            remote.io.wait(remote.fetch_into(&mut held, ranges))?;
        }
        Ok(Self(Arc::new(Sources { remote: remote.clone(), held, window_bytes, windows })))
    }

    /// Some bytes from `start` on. Where they are not planned for, `wanted` are fetched.
    fn starting_at(&self, start: u64, wanted: u64) -> Result<Bytes> {
        let Sources { remote, held, window_bytes, windows } = &*self.0;
        if let Some(bytes) = held.starting_at(start) {
            return Ok(bytes);
        }
        let receive = |request: Request<Vec<Bytes>>| remote.io.wait(request).map(|mut parts| parts.remove(0));
        let planned = windows[..windows.partition_point(|(range, _)| range.start <= start)].last();
        let Some((range, window)) = planned.filter(|(range, _)| range.contains(&start)) else {
            return receive(remote.request(vec![start..remote.size.min(start.saturating_add(wanted))]));
        };
        let window_at = |offset: u64| (offset, remote.request(vec![offset..range.end.min(offset + window_bytes)]));
        let Window { current, next } = &mut *lock(window);
        if !(current.0..current.0 + current.1.len() as u64).contains(&start) {
            let covering = next.take().filter(|(offset, _)| (*offset..offset + window_bytes).contains(&start));
            let (offset, request) = covering.unwrap_or_else(|| window_at(start));
            *current = (offset, Bytes::new());
            *next = (offset + window_bytes < range.end).then(|| window_at(offset + window_bytes));
            current.1 = receive(request)?;
        }
        Ok(current.1.slice((start - current.0) as usize..))
    }

    fn exactly(&self, start: u64, length: usize) -> Result<Bytes> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(past_the_end());
        }
        let mut whole = Vec::new();
        while whole.len() < length {
            let left = length - whole.len();
            let more = self.starting_at(start + whole.len() as u64, left as u64)?;
            if whole.is_empty() && more.len() >= length {
                return Ok(more.slice(..length));
            }
            whole.reserve_exact(left);
            whole.extend_from_slice(&more[..left.min(more.len())]);
        }
        Ok(whole.into())
    }
}

/// Short ranges are held whole, and the long ones share what they leave of the budget.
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

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.remote.size
    }
}

impl ChunkReader for Chunks {
    type T = Cursor;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Cursor> {
        Ok(Cursor { file: self.clone(), position: start, held: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.exactly(start, length).map_err(|error| ParquetError::External(error.into()))
    }
}

pub(super) struct Cursor {
    file: Chunks,
    position: u64,
    held: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.held.is_empty() && self.position < self.file.len() {
            self.held = self.file.starting_at(self.position, UNPLANNED_BYTES).map_err(std::io::Error::other)?;
        }
        let given = self.held.split_to(buffer.len().min(self.held.len()));
        buffer[..given.len()].copy_from_slice(&given);
        self.position += given.len() as u64;
        Ok(given.len())
    }
}
