//! The seam between core and a table format. Only backends need this module.

mod file;
mod file_settings;
mod info;
mod partition;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::predicate::{Filter, ValueRange, Verdict};
use crate::properties::Properties;
use crate::schema::ColumnId;
use crate::stats::FileStats;
pub use file::{DataFile, Deletes, EqualityDelete, EqualityDeletes, EqualitySeries, Lineage, NewFile, StoredColumn};
pub use file_settings::{Codec, ColumnSettings, ParquetSettings, Placement, SortField, SortOrder};
pub use info::TableInfo;
pub use partition::{FileFacts, Partition, PartitionField, Transform};
pub use roaring::RoaringTreemap;

/// A table pinned at one version.
#[async_trait]
pub trait Backend: Send + Sync {
    /// The store that holds the table's files. This crate does no I/O, so it leaves the type open.
    type Storage;

    /// The schema, partitioning and properties.
    fn info(&self) -> &TableInfo;

    /// The table's folder.
    fn storage(&self) -> &Self::Storage;

    /// Fails, naming the feature, if the table has one that the operation cannot honour.
    fn check(&self, operation: Operation) -> Result<()>;

    /// The live files, in no particular order.
    fn files(&self, request: FileRequest) -> BoxStream<'static, Result<Listing>>;

    /// The rows that [`Deletes::positions`] remove from a file. Fails if any of its deletes cannot be applied.
    fn deleted_rows(&self, file: &DataFile) -> BoxFuture<'static, Result<RoaringTreemap>>;

    /// Whether the table's metadata shows that a data file's column once was the table's, and has been dropped.
    fn was_dropped(&self, column: &StoredColumn) -> bool;

    /// What a listing with [`FileRequest::as_stored`] would give if the file's statistics were stored.
    fn stored_form(&self, file: &DataFile) -> FileStats;

    /// The properties to store when a user asks for these: checked against the format's own rules,
    /// and with whatever must change along with them.
    fn complete_properties(&self, wanted: Properties) -> Result<Properties>;

    /// Makes one attempt to commit a change directly on top of this version, and gives the new
    /// version. An error means that nothing was committed.
    async fn commit(&self, change: &Change) -> Result<CommitOutcome<Option<i64>>>;

    /// The table's newest version.
    async fn refresh(&self) -> Result<Arc<dyn Backend<Storage = Self::Storage>>>;

    /// The commits that the table still records, newest first.
    async fn history(&self) -> Result<Vec<HistoryEntry>>;

    /// The newest `count` of them, for a format in which each costs a request.
    async fn recent_history(&self, count: usize) -> Result<Vec<HistoryEntry>> {
        Ok(self.history().await?.into_iter().take(count).collect())
    }

    /// What a task on an executor needs to open this same version from the table's folder, with no catalog,
    /// however far other writers move on.
    fn pin(&self) -> Vec<u8>;
}

/// The operations that a table's features may rule out. Reading is checked when it is opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operation {
    Append,
    Analyze,
    Optimize,
    SetProperties,
}

/// What a listing is for.
#[derive(Debug, Clone, Default)]
pub struct FileRequest {
    /// The columns whose statistics are decoded.
    pub columns: BTreeSet<ColumnId>,
    /// Lets the backend pass over groups of files, by [`Self::may_match`], and single ones, by [`Self::keeps`].
    pub filter: Option<Arc<Filter>>,
    /// Gives statistics as other engines would take them, without allowing for writers' known faults.
    pub as_stored: bool,
    /// How many parts of the listing to decode at once. Core sets it to at least 1.
    pub threads: usize,
}

impl FileRequest {
    /// Whether a group of files may hold a match, given the range of each of its partition values.
    pub fn may_match(&self, table: &TableInfo, spec: i32, partitions: Vec<ValueRange>) -> bool {
        self.filter
            .as_ref()
            .is_none_or(|filter| filter.judge(&FileFacts::of_partitions(table, spec, partitions)) != Verdict::None)
    }

    /// Whether a file may hold a match, going by its partition, row count and statistics.
    pub fn keeps(&self, table: &TableInfo, file: &DataFile) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.judge(&FileFacts::of_file(table, file)) != Verdict::None)
    }
}

/// A part of a table's files.
#[derive(Debug, Default)]
pub struct Listing {
    /// Files that may match.
    pub files: Vec<DataFile>,
    /// The number of files that were passed over.
    pub skipped_files: u64,
}

/// One commit.
#[derive(Debug, Clone)]
pub enum Change {
    /// Adds rows.
    Append(Vec<NewFile>),
    /// Replaces files with others that hold the same live rows.
    Rewrite(Rewrite),
    /// Stores the row count and statistics that these live files now carry.
    Restate(Vec<DataFile>),
    /// Replaces all properties.
    SetProperties(Properties),
}

/// A change that moves rows between files.
#[derive(Debug, Clone)]
pub struct Rewrite {
    /// Live files.
    pub removed: Vec<DataFile>,
    /// Their replacements, each in the partition of a removed file.
    pub added: Vec<NewFile>,
    /// The [`TableInfo::sequence`] whose deletes were applied. Later deletes must still apply.
    pub read_sequence: i64,
    /// The predicate that chose the files, for the table's history.
    pub filter: Option<String>,
    /// The columns that the rows were clustered by.
    pub keys: Vec<ColumnId>,
    /// Whether `maintain` asked for it, rather than a user.
    pub automatic: bool,
}

/// How an attempt to commit ended.
#[derive(Debug)]
pub enum CommitOutcome<T> {
    /// The change is part of the table.
    Committed(T),
    /// Another writer made the next version. The change is certainly not part of the table.
    LostRace,
    /// Nobody can tell yet.
    Unknown(Error),
}

impl<T> CommitOutcome<T> {
    /// The same outcome, with another value for success.
    pub fn with<U>(self, value: U) -> CommitOutcome<U> {
        match self {
            Self::Committed(_) => CommitOutcome::Committed(value),
            Self::LostRace => CommitOutcome::LostRace,
            Self::Unknown(error) => CommitOutcome::Unknown(error),
        }
    }
}

/// One commit of a table's history.
#[derive(Debug, Clone, Serialize)]
pub struct HistoryEntry {
    /// The Delta version or Iceberg snapshot id.
    pub version: i64,
    /// Milliseconds since 1970.
    pub timestamp_ms: Option<i64>,
    /// The operation, in the format's words.
    pub operation: String,
    /// Its parameters and metrics.
    pub details: Properties,
    /// The columns that it clustered rows by, as SQL spells them.
    pub zorder_by: Vec<String>,
    /// Whether it was routine upkeep, rather than a user's request.
    pub automatic: bool,
}
