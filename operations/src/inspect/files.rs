//! The files that a predicate keeps, as a report. No data is read.

use serde::Serialize;
use skipping_core::backend::DataFile;
use skipping_core::error::Result;
use skipping_core::predicate::Predicate;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::listing::{bind, bytes_of, matching_files};
use crate::workload::record::{self, Reading};

/// The files that may hold matching rows.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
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
#[non_exhaustive]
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

pub(crate) fn files(table: &DynBackend, resources: &Resources, predicate: Option<&Predicate>) -> Result<FilesReport> {
    let filter = bind(table.info(), predicate)?;
    let (kept, files_total) = matching_files(table, resources, filter.as_ref())?;
    if let Some(filter) = &filter {
        // Kept files only bound the share of matching rows, and say nothing of it where none was skipped.
        let share = kept.len() as f64 / files_total as f64;
        let selectivity = Some(share).filter(|&share| share < 1.0);
        record::note(table, resources, Reading { filter: Some(filter), selectivity, has_limit: false, files_total });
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
