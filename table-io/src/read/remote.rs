//! Requests for byte ranges of a file: as few as pay, and all at once.

use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;
use futures::future::try_join_all;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use skipping_core::error::{Error, Result};

use crate::resources::{IoBridge, Request, Turn};
use crate::storage::{HeldBytes, Storage, merged, total_length};

/// One connection to a bucket carries about 80 MB a second, so a longer range is fetched in pieces.
const MAX_REQUEST_BYTES: u64 = 8 << 20;

/// A file in a store.
#[derive(Clone)]
pub(super) struct Remote {
    storage: Storage,
    pub(super) io: IoBridge,
    path: Path,
    pub(super) size: u64,
}

/// The bytes that cost about as much to read for nothing as one more request does.
pub(super) fn request_cost(storage: &Storage) -> u64 {
    if storage.is_local() { 16 << 10 } else { 256 << 10 }
}

impl Remote {
    pub(super) fn new(storage: &Storage, io: &IoBridge, location: &str, size: u64) -> Result<Self> {
        Ok(Self { storage: storage.clone(), io: io.clone(), path: storage.path(location)?, size })
    }

    /// See [`request_cost`].
    fn request_cost(&self) -> u64 {
        request_cost(&self.storage)
    }

    /// The same file, with the size that the store reports.
    pub(super) async fn measured(&self) -> Result<Self> {
        let file = self.clone();
        self.io
            .request(async move { Ok(Self { size: file.storage.store().head(&file.path).await?.size, ..file }) })
            .await
    }

    /// The ranges to ask for so that `wanted` is held, or `None` if they come to more than `most_bytes`.
    pub(super) fn plan(&self, held: &HeldBytes, wanted: Vec<Range<u64>>, most_bytes: u64) -> Option<Vec<Range<u64>>> {
        let exact = held.missing(wanted);
        let with_gaps = merged(exact.iter().cloned(), self.request_cost());
        [with_gaps, exact].into_iter().find(|ranges| total_length(ranges) <= most_bytes)
    }

    /// Fetches what is missing of `wanted` in a job's turn, or nothing if that is more than `most_bytes`.
    pub(super) async fn fetch_ahead(
        &self,
        held: &mut HeldBytes,
        wanted: Vec<Range<u64>>,
        most_bytes: u64,
        turn: &Turn,
    ) -> Result<()> {
        let Some(ranges) = self.plan(held, wanted, most_bytes).filter(|ranges| !ranges.is_empty()) else {
            return Ok(());
        };
        turn.reserve(total_length(&ranges)).await;
        self.fetch_into(held, ranges).await
    }

    /// Fetches what is missing of `wanted`.
    pub(super) async fn complete(&self, held: &mut HeldBytes, wanted: Vec<Range<u64>>) -> Result<()> {
        let ranges = merged(held.missing(wanted), self.request_cost());
        self.fetch_into(held, ranges).await
    }

    pub(super) async fn fetch_into(&self, held: &mut HeldBytes, ranges: Vec<Range<u64>>) -> Result<()> {
        if ranges.iter().any(|range| range.end > self.size) {
            return Err(past_the_end());
        }
        if ranges.is_empty() {
            return Ok(());
        }
        if let Some(disk) = self.storage.disk.as_ref().filter(|disk| disk.is_fast()) {
            // Outside the async runtime, the store reads on the thread that asks.
            let started = Instant::now();
            let parts = self.get(&ranges).await?;
            disk.note_read(total_length(&ranges), started.elapsed());
            ranges.iter().zip(parts).for_each(|(range, bytes)| held.insert(range.start, bytes));
            return Ok(());
        }
        let requests: Vec<Vec<Range<u64>>> = if self.storage.is_local() {
            // One call opens the file once.
            vec![ranges]
        } else {
            ranges.into_iter().flat_map(pieces).map(|piece| vec![piece]).collect()
        };
        let answers = try_join_all(requests.iter().map(|ranges| self.request(ranges.clone()))).await?;
        for (range, bytes) in requests.iter().flatten().zip(answers.into_iter().flatten()) {
            held.insert(range.start, bytes);
        }
        Ok(())
    }

    /// Sends one request.
    pub(super) fn request(&self, ranges: Vec<Range<u64>>) -> Request<Vec<Bytes>> {
        let file = self.clone();
        self.io.request(async move { file.get(&ranges).await })
    }

    async fn get(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.is_empty() || range.end > self.size) {
            return Err(past_the_end());
        }
        let parts = self.storage.store().get_ranges(&self.path, ranges).await?;
        self.storage.count_read(parts.iter().map(Bytes::len).sum());
        if parts.iter().zip(ranges).any(|(part, range)| part.len() as u64 != range.end - range.start) {
            return Err(Error::corrupt("it is shorter than its metadata says"));
        }
        Ok(parts)
    }
}

pub(super) fn past_the_end() -> Error {
    Error::corrupt("its metadata points past its end")
}

/// Pieces of equal length: 20 MiB are three of 6.7 MiB.
fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let length = range.end - range.start;
    let piece_length = length.div_ceil(length.div_ceil(MAX_REQUEST_BYTES).max(1)).max(1);
    range.clone().step_by(piece_length as usize).map(move |start| start..range.end.min(start + piece_length))
}
