//! What core needs to know about the format.

use skipping_core::properties::Format;

pub(crate) const FORMAT: Format = Format {
    name: "delta",
    target_size_key: "delta.targetFileSize",
    column_stats_prefix: None,
    stores_partition_columns: false,
    counts_null_containers: true,
    lists_boolean_and_binary: false,
    max_covers_nan: true,
    has_empty_partition_values: false,
    rebases_legacy_calendar: true,
    has_manifests: false,
};
