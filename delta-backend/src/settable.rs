//! The `delta.` properties that may be changed here: those that need no change to the protocol, the
//! schema or the files.

use skipping_core::properties::CODECS;
use skipping_core::{Error, Properties, Result};

use crate::actions::Protocol;

#[derive(Clone, Copy)]
enum Kind {
    /// Core has checked the value.
    Checked,
    Flag,
    Count,
    Duration,
    Codec,
}

const SETTABLE: &[(&str, Kind)] = &[
    ("delta.appendOnly", Kind::Flag),
    ("delta.autoOptimize.autoCompact", Kind::Flag),
    ("delta.autoOptimize.optimizeWrite", Kind::Flag),
    ("delta.checkpoint.writeStatsAsJson", Kind::Flag),
    ("delta.checkpoint.writeStatsAsStruct", Kind::Flag),
    ("delta.checkpointInterval", Kind::Count),
    ("delta.dataSkippingNumIndexedCols", Kind::Checked),
    ("delta.dataSkippingStatsColumns", Kind::Checked),
    ("delta.dataSkippingStringPrefixLength", Kind::Checked),
    ("delta.deletedFileRetentionDuration", Kind::Duration),
    ("delta.enableExpiredLogCleanup", Kind::Flag),
    ("delta.logRetentionDuration", Kind::Duration),
    ("delta.parquet.compression.codec", Kind::Codec),
    ("delta.setTransactionRetentionDuration", Kind::Duration),
    ("delta.targetFileSize", Kind::Checked),
];

/// The wanted properties with their keys properly spelled, unless they differ from the current ones
/// in a way that is not allowed.
pub(crate) fn checked(protocol: &Protocol, current: &Properties, wanted: Properties) -> Result<Properties> {
    let is_delta = |key: &str| key.to_lowercase().starts_with("delta.");
    let settable = |key: &str| {
        SETTABLE.iter().find(|(known, _)| known.eq_ignore_ascii_case(key)).ok_or_else(|| {
            Error::invalid(format!(
                "'{key}' is unknown, or controls a table feature; check its spelling, or change it with Spark"
            ))
        })
    };
    for removed in current.keys().filter(|key| is_delta(key) && !wanted.contains_key(*key)) {
        settable(removed)?;
    }
    let check = |(key, value): (String, String)| {
        if !is_delta(&key) || current.get(&key) == Some(&value) {
            return Ok((key, value));
        }
        let &(key, kind) = settable(&key)?;
        if key == "delta.appendOnly" && !(2..7).contains(&protocol.min_writer_version) && !protocol.lists("appendOnly")
        {
            return Err(Error::unsupported(
                "the table's protocol lacks the feature appendOnly; set the property with Spark, which adds it",
            ));
        }
        let lower = value.trim().to_lowercase();
        let expected = match kind {
            Kind::Checked => return Ok((key.to_owned(), value)),
            Kind::Flag if lower != "true" && lower != "false" => "true or false",
            Kind::Count if !lower.parse::<i32>().is_ok_and(|count| count > 0) => "a positive number",
            Kind::Duration if !is_duration(&lower) => "a duration such as 'interval 7 days'",
            Kind::Codec if !CODECS.contains(&lower.as_str()) && lower != "none" => "zstd, snappy, gzip or none",
            _ => return Ok((key.to_owned(), lower)),
        };
        Err(Error::invalid(format!("cannot set '{key}': '{value}' is not {expected}")))
    };
    wanted.into_iter().map(check).collect()
}

fn is_duration(text: &str) -> bool {
    let units = ["week", "day", "hour", "minute", "second"];
    matches!(text.split_whitespace().collect::<Vec<_>>()[..], ["interval", count, unit] if count.parse::<u32>().is_ok() && units.contains(&unit.trim_end_matches('s')))
}
