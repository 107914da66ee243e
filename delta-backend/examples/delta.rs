//! The whole job on a new Delta table: `cargo run --example delta -- FOLDER`.

use std::sync::Arc;

use delta_backend::arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
use delta_backend::{AnalyzeOptions, OptimizeOptions, PropertyChange, Result, ScanOptions, WriteOptions};

#[tokio::main]
async fn main() -> Result<()> {
    let folder = std::env::args().nth(1).unwrap_or_else(|| "delta-example".into());
    let column =
        |step: i64| Arc::new(Int64Array::from_iter_values((0..40_000).map(|row| row * step % 1009))) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("userId", column(31)), ("itemId", column(577)), ("price", column(7))])?;
    let rows = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
    delta_backend::write(&folder, rows, WriteOptions::default().with_max_rows_per_file(2500)).await?;

    let mut table = delta_backend::open(&folder).await?;
    table.alter(PropertyChange::set([("delta.dataSkippingStatsColumns", "userId, itemId")])).await?;
    table.analyze(AnalyzeOptions::default()).await?;
    let before = table.files(Some("userId = 42")).await?;
    table.optimize(OptimizeOptions::zorder_by(["userId", "itemId"]).with_max_rows_per_file(2500)).await?;
    let after = table.files(Some("userId = 42")).await?;

    let rows = table.count(ScanOptions::matching("userId = 42")).await?;
    println!(
        "{rows} rows: in {} of {} files before, {} of {} after",
        before.files_kept, before.files_total, after.files_kept, after.files_total
    );
    Ok(())
}
