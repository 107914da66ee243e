//! Statistics computed from the rows of files, for ANALYZE and verify.

use std::sync::Mutex;

use skipping_core::backend::{DataFile, FileRequest, TableInfo};
use skipping_core::error::Result;
use skipping_core::schema::ColumnId;
use skipping_core::stats::{Collector, Detail, FileStats};
use table_io::read::{FilePart, ReadRequest, Reader};
use table_io::resources::{Resources, lock};

/// A listing of every statistic, as other engines see it.
pub(crate) fn stored_stats(table: &TableInfo) -> FileRequest {
    FileRequest {
        columns: table.schema.leaves().map(|(id, _)| id).collect(),
        as_stored: true,
        ..FileRequest::default()
    }
}

/// Reads files, and gives the row count and statistics of each.
pub(crate) fn measure(
    reader: &Reader,
    table: &TableInfo,
    resources: &Resources,
    files: &[DataFile],
    columns_of: &(dyn Fn(&DataFile) -> Vec<(ColumnId, Detail)> + Sync),
    with_deleted: bool,
) -> Result<Vec<(u64, FileStats)>> {
    let totals: Vec<_> =
        files.iter().map(|file| Mutex::new((0, Collector::new(&table.schema, columns_of(file))))).collect();
    let parts = files.iter().zip(&totals).flat_map(|(file, total)| FilePart::of([file]).map(move |part| (part, total)));
    resources.pool.map(resources.pool.threads(), parts, |(part, total)| {
        let columns = columns_of(part.file);
        let fields = table.schema.project(&columns.iter().map(|(id, _)| *id).collect());
        let mut collector = Collector::new(&table.schema, columns);
        let rows = reader.read(
            &part,
            ReadRequest { fields: &fields, with_deleted, ..ReadRequest::default() },
            &mut |batch| {
                resources.progress.advance(batch.num_rows());
                collector.update(&batch)
            },
        )?;
        let mut total = lock(total);
        total.0 += rows;
        total.1.merge(collector);
        Ok(())
    })?;
    let finish = |total: Mutex<(u64, Collector)>| {
        let (rows, collector) = total.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner);
        (rows, collector.finish())
    };
    Ok(totals.into_iter().map(finish).collect())
}
