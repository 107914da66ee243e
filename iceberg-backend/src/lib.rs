//! Data skipping, ANALYZE and OPTIMIZE ZORDER for Apache Iceberg tables.
//!
//! This crate re-exports lakeskip's API, `arrow` and `object_store`, so it is the only
//! dependency that a program needs. `examples/iceberg.rs` runs the whole job.
//!
//! ```no_run
//! # async fn run() -> iceberg_backend::Result<()> {
//! use iceberg_backend::{OptimizeOptions, ScanOptions};
//!
//! let mut table = iceberg_backend::open("events").await?;
//! table.optimize(OptimizeOptions::zorder_by(["eventType", "userId"])).await?;
//! let clicks = table.scan(ScanOptions::matching("eventType = 'click'")).await?.into_batches().await?;
//! # Ok(()) }
//! ```

mod avro;
mod backend;
mod bounds;
mod catalog;
mod commit;
mod configuration;
mod create;
mod deletes;
mod entry_stats;
mod format;
mod locations;
mod manifest;
mod merge;
mod metadata;
mod metrics;
mod partition;
mod schema;
mod sort_order;
mod source;
mod state;
mod summary;
mod table;

use std::sync::Arc;

use arrow::array::RecordBatchReader;

pub use catalog::CatalogOptions;
pub use operations::api::*;
pub use source::IcebergSource;

/// Opens the newest version of the table in a folder or at `s3://bucket/prefix`, or the version in
/// a `.metadata.json` file.
///
/// For catalogs, storage options or an older snapshot, use [`Table::open`] with an [`IcebergSource`].
pub async fn open(location: &str) -> Result<Table> {
    Table::open(&IcebergSource::new(Storage::open(location, &Properties::new())?), None).await
}

/// Appends rows to the folder table at a location, and creates it if there is none.
pub async fn write(
    location: &str,
    rows: impl RecordBatchReader + Send + 'static,
    options: WriteOptions,
) -> Result<Table> {
    let source = IcebergSource::new(Storage::open(location, &Properties::new())?);
    Ok(Table::write(&source, rows, options, Settings::default()).await?.0)
}

/// Runs a task of an Iceberg table, as [`Task::run`] describes.
pub async fn run_task(task: Task, store: &Storage, settings: Settings) -> Result<Vec<u8>> {
    let open = async |storage, pin: Vec<u8>| Ok(Some(Arc::new(table::IcebergTable::from_pin(storage, &pin)?) as _));
    task.run(store, settings, open).await
}
