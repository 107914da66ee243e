//! Partitions, and what a file's partition and statistics together say about its rows.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::file::DataFile;
use super::info::TableInfo;
use crate::error::Result;
use crate::predicate::{Facts, ValueRange};
use crate::schema::{ColumnId, Type};
use crate::value::Value;

/// The partition values of a file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partition {
    /// The partitioning, in [`TableInfo::specs`].
    pub spec: i32,
    /// A value for each of its fields.
    pub values: Vec<Option<Value>>,
}

/// One field of a partitioning.
#[derive(Debug, Clone)]
pub struct PartitionField {
    /// The name in folder names.
    pub name: String,
    /// The field as `--partition-by` spells it, such as `day(ts)`.
    pub spelling: String,
    /// The type of its values.
    pub ty: Type,
    /// The column that it is computed from; `None` if its values say nothing about a current column.
    pub source: Option<ColumnId>,
    /// `None` where the value is the column's own.
    pub transform: Option<Arc<dyn Transform>>,
}

impl PartitionField {
    /// The column whose own values the field holds, if it has no transform.
    pub fn identity_source(&self) -> Option<ColumnId> {
        if self.transform.is_none() { self.source } else { None }
    }
}

impl PartialEq for PartitionField {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.spelling, self.source) == (&other.name, &other.spelling, other.source)
    }
}

/// A function from a column's values to partition values, which maps null, and only null, to null.
pub trait Transform: fmt::Debug + Send + Sync {
    /// The partition value of a column's value.
    fn apply(&self, value: &Value) -> Result<Value>;

    /// Bounds on the column's values, given bounds on partition values; `None` for a hash.
    fn source_bounds(&self, low: Option<&Value>, high: Option<&Value>) -> Option<(Option<Value>, Option<Value>)>;
}

/// What metadata says about a file, or about a group of files.
pub struct FileFacts<'a> {
    table: &'a TableInfo,
    fields: &'a [PartitionField],
    partitions: Vec<ValueRange>,
    file: Option<&'a DataFile>,
}

impl<'a> FileFacts<'a> {
    pub(crate) fn of_partitions(table: &'a TableInfo, spec: i32, partitions: Vec<ValueRange>) -> Self {
        Self { table, fields: table.partition_fields(spec), partitions, file: None }
    }

    /// The file's partition alone.
    pub fn of_partition(table: &'a TableInfo, partition: &Partition) -> Self {
        Self::of_partitions(table, partition.spec, partition.values.iter().cloned().map(ValueRange::exactly).collect())
    }

    /// The file's partition and statistics.
    pub fn of_file(table: &'a TableInfo, file: &'a DataFile) -> Self {
        Self { file: Some(file), ..Self::of_partition(table, &file.partition) }
    }

    fn derived_from(&self, column: ColumnId) -> impl Iterator<Item = (&PartitionField, &ValueRange)> {
        self.fields.iter().zip(&self.partitions).filter(move |(field, _)| field.source == Some(column))
    }
}

impl Facts for FileFacts<'_> {
    fn range(&self, column: ColumnId) -> ValueRange {
        let mut known = ValueRange { nulls: true, ..ValueRange::anything(&self.table.schema[column]) };
        for (field, partition) in self.derived_from(column) {
            let bounds = field.transform.as_ref().map(|transform| {
                transform.source_bounds(partition.low.as_ref(), partition.high.as_ref()).unwrap_or((None, None))
            });
            known = known.narrowed(
                bounds.map_or_else(|| partition.clone(), |(low, high)| ValueRange { low, high, ..*partition }),
            );
        }
        let stats = self.file.and_then(|file| Some((file.stats.get(&column)?, file.rows)));
        match stats {
            Some((stats, rows)) if self.table.selection.skips_on(column) => {
                known.narrowed(ValueRange::of_stats(&self.table.schema[column], stats, rows))
            }
            _ => known.narrowed(ValueRange::anything(&self.table.schema[column])),
        }
    }

    fn may_hold(&self, column: ColumnId, value: &Value) -> bool {
        self.derived_from(column).all(|(field, partition)| {
            let hash = field.transform.as_ref().filter(|transform| transform.source_bounds(None, None).is_none());
            hash.and_then(|hash| hash.apply(value).ok())
                .is_none_or(|hashed| partition.could_equal(&ValueRange::exactly(Some(hashed))))
        })
    }
}
