//! A table's description at one version.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::file_settings::{ParquetSettings, Placement, SortOrder};
use super::partition::PartitionField;
use crate::error::{Error, ErrorKind, Result};
use crate::properties::{
    DEFAULT_TARGET_FILE_SIZE, Format, PREDICTIVE_OPTIMIZATION, Properties, Selection, flag, lookup, parse_size,
};
use crate::schema::{ColumnId, Field, Schema};

/// What a table is at one version.
#[derive(Debug, Clone)]
pub struct TableInfo {
    /// The table's format.
    pub format: &'static Format,
    /// Tells the table from one that replaced it at the same place; `None` until it is created.
    pub id: Option<String>,
    /// The table as a statement would name it.
    pub sql_name: String,
    /// Its folder: an absolute path or a URL.
    pub location: String,
    /// Whether a commit is a conditional put to the store, rather than a call to a catalog.
    pub commits_by_put: bool,
    /// The Delta version or Iceberg snapshot id; `None` before the first.
    pub version: Option<i64>,
    /// Grows with every commit that adds or deletes rows.
    pub sequence: i64,
    /// The fields.
    pub schema: Arc<Schema>,
    /// Whether some data file may have a column under another name than the table's, or another column under it.
    pub has_mapped_columns: bool,
    /// Every partitioning that files may have been written under, by id.
    pub specs: BTreeMap<i32, Vec<PartitionField>>,
    /// The partitioning of new rows.
    pub spec: i32,
    /// The table properties.
    pub properties: Properties,
    /// The columns that get statistics.
    pub selection: Selection,
    /// The format's version and features, for display.
    pub features: Vec<String>,
    /// The columns that the table declares itself clustered by.
    pub clustering: Vec<ColumnId>,
    /// The columns that the table's sort order keeps in order.
    pub sorted_by: Vec<ColumnId>,
    /// The sort order that the table declares, or the reason why it cannot be followed.
    pub sort_order: Option<Result<SortOrder>>,
    /// The hidden fields that keep a rewritten row's id and version, where the table tracks them.
    pub lineage: Option<[Field; 2]>,
    /// Where new data files go.
    pub placement: Arc<dyn Placement>,
    /// How they are encoded.
    pub parquet: ParquetSettings,
    /// The columns that the format's properties ask Bloom filters for.
    pub bloom_filters: Vec<ColumnId>,
}

impl TableInfo {
    /// The fields of a partitioning.
    pub fn partition_fields(&self, spec: i32) -> &[PartitionField] {
        self.specs.get(&spec).map_or(&[], Vec::as_slice)
    }

    /// Whether new rows are partitioned by this column's own value.
    pub fn is_partition_column(&self, column: ColumnId) -> bool {
        self.partition_fields(self.spec).iter().any(|field| field.identity_source() == Some(column))
    }

    /// Whether predictive optimization is enabled.
    pub fn is_predictive(&self) -> bool {
        flag(&self.properties, PREDICTIVE_OPTIMIZATION) == Some(true)
    }

    /// Whether the table is on a disk, rather than in a bucket.
    pub fn is_local(&self) -> bool {
        self.location.starts_with("file:") || !self.location.contains("://")
    }

    /// Whether data files hold this column.
    pub fn is_stored(&self, column: ColumnId) -> bool {
        self.format.stores_partition_columns || !self.is_partition_column(column)
    }

    /// The size that files aim for, unless an option says otherwise.
    pub fn target_file_size(&self) -> u64 {
        let size = lookup(&self.properties, self.format.target_size_key).and_then(|text| parse_size(text).ok());
        size.unwrap_or(DEFAULT_TARGET_FILE_SIZE)
    }

    /// Whether files that were written for this version are right for another.
    pub fn has_layout_of(&self, other: &Self) -> bool {
        self.schema == other.schema
            && self.location == other.location
            && self.spec == other.spec
            && self.partition_fields(self.spec) == other.partition_fields(other.spec)
            && self.lineage == other.lineage
    }

    /// The error for a table that is no longer there.
    pub fn vanished(&self) -> Error {
        Error::new(ErrorKind::NotFound, format!("the table {} has been deleted", self.sql_name))
    }

    /// Fails unless `other` is a version of this same table.
    pub fn require_same_table(&self, other: &Self) -> Result<()> {
        if self.id.is_some() && self.id != other.id {
            let message = format!("{} was replaced by another table; open it again", self.sql_name);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(())
    }
}
