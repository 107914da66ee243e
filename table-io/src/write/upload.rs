//! Files on their way to the store. Many travel at once while the next are encoded, and a thread waits only when the
//! bytes in transit would exceed their share of the memory.

use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use futures::future::join_all;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use skipping_core::error::{Error, ErrorKind, Result};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

use crate::resources::{IoBridge, Resources, StopSignal, lock};
use crate::storage::Storage;

/// A file up to this size is stored in one request, and a larger one in parts of this size.
const PART_BYTES: usize = 8 << 20;

/// The uploads of one operation.
pub struct Uploads<'a> {
    storage: &'a Storage,
    resources: &'a Resources,
    /// A permit for each byte that may be in transit.
    room: Arc<Semaphore>,
    /// The room that even the smallest file takes, so that few more wait than can be sent.
    least_bytes: usize,
    ending: Mutex<Vec<JoinHandle<Result<()>>>>,
    /// The first failure. After it nothing more is sent.
    failure: Arc<OnceLock<Error>>,
}

impl<'a> Uploads<'a> {
    /// No uploads yet.
    pub fn new(storage: &'a Storage, resources: &'a Resources) -> Self {
        let room = resources.memory.for_uploads().clamp(PART_BYTES, 1 << 30);
        Self {
            storage,
            resources,
            room: Arc::new(Semaphore::new(room)),
            least_bytes: room / resources.io.most_requests() / 2,
            ending: Mutex::default(),
            failure: Arc::default(),
        }
    }

    /// Starts a file. It appears in the store only once it is finished.
    pub fn begin(&self, location: String) -> Result<Upload<'_>> {
        let target = Target {
            storage: self.storage.clone(),
            io: self.resources.io.clone(),
            stop: self.resources.stop.clone(),
            failure: self.failure.clone(),
            path: self.storage.path(&location)?,
            location,
        };
        Ok(Upload { uploads: self, target, unsent: Vec::new(), unsent_bytes: 0, bytes: 0, transfer: None })
    }

    /// Waits until every finished file is durably stored, or has failed.
    pub fn settle(&self) -> Result<()> {
        let ending = std::mem::take(&mut *lock(&self.ending));
        self.resources.io.wait(join_all(ending)).into_iter().try_for_each(|stored| stored?)
    }
}

/// One file on its way to the store. Dropping it unfinished abandons the upload.
pub struct Upload<'a> {
    uploads: &'a Uploads<'a>,
    target: Target,
    unsent: Vec<Bytes>,
    unsent_bytes: usize,
    bytes: u64,
    /// The task that stores the parts, once there is one.
    transfer: Option<(UnboundedSender<Part>, JoinHandle<Result<()>>)>,
}

struct Part {
    content: PutPayload,
    is_last: bool,
    room: OwnedSemaphorePermit,
}

impl Upload<'_> {
    /// Appends bytes to the file.
    pub fn write(&mut self, blocks: PutPayload) -> Result<()> {
        self.bytes += blocks.content_length() as u64;
        // A list, since a payload frees its blocks only all at once.
        let blocks: Vec<_> = blocks.into_iter().collect();
        for mut block in blocks {
            // Some stores want all parts but the last to be of one size.
            while self.unsent_bytes + block.len() > PART_BYTES {
                self.unsent.push(block.split_to(PART_BYTES - self.unsent_bytes));
                self.send(false)?;
            }
            self.unsent_bytes += block.len();
            self.unsent.push(block);
        }
        Ok(())
    }

    /// Gives the file's size. It is stored only once [`Uploads::settle`] says so.
    pub fn finish(mut self) -> Result<u64> {
        self.send(true)?;
        lock(&self.uploads.ending).extend(self.transfer.take().map(|(_, task)| task));
        Ok(self.bytes)
    }

    fn send(&mut self, is_last: bool) -> Result<()> {
        let Uploads { room, least_bytes, resources, .. } = self.uploads;
        let content: PutPayload = self.unsent.drain(..).collect();
        self.unsent_bytes = 0;
        let bytes = content.content_length().max(*least_bytes) as u32;
        let room = resources.io.wait(room.clone().acquire_many_owned(bytes)).map_err(Error::internal)?;
        self.target.require_wanted()?;
        let (parts, _) = self.transfer.get_or_insert_with(|| {
            let (parts, received) = unbounded_channel();
            (parts, resources.io.spawn(self.target.clone().store(received)))
        });
        // A task that has ended early has an error, which `settle` reports.
        drop(parts.send(Part { content, is_last, room }));
        Ok(())
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some((parts, task)) = self.transfer.take() {
            drop(parts);
            drop(self.uploads.resources.io.wait(task));
        }
    }
}

/// Where one file goes, for the task that takes it there.
#[derive(Clone)]
struct Target {
    storage: Storage,
    io: IoBridge,
    stop: StopSignal,
    failure: Arc<OnceLock<Error>>,
    location: String,
    path: Path,
}

impl Target {
    fn require_wanted(&self) -> Result<()> {
        self.stop.check()?;
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    async fn store(self, mut parts: UnboundedReceiver<Part>) -> Result<()> {
        let stored = match parts.recv().await {
            Some(whole) if whole.is_last => self.store_whole(whole).await,
            Some(first) => self.store_in_parts(first, &mut parts).await,
            None => Err(abandoned()),
        };
        stored.map_err(|error| self.fail(error))
    }

    async fn store_whole(&self, Part { content, room, .. }: Part) -> Result<()> {
        let target = self.clone();
        let put = async move {
            target.require_wanted()?;
            target.storage.store().put(&target.path, content).await?;
            drop(room);
            target.storage.sync(&target.location).await
        };
        self.io.request(put).await
    }

    async fn store_in_parts(&self, first: Part, rest: &mut UnboundedReceiver<Part>) -> Result<()> {
        let mut upload = self.storage.store().put_multipart(&self.path).await?;
        let stored = match self.put_parts(&mut *upload, first, rest).await {
            Ok(()) => upload.complete().await.map_err(Error::from),
            Err(error) => Err(error),
        };
        if stored.is_err() {
            drop(upload.abort().await);
        }
        stored?;
        self.storage.sync(&self.location).await
    }

    /// Even after a failure it waits for the parts that it has sent, since one that lands after the abort would stay.
    async fn put_parts(
        &self,
        upload: &mut dyn MultipartUpload,
        first: Part,
        rest: &mut UnboundedReceiver<Part>,
    ) -> Result<()> {
        let mut sent = Vec::new();
        let mut is_complete = false;
        let mut next = Some(first);
        while let Some(Part { content, is_last, room }) = next {
            let put = upload.put_part(content);
            let target = self.clone();
            sent.push(self.io.request(async move {
                let _room = room;
                target.require_wanted()?;
                put.await.map_err(|error| target.fail(error.into()))
            }));
            is_complete = is_last;
            next = if is_last { None } else { rest.recv().await };
        }
        join_all(sent).await.into_iter().collect::<Result<()>>()?;
        if is_complete { Ok(()) } else { Err(abandoned()) }
    }

    /// Records a failure, and gives the operation's first one.
    fn fail(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Cancelled => error,
            _ => self.failure.get_or_init(|| error.context(format!("cannot write {}", self.location))).clone(),
        }
    }
}

fn abandoned() -> Error {
    Error::new(ErrorKind::Cancelled, "the upload was abandoned")
}
