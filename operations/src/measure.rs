//! Statistics computed from the rows of files, for ANALYZE and verify.

use std::collections::{BTreeSet, HashMap, HashSet};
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
    // Most files are measured in the same columns.
    let ids_of = |file: &DataFile| columns_of(file).into_iter().map(|(id, _)| id).collect::<BTreeSet<_>>();
    let column_sets: HashSet<_> = files.iter().map(ids_of).collect();
    let fields: HashMap<_, _> = column_sets.iter().map(|ids| (ids, table.schema.project(ids))).collect();
    let with_request = |file| {
        let request = ReadRequest { fields: &fields[&ids_of(file)], with_deleted, ..ReadRequest::default() };
        FilePart::of([file]).map(move |part| (part, request))
    };
    let lanes = resources.pool.threads();
    let owners = files.iter().zip(&totals).flat_map(|owner| FilePart::of([owner.0]).map(move |_| owner));
    let parts = reader.load(lanes, files.iter().flat_map(with_request));
    resources.pool.map(lanes, parts.zip(owners), |(part, (file, total))| {
        let mut collector = Collector::new(&table.schema, columns_of(file));
        let rows = part.read(&mut |batch| {
            resources.progress.advance(batch.num_rows());
            collector.update(&batch)
        })?;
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
