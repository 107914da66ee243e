//! ANALYZE: statistics recomputed from the data, and stored without rewriting it.

use std::collections::HashSet;

use serde::Serialize;
use skipping_core::backend::{Change, DataFile, Operation, TableInfo};
use skipping_core::error::Result;
use skipping_core::schema::ColumnId;
use skipping_core::stats::{ColumnStats, Detail};
use table_io::read::{AbsentColumns, Reader};
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::commit::{MAX_ROUNDS, commit, kept_changing, require_writable, still_live};
use crate::distributed::Driver;
use crate::listing::{each_file, sort_oldest_first, total_rows};
use crate::lost_values::require_no_lost_values;
use crate::measure::{measure, stored_stats};

/// The most files in one commit, so that a long run keeps what it has done.
const FILES_PER_COMMIT: usize = 20_000;

/// Which files to analyze.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AnalyzeOptions {
    /// Reads only the files that lack a statistic of a selected column, and trusts the others.
    pub missing_only: bool,
}

impl AnalyzeOptions {
    skipping_core::setters! {
        with_missing_only => missing_only: bool;
    }
}

/// What becomes of a file's statistics for columns outside the selection.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unselected {
    Drop,
    Recompute,
}

/// What ANALYZE did.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct AnalyzeReport {
    /// False if every file already had the right statistics.
    pub committed: bool,
    /// The Delta version or Iceberg snapshot id of the last commit.
    pub version: Option<i64>,
    /// The columns that statistics were computed for.
    pub columns: Vec<String>,
    /// The files read.
    pub files_read: u64,
    /// The files whose statistics changed.
    pub files_updated: u64,
}

pub(crate) fn analyze(
    table: &DynBackend,
    resources: &Resources,
    options: &AnalyzeOptions,
    unselected: Unselected,
) -> Result<AnalyzeReport> {
    let mut report = AnalyzeReport::default();
    let mut done = HashSet::new();
    let mut replanned = None;
    for _ in 0..MAX_ROUNDS {
        let current = replanned.as_deref().unwrap_or(table);
        if analyze_once(current, resources, options, unselected, &mut done, &mut report)? {
            return Ok(report);
        }
        let newest = resources.io.wait(table.refresh())?;
        if !collects_alike(current.info(), newest.info()) {
            done.clear();
        }
        replanned = Some(newest);
    }
    Err(kept_changing("ANALYZE"))
}

fn collects_alike(a: &TableInfo, b: &TableInfo) -> bool {
    a.schema == b.schema && a.selection == b.selection
}

/// Analyzes the files that are not `done`. Gives false if another writer made some of the work void.
fn analyze_once(
    table: &DynBackend,
    resources: &Resources,
    options: &AnalyzeOptions,
    unselected: Unselected,
    done: &mut HashSet<String>,
    report: &mut AnalyzeReport,
) -> Result<bool> {
    require_writable(table, resources, Operation::Analyze)?;
    let info = table.info();
    let columns: Vec<_> = info.selection.collected().collect();
    report.columns = columns.iter().map(|&(id, _)| info.schema[id].to_string()).collect();
    let is_complete = |file: &DataFile| {
        let has = |&(id, detail): &(ColumnId, Detail)| {
            file.stats.get(&id).is_some_and(|stats| stats.is_complete(file.rows, &info.schema[id].field.ty, detail))
        };
        file.rows.is_some() && columns.iter().all(has)
    };
    let mut files = Vec::new();
    each_file(table, resources, stored_stats(info), |file| {
        if !(done.contains(&file.key) || options.missing_only && is_complete(&file)) {
            files.push(file);
        }
    })?;
    sort_oldest_first(&mut files);

    let columns_of = |file: &DataFile| {
        let detail = |stats: &ColumnStats| match stats.min.as_ref().or(stats.max.as_ref()) {
            Some(_) => Detail::Bounds { prefix: Some(info.format.prefix_length(&info.properties)) },
            None => Detail::Counts,
        };
        let others = file
            .stats
            .iter()
            .filter(|(id, _)| unselected == Unselected::Recompute && info.selection.detail(**id).is_none());
        columns.iter().copied().chain(others.map(|(&id, stats)| (id, detail(stats)))).collect()
    };
    resources.progress.begin("Analyzing", total_rows(&files));
    let absent = AbsentColumns::default();
    let reader = Reader::new(table, resources).noting(&absent);
    let mut is_whole = true;
    for files in files.chunks(FILES_PER_COMMIT) {
        // Statistics cover deleted rows too: restoring the table may bring them back.
        let measured = match Driver::new(table, resources, &absent) {
            Some(driver) => driver.measure(files, columns_of)?,
            None => measure(&reader, info, resources, files, &columns_of, true)?,
        };
        require_no_lost_values(table, resources, &absent)?;
        let restated = files
            .iter()
            .zip(measured)
            .map(|(file, (rows, stats))| (file, DataFile { rows: Some(rows), stats, ..file.clone() }));
        let changed: Vec<_> = restated
            .filter(|(old, new)| old.rows != new.rows || old.stats != table.stored_form(new))
            .map(|(_, new)| new)
            .collect();
        report.files_read += files.len() as u64;
        done.extend(files.iter().map(|file| file.key.clone()));
        if !changed.is_empty() {
            is_whole &= store(table, resources, &changed, report)?;
        }
    }
    Ok(is_whole)
}

/// Commits the files that are still live, since adding a removed one again would revive its rows.
/// Gives false if some were left out.
fn store(table: &DynBackend, resources: &Resources, changed: &[DataFile], report: &mut AnalyzeReport) -> Result<bool> {
    let committed = commit(table, resources, Operation::Analyze, |newest| {
        if !collects_alike(table.info(), newest.info()) {
            return Ok(None);
        }
        let live = still_live(table, newest, resources, changed.iter())?;
        let restate = |file: &DataFile| {
            Some(DataFile { rows: file.rows, stats: file.stats.clone(), ..live.get(&file.key)?.clone() })
        };
        let files: Vec<_> = changed.iter().filter_map(restate).collect();
        Ok((!files.is_empty()).then_some(Change::Restate(files)))
    })?;
    let Some(committed) = committed else { return Ok(false) };
    let stored = if let Change::Restate(files) = &committed.change { files.len() } else { 0 };
    report.committed = true;
    report.version = committed.version;
    report.files_updated += stored as u64;
    Ok(stored == changed.len())
}
