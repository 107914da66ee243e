//! The newest part of a log, fetched in two round trips: its listing, and then all its small files at once.
//!
//! Left to itself, the kernel asks for one thing after another, and for each commit again whenever files are listed.
//! It is therefore given a store that answers from a [`LogView`] where it can.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{Either, select};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use skipping_core::error::{Error, Result};
use table_io::resources::METADATA_REQUESTS;
use table_io::storage::Storage;

const LAST_CHECKPOINT: &str = "_last_checkpoint";

/// The most that is kept of one file, and of all.
const MAX_FILE_BYTES: u64 = 2 << 20;
const MAX_BYTES: u64 = 8 << 20;

pub(crate) struct LogView {
    folder: Path,
    /// The pointer to the last checkpoint, if the listing went by it. Without it, the kernel looks for one by itself.
    pointer: Option<Bytes>,
    /// The listing has every file from this version on.
    first_version: u64,
    /// In the order of their names.
    files: Vec<ObjectMeta>,
    contents: HashMap<Path, Bytes>,
}

impl LogView {
    /// Lists the log from its last checkpoint on.
    pub(crate) async fn list(storage: &Storage) -> Result<Self> {
        let location = storage.child(&format!("_delta_log/{LAST_CHECKPOINT}"));
        let from_pointer = async {
            let pointer = storage.read_if_present(&location).await?;
            let version =
                pointer.as_ref().and_then(|pointer| serde_json::from_slice::<serde_json::Value>(pointer).ok());
            match version.and_then(|pointer| pointer["version"].as_u64()) {
                Some(version) => Ok(Some(Self { pointer, ..Self::list_from(storage, version).await? })),
                None => Ok::<_, Error>(None),
            }
        };
        let whole = Self::list_from(storage, 0);
        if storage.lacks_folder(&storage.child("_delta_log")) {
            return whole.await;
        }
        if storage.is_local() {
            return match from_pointer.await? {
                Some(view) => Ok(view),
                None => whole.await,
            };
        }
        // A short log is listed whole by the time that the pointer arrives, and a long one is not waited for.
        match select(std::pin::pin!(from_pointer), std::pin::pin!(whole)).await {
            Either::Left((Ok(Some(view)), _)) => Ok(view),
            Either::Left((_, whole)) => whole.await,
            Either::Right((whole, _)) => whole,
        }
    }

    pub(crate) async fn list_from(storage: &Storage, first_version: u64) -> Result<Self> {
        let folder = storage.path(&storage.child("_delta_log"))?;
        let mut files = Vec::new();
        if !storage.lacks_folder(&storage.child("_delta_log")) {
            let start = folder.clone().join(format!("{first_version:020}"));
            let listing = storage.store().list_with_offset(Some(&folder), &start);
            files = listing.try_collect().await?;
        }
        // Sidecars and staged commits are in folders of their own.
        files.retain(|file: &ObjectMeta| file.location.parts().count() == folder.parts().count() + 1);
        files.retain(|file| version_of(file).is_some());
        files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        Ok(Self { folder, pointer: None, first_version, files, contents: HashMap::new() })
    }

    /// Whether there is no log at all.
    pub(crate) fn is_empty(&self) -> bool {
        self.first_version == 0 && self.files.is_empty()
    }

    pub(crate) fn newest_version(&self) -> Option<u64> {
        self.files.last().and_then(version_of)
    }

    /// Whether the files from a version on that an earlier view had are still the very same. They are not if the table
    /// was dropped and made again, or if a damaged one was restored.
    pub(crate) fn continues(&self, earlier: &Self, first_version: u64) -> bool {
        let mut relied_on = earlier.files.iter().filter(|file| version_of(file) >= Some(first_version));
        earlier.first_version <= first_version && relied_on.all(|file| self.find(&file.location) == Some(file))
    }

    fn find(&self, path: &Path) -> Option<&ObjectMeta> {
        self.files.binary_search_by(|file| file.location.cmp(path)).ok().map(|place| &self.files[place])
    }

    /// Fetches the last checkpoint and the files after it, as far as they are small and `earlier` lacks them.
    pub(crate) async fn with_contents(mut self, storage: &Storage, earlier: Option<&Self>) -> Result<Self> {
        let name = |file: &ObjectMeta| file.location.filename().unwrap_or_default().to_owned();
        let checkpoint = self.files.iter().rfind(|file| name(file).contains(".checkpoint.")).and_then(version_of);
        let checksum = self.files.iter().rfind(|file| name(file).ends_with(".crc")).and_then(version_of);
        let is_read = |file: &&ObjectMeta| match name(file) {
            name if name.contains(".checkpoint.") => version_of(file) == checkpoint,
            name if name.ends_with(".crc") => version_of(file) == checksum && checksum >= checkpoint,
            _ => version_of(file) > checkpoint,
        };
        let mut room = MAX_BYTES;
        let mut wanted = Vec::new();
        for file in self.files.iter().rev().filter(is_read).filter(|file| file.size <= MAX_FILE_BYTES) {
            let Some(left) = room.checked_sub(file.size) else { break };
            room = left;
            let same = earlier.filter(|earlier| earlier.find(&file.location) == Some(file));
            match same.and_then(|earlier| earlier.contents.get(&file.location)) {
                Some(content) => drop(self.contents.insert(file.location.clone(), content.clone())),
                None => wanted.push(file.clone()),
            }
        }
        let fetch = |file: ObjectMeta| async move {
            let content = storage.read_if_present(&storage.child(&format!("_delta_log/{}", name(&file)))).await?;
            // One that has gone or changed since the listing is the kernel's to find out about.
            Ok::<_, Error>(content.filter(|content| content.len() as u64 == file.size).map(|own| (file.location, own)))
        };
        let fetched: Vec<_> = stream::iter(wanted).map(fetch).buffer_unordered(METADATA_REQUESTS).try_collect().await?;
        self.contents.extend(fetched.into_iter().flatten());
        Ok(self)
    }
}

fn version_of(file: &ObjectMeta) -> Option<u64> {
    file.location.filename()?.split_at_checked(20)?.0.parse().ok()
}

/// A store in which the log is as a view shows it.
pub(crate) struct ViewedStore {
    pub(crate) store: Arc<dyn ObjectStore>,
    pub(crate) view: Arc<LogView>,
}

impl fmt::Debug for ViewedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.store, f)
    }
}

impl fmt::Display for ViewedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.store, f)
    }
}

fn answer(meta: ObjectMeta, content: &Bytes, options: &GetOptions) -> object_store::Result<GetResult> {
    let range = options.range.as_ref().map_or(Ok(0..meta.size), |range| range.as_range(meta.size));
    let range = range.map_err(|error| object_store::Error::Generic { store: "log", source: error.into() })?;
    let content = content.slice(range.start as usize..range.end as usize);
    let payload = GetResultPayload::Stream(stream::iter([Ok(content)]).boxed());
    Ok(GetResult { payload, meta, range, attributes: Default::default() })
}

#[async_trait]
impl ObjectStore for ViewedStore {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        let view = &self.view;
        if *path == view.folder.clone().join(LAST_CHECKPOINT) {
            let absent =
                || object_store::Error::NotFound { path: path.to_string(), source: "it was not listed".into() };
            let pointer = view.pointer.as_ref().ok_or_else(absent)?;
            let size = pointer.len() as u64;
            let meta = ObjectMeta {
                location: path.clone(),
                last_modified: Default::default(),
                size,
                e_tag: None,
                version: None,
            };
            return answer(meta, pointer, &options);
        }
        match view.find(path).zip(view.contents.get(path)) {
            Some((meta, content)) => answer(meta.clone(), content, &options),
            None => self.store.get_opts(path, options).await,
        }
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        let view = &self.view;
        let first_name = format!("{:020}", view.first_version);
        let is_covered = offset.filename().is_some_and(|name| name.len() >= 20 && *name >= *first_name);
        if prefix != Some(&view.folder) || !is_covered {
            return self.store.list_with_offset(prefix, offset);
        }
        let later: Vec<_> = view.files.iter().filter(|file| file.location > *offset).cloned().map(Ok).collect();
        stream::iter(later).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> object_store::Result<PutResult> {
        self.store.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        self.store.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        self.store.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> object_store::Result<()> {
        self.store.copy_opts(from, to, options).await
    }
}
