//! What core needs to know about the format.

use skipping_core::properties::Format;

/// What goes before a column's name in the property that sets its metrics mode.
pub(crate) const COLUMN_PREFIX: &str = "write.metadata.metrics.column.";

pub(crate) const FORMAT: Format = Format {
    name: "iceberg",
    target_size_key: "write.target-file-size-bytes",
    column_stats_prefix: Some(COLUMN_PREFIX),
    stores_partition_columns: true,
    counts_null_containers: false,
    lists_boolean_and_binary: true,
    max_covers_nan: false,
    has_empty_partition_values: true,
    rebases_legacy_calendar: false,
    has_manifests: true,
};
