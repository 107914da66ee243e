//! Whole Parquet files that are a format's own, such as checkpoints.

use std::sync::mpsc::sync_channel;

use arrow::array::RecordBatch;
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::schema::Field;

use super::file::ParquetFile;
use super::remote::Remote;
use super::unreadable;
use crate::convert::{Calendar, Origin};
use crate::resources::IoBridge;
use crate::storage::Storage;

const BATCH_BYTES: usize = 4 << 20;

/// A file up to this size takes one request.
const TAIL_BYTES: u64 = 1 << 20;

/// Reads files, each a location and a size, as `fields`. A field that a file lacks is null.
///
/// Decoding runs a little ahead on a thread of its own, and the iterator blocks until it has a batch.
pub fn read_parquet(
    storage: &Storage,
    io: &IoBridge,
    files: Vec<(String, u64)>,
    fields: Vec<Field>,
) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
    let storage = storage.metadata_only();
    let io = io.clone();
    let (send, receive) = sync_channel(2);
    let read = move |location: &str, bytes: u64| {
        let file = io.wait(ParquetFile::open(Remote::new(&storage, &io, location, bytes)?, TAIL_BYTES))?;
        let origin = Origin::Stored {
            by_id: false,
            constants: Vec::new(),
            calendar: Calendar::of(file.metadata().file_metadata()),
        };
        let unwanted = |_| Error::new(ErrorKind::Cancelled, "the reader has stopped");
        file.read_all(&fields, &origin, BATCH_BYTES, &mut |batch| send.send(batch).map_err(unwanted))
    };
    let reader = std::thread::spawn(move || {
        files
            .iter()
            .try_for_each(|(location, bytes)| read(location, *bytes).map_err(|error| unreadable(location, error)))
    });
    let failure = move || {
        let outcome = reader.join().unwrap_or_else(|_| Err(Error::internal("the Parquet reader failed")));
        outcome.err().map(Err)
    };
    let batches = receive.into_iter().map(Ok);
    batches.chain(std::iter::once_with(failure).flatten())
}
