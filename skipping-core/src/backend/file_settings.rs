//! What a table's properties ask of its new data files: where they go, how they are encoded, and their order.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::partition::Transform;
use crate::schema::ColumnId;

/// Decides where new data files go.
pub trait Placement: fmt::Debug + Send + Sync {
    /// The location of a new file. `partition` is empty, or folders such as `day=2024-01-01/`.
    fn locate(&self, partition: &str, name: &str) -> String;
}

/// How new Parquet files are encoded. Whatever is `None` is the writer's choice.
#[derive(Debug, Clone, Default)]
pub struct ParquetSettings {
    /// The compression.
    pub codec: Codec,
    /// The level of a codec that has levels.
    pub level: Option<i32>,
    /// Whether pages are of version 2, which not every engine reads.
    pub has_v2_pages: bool,
    /// The size at which a row group ends.
    pub row_group_bytes: Option<usize>,
    /// The size at which a page ends.
    pub page_bytes: Option<usize>,
    /// The most rows in a page.
    pub page_rows: Option<usize>,
    /// The size at which a column chunk's dictionary stops growing.
    pub dictionary_bytes: Option<usize>,
    /// The most bytes in a Bloom filter.
    pub bloom_filter_bytes: Option<usize>,
    /// Whether files hold the partition columns, in a format whose readers do not need them.
    pub has_partition_columns: bool,
    /// The settings of single columns.
    pub columns: BTreeMap<ColumnId, ColumnSettings>,
}

/// How one column is encoded.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ColumnSettings {
    /// Whether it has a dictionary.
    pub has_dictionary: Option<bool>,
    /// Whether the footer and the page index have its statistics.
    pub has_statistics: Option<bool>,
    /// The share of false positives in its Bloom filter, if it has one.
    pub bloom_false_positives: Option<f64>,
    /// The distinct values that its Bloom filter is sized for.
    pub bloom_distinct_values: Option<usize>,
}

/// A compression of Parquet pages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Codec {
    #[default]
    Zstd,
    Snappy,
    Gzip,
    Brotli,
    /// LZ4 in Hadoop's frames.
    Lz4,
    Lz4Raw,
    Uncompressed,
}

impl Codec {
    /// The names that [`Self::named`] takes, for messages.
    pub const NAMES: &str = "zstd, snappy, gzip, brotli, lz4, lz4_raw or uncompressed";

    /// The codec with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "zstd" => Self::Zstd,
            "snappy" => Self::Snappy,
            "gzip" => Self::Gzip,
            "brotli" => Self::Brotli,
            "lz4" => Self::Lz4,
            "lz4_raw" => Self::Lz4Raw,
            "uncompressed" => Self::Uncompressed,
            _ => return None,
        })
    }

    /// The levels that the codec has, if it has any.
    pub fn levels(self) -> Option<std::ops::RangeInclusive<i32>> {
        match self {
            Self::Zstd => Some(1..=22),
            Self::Gzip => Some(0..=9),
            Self::Brotli => Some(0..=11),
            Self::Snappy | Self::Lz4 | Self::Lz4Raw | Self::Uncompressed => None,
        }
    }
}

/// The order of rows that a table declares for its files: by the first field, then by the second, and so on.
#[derive(Debug, Clone)]
pub struct SortOrder {
    /// What a sorted file records.
    pub id: i32,
    /// At least one.
    pub fields: Vec<SortField>,
}

/// One field of a [`SortOrder`].
#[derive(Debug, Clone)]
pub struct SortField {
    /// The column.
    pub source: ColumnId,
    /// `None` where rows are sorted by the column's own value.
    pub transform: Option<Arc<dyn Transform>>,
    /// Whether the largest value comes first.
    pub is_descending: bool,
    /// Whether nulls come before the values, in either direction.
    pub has_nulls_first: bool,
}
