//! Files on their way to the store. The end of one upload overlaps the encoding of the next file.

use std::collections::VecDeque;
use std::sync::Mutex;

use object_store::PutPayload;
use object_store::buffered::BufWriter;
use skipping_core::error::{Error, Result};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;

use crate::resources::{Resources, lock};
use crate::storage::Storage;

/// A file up to this size is stored in one request, and a larger one in parts of this size.
const PART_BYTES: usize = 8 << 20;

/// The uploads of one operation.
pub struct Uploads<'a> {
    storage: &'a Storage,
    resources: &'a Resources,
    ending: Mutex<VecDeque<JoinHandle<Result<()>>>>,
}

impl<'a> Uploads<'a> {
    /// No uploads yet.
    pub fn new(storage: &'a Storage, resources: &'a Resources) -> Self {
        Self { storage, resources, ending: Mutex::default() }
    }

    /// Starts a file. It appears in the store only once it is finished.
    pub fn begin(&self, location: String) -> Result<Upload<'_>> {
        let writer = BufWriter::with_capacity(self.storage.store().clone(), self.storage.path(&location)?, PART_BYTES);
        Ok(Upload { uploads: self, location, writer: Some(writer.with_max_concurrency(2)), bytes: 0 })
    }

    /// Waits until every finished file is durably stored, or has failed.
    pub fn settle(&self) -> Result<()> {
        let ending = std::mem::take(&mut *lock(&self.ending));
        self.resources.io.wait(futures::future::join_all(ending)).into_iter().try_for_each(|stored| stored?)
    }
}

/// One file on its way to the store. Dropping it unfinished abandons the upload.
pub struct Upload<'a> {
    uploads: &'a Uploads<'a>,
    location: String,
    writer: Option<BufWriter>,
    bytes: u64,
}

impl Upload<'_> {
    /// Appends bytes to the file.
    pub fn write(&mut self, blocks: PutPayload) -> Result<()> {
        self.bytes += blocks.content_length() as u64;
        let Some(writer) = &mut self.writer else { return Ok(()) };
        // A list, since a payload frees its blocks only all at once.
        let blocks: Vec<_> = blocks.into_iter().collect();
        let put = blocks.into_iter().try_for_each(|block| self.uploads.resources.io.wait(writer.put(block)));
        put.map_err(|error| unwritable(&self.location, error.into()))
    }

    /// Gives the file's size. It is stored only once [`Uploads::settle`] says so.
    pub fn finish(mut self) -> Result<u64> {
        let Uploads { storage, resources, ending } = self.uploads;
        let storage = Storage::clone(storage);
        let location = self.location.clone();
        let writer = self.writer.take();
        let store = async move {
            if let Some(mut writer) = writer {
                writer.shutdown().await.map_err(|error| unwritable(&location, error.into()))?;
            }
            storage.sync(&location).await.map_err(|error| unwritable(&location, error))
        };
        let oldest = {
            let mut ending = lock(ending);
            ending.push_back(resources.io.spawn(store));
            if ending.len() > resources.pool.threads() { ending.pop_front() } else { None }
        };
        if let Some(oldest) = oldest {
            resources.io.wait(oldest)??;
        }
        Ok(self.bytes)
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some(mut writer) = self.writer.take() {
            drop(self.uploads.resources.io.wait(writer.abort()));
        }
    }
}

fn unwritable(location: &str, error: Error) -> Error {
    error.context(format!("cannot write {location}"))
}
