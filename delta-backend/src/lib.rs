//! Data skipping, ANALYZE and OPTIMIZE ZORDER for Delta Lake tables.
//!
//! This crate re-exports lakeskip's API, `arrow` and `object_store`, so it is the only
//! dependency that a program needs. `examples/delta.rs` runs the whole job.
//!
//! ```no_run
//! # async fn run() -> delta_backend::Result<()> {
//! use delta_backend::{OptimizeOptions, ScanOptions};
//!
//! let mut table = delta_backend::open("events").await?;
//! table.optimize(OptimizeOptions::zorder_by(["eventType", "userId"])).await?;
//! let clicks = table.scan(ScanOptions::matching("eventType = 'click'")).await?.into_batches().await?;
//! # Ok(()) }
//! ```

mod actions;
mod adds;
mod backend;
mod commit;
mod configuration;
mod engine;
mod format;
mod interval;
mod log;
mod partition;
mod paths;
mod protocol;
mod schema;
mod snapshots;
mod source;
mod stats;
mod table;
mod translation;
mod user_types;
mod view;

use arrow::array::RecordBatchReader;

pub use operations::api::*;
pub use source::DeltaSource;

/// Opens the newest version of the table in a folder or at `s3://bucket/prefix`.
///
/// For storage options or an older version, use [`Table::open`] with a [`DeltaSource`].
pub async fn open(location: &str) -> Result<Table> {
    Table::open(&DeltaSource::new(Storage::open(location, &Properties::new())?), None).await
}

/// Appends rows to the table at a location, and creates it if there is none.
pub async fn write(
    location: &str,
    rows: impl RecordBatchReader + Send + 'static,
    options: WriteOptions,
) -> Result<Table> {
    let source = DeltaSource::new(Storage::open(location, &Properties::new())?);
    Ok(Table::write(&source, rows, options, Settings::default()).await?.0)
}

/// Runs a task of a Delta table, as [`Task::run`] describes.
pub async fn run_task(task: Task, store: &Storage, settings: Settings) -> Result<Vec<u8>> {
    let open = async |storage, pin: Vec<u8>| {
        DeltaSource::new(storage).load(serde_json::from_slice(&pin).map_err(Error::corrupt)?).await
    };
    task.run(store, settings, open).await
}
