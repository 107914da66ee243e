//! What to do about files whose ranges overlap, without giving up the keys or the file size that the table has.

use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::properties::{ZORDER_BY, ZORDER_FILE_SIZE, ZORDER_QUERIES, lookup};
use skipping_core::schema::ColumnId;
use skipping_core::sql::quote;
use table_io::write::Cube;

use crate::ownership::Ownership;

/// A fix aims for at least this many files, if the table has them.
const FILES_KEPT: u64 = 64;

/// How a table's rows are laid out now.
pub(super) struct Layout<'a> {
    pub(super) table: &'a TableInfo,
    pub(super) keys: Vec<ColumnId>,
    pub(super) files: u64,
    pub(super) bytes: u64,
}

impl Layout<'_> {
    /// Why these files were not skipped by their ranges of `columns`, and the statements that would help.
    pub(super) fn explain(&self, columns: &[ColumnId], files: &[&DataFile]) -> (String, Option<String>) {
        let mut reason = format!("overlapping ranges of {}", self.names(columns));
        if !self.keys.is_empty() {
            reason += &format!("; the table is clustered by {}", self.names(&self.keys));
        }
        let new_keys: Vec<ColumnId> = columns.iter().copied().filter(|column| !self.keys.contains(column)).collect();
        let has_new_files = files.iter().any(|file| Cube::of_file(&file.location).is_none());
        let can_add_keys = self.table.clustering.is_empty() && !new_keys.is_empty();
        let is_fitted = lookup(&self.table.properties, ZORDER_QUERIES).is_some_and(|queries| !queries.is_empty());
        let follows_table_keys = !self.keys.is_empty() && self.keys == Ownership::of(self.table).keys();
        let fix = if files.len() <= 1 || columns.is_empty() {
            None
        } else if can_add_keys && is_fitted && follows_table_keys {
            Some("add this query to the workload, and run lakeskip maintain".into())
        } else if can_add_keys {
            Some(self.clustering_by(&[&self.keys[..], &new_keys].concat()))
        } else if !has_new_files {
            None
        } else if follows_table_keys {
            Some(format!("OPTIMIZE {}", self.table.sql_name))
        } else {
            Some(self.clustering_by(&self.keys))
        };
        (reason, fix)
    }

    pub(super) fn names(&self, columns: &[ColumnId]) -> String {
        columns.iter().map(|&id| self.table.schema[id].to_string()).collect::<Vec<_>>().join(", ")
    }

    /// The table's target size may be far above that of its files, and would merge them into too few to skip any.
    fn clustering_by(&self, keys: &[ColumnId]) -> String {
        let name = &self.table.sql_name;
        let keys = self.names(keys);
        let optimize = format!("OPTIMIZE {name} ZORDER BY ({keys})");
        let present_size = (self.bytes / self.files.clamp(1, FILES_KEPT)).max(1);
        let has_listed_keys = !Ownership::of(self.table).keys().is_empty();
        if self.table.target_file_size() <= 2 * present_size && !has_listed_keys {
            return optimize;
        }
        let size = Ownership::of(self.table).file_size().unwrap_or(present_size.min(self.table.target_file_size()));
        let properties = format!("'{ZORDER_BY}' = {}, '{ZORDER_FILE_SIZE}' = '{size}'", quote(&keys));
        format!("ALTER TABLE {name} SET TBLPROPERTIES ({properties}); {optimize}")
    }
}
