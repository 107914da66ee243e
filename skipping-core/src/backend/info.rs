//! A table's description at one version.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ParquetSettings, PartitionField, Placement, SortOrder};
use crate::properties::{DEFAULT_TARGET_FILE_SIZE, Format, Selection, lookup};
use crate::{ColumnId, Error, Field, Properties, Result, Schema, Storage, parse_size};

/// What a table is at one version.
#[derive(Debug, Clone)]
pub struct TableInfo {
    /// The table's format.
    pub format: &'static Format,
    /// Tells the table from one that replaced it at the same place; `None` until it is created.
    pub id: Option<String>,
    /// The table as a statement would name it.
    pub sql_name: String,
    /// Its folder.
    pub storage: Storage,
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

    /// Whether data files hold this column.
    pub(crate) fn is_stored(&self, column: ColumnId) -> bool {
        self.format.stores_partition_columns || !self.is_partition_column(column)
    }

    /// The size that files aim for, unless an option says otherwise.
    pub fn target_file_size(&self) -> u64 {
        let size = lookup(&self.properties, self.format.target_size_key).and_then(|text| parse_size(text).ok());
        size.unwrap_or(DEFAULT_TARGET_FILE_SIZE)
    }

    /// Whether files that were written for this version are right for another.
    pub(crate) fn has_layout_of(&self, other: &Self) -> bool {
        self.schema == other.schema
            && self.storage.root() == other.storage.root()
            && self.spec == other.spec
            && self.partition_fields(self.spec) == other.partition_fields(other.spec)
            && self.lineage == other.lineage
    }

    /// The statement that makes the table collect statistics for these columns as well.
    pub(crate) fn statement_to_select(&self, columns: &[ColumnId]) -> String {
        let listable = |&id: &ColumnId| crate::properties::is_listable(self, &self.schema[id]);
        let own_keys = columns.iter().filter_map(|id| match &self.selection.choices().get(id)?.reason {
            crate::properties::Reason::Override(key) => Some(format!("{} = 'truncate(16)'", crate::sql::quote(key))),
            _ => None,
        });
        let mut settings: Vec<String> = own_keys.collect();
        let mut prelude = String::new();
        if settings.len() < columns.len() && columns.iter().all(listable) {
            let all = self.schema.leaves().map(|(id, _)| id);
            let wanted = all.filter(|id| columns.contains(id) || self.selection.detail(*id).is_some()).filter(listable);
            let list = wanted.map(|id| self.schema[id].to_string()).collect::<Vec<_>>().join(", ");
            settings.push(format!("'{}' = {}", self.format.stats_columns_key(), crate::sql::quote(&list)));
        } else if settings.len() < columns.len() {
            // No list may name a column of this type, so only the count can select it.
            let list_key = self.format.stats_columns_key();
            if lookup(&self.properties, &list_key).is_some() {
                prelude = format!("ALTER TABLE {} UNSET TBLPROPERTIES ('{list_key}'); ", self.sql_name);
            }
            settings.push(format!("'{}' = '-1'", self.format.indexed_columns_key()));
        }
        format!("{prelude}ALTER TABLE {} SET TBLPROPERTIES ({})", self.sql_name, settings.join(", "))
    }

    /// The error for a table that is no longer there.
    pub fn vanished(&self) -> Error {
        Error::new(crate::ErrorKind::NotFound, format!("the table {} has been deleted", self.sql_name))
    }

    /// Fails unless `other` is a version of this same table.
    pub(crate) fn require_same_table(&self, other: &Self) -> Result<()> {
        let replaced = || {
            Error::new(
                crate::ErrorKind::Conflict,
                format!("{} was replaced by another table; open it again", self.sql_name),
            )
        };
        (self.id.is_none() || self.id == other.id).then_some(()).ok_or_else(replaced)
    }
}
