//! What a table's metadata says about its size and its statistics. No data is read.

use serde::Serialize;
use skipping_core::backend::{FileFacts, FileRequest};
use skipping_core::error::Result;
use skipping_core::predicate::Facts;
use skipping_core::properties::Properties;
use skipping_core::schema::ColumnId;
use skipping_core::value::Value;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::listing::each_file;
use crate::optimize::current_keys;

/// Overlap is estimated from an even sample of the files once a column has this many ranges.
const MAX_RANGES: usize = 16_384;

/// The statistics of a table, by column.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StatsReport {
    /// The live files.
    pub files: u64,
    /// Every leaf column, in schema order.
    pub columns: Vec<ColumnCoverage>,
}

/// The statistics of one column.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ColumnCoverage {
    /// The name as SQL spells it.
    pub name: String,
    /// The type as SQL spells it.
    #[serde(rename = "type")]
    pub ty: String,
    /// Whether writes and ANALYZE collect statistics for it.
    pub selected: bool,
    /// Why, or why not.
    pub reason: String,
    /// The files whose statistics or partition value bound it, or that hold no value to bound.
    pub files_with_bounds: u64,
    /// Their share of all files, from 0 to 1.
    pub coverage: f64,
    /// About how many of those files a lookup of one value opens. 1 is best.
    pub overlap_depth: Option<f64>,
}

/// A table's format, version and size.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct TableDetail {
    pub format: &'static str,
    pub location: String,
    /// The Delta version or Iceberg snapshot id.
    pub version: Option<i64>,
    /// The format's version and features.
    pub features: Vec<String>,
    pub partition_by: Vec<String>,
    pub clustered_by: Vec<String>,
    pub files: u64,
    pub bytes: u64,
    /// The live rows, if the metadata tells exactly.
    pub rows: Option<u64>,
    pub properties: Properties,
}

#[derive(Default)]
struct Tally {
    bounded: u64,
    ranges_seen: u64,
    /// One range in 2^`halvings` is kept.
    halvings: u32,
    ranges: Vec<(Value, Value)>,
}

impl Tally {
    fn add(&mut self, range: (Value, Value)) {
        if self.ranges_seen.is_multiple_of(1 << self.halvings) {
            self.ranges.push(range);
        }
        self.ranges_seen += 1;
        if self.ranges.len() == MAX_RANGES {
            self.ranges = std::mem::take(&mut self.ranges).into_iter().step_by(2).collect();
            self.halvings += 1;
        }
    }

    fn overlap_depth(&self) -> Option<f64> {
        zorder::overlap_depth(&self.ranges, Value::compare)
            .map(|depth| (depth - 1.0) * f64::from(1 << self.halvings) + 1.0)
    }
}

pub(crate) fn stats(table: &DynBackend, resources: &Resources) -> Result<StatsReport> {
    let info = table.info();
    let mut tallies: Vec<(ColumnId, Tally)> = info.schema.leaves().map(|(id, _)| (id, Tally::default())).collect();
    let request = FileRequest { columns: tallies.iter().map(|(id, _)| *id).collect(), ..FileRequest::default() };
    let mut files = 0;
    each_file(table, resources, request, |file| {
        files += 1;
        let fields = info.partition_fields(file.partition.spec);
        for (id, tally) in tallies.iter_mut().filter(|(id, _)| info.schema[*id].field.ty.is_orderable()) {
            let (bounded, min, max) = if fields.iter().any(|field| field.identity_source() == Some(*id)) {
                let range = FileFacts::of_partition(info, &file.partition).range(*id);
                (true, if range.values { range.low } else { None }, range.high)
            } else if let Some(stats) = file.stats.get(id) {
                (stats.is_bounded(file.rows) && !stats.is_impossible(file.rows), stats.min.clone(), stats.max.clone())
            } else {
                continue;
            };
            tally.bounded += u64::from(bounded);
            if bounded && let Some(range) = min.zip(max) {
                tally.add(range);
            }
        }
    })?;
    let describe = |(id, tally): (ColumnId, Tally)| {
        let choice = &info.selection.choices()[&id];
        ColumnCoverage {
            name: info.schema[id].to_string(),
            ty: info.schema[id].field.ty.to_string(),
            selected: choice.detail.is_some(),
            reason: choice.reason.to_string(),
            files_with_bounds: tally.bounded,
            coverage: tally.bounded as f64 / u64::max(files, 1) as f64,
            overlap_depth: tally.overlap_depth(),
        }
    };
    Ok(StatsReport { files, columns: tallies.into_iter().map(describe).collect() })
}

pub(crate) fn detail(table: &DynBackend, resources: &Resources) -> Result<TableDetail> {
    let info = table.info();
    let mut detail = TableDetail {
        format: info.format.name,
        location: info.location.clone(),
        version: info.version,
        features: info.features.clone(),
        partition_by: info.partition_fields(info.spec).iter().map(|field| field.spelling.clone()).collect(),
        clustered_by: current_keys(table, resources)?.iter().map(|&id| info.schema[id].to_string()).collect(),
        files: 0,
        bytes: 0,
        rows: Some(0),
        properties: info.properties.clone(),
    };
    each_file(table, resources, FileRequest::default(), |file| {
        detail.files += 1;
        detail.bytes += file.bytes;
        detail.rows = detail.rows.zip(file.live_rows()).map(|(sum, rows)| sum + rows);
    })?;
    Ok(detail)
}
