//! What pruning leaves at each level, and why each condition leaves the files that it does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;
use skipping_core::backend::{DataFile, FileFacts, FileRequest, TableInfo};
use skipping_core::error::Result;
use skipping_core::predicate::{Facts, Filter, Predicate, ValueRange, Verdict};
use skipping_core::property_change::statement_to_select;
use skipping_core::schema::ColumnId;
use skipping_core::stats::ColumnStats;
use skipping_core::value::Value;
use table_io::read::{FilePart, Reader};
use table_io::resources::Resources;
use table_io::source::DynBackend;

use super::overlap::Layout;
use crate::listing::{each_file, judge, request_for};
use crate::optimize::current_keys;

/// More conditions than this are explained as one.
const MAX_CONDITIONS: usize = 64;

/// How a predicate prunes a table.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The table's live files.
    pub files_total: u64,
    /// The files that a scan opens.
    pub files_kept: u64,
    /// What is left after each level, from the whole table down to pages.
    pub levels: Vec<Level>,
    /// Each operand of the outermost AND.
    pub conditions: Vec<ConditionReport>,
}

/// What is left after one level of pruning.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Level {
    /// The level's name.
    pub level: &'static str,
    /// The files with anything left.
    pub files: u64,
    /// The rows left, deleted ones included, if every file says.
    pub rows: Option<u64>,
    /// Their stored bytes, over all columns. For pages this is in proportion to rows.
    pub bytes: u64,
}

/// How one condition prunes.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ConditionReport {
    /// The condition.
    pub condition: String,
    /// The files that it would keep by itself.
    pub files_kept: u64,
    /// Why it did not skip the files that the whole predicate keeps.
    pub reasons: Vec<Survivors>,
}

/// Files that survived a condition for one cause.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Survivors {
    /// The cause.
    pub cause: Cause,
    /// How many files.
    pub files: u64,
    /// The cause in words.
    pub reason: String,
    /// The statements that would let more files be skipped, or what to change in the predicate.
    pub fix: Option<String>,
}

/// Why a condition did not skip a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The expression says nothing about a range of values.
    CannotPrune,
    /// A column is outside the statistics selection.
    NotSelected,
    /// The file lacks statistics of a selected column.
    NoStatistics,
    /// Only a NaN could match, and nothing says that the file has none.
    NanNotExcluded,
    /// The file's range includes values that match and values that do not.
    Overlap,
    /// Every row matches.
    AllMatch,
}

impl Level {
    fn new(level: &'static str) -> Self {
        Self { level, files: 0, rows: Some(0), bytes: 0 }
    }

    fn add(&mut self, rows: Option<u64>, bytes: u64) {
        self.files += 1;
        self.rows = self.rows.zip(rows).map(|(sum, rows)| sum + rows);
        self.bytes += bytes;
    }
}

pub(crate) fn explain(table: &DynBackend, resources: &Resources, predicate: &Predicate) -> Result<Explanation> {
    let info = table.info();
    let filter = Arc::new(predicate.bind(&info.schema)?);
    let conditions =
        if filter.conditions().len() > MAX_CONDITIONS { std::slice::from_ref(&*filter) } else { filter.conditions() };
    let request = request_for(info, Some(&filter));
    let [mut whole, mut manifests, mut partitions, mut statistics] =
        ["table", "manifests", "partitions", "file statistics"].map(Level::new);

    let mut kept = Vec::new();
    let mut kept_alone = vec![0; conditions.len()];
    each_file(table, resources, FileRequest { filter: None, ..request.clone() }, |file| {
        whole.add(file.rows, file.bytes);
        if filter.judge(&FileFacts::of_partition(info, &file.partition)) != Verdict::None {
            partitions.add(file.rows, file.bytes);
        }
        for (condition, count) in conditions.iter().zip(&mut kept_alone) {
            *count += u64::from(judge(info, Some(condition), &file) != Verdict::None);
        }
        if judge(info, Some(&filter), &file) != Verdict::None {
            statistics.add(file.rows, file.bytes);
            kept.push(file);
        }
    })?;
    let mut levels = vec![whole];
    if info.format.has_manifests {
        each_file(table, resources, FileRequest { columns: BTreeSet::new(), ..request }, |file| {
            manifests.add(file.rows, file.bytes)
        })?;
        levels.push(manifests);
    }
    levels.extend([partitions, statistics]);
    levels.extend(inner_levels(table, resources, &filter, &kept)?);

    let has_overlap = |condition: &Filter| kept.iter().any(|file| diagnose(info, condition, file).0 == Cause::Overlap);
    let keys = if conditions.iter().any(has_overlap) { current_keys(table, resources)? } else { Vec::new() };
    let layout = Layout { table: info, keys, files: levels[0].files, bytes: levels[0].bytes };
    let report = |(condition, files_kept): (&Filter, u64)| {
        let mut causes: BTreeMap<Cause, (Vec<&DataFile>, BTreeSet<ColumnId>)> = BTreeMap::new();
        for file in &kept {
            let (cause, columns) = diagnose(info, condition, file);
            let entry = causes.entry(cause).or_default();
            entry.0.push(file);
            entry.1.extend(columns);
        }
        let reasons =
            causes.into_iter().map(|(cause, (files, columns))| survivors(&layout, condition, cause, &files, &columns));
        ConditionReport { condition: format!("{:.200}", condition.text()), files_kept, reasons: reasons.collect() }
    };
    let conditions = conditions.iter().zip(kept_alone).map(report).collect();
    Ok(Explanation { files_total: levels[0].files, files_kept: kept.len() as u64, levels, conditions })
}

/// Reads the footers, page indexes and Bloom filters of the kept files.
fn inner_levels(table: &DynBackend, resources: &Resources, filter: &Filter, files: &[DataFile]) -> Result<[Level; 2]> {
    let reader = Reader::new(table, resources);
    let parquet_files = files.iter().filter(|file| file.foreign_format.is_none());
    let mut pruned_parts = reader.prune(FilePart::of(parquet_files), filter);
    let left_of = |file: &DataFile| {
        if file.foreign_format.is_some() {
            return Ok([(file.rows.unwrap_or(0), file.bytes); 2]);
        }
        let mut left = [(0, 0); 2];
        for part in pruned_parts.by_ref().take(FilePart::of([file]).count()) {
            for kept in part? {
                let page_bytes =
                    (kept.group_bytes as f64 * kept.rows.count() as f64 / kept.group_rows.max(1) as f64) as u64;
                left = [
                    (left[0].0 + kept.group_rows, left[0].1 + kept.group_bytes),
                    (left[1].0 + kept.rows.count(), left[1].1 + page_bytes),
                ];
            }
        }
        Ok(left)
    };
    let left = files.iter().map(left_of).collect::<Result<Vec<_>>>()?;
    let mut levels = ["row groups", "pages"].map(Level::new);
    for file in left {
        for (level, (rows, bytes)) in levels.iter_mut().zip(file).filter(|(_, (rows, _))| *rows > 0) {
            level.add(Some(rows), bytes);
        }
    }
    Ok(levels)
}

struct WithoutNan<'a>(FileFacts<'a>);

impl Facts for WithoutNan<'_> {
    fn range(&self, column: ColumnId) -> ValueRange {
        ValueRange { nans: false, ..self.0.range(column) }
    }

    fn may_hold(&self, column: ColumnId, value: &Value) -> bool {
        self.0.may_hold(column, value)
    }
}

/// The first thing that would have to change for the condition to skip the file, and its columns.
fn diagnose(table: &TableInfo, condition: &Filter, file: &DataFile) -> (Cause, Vec<ColumnId>) {
    let fields = table.partition_fields(file.partition.spec);
    let varying = || {
        condition
            .columns()
            .iter()
            .copied()
            .filter(|&id| !fields.iter().any(|field| field.identity_source() == Some(id)))
    };
    let lacks_stats = |id: &ColumnId| {
        let is_usable = |stats: &ColumnStats| {
            !stats.is_impossible(file.rows) && stats.null_count.is_some() && stats.is_bounded(file.rows)
        };
        !file.stats.get(id).is_some_and(is_usable)
    };
    let has_bounds = |id: &ColumnId| table.selection.has_bounds(*id);
    let lacks_nan_count = |id: &ColumnId| {
        table.schema[*id].field.ty.is_float() && file.stats.get(id).is_none_or(|stats| stats.nan_count.is_none())
    };

    let unselected: Vec<_> = varying().filter(lacks_stats).filter(|id| !has_bounds(id)).collect();
    let missing: Vec<_> = varying().filter(lacks_stats).collect();
    let maybe_nan: Vec<_> = varying().filter(lacks_nan_count).collect();
    if judge(table, Some(condition), file) == Verdict::All {
        (Cause::AllMatch, Vec::new())
    } else if condition.has_opaque_part() || varying().any(|id| !table.schema[id].field.ty.is_orderable()) {
        (Cause::CannotPrune, Vec::new())
    } else if !unselected.is_empty() {
        (Cause::NotSelected, unselected)
    } else if !missing.is_empty() {
        (Cause::NoStatistics, missing)
    } else if !maybe_nan.is_empty() && condition.judge(&WithoutNan(FileFacts::of_file(table, file))) == Verdict::None {
        (Cause::NanNotExcluded, maybe_nan)
    } else {
        (Cause::Overlap, varying().collect())
    }
}

fn survivors(
    layout: &Layout,
    condition: &Filter,
    cause: Cause,
    files: &[&DataFile],
    columns: &BTreeSet<ColumnId>,
) -> Survivors {
    let table = layout.table;
    let columns: Vec<ColumnId> = columns.iter().copied().collect();
    let names = layout.names(&columns);
    let analyze = format!("ANALYZE TABLE {} COMPUTE DELTA STATISTICS", table.sql_name);
    let (reason, fix) = match cause {
        Cause::CannotPrune => {
            let what = condition.unknown_parts().first().map_or(String::new(), |name| format!(": {name} is unknown"));
            (
                format!("the expression cannot prune{what}"),
                Some("compare a bare column with a constant, a range or a prefix".into()),
            )
        }
        Cause::NotSelected => (
            format!("column not selected for statistics: {names}"),
            Some(format!("{}; {analyze}", statement_to_select(table, &columns))),
        ),
        Cause::NoStatistics => (format!("files without statistics for {names}"), Some(analyze)),
        Cause::NanNotExcluded => (format!("NaN is not excluded by the statistics of {names}"), Some(analyze)),
        Cause::Overlap => layout.explain(&columns, files),
        Cause::AllMatch => ("every row matches".into(), None),
    };
    Survivors { cause, files: files.len() as u64, reason, fix }
}
