//! Checkpoints, which the kernel reads through core's Parquet reader.
//!
//! Its own holds a whole row group in memory, which is often the whole checkpoint, and wraps the
//! INT96 bounds that Spark writes for times past the year 2262.

use std::sync::Arc;

use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine::arrow_utils::fix_nested_null_masks;
use delta_kernel::schema::SchemaRef;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::{
    DeltaResult, Engine, EvaluationHandler, FileDataReadResultIterator, FileMeta, JsonHandler, ParquetFooter,
    ParquetHandler, PredicateRef, Snapshot, StorageHandler,
};
use skipping_core::arrow::array::RecordBatch;
use skipping_core::backend::read_parquet;
use skipping_core::{Error, Storage};
use tokio::runtime::Handle;
use url::Url;

use crate::kernel_storage::KernelStorage;
use crate::log::location;
use crate::schema;

#[derive(Clone)]
pub(crate) struct CheckpointEngine {
    pub(crate) inner: Arc<dyn Engine>,
    pub(crate) storage: Storage,
    pub(crate) runtime: Handle,
}

fn for_kernel(error: Error) -> delta_kernel::Error {
    delta_kernel::Error::generic_err(error)
}

impl Engine for CheckpointEngine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.inner.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        let Self { inner, storage, runtime } = self.clone();
        Arc::new(KernelStorage { inner: inner.storage_handler(), storage, runtime })
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.inner.json_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

impl ParquetHandler for CheckpointEngine {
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

/// Writes a checkpoint of a snapshot.
///
/// A table that turns JSON statistics off counts on Spark's default of writing typed ones. The
/// kernel's default is not to, which would drop every statistic.
pub(crate) fn write(snapshot: &Snapshot, engine: &dyn Engine) -> DeltaResult<()> {
    let table = snapshot.table_configuration();
    let mut metadata = serde_json::to_value(table.metadata())?;
    if !snapshot.table_properties().should_write_stats_as_json()
        && snapshot.table_properties().checkpoint_write_stats_as_struct.is_none()
    {
        metadata["configuration"]["delta.checkpoint.writeStatsAsStruct"] = "true".into();
    }
    // The checkpoint's own metadata action is copied from the log, so it stays as it is.
    let table = TableConfiguration::try_new(
        serde_json::from_value(metadata)?,
        table.protocol().clone(),
        snapshot.table_root().clone(),
        snapshot.version(),
    )?;
    Arc::new(Snapshot::try_new(snapshot.log_segment().clone(), table)?).checkpoint(engine, None).map(drop)
}
