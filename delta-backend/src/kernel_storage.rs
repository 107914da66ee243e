//! The kernel's access to plain files, such as deletion vectors and `_last_checkpoint`.
//!
//! Off local disk its own reads leave a URL's escapes in the key, and so miss every file of a table
//! whose path has a space or an accent.

use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::{DeltaResult, FileMeta, FileSlice, StorageHandler};
use skipping_core::Storage;
use skipping_core::object_store::{GetOptions, GetRange};
use tokio::runtime::Handle;
use url::Url;

use crate::log::location;

pub(crate) struct KernelStorage {
    pub(crate) inner: Arc<dyn StorageHandler>,
    pub(crate) storage: Storage,
    pub(crate) runtime: Handle,
}

impl StorageHandler for KernelStorage {
    fn read_files(&self, files: Vec<FileSlice>) -> DeltaResult<Box<dyn Iterator<Item = DeltaResult<Bytes>>>> {
        let (storage, runtime) = (self.storage.clone(), self.runtime.clone());
        Ok(Box::new(files.into_iter().map(move |(url, range)| {
            let path = storage.path(&location(&storage, url.as_str())).map_err(delta_kernel::Error::generic_err)?;
            let options = GetOptions { range: range.map(GetRange::Bounded), ..GetOptions::default() };
            Ok(runtime.block_on(async { storage.store().get_opts(&path, options).await?.bytes().await })?)
        })))
    }

    fn list_from(&self, path: &Url) -> DeltaResult<Box<dyn Iterator<Item = DeltaResult<FileMeta>>>> {
        self.inner.list_from(path)
    }

    fn copy_atomic(&self, source: &Url, target: &Url) -> DeltaResult<()> {
        self.inner.copy_atomic(source, target)
    }

    fn put(&self, path: &Url, data: Bytes, overwrite: bool) -> DeltaResult<()> {
        self.inner.put(path, data, overwrite)
    }

    fn head(&self, path: &Url) -> DeltaResult<FileMeta> {
        self.inner.head(path)
    }

    fn delete(&self, path: &Url) -> DeltaResult<()> {
        self.inner.delete(path)
    }
}
