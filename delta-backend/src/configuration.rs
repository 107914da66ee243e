//! The `delta.` properties that bear on lakeskip, in every spelling that Spark takes.
//!
//! Spark stores a value as it was typed, such as `NAME`, `True` or `30 days`. The kernel knows one spelling of each,
//! and silently takes its default for any other. So values are respelled once, here, for us and for the kernel alike.

use skipping_core::backend::{Codec, Operation, ParquetSettings};
use skipping_core::error::{Error, Result};
use skipping_core::properties::{Properties, read, unreadable};

use crate::actions::Protocol;
use crate::interval;

pub(crate) const MAPPING_MODE: &str = "delta.columnMapping.mode";
pub(crate) const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
pub(crate) const STATS_AS_JSON: &str = "delta.checkpoint.writeStatsAsJson";
pub(crate) const STATS_AS_STRUCT: &str = "delta.checkpoint.writeStatsAsStruct";
const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
const CODEC: &str = "delta.parquet.compression.codec";
const PAGE_VERSION: &str = "delta.parquet.format.version";
const RANDOM_PREFIXES: &str = "delta.randomizeFilePrefixes";
const RANDOM_PREFIX_LENGTH: &str = "delta.randomPrefixLength";
const PARTITION_COLUMNS_IN_FILES: &str = "delta.writePartitionColumnsToParquet";
const SYMLINK_MANIFESTS: &str = "delta.compatibility.symlinkFormatManifest.enabled";
const OTHER_FORMATS: &str = "delta.universalFormat.enabledFormats";
const ICEBERG_COMPATIBILITY: [&str; 3] =
    ["delta.enableIcebergCompatV1", "delta.enableIcebergCompatV2", "delta.enableIcebergCompatV3"];

const DEFAULT_CHECKPOINT_INTERVAL: i64 = 10;
const DEFAULT_RANDOM_PREFIX_LENGTH: usize = 2;

#[derive(Clone, Copy)]
enum Kind {
    /// Core checks the value.
    Core,
    Flag,
    Count,
    /// The length of a folder's name.
    PrefixLength,
    Version,
    Interval,
    Codec,
    PageVersion,
    MappingMode,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// We follow it, and ALTER TABLE may change it.
    Followed,
    /// We follow it, but changing it takes a change to the protocol, the schema or the files.
    FollowedOnly,
    /// It governs only other engines. ALTER TABLE may change it, and whatever is stored is their business.
    Passed,
}

const KNOWN: &[(&str, Kind, Role)] = &[
    ("delta.appendOnly", Kind::Flag, Role::Passed),
    ("delta.autoOptimize.autoCompact", Kind::Flag, Role::Passed),
    ("delta.autoOptimize.optimizeWrite", Kind::Flag, Role::Passed),
    ("delta.dataSkippingNumIndexedCols", Kind::Core, Role::Followed),
    ("delta.dataSkippingStatsColumns", Kind::Core, Role::Followed),
    ("delta.dataSkippingStringPrefixLength", Kind::Core, Role::Followed),
    ("delta.deletedFileRetentionDuration", Kind::Interval, Role::Followed),
    ("delta.enableExpiredLogCleanup", Kind::Flag, Role::Passed),
    ("delta.enableInCommitTimestamps", Kind::Flag, Role::FollowedOnly),
    ("delta.enableRowTracking", Kind::Flag, Role::FollowedOnly),
    ("delta.inCommitTimestampEnablementTimestamp", Kind::Version, Role::FollowedOnly),
    ("delta.inCommitTimestampEnablementVersion", Kind::Version, Role::FollowedOnly),
    ("delta.logRetentionDuration", Kind::Interval, Role::Passed),
    ("delta.rowTrackingSuspended", Kind::Flag, Role::FollowedOnly),
    ("delta.setTransactionRetentionDuration", Kind::Interval, Role::Followed),
    ("delta.targetFileSize", Kind::Core, Role::Followed),
    (CHECKPOINT_INTERVAL, Kind::Count, Role::Followed),
    (CODEC, Kind::Codec, Role::Followed),
    (ICEBERG_COMPATIBILITY[0], Kind::Flag, Role::FollowedOnly),
    (ICEBERG_COMPATIBILITY[1], Kind::Flag, Role::FollowedOnly),
    (ICEBERG_COMPATIBILITY[2], Kind::Flag, Role::FollowedOnly),
    (MAPPING_MODE, Kind::MappingMode, Role::FollowedOnly),
    (MAX_COLUMN_ID, Kind::Version, Role::FollowedOnly),
    (PAGE_VERSION, Kind::PageVersion, Role::Followed),
    (PARTITION_COLUMNS_IN_FILES, Kind::Flag, Role::Followed),
    (RANDOM_PREFIXES, Kind::Flag, Role::Followed),
    (RANDOM_PREFIX_LENGTH, Kind::PrefixLength, Role::Followed),
    (STATS_AS_JSON, Kind::Flag, Role::Followed),
    (STATS_AS_STRUCT, Kind::Flag, Role::Followed),
    (SYMLINK_MANIFESTS, Kind::Flag, Role::FollowedOnly),
];

impl Kind {
    /// The spelling that Spark and the kernel both take, if Spark takes this one.
    fn respelled(self, value: &str) -> Option<String> {
        let lower = value.trim().to_lowercase();
        let number_in = |range: std::ops::RangeInclusive<i64>| {
            lower.parse::<i64>().ok().filter(|number| range.contains(number)).map(|number| number.to_string())
        };
        let is_valid = match self {
            Self::Core => return Some(value.to_owned()),
            Self::Count => return number_in(1..=i32::MAX.into()),
            Self::PrefixLength => return number_in(1..=255),
            Self::Version => return number_in(0..=i64::MAX),
            Self::Interval => return interval::respelled(&lower),
            Self::Flag => matches!(lower.as_str(), "true" | "false"),
            Self::Codec => lower == "none" || Codec::named(&lower).is_some(),
            Self::PageVersion => is_page_version(&lower),
            Self::MappingMode => matches!(lower.as_str(), "none" | "name" | "id"),
        };
        is_valid.then_some(lower)
    }

    fn expected(self) -> &'static str {
        match self {
            Self::Core => "valid",
            Self::Flag => "true or false",
            Self::Count => "a positive number",
            Self::PrefixLength => "a number from 1 to 255",
            Self::Version => "a whole number",
            Self::Interval => "a duration such as '30 days', without months or years",
            Self::Codec => Codec::NAMES,
            Self::PageVersion => "1.0.0, or a version such as 2.12.0",
            Self::MappingMode => "none, name or id",
        }
    }

    fn read(self, properties: &Properties, key: &str) -> Result<Option<String>> {
        read(properties, key, self.expected(), |value| self.respelled(value))
    }
}

fn is_page_version(text: &str) -> bool {
    let numbers: Option<Vec<u32>> = text.split('.').map(|part| part.parse().ok()).collect();
    matches!(numbers.as_deref(), Some([1, 0, 0] | [2, _, _]))
}

/// A table's properties with the known ones respelled. One that cannot be read stays as it is: [`Self::check`] and
/// [`Self::mapping_mode`] refuse it before anything depends on it.
#[derive(Debug, Clone)]
pub(crate) struct Configuration(pub(crate) Properties);

impl Configuration {
    pub(crate) fn new(stored: &Properties) -> Self {
        let mut properties = stored.clone();
        for &(key, kind, _) in KNOWN {
            if let Ok(Some(value)) = kind.read(stored, key) {
                properties.insert(key.to_owned(), value);
            }
        }
        Self(properties)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(crate) fn is_on(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    /// `none`, `name` or `id`. Even reading depends on it.
    pub(crate) fn mapping_mode(&self) -> Result<String> {
        Ok(Kind::MappingMode.read(&self.0, MAPPING_MODE).map_err(unreadable)?.unwrap_or("none".into()))
    }

    /// Fails, naming the property, if the operation cannot do what one of them asks.
    pub(crate) fn check(&self, operation: Operation) -> Result<()> {
        for &(key, kind, role) in KNOWN {
            // ALTER TABLE is how the others are corrected.
            if role == Role::FollowedOnly || role == Role::Followed && operation != Operation::SetProperties {
                kind.read(&self.0, key).map_err(unreadable)?;
            }
        }
        let other_formats = self.get(OTHER_FORMATS).filter(|formats| !formats.trim().is_empty()).map(|_| OTHER_FORMATS);
        if let Some(key) = other_formats.or(ICEBERG_COMPATIBILITY.into_iter().find(|key| self.is_on(key))) {
            return Err(Error::unsupported(format!(
                "the table has '{key}', and lakeskip cannot keep another format's metadata current; change it with Spark"
            )));
        }
        if self.is_on(SYMLINK_MANIFESTS) && matches!(operation, Operation::Append | Operation::Optimize) {
            return Err(Error::unsupported(format!(
                "the table has '{SYMLINK_MANIFESTS}', and lakeskip cannot keep those manifests current, so Athena and \
                 Presto would miss rows; add and rewrite files with Spark, or have it unset the property"
            )));
        }
        Ok(())
    }

    /// Whether a version is due a checkpoint, and all that goes into one can be read.
    pub(crate) fn is_due_a_checkpoint(&self, version: i64) -> bool {
        let is_readable =
            |&(key, kind, role): &(&str, Kind, Role)| role == Role::Passed || kind.read(&self.0, key).is_ok();
        let interval = self.get(CHECKPOINT_INTERVAL).and_then(|text| text.parse().ok());
        KNOWN.iter().all(is_readable) && version > 0 && version % interval.unwrap_or(DEFAULT_CHECKPOINT_INTERVAL) == 0
    }

    /// The length of the random folder that new files go into, if they do.
    pub(crate) fn random_prefix_length(&self) -> Option<usize> {
        let length = self.get(RANDOM_PREFIX_LENGTH).and_then(|text| text.parse().ok());
        self.is_on(RANDOM_PREFIXES).then(|| length.unwrap_or(DEFAULT_RANDOM_PREFIX_LENGTH))
    }

    pub(crate) fn parquet(&self) -> ParquetSettings {
        ParquetSettings {
            codec: match self.get(CODEC) {
                Some("none") => Codec::Uncompressed,
                name => name.and_then(Codec::named).unwrap_or_default(),
            },
            has_v2_pages: self.get(PAGE_VERSION).is_some_and(|version| version.starts_with("2.")),
            has_partition_columns: self.is_on(PARTITION_COLUMNS_IN_FILES),
            ..ParquetSettings::default()
        }
    }
}

/// The wanted properties with changed ones respelled, so that delta-rs reads them too. Fails if they differ from the
/// current ones in a way that is not allowed.
pub(crate) fn checked_change(protocol: &Protocol, current: &Properties, wanted: Properties) -> Result<Properties> {
    let is_delta = |key: &str| key.to_lowercase().starts_with("delta.");
    for removed in current.keys().filter(|key| is_delta(key) && !wanted.contains_key(*key)) {
        settable(removed)?;
    }
    let check = |(key, value): (String, String)| {
        if !is_delta(&key) || current.get(&key) == Some(&value) {
            return Ok((key, value));
        }
        let (key, kind) = settable(&key)?;
        if key == "delta.appendOnly" && !(2..7).contains(&protocol.min_writer_version) && !protocol.lists("appendOnly")
        {
            return Err(Error::unsupported(
                "the table's protocol lacks the feature appendOnly; set the property with Spark, which adds it",
            ));
        }
        match kind.respelled(&value) {
            Some(value) => Ok((key.to_owned(), value)),
            None => Err(Error::invalid(format!("cannot set '{key}': '{value}' is not {}", kind.expected()))),
        }
    };
    wanted.into_iter().map(check).collect()
}

/// The proper spelling of a key that ALTER TABLE may change, and its kind.
fn settable(key: &str) -> Result<(&'static str, Kind)> {
    match KNOWN.iter().find(|(known, ..)| known.eq_ignore_ascii_case(key)) {
        Some(&(key, kind, Role::Followed | Role::Passed)) => Ok((key, kind)),
        _ => Err(Error::invalid(format!(
            "'{key}' is unknown, or controls a table feature; check its spelling, or change it with Spark"
        ))),
    }
}
