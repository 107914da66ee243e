//! Iceberg's own table properties that bear on lakeskip, as Java reads them, and the changes that we allow to them.
//! Those of statistics are in [`metrics`], and those of folders in [`locations`](crate::locations).

use std::collections::HashMap;

use iceberg::spec::TableProperties;
use skipping_core::backend::{Codec, ColumnSettings, ParquetSettings, TableInfo};
use skipping_core::error::{Error, Result};
use skipping_core::properties::{Properties, read, read_positive};
use skipping_core::schema::{ColumnId, Schema};

use crate::create::FORMAT_VERSION;
use crate::format::FORMAT;
use crate::{metrics, schema};

pub(crate) const OBJECT_STORAGE: &str = "write.object-storage.enabled";
pub(crate) const PARTITIONED_PATHS: &str = "write.object-storage.partitioned-paths";

const FILE_FORMAT: &str = "write.format.default";
const METADATA_CODEC: &str = "write.metadata.compression-codec";
const DELETE_AFTER_COMMIT: &str = "write.metadata.delete-after-commit.enabled";
const PREVIOUS_VERSIONS: &str = "write.metadata.previous-versions-max";
const DEFAULT_PREVIOUS_VERSIONS: usize = 100;

/// These go before a column's dotted name.
const BLOOM_FILTER: &str = "write.parquet.bloom-filter-enabled.column.";
const BLOOM_FALSE_POSITIVES: &str = "write.parquet.bloom-filter-fpp.column.";
const BLOOM_DISTINCT_VALUES: &str = "write.parquet.bloom-filter-ndv.column.";
const DICTIONARY: &str = "write.parquet.dict-encoding-enabled.column.";
const STATISTICS: &str = "write.parquet.stats-enabled.column.";
const MERGE_ENABLED: &str = "commit.manifest-merge.enabled";

/// The keys, and the starts of keys, whose values are flags.
const FLAGS: [&str; 7] =
    [MERGE_ENABLED, DELETE_AFTER_COMMIT, OBJECT_STORAGE, PARTITIONED_PATHS, BLOOM_FILTER, DICTIONARY, STATISTICS];

/// To Java, `true` in any letter case is true, and every other text is false.
pub(crate) fn flag(properties: &Properties, key: &str) -> Option<bool> {
    properties.get(key).map(|text| text.eq_ignore_ascii_case("true"))
}

pub(crate) fn parquet(schema: &Schema, properties: &Properties) -> Result<ParquetSettings> {
    let codec = read(properties, "write.parquet.compression-codec", Codec::NAMES, Codec::named)?.unwrap_or_default();
    let is_v2 = |version: &str| match version.to_lowercase().as_str() {
        "v1" => Some(false),
        "v2" => Some(true),
        _ => None,
    };
    Ok(ParquetSettings {
        codec,
        level: compression_level(codec, properties)?,
        has_v2_pages: read(properties, "write.parquet.page-version", "v1 or v2", is_v2)?.unwrap_or(false),
        row_group_bytes: read_positive(properties, "write.parquet.row-group-size-bytes")?,
        page_bytes: read_positive(properties, "write.parquet.page-size-bytes")?,
        page_rows: read_positive(properties, "write.parquet.page-row-limit")?,
        dictionary_bytes: read_positive(properties, "write.parquet.dict-size-bytes")?,
        bloom_filter_bytes: read_positive(properties, "write.parquet.bloom-filter-max-bytes")?,
        has_partition_columns: true,
        columns: column_settings(schema, properties)?.into_iter().collect(),
    })
}

fn compression_level(codec: Codec, properties: &Properties) -> Result<Option<i32>> {
    let Some(levels) = codec.levels() else { return Ok(None) };
    let expected = format!("a level from {} to {}", levels.start(), levels.end());
    let parse = |text: &str| match (codec, text.parse().ok()?) {
        // Each library's way to ask for its default.
        (Codec::Zstd, 0) => Some(3),
        (Codec::Gzip, -1) => Some(6),
        (_, level) => levels.contains(&level).then_some(level),
    };
    read(properties, "write.parquet.compression-level", &expected, parse)
}

fn column_settings(schema: &Schema, properties: &Properties) -> Result<HashMap<ColumnId, ColumnSettings>> {
    let mut all = HashMap::new();
    if !properties.keys().any(|key| key.starts_with("write.parquet.") && key.contains(".column.")) {
        return Ok(all);
    }
    let share = |text: &str| text.trim().parse().ok().filter(|&share: &f64| 0.0 < share && share < 1.0);
    for (id, column) in schema.leaves() {
        let key = |prefix: &str| format!("{prefix}{}", column.path.join("."));
        let settings = ColumnSettings {
            has_dictionary: flag(properties, &key(DICTIONARY)),
            has_statistics: flag(properties, &key(STATISTICS)),
            bloom_false_positives: read(properties, &key(BLOOM_FALSE_POSITIVES), "a share between 0 and 1", share)?,
            bloom_distinct_values: read_positive(properties, &key(BLOOM_DISTINCT_VALUES))?,
        };
        all.insert(id, settings);
    }
    Ok(all)
}

pub(crate) fn bloom_filters(schema: &Schema, properties: &Properties) -> Vec<ColumnId> {
    let has_filter = |path: &[String]| flag(properties, &format!("{BLOOM_FILTER}{}", path.join("."))) == Some(true);
    schema.leaves().filter(|(_, column)| has_filter(&column.path)).map(|(id, _)| id).collect()
}

/// Fails if the table asks for data files of another format than ours.
pub(crate) fn require_parquet(properties: &Properties) -> Result<()> {
    match properties.get(FILE_FORMAT).filter(|format| !format.eq_ignore_ascii_case("parquet")) {
        None => Ok(()),
        Some(format) => Err(Error::unsupported(format!(
            "'{FILE_FORMAT}' asks for {} files, and lakeskip writes only Parquet; use another engine, or unset it",
            format.to_uppercase()
        ))),
    }
}

pub(crate) fn is_metadata_zipped(properties: &Properties) -> Result<bool> {
    let is_zipped = |codec: &str| match codec.to_lowercase().as_str() {
        "none" => Some(false),
        "gzip" => Some(true),
        _ => None,
    };
    Ok(read(properties, METADATA_CODEC, "none or gzip", is_zipped)?.unwrap_or(false))
}

/// How many earlier metadata files the next one lists. Java takes any number below 1 for 1.
pub(crate) fn previous_versions(properties: &Properties) -> Result<usize> {
    let count = read(properties, PREVIOUS_VERSIONS, "a whole number", |text| text.parse::<i32>().ok())?;
    Ok(count.map_or(DEFAULT_PREVIOUS_VERSIONS, |count| count.max(1) as usize))
}

/// A table's `commit.manifest*` properties, with Java's defaults.
pub(crate) struct MergePolicy {
    pub(crate) is_enabled: bool,
    pub(crate) min_count: i32,
    pub(crate) target_bytes: i64,
}

impl MergePolicy {
    pub(crate) fn of(properties: &Properties) -> Result<Self> {
        let min_count =
            read(properties, "commit.manifest.min-count-to-merge", "a whole number", |text| text.parse().ok())?;
        let target_bytes =
            read(properties, "commit.manifest.target-size-bytes", "a whole number", |text| text.parse().ok())?;
        Ok(Self {
            is_enabled: flag(properties, MERGE_ENABLED).unwrap_or(true),
            min_count: min_count.unwrap_or(100),
            target_bytes: target_bytes.unwrap_or(8 << 20),
        })
    }
}

/// Whether a metadata file is deleted once it is no longer listed.
pub(crate) fn deletes_old_metadata(properties: &Properties) -> bool {
    flag(properties, DELETE_AFTER_COMMIT) == Some(true)
}

/// Fails on the first property that we follow and cannot read.
pub(crate) fn require_readable(table_schema: &Schema, properties: &Properties) -> Result<()> {
    parquet(table_schema, properties)?;
    is_metadata_zipped(properties)?;
    previous_versions(properties)?;
    MergePolicy::of(properties)?;
    schema::name_mapping(properties)?;
    metrics::require_readable(properties)
}

/// The properties to store when these are wanted. A value that stays as it is may be wrong, so that wrong values can
/// be corrected one at a time.
pub(crate) fn checked_change(table: &TableInfo, wanted: Properties) -> Result<Properties> {
    let is_new = table.id.is_none();
    let mut changed = wanted.clone();
    changed.retain(|key, value| table.properties.get(key) != Some(value));
    if changed.contains_key("delta.targetFileSize") {
        return Err(Error::invalid(format!("'delta.targetFileSize' is Delta's; use '{}'", FORMAT.target_size_key)));
    }
    for (key, value) in &changed {
        // A new table is given its format version as a property.
        let is_reserved =
            TableProperties::RESERVED_PROPERTIES.contains(&key.as_str()) && !(is_new && key == FORMAT_VERSION);
        if is_reserved || key.starts_with("encryption.") {
            return Err(Error::invalid(format!("'{key}' is reserved by Iceberg; change it with Spark")));
        }
        // Java would take `yes` for false, and PyIceberg for true.
        let is_flag = FLAGS.iter().any(|flag| key.starts_with(flag));
        if is_flag && !matches!(value.to_lowercase().as_str(), "true" | "false") {
            return Err(Error::invalid(format!("cannot set '{key}': '{value}' is not true or false")));
        }
    }
    let completed = metrics::complete(&table.schema, &table.properties, wanted, is_new)?;
    // Values that depend on each other, as a level does on its codec, are checked together where they can be.
    let was_readable = require_readable(&table.schema, &table.properties).is_ok();
    require_readable(&table.schema, if was_readable { &completed } else { &changed })
        .map_err(|error| error.context("cannot set the properties"))?;
    Ok(completed)
}
