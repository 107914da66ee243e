//! The kernel's engine, with its reads going through core.
//!
//! Its own Parquet reader holds a whole row group in memory, which is often the whole checkpoint, and
//! wraps the INT96 bounds that Spark writes for times past the year 2262. Off local disk its reads of
//! plain files, such as deletion vectors, leave a URL's escapes in the key, and so miss every file of a
//! table whose path has a space or an accent.

use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine::arrow_utils::fix_nested_null_masks;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    DeltaResult, Engine, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSlice, JsonHandler,
    ParquetFooter, ParquetHandler, PredicateRef, StorageHandler,
};
use skipping_core::arrow::array::RecordBatch;
use skipping_core::backend::read_parquet;
use skipping_core::object_store::{GetOptions, GetRange};
use skipping_core::{Error, Storage};
use tokio::runtime::Handle;
use url::Url;

use crate::log::location;
use crate::schema;

#[derive(Clone)]
pub(crate) struct StoreEngine {
    pub(crate) inner: Arc<dyn Engine>,
    pub(crate) storage: Storage,
    pub(crate) runtime: Handle,
}

fn for_kernel(error: Error) -> delta_kernel::Error {
    delta_kernel::Error::generic_err(error)
}

impl Engine for StoreEngine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.inner.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        Arc::new(self.clone())
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.inner.json_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

impl ParquetHandler for StoreEngine {
    /// The predicate is only a hint, and is not used.
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _: Option<PredicateRef>,
    ) -> DeltaResult<FileDataReadResultIterator> {
        let files = files.iter().map(|file| (location(&self.storage, file.location.as_str()), file.size)).collect();
        let batches =
            read_parquet(&self.storage, &self.runtime, files, schema::fields(&schema, false).map_err(for_kernel)?);
        // The kernel looks at a member without looking at the struct around it, so it needs the struct's nulls there too.
        let convert =
            |batch: RecordBatch| Box::new(ArrowEngineData::new(fix_nested_null_masks(batch.into()).into())) as _;
        Ok(Box::new(batches.map(move |batch| batch.map(convert).map_err(for_kernel))))
    }

    fn write_parquet_file(&self, url: Url, actions: FileDataReadResultIterator) -> DeltaResult<()> {
        let written = location(&self.storage, url.as_str());
        self.inner.parquet_handler().write_parquet_file(url, actions)?;
        self.runtime.block_on(self.storage.sync(&written)).map_err(for_kernel)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> DeltaResult<ParquetFooter> {
        self.inner.parquet_handler().read_parquet_footer(file)
    }
}

impl StorageHandler for StoreEngine {
    fn read_files(&self, files: Vec<FileSlice>) -> DeltaResult<Box<dyn Iterator<Item = DeltaResult<Bytes>>>> {
        let (storage, runtime) = (self.storage.clone(), self.runtime.clone());
        Ok(Box::new(files.into_iter().map(move |(url, range)| {
            let path = storage.path(&location(&storage, url.as_str())).map_err(for_kernel)?;
            let options = GetOptions { range: range.map(GetRange::Bounded), ..GetOptions::default() };
            Ok(runtime.block_on(async { storage.store().get_opts(&path, options).await?.bytes().await })?)
        })))
    }

    fn list_from(&self, path: &Url) -> DeltaResult<Box<dyn Iterator<Item = DeltaResult<FileMeta>>>> {
        self.inner.storage_handler().list_from(path)
    }

    fn copy_atomic(&self, source: &Url, target: &Url) -> DeltaResult<()> {
        self.inner.storage_handler().copy_atomic(source, target)
    }

    fn put(&self, path: &Url, data: Bytes, overwrite: bool) -> DeltaResult<()> {
        self.inner.storage_handler().put(path, data, overwrite)
    }

    fn head(&self, path: &Url) -> DeltaResult<FileMeta> {
        self.inner.storage_handler().head(path)
    }

    fn delete(&self, path: &Url) -> DeltaResult<()> {
        self.inner.storage_handler().delete(path)
    }
}
