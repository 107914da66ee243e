//! The files that a predicate keeps, by metadata alone.

use std::sync::Arc;

use futures::TryStreamExt;
use skipping_core::backend::{DataFile, FileFacts, FileRequest, TableInfo};
use skipping_core::error::Result;
use skipping_core::predicate::{Facts, Filter, Predicate, ValueRange, Verdict};
use skipping_core::schema::ColumnId;
use table_io::resources::Resources;
use table_io::source::DynBackend;

/// Visits the files that the backend lists, and gives the number that it passed over.
pub(crate) fn each_file(
    table: &DynBackend,
    resources: &Resources,
    request: FileRequest,
    mut visit: impl FnMut(DataFile),
) -> Result<u64> {
    let mut listings = table.files(FileRequest { threads: resources.pool.threads(), ..request });
    let mut skipped = 0;
    while let Some(listing) = resources.io.wait(listings.try_next())? {
        resources.stop.check()?;
        skipped += listing.skipped_files;
        listing.files.into_iter().for_each(&mut visit);
    }
    Ok(skipped)
}

pub(crate) fn bind(table: &TableInfo, predicate: Option<&Predicate>) -> Result<Option<Arc<Filter>>> {
    predicate.map(|predicate| predicate.bind(&table.schema).map(Arc::new)).transpose()
}

/// A listing with just the statistics that a filter can use.
pub(crate) fn request_for(table: &TableInfo, filter: Option<&Arc<Filter>>) -> FileRequest {
    let columns =
        filter.iter().flat_map(|filter| filter.columns()).copied().filter(|&column| table.selection.skips_on(column));
    FileRequest { columns: columns.collect(), filter: filter.cloned(), ..FileRequest::default() }
}

pub(crate) fn judge(table: &TableInfo, filter: Option<&Filter>, file: &DataFile) -> Verdict {
    match filter {
        Some(_) if file.rows == Some(0) => Verdict::None,
        Some(filter) => filter.judge(&FileFacts::of_file(table, file)),
        None => Verdict::All,
    }
}

pub(crate) fn sort_oldest_first(files: &mut [DataFile]) {
    files.sort_by(|a, b| (a.added, &a.location).cmp(&(b.added, &b.location)));
}

/// The files that may match, oldest first, and the number of all files.
pub(crate) fn matching_files(
    table: &DynBackend,
    resources: &Resources,
    filter: Option<&Arc<Filter>>,
) -> Result<(Vec<DataFile>, u64)> {
    let mut kept = Vec::new();
    let mut listed = 0;
    let skipped = each_file(table, resources, request_for(table.info(), filter), |file| {
        listed += 1;
        if judge(table.info(), filter.map(Arc::as_ref), &file) != Verdict::None {
            kept.push(file);
        }
    })?;
    sort_oldest_first(&mut kept);
    Ok((kept, listed + skipped))
}

/// The values that a column may have in any of these files.
pub(crate) fn range_in<'a>(
    table: &TableInfo,
    files: impl IntoIterator<Item = &'a DataFile>,
    column: ColumnId,
) -> ValueRange {
    let ranges = files.into_iter().map(|file| FileFacts::of_file(table, file).range(column));
    ranges.fold(ValueRange::NOTHING, ValueRange::widened)
}

pub(crate) fn bytes_of(files: &[DataFile]) -> u64 {
    files.iter().map(|file| file.bytes).sum()
}

/// The rows of these files, where all of them say.
pub(crate) fn total_rows<'a>(files: impl IntoIterator<Item = &'a DataFile>) -> Option<u64> {
    files.into_iter().map(|file| file.rows).sum()
}
