//! The files that a predicate keeps, by metadata alone.

use std::sync::Arc;

use futures::TryStreamExt;
use serde::Serialize;

use crate::backend::{Backend, FileFacts, FileRequest};
use crate::workers::Workers;
use crate::workload::record;
use crate::{DataFile, Filter, Result, TableInfo, Verdict};

/// The files that may hold matching rows.
#[derive(Debug, Clone, Serialize)]
pub struct FilesReport {
    /// The table's live files.
    pub files_total: u64,
    /// How many of them are kept.
    pub files_kept: u64,
    /// Their size.
    pub bytes_kept: u64,
    /// The kept files, oldest first.
    pub files: Vec<FileEntry>,
    /// Whether the files name their columns differently from the table.
    pub has_mapped_columns: bool,
    /// The parts of the predicate that we do not know, and which skipped nothing.
    pub unknown: Vec<String>,
}

/// One kept file.
#[derive(Debug, Clone, Serialize)]
pub struct FileEntry {
    /// An absolute path or a URL.
    pub path: String,
    /// Its rows, deleted ones included, if the metadata says.
    pub rows: Option<u64>,
    /// Its size.
    pub bytes: u64,
    /// Whether some of its rows are deleted.
    pub has_deletes: bool,
}

/// Visits the files that the backend lists, and gives the number that it passed over.
pub(super) fn each_file(
    table: &dyn Backend,
    workers: &Workers,
    request: FileRequest,
    mut visit: impl FnMut(DataFile),
) -> Result<u64> {
    let (mut listings, mut skipped) = (table.files(FileRequest { threads: workers.threads(), ..request }), 0);
    while let Some(listing) = workers.wait(listings.try_next())? {
        workers.check()?;
        skipped += listing.skipped_files;
        listing.files.into_iter().for_each(&mut visit);
    }
    Ok(skipped)
}

pub(super) fn bind(table: &TableInfo, predicate: Option<&str>) -> Result<Option<Arc<Filter>>> {
    predicate.map(|text| Ok(Arc::new(Filter::parse(text, &table.schema)?))).transpose()
}

/// A listing with just the statistics that a filter can use.
pub(super) fn request_for(table: &TableInfo, filter: Option<&Arc<Filter>>) -> FileRequest {
    let columns =
        filter.iter().flat_map(|filter| filter.columns()).copied().filter(|&column| table.selection.skips_on(column));
    FileRequest { columns: columns.collect(), filter: filter.cloned(), ..FileRequest::default() }
}

pub(super) fn judge(table: &TableInfo, filter: Option<&Filter>, file: &DataFile) -> Verdict {
    match filter {
        Some(_) if file.rows == Some(0) => Verdict::None,
        Some(filter) => filter.judge(&FileFacts::of_file(table, file)),
        None => Verdict::All,
    }
}

pub(super) fn sort_oldest_first(files: &mut [DataFile]) {
    files.sort_by(|a, b| (a.added, &a.location).cmp(&(b.added, &b.location)));
}

/// The files that may match, oldest first, and the number of all files.
pub(super) fn matching_files(
    table: &dyn Backend,
    workers: &Workers,
    filter: Option<&Arc<Filter>>,
) -> Result<(Vec<DataFile>, u64)> {
    let (mut kept, mut listed) = (Vec::new(), 0);
    let skipped = each_file(table, workers, request_for(table.info(), filter), |file| {
        listed += 1;
        if judge(table.info(), filter.map(Arc::as_ref), &file) != Verdict::None {
            kept.push(file);
        }
    })?;
    sort_oldest_first(&mut kept);
    Ok((kept, listed + skipped))
}

pub(super) fn bytes_of(files: &[DataFile]) -> u64 {
    files.iter().map(|file| file.bytes).sum()
}

/// The rows of these files, where all of them say.
pub(super) fn total_rows<'a>(files: impl IntoIterator<Item = &'a DataFile>) -> Option<u64> {
    files.into_iter().map(|file| file.rows).sum()
}

pub(crate) fn files(table: &dyn Backend, workers: &Workers, predicate: Option<&str>) -> Result<FilesReport> {
    let filter = bind(table.info(), predicate)?;
    let (kept, files_total) = matching_files(table, workers, filter.as_ref())?;
    if let Some(filter) = &filter {
        // Kept files only bound the share of matching rows, and say nothing of it where none was skipped.
        let share = kept.len() as f64 / files_total as f64;
        record::note(table.info(), workers, filter, Some(share).filter(|&share| share < 1.0));
    }
    let entry = |file: DataFile| FileEntry {
        has_deletes: file.has_deletes(),
        path: file.location,
        rows: file.rows,
        bytes: file.bytes,
    };
    Ok(FilesReport {
        files_total,
        files_kept: kept.len() as u64,
        bytes_kept: bytes_of(&kept),
        files: kept.into_iter().map(entry).collect(),
        has_mapped_columns: table.info().has_mapped_columns,
        unknown: filter.map(|filter| filter.unknown_parts()).unwrap_or_default(),
    })
}
