//! The properties that may be set here.

use skipping_core::properties::CODECS;
use skipping_core::{Error, Properties, Result, TableInfo};

use crate::create::FORMAT_VERSION;
use crate::{FORMAT, metrics};

pub(crate) const CODEC_KEY: &str = "write.parquet.compression-codec";

/// Names that Iceberg's metadata takes for itself.
const RESERVED_PROPERTIES: &[&str] = &[
    "uuid",
    "snapshot-count",
    "current-snapshot-id",
    "current-snapshot-summary",
    "current-snapshot-timestamp-ms",
    "current-schema",
    "default-partition-spec",
    "default-sort-order",
];

/// The properties to store when these are wanted.
pub(crate) fn completed(table: &TableInfo, wanted: Properties) -> Result<Properties> {
    let is_new = table.id.is_none();
    let changed = |key: &str| wanted.get(key).filter(|value| table.properties.get(key) != Some(value));
    if changed("delta.targetFileSize").is_some() {
        return Err(Error::invalid(format!("'delta.targetFileSize' is Delta's; use '{}'", FORMAT.target_size_key)));
    }
    if let Some(codec) = changed(CODEC_KEY).filter(|codec| !CODECS.contains(&codec.to_lowercase().as_str())) {
        return Err(Error::invalid(format!("cannot set '{CODEC_KEY}': '{codec}' is not one of {}", CODECS.join(", "))));
    }
    let is_reserved = |key: &str| {
        RESERVED_PROPERTIES.contains(&key) || key.starts_with("encryption.") || (key == FORMAT_VERSION && !is_new)
    };
    match wanted.iter().find(|(key, value)| is_reserved(key) && table.properties.get(*key) != Some(value)) {
        Some((key, _)) => Err(Error::invalid(format!("'{key}' is reserved by Iceberg; change it with Spark"))),
        None => metrics::complete(&table.schema, &table.properties, wanted, is_new),
    }
}
