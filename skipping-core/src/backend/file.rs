//! Data files as core sees them. Whatever only a format needs stays in its backend, which finds a
//! file's entry again by [`DataFile::key`] when it commits.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::partition::Partition;
use crate::schema::{ColumnId, Field};
use crate::stats::FileStats;

/// A live data file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DataFile {
    /// The file's path exactly as the table's metadata records it.
    pub key: String,
    /// Where the file is: an absolute path or a URL.
    pub location: String,
    /// The file's format, where it is not Parquet.
    pub foreign_format: Option<String>,
    /// The size in bytes.
    pub bytes: u64,
    /// The rows, deleted ones included, if the metadata says.
    pub rows: Option<u64>,
    /// The partition that it belongs to.
    pub partition: Partition,
    /// The statistics that the listing asked for.
    pub stats: FileStats,
    /// The deletes that apply to it.
    pub deletes: Deletes,
    /// Larger for files that were added later.
    pub added: i64,
    /// The identity of its rows, where the table tracks that.
    pub lineage: Lineage,
    /// Whether another engine has reserved the file's layout, so that OPTIMIZE must leave it.
    pub reserved: bool,
}

impl DataFile {
    /// Whether the file alone would show rows that the table no longer has.
    pub fn has_deletes(&self) -> bool {
        !self.deletes.positions.is_empty() || !self.deletes.equality.is_empty()
    }

    /// The rows after deletes, if the metadata tells exactly.
    pub fn live_rows(&self) -> Option<u64> {
        let deleted = if self.deletes.positions.is_empty() { 0 } else { self.deletes.position_count? };
        if self.deletes.equality.is_empty() { self.rows?.checked_sub(deleted) } else { None }
    }
}

/// The row deletes of one data file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Deletes {
    /// The backend's descriptions of deletion vectors and position delete files, sorted. Equal
    /// descriptions delete the same rows.
    pub positions: Vec<String>,
    /// How many rows those delete, if the metadata tells exactly.
    pub position_count: Option<u64>,
    /// Files of values whose rows are deleted.
    pub equality: Vec<EqualityDeletes>,
}

/// The equality deletes of one series that apply to a data file: always its newest ones.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EqualityDeletes {
    /// Shared by all the data files that it may apply to, so that their number and its length do not multiply.
    pub series: Arc<EqualitySeries>,
    /// How many files apply, from the front of the series. At least one.
    pub count: usize,
}

impl EqualityDeletes {
    /// The files that apply, newest first.
    pub fn files(&self) -> &[EqualityDelete] {
        &self.series.files[..self.count]
    }
}

/// The equality delete files of one partition, or of the whole table, that compare the same fields.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct EqualitySeries {
    /// The fields compared. The table's current schema may no longer have them.
    pub fields: Vec<Field>,
    /// Newest first.
    pub files: Vec<EqualityDelete>,
}

/// A file that deletes every row that equals one of its own on some fields.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EqualityDelete {
    /// Where the file is.
    pub location: String,
    /// Its size in bytes.
    pub bytes: u64,
}

/// A top-level column of a data file.
#[derive(Debug, Clone, Copy)]
pub struct StoredColumn<'a> {
    /// Its name in the file.
    pub name: &'a str,
    /// Its Parquet field id.
    pub id: Option<i32>,
    /// How many columns come before it.
    pub position: usize,
}

/// What a row's id and version are where its file does not store them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// The id of the file's first row; the others count up from it.
    pub first_row_id: Option<i64>,
    /// The version that last changed the rows.
    pub version: Option<i64>,
}

/// A data file that is written but not yet committed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewFile {
    /// Where the file is, as the table's [`Placement`](super::Placement) gave it.
    pub location: String,
    /// The size in bytes.
    pub bytes: u64,
    /// The rows.
    pub rows: u64,
    /// The partition of all its rows.
    pub partition: Partition,
    /// The statistics of the selected columns.
    pub stats: FileStats,
    /// The stored bytes of the selected columns.
    pub column_bytes: Vec<(ColumnId, u64)>,
    /// Where each row group begins.
    pub split_offsets: Vec<i64>,
    /// Shared by the files that were clustered together.
    pub cube: Option<String>,
    /// The id of the table's sort order, if the rows follow it.
    pub sort_order: Option<i32>,
}
