//! The kernel's engine, with its reads going through core.
//!
//! Its own Parquet reader holds a whole row group in memory, which is often the whole checkpoint, and wraps the INT96
//! bounds that Spark writes for times past the year 2262. It also turns a table's path into a URL and back, which
//! misreads spaces, `%` and `\`. So the kernel never sees that path: to it, every table is at [`TABLE_URL`].

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use bytes::Bytes;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine::arrow_utils::fix_nested_null_masks;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    DeltaResult, DeltaResultIterator, Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta,
    FileSize, FileSlice, FilteredEngineData, JsonHandler, ParquetFooter, ParquetHandler, PredicateRef, StorageHandler,
};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use object_store::prefix::PrefixStore;
use object_store::{GetOptions, GetRange};
use skipping_core::error::{Error, Result};
use table_io::read::read_parquet;
use table_io::resources::IoBridge;
use table_io::storage::Storage;
use tokio::runtime::Handle;
use url::Url;

use crate::{paths, schema, translation, user_types};

pub(crate) const TABLE_URL: &str = "memory:///";

#[derive(Clone)]
pub(crate) struct StoreEngine {
    inner: Arc<dyn Engine>,
    storage: Storage,
    io: IoBridge,
    /// Checkpoints of this version and later are hidden, and then so is the pointer to the last one.
    hidden_from: Option<u64>,
}

impl StoreEngine {
    pub(crate) fn new(storage: Storage, runtime: Handle) -> Result<Self> {
        let folder = Arc::new(PrefixStore::new(storage.store().clone(), storage.path(storage.root())?));
        let url = Url::parse(TABLE_URL).map_err(Error::internal)?;
        let _inside = runtime.enter();
        let inner = default_logstore(folder.clone(), folder, &url, &StorageConfig::default()).engine(None);
        Ok(Self { inner, storage, io: IoBridge::to(runtime.clone()), hidden_from: None })
    }

    pub(crate) fn hiding_checkpoints_from(&self, version: u64) -> Self {
        Self { hidden_from: Some(version), ..self.clone() }
    }

    /// Where a URL of the kernel's points.
    pub(crate) fn location(&self, url: &Url) -> String {
        paths::location(&self.storage, url.as_str().strip_prefix(TABLE_URL).unwrap_or(url.as_str()))
    }

    fn read_file(&self, (url, range): FileSlice) -> DeltaResult<Bytes> {
        let hidden = || Err(delta_kernel::Error::file_not_found(&url));
        if self.hidden_from.is_some() && url.path().ends_with("/_last_checkpoint") {
            return hidden();
        }
        let path = self.storage.path(&self.location(&url)).map_err(for_kernel)?;
        let options = GetOptions { range: range.map(GetRange::Bounded), ..GetOptions::default() };
        let bytes = self.io.wait(async { self.storage.store().get_opts(&path, options).await?.bytes().await })?;
        // A version's checksum repeats the schema. Without it, the kernel takes the schema from the actions.
        if url.path().ends_with(".crc") && user_types::may_be_in(&String::from_utf8_lossy(&bytes)) {
            return hidden();
        }
        Ok(bytes)
    }
}

/// The version of a file in the log that is a checkpoint, or a part of one.
pub(crate) fn checkpoint_version(file: &FileMeta) -> Option<u64> {
    let name = file.location.path().strip_prefix("/_delta_log/")?;
    name.split_once(".checkpoint.")?.0.parse().ok()
}

fn translated(
    batches: FileDataReadResultIterator,
    translate: fn(RecordBatch) -> Result<RecordBatch, ArrowError>,
) -> FileDataReadResultIterator {
    Box::new(batches.map(move |data| {
        let batch = ArrowEngineData::try_from_engine_data(data?)?.record_batch().clone();
        Ok(Box::new(ArrowEngineData::new(translate(batch)?)) as _)
    }))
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
        Arc::new(self.clone())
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
        let files = files.iter().map(|file| (self.location(&file.location), file.size)).collect();
        let batches = read_parquet(&self.storage, &self.io, files, schema::fields(&schema, false).map_err(for_kernel)?);
        // The kernel looks at a member without looking at the struct around it, so it needs the struct's nulls there too.
        let convert =
            |batch: RecordBatch| Box::new(ArrowEngineData::new(fix_nested_null_masks(batch.into()).into())) as _;
        let batches = batches.map(move |batch| batch.map(convert).map_err(for_kernel));
        Ok(translated(Box::new(batches), translation::for_kernel))
    }

    fn write_parquet_file(&self, url: Url, actions: FileDataReadResultIterator) -> DeltaResult<()> {
        let written = self.location(&url);
        self.inner.parquet_handler().write_parquet_file(url, translated(actions, translation::for_checkpoint))?;
        self.io.wait(self.storage.sync(&written)).map_err(for_kernel)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> DeltaResult<ParquetFooter> {
        let mut file = file.clone();
        // Only a sidecar can be named by a URL of its own, and the protocol keeps all of them in this folder.
        if !file.location.as_str().starts_with(TABLE_URL) {
            let name = file.location.path().rsplit('/').next().unwrap_or_default();
            file.location = Url::parse(&format!("{TABLE_URL}_delta_log/_sidecars/{name}"))?;
        }
        self.inner.parquet_handler().read_parquet_footer(&file)
    }
}

impl JsonHandler for StoreEngine {
    fn parse_json(&self, texts: Box<dyn EngineData>, schema: SchemaRef) -> DeltaResult<Box<dyn EngineData>> {
        self.inner.json_handler().parse_json(texts, schema)
    }

    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> DeltaResult<FileDataReadResultIterator> {
        Ok(translated(self.inner.json_handler().read_json_files(files, schema, predicate)?, translation::for_kernel))
    }

    fn write_json_file(
        &self,
        path: &Url,
        data: DeltaResultIterator<'_, FilteredEngineData>,
        overwrite: bool,
    ) -> DeltaResult<FileSize> {
        self.inner.json_handler().write_json_file(path, data, overwrite)
    }
}

impl StorageHandler for StoreEngine {
    fn read_files(&self, files: Vec<FileSlice>) -> DeltaResult<Box<dyn Iterator<Item = DeltaResult<Bytes>>>> {
        let engine = self.clone();
        Ok(Box::new(files.into_iter().map(move |file| engine.read_file(file))))
    }

    fn list_from(&self, path: &Url) -> DeltaResult<Box<dyn Iterator<Item = DeltaResult<FileMeta>>>> {
        let hidden_from = self.hidden_from;
        let is_hidden =
            move |file: &FileMeta| checkpoint_version(file).zip(hidden_from).is_some_and(|(own, from)| own >= from);
        let files =
            self.inner.storage_handler().list_from(path)?.filter(move |file| !file.as_ref().is_ok_and(is_hidden));
        if !self.storage.is_local() {
            return Ok(Box::new(files));
        }
        // A disk lists in no order, and the kernel cannot tell from the URL that it is one.
        let mut files = files.collect::<DeltaResult<Vec<_>>>()?;
        files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        Ok(Box::new(files.into_iter().map(Ok)))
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
