//! Table properties: their names, their values, and the columns that they choose.
//!
//! A stored value means what the format's reference writer takes it to mean. One that cannot be read stops whatever
//! depends on it, but never ALTER TABLE, which is how it is corrected.

mod predictive;
mod selection;
mod stored;

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::schema::{ColumnId, Schema};
use crate::sql::stored_column_names;
pub(crate) use predictive::MAX_WEIGHT;
pub use predictive::{
    AUTO, CHOSEN, PREDICTIVE_OPTIMIZATION, ZORDER_BY, ZORDER_FILE_SIZE, ZORDER_QUERIES, ZORDER_WEIGHTS, parse_weights,
};
pub use selection::{Choice, NativeRules, Reason, Selection};
pub use stored::{read, read_positive, unreadable};

/// A table's properties.
pub type Properties = BTreeMap<String, String>;

/// The columns that writes add Parquet Bloom filters for.
pub const BLOOM_FILTER_COLUMNS: &str = "lakeskip.bloomFilterColumns";

/// The columns that get statistics when no property says otherwise.
pub const DEFAULT_INDEXED_COLUMNS: usize = 32;

/// The characters that a string bound keeps when no property says otherwise.
pub const DEFAULT_PREFIX_LENGTH: usize = 32;

/// The size that files aim for when neither an option nor a property gives one.
pub const DEFAULT_TARGET_FILE_SIZE: u64 = 256 << 20;

/// What core needs to know about a format.
#[derive(Debug)]
pub struct Format {
    /// The format's name in lower case, which is also the prefix of its properties.
    pub name: &'static str,
    /// The property that holds the target file size.
    pub target_size_key: &'static str,
    /// What goes before a column's name in a property that selects it alone, where the format has such.
    pub column_stats_prefix: Option<&'static str>,
    /// Whether data files hold the columns that the table is partitioned by, with statistics.
    pub stores_partition_columns: bool,
    /// Whether arrays and maps have a null count.
    pub counts_null_containers: bool,
    /// Whether a statistics list may name a top-level boolean or binary column.
    pub lists_boolean_and_binary: bool,
    /// Whether other engines take a float's maximum to cover NaN too.
    pub max_covers_nan: bool,
    /// Whether a partition value can be the empty string.
    pub has_empty_partition_values: bool,
    /// Whether readers move the ancient dates of Spark's legacy calendar to the Gregorian one.
    pub rebases_legacy_calendar: bool,
    /// Whether files are listed in groups that a filter can rule out unread.
    pub has_manifests: bool,
}

impl Format {
    /// The property that lists the statistics columns.
    pub fn stats_columns_key(&self) -> String {
        format!("{}.dataSkippingStatsColumns", self.name)
    }

    /// The property that gives the number of leading columns with statistics.
    pub fn indexed_columns_key(&self) -> String {
        format!("{}.dataSkippingNumIndexedCols", self.name)
    }

    /// The property that gives the length of string bounds.
    pub fn prefix_length_key(&self) -> String {
        format!("{}.dataSkippingStringPrefixLength", self.name)
    }

    /// The length of string bounds in a table with these properties.
    pub fn prefix_length(&self, properties: &Properties) -> usize {
        lookup(properties, &self.prefix_length_key())
            .and_then(|text| text.parse().ok())
            .unwrap_or(DEFAULT_PREFIX_LENGTH)
    }
}

/// The value of a property of ours, without spaces around it, under a key in any letter case.
pub fn lookup<'a>(properties: &'a Properties, key: &str) -> Option<&'a str> {
    let any_case = || properties.iter().find(|(other, _)| other.eq_ignore_ascii_case(key)).map(|(_, value)| value);
    properties.get(key).or_else(any_case).map(|value| value.trim())
}

/// A property that is `true` or `false`, in any letter case.
pub fn flag(properties: &Properties, key: &str) -> Option<bool> {
    lookup(properties, key)?.to_lowercase().parse().ok()
}

/// The leaves that a property's list names. Names that the schema lacks are passed over.
pub fn listed_leaves(schema: &Schema, list: &str) -> Vec<ColumnId> {
    let names = stored_column_names(list).unwrap_or_default();
    names.iter().filter_map(|path| schema.find(path).ok()).flat_map(|id| schema.leaves_of(id)).collect()
}

/// Reads a size such as `1000000`, `64MB`, `256m` or `1GiB`. As in Spark, every unit is a power of 1024.
///
/// ```
/// # use skipping_core::properties::parse_size;
/// assert_eq!(parse_size("1.5 GiB")?, 3 << 29);
/// assert!(parse_size("12 parsecs").is_err());
/// # Ok::<(), skipping_core::error::Error>(())
/// ```
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_alphabetic()).unwrap_or(lower.len()));
    let power = match unit {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(1),
        "m" | "mb" | "mib" => Some(2),
        "g" | "gb" | "gib" => Some(3),
        "t" | "tb" | "tib" => Some(4),
        _ => None,
    };
    let bytes = power.zip(number.trim().parse::<f64>().ok()).map(|(power, number)| number * 1024f64.powi(power));
    bytes.filter(|bytes| (1.0..i64::MAX as f64).contains(bytes)).map(|bytes| bytes as u64).ok_or_else(|| {
        Error::invalid(format!("'{text}' is not a size; write a positive number of bytes, or 64MB, 256m or 1GiB"))
    })
}

#[cfg(test)]
mod tests;
